//! One consensus group on a simulated clock, network and disks. Hosts are numbered from 0, as their replicas are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::{Index, NodeId, ReplicaId, Timestamp};

use super::host::{DiskJob, Host};
use super::invariants::Invariants;
use crate::{Context, Effect, Entry, Member, Membership, Message, Position, Refusal, Replica, Timing, Want, Write};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The founding member that lives on host and node `id`.
pub fn member(id: usize) -> Member {
    Member { replica: ReplicaId(id as u64), node: NodeId(id as u32) }
}

fn host_of(member: Member) -> usize {
    member.replica.0 as usize
}

/// How the surroundings behave. Delays are in milliseconds, and chances in percent.
pub struct Conditions {
    pub network: RangeInclusive<u64>,
    pub disk: RangeInclusive<u64>,
    pub read: RangeInclusive<u64>,
    /// How late a host reports a link's reset.
    pub notice: RangeInclusive<u64>,
    pub loss: u8,
    pub duplication: u8,
    pub reordering: bool,
    pub max_entries: usize,
}

impl Default for Conditions {
    fn default() -> Self {
        let (network, disk, read, notice) = (1..=1, 2..=2, 0..=0, 0..=0);
        Self { network, disk, read, notice, loss: 0, duplication: 0, reordering: false, max_entries: 64 }
    }
}

#[derive(Clone, Debug)]
pub struct Packet {
    pub from: Member,
    pub to: Member,
    pub message: Message,
}

enum Event {
    Arrival(Packet),
    Reset(usize, NodeId),
    Read(usize, Want, Vec<Entry>),
}

pub struct World {
    pub now: Duration,
    pub rng: fastrand::Rng,
    pub timing: Timing,
    pub conditions: Conditions,
    pub has_format_2: bool,
    pub hosts: Vec<Host>,
    pub invariants: Invariants,
    /// What every leader steers towards.
    pub target: Option<Membership>,
    /// Loses chosen messages, with no link reset.
    pub drops: Box<dyn Fn(&Packet) -> bool>,
    pub sent: Vec<Packet>,
    founders: Membership,
    first_leader: Option<ReplicaId>,
    /// Pairs of nodes, in both orders.
    cut: BTreeSet<(NodeId, NodeId)>,
    crashed: BTreeSet<NodeId>,
    events: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
    last_arrival: BTreeMap<(NodeId, NodeId), Duration>,
    /// The host and the follower of each read in flight.
    reading: BTreeSet<(usize, Member)>,
}

impl World {
    /// The founders' hosts, before any has created its replica.
    pub fn unborn(size: usize, first_leader: Option<usize>, seed: u64) -> Self {
        let founders = Membership { voters: (0..size).map(member).collect(), learners: Vec::new() };
        let mut invariants = Invariants::default();
        invariants.committed_membership = founders.clone();
        Self {
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            timing: Timing::default(),
            conditions: Conditions::default(),
            has_format_2: true,
            hosts: founders.members().map(Host::new).collect(),
            invariants,
            target: None,
            drops: Box::new(|_| false),
            sent: Vec::new(),
            founders,
            first_leader: first_leader.map(|id| member(id).replica),
            cut: BTreeSet::new(),
            crashed: BTreeSet::new(),
            events: BTreeMap::new(),
            scheduled: 0,
            last_arrival: BTreeMap::new(),
            reading: BTreeSet::new(),
        }
    }

    pub fn replica(&self, id: usize) -> &Replica {
        self.hosts[id].replica.as_ref().expect("the replica is running")
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.hosts.len()).filter(|&id| self.hosts[id].replica.is_some()).collect()
    }

    /// The leader with the highest term.
    pub fn leader(&self) -> Option<usize> {
        self.running().into_iter().filter(|&id| self.replica(id).is_leader()).max_by_key(|&id| self.replica(id).term())
    }

    pub fn propose(&mut self, id: usize, text: &str) -> Result<Index, Refusal> {
        let payload = Bytes::copy_from_slice(text.as_bytes());
        self.call(id, |replica, cx| replica.propose(Entry::FIRST_HOST_KIND, payload, cx))
    }

    pub fn aim(&mut self, target: Membership) {
        self.target = Some(target);
        self.running().into_iter().for_each(|id| self.end_round(id));
    }

    /// Checkpoints the applied state, and drops the log up to `through`.
    pub fn compact(&mut self, id: usize, through: Index) {
        let base = Position { index: through, term: self.replica(id).term_at(through).unwrap() };
        let host = &mut self.hosts[id];
        host.memory.compact(base);
        host.queue(self.now, DiskJob::Checkpoint(base, host.memory.machine));
        self.call(id, |replica, _| replica.compact(through));
    }
}

/// Lives and links.
impl World {
    /// A host whose replica is not created yet.
    pub fn add_host(&mut self, node: u32) -> Member {
        let me = Member { replica: ReplicaId(self.hosts.len() as u64), node: NodeId(node) };
        self.hosts.push(Host::new(me));
        me
    }

    /// Creates the replica, or restores it from the disk.
    pub fn start(&mut self, id: usize) {
        let (me, restored) = (self.hosts[id].me, self.hosts[id].disk.restored());
        let (founders, first_leader) = (self.founders.clone(), self.first_leader);
        let peers: Vec<_> = self.hosts.iter().map(|host| host.me).collect();
        if self.crashed.remove(&me.node) {
            self.reset_links_of(me.node);
        }
        self.hosts[id].memory = self.hosts[id].disk.clone();
        self.run(id, |slot, cx| {
            *slot = Some(match restored {
                Some(restored) => Replica::restore(me, restored, cx).unwrap(),
                None if founders.contains(me.replica) => Replica::found(me, founders, first_leader, cx),
                None => Replica::join(me, &peers, cx),
            });
        });
        self.end_round(id);
    }

    /// Takes the host's node down, and loses what its disk had not finished.
    pub fn crash(&mut self, id: usize) {
        let host = &mut self.hosts[id];
        host.replica = None;
        host.disk_queue.clear();
        let node = host.me.node;
        self.crashed.insert(node);
        self.reset_links_of(node);
    }

    /// Removes the replica for good. Its links stay up.
    pub fn delete(&mut self, id: usize) {
        let host = &mut self.hosts[id];
        (host.replica, host.deleted) = (None, true);
        host.disk_queue.clear();
    }

    pub fn set_link(&mut self, a: u32, b: u32, up: bool) {
        let (a, b) = (NodeId(a), NodeId(b));
        for pair in [(a, b), (b, a)] {
            if up {
                self.cut.remove(&pair)
            } else {
                self.cut.insert(pair)
            };
        }
        self.reset_link(a, b);
    }

    pub fn mend_links(&mut self) {
        while let Some(&(a, b)) = self.cut.first() {
            self.set_link(a.0, b.0, true);
        }
    }

    pub fn reset_links_of(&mut self, node: NodeId) {
        let others: BTreeSet<_> = self.hosts.iter().map(|host| host.me.node).filter(|&other| other != node).collect();
        others.into_iter().for_each(|other| self.reset_link(node, other));
    }

    fn reset_link(&mut self, a: NodeId, b: NodeId) {
        let on_link = |packet: &Packet| [(a, b), (b, a)].contains(&(packet.from.node, packet.to.node));
        self.events.retain(|_, event| !matches!(event, Event::Arrival(packet) if on_link(packet)));
        for id in self.running() {
            for (here, there) in [(a, b), (b, a)] {
                if self.hosts[id].me.node == here {
                    let due = self.now + ms(self.rng.u64(self.conditions.notice.clone()));
                    self.schedule(due, Event::Reset(id, there));
                }
            }
        }
    }
}

/// Time.
impl World {
    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.step(end) {}
        self.now = end;
    }

    /// Runs until nothing is in flight and no replica has a deadline.
    #[track_caller]
    pub fn settle(&mut self) {
        let end = self.now + Duration::from_secs(120);
        while self.step(end) {}
        let asleep = self.running().into_iter().all(|id| self.replica(id).deadline().is_none());
        assert!(asleep && self.events.is_empty(), "the group does not fall asleep:{}", self.describe());
    }

    pub fn describe(&self) -> String {
        self.running().into_iter().map(|id| format!("\n{:?}", self.replica(id))).collect()
    }

    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let end = self.now + Duration::from_secs(120);
        while !done(self) {
            assert!(self.step(end), "it never happened");
        }
    }

    fn step(&mut self, end: Duration) -> bool {
        let hosts = || self.hosts.iter().enumerate();
        let event = self.events.first_key_value().map(|((due, _), _)| *due);
        let disk = hosts().filter_map(|(id, host)| Some((host.disk_due()?, id))).min();
        let timer = hosts().filter_map(|(id, host)| Some((host.replica.as_ref()?.deadline()?, id))).min();
        let dues = [event, disk.map(|(due, _)| due), timer.map(|(due, _)| due)];
        let Some(due) = dues.into_iter().flatten().min().filter(|&due| due <= end) else { return false };
        self.now = self.now.max(due);
        if event == Some(due) {
            let (_, event) = self.events.pop_first().unwrap();
            self.deliver(event);
        } else if let Some((_, id)) = disk.filter(|(at, _)| *at == due) {
            self.finish_disk_job(id);
        } else if let Some((_, id)) = timer {
            self.call(id, Replica::handle_timeout);
        }
        true
    }

    pub fn finish_disk_job(&mut self, id: usize) {
        for ticket in self.hosts[id].finish_disk_job() {
            self.call(id, |replica, cx| replica.handle_durable(ticket, cx));
        }
    }

    fn schedule(&mut self, due: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((due, self.scheduled), event);
    }

    fn deliver(&mut self, event: Event) {
        let id = match &event {
            Event::Arrival(packet) => host_of(packet.to),
            Event::Reset(id, _) => *id,
            Event::Read(id, Want::Entries { to, .. } | Want::Snapshot { to }, _) => {
                self.reading.remove(&(*id, *to));
                *id
            }
        };
        if self.hosts[id].replica.is_none() {
            return;
        }
        let snapshot = self.hosts[id].memory.machine.snapshot();
        self.call(id, |replica, cx| match event {
            Event::Arrival(packet) => replica.handle_message(packet.from, packet.message, cx),
            Event::Reset(_, node) => replica.handle_link_reset(node, cx),
            Event::Read(_, Want::Entries { to, from, .. }, entries) => replica.send_entries(to, from, entries, cx),
            Event::Read(_, Want::Snapshot { to }, _) => replica.send_snapshot(to, snapshot, cx),
        });
    }
}

/// The host's loop.
impl World {
    /// One input, and the rest of the round.
    pub fn call<T>(&mut self, id: usize, input: impl FnOnce(&mut Replica, &mut Context) -> T) -> T {
        let result = self.run(id, |replica, cx| input(replica.as_mut().expect("the replica is running"), cx));
        self.end_round(id);
        result
    }

    fn end_round(&mut self, id: usize) {
        if let Some(target) = self.target.clone().filter(|_| self.replica(id).is_leader()) {
            self.run(id, |replica, cx| replica.as_mut().unwrap().reconfigure(&target.voters, &target.learners, cx));
        }
        for want in self.replica(id).wants().collect::<Vec<_>>() {
            let (to, entries) = match want {
                Want::Entries { to, from, max_bytes } => {
                    (to, self.hosts[id].read(from, max_bytes, self.conditions.max_entries))
                }
                Want::Snapshot { to } => (to, Vec::new()),
            };
            if self.reading.insert((id, to)) {
                let due = self.now + ms(self.rng.u64(self.conditions.read.clone()));
                self.schedule(due, Event::Read(id, want, entries));
            }
        }
        self.run(id, |replica, cx| replica.as_mut().unwrap().flush(cx));
    }

    fn run<T>(&mut self, id: usize, call: impl FnOnce(&mut Option<Replica>, &mut Context) -> T) -> T {
        let here = self.hosts[id].me.node;
        let linked = |node| !self.crashed.contains(&node) && !self.cut.contains(&(here, node));
        let (now, wall, mut out) = (self.now, Timestamp(self.now.as_millis() as i64), Vec::new());
        let (random, timing, has_format_2) = (self.rng.u64(..), &self.timing, self.has_format_2);
        let mut cx = Context { now, wall, timing, linked: &linked, random, has_format_2, out: &mut out };
        let result = call(&mut self.hosts[id].replica, &mut cx);
        self.carry_out(id, out);
        let commit = self.replica(id).commit();
        let memory = &mut self.hosts[id].memory;
        while memory.machine.applied < commit {
            let entry = memory.entry(memory.machine.applied.next()).unwrap().clone();
            memory.machine.apply(&entry);
        }
        self.invariants.check_host(&self.hosts[id], &self.hosts);
        result
    }

    fn carry_out(&mut self, id: usize, effects: Vec<Effect>) {
        let mut writes = Vec::new();
        for effect in effects {
            match effect {
                Effect::Send { to, message } => {
                    self.invariants.check_send(&self.hosts[id], to, &message);
                    self.transmit(Packet { from: self.hosts[id].me, to, message: through_the_wire(&message) });
                }
                Effect::Write { ticket, write } => {
                    if let Write::Append { first, entries } = &write {
                        self.invariants.check_append(&self.hosts[id], *first, entries);
                    }
                    self.hosts[id].memory.write(&write);
                    writes.push((ticket, write));
                }
            }
        }
        if !writes.is_empty() {
            let due = self.now + ms(self.rng.u64(self.conditions.disk.clone()));
            self.hosts[id].queue(due, DiskJob::Writes(writes));
        }
    }

    fn transmit(&mut self, packet: Packet) {
        let lost = (self.drops)(&packet) || self.rng.u8(..100) < self.conditions.loss;
        let copies = if lost { 0 } else { 1 + u8::from(self.rng.u8(..100) < self.conditions.duplication) };
        for _ in 0..copies {
            let mut due = self.now + ms(self.rng.u64(self.conditions.network.clone()));
            let last = self.last_arrival.entry((packet.from.node, packet.to.node)).or_default();
            if !self.conditions.reordering {
                due = due.max(*last);
            } else if self.rng.u8(..100) < 3 {
                due += ms(self.rng.u64(..1500));
            }
            *last = due.max(*last);
            self.schedule(due, Event::Arrival(packet.clone()));
        }
        self.sent.push(packet);
    }
}

fn through_the_wire(message: &Message) -> Message {
    let mut copy: Message = postcard::from_bytes(&postcard::to_stdvec(message).unwrap()).unwrap();
    copy.payloads_mut().zip(message.payloads()).for_each(|(place, payload)| *place = payload.clone());
    copy
}

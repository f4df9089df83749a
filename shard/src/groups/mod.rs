//! Hosting consensus groups: their replicas, joined to the store, the links and the clock.
//!
//! Every input touches a replica. At the end of the round its owner settles each touched one: it applies what is
//! committed, then calls [`Groups::finish`]. So the cost of a round follows the groups that had traffic.

mod checksum;
mod doubt;
mod effects;
mod entries;
mod lacking;
mod log;
mod pacing;
mod repair;
mod replication;
mod space;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use corelog_consensus::{Context, Effect, Entry, Member, Message, Replica, Ticket, Timing};
use corelog_protocol::{ConsensusGroupId, Index, LogChecksum, ReplicaId, Slot};
use corelog_runtime::Io;
use corelog_store::{Damage, LogId, ReadId, Records, Round};

use crate::NodeError;
use crate::links::{Ask, Enclosed, Endpoint, Envelope};
use crate::ports::Ports;

pub(crate) use doubt::record_doubts;
pub(crate) use effects::Beginning;
pub(crate) use space::{Load, Space};

/// How long a stop waits for other nodes to take over.
pub(crate) const HANDOVER_TIME: Duration = Duration::from_secs(5);

/// The state that a group's entries are applied to.
pub(crate) trait Machine {
    /// Whether entries still matter once they are applied. Those of the metadata group do not. Nor do they wait for
    /// room on a link, so records cannot hold it up.
    const HOLDS_RECORDS: bool;

    /// Whether an entry from a peer is fit to be stored.
    fn is_sound(entry: &Entry) -> bool;
    /// What the store's index must know about an entry.
    fn records(entry: &Entry) -> Option<Records>;
    /// Of the entries applied so far. Snapshots include it.
    fn log_checksum(&mut self) -> &mut Option<LogChecksum>;
    fn snapshot(&self) -> Bytes;
    /// Replaces the state by a snapshot's.
    fn install(&mut self, snapshot: &[u8]) -> Result<(), String>;
    /// The last entry that the log need not keep.
    fn droppable(&self, applied: Index) -> Index;
    /// Goes on without entries that cannot be read. Only a machine that holds records is asked to.
    fn pass_over(&mut self, _damage: &Damage) {}
}

/// One replica on this shard.
pub(crate) struct Hosted<M> {
    pub raft: Replica,
    pub machine: M,
    pub slot: Slot,
    /// After a snapshot was installed, this may lie beyond the log's end.
    pub applied: Index,
    /// No later entry holds records.
    last_records: Index,
    /// No later entry that it has applied deletes records.
    pub last_deletion: Index,
    /// Its place in `Groups::timers`.
    timer: Option<Duration>,
    touched: bool,
    /// Whether it has applied entries that its stored snapshot lacks.
    unsaved: bool,
    /// Whether to compare its checksum with the leader's, once it knows one.
    comparison_due: bool,
    /// Whether its checksum differs from a peer's, and no majority has yet agreed with it.
    is_disputed: bool,
    /// The reads that it waits for, and those that have failed and wait for a repair.
    reading: Vec<Reader>,
}

/// Whether this shard wants to lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stance {
    Willing,
    /// It declines to take over from a leader.
    Unwilling,
    /// It also hands over what it leads, and starts no election.
    Stopping,
}

/// Who wants entries from the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reader {
    Machine,
    Follower(Member),
    /// A member whose own copy is damaged.
    Repair(Member, Ask),
}

impl<M> Hosted<M> {
    /// Whether it leads, and has applied everything that earlier leaders committed.
    pub fn serves(&self) -> bool {
        self.raft.is_serving()
            && !self.is_disputed
            && self.raft.serving_from().is_some_and(|first| first <= self.applied)
    }

    pub fn log(&self, group: ConsensusGroupId) -> LogId {
        log_id(group, self.raft.me().replica)
    }

    /// The members on other nodes.
    fn peers(&self) -> impl Iterator<Item = Member> {
        self.raft.membership().members().filter(|member| member.node != self.raft.me().node)
    }

    fn send<I: Io>(&self, group: ConsensusGroupId, to: Member, message: impl Enclosed, ports: &mut Ports<I>) {
        let envelope = Envelope { group, from: self.raft.me().replica, to: to.replica, message };
        ports.links.send(to.node, self.slot, &envelope);
    }
}

pub(crate) fn log_id(group: ConsensusGroupId, replica: ReplicaId) -> LogId {
    LogId { group: group.0, replica: replica.0 }
}

/// The replicas of one kind on this shard.
pub(crate) struct Groups<M> {
    pub stance: Stance,
    pub pacing: pacing::Pacing,
    pub blocked: doubt::BlockedElections,
    hosted: BTreeMap<ConsensusGroupId, Box<Hosted<M>>>,
    timing: Timing,
    effects: Vec<Effect>,
    touched: VecDeque<ConsensusGroupId>,
    timers: BTreeSet<(Duration, ConsensusGroupId)>,
    /// Writes that are not yet durable, oldest first.
    writes: VecDeque<(Round, LogId, Ticket)>,
    reads: BTreeMap<ReadId, (LogId, Reader)>,
    /// Readers that wait to try again.
    failed_reads: BTreeMap<ConsensusGroupId, Vec<Reader>>,
    /// Entries that a disk read has brought for a machine, until the group is settled.
    fetched: BTreeMap<ConsensusGroupId, Vec<corelog_store::Entry>>,
    /// Leaders that wait for room on a link, in turn.
    starved: BTreeMap<Endpoint, replication::Queue>,
    unsaved: VecDeque<ConsensusGroupId>,
    repairs: repair::Repairs,
    comparisons: checksum::Comparisons,
    upkeep: upkeep::Upkeep,
}

impl<M: Machine> Groups<M> {
    pub fn new(timing: Timing) -> Self {
        Self {
            stance: Stance::Willing,
            pacing: pacing::Pacing::default(),
            hosted: BTreeMap::new(),
            timing,
            effects: Vec::new(),
            touched: VecDeque::new(),
            timers: BTreeSet::new(),
            writes: VecDeque::new(),
            reads: BTreeMap::new(),
            failed_reads: BTreeMap::new(),
            fetched: BTreeMap::new(),
            starved: BTreeMap::new(),
            unsaved: VecDeque::new(),
            repairs: repair::Repairs::default(),
            blocked: doubt::BlockedElections::default(),
            comparisons: checksum::Comparisons::default(),
            upkeep: upkeep::Upkeep::default(),
        }
    }

    pub fn get(&self, group: ConsensusGroupId) -> Option<&Hosted<M>> {
        self.hosted.get(&group).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, group: ConsensusGroupId) -> Option<&mut Hosted<M>> {
        self.hosted.get_mut(&group).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConsensusGroupId, &Hosted<M>)> {
        self.hosted.iter().map(|(group, hosted)| (*group, hosted.as_ref()))
    }

    /// The replicas from this group on.
    pub fn iter_from(&self, first: ConsensusGroupId) -> impl Iterator<Item = (ConsensusGroupId, &Hosted<M>)> {
        self.hosted.range(first..).map(|(group, hosted)| (*group, hosted.as_ref()))
    }

    /// Deletes a replica and its log.
    pub fn remove<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) -> Option<M> {
        let hosted = self.hosted.remove(&group)?;
        if let Some(at) = hosted.timer {
            self.timers.remove(&(at, group));
        }
        self.fetched.remove(&group);
        self.comparisons.forget(group);
        self.failed_reads.remove(&group);
        ports.store.remove(hosted.log(group));
        Some(hosted.machine)
    }

    /// Has the group settled at the end of the round.
    pub fn touch(&mut self, group: ConsensusGroupId) {
        if let Some(hosted) = self.hosted.get_mut(&group)
            && !std::mem::replace(&mut hosted.touched, true)
        {
            self.touched.push_back(group);
        }
    }

    /// How many groups wait to be settled.
    pub fn touched(&self) -> usize {
        self.touched.len()
    }

    /// The next group to settle. It may have been removed since it was touched.
    pub fn next_touched(&mut self) -> Option<ConsensusGroupId> {
        self.touched.pop_front()
    }

    /// Gives a replica an input, and carries out its effects.
    pub fn step<I: Io, T>(
        &mut self,
        group: ConsensusGroupId,
        ports: &mut Ports<I>,
        input: impl FnOnce(&mut Replica, &mut Context) -> T,
    ) -> Option<T> {
        let hosted = self.hosted.get_mut(&group)?;
        let raft = &mut hosted.raft;
        let led = raft.is_leader();
        let result = effects::with_context(ports, hosted.slot, &self.timing, &mut self.effects, |cx| {
            if self.stance == Stance::Stopping {
                raft.start_no_election(cx.now + HANDOVER_TIME, cx);
            }
            input(raft, cx)
        });
        if !led && raft.is_leader() {
            tracing::debug!(target: "branch", group = group.0, term = raft.term().0, "elected");
            ports.meters.elections += 1;
        }
        self.carry_out(group, ports);
        self.touch(group);
        Some(result)
    }

    pub fn handle_message<I: Io>(&mut self, peer: Endpoint, envelope: Envelope<Message>, ports: &mut Ports<I>) {
        let Envelope { group, from, to, message } = envelope;
        // A replica that does not exist yet announces itself once it does, so its messages may be dropped.
        let Some(hosted) = self.get(group).filter(|hosted| hosted.raft.me().replica == to) else { return };
        if hosted.raft.is_contradicted_by(&message) {
            return ports.fail(NodeError::Diverged { group, fault: "has committed entries that its leader lacks" });
        }
        if !message.entries().iter().all(M::is_sound) {
            return ports.links.reset(peer, "an entry has arrived damaged");
        }
        let from = Member { replica: from, node: peer.node };
        if message.is_invitation() && self.stance != Stance::Willing {
            self.step(group, ports, |raft, cx| raft.decline(from, cx));
        } else {
            self.step(group, ports, |raft, cx| raft.handle_message(from, message, cx));
        }
    }

    /// Whether some group that this shard leads has yet to be taken over, and can be.
    pub fn is_handing_over(&self) -> bool {
        let mut leaders = self.hosted.values().filter(|hosted| hosted.raft.is_leader());
        leaders.any(|hosted| !hosted.raft.is_serving() || hosted.raft.successors().next().is_some())
    }

    /// Hands out the tickets of up to `limit` writes that have become durable.
    fn redeem_writes<I: Io>(&mut self, limit: usize, ports: &mut Ports<I>) {
        let durable = ports.store.durable();
        for _ in 0..limit {
            let Some((_, log, ticket)) = self.writes.pop_front_if(|(round, ..)| *round <= durable) else { break };
            if let Some(group) = self.group_of(log) {
                self.step(group, ports, |raft, cx| raft.handle_durable(ticket, cx));
            }
        }
    }

    /// The last step of settling a group: replicates, sends what has built up, and sets its timer.
    ///
    /// The group counts as touched until here, so that what settling does to it does not list it again.
    pub fn finish<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) {
        let more_to_send = self.replicate(group, ports);
        self.step(group, ports, |raft, cx| raft.flush(cx));
        let Some(hosted) = self.hosted.get_mut(&group) else { return };
        hosted.touched = false;
        self.blocked.note(group, &hosted.raft);
        self.comparisons.settle(group, hosted, ports);
        // A timer that fires early does no harm, so a busy group need not move its timer with every entry.
        if let Some(deadline) = hosted.raft.deadline()
            && hosted.timer.is_none_or(|at| deadline < at)
        {
            if let Some(at) = hosted.timer.replace(deadline) {
                self.timers.remove(&(at, group));
            }
            self.timers.insert((deadline, group));
        }
        if more_to_send || (hosted.applied < hosted.raft.commit() && !hosted.reading.contains(&Reader::Machine)) {
            self.touch(group);
        }
    }

    /// The group of a log, unless that replica is gone.
    fn group_of(&self, log: LogId) -> Option<ConsensusGroupId> {
        let group = ConsensusGroupId(log.group);
        self.get(group).is_some_and(|hosted| hosted.log(group) == log).then_some(group)
    }
}

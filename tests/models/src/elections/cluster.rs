//! Three hosts, and links that deliver in order until they are reset.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use corelog_consensus::{Message, Replica};
use corelog_protocol::Term;

use super::host::{HOSTS, Host, Round, member};

/// Something that happens by itself, sooner or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Deliver {
        from: usize,
        to: usize,
    },
    /// A shard wakes its groups in slices, so this may come after messages of the next connection.
    NoticeReset {
        at: usize,
        peer: usize,
    },
    FinishWriting(usize),
}

/// Something that need never happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash(usize),
    Restart(usize),
    Cut(usize, usize),
    /// Brings the link up, whether or not it was cut. What was in flight is lost.
    Reconnect(usize, usize),
    StepDown(usize),
    /// A timer fires although work is still under way.
    EarlyTimeout(usize),
}

/// A host that is hashed once, since a step leaves the other two as they were.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Frozen(u64, Arc<Host>);

impl Frozen {
    fn new(host: Host) -> Self {
        let mut hasher = DefaultHasher::new();
        host.hash(&mut hasher);
        Self(hasher.finish(), Arc::new(host))
    }
}

impl Hash for Frozen {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl Deref for Frozen {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.1
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    hosts: [Frozen; HOSTS],
    /// Sender, receiver and message. Sorted by link, and oldest first within each.
    in_flight: Vec<(usize, usize, Arc<Message>)>,
    cut: [[bool; HOSTS]; HOSTS],
    unnoticed: [[bool; HOSTS]; HOSTS],
    slow_disks: bool,
    /// Each term and a host that has led it, in order.
    pub leaders: Vec<(Term, usize)>,
}

fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..HOSTS).flat_map(|a| (0..HOSTS).map(move |b| (a, b))).filter(|(a, b)| a != b)
}

impl Cluster {
    /// Asleep in term 1, which host 0 leads.
    pub fn asleep(slow_disks: bool) -> Self {
        let hosts = std::array::from_fn(|_| Frozen::new(Host::default()));
        let (in_flight, cut, unnoticed, leaders) = Default::default();
        let mut cluster = Self { hosts, in_flight, cut, unnoticed, slow_disks, leaders };
        (0..HOSTS).for_each(|id| cluster.suffer(Fault::Restart(id)));
        while let Some(&work) = cluster.work().first() {
            cluster.perform(work);
        }
        assert!(cluster.is_quiescent() && cluster.is_served_by(0));
        cluster
    }

    pub fn replica(&self, id: usize) -> Option<&Replica> {
        self.hosts[id].replica.as_ref()
    }

    pub fn is_linked(&self, a: usize, b: usize) -> bool {
        a != b && !self.cut[a][b] && self.replica(a).is_some() && self.replica(b).is_some()
    }

    /// Of three hosts, any two are a majority.
    pub fn reaches_majority(&self, id: usize) -> bool {
        (0..HOSTS).any(|peer| self.is_linked(id, peer))
    }

    pub fn is_served_by(&self, id: usize) -> bool {
        self.replica(id).is_some_and(Replica::is_serving)
    }

    pub fn has_timer(&self, id: usize) -> bool {
        self.replica(id).is_some_and(|replica| replica.deadline().is_some())
    }

    /// Whether nothing more will happen without a fault.
    pub fn is_quiescent(&self) -> bool {
        self.in_flight.is_empty() && !(0..HOSTS).any(|id| self.has_timer(id)) && self.work().is_empty()
    }

    pub fn work(&self) -> Vec<Work> {
        let mut work: Vec<_> = self.in_flight.iter().map(|&(from, to, _)| Work::Deliver { from, to }).collect();
        work.dedup();
        for at in 0..HOSTS {
            work.extend((0..HOSTS).filter(|&peer| self.unnoticed[at][peer]).map(|peer| Work::NoticeReset { at, peer }));
            work.extend(self.hosts[at].is_writing().then_some(Work::FinishWriting(at)));
        }
        work
    }

    pub fn faults(&self, is_busy: bool) -> Vec<Fault> {
        let mut faults = Vec::new();
        for id in 0..HOSTS {
            faults.push(if self.replica(id).is_some() { Fault::Crash(id) } else { Fault::Restart(id) });
            faults.extend(self.replica(id).is_some_and(Replica::is_leader).then_some(Fault::StepDown(id)));
            faults.extend((is_busy && self.has_timer(id)).then_some(Fault::EarlyTimeout(id)));
        }
        for (a, b) in pairs().filter(|&(a, b)| a < b && self.replica(a).is_some() && self.replica(b).is_some()) {
            faults.push(Fault::Reconnect(a, b));
            faults.extend(self.is_linked(a, b).then_some(Fault::Cut(a, b)));
        }
        faults
    }

    pub fn perform(&mut self, work: Work) {
        match work {
            Work::Deliver { from, to } => {
                let oldest = self.in_flight.partition_point(|&(a, b, _)| (a, b) < (from, to));
                let message = Arc::unwrap_or_clone(self.in_flight.remove(oldest).2);
                self.run(to, |host, round| host.handle(round, |it, cx| it.handle_message(member(from), message, cx)));
            }
            Work::NoticeReset { at, peer } => {
                self.unnoticed[at][peer] = false;
                self.run(at, |host, round| host.handle(round, |it, cx| it.handle_link_reset(member(peer).node, cx)));
            }
            Work::FinishWriting(id) => self.run(id, Host::finish_writing),
        }
    }

    pub fn time_out(&mut self, id: usize) {
        self.run(id, |host, round| host.handle(round, Replica::handle_timeout));
    }

    pub fn suffer(&mut self, fault: Fault) {
        match fault {
            Fault::Crash(id) => {
                self.reset_links_of(id);
                self.run(id, |host, _| host.crash());
                self.unnoticed[id] = [false; HOSTS];
            }
            Fault::Restart(id) => {
                self.run(id, |host, round| host.start(id, round));
                self.reset_links_of(id);
            }
            Fault::Cut(a, b) | Fault::Reconnect(a, b) => {
                let cut = matches!(fault, Fault::Cut(..));
                (self.cut[a][b], self.cut[b][a]) = (cut, cut);
                self.reset_link(a, b);
            }
            Fault::StepDown(id) => self.run(id, |host, round| host.handle(round, Replica::step_down)),
            Fault::EarlyTimeout(id) => self.time_out(id),
        }
    }

    /// What a host that failed to wake its groups would do.
    pub fn forget_resets(&mut self) {
        self.unnoticed = Default::default();
    }

    fn reset_links_of(&mut self, id: usize) {
        for peer in 0..HOSTS {
            if self.is_linked(id, peer) {
                self.reset_link(id, peer);
            }
        }
    }

    fn reset_link(&mut self, a: usize, b: usize) {
        self.in_flight.retain(|&(from, to, _)| (from, to) != (a, b) && (from, to) != (b, a));
        (self.unnoticed[a][b], self.unnoticed[b][a]) = (true, true);
    }

    fn run(&mut self, id: usize, step: impl FnOnce(&mut Host, &mut Round)) {
        let linked = std::array::from_fn(|peer| self.is_linked(id, peer));
        let mut round = Round { linked, slow_disk: self.slow_disks, sent: Vec::new() };
        let mut host = Host::clone(&self.hosts[id]);
        step(&mut host, &mut round);
        if let Some(leader) = host.replica.as_ref().filter(|replica| replica.is_leader())
            && let Err(place) = self.leaders.binary_search(&(leader.term(), id))
        {
            self.leaders.insert(place, (leader.term(), id));
        }
        self.hosts[id] = Frozen::new(host);
        for (to, message) in round.sent {
            let place = self.in_flight.partition_point(|&(a, b, _)| (a, b) <= (id, to));
            self.in_flight.insert(place, (id, to, Arc::new(message)));
        }
    }
}

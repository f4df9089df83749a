//! One append, from its proposal to its commit, in a group whose network and disks take no time.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use corelog_consensus::{Context, Effect, Entry, Member, Membership, Replica, Timing, Want, Write};
use corelog_protocol::{Index, NodeId, ReplicaId, Timestamp};
use criterion::Criterion;

/// The first replica leads.
struct Group {
    replicas: Vec<Replica>,
    timing: Timing,
    /// The leader's entries from `first` on, which a follower may still need.
    log: Vec<Entry>,
    first: Index,
    /// What each replica has asked its host to do.
    effects: VecDeque<(usize, Effect)>,
    scratch: Vec<Effect>,
}

fn member(at: usize) -> Member {
    Member { replica: ReplicaId(at as u64 + 1), node: NodeId(at as u32) }
}

impl Group {
    fn new(size: usize) -> Self {
        let (replicas, timing, log, effects, scratch) = Default::default();
        let mut group = Self { replicas, timing, log, first: Index(1), effects, scratch };
        let membership = Membership { voters: (0..size).map(member).collect(), learners: Vec::new() };
        for at in 0..size {
            let leader = Some(member(0).replica);
            group.step(at, |replicas, cx| replicas.push(Replica::found(member(at), membership.clone(), leader, cx)));
        }
        group.settle();
        group
    }

    fn step(&mut self, at: usize, call: impl FnOnce(&mut Vec<Replica>, &mut Context)) {
        let (timing, out) = (&self.timing, &mut self.scratch);
        let mut cx = Context {
            now: Duration::ZERO,
            wall: Timestamp(0),
            timing,
            linked: &|_| true,
            random: 0,
            has_format_2: true,
            out,
        };
        call(&mut self.replicas, &mut cx);
        self.effects.extend(self.scratch.drain(..).map(|effect| (at, effect)));
    }

    /// Runs rounds of every host's loop until nothing more happens.
    fn settle(&mut self) {
        while !self.effects.is_empty() {
            while let Some((at, effect)) = self.effects.pop_front() {
                self.carry_out(at, effect);
            }
            for want in self.replicas[0].wants().collect::<Vec<_>>() {
                let Want::Entries { to, from, .. } = want else { panic!("no follower falls behind") };
                let entries = self.log[(from.0 - self.first.0) as usize..].to_vec();
                self.step(0, |replicas, cx| replicas[0].send_entries(to, from, entries, cx));
            }
            (0..self.replicas.len()).for_each(|at| self.step(at, |replicas, cx| replicas[at].flush(cx)));
        }
        self.first.0 += self.log.drain(..).len() as u64;
    }

    fn carry_out(&mut self, at: usize, effect: Effect) {
        match effect {
            Effect::Send { to, message } => {
                let to = to.node.0 as usize;
                self.step(to, |replicas, cx| replicas[to].handle_message(member(at), message, cx));
            }
            Effect::Write { ticket, write } => {
                if let (0, Write::Append { entries, .. }) = (at, write) {
                    self.log.extend(entries);
                }
                self.step(at, |replicas, cx| replicas[at].handle_durable(ticket, cx));
            }
        }
    }

    fn append(&mut self, payload: Bytes) {
        let mut index = Index(0);
        self.step(0, |replicas, cx| index = replicas[0].propose(Entry::FIRST_HOST_KIND, payload, cx).unwrap());
        self.settle();
        assert_eq!(self.replicas[0].commit(), index);
    }
}

pub fn run(criterion: &mut Criterion) {
    for size in [1, 3] {
        let (mut group, payload) = (Group::new(size), Bytes::from(vec![0; 1000]));
        criterion.bench_function(&format!("consensus/append/{size}"), |bencher| {
            bencher.iter(|| group.append(payload.clone()));
        });
    }
}

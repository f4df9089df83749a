//! Raft's safety properties, checked against what every host holds.

use std::collections::BTreeMap;

use corelog_protocol::{Index, Term};

use super::host::{Host, Machine};
use crate::message::Body;
use crate::{Entry, Member, Membership, Message, Replica};

#[derive(Default)]
pub struct Invariants {
    pub leaders: BTreeMap<Term, Member>,
    /// Each entry ever written, with the term of the one before it. By induction, this gives log matching.
    written: BTreeMap<(Index, Term), (Entry, Term)>,
    pub committed: Vec<Committed>,
    pub committed_membership: Membership,
}

pub struct Committed {
    pub entry: Entry,
    in_term: Term,
    machine: Machine,
}

impl Invariants {
    pub fn check_append(&mut self, host: &Host, first: Index, entries: &[Entry]) {
        let mut before = host.memory.entry(first.previous()).map_or(host.memory.base.term, |entry| entry.term);
        for (entry, index) in entries.iter().zip(first.0..) {
            let written = (entry.clone(), before);
            let known = self.written.entry((Index(index), entry.term)).or_insert_with(|| written.clone());
            assert_eq!(*known, written, "two logs share position {index} but differ");
            before = entry.term;
        }
    }

    pub fn check_send(&self, host: &Host, to: Member, message: &Message) {
        let stored = host.disk.state.as_ref().map(|state| (state.term(), state.vote()));
        match &message.body {
            Body::Vote { .. } => assert_eq!(stored, Some((message.term, Some(host.me.replica)))),
            Body::VoteGranted(_) | Body::VoteInDoubt(..) => assert_eq!(stored, Some((message.term, Some(to.replica)))),
            Body::Ack(ack) => {
                assert_eq!(stored.map(|(term, _)| term), Some(message.term));
                assert!(ack.held() <= host.disk.last(), "acknowledged before it was durable");
                let held = host.memory.entry(ack.held());
                assert!(held.is_none_or(|entry| host.disk.holds(ack.held(), entry)), "acknowledged a stale entry");
            }
            _ => {}
        }
    }

    pub fn check_host(&mut self, host: &Host, all: &[Host]) {
        let Some(replica) = &host.replica else { return };
        assert_eq!((replica.base(), replica.last()), (host.memory.base, host.memory.last()));
        if replica.is_leader() {
            self.check_leader(host, replica);
        }
        while (self.committed.len() as u64) < replica.commit().0 {
            self.record_commit(host, replica, all);
        }
        let machine = host.memory.machine;
        assert_eq!(machine, self.machine_at(machine.applied), "{:?} applied something else", host.me);
        if let Some(entry) = host.memory.entry(replica.commit()) {
            assert_eq!(*entry, self.committed[replica.commit().0 as usize - 1].entry);
        }
    }

    fn check_leader(&mut self, host: &Host, replica: &Replica) {
        if let Some(earlier) = self.leaders.insert(replica.term(), host.me) {
            return assert_eq!(earlier, host.me, "term {} has two leaders", replica.term());
        }
        for (committed, index) in self.committed.iter().zip(1..).filter(|(c, _)| c.in_term <= replica.term()) {
            assert!(host.memory.holds(Index(index), &committed.entry), "a new leader lacks committed entry {index}");
        }
    }

    fn record_commit(&mut self, host: &Host, replica: &Replica, all: &[Host]) {
        assert!(replica.is_leader(), "a follower was the first to commit");
        let index = Index(self.committed.len() as u64 + 1);
        let entry = host.memory.entry(index).expect("it is not compacted before it is committed").clone();
        let voters = &replica.membership().voters;
        let copies = all.iter().filter(|other| voters.contains(&other.me) && other.disk.holds(index, &entry)).count();
        assert!(copies > voters.len() / 2, "entry {index} was committed on {copies} of {} disks", voters.len());
        assert_eq!(replica.term_at(replica.commit()), Some(replica.term()), "an earlier term was committed by count");
        if entry.kind == Entry::MEMBERSHIP {
            self.committed_membership = Membership::decode(&entry.payload).unwrap().0;
        }
        let mut machine = self.machine_at(index.previous());
        machine.apply(&entry);
        self.committed.push(Committed { entry, in_term: replica.term(), machine });
    }

    fn machine_at(&self, index: Index) -> Machine {
        (index.0 as usize).checked_sub(1).map_or_else(Machine::default, |at| self.committed[at].machine)
    }
}

//! A real replica, on a disk that can lag behind it and with a clock that stands still.
//!
//! Every delay is zero, so a replica's timers are all due as soon as they are set, and the model decides when they
//! fire. Nothing is proposed, so the log holds only the first entry of each leader.

use std::time::Duration;

use corelog_consensus::{
    Context, Effect, Entry, HardState, Member, Membership, Message, Position, Replica, Restored, Ticket, Timing, Want,
    Write,
};
use corelog_protocol::{Index, NodeId, ReplicaId, Term, Timestamp};

pub const HOSTS: usize = 3;

const TIMING: Timing = Timing {
    election_delay: Duration::ZERO,
    rank_stagger: Duration::ZERO,
    election_retry: Duration::ZERO,
    probe_retry: Duration::ZERO,
    max_retry: Duration::ZERO,
    silence_timeout: Duration::ZERO,
    quorum_timeout: Duration::ZERO,
    transfer_timeout: Duration::ZERO,
    commit_delay: Duration::ZERO,
    window_bytes: 1 << 20,
};

pub fn member(id: usize) -> Member {
    Member { replica: ReplicaId(id as u64), node: NodeId(id as u32) }
}

/// What one round of a host sees of the network, and gives to it.
pub struct Round {
    pub linked: [bool; HOSTS],
    pub slow_disk: bool,
    pub sent: Vec<(usize, Message)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    /// Absent while the host is down.
    pub replica: Option<Replica>,
    stored_state: Option<HardState>,
    stored_terms: Vec<Term>,
    writing: Vec<(Ticket, Write)>,
}

impl Host {
    /// Founds the replica with host 0 as its first leader, or restores it from the disk.
    pub fn start(&mut self, id: usize, round: &mut Round) {
        let founders = Membership { voters: (0..HOSTS).map(member).collect(), learners: Vec::new() };
        let restored = self.stored_state.clone().map(|state| Restored {
            state,
            base: Position::default(),
            terms: (1..).map(Index).zip(self.stored_terms.iter().copied()).collect(),
            last: Index(self.stored_terms.len() as u64),
            snapshot_index: Index(0),
        });
        self.call(round, |replica, cx| {
            *replica = Some(match restored {
                Some(restored) => Replica::restore(member(id), restored, cx).unwrap(),
                None => Replica::found(member(id), founders, Some(member(0).replica), cx),
            });
        });
        self.end_round(round);
    }

    pub fn crash(&mut self) {
        self.replica = None;
        self.writing.clear();
    }

    pub fn is_writing(&self) -> bool {
        !self.writing.is_empty()
    }

    pub fn finish_writing(&mut self, round: &mut Round) {
        let Some(&(ticket, _)) = self.writing.last() else { return };
        for (_, write) in self.writing.drain(..) {
            match write {
                Write::State(state) => self.stored_state = Some(state),
                Write::Append { entries, .. } => self.stored_terms.extend(entries.iter().map(|entry| entry.term)),
                Write::Truncate { from } => self.stored_terms.truncate(from.0 as usize - 1),
                Write::Install { .. } => unreachable!("no log is compacted"),
            }
        }
        self.handle(round, |replica, cx| replica.handle_durable(ticket, cx));
    }

    /// One input, and the rest of the round.
    pub fn handle(&mut self, round: &mut Round, input: impl FnOnce(&mut Replica, &mut Context)) {
        self.call(round, |replica, cx| input(replica.as_mut().unwrap(), cx));
        self.end_round(round);
    }

    fn end_round(&mut self, round: &mut Round) {
        self.call(round, |replica, cx| {
            let replica = replica.as_mut().unwrap();
            for want in replica.wants().collect::<Vec<_>>() {
                let Want::Entries { to, from, .. } = want else { unreachable!("no log is compacted") };
                let terms = (from.0..).map_while(|index| replica.term_at(Index(index)));
                let entry = |term| Entry { term, logged_at: cx.wall, kind: Entry::NO_OP, payload: Default::default() };
                replica.send_entries(to, from, terms.map(entry).collect(), cx);
            }
            replica.flush(cx);
        });
        if !round.slow_disk {
            self.finish_writing(round);
        }
    }

    fn call(&mut self, round: &mut Round, call: impl FnOnce(&mut Option<Replica>, &mut Context)) {
        let (linked, mut out) = (|node: NodeId| round.linked[node.0 as usize], Vec::new());
        let (now, wall) = (Duration::ZERO, Timestamp(0));
        call(
            &mut self.replica,
            &mut Context { now, wall, timing: &TIMING, linked: &linked, random: 0, has_format_2: true, out: &mut out },
        );
        for effect in out {
            match effect {
                Effect::Send { to, message } => round.sent.push((to.node.0 as usize, message)),
                Effect::Write { ticket, write } => self.writing.push((ticket, write)),
            }
        }
    }
}

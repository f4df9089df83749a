//! One replica of a group of three, and the least that its host must do.

use std::mem::take;
use std::time::Duration;

use bytes::Bytes;
use corelog_consensus::{
    Context, Effect, Entry, HardState, Member, Membership, Message, Position, Replica, Restored, Snapshot, Ticket,
    Timing, Want, Write,
};
use corelog_protocol::{Index, NodeId, ReplicaId, Term, Timestamp};

/// Chores.
pub(super) const FINISH_WRITES: u8 = 0;
pub(super) const WAIT: u8 = 1;
pub(super) const PROPOSE: u8 = 2;
pub(super) const COMPACT: u8 = 3;
pub(super) const ADD_A_MEMBER: u8 = 4;
pub(super) const TRANSFER: u8 = 5;
pub(super) const SWEEP: u8 = 6;

pub(super) struct Host {
    replica: Replica,
    now: Duration,
    writing: Vec<Ticket>,
    /// What the replica has sent, and to whom.
    pub sent: Vec<(ReplicaId, Message)>,
    /// The last state that it has written.
    pub state: Bytes,
}

fn member(id: u64) -> Member {
    Member { replica: ReplicaId(id), node: NodeId(id as u32) }
}

fn with_context<T>(now: Duration, out: &mut Vec<Effect>, call: impl FnOnce(&mut Context) -> T) -> T {
    let (wall, timing) = (Timestamp(0), &Timing::default());
    call(&mut Context { now, wall, timing, linked: &|_| true, random: 0, has_format_2: true, out })
}

impl Host {
    /// Replica `role % 4 + 1`. The first leads, the next two follow, and the fourth has yet to be added.
    pub fn new(role: u8) -> Self {
        let (me, voters, mut out) = (member(u64::from(role % 4) + 1), [1, 2, 3].map(member), Vec::new());
        let replica = with_context(Duration::ZERO, &mut out, |cx| match voters.contains(&me) {
            true => Replica::found(me, Membership { voters: voters.into(), learners: vec![] }, Some(ReplicaId(1)), cx),
            false => Replica::join(me, &voters, cx),
        });
        let mut host = Self { replica, now: Duration::ZERO, writing: vec![], sent: vec![], state: Bytes::new() };
        host.carry_out(out);
        host
    }

    pub fn receive(&mut self, from: ReplicaId, message: Message) {
        self.round(|replica, cx| replica.handle_message(member(from.0), message, cx));
    }

    pub fn do_chore(&mut self, chore: u8) {
        let writing = if chore == FINISH_WRITES { take(&mut self.writing) } else { Vec::new() };
        if chore == WAIT {
            self.now = self.now.max(self.replica.deadline().unwrap_or_default());
        }
        self.round(|replica, cx| match chore {
            FINISH_WRITES => writing.into_iter().for_each(|ticket| replica.handle_durable(ticket, cx)),
            WAIT => replica.handle_timeout(cx),
            PROPOSE => _ = replica.propose(Entry::FIRST_HOST_KIND, Bytes::from_static(b"a"), cx),
            COMPACT => replica.compact(replica.commit()),
            ADD_A_MEMBER => replica.reconfigure(&[1, 2, 4].map(member), &[], cx),
            TRANSFER => replica.transfer(ReplicaId(2), cx),
            SWEEP => replica.sweep(cx),
            node => replica.handle_link_reset(NodeId(u32::from(node % 4) + 1), cx),
        });
    }

    /// Goes on with a log of one entry under this stored state, if it is one.
    pub fn restart_from(&mut self, stored: &[u8]) -> bool {
        let Ok(state) = HardState::decode(stored) else { return false };
        assert_eq!(HardState::decode(&state.encode()).as_ref(), Ok(&state));
        let (base, terms, mut out) = (Position::default(), vec![(Index(1), Term(1))], Vec::new());
        let restored = Restored { state, base, terms, last: Index(1), snapshot_index: Index(0) };
        if let Ok(replica) = with_context(self.now, &mut out, |cx| Replica::restore(self.replica.me(), restored, cx)) {
            (self.replica, self.writing) = (replica, Vec::new());
            self.carry_out(out);
        }
        true
    }

    fn round(&mut self, input: impl FnOnce(&mut Replica, &mut Context)) {
        let (replica, mut out) = (&mut self.replica, Vec::new());
        let (term, commit) = (replica.term(), replica.commit());
        with_context(self.now, &mut out, |cx| {
            input(replica, cx);
            replica.wants().collect::<Vec<_>>().into_iter().for_each(|want| meet(replica, want, cx));
            replica.flush(cx);
        });
        assert!(replica.term() >= term, "the term fell");
        assert!((commit..=replica.last()).contains(&replica.commit()), "the commit index fell, or left the log");
        self.carry_out(out);
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Send { to, message } => self.sent.push((to.replica, message)),
                Effect::Write { ticket, write } => {
                    self.writing.push(ticket);
                    if let Write::State(state) = write {
                        self.state = state.encode();
                    }
                }
            }
        }
    }
}

fn meet(replica: &mut Replica, want: Want, cx: &mut Context) {
    match want {
        Want::Entries { to, from, .. } => {
            let term = replica.term_at(from).expect("a wanted entry is in the log");
            let entry = Entry { term, logged_at: Timestamp(0), kind: Entry::NO_OP, payload: Bytes::new() };
            replica.send_entries(to, from, vec![entry], cx);
        }
        Want::Snapshot { to } => {
            replica.send_snapshot(to, Snapshot { index: replica.commit(), data: Bytes::new() }, cx);
        }
    }
}

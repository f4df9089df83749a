//! What a replica keeps whatever its role. Each change to it is paired here with the write that stores it.

use std::time::Duration;

use corelog_protocol::{Index, ReplicaId, Term};

use crate::durability::Durability;
use crate::entry::MAX_TERM;
use crate::log_shape::LogShape;
use crate::membership::{History, Logged};
use crate::message::{Body, Install};
use crate::quorum::is_majority;
use crate::{Context, Effect, Entry, HardState, Member, Membership, Message, Position, Write};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Local {
    pub me: Member,
    pub state: HardState,
    pub log: LogShape,
    pub durability: Durability,
    /// How far the host's state was ahead when it was installed or restored.
    pub snapshot_index: Index,
    /// When the term or the vote last changed.
    vote_changed_at: Duration,
}

impl Local {
    /// All of `log` is durable.
    pub fn new(me: Member, state: HardState, log: LogShape, snapshot_index: Index) -> Self {
        let durability = Durability::recovered(log.last().index);
        Self { me, state, durability, log, snapshot_index, vote_changed_at: Duration::ZERO }
    }

    pub fn membership(&self) -> &Membership {
        self.state.membership()
    }

    pub fn peers(&self) -> impl Iterator<Item = Member> {
        self.membership().members().filter(|member| member.replica != self.me.replica)
    }

    /// Another member on this node is a disk that was replaced, and never answers.
    pub fn reaches(&self, peer: Member, cx: &Context) -> bool {
        peer.node != self.me.node && (cx.linked)(peer.node)
    }

    pub fn reaches_majority(&self, cx: &Context) -> bool {
        is_majority(&self.membership().voters, |voter| voter == self.me || self.reaches(voter, cx))
    }

    /// A log that ends before the state or the membership built on it must not lead: it would reuse their indexes.
    pub fn may_lead(&self) -> bool {
        let needed = self.snapshot_index.max(self.state.memberships.latest().index);
        self.membership().is_voter(self.me.replica) && self.log.last().index >= needed && self.state.term < MAX_TERM
    }

    /// When to try again. The replica's id keeps apart the replicas that were given the same random bits.
    pub fn retry_at(&self, first: Duration, attempts: u8, cx: &Context) -> Duration {
        let random = (cx.random ^ self.me.replica.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        cx.now + cx.timing.backoff(first, attempts, random)
    }

    /// When to give up on an election, just after a vote in it became durable. The other disks get as long again
    /// as this one took, or slow disks would void every election.
    pub fn election_ends_at(&self, attempts: u8, cx: &Context) -> Duration {
        self.retry_at(cx.timing.election_retry, attempts, cx) + cx.now.saturating_sub(self.vote_changed_at)
    }

    pub fn send(&self, to: Member, body: Body, cx: &mut Context) {
        if self.reaches(to, cx) {
            cx.out.push(Effect::Send { to, message: Message { term: self.state.term, body } });
        }
    }

    pub fn set_term_and_vote(&mut self, term: Term, vote: Option<ReplicaId>, cx: &mut Context) {
        (self.state.term, self.state.vote, self.vote_changed_at) = (term, vote, cx.now);
        self.forget_resolved_doubt();
        let ticket = self.durability.issue_term_and_vote(self.log.last().index);
        cx.out.push(Effect::Write { ticket, write: Write::State(self.state.clone()) });
    }

    pub fn append(&mut self, entries: Vec<Entry>, cx: &mut Context) {
        let first = self.log.last().index.next();
        let mut members_changed = false;
        for entry in &entries {
            self.log.push(entry.term);
            if entry.kind == Entry::MEMBERSHIP {
                let (membership, revision) =
                    Membership::decode(&entry.payload).expect("memberships are checked on the way in");
                members_changed |=
                    self.state.memberships.append(Logged { index: self.log.last().index, membership, revision });
            }
        }
        self.write(Write::Append { first, entries }, cx);
        if members_changed {
            self.write(Write::State(self.state.clone()), cx);
        }
    }

    pub fn truncate(&mut self, from: Index, cx: &mut Context) {
        self.log.truncate(from);
        let ticket = self.durability.issue_truncation(from.previous(), from.previous());
        cx.out.push(Effect::Write { ticket, write: Write::Truncate { from } });
        if self.state.memberships.truncate(from) {
            self.write(Write::State(self.state.clone()), cx);
        }
    }

    pub fn install(&mut self, Install { base, snapshot, membership }: Install, cx: &mut Context) {
        self.log = LogShape::empty_at(base);
        self.snapshot_index = snapshot.index;
        self.state.memberships = History::starting_at(membership);
        let ticket = self.durability.issue_truncation(Index(0), base.index);
        cx.out.push(Effect::Write { ticket, write: Write::Install { base, snapshot } });
        self.write(Write::State(self.state.clone()), cx);
    }

    fn forget_resolved_doubt(&mut self) {
        let index = self.log.commit().min(self.durability.durable());
        let committed = self.log.term_at(index).map(|term| Position { index, term });
        if committed.is_some_and(|committed| self.state.doubt_beyond(committed).is_none()) {
            self.state.doubt = None;
        }
    }

    fn write(&mut self, write: Write, cx: &mut Context) {
        cx.out.push(Effect::Write { ticket: self.durability.issue(self.log.last().index), write });
    }
}

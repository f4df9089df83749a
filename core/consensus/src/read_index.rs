//! ReadIndex: a leader confirms by a round of messages that it still leads, so that a fresh read needs no entry.

use corelog_protocol::{Index, Term};

use crate::Context;
use crate::local::Local;
use crate::message::Body;
use crate::progress::Progress;
use crate::quorum::majority_value;

/// A read that waits for its leader to be confirmed. See [`Replica::read_index`](crate::Replica::read_index).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReadIndex {
    pub(crate) term: Term,
    pub(crate) round: u64,
    /// State that is applied this far has every write that was acknowledged before the read began.
    pub index: Index,
}

/// Where a [`ReadIndex`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStatus {
    /// A majority has yet to answer.
    Pending,
    /// No later leader had been elected when the read began.
    Confirmed,
    /// The replica no longer leads the read's term.
    Deposed,
}

/// A leader's rounds of confirmation. All reads between two flushes share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ReadRounds {
    wanted: u64,
    sent: u64,
    confirmed: u64,
}

impl ReadRounds {
    /// A round that has not begun. One in flight may have been answered before the read arrived.
    pub fn next(&mut self) -> u64 {
        self.wanted = self.sent + 1;
        self.wanted
    }

    pub fn last_wanted(&self) -> u64 {
        self.wanted
    }

    pub fn is_confirmed(&self, round: u64) -> bool {
        round <= self.confirmed
    }

    pub fn was_sent(&self, round: u64) -> bool {
        round <= self.sent
    }

    pub fn is_pending(&self) -> bool {
        self.confirmed < self.sent
    }

    /// True if a round is wanted, which has then begun.
    pub fn begin(&mut self) -> bool {
        std::mem::replace(&mut self.sent, self.wanted) < self.wanted
    }

    pub fn count<'a>(&mut self, voters: impl Iterator<Item = &'a Progress> + Clone) {
        if self.is_pending() {
            let answered = voters.map(|voter| voter.read_round).chain([self.sent]);
            self.confirmed = self.confirmed.max(majority_value(answered));
        }
    }

    /// Asks the voters that have not answered a pending round.
    pub fn ask<'a>(&self, local: &Local, voters: impl Iterator<Item = &'a Progress>, cx: &mut Context) {
        for voter in voters.filter(|voter| self.is_pending() && voter.read_round < self.sent) {
            local.send(voter.member, Body::ConfirmLeader { round: self.sent }, cx);
        }
    }
}

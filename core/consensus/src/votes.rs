//! Counting votes, of which some may be in doubt.
//!
//! One disk cannot tell a torn last write from one that rotted after its acknowledgement. So a voter has three answers
//! for the entries that a candidate lacks. If it has them, it refuses. If it never had them, it votes. If it may have
//! had them, it votes in doubt.

use corelog_protocol::{Offset, ReplicaId};
use serde::{Deserialize, Serialize};

use crate::local::Local;
use crate::message::Body;
use crate::quorum::is_majority;
use crate::{Context, Member, Position};

/// Entries that a replica has dropped from the end of its log, and may have acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Doubt {
    /// The last of them.
    pub last: Position,
    /// The offset after their last record, or 0 if they held none.
    pub end_offset: Offset,
}

impl Doubt {
    pub(crate) fn merge(self, other: Self) -> Self {
        let last = std::cmp::max_by_key(self.last, other.last, |last| last.recency());
        Self { last, end_offset: self.end_offset.max(other.end_offset) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Vote {
    /// The voter never had an entry that the candidate lacks.
    Certain,
    /// It may have had some, with records before this offset.
    InDoubt(Offset),
    /// Its disk is gone for good, so nobody waits for it. This is no support.
    WrittenOff,
}

/// Open once it holds the candidate's own vote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Votes(Vec<(ReplicaId, Vote)>);

impl Votes {
    pub fn opened_by(local: &Local) -> Self {
        let doubt = local.state.doubt_beyond(local.log.last());
        Self(vec![(local.me.replica, doubt.map_or(Vote::Certain, |doubt| Vote::InDoubt(doubt.end_offset)))])
    }

    pub fn unanimous(local: &Local) -> Self {
        Self(local.membership().voters.iter().map(|voter| (voter.replica, Vote::Certain)).collect())
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn count(&mut self, local: &Local, from: ReplicaId, vote: Vote) {
        if self.is_open() && local.membership().is_voter(from) && self.vote_of(from).is_none() {
            self.0.push((from, vote));
        }
    }

    /// If the candidate has won, the offset below which records may have been committed and lost. That is 0 unless it
    /// wins over doubts, which takes every voter: then no log has more than its own, so the entries are gone anyway.
    pub fn outcome(&self, local: &Local) -> Option<Offset> {
        if !self.has_majority(local) {
            None
        } else if self.rules_out_loss(local) {
            Some(Offset(0))
        } else if self.missing(local).next().is_none() {
            self.0.iter().filter_map(|(_, vote)| if let Vote::InDoubt(end) = vote { Some(*end) } else { None }).max()
        } else {
            None
        }
    }

    /// The voters that a majority has to wait for, because of its doubts.
    pub fn awaited(&self, local: &Local) -> impl Iterator<Item = Member> {
        let is_held_up = self.has_majority(local) && !self.rules_out_loss(local);
        self.missing(local).filter(move |_| is_held_up)
    }

    pub fn ask_missing(&self, local: &Local, body: &Body, cx: &mut Context) {
        self.missing(local).for_each(|voter| local.send(voter, body.clone(), cx));
    }

    fn has_majority(&self, local: &Local) -> bool {
        let supports = |voter: Member| self.vote_of(voter.replica).is_some_and(|vote| vote != Vote::WrittenOff);
        is_majority(&local.membership().voters, supports)
    }

    /// Whether a majority never had what the candidate lacks. Half would not do, even of an even number: the doubtful
    /// entries may have removed a voter.
    fn rules_out_loss(&self, local: &Local) -> bool {
        is_majority(&local.membership().voters, |voter| self.vote_of(voter.replica) == Some(Vote::Certain))
    }

    fn missing(&self, local: &Local) -> impl Iterator<Item = Member> {
        local.membership().voters.iter().copied().filter(|voter| self.vote_of(voter.replica).is_none())
    }

    fn vote_of(&self, voter: ReplicaId) -> Option<Vote> {
        self.0.iter().find(|(replica, _)| *replica == voter).map(|(_, vote)| *vote)
    }
}

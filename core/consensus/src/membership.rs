//! Who belongs to a group, and how that follows the log.

use bytes::Bytes;
use corelog_protocol::{Index, NodeId, ReplicaId, Revision};
use serde::{Deserialize, Serialize};

use crate::hard_state::{decode_versioned, encode_versioned};

/// A replica, and where to find it. Two members share a node while a new disk replaces an old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Member {
    /// The replica.
    pub replica: ReplicaId,
    /// Its node.
    pub node: NodeId,
}

/// The members of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Membership {
    /// The members that count towards a majority. Earlier ones campaign sooner.
    pub voters: Vec<Member>,
    /// The members that only follow.
    pub learners: Vec<Member>,
}

impl Membership {
    /// The most members a group may have.
    pub const MAX_MEMBERS: usize = 1024;

    /// The voters, then the learners.
    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.voters.iter().chain(&self.learners).copied()
    }

    /// Whether `replica` is a voter.
    pub fn is_voter(&self, replica: ReplicaId) -> bool {
        self.voters.iter().any(|voter| voter.replica == replica)
    }

    /// Whether `replica` is a voter or a learner.
    pub fn contains(&self, replica: ReplicaId) -> bool {
        self.members().any(|member| member.replica == replica)
    }

    pub(crate) fn len(&self) -> usize {
        self.voters.len() + self.learners.len()
    }

    /// Whether a group can work with it. A replica listed twice would count twice.
    pub(crate) fn is_valid(&self) -> bool {
        let is_first = |(at, member): (usize, Member)| self.members().take(at).all(|m| m.replica != member.replica);
        !self.voters.is_empty() && self.len() <= Self::MAX_MEMBERS && self.members().enumerate().all(is_first)
    }

    /// The payload of an entry that makes this the membership, on the strength of `revision`.
    pub(crate) fn encode(&self, revision: Revision) -> Bytes {
        encode_versioned(&(self, revision))
    }

    pub(crate) fn decode(payload: &[u8]) -> Option<(Self, Revision)> {
        decode_versioned(payload).ok().filter(|(membership, _): &(Self, _)| membership.is_valid())
    }
}

/// A membership and the index of the entry that made it. The founding one has index 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Logged {
    pub index: Index,
    pub membership: Membership,
    /// The revision of the target membership that this change leads to.
    pub revision: Revision,
}

/// The last two memberships. A change starts only when the one before it is committed, so a truncation never
/// needs a third.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct History {
    /// In force from the moment it is appended.
    latest: Logged,
    /// Absent when `latest` is known to be committed.
    previous: Option<Box<Logged>>,
}

impl History {
    pub fn starting_at(committed: Logged) -> Self {
        Self { latest: committed, previous: None }
    }

    pub fn latest(&self) -> &Logged {
        &self.latest
    }

    /// The newest membership that is committed, given that the log is up to `commit`.
    pub fn committed(&self, commit: Index) -> &Logged {
        match &self.previous {
            Some(previous) if self.latest.index > commit => previous,
            _ => &self.latest,
        }
    }

    /// Returns whether the membership is newer than the latest. After an install, the log replays changes older than
    /// the one in force.
    pub fn append(&mut self, logged: Logged) -> bool {
        let news = logged.index > self.latest.index;
        if news {
            self.previous = Some(Box::new(std::mem::replace(&mut self.latest, logged)));
        }
        news
    }

    /// Returns whether that undid a change.
    pub fn truncate(&mut self, from: Index) -> bool {
        let undone = self.latest.index >= from;
        if undone {
            self.latest = *self.previous.take().expect("a committed membership was truncated");
        }
        undone
    }

    /// Undoes the latest change if its entry lay after `kept` through `last`, unless it is known to be committed.
    pub fn drop_uncommitted(&mut self, kept: Index, last: Index) {
        if let Some(previous) = self.previous.take_if(|_| kept < self.latest.index && self.latest.index <= last) {
            self.latest = *previous;
        }
    }

    pub fn is_valid(&self) -> bool {
        // A replica that joins knows no members until its log names them.
        let sound = |logged: &Logged| logged.membership.is_valid() || *logged == Logged::default();
        sound(&self.latest) && self.previous.as_deref().is_none_or(|old| sound(old) && old.index < self.latest.index)
    }
}

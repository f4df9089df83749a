//! What replicas say to each other.

use bytes::Bytes;
use corelog_protocol::{Index, Offset, Term};
use serde::{Deserialize, Serialize};

use crate::durability::{Ack, Grant};
use crate::entry::{MAX_INDEX, MAX_OFFSET, MAX_TERM};
use crate::membership::Logged;
use crate::{Entry, Membership, Position, Snapshot};

/// A message between two replicas of one group.
///
/// Serialising it leaves out the payloads, so that they need not be copied. The sender ships
/// [`Message::payloads`] beside it, and the receiver puts them back through [`Message::payloads_mut`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    /// Always the sender's current term, even in a pre-vote.
    pub(crate) term: Term,
    pub(crate) body: Body,
}

/// A variant's position is its tag on the wire, and so its version: a new shape is a new variant at the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Body {
    /// Without entries, it asks for an answer at once.
    Append {
        previous: Position,
        commit: Index,
        entries: Vec<Entry>,
    },
    Ack(Ack),
    /// The log does not hold the append's `previous`. It can match no later than `hint`.
    Reject {
        previous: Index,
        hint: Position,
    },
    Install(Box<Install>),
    /// Would you vote for me in the term after mine?
    PreVote {
        last: Position,
    },
    PreVoteGranted {
        asked_in: Term,
    },
    Vote {
        last: Position,
    },
    VoteGranted(Grant),
    /// Your term is over: see mine.
    Outdated,
    /// I exist, and have no leader. Only a leader answers.
    Hello,
    /// Do you still lead?
    Ask,
    /// I do not lead.
    Resigned,
    ResignationNoted,
    /// Campaign now, without a pre-vote.
    TakeOver,
    /// I will not take over.
    Declined,
    // The rest is of format 2.
    /// Is your term still mine?
    ConfirmLeader {
        round: u64,
    },
    LeaderConfirmed {
        round: u64,
    },
    /// Yes, but I may have had entries that you lack.
    PreVoteInDoubt {
        asked_in: Term,
    },
    /// A vote from a replica that may have had entries which the candidate lacks. Their records ended before the
    /// offset.
    VoteInDoubt(Grant, Offset),
    /// Readers wait here, so tell me of the next commit without delay.
    AwaitCommit,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Install {
    pub base: Position,
    pub snapshot: Snapshot,
    /// Committed, and possibly newer than `base`.
    pub membership: Logged,
}

impl Message {
    /// The entries it carries, if any.
    pub fn entries(&self) -> &[Entry] {
        match &self.body {
            Body::Append { entries, .. } => entries,
            _ => &[],
        }
    }

    /// The commit index that a leader announces in it. Its receiver may not have those entries yet.
    pub fn commit(&self) -> Option<Index> {
        if let Body::Append { commit, .. } = self.body { Some(commit) } else { None }
    }

    /// Whether it asks its receiver to take over as leader. See [`Replica::decline`](crate::Replica::decline).
    pub fn is_invitation(&self) -> bool {
        self.body == Body::TakeOver
    }

    /// The bytes that serialising leaves out: one item for each entry or snapshot, even if it is empty.
    pub fn payloads(&self) -> impl Iterator<Item = &Bytes> {
        let snapshot = match &self.body {
            Body::Install(install) => Some(&install.snapshot.data),
            _ => None,
        };
        self.entries().iter().map(|entry| &entry.payload).chain(snapshot)
    }

    /// Mutable access to [`Message::payloads`], in the same order.
    pub fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let (entries, snapshot): (&mut [Entry], _) = match &mut self.body {
            Body::Append { entries, .. } => (entries, None),
            Body::Install(install) => (&mut [], Some(&mut install.snapshot.data)),
            _ => (&mut [], None),
        };
        entries.iter_mut().map(|entry| &mut entry.payload).chain(snapshot)
    }

    /// Whether a working replica could have sent it. It is checked whole, before any of it takes effect.
    pub(crate) fn is_well_formed(&self) -> bool {
        let possible = |at: Position| {
            at.index <= MAX_INDEX && at.term <= self.term && (at.index == Index(0)) == (at.term == Term(0))
        };
        let body_is_sound = match &self.body {
            Body::Append { previous, entries, .. } => {
                possible(*previous) && self.term > Term(0) && are_well_formed(entries, previous.term, self.term)
            }
            Body::Install(install) => {
                possible(install.base)
                    && (install.base.index..=MAX_INDEX).contains(&install.snapshot.index)
                    && install.membership.index <= MAX_INDEX
                    && install.membership.membership.is_valid()
            }
            Body::PreVote { last } | Body::Vote { last } => possible(*last),
            Body::VoteInDoubt(_, end) => *end <= MAX_OFFSET,
            _ => true,
        };
        body_is_sound && self.term <= MAX_TERM
    }
}

fn are_well_formed(entries: &[Entry], after: Term, leader: Term) -> bool {
    let mut floor = after.max(Term(1));
    entries.iter().all(|entry| {
        let in_order = (floor..=leader).contains(&entry.term);
        floor = entry.term;
        in_order
            && match entry.kind {
                Entry::MEMBERSHIP => Membership::decode(&entry.payload).is_some(),
                Entry::NO_OP => entry.payload.is_empty() || Entry::offset_floor(entry.kind, &entry.payload).is_some(),
                kind => kind >= Entry::FIRST_HOST_KIND,
            }
    })
}

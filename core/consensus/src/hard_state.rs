//! What a replica must remember across a restart, besides its log.

use bytes::Bytes;
use corelog_protocol::{Index, ReplicaId, Term};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Membership;
use crate::entry::MAX_TERM;
use crate::membership::{History, Logged};

const VERSION: u8 = 1;

/// A replica's term, vote and last two memberships. With it, recovery needs no payloads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HardState {
    pub(crate) term: Term,
    pub(crate) vote: Option<ReplicaId>,
    pub(crate) memberships: History,
}

/// Why stored state cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// Another release wrote it.
    #[error("the consensus state has version {0} but this release reads {VERSION}; run the release that wrote it")]
    Version(u8),
    /// It does not parse, or contradicts itself.
    #[error("the consensus state is damaged: {0}; replace this replica with a new one")]
    Damaged(&'static str),
}

impl HardState {
    /// A state that no log has led to, for a group that has lost its majority for good. `membership` counts as
    /// committed at `index`, so only a log that reaches `index` can lead, and no entry up to it is ever replaced.
    ///
    /// Every replica must get the same state, and a log that is a prefix of the one that ends at `index`.
    pub fn imposed(term: Term, membership: Membership, index: Index) -> Result<Self, StateError> {
        if term > MAX_TERM || !membership.is_valid() {
            return Err(StateError::Damaged("its term or membership is impossible"));
        }
        Ok(Self {
            term,
            vote: None,
            memberships: History::starting_at(Logged { index, membership, ..Logged::default() }),
        })
    }

    /// The highest term seen.
    pub fn term(&self) -> Term {
        self.term
    }

    /// Who got this replica's vote in that term.
    pub fn vote(&self) -> Option<ReplicaId> {
        self.vote
    }

    /// The membership in force.
    pub fn membership(&self) -> &Membership {
        &self.memberships.latest().membership
    }

    /// Where its latest membership took effect. A log that is being filled may end before it.
    pub fn membership_index(&self) -> Index {
        self.memberships.latest().index
    }

    /// The bytes to store.
    pub fn encode(&self) -> Bytes {
        encode_versioned(self)
    }

    /// Reads what [`HardState::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, StateError> {
        let state: Self = decode_versioned(bytes)?;
        if state.term > MAX_TERM || !state.memberships.is_valid() {
            return Err(StateError::Damaged("its term or membership is impossible"));
        }
        Ok(state)
    }
}

pub(crate) fn encode_versioned(value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, vec![VERSION]).expect("plain data always serialises").into()
}

pub(crate) fn decode_versioned<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StateError> {
    match bytes.split_first() {
        Some((&VERSION, body)) => match postcard::take_from_bytes(body) {
            Ok((value, [])) => Ok(value),
            _ => Err(StateError::Damaged("it does not parse")),
        },
        Some((&version, _)) => Err(StateError::Version(version)),
        None => Err(StateError::Damaged("it is empty")),
    }
}

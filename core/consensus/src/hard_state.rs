//! What a replica must remember across a restart, besides its log.

use bytes::Bytes;
use corelog_protocol::tagged::{SectionError, Sections, write_section, write_unless_default};
use corelog_protocol::{Index, Offset, ReplicaId, Term};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::entry::{MAX_OFFSET, MAX_TERM};
use crate::membership::{History, Logged};
use crate::{Doubt, Membership, Position};

const VERSION: u8 = 1;

// The tags of the sections.
const DOUBT: u16 = 1;
const OFFSET_FLOOR: u16 = 2;

/// A replica's term, vote and last two memberships. With it, recovery needs no payloads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HardState {
    pub(crate) term: Term,
    pub(crate) vote: Option<ReplicaId>,
    pub(crate) memberships: History,
    /// The doubt counts only while the log ends before it. It is kept until the entries that resolve it are committed,
    /// since they may be lost in turn.
    pub(crate) doubt: Option<Box<Doubt>>,
    /// Goes into the first entry of each term that this replica leads.
    pub(crate) offset_floor: Offset,
}

/// Why stored state cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// Another release wrote it.
    #[error("the consensus state has version {0} but this release reads {VERSION}; run the release that wrote it")]
    Version(u8),
    /// A later release has added to it.
    #[error("the consensus state has a section {0} that this release lacks; run the release that wrote it")]
    UnknownSection(u16),
    /// It does not parse, or contradicts itself.
    #[error("the consensus state is damaged: {0}; replace this replica with a new one")]
    Damaged(&'static str),
}

impl HardState {
    pub(crate) fn new(term: Term, vote: Option<ReplicaId>, memberships: History) -> Self {
        Self { term, vote, memberships, doubt: None, offset_floor: Offset(0) }
    }

    /// A state that no log has led to, for a group that has lost its majority for good. `membership` counts as
    /// committed at `index`, so only a log that reaches `index` can lead, and no entry up to it is ever replaced.
    ///
    /// Every replica must get the same state, and a log that is a prefix of the one that ends at `index`.
    pub fn imposed(term: Term, membership: Membership, index: Index) -> Result<Self, StateError> {
        if term > MAX_TERM || !membership.is_valid() {
            return Err(StateError::Damaged("its term or membership is impossible"));
        }
        Ok(Self::new(term, None, History::starting_at(Logged { index, membership, ..Logged::default() })))
    }

    /// Makes the group go on at or above `floor`, if every voter gets the same. It needs format 2.
    pub fn with_offset_floor(self, floor: Offset) -> Self {
        Self { offset_floor: floor.min(MAX_OFFSET), ..self }
    }

    /// Notes that recovery has dropped the entries after `kept` through `last`, which were torn or have rotted.
    pub fn drop_tail(&mut self, kept: Index, last: Index) {
        self.memberships.drop_uncommitted(kept, last);
    }

    /// Notes that dropped entries may have been acknowledged. It needs format 2.
    pub fn add_doubt(&mut self, doubt: Doubt) {
        let doubt = Doubt { end_offset: doubt.end_offset.min(MAX_OFFSET), ..doubt };
        self.doubt = Some(Box::new(self.doubt.take().map_or(doubt, |earlier| earlier.merge(doubt))));
    }

    /// What the replica may have had beyond a log that ends at `last`.
    pub fn doubt_beyond(&self, last: Position) -> Option<Doubt> {
        self.doubt.as_deref().copied().filter(|doubt| doubt.last.recency() > last.recency())
    }

    /// See [`HardState::with_offset_floor`].
    pub fn offset_floor(&self) -> Offset {
        self.offset_floor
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
        let mut bytes = Vec::from(encode_versioned(&(self.term, self.vote, &self.memberships)));
        if let Some(doubt) = &self.doubt {
            write_section(&mut bytes, DOUBT, doubt);
        }
        write_unless_default(&mut bytes, OFFSET_FLOOR, &self.offset_floor);
        bytes.into()
    }

    /// Reads what [`HardState::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, StateError> {
        let state = Self::decode_body(body_of(bytes)?).map_err(|error| match error {
            SectionError::UnknownTag(tag) => StateError::UnknownSection(tag),
            _ => StateError::Damaged("it does not parse"),
        })?;
        if state.term > MAX_TERM || !state.memberships.is_valid() {
            return Err(StateError::Damaged("its term or membership is impossible"));
        }
        let is_impossible = |doubt: &Doubt| doubt.last.term > state.term || doubt.end_offset > MAX_OFFSET;
        if state.offset_floor > MAX_OFFSET || state.doubt.as_deref().is_some_and(is_impossible) {
            return Err(StateError::Damaged("its doubt or its offset floor is impossible"));
        }
        Ok(state)
    }

    fn decode_body(body: &[u8]) -> Result<Self, SectionError> {
        let ((term, vote, memberships), mut sections) = Sections::after(body)?;
        let (doubt, offset_floor) = (sections.take(DOUBT)?, sections.take(OFFSET_FLOOR)?.unwrap_or_default());
        sections.finish()?;
        Ok(Self { term, vote, memberships, doubt, offset_floor })
    }
}

pub(crate) fn encode_versioned(value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, vec![VERSION]).expect("plain data always serialises").into()
}

pub(crate) fn decode_versioned<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StateError> {
    match postcard::take_from_bytes(body_of(bytes)?) {
        Ok((value, [])) => Ok(value),
        _ => Err(StateError::Damaged("it does not parse")),
    }
}

fn body_of(bytes: &[u8]) -> Result<&[u8], StateError> {
    match bytes.split_first() {
        Some((&VERSION, body)) => Ok(body),
        Some((&version, _)) => Err(StateError::Version(version)),
        None => Err(StateError::Damaged("it is empty")),
    }
}

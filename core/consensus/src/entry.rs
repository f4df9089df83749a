//! What a log holds.

use bytes::Bytes;
use corelog_protocol::{Index, Offset, Term, Timestamp};
use serde::{Deserialize, Serialize};

use crate::hard_state::{decode_versioned, encode_versioned};

/// One entry of the log.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// The term of the leader that made it.
    pub term: Term,
    /// That leader's clock.
    pub logged_at: Timestamp,
    /// What the payload is. The host stores, but does not apply, kinds below [`Entry::FIRST_HOST_KIND`].
    pub kind: u8,
    /// Travels beside the serialised message: see [`Message::payloads`](crate::Message::payloads).
    #[serde(skip)]
    pub payload: Bytes,
}

impl Entry {
    /// A leader's first entry, which commits those before it. It may carry an [`Entry::offset_floor`].
    pub const NO_OP: u8 = 0;
    /// A new membership.
    pub const MEMBERSHIP: u8 = 1;
    /// This kind and those above it belong to the host.
    pub const FIRST_HOST_KIND: u8 = 16;

    /// The offset below which no later record may go, if an entry of this kind and payload sets one. Records with lower
    /// offsets may have been acknowledged, though no replica has them any more.
    pub fn offset_floor(kind: u8, payload: &[u8]) -> Option<Offset> {
        (kind == Self::NO_OP).then(|| decode_versioned(payload).ok())?.filter(|floor| *floor <= MAX_OFFSET)
    }

    pub(crate) fn no_op_payload(offset_floor: Offset) -> Bytes {
        if offset_floor == Offset(0) { Bytes::new() } else { encode_versioned(&offset_floor) }
    }
}

/// Names an entry. Two logs that share a position are equal up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The entry's index.
    pub index: Index,
    /// The entry's term.
    pub term: Term,
}

impl Position {
    /// Orders the ends of logs: a voter supports only a log at least as recent as its own.
    pub(crate) fn recency(self) -> (Term, Index) {
        (self.term, self.index)
    }
}

/// The host's state machine after it applied an entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Snapshot {
    /// The last entry applied.
    pub index: Index,
    /// Travels beside the serialised message: see [`Message::payloads`](crate::Message::payloads).
    #[serde(skip)]
    pub data: Bytes,
}

/// Terms fit a signed 32-bit leader epoch.
pub(crate) const MAX_TERM: Term = Term(i32::MAX as u32);

/// Leaves room for records above any floor, within a signed 64-bit offset.
pub(crate) const MAX_OFFSET: Offset = Offset(1 << 59);

/// No log gets this long. Refusing larger indexes on the way in keeps arithmetic on them from overflowing.
pub const MAX_INDEX: Index = Index(1 << 58);

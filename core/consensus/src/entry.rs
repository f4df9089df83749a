//! What a log holds.

use bytes::Bytes;
use corelog_protocol::{Index, Term, Timestamp};
use serde::{Deserialize, Serialize};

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
    /// A leader's first entry, which commits those before it.
    pub const NO_OP: u8 = 0;
    /// A new membership.
    pub const MEMBERSHIP: u8 = 1;
    /// This kind and those above it belong to the host.
    pub const FIRST_HOST_KIND: u8 = 16;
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

/// No log gets this long. Refusing larger indexes on the way in keeps arithmetic on them from overflowing.
pub const MAX_INDEX: Index = Index(1 << 58);

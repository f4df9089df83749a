//! Messages for topics that are used as tables: conditional appends, lookups by key, and compaction on demand.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Part;
use crate::frame::{Body, Payload};
use crate::{ErrorCode, Offset, ServerError, Term};

/// Appends batches, each only if its partition ends where its producer says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProduceAt {
    /// One batch each.
    pub partitions: Vec<Part<BatchAt>>,
}

/// A batch, and the offset that its first record must get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchAt {
    /// The offset.
    pub offset: Offset,
    /// The batch. Its producer's sequences may leave gaps, and serve only to recognise a retry.
    pub batch: Payload,
}

impl Body for ProduceAt {
    fn payloads(&mut self, visit: &mut dyn FnMut(&mut Payload)) {
        self.partitions.iter_mut().for_each(|part| visit(&mut part.ask.batch));
    }
}

/// The latest record of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latest {
    /// Its offset and a batch that holds it. `None` if the key has no record, or its latest is a tombstone.
    pub record: Option<(Offset, Payload)>,
}

impl Latest {
    /// The bytes of its batch.
    pub fn size(&self) -> usize {
        self.record.as_ref().map_or(0, |(_, batch)| batch.len())
    }

    /// Adds an outcome to the `bytes` of its reply, or refuses it if it is not the first and would pass `limit`.
    pub fn fit(outcome: &mut Result<Self, ServerError>, bytes: &mut usize, limit: usize) {
        match outcome.as_ref().map_or(0, Self::size) {
            size if size == 0 || *bytes == 0 || *bytes + size <= limit => *bytes += size,
            _ => *outcome = Err(ServerError::new(ErrorCode::Overloaded, "the reply is full; ask for this key again")),
        }
    }
}

impl Body for Latest {
    fn payloads(&mut self, visit: &mut dyn FnMut(&mut Payload)) {
        self.record.iter_mut().for_each(|(_, batch)| visit(batch));
    }
}

messages! {
    /// Looks keys up, once each leader has made sure that it still leads. A key whose record would take the reply past
    /// [`FETCH_BYTES`](crate::limits::FETCH_BYTES) is refused as overloaded, unless it is the first.
    pub struct Get {
        /// One key each. A partition may be named more than once.
        pub partitions: Vec<Part<Bytes>>,
    }

    /// Asks for a compaction pass over all that is old enough, or how one that was asked for stands.
    pub struct Compact {
        /// The ticket of an earlier answer, or `None` for a new pass. A new leader takes any ticket for `None`.
        pub partitions: Vec<Part<Option<PassTicket>>>,
    }

    /// Names a request for a pass.
    #[derive(Copy)]
    pub struct PassTicket {
        /// The term of the leader that has taken it.
        pub term: Term,
        /// Its number in that term.
        pub number: u64,
    }

    /// How a pass stands.
    pub struct PassProgress {
        /// What to ask with next.
        pub ticket: PassTicket,
        /// 100 only once it is done.
        pub percent: u8,
        /// Whether it waits for room on a disk.
        pub lacks_space: bool,
    }
}

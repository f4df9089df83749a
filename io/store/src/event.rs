//! What the store tells its host: the results of reads, and events.

use crate::{Entry, LogId, ReadError, ReadId, Round, StoreError};

/// The answer to [`Store::read`](crate::Store::read).
#[derive(Debug)]
pub enum Read {
    /// It was answered from memory.
    Ready(Result<Vec<Entry>, ReadError>),
    /// An [`Event::Read`] with this id follows.
    Pending(ReadId),
}

/// Something that has happened in the store.
#[derive(Debug)]
pub enum Event {
    /// This round and all before it are durable.
    Durable(Round),
    /// A pending read has ended.
    Read {
        /// What [`Read::Pending`] held.
        id: ReadId,
        /// The entries.
        result: Result<Vec<Entry>, ReadError>,
    },
    /// The host should refresh its snapshots, then call [`Store::checkpoint`](crate::Store::checkpoint). No
    /// space is reclaimed until it does.
    CheckpointDue,
    /// Entries cannot be read. The host fetches them from a peer and calls [`Store::repair`](crate::Store::repair).
    /// It is told once for each opening of the store.
    Damaged {
        /// Their log.
        log: LogId,
        /// The first of them.
        first_index: u64,
        /// The last of them.
        last_index: u64,
    },
    /// Damaged entries, or their placeholders, are durable and can be read. A range may be repaired in parts.
    Repaired {
        /// Their log.
        log: LogId,
        /// The first of them.
        first_index: u64,
        /// The last of them.
        last_index: u64,
    },
    /// A write has failed. Nothing more becomes durable, and the host must stop.
    Failed(StoreError),
}

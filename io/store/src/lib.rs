//! One shard's shared log files.
//!
//! A [`Store`] keeps the opaque entries of many numbered logs in one append-only sequence of files, so that one write
//! makes a round's changes to all of them durable. `docs/storage.md` describes the format and its costs.

mod chain;
mod config;
mod disk;
mod error;
mod format;
mod logs;
mod outline;
mod read;
mod recover;
mod shared;
mod stage;
mod store;
mod tail;
mod types;
mod upkeep;
mod writer;

pub use config::Config;
pub use error::{ReadError, StoreError};
pub use store::Store;
pub use types::{
    Base, Entry, Event, From, LogId, MAX_PAYLOAD, MAX_SNAPSHOT, MAX_STATE, Read, ReadId, Records, RecoveredLog, Round,
    Snapshot,
};

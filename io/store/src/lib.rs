//! One shard's shared log files.
//!
//! A [`Store`] keeps the opaque entries of many numbered logs in one append-only sequence of files, so that one write
//! makes a round's changes to all of them durable. `docs/storage.md` describes the format and its costs.

mod chain;
mod config;
mod context;
mod disk;
mod error;
mod event;
mod format;
mod inspect;
mod logs;
mod manifest;
mod mend;
mod monitor;
mod open_files;
mod outline;
mod parts;
mod primer;
mod read;
mod reclaim;
mod recover;
mod repair;
mod report;
mod row;
mod runs;
mod scan;
mod schedule;
mod scrub;
mod space;
mod spares;
mod stage;
mod stats;
mod store;
mod tail;
mod types;
mod upkeep;
mod wounds;
mod writer;

pub use config::Config;
pub use disk::MAX_DESCRIPTORS;
pub use error::{ReadError, StoreError};
pub use event::{Event, Read};
pub use format::MAX_INDEX;
pub use inspect::inspect;
pub use report::{FileReport, Finding, LogReport, Problem, Report, Structure};
pub use stats::{Latencies, Stats};
pub use store::Store;
pub use types::{
    Base, Damage, DoubtfulTail, Entry, KIND_LOST, LogId, MAX_PAYLOAD, MAX_SNAPSHOT, MAX_STATE, ReadFrom, ReadId,
    Records, RecoveredLog, Round, Snapshot,
};

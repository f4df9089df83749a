//! One shard's shared log files.
//!
//! A [`Store`] keeps the opaque entries of many numbered logs in one append-only sequence of files, so that one write
//! makes a round's changes to all of them durable. `docs/internals/storage.md` describes the format and its costs.
//!
//! The modules form layers, and each imports only those listed before it:
//!
//! - Data: `types`, `index_entry`, `log_meta`, `format` (the bytes on disk), `logs` (all logs in memory) and `disk`.
//! - `context`: the state that every part uses, with the `schedule` of background work.
//! - The parts: `manifest`, `space`, `log_files`, `writer`, `read` and `checkpointer`. `parts` wires them together.
//! - The jobs: `recover`, `reclaim`, `scrub`, `monitor`, `repair` and `inspect`. `store` is the host's interface.

mod checkpointer;
mod config;
mod context;
mod damage;
mod disk;
mod entry_cache;
mod error;
mod event;
mod format;
mod index_entry;
mod inspect;
mod log_files;
mod log_meta;
mod logs;
mod manifest;
mod monitor;
mod open_files;
mod overlap;
mod parts;
mod prezero;
mod range_map;
mod read;
mod reclaim;
mod recover;
mod repair;
mod report;
mod scan;
mod schedule;
mod scrub;
mod sector_fix;
mod space;
mod spares;
mod stage;
mod stats;
mod store;
mod types;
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

type Result<T, E = StoreError> = std::result::Result<T, E>;

//! The store's errors.

use std::io;
use std::path::{Path, PathBuf};

use thiserror::Error;

use crate::LogId;

/// Why a store cannot open, or has stopped.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The operating system refused.
    #[error("cannot {action} {}: {source}; check the disk and its free space, then restart the node", path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// The refusal.
        source: io::Error,
    },
    /// Damage hides what the store held.
    #[error("{} is damaged: {what}; set the data directory aside, and start the node with an empty one", path.display())]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        what: String,
    },
    /// A later release wrote the file.
    #[error("{} has format version {found} but this build reads up to {supported}; run a newer Corelog", path.display())]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u32,
        /// The latest that this build reads.
        supported: u32,
    },
}

impl StoreError {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }

    /// Whether the disk, or the user's quota on it, is full.
    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }

    pub(crate) fn corrupt(path: &Path, what: impl Into<String>) -> Self {
        Self::Corrupt { path: path.to_owned(), what: what.into() }
    }
}

/// Why a read has no entries.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadError {
    /// The log was never created, or has been removed.
    #[error("this shard has no log for replica {} of group {}", .0.replica, .0.group)]
    NoLog(LogId),
    /// The index is before the log's start.
    #[error("the entry is gone; the log starts at index {first_index}")]
    Compacted {
        /// The index after the log's base.
        first_index: u64,
    },
    /// The log was truncated, installed or removed while the read was pending.
    #[error("the log changed during the read; read again")]
    Changed,
    /// A file could not be opened, for a reason that may pass.
    #[error("cannot open a log file: {0}; check the limit on open files, then read again")]
    Unavailable(String),
    /// The first entries wanted fail their checksum, or the disk cannot read them.
    #[error(
        "entries {first_index} to {last_index}, with offsets {first_offset} to before {end_offset}, are damaged on this \
         disk; read them from another replica"
    )]
    Damaged {
        /// The first index that cannot be read.
        first_index: u64,
        /// The last one.
        last_index: u64,
        /// No damaged record is before this offset.
        first_offset: u64,
        /// The offset after the last damaged record.
        end_offset: u64,
    },
}

//! What an inspection finds.

use std::fmt;
use std::ops::Range;

use crate::{Base, Damage, LogId, StoreError};

/// The state of a stopped store.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Everything in its directory, by name.
    pub files: Vec<FileReport>,
    /// The logs that it would open with, in order.
    pub logs: Vec<LogReport>,
    /// Each damaged place and any torn tail, by file and position.
    pub findings: Vec<Finding>,
    /// Why the store would not open. If so, there are no logs and no findings.
    pub failure: Option<StoreError>,
}

impl Report {
    /// Whether nothing is damaged.
    pub fn is_sound(&self) -> bool {
        self.failure.is_none() && self.findings.iter().all(|finding| !finding.problem.is_damage())
    }
}

/// One file of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileReport {
    /// Its name in the directory, which tells its kind.
    pub name: String,
    /// Its length, with the space that is allocated ahead. 0 if it cannot be opened.
    pub bytes: u64,
    /// What the extents or nodes in it that logs still need take. `None` if it is of a kind that holds none, or the
    /// store would not open.
    pub live_bytes: Option<u64>,
}

/// One log of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogReport {
    /// Which log it is.
    pub id: LogId,
    /// The entry before its first.
    pub base: Base,
    /// The index of its last entry, or of `base` if it has none.
    pub last_index: u64,
    /// The offsets of its records. Empty if it has none.
    pub offsets: Range<u64>,
    /// What its readable entries take on the disk.
    pub bytes: u64,
    /// How many of its entries are placeholders for lost ones.
    pub lost_entries: u64,
    /// Its entries that cannot be read.
    pub damage: Vec<Damage>,
}

/// Something wrong at one place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The file's name in the directory.
    pub file: String,
    /// The byte at which the place starts.
    pub position: u64,
    /// What is wrong.
    pub problem: Problem,
}

/// What is wrong at a place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// A write never finished. The next start drops it.
    TornTail,
    /// Entries of the last writes are bad, so they were torn or have rotted. The next start drops them.
    DoubtfulTail {
        /// Their log.
        log: LogId,
        /// The first that is dropped.
        first_index: u64,
        /// The last.
        last_index: u64,
    },
    /// A copy of something that is stored twice is bad. A running store fixes it.
    BadCopy(Structure),
    /// Both copies are bad. Entries that this hides have findings of their own.
    BothCopiesBad(Structure),
    /// The file, or the rest of it, is gone. Entries that this hides have findings of their own.
    Missing,
    /// The file cannot be opened, for this reason.
    Unreadable(String),
    /// Entries cannot be read.
    Entries {
        /// Their log.
        log: LogId,
        /// The first of them.
        first_index: u64,
        /// The last of them.
        last_index: u64,
    },
}

impl Problem {
    /// False for what any crash may leave.
    pub fn is_damage(&self) -> bool {
        !matches!(self, Self::TornTail | Self::DoubtfulTail { .. })
    }
}

/// Something that is stored twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Structure {
    /// The header of a file.
    Header,
    /// The header and directory of a block.
    Directory,
    /// A page of an index or a checkpoint.
    Page,
    /// The record of the newest files.
    Manifest,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at byte {}: {}", self.file, self.position, self.problem)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TornTail => f.write_str("a write never finished; the next start drops it"),
            Self::DoubtfulTail { log: LogId { group, replica }, first_index, last_index } => write!(
                f,
                "the write of entries {first_index} to {last_index} of replica {replica} of group {group} never \
                 finished, or has been damaged since; the next start drops them, and remembers that it may have had them"
            ),
            Self::BadCopy(structure) => write!(f, "a copy of a {structure} is damaged; a running node mends it"),
            Self::BothCopiesBad(structure) => write!(f, "both copies of a {structure} are damaged"),
            Self::Missing => f.write_str("the file is missing from here on"),
            Self::Unreadable(reason) => write!(f, "the file cannot be opened: {reason}"),
            Self::Entries { log: LogId { group, replica }, first_index, last_index } => write!(
                f,
                "entries {first_index} to {last_index} of replica {replica} of group {group} are damaged; a running \
                 node repairs them from another replica"
            ),
        }
    }
}

impl fmt::Display for Structure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Header => "file header",
            Self::Directory => "block directory",
            Self::Page => "page",
            Self::Manifest => "manifest",
        })
    }
}

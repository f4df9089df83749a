//! The data that the store keeps and takes.

use std::ops::Range;

use bytes::Bytes;

/// The largest [`Entry::payload`].
pub const MAX_PAYLOAD: usize = 16 << 20;
/// The largest [`Snapshot::data`].
pub const MAX_SNAPSHOT: usize = 256 << 20;
/// The largest state of a log.
pub const MAX_STATE: usize = 1 << 20;
/// The [`Entry::kind`] of a placeholder for an entry whose loss was accepted. No other entry may have it.
pub const KIND_LOST: u8 = 255;

/// Names one log. It is stored with every extent of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId {
    /// The consensus group.
    pub group: u64,
    /// The group's replica on this shard.
    pub replica: u64,
}

/// One entry of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the log. Indexes are dense.
    pub index: u64,
    /// The term in which it was created.
    pub term: u32,
    /// Opaque to the store, except for [`KIND_LOST`].
    pub kind: u8,
    /// When the leader logged it.
    pub logged_at: i64,
    /// `None` for an entry that holds no records.
    pub records: Option<Records>,
    /// Opaque to the store, and at most [`MAX_PAYLOAD`] bytes.
    pub payload: Bytes,
}

/// The records in an entry. Offsets rise with the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Records {
    /// The offset of the first record.
    pub first_offset: u64,
    /// How many there are: at least one.
    pub count: u32,
    /// The latest of their times.
    pub max_time: i64,
}

/// Consecutive entries that cannot be read from this disk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The first of them.
    pub first_index: u64,
    /// The last of them.
    pub last_index: u64,
    /// The offsets of their records. Empty if they hold none.
    pub offsets: Range<u64>,
    /// False if each of them is known to hold records.
    pub has_entries_without_records: bool,
    /// Whether their replacements have been taken, and `Event::Repaired` is on its way.
    pub repairing: bool,
}

/// The entry just before a log's first. The default is that of a new log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Base {
    /// Its index.
    pub index: u64,
    /// Its term.
    pub term: u32,
}

/// The host's state as of an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// At least the index of the log's [`Base`]. After an install it may lie beyond the last entry.
    pub index: u64,
    /// Opaque to the store, and at most [`MAX_SNAPSHOT`] bytes.
    pub data: Bytes,
}

/// A log as it was found on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecoveredLog {
    /// Which log it is.
    pub id: LogId,
    /// Its last state.
    pub state: Bytes,
    /// The entry before its first.
    pub base: Base,
    /// The index of its last entry, or of `base` if it has none.
    pub last_index: u64,
    /// The first index and the term of each run of entries after `base`. Empty if there are no entries.
    pub terms: Vec<(u64, u32)>,
    /// The snapshot of the last checkpoint or install.
    pub snapshot: Option<Snapshot>,
    /// Set if recovery has dropped entries after `last_index` that may have been acknowledged.
    pub doubtful: Option<DoubtfulTail>,
}

/// Where a log ended before recovery dropped entries of its last writes, which were either torn or have rotted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DoubtfulTail {
    /// The index of the last entry that was dropped.
    pub last_index: u64,
    /// Its term.
    pub last_term: u32,
    /// The offset after the last record that was dropped, or 0 if there was none.
    pub end_offset: u64,
}

/// One group commit. Later rounds compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Round(pub(crate) u64);

/// Names a read that has gone to the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReadId(pub(crate) u64);

/// Where a read starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFrom {
    /// Consecutive entries of every kind, from this index.
    Index(u64),
    /// Entries with records, from the first at or after this index.
    RecordsAt(u64),
    /// Entries with records, from the one that holds this offset or else the first after it.
    Offset(u64),
    /// Entries with records, from the first whose [`Records::max_time`] is at least this.
    RecordTime(i64),
    /// The same, among the entries at or after an index.
    RecordTimeAt(u64, i64),
    /// Entries with records, from the first whose [`Entry::logged_at`] is at least this.
    LoggedTime(i64),
    /// Entries with records, from the first such that it and the later ones that the read may reach have at most so
    /// many bytes of payload. If that limit falls among damaged entries, from the first of those.
    Newest(u64),
}

//! The entries of a log's index, which say where its log entries are on disk.

/// Points to consecutive entries of one log: an extent in a log file, or a node in an index file. Variables of this
/// type are called `row`, which leaves `entry` for log entries.
///
/// A truncation lowers `last_index` and rewrites nothing. So the extent or node may hold more entries than the range
/// covers, and the [`Summary`] can only rule a match out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexEntry {
    pub first_index: u64,
    pub last_index: u64,
    pub summary: Summary,
    pub position: u64,
    /// The length of the extent, or of all extents under the node.
    pub len: u64,
    pub file: u32,
    /// The term of the extent, or of the node's last one.
    pub term: u32,
    /// The checksum of the extent. A node is covered by the checksum of its page.
    pub checksum: u32,
    /// How many index entries a node has. 0 for an extent.
    pub rows: u8,
    /// 0 for an extent, and above that of its index entries for a node.
    pub level: u8,
    /// Whether a truncation has lowered `last_index`, or that of an index entry under the node.
    pub truncated: bool,
    /// The lowest and the highest number among the files of all index entries under a node. 0 for an extent.
    pub below: (u32, u32),
}

/// The bounds of the entries that hold records, and what other entries there are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub first_offset: u64,
    /// 0 if there are no records.
    pub end_offset: u64,
    pub max_logged_at: i64,
    pub max_time: i64,
    /// The sum of their payloads.
    pub record_bytes: u64,
    /// Whether an entry has no records.
    pub bare: bool,
    /// Whether an entry is a placeholder.
    pub lost: bool,
}

impl Summary {
    pub fn has_records(&self) -> bool {
        self.end_offset > 0
    }

    pub fn merge(self, other: Self) -> Self {
        let (bare, lost) = (self.bare || other.bare, self.lost || other.lost);
        match (self.has_records(), other.has_records()) {
            (_, false) => Self { bare, lost, ..self },
            (false, true) => Self { bare, lost, ..other },
            (true, true) => Self {
                first_offset: self.first_offset.min(other.first_offset),
                end_offset: self.end_offset.max(other.end_offset),
                max_logged_at: self.max_logged_at.max(other.max_logged_at),
                max_time: self.max_time.max(other.max_time),
                record_bytes: self.record_bytes.saturating_add(other.record_bytes),
                bare,
                lost,
            },
        }
    }
}

impl IndexEntry {
    pub fn is_extent(&self) -> bool {
        self.level == 0
    }

    /// The file and the position of the extent or node.
    pub fn address(&self) -> (u32, u64) {
        (self.file, self.position)
    }

    /// The lowest and the highest number among the files that hold its entries and nodes.
    pub fn files(&self) -> (u32, u32) {
        let (lowest, highest) = if self.is_extent() { (self.file, self.file) } else { self.below };
        (self.file.min(lowest), self.file.max(highest))
    }

    /// The index entry without the entries after `last_index`.
    pub fn through(self, last_index: u64) -> Self {
        if last_index < self.last_index { Self { last_index, truncated: true, ..self } } else { self }
    }

    /// The lowest offset under `rows`. No record of an earlier entry reaches it.
    pub fn floor<'a>(rows: impl IntoIterator<Item = &'a Self>) -> u64 {
        let summaries = rows.into_iter().map(|row| row.summary).filter(Summary::has_records);
        summaries.map(|summary| summary.first_offset).min().unwrap_or(u64::MAX)
    }

    /// Whether `rows` follow one another without a gap and hold every entry from `first` through `last`.
    pub fn cover(rows: &[Self], first: u64, last: u64) -> bool {
        rows.first().is_some_and(|row| row.first_index <= first)
            && rows.last().is_some_and(|row| row.last_index >= last)
            && rows.windows(2).all(|pair| pair[0].last_index + 1 == pair[1].first_index)
    }
}

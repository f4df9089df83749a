//! How much of a partition's retention size its commits, claims and other entries without records take.
//!
//! A leader counts the control entries that it applies in whole shares of `size / SHARES`. So a few of them evict no
//! record.

use std::collections::VecDeque;

use corelog_protocol::Index;

/// The approximate size of a control entry in the log.
const ENTRY_BYTES: u64 = 48;
const SHARES: u64 = 16;
/// So that a tiny size does not lose its newest batch to the first commit.
const SMALLEST_SHARE: u64 = 1 << 10;

#[derive(Default)]
pub(in crate::partition) struct ControlEntries {
    /// The bytes of a share, or 0 if the partition has no size.
    share: u64,
    /// The first entry of each full share.
    full: VecDeque<Index>,
    /// The first entry and the bytes of the share that is filling.
    filling: Option<(Index, u64)>,
}

impl ControlEntries {
    pub fn new(size: Option<u64>) -> Self {
        Self { share: size.map_or(0, |size| (size / SHARES).max(SMALLEST_SHARE)), ..Self::default() }
    }

    /// Counts an entry. True if that has filled a share.
    pub fn count(&mut self, index: Index) -> bool {
        if self.share == 0 {
            return false;
        }
        self.filling.get_or_insert((index, 0)).1 += ENTRY_BYTES;
        let filled = self.filling.take_if(|(_, bytes)| *bytes >= self.share);
        self.full.extend(filled.map(|(first, _)| first));
        filled.is_some()
    }

    pub fn bytes_after(&self, index: Index) -> u64 {
        (self.full.len() - self.full.partition_point(|first| *first <= index)) as u64 * self.share
    }

    pub fn share(&self) -> u64 {
        self.share
    }

    /// Whether so many entries take the whole size by themselves.
    pub fn fill_the_size(&self, entries: u64) -> bool {
        entries.saturating_mul(ENTRY_BYTES) > self.share * SHARES
    }

    /// Forgets the shares that begin at or before `index`.
    pub fn drop_through(&mut self, index: Index) {
        while self.full.pop_front_if(|first| *first <= index).is_some() {}
    }
}

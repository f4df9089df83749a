//! How much of a partition's retention size its commits, claims and other entries without records take.
//!
//! A leader counts the control entries that it applies in whole shares of `size / SHARES`. So a few of them evict no
//! record.

use std::collections::VecDeque;

use corelog_protocol::Index;

/// The approximate size of a control entry in the log. A commit with metadata counts as long as it is.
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
    pub fn count(&mut self, index: Index, payload: usize) -> bool {
        if self.share == 0 {
            return false;
        }
        self.filling.get_or_insert((index, 0)).1 += ENTRY_BYTES.max(payload as u64);
        let filled = self.filling.take_if(|(_, bytes)| *bytes >= self.share);
        let shares = |(first, bytes)| std::iter::repeat_n(first, (bytes / self.share) as usize);
        self.full.extend(filled.into_iter().flat_map(shares));
        if let Some(rest @ ENTRY_BYTES..) = filled.map(|(_, bytes)| bytes % self.share) {
            self.filling = Some((index, rest));
        }
        filled.is_some()
    }

    pub fn bytes_after(&self, index: Index) -> u64 {
        (self.full.len() - self.full.partition_point(|first| *first <= index)) as u64 * self.share
    }

    pub fn share(&self) -> u64 {
        self.share
    }

    /// Whether the entries after `batch`, through `last`, take the whole size by themselves.
    pub fn fill_the_size(&self, batch: Index, last: Index) -> bool {
        (last.0 - batch.0).saturating_mul(ENTRY_BYTES).max(self.bytes_after(batch)) > self.share * SHARES
    }

    /// Forgets the shares that begin at or before `index`.
    pub fn drop_through(&mut self, index: Index) {
        while self.full.pop_front_if(|first| *first <= index).is_some() {}
    }
}

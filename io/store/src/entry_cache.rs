//! The last entries of one log, kept in memory.

use std::collections::VecDeque;

use crate::Entry;
use crate::format::extent;

/// Consecutive entries that end with the log's last.
#[derive(Default)]
pub(crate) struct EntryCache(VecDeque<Cached>);

pub(crate) struct Cached {
    pub entry: Entry,
    /// The block that holds the entry.
    pub sequence: u64,
    /// The offset after the last record so far, or 0 if none is known. It never falls, so it can be searched.
    end_offset: u64,
}

impl Cached {
    fn cost(&self) -> usize {
        size_of::<Self>() + self.entry.payload.len()
    }
}

impl EntryCache {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn last_sequence(&self) -> Option<u64> {
        self.0.back().map(|cached| cached.sequence)
    }

    pub fn has_block(&self, sequence: u64) -> bool {
        self.0.binary_search_by_key(&sequence, |cached| cached.sequence).is_ok()
    }

    /// The index of the first entry whose block is after `durable`.
    pub fn first_after(&self, durable: u64) -> Option<u64> {
        self.0.get(self.0.partition_point(|cached| cached.sequence <= durable)).map(|cached| cached.entry.index)
    }

    /// No later record may have an offset below this.
    pub fn end_offset(&self) -> u64 {
        self.0.back().map_or(0, |cached| cached.end_offset)
    }

    /// Returns the memory taken.
    pub fn push(&mut self, entry: Entry, sequence: u64) -> usize {
        let cached = Cached { end_offset: self.end_offset().max(extent::summary(&entry).end_offset), entry, sequence };
        let cost = cached.cost();
        self.0.push_back(cached);
        cost
    }

    /// Drops the first entries while `unwanted` holds, and returns the memory freed.
    pub fn drop_front(&mut self, unwanted: impl Fn(&Cached) -> bool) -> usize {
        let count = self.0.iter().take_while(|cached| unwanted(cached)).count();
        let freed = self.0.drain(..count).map(|cached| cached.cost()).sum();
        self.shrink();
        freed
    }

    /// Drops `from_index` and later, and returns the memory freed.
    pub fn truncate(&mut self, from_index: u64) -> usize {
        let kept = self.0.partition_point(|cached| cached.entry.index < from_index);
        let freed = self.0.drain(kept..).map(|cached| cached.cost()).sum();
        self.shrink();
        freed
    }

    fn shrink(&mut self) {
        if self.0.len() <= self.0.capacity() / 4 {
            self.0.shrink_to(2 * self.0.len());
        }
    }

    /// How many entries a read from `offset` can skip, or `None` if it may start before the cache.
    pub fn seek(&self, offset: u64) -> Option<usize> {
        let skipped = self.0.partition_point(|cached| cached.end_offset <= offset);
        let follows_records = skipped > 0 && self.0[skipped - 1].end_offset > 0;
        let records = self.0.get(skipped).and_then(|cached| cached.entry.records);
        (follows_records || records.is_some_and(|records| records.first_offset <= offset)).then_some(skipped)
    }

    pub fn entries(&self, skipped: usize) -> impl DoubleEndedIterator<Item = &Entry> + ExactSizeIterator {
        self.0.range(skipped..).map(|cached| &cached.entry)
    }
}

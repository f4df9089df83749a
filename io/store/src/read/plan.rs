//! Joining neighbouring extents into few reads of the disk.

use super::scheduler::MAX_REQUEST;
use crate::format::SECTOR_LEN;
use crate::index_entry::IndexEntry;

/// Reading over a gap of up to this many bytes is cheaper than another request.
const MAX_GAP: u64 = 16 << 10;
/// The requests that one read makes together.
const MAX_SPANS: usize = 256;
/// A plan stops growing here, whatever the read allows.
const MAX_BYTES: usize = 4 << 20;

/// Whole sectors of one file, and the extents in them.
pub(super) struct Span {
    pub file: u32,
    pub start: u64,
    pub end: u64,
    pub extents: Vec<IndexEntry>,
}

impl Span {
    pub fn of(extent: IndexEntry) -> Self {
        let start = extent.position / SECTOR_LEN * SECTOR_LEN;
        let end = (extent.position + extent.len).next_multiple_of(SECTOR_LEN);
        Self { file: extent.file, start, end, extents: vec![extent] }
    }

    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    fn can_take(&self, extent: &IndexEntry) -> bool {
        let is_near = self.file == extent.file && (self.start..self.end + MAX_GAP).contains(&extent.position);
        is_near && extent.position + extent.len <= self.start + MAX_REQUEST
    }

    /// Whether the extents make up at least half of the span.
    pub fn is_dense(&self) -> bool {
        2 * self.extents.iter().map(|extent| extent.len).sum::<u64>() >= self.end - self.start
    }
}

/// Extents in the order of their entries.
#[derive(Default)]
pub(super) struct ReadPlan {
    pub spans: Vec<Span>,
    extent_bytes: usize,
}

impl ReadPlan {
    pub fn push(&mut self, extent: IndexEntry) {
        self.extent_bytes += extent.len as usize;
        match self.spans.last_mut() {
            Some(span) if span.can_take(&extent) => {
                span.end = span.end.max((extent.position + extent.len).next_multiple_of(SECTOR_LEN));
                span.extents.push(extent);
            }
            _ => self.spans.push(Span::of(extent)),
        }
    }

    /// The memory that the plan's requests take.
    pub fn buffer_bytes(&self) -> usize {
        self.spans.iter().map(Span::len).sum()
    }

    /// An extent of which only a part is served would be read a second time for the rest.
    pub fn has_room_for(&self, extent: &IndexEntry, max_bytes: usize) -> bool {
        self.spans.is_empty() || self.extent_bytes + extent.len as usize <= max_bytes
    }

    pub fn is_full(&self, max_bytes: usize) -> bool {
        !self.spans.is_empty()
            && (self.extent_bytes >= max_bytes || self.spans.len() >= MAX_SPANS || self.buffer_bytes() >= MAX_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_near_extents_of_one_file_share_a_request() {
        let mut plan = ReadPlan::default();
        for (file, position) in [(1, 8300), (1, 16_500), (1, 100_000), (2, 100_100)] {
            plan.push(IndexEntry { file, position, len: 100, ..IndexEntry::default() });
        }
        let spans: Vec<_> = plan.spans.iter().map(|span| (span.file, span.start, span.end)).collect();
        assert_eq!(spans, [(1, 8192, 20_480), (1, 98_304, 102_400), (2, 98_304, 102_400)]);
    }
}

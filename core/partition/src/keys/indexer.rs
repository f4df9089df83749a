//! Reading batches in order, and making spans of them.

use std::ops::Range;

use corelog_protocol::Offset;
use corelog_protocol::batch::{self, BatchError};
use rustc_hash::FxHashMap;
use xorf::{Filter, Xor16};

use super::KeyHasher;
use crate::Source;

/// A span ends at this many keys too, since a few compressed bytes can hold millions.
const MOST_KEYS: usize = 1 << 16;

/// Offsets, and which keys they may have.
pub struct Span {
    pub(super) offsets: Range<Offset>,
    /// Without one, any key may be there.
    pub(super) filter: Option<Xor16>,
}

impl Span {
    pub(super) fn may_hold(&self, hash: u64) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.contains(&hash))
    }

    pub(super) fn memory(&self) -> usize {
        size_of::<Self>() + self.filter.as_ref().map_or(0, |filter| 2 * filter.len())
    }
}

/// The span that is still growing.
pub struct Indexer {
    hasher: KeyHasher,
    offsets: Range<Offset>,
    /// The latest offset of each hash.
    latest: FxHashMap<u64, Offset>,
    bytes: usize,
    span_bytes: usize,
}

impl Indexer {
    /// Starts at an offset. A span ends once its batches have `span_bytes`.
    pub fn new(hasher: KeyHasher, from: Offset, span_bytes: usize) -> Self {
        Self { hasher, offsets: from..from, latest: FxHashMap::default(), bytes: 0, span_bytes }
    }

    /// The offsets of the growing span. The next read starts at their end.
    pub fn offsets(&self) -> Range<Offset> {
        self.offsets.clone()
    }

    /// The latest offset in the growing span of a key that has this hash.
    pub fn latest(&self, hash: u64) -> Option<Offset> {
        self.latest.get(&hash).copied()
    }

    /// What it holds.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.latest.capacity() * size_of::<(u64, Offset)>() / 7 * 9
    }

    /// Takes the next batches, or none if there are none before `end`, and returns the spans that they complete. Up to
    /// the last of `chunk_ends`, spans end where chunks do, so that a lookup reads one chunk.
    pub fn feed(&mut self, sources: &[Source], chunk_ends: &[Offset], end: Offset) -> Result<Vec<Span>, BatchError> {
        let mut spans = Vec::new();
        for source in sources {
            if let Some(batch) = &source.batch {
                self.bytes += batch.len();
                batch::for_each_record(batch, |record| {
                    let Some(key) = record.key.filter(|_| record.offset >= self.offsets.end) else { return };
                    if self.latest.len() >= MOST_KEYS {
                        self.offsets.end = record.offset;
                        spans.extend(self.seal());
                    }
                    self.latest.insert(self.hasher.hash(key), record.offset);
                })?;
            }
            self.offsets.end = self.offsets.end.max(source.offsets.end);
            let is_in_chunk = chunk_ends.last().is_some_and(|last| source.offsets.end <= *last);
            if if is_in_chunk { chunk_ends.contains(&source.offsets.end) } else { self.bytes >= self.span_bytes } {
                spans.extend(self.seal());
            }
        }
        if sources.is_empty() {
            self.offsets.end = self.offsets.end.max(end);
        }
        Ok(spans)
    }

    /// Goes on at `end` without having read the batches before it, and returns the spans that this completes.
    pub fn pass_over(&mut self, end: Offset) -> Vec<Span> {
        let (sealed, offsets) = (self.seal(), self.offsets.end..end.max(self.offsets.end));
        self.offsets = offsets.end..offsets.end;
        sealed.into_iter().chain([Span { offsets, filter: None }]).collect()
    }

    fn seal(&mut self) -> Option<Span> {
        let hashes = Vec::from_iter(std::mem::take(&mut self.latest).into_keys());
        let offsets = std::mem::replace(&mut self.offsets.start, self.offsets.end)..self.offsets.end;
        self.bytes = 0;
        (!hashes.is_empty()).then(|| Span { offsets, filter: Some(Xor16::from(&hashes)) })
    }
}

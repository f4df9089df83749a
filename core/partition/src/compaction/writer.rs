//! Packing the records that stay into batches, and those into chunks.
//!
//! Each batch starts where the last one ends, so a reader that finds offsets between two knows that they are lost.

use std::ops::Range;

use bytes::Bytes;
use corelog_protocol::batch::{
    BatchError, BatchHeader, BatchOrigin, Compression, Compressor, MAX_SPAN, SparseBuilder, StoredRecord,
};
use corelog_protocol::{Offset, Timestamp};

use super::Source;
use crate::Chunk;
use crate::chunk::ChunkBuilder;

/// The records of a batch before compression, unless one is larger or a chunk smaller.
const BATCH_BYTES: usize = 64 << 10;
/// Records share a batch only if they were logged within this fraction of their age. A batch expires with its newest.
const AGE_DIVISOR: u64 = 16;

/// What the open batch has in common with the source of a record.
#[derive(Clone, Copy, Default)]
struct Traits {
    origin: BatchOrigin,
    codec: Compression,
    logged_at: Timestamp,
    append_time: Option<Timestamp>,
}

pub(super) struct HistoryWriter {
    batch: SparseBuilder,
    open: Traits,
    /// Those of the batch that is being read.
    source: Traits,
    /// The offset after the last record that was kept, or else where the open batch starts.
    next: Offset,
    compressors: [Compressor; Compression::ALL.len()],
    chunk: ChunkBuilder,
    chunk_bytes: usize,
    full: Vec<(Chunk, Bytes)>,
    now: Timestamp,
}

impl HistoryWriter {
    pub fn new(start: Offset, chunk_bytes: usize, now: Timestamp) -> Self {
        let (open, source, chunk, full) = Default::default();
        let (batch, compressors) = (SparseBuilder::new(start), Compression::ALL.map(Compressor::new));
        Self { batch, open, source, next: start, compressors, chunk, chunk_bytes, full, now }
    }

    /// Keeps a batch as it is, which spares compressing it again.
    pub fn copy(&mut self, source: &Source, batch: &[u8]) -> Result<(), BatchError> {
        self.end_batch(source.offsets.start)?;
        let pushed = self.chunk.push(source.logged_at, self.capacity(), |out| out.extend_from_slice(batch));
        (self.batch, self.next) = (SparseBuilder::new(source.offsets.end), source.offsets.end);
        self.after_batch(pushed)
    }

    /// Notes where the next records come from.
    pub fn begin_source(&mut self, source: &Source, header: &BatchHeader) {
        self.source = Traits {
            origin: BatchOrigin { term: source.term, has_append_time: header.has_append_time },
            codec: header.compression,
            logged_at: source.logged_at,
            append_time: header.has_append_time.then_some(header.max_timestamp),
        };
    }

    pub fn keep(&mut self, record: &StoredRecord) -> Result<(), BatchError> {
        let fits = self.batch.size() + record.size() <= BATCH_BYTES.min(self.chunk_bytes);
        if self.batch.size() > 0 && !(fits && self.may_join()) {
            self.end_batch(self.next)?;
        }
        // The largest record has no room for a longer offset delta.
        if record.offset.0 - self.batch.base_offset().0 >= MAX_SPAN || record.size() > BATCH_BYTES {
            self.end_batch(record.offset)?;
        }
        let (open, mut joined) = (self.open, self.source);
        if self.batch.size() > 0 {
            joined.logged_at = joined.logged_at.max(open.logged_at);
            // A producer sends a batch uncompressed if it does not shrink, which says nothing about a larger one.
            joined.codec = if joined.codec == Compression::None { open.codec } else { joined.codec };
        }
        self.batch.push(record);
        (self.open, self.next) = (joined, Offset(record.offset.0 + 1));
        Ok(())
    }

    /// Ends the open batch at `end`, with empty ones after it if it cannot span that far.
    pub fn end_batch(&mut self, end: Offset) -> Result<(), BatchError> {
        while self.batch.base_offset() < end {
            let empty = BatchOrigin { has_append_time: false, ..self.source.origin };
            let Traits { origin, codec, logged_at, .. } = match self.batch.size() {
                0 => Traits { origin: empty, codec: Compression::None, ..self.source },
                // A consumer takes the batch's term for that of its last offset, which a later source may have had.
                _ => Traits { origin: BatchOrigin { term: empty.term, ..self.open.origin }, ..self.open },
            };
            let (until, capacity) = (end.min(Offset(self.batch.base_offset().0 + MAX_SPAN)), self.capacity());
            let compressor = &mut self.compressors[codec as usize];
            let pushed = self.chunk.push(logged_at, capacity, |out| self.batch.finish(until, origin, compressor, out));
            self.after_batch(pushed)?;
        }
        self.next = end;
        Ok(())
    }

    /// Ends the open chunk at `end`.
    pub fn flush(&mut self, end: Offset) -> Result<(), BatchError> {
        self.end_batch(end)?;
        self.full.extend(self.chunk.take());
        Ok(())
    }

    /// Leaves lost offsets out.
    pub fn skip(&mut self, lost: Range<Offset>) -> Result<(), BatchError> {
        self.flush(lost.start)?;
        (self.batch, self.next) = (SparseBuilder::new(lost.end), lost.end);
        Ok(())
    }

    pub fn full_chunks(&self) -> usize {
        self.full.len()
    }

    pub fn take_chunks(&mut self) -> Vec<(Chunk, Bytes)> {
        std::mem::take(&mut self.full)
    }

    fn capacity(&self) -> usize {
        self.chunk_bytes + BATCH_BYTES.min(self.chunk_bytes)
    }

    fn after_batch(&mut self, pushed: Option<()>) -> Result<(), BatchError> {
        // Only a record that its producer has compressed far better than we do can be too large.
        pushed.ok_or(BatchError::TooLarge(self.chunk.size()))?;
        if self.chunk.size() >= self.chunk_bytes {
            self.full.extend(self.chunk.take());
        }
        Ok(())
    }

    /// The windows of time are aligned and nest, so joining again in later passes does not add up.
    fn may_join(&self) -> bool {
        let [open, source] = [self.open.logged_at.0, self.source.logged_at.0];
        let age = self.now.0.saturating_sub(open.max(source)).max(0) as u64;
        let window = (age / AGE_DIVISOR).max(1).ilog2();
        open >> window == source >> window && self.open.append_time == self.source.append_time
    }
}

//! A chunk: the payload of an entry that holds a stretch of a partition's history.
//!
//! It is a CRC-32C of all the rest, and then batches. Each comes after the time at which its newest source was logged
//! and its length. Numbers are little-endian.

use bytes::{BufMut, Bytes, BytesMut};
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::{Index, Offset, Timestamp};
use serde::{Deserialize, Serialize};

const CHECKSUM_BYTES: usize = 4;
const PREFIX_BYTES: usize = 12;

/// Where a chunk is, and what it holds. Its batches span its offsets without a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// Its entry.
    pub index: Index,
    /// Its first offset.
    pub start: Offset,
    /// The offset after its last.
    pub end: Offset,
    /// How many records it holds.
    pub records: u32,
    /// How many batches.
    pub batches: u32,
    /// Their bytes.
    pub bytes: u32,
    /// The latest timestamp of a record.
    pub max_time: Timestamp,
    /// When the newest of its sources was logged.
    pub logged_at: Timestamp,
}

/// One batch of a chunk.
#[derive(Clone, Debug)]
pub struct ChunkBatch {
    /// When the newest of its sources was logged.
    pub logged_at: Timestamp,
    /// Its header.
    pub header: BatchHeader,
    /// All of it.
    pub bytes: Bytes,
}

impl Chunk {
    /// Whether a payload is as its leader wrote it.
    pub fn is_intact(payload: &[u8]) -> bool {
        let parts = payload.split_first_chunk::<CHECKSUM_BYTES>();
        parts.is_some_and(|(stated, rest)| u32::from_le_bytes(*stated) == crc_fast::crc32_iscsi(rest))
    }

    /// The batches in a payload. `None` unless they parse and are the ones that this describes.
    pub fn read(&self, payload: &Bytes) -> Option<Vec<ChunkBatch>> {
        let (mut rest, mut batches, mut next) = (payload.get(CHECKSUM_BYTES..)?, Vec::new(), self.start);
        while !rest.is_empty() {
            let logged_at = Timestamp(i64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
            let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            let bytes = payload.slice_ref(rest.split_off(..length as usize)?);
            let header = BatchHeader::parse(&bytes).ok().filter(|header| header.base_offset == next)?;
            next = header.end_offset();
            batches.push(ChunkBatch { logged_at, header, bytes });
        }
        (next == self.end).then_some(batches)
    }
}

/// A chunk that is being filled.
#[derive(Default)]
pub(crate) struct ChunkBuilder {
    payload: BytesMut,
    chunk: Option<Chunk>,
}

impl ChunkBuilder {
    pub fn size(&self) -> usize {
        self.payload.len()
    }

    /// Adds the batch that `write` appends. It starts where the last one ends. `None` if it is too large.
    pub fn push(&mut self, logged_at: Timestamp, capacity: usize, write: impl FnOnce(&mut BytesMut)) -> Option<()> {
        if self.payload.is_empty() {
            self.payload.reserve(capacity);
            self.payload.put_bytes(0, CHECKSUM_BYTES);
        }
        self.payload.put_i64_le(logged_at.0);
        self.payload.put_u32_le(0);
        let at = self.payload.len();
        write(&mut self.payload);
        let (prefix, batch) = self.payload[at - PREFIX_BYTES..].split_at_mut(PREFIX_BYTES);
        prefix[8..].copy_from_slice(&(batch.len() as u32).to_le_bytes());

        let header = BatchHeader::parse(batch).ok()?;
        let (start, max_time) = (header.base_offset, header.max_timestamp);
        let empty = Chunk { index: Index(0), start, end: start, records: 0, batches: 0, bytes: 0, max_time, logged_at };
        let chunk = self.chunk.get_or_insert(empty);
        (chunk.end, chunk.batches) = (header.end_offset(), chunk.batches + 1);
        (chunk.records, chunk.bytes) = (chunk.records.saturating_add(header.records), chunk.bytes + batch.len() as u32);
        (chunk.max_time, chunk.logged_at) = (chunk.max_time.max(max_time), chunk.logged_at.max(logged_at));
        Some(())
    }

    /// The chunk, which has no index yet, unless it is empty. The next batch begins another.
    pub fn take(&mut self) -> Option<(Chunk, Bytes)> {
        let (chunk, mut payload) = (self.chunk.take()?, std::mem::take(&mut self.payload));
        let (checksum, rest) = payload.split_at_mut(CHECKSUM_BYTES);
        checksum.copy_from_slice(&crc_fast::crc32_iscsi(rest).to_le_bytes());
        // The cache counts an entry by its length, so it must not hold much more.
        let is_snug = payload.len() >= payload.capacity() / 4 * 3;
        Some((chunk, if is_snug { payload.freeze() } else { Bytes::copy_from_slice(&payload) }))
    }
}

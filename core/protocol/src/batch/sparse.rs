//! Taking stored batches apart, and building the sparse batches that compaction leaves of them.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use bytes::{BufMut, BytesMut};

use super::header::{set_offsets, write_header};
use super::records::{RawRecord, UNPARSED};
use super::{BATCH_HEADER_BYTES, BatchError, BatchHeader, Compression, Compressor, header, seal, stamp, varint};
use crate::{Offset, Term, Timestamp, limits};

/// The most offsets that one batch can span.
pub const MAX_SPAN: u64 = i32::MAX as u64;
const BUFFER_BYTES: usize = 64 << 10;
/// Kafka's mark for a batch without a timestamp.
const NO_TIMESTAMP: Timestamp = Timestamp(-1);

/// A record as it lies in its batch.
#[derive(Clone, Copy, Debug)]
pub struct StoredRecord<'a> {
    /// Its place in the partition.
    pub offset: Offset,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Whether its value is null.
    pub is_tombstone: bool,
    timestamp: Timestamp,
    /// Its key, value and headers, encoded.
    contents: &'a [u8],
}

impl StoredRecord<'_> {
    /// About what it takes in an uncompressed batch.
    pub fn size(&self) -> usize {
        self.contents.len()
    }
}

/// Shows `visit` each record of a batch whose checksum is known to be right. It holds one record at a time.
pub fn for_each_record(batch: &[u8], mut visit: impl FnMut(StoredRecord<'_>)) -> Result<(), BatchError> {
    let (header, mut body) = (BatchHeader::parse(batch)?, &batch[BATCH_HEADER_BYTES..]);
    let mut position = 0;
    let mut take = |input: &mut &[u8]| {
        let raw = RawRecord::take(input, &header, position, |_, _| ())?;
        position = raw.position + 1;
        visit(StoredRecord {
            offset: Offset(header.base_offset.0.saturating_add(raw.position.into())),
            key: raw.key,
            is_tombstone: raw.value.is_none(),
            timestamp: header.record_time(raw.timestamp),
            contents: raw.contents,
        });
        Some(())
    };
    if header.compression == Compression::None {
        return (0..header.records).try_for_each(|_| take(&mut body)).ok_or(UNPARSED);
    }
    let parsed = header.compression.stream(body, limits::DECOMPRESSED_BYTES, |decoder| {
        let (mut input, mut whole) = (BufReader::with_capacity(BUFFER_BYTES, decoder), Vec::new());
        for _ in 0..header.records {
            let mut rest = input.fill_buf()?;
            let buffered = rest.len();
            if take(&mut rest).is_some() {
                let used = buffered - rest.len();
                input.consume(used);
            } else if read_record(&mut input, &mut whole).map(|()| take(&mut &whole[..]))?.is_none() {
                return Ok(None);
            }
        }
        io::copy(&mut input, &mut io::sink()).map(|_| Some(()))
    });
    parsed?.ok_or(UNPARSED)
}

/// Reads a record with its length. The decoder bounds how long that can be.
fn read_record(input: &mut impl BufRead, record: &mut Vec<u8>) -> io::Result<()> {
    record.clear();
    while record.last().is_none_or(|byte| *byte >= 0x80) && record.len() < 10 {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        record.extend(byte);
    }
    let length = varint::take(&mut &record[..]).and_then(|length| length.try_into().ok());
    input.take(length.unwrap_or(0)).read_to_end(record).map(drop)
}

/// Collects records that keep their offsets into a batch that spans a range of offsets.
#[derive(Debug)]
pub struct SparseBuilder {
    buffer: BytesMut,
    base_offset: Offset,
    records: u32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
}

impl SparseBuilder {
    /// An empty batch whose range starts at `base_offset`.
    pub fn new(base_offset: Offset) -> Self {
        let buffer = BytesMut::zeroed(BATCH_HEADER_BYTES);
        Self { buffer, base_offset, records: 0, base_timestamp: NO_TIMESTAMP, max_timestamp: NO_TIMESTAMP }
    }

    /// Where its range starts.
    pub fn base_offset(&self) -> Offset {
        self.base_offset
    }

    /// The bytes of its records, before compression.
    pub fn size(&self) -> usize {
        self.buffer.len() - BATCH_HEADER_BYTES
    }

    /// Appends a record that follows the last, and lies less than [`MAX_SPAN`] after the start of the range.
    pub fn push(&mut self, record: &StoredRecord) {
        if self.records == 0 {
            (self.base_timestamp, self.max_timestamp) = (record.timestamp, record.timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        let time_delta = record.timestamp.0.wrapping_sub(self.base_timestamp.0);
        let offset_delta = (record.offset.0 - self.base_offset.0) as i64;
        let length = 1 + varint::size(time_delta) + varint::size(offset_delta) + record.contents.len();
        let mut head = varint::Run::default();
        [length as i64, 0, time_delta, offset_delta].into_iter().for_each(|number| head.push(number));
        head.drain_into(&mut self.buffer);
        self.buffer.extend_from_slice(record.contents);
        self.records += 1;
    }

    /// Appends the batch to `out` with its range ending at `end`, and starts the next one there.
    pub fn finish(&mut self, end: Offset, origin: BatchOrigin, compressor: &mut Compressor, out: &mut BytesMut) {
        let (at, records) = (out.len(), &self.buffer[BATCH_HEADER_BYTES..]);
        out.put_bytes(0, BATCH_HEADER_BYTES);
        let compressed = compressor.compress(records, |compressed| out.extend_from_slice(compressed));
        if compressed.is_none() {
            out.extend_from_slice(records);
        }
        let (batch, codec) = (&mut out[at..], compressed.map_or(Compression::None, |()| compressor.codec()));
        write_header(batch, self.records, codec, [self.base_timestamp, self.max_timestamp]);
        set_offsets(batch, (end.0 - self.base_offset.0) as u32);
        seal(batch, None);
        if origin.has_append_time {
            header::set_append_time(batch, self.max_timestamp);
        }
        stamp(batch, self.base_offset, origin.term);
        self.buffer.truncate(BATCH_HEADER_BYTES);
        (self.base_offset, self.records, self.base_timestamp, self.max_timestamp) =
            (end, 0, NO_TIMESTAMP, NO_TIMESTAMP);
    }
}

/// What a sparse batch takes over from those that its records came in.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchOrigin {
    /// The latest of their terms.
    pub term: Term,
    /// Whether their leader has dated them. All the records then have one timestamp.
    pub has_append_time: bool,
}

/// A batch of no records over at most [`MAX_SPAN`] offsets. It takes Kafka's consumers past a gap.
pub fn empty_batch(offsets: Range<Offset>) -> BytesMut {
    // Kafka reads this term as "no leader epoch".
    let (origin, mut batch) = (BatchOrigin { term: Term(u32::MAX), has_append_time: false }, BytesMut::new());
    SparseBuilder::new(offsets.start).finish(offsets.end, origin, &mut Compressor::new(Compression::None), &mut batch);
    batch
}

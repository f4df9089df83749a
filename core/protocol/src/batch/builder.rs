//! Encoding records into a batch.

use bytes::{BufMut, BytesMut};

use super::header::write_header;
use super::{BATCH_HEADER_BYTES, Compression, Compressor, RecordHeader, varint};
use crate::Timestamp;

/// A record has none. The byte that says so is also the varint 0.
const ATTRIBUTES: i64 = 0;

/// Collects records into one batch.
#[derive(Debug)]
pub struct BatchBuilder {
    buffer: BytesMut,
    records: u32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
}

impl BatchBuilder {
    /// An empty batch that takes `capacity` bytes before it has to grow.
    pub fn with_capacity(capacity: usize) -> Self {
        Self::new_in(BytesMut::with_capacity(capacity.max(BATCH_HEADER_BYTES)))
    }

    /// An empty batch in this empty buffer.
    pub fn new_in(mut buffer: BytesMut) -> Self {
        assert!(buffer.is_empty(), "a batch starts its buffer");
        buffer.put_bytes(0, BATCH_HEADER_BYTES);
        Self { buffer, records: 0, base_timestamp: Timestamp(0), max_timestamp: Timestamp(i64::MIN) }
    }

    /// How many records it holds.
    pub fn records(&self) -> u32 {
        self.records
    }

    /// Its bytes so far, with the header and before compression.
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    /// Makes room for `bytes` more. If it has to move, `allocate` gives an empty buffer of at least the capacity that it
    /// is asked for.
    #[inline]
    pub fn reserve_in(&mut self, bytes: usize, allocate: impl FnOnce(usize) -> BytesMut) {
        let needed = self.buffer.len() + bytes;
        if needed > self.buffer.capacity() {
            let full = std::mem::replace(&mut self.buffer, allocate(needed.next_power_of_two()));
            self.buffer.extend_from_slice(&full);
        }
    }

    /// The most that such a record adds to any batch.
    pub fn record_size_bound(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[RecordHeader]) -> usize {
        const LENGTH_ATTRIBUTES_AND_DELTAS: usize = 5 + 1 + 10 + 5;
        LENGTH_ATTRIBUTES_AND_DELTAS + content_size(key, value, headers)
    }

    /// Appends a record. The caller keeps the batch within [`limits::BATCH_BYTES`](crate::limits::BATCH_BYTES).
    pub fn push(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[RecordHeader]) {
        if self.records == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let (time_delta, offset_delta) = (timestamp.0.wrapping_sub(self.base_timestamp.0), self.records.into());
        let length = 1 + varint::size(time_delta) + varint::size(offset_delta) + content_size(key, value, headers);

        let out = &mut self.buffer;
        out.reserve(varint::size(length as i64) + length);
        let mut head = varint::Run::default();
        for number in [length as i64, ATTRIBUTES, time_delta, offset_delta, field_length(key)] {
            head.push(number);
        }
        if let Some(key) = key {
            head.drain_into(out);
            out.extend_from_slice(key);
        }
        head.push(field_length(value));
        head.drain_into(out);
        out.extend_from_slice(value.unwrap_or_default());
        varint::put(out, headers.len() as i64);
        for header in headers {
            put_field(out, Some(header.key.as_bytes()));
            put_field(out, header.value.as_deref());
        }
        self.records += 1;
    }

    /// The batch, ready for [`seal`](super::seal). It stays uncompressed if compressing would not make it smaller.
    pub fn finish(self, wanted: Compression) -> BytesMut {
        self.finish_with(&mut Compressor::new(wanted), BytesMut::with_capacity)
    }

    /// The same with a compressor that is kept. `allocate` is as in [`Self::reserve_in`].
    pub fn finish_with(self, compressor: &mut Compressor, allocate: impl FnOnce(usize) -> BytesMut) -> BytesMut {
        assert!(self.records > 0, "a batch needs a record");
        let compressed = compressor.compress(&self.buffer[BATCH_HEADER_BYTES..], |records| {
            let mut batch = allocate(BATCH_HEADER_BYTES + records.len());
            batch.put_bytes(0, BATCH_HEADER_BYTES);
            batch.extend_from_slice(records);
            batch
        });
        let (mut batch, compression) = match compressed {
            Some(batch) => (batch, compressor.codec()),
            None => (self.buffer, Compression::None),
        };
        write_header(&mut batch, self.records, compression, [self.base_timestamp, self.max_timestamp]);
        batch
    }
}

fn content_size(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[RecordHeader]) -> usize {
    let header_size =
        |header: &RecordHeader| field_size(Some(header.key.as_bytes())) + field_size(header.value.as_deref());
    field_size(key)
        + field_size(value)
        + varint::size(headers.len() as i64)
        + headers.iter().map(header_size).sum::<usize>()
}

fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

fn field_length(field: Option<&[u8]>) -> i64 {
    field.map_or(-1, |bytes| bytes.len() as i64)
}

fn put_field(out: &mut BytesMut, field: Option<&[u8]>) {
    varint::put(out, field_length(field));
    out.extend_from_slice(field.unwrap_or_default());
}

//! Decoding the records of a batch.

use bytes::{Bytes, BytesMut};

use super::{BATCH_HEADER_BYTES, BatchError, BatchHeader, varint};
use crate::{Offset, Timestamp};

pub(super) const UNPARSED: BatchError = BatchError::Malformed("a record does not parse");

/// A named value beside a record's key and value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordHeader {
    /// Its name. A record may have several headers of one name.
    pub key: String,
    /// Its value.
    pub value: Option<Bytes>,
}

/// A decoded record. Its bytes are shared with its batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its place in the partition.
    pub offset: Offset,
    /// The time that its producer gave it.
    pub timestamp: Timestamp,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value.
    pub value: Option<Bytes>,
    /// Its headers, in order.
    pub headers: Vec<RecordHeader>,
}

/// The records of one batch, in order. It ends after the first error.
#[derive(Debug)]
pub struct Records {
    header: BatchHeader,
    body: Bytes,
    read: usize,
    /// The records that are yet to come, and the least position that the next may have.
    left: u32,
    position: u32,
}

impl Records {
    /// Checks the batch's checksum, and decompresses it.
    pub fn new(batch: Bytes) -> Result<Self, BatchError> {
        Self::new_in(batch, BytesMut::with_capacity)
    }

    /// The same, where `allocate` gives an empty buffer of at least the capacity that it is asked for.
    pub fn new_in(batch: Bytes, allocate: impl Fn(usize) -> BytesMut) -> Result<Self, BatchError> {
        let header = BatchHeader::verify(&batch)?;
        let body = header.compression.decompress(batch.slice(BATCH_HEADER_BYTES..), allocate)?;
        Ok(Self { header, body, read: 0, left: header.records, position: 0 })
    }

    /// How many records are left, going by the header.
    pub fn len(&self) -> usize {
        self.left as usize
    }

    /// Whether no record is left.
    pub fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// The batch's header.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }
}

impl Iterator for Records {
    type Item = Result<Record, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let share = |field: Option<&[u8]>| field.map(|bytes| self.body.slice_ref(bytes));
        let mut headers = Vec::new();
        let mut rest = &self.body[self.read..];
        let keep = |key: &str, value| headers.push(RecordHeader { key: key.to_owned(), value: share(value) });
        let leaves_room = |raw: &RawRecord| self.left < self.header.offsets - raw.position;
        let Some(raw) = RawRecord::take(&mut rest, &self.header, self.position, keep).filter(leaves_room) else {
            self.left = 0;
            return Some(Err(UNPARSED));
        };
        let offset = Offset(self.header.base_offset.0.saturating_add(raw.position.into()));
        let timestamp = self.header.record_time(raw.timestamp);
        let record = Record { offset, timestamp, key: share(raw.key), value: share(raw.value), headers };
        (self.read, self.position) = (self.body.len() - rest.len(), raw.position + 1);
        Some(Ok(record))
    }
}

pub(super) struct RawRecord<'a> {
    pub timestamp: Timestamp,
    /// Its offset less the batch's.
    pub position: u32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Its key, value and headers, encoded.
    pub contents: &'a [u8],
}

/// The position that a record states, if it lies in the batch and is `least` or more.
#[inline]
pub(super) fn position_from(stated: i64, least: u32, batch: &BatchHeader) -> Option<u32> {
    (i64::from(least)..i64::from(batch.offsets)).contains(&stated).then_some(stated as u32)
}

impl<'a> RawRecord<'a> {
    #[inline]
    pub fn take(
        input: &mut &'a [u8],
        batch: &BatchHeader,
        least: u32,
        mut on_header: impl FnMut(&'a str, Option<&'a [u8]>),
    ) -> Option<Self> {
        let record = &mut take_field(input)??;
        let _attributes = record.split_off_first()?;
        let timestamp = Timestamp(batch.base_timestamp.0.wrapping_add(varint::take(record)?));
        let (position, contents) = (position_from(varint::take(record)?, least, batch)?, *record);
        let (key, value) = (take_field(record)?, take_field(record)?);
        for _ in 0..u32::try_from(varint::take(record)?).ok()? {
            on_header(str::from_utf8(take_field(record)??).ok()?, take_field(record)?);
        }
        record.is_empty().then_some(Self { timestamp, position, key, value, contents })
    }
}

/// The outer `None` is a parse error, and the inner one a null field.
#[inline]
fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

//! Walking the records of a batch as they are decompressed, so that a node never holds them all.

use std::io::{self, BufRead, BufReader};

use super::records::{RawRecord, UNPARSED, position_from};
use super::{BATCH_HEADER_BYTES, BatchError, BatchHeader, Compression, varint};
use crate::{Offset, Timestamp, limits};

const BUFFER_BYTES: usize = 32 << 10;

/// Checks all of a batch: header, checksum, compression and every record. Allocates only to decompress.
pub fn validate(batch: &[u8]) -> Result<BatchHeader, BatchError> {
    validate_each(batch, limits::DECOMPRESSED_BYTES, |_| ())
}

/// Like [`validate`], but refuses a batch whose codec would need to keep more than `memory` bytes of its records.
pub fn validate_within(batch: &[u8], memory: usize) -> Result<BatchHeader, BatchError> {
    validate_each(batch, memory, |_| ())
}

/// What a scan tells of a record.
#[derive(Clone, Copy)]
pub(super) struct Scanned {
    pub position: u32,
    /// The timestamp that it states.
    pub time: Timestamp,
    /// With the varint of its length.
    pub bytes: u64,
    pub has_key: bool,
}

/// Like [`validate_within`], and shows `visit` the records as [`scan`] does.
pub(super) fn validate_each(
    batch: &[u8],
    memory: usize,
    mut visit: impl FnMut(Scanned),
) -> Result<BatchHeader, BatchError> {
    let (header, mut latest) = (BatchHeader::verify(batch)?.dense()?, Timestamp(i64::MIN));
    scan(batch, &header, memory, |record| {
        latest = latest.max(record.time);
        visit(record);
    })?;
    // Seeking by time trusts this field.
    if header.record_time(latest) != header.max_timestamp {
        return Err(BatchError::Misstated(latest));
    }
    Ok(header)
}

/// The first record from offset `start` on whose timestamp is `time` or later. `memory` is as in [`validate_within`].
pub fn find_time(
    batch: &[u8],
    memory: usize,
    time: Timestamp,
    start: Offset,
) -> Result<Option<(Offset, Timestamp)>, BatchError> {
    let (header, mut found) = (BatchHeader::verify(batch)?, None);
    scan(batch, &header, memory, |record| {
        let offset = Offset(header.base_offset.0.saturating_add(record.position.into()));
        let own = header.record_time(record.time);
        if own >= time && offset >= start {
            found.get_or_insert((offset, own));
        }
    })?;
    Ok(found)
}

/// Calls `visit` for each record in order. If decompression restarts, the first records are visited twice.
fn scan(batch: &[u8], header: &BatchHeader, memory: usize, mut visit: impl FnMut(Scanned)) -> Result<(), BatchError> {
    let body = &batch[BATCH_HEADER_BYTES..];
    match header.compression {
        Compression::None => walk(body, header, &mut visit).expect("reading a slice cannot fail"),
        codec => codec.stream(body, memory, |records| {
            let mut records = BufReader::with_capacity(BUFFER_BYTES, records);
            let verdict = walk(&mut records, header, &mut visit)?;
            // A fault of the codec comes first, since it explains records that do not parse.
            io::copy(&mut records, &mut io::sink()).map(|_| verdict)
        })?,
    }
}

fn walk(
    mut input: impl BufRead,
    header: &BatchHeader,
    visit: &mut impl FnMut(Scanned),
) -> io::Result<Result<(), BatchError>> {
    let mut least = 0;
    for _ in 0..header.records {
        let mut rest = input.fill_buf()?;
        let buffered = rest.len();
        let record = match RawRecord::take(&mut rest, header, least, |_, _| ()) {
            Some(RawRecord { position, timestamp: time, key, .. }) => {
                let (bytes, has_key) = (buffered - rest.len(), key.is_some());
                input.consume(bytes);
                Scanned { position, time, bytes: bytes as u64, has_key }
            }
            None => match (StreamedRecord { input: &mut input, left: u64::MAX }).record(header, least) {
                Ok(record) => record,
                Err(Fault::Unparsed) => return Ok(Err(UNPARSED)),
                Err(Fault::Codec(error)) => return Err(error),
            },
        };
        least = record.position + 1;
        visit(record);
    }
    Ok(if input.fill_buf()?.is_empty() { Ok(()) } else { Err(BatchError::Malformed("bytes follow its last record")) })
}

enum Fault {
    Unparsed,
    Codec(io::Error),
}

/// Checks a record that does not lie in one buffer, by the rules of [`RawRecord::take`].
struct StreamedRecord<R> {
    input: R,
    /// Of the record.
    left: u64,
}

impl<R: BufRead> StreamedRecord<R> {
    fn record(mut self, header: &BatchHeader, least: u32) -> Result<Scanned, Fault> {
        self.left = self.length()?;
        let bytes = self.left + varint::size(self.left as i64) as u64;
        let _attributes = self.byte()?;
        let time = Timestamp(header.base_timestamp.0.wrapping_add(self.varint()?));
        let position = position_from(self.varint()?, least, header).ok_or(Fault::Unparsed)?;
        let has_key = self.skip_field()?;
        self.skip_field()?;
        for _ in 0..u32::try_from(self.varint()?).map_err(|_| Fault::Unparsed)? {
            self.skip_text()?;
            self.skip_field()?;
        }
        if self.left == 0 { Ok(Scanned { position, time, bytes, has_key }) } else { Err(Fault::Unparsed) }
    }

    /// False for a null one.
    fn skip_field(&mut self) -> Result<bool, Fault> {
        match self.varint()? {
            -1 => Ok(false),
            length => self.take(length.try_into().map_err(|_| Fault::Unparsed)?, |_| true).map(|()| true),
        }
    }

    fn skip_text(&mut self) -> Result<(), Fault> {
        // Between pieces it holds the start of a character that was cut.
        let (length, mut text) = (self.length()?, Vec::new());
        self.take(length, |piece| {
            text.extend_from_slice(piece);
            let (valid, is_cut) = match str::from_utf8(&text) {
                Ok(all) => (all.len(), true),
                Err(error) => (error.valid_up_to(), error.error_len().is_none()),
            };
            text.drain(..valid);
            is_cut
        })?;
        if text.is_empty() { Ok(()) } else { Err(Fault::Unparsed) }
    }

    fn length(&mut self) -> Result<u64, Fault> {
        self.varint()?.try_into().map_err(|_| Fault::Unparsed)
    }

    fn varint(&mut self) -> Result<i64, Fault> {
        let mut bytes = [0; 10];
        for slot in &mut bytes {
            *slot = self.byte()?;
            if *slot < 0x80 {
                break;
            }
        }
        varint::take(&mut &bytes[..]).ok_or(Fault::Unparsed)
    }

    fn byte(&mut self) -> Result<u8, Fault> {
        let mut byte = 0;
        self.take(1, |piece| {
            byte = piece[0];
            true
        })?;
        Ok(byte)
    }

    /// Passes the next `length` bytes to `accept`, in pieces that are never empty.
    fn take(&mut self, mut length: u64, mut accept: impl FnMut(&[u8]) -> bool) -> Result<(), Fault> {
        self.left = self.left.checked_sub(length).ok_or(Fault::Unparsed)?;
        while length > 0 {
            let buffer = self.input.fill_buf().map_err(Fault::Codec)?;
            let count = length.min(buffer.len() as u64) as usize;
            if count == 0 || !accept(&buffer[..count]) {
                return Err(Fault::Unparsed);
            }
            self.input.consume(count);
            length -= count as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, RecordHeader};

    #[test]
    fn records_get_the_same_verdict_however_they_are_cut_into_pieces() {
        let mut builder = BatchBuilder::with_capacity(0);
        let headers = [RecordHeader { key: "größe €".into(), value: Some("large".into()) }];
        builder.push(Timestamp(900), Some(b"key"), None, &headers);
        builder.push(Timestamp(5), None, Some(b"value"), &[]);
        let batch = builder.finish(Compression::None);
        let header = BatchHeader::parse(&batch).unwrap();
        let verdict = |body: &[u8], piece| {
            let mut times = Vec::new();
            let verdict = walk(BufReader::with_capacity(piece, body), &header, &mut |it| times.push(it.time.0));
            (verdict.unwrap(), times)
        };
        let sound = &batch[BATCH_HEADER_BYTES..];
        assert_eq!(verdict(sound, 1), (Ok(()), vec![900, 5]));
        for (at, byte) in (0..sound.len()).flat_map(|at| [0, 1, 2, 0x7f, 0x80, 0xc3, 0xff].map(|byte| (at, byte))) {
            let mut body = sound.to_vec();
            body[at] = byte;
            let mut rest = &body[..];
            let mut take = |position| RawRecord::take(&mut rest, &header, position, |_, _| ()).map(|it| it.position);
            let parses = (0..2).all(|position| take(position) == Some(position));
            let whole = verdict(&body, body.len());
            assert_eq!(whole.0.is_ok(), parses && rest.is_empty(), "byte {at} is {byte}");
            (1..5).for_each(|piece| assert_eq!(verdict(&body, piece), whole, "byte {at} is {byte}"));
        }
    }
}

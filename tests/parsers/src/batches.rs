//! A batch that validates decodes in full, and its records survive being built into a batch again.
//!
//! An input is a batch. It is tried as it is, and with its length and checksum made right.

use bytes::Bytes;
use corelog_protocol::batch::{
    BATCH_HEADER_BYTES, BatchBuilder, BatchError, Compression, ProducerStamp, Record, RecordHeader, Records, seal,
    stamp, validate,
};
use corelog_protocol::{ProducerId, Term, Timestamp};

pub(crate) fn check(input: &[u8]) -> bool {
    check_batch(input.to_vec()) || input.len() >= BATCH_HEADER_BYTES && check_batch(mended(input))
}

fn mended(input: &[u8]) -> Vec<u8> {
    let mut batch = input.to_vec();
    batch[8..12].copy_from_slice(&(input.len() as u32 - 12).to_be_bytes());
    batch[17..21].copy_from_slice(&crc_fast::crc32_iscsi(&input[21..]).to_be_bytes());
    batch
}

fn check_batch(batch: Vec<u8>) -> bool {
    let (verdict, records) = (validate(&batch), decode(batch.into()));
    let Ok(header) = verdict else { return false };
    let records = records.expect("what validates decodes");
    assert_eq!(records.len(), header.records as usize);
    assert_eq!(records.iter().map(|record| record.timestamp).max(), Some(header.max_timestamp));

    let mut builder = BatchBuilder::with_capacity(0);
    for record in &records {
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &record.headers);
    }
    let mut rebuilt = builder.finish(Compression::None);
    seal(&mut rebuilt, header.producer);
    stamp(&mut rebuilt, header.base_offset, Term(1));
    match decode(rebuilt.freeze()) {
        Err(BatchError::TooLarge(_)) => assert_ne!(header.compression, Compression::None),
        again => assert_eq!(again, Ok(records)),
    }
    true
}

fn decode(batch: Bytes) -> Result<Vec<Record>, BatchError> {
    Records::new(batch)?.collect()
}

pub(crate) fn sample(compression: Compression, producer: Option<ProducerStamp>) -> Vec<u8> {
    let headers = [("trace", Some(Bytes::from_static(b"7"))), ("empty", None)];
    let headers = headers.map(|(key, value)| RecordHeader { key: key.to_owned(), value });
    let mut builder = BatchBuilder::with_capacity(0);
    builder.push(Timestamp(1000), Some(b"key"), Some(&b"paid ".repeat(60)), &headers);
    builder.push(Timestamp(900), None, Some(b""), &[]);
    builder.push(Timestamp(1 << 40), Some(b""), None, &[]);
    let mut batch = builder.finish(compression);
    seal(&mut batch, producer);
    batch.into()
}

pub(crate) const PRODUCER: ProducerStamp = ProducerStamp { id: ProducerId(1), epoch: 0, sequence: 0 };

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let codecs = [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    codecs.into_iter().flat_map(|codec| [sample(codec, None), sample(codec, Some(PRODUCER))]).collect()
}

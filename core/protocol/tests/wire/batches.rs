//! Record batches, against those of a Kafka client, and those that must be refused.

use std::io::Write;

use bytes::Bytes;
use corelog_protocol::batch::*;
use corelog_protocol::*;
use proptest::prelude::*;

use crate::raw::{kafka_batch, mended};

const PRODUCER: ProducerStamp = ProducerStamp { id: ProducerId(77), epoch: 3, sequence: 40 };
const CODECS: [(&str, Compression); 6] = [
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("raw-snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

/// What the golden batches hold.
fn golden_records() -> Vec<Record> {
    let record = |offset, time, key: Option<&str>, value: Option<&str>, headers| {
        let bytes = |text: &str| Bytes::from(text.to_owned());
        let (key, value) = (key.map(bytes), value.map(bytes));
        Record { offset: Offset(offset), timestamp: Timestamp(time), key, value, headers }
    };
    let headers = [Some(Bytes::from("1")), None].map(|value| RecordHeader { key: "h".into(), value });
    vec![
        record(0, 1_700_000_000_000, Some("key"), Some("value"), headers.to_vec()),
        record(1, 1_700_000_000_300, None, Some(&"ab".repeat(50)), vec![]),
        record(2, 1_699_999_999_999, Some(""), None, vec![]),
    ]
}

fn build(records: &[Record], compression: Compression, producer: Option<ProducerStamp>) -> Vec<u8> {
    let mut builder = BatchBuilder::with_capacity(0);
    for Record { timestamp, key, value, headers, .. } in records {
        let bound = builder.size() + BatchBuilder::record_size_bound(key.as_deref(), value.as_deref(), headers);
        builder.push(*timestamp, key.as_deref(), value.as_deref(), headers);
        assert!(builder.size() <= bound);
    }
    let mut batch = builder.finish(compression);
    seal(&mut batch, producer);
    batch.to_vec()
}

fn decode(batch: Vec<u8>) -> Result<Vec<Record>, BatchError> {
    Records::new(batch.into())?.collect()
}

fn of_one_value(size: usize, compression: Compression) -> Vec<u8> {
    build(&[Record { value: Some(vec![0; size].into()), ..golden_records().remove(1) }], compression, None)
}

#[track_caller]
fn assert_refused(batch: &[u8], code: ErrorCode, text: &str) {
    let error = ServerError::from(validate(batch).unwrap_err());
    assert!(error.code == code && error.message.contains(text), "{error:?}");
}

fn with_byte(at: usize, byte: u8) -> Vec<u8> {
    let mut batch = kafka_batch("none");
    batch[at] = byte;
    mended(batch)
}

#[test]
fn a_batch_has_the_bytes_that_a_kafka_client_gives_it() {
    assert_eq!(build(&golden_records(), Compression::None, Some(PRODUCER)), kafka_batch("none"));
}

#[test]
fn the_batches_of_a_kafka_client_are_read_under_each_codec() {
    for (codec, compression) in CODECS {
        let header = validate(&kafka_batch(codec)).unwrap();
        assert_eq!((header.records, header.compression, header.producer), (3, compression, Some(PRODUCER)));
        assert_eq!(header.max_timestamp, Timestamp(1_700_000_000_300));
        assert_eq!(decode(kafka_batch(codec)), Ok(golden_records()));
    }
}

#[test]
fn stamping_moves_the_offsets_and_keeps_the_checksum() {
    let mut batch = kafka_batch("lz4");
    stamp(&mut batch, Offset(1_000), Term(7));
    assert_eq!((&batch[..8], &batch[12..16]), (&1_000u64.to_be_bytes()[..], &[0, 0, 0, 7][..]));
    assert_eq!(validate(&batch).unwrap().end_offset(), Offset(1_003));
    assert!(decode(batch).unwrap().iter().map(|record| record.offset.0).eq(1_000..1_003));
}

#[test]
fn a_batch_can_be_sealed_again_under_another_stamp() {
    let mut batch = kafka_batch("zstd");
    for producer in [None, Some(ProducerStamp { sequence: i32::MAX as u32, ..PRODUCER })] {
        seal(&mut batch, producer);
        assert_eq!(validate(&batch).unwrap().producer, producer);
    }
    assert_eq!(sequence_after(i32::MAX as u32, 3), 2);
}

#[test]
fn records_are_compressed_only_if_that_makes_them_smaller() {
    for compression in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let used = [1, 100_000].map(|size| validate(&of_one_value(size, compression)).unwrap().compression);
        assert_eq!(used, [Compression::None, compression]);
    }
}

#[test]
fn a_flipped_bit_anywhere_under_the_checksum_is_found() {
    let batch = kafka_batch("none");
    for bit in 16 * 8..batch.len() * 8 {
        let mut damaged = batch.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(validate(&damaged).is_err() && decode(damaged).is_err());
    }
    let mut damaged = batch;
    damaged[100] ^= 1;
    assert_refused(&damaged, ErrorCode::InvalidBatch, "checksum is 0xa0d9a2d2");
}

#[test]
fn a_batch_that_is_cut_short_is_refused_even_with_a_right_checksum() {
    for (codec, _) in CODECS {
        let batch = kafka_batch(codec);
        for length in 0..batch.len() {
            assert!(validate(&batch[..length]).is_err());
            assert!(
                length < BATCH_HEADER_BYTES || validate(&mended(batch[..length].to_vec())).is_err(),
                "{codec} {length}"
            );
        }
    }
}

#[test]
fn records_that_do_not_parse_are_refused() {
    let (record_length, offset_delta, key_length, header_count, header_key) = (61, 64, 65, 75, 77);
    for (at, byte) in [(record_length, 0x28), (offset_delta, 2), (key_length, 3), (header_count, 1), (header_key, 0xff)]
    {
        assert_refused(&with_byte(at, byte), ErrorCode::InvalidBatch, "a record does not parse");
        let mut records = Records::new(with_byte(at, byte).into()).unwrap();
        assert!(records.next().unwrap().is_err() && records.next().is_none());
    }
    assert_refused(&mended([kafka_batch("none"), vec![0]].concat()), ErrorCode::InvalidBatch, "follow its last record");
}

#[test]
fn bytes_after_the_compressed_records_are_refused() {
    for (codec, _) in &CODECS[1..] {
        assert_refused(&mended([kafka_batch(codec), b"junk".to_vec()].concat()), ErrorCode::InvalidBatch, "decompress");
    }
}

#[test]
fn a_header_that_lies_or_asks_for_what_is_not_offered_is_refused() {
    let (magic, attributes, max_timestamp, epoch, count) = (16, 22, 42, 51, 60);
    for (batch, text) in [
        (with_byte(magic, 1), "other than version 2"),
        (with_byte(attributes, 0x10), "transactions"),
        (with_byte(attributes, 4), "do not decompress"),
        (with_byte(max_timestamp, 0), "latest timestamp"),
        (with_byte(epoch, 0xff), "no epoch"),
        (with_byte(count, 4), "their count"),
        (with_byte(attributes, 5), "an unknown codec"),
    ] {
        assert_refused(&batch, ErrorCode::InvalidBatch, text);
    }
}

#[test]
fn a_batch_may_reach_its_limit_but_not_pass_it() {
    let overhead = of_one_value(2 << 20, Compression::None).len() - (2 << 20);
    validate(&of_one_value(limits::BATCH_BYTES - overhead, Compression::None)).unwrap();
    let too_large = of_one_value(limits::BATCH_BYTES - overhead + 1, Compression::None);
    assert_refused(&too_large, ErrorCode::LimitExceeded, "8 MiB");
}

#[test]
fn a_decompression_bomb_is_refused() {
    let megabyte = vec![0; 1 << 20];
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    (0..65).for_each(|_| lz4.write_all(&megabyte).unwrap());
    let sixty_four_gigabytes = zstd::bulk::compress(&megabyte, 1).unwrap().repeat(1 << 16);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    (0..65).for_each(|_| gzip.write_all(&megabyte).unwrap());
    let block = snap::raw::Encoder::new().compress_vec(&megabyte).unwrap();
    let blocks = [&(block.len() as u32).to_be_bytes()[..], &block].concat().repeat(65);
    let snappy = [&kafka_batch("snappy")[BATCH_HEADER_BYTES..][..16], &blocks].concat();

    for (codec, bomb) in [
        ("gzip", gzip.finish().unwrap()),
        ("snappy", snappy),
        ("lz4", lz4.finish().unwrap()),
        ("zstd", sixty_four_gigabytes),
    ] {
        let batch = mended([&kafka_batch(codec)[..BATCH_HEADER_BYTES], &bomb].concat());
        assert_refused(&batch, ErrorCode::LimitExceeded, "64 MiB");
        assert_eq!(decode(batch), Err(BatchError::ExpandsTooFar));
    }
}

fn field() -> impl Strategy<Value = Option<Bytes>> {
    prop::option::of(prop::collection::vec(0..3u8, 0..200).prop_map(Bytes::from))
}

fn headers() -> impl Strategy<Value = Vec<RecordHeader>> {
    prop::collection::vec((".{0,4}", field()).prop_map(|(key, value)| RecordHeader { key, value }), 0..3)
}

proptest! {
    #[test]
    fn any_records_come_back_as_they_went_in(
        contents in prop::collection::vec((any::<i64>(), field(), field(), headers()), 1..8),
        codec in 0..CODECS.len(),
    ) {
        let record = |(offset, (time, key, value, headers))| {
            Record { offset: Offset(offset), timestamp: Timestamp(time), key, value, headers }
        };
        let records: Vec<_> = (0..).zip(contents).map(record).collect();
        let batch = build(&records, CODECS[codec].1, None);
        prop_assert_eq!(validate(&batch).unwrap().records as usize, records.len());
        prop_assert_eq!(decode(batch), Ok(records));
    }
}

#[test]
fn a_codec_that_would_keep_more_records_than_there_is_memory_for_is_refused() {
    const MEMORY: usize = 1 << 20;
    let recoded = |size, codec: &str| {
        let (mut batch, code) = (of_one_value(size, Compression::None), kafka_batch(codec)[22]);
        let records = batch.split_off(BATCH_HEADER_BYTES);
        batch[22] = code;
        if codec == "snappy" {
            batch.extend(snap::raw::Encoder::new().compress_vec(&records).unwrap());
        } else {
            let mut encoder = zstd::Encoder::new(&mut batch, 1).unwrap();
            encoder.window_log(26).unwrap();
            encoder.write_all(&records).unwrap();
            encoder.finish().unwrap();
        }
        mended(batch)
    };
    for codec in ["snappy", "zstd"] {
        validate_within(&recoded(MEMORY / 2, codec), MEMORY).unwrap();
        validate(&recoded(2 * MEMORY, codec)).unwrap();
        assert_eq!(validate_within(&recoded(2 * MEMORY, codec), MEMORY), Err(BatchError::NeedsMemory(MEMORY)));
    }
}

//! The batches that compaction leaves, and the rule that records have keys.

use bytes::{Bytes, BytesMut};
use corelog_protocol::batch::*;
use corelog_protocol::*;
use proptest::prelude::*;

use crate::raw::{kafka_batch, mended};

fn dense<'a>(rows: impl IntoIterator<Item = (i64, Option<&'a [u8]>, &'a [u8])>, codec: Compression) -> BytesMut {
    let mut builder = BatchBuilder::with_capacity(0);
    rows.into_iter().for_each(|(time, key, value)| builder.push(Timestamp(time), key, Some(value), &[]));
    let mut batch = builder.finish(codec);
    seal(&mut batch, None);
    batch
}

/// What is left of a batch that starts at offset 0, in one that ends at `end`.
fn thinned(batch: &[u8], stays: impl Fn(u64) -> bool, end: u64, codec: Compression) -> Vec<u8> {
    let (mut builder, mut out) = (SparseBuilder::new(Offset(0)), BytesMut::new());
    let keep = |record: StoredRecord| {
        if stays(record.offset.0) {
            builder.push(&record);
        }
    };
    for_each_record(batch, keep).unwrap();
    let origin = BatchOrigin { term: Term(7), has_append_time: false };
    builder.finish(Offset(end), origin, &mut Compressor::new(codec), &mut out);
    out.to_vec()
}

fn decode(batch: &[u8]) -> Result<Vec<Record>, BatchError> {
    Records::new(Bytes::copy_from_slice(batch))?.collect()
}

proptest! {
    /// Some records are larger than the buffer of a decoder.
    #[test]
    fn any_records_that_stay_keep_their_offsets_times_and_contents(
        rows in prop::collection::vec((any::<i64>(), prop_oneof![9 => 0..300usize, 1 => Just(70_000)], any::<bool>()), 1..8),
        codecs in prop::array::uniform2(prop::sample::select(Compression::ALL.to_vec())),
        tail in prop_oneof![0..3u64, Just(MAX_SPAN - 8)],
    ) {
        let (filler, end) = (vec![7; 70_000], rows.len() as u64 + tail);
        let batch = dense(rows.iter().map(|(time, size, _)| (*time, Some(&b"k"[..]), &filler[..*size])), codecs[0]);
        let sparse = thinned(&batch, |offset| rows[offset as usize].2, end, codecs[1]);
        let mut kept = decode(&batch).unwrap();
        kept.retain(|record| rows[record.offset.0 as usize].2);
        let header = BatchHeader::verify(&sparse).unwrap();
        prop_assert_eq!((header.records as usize, header.end_offset()), (kept.len(), Offset(end)));
        prop_assert_eq!(header.max_timestamp, kept.iter().map(|it| it.timestamp).max().unwrap_or(Timestamp(-1)));
        prop_assert_eq!(decode(&thinned(&sparse, |_| true, end, Compression::None)).unwrap(), &kept[..]);
        prop_assert_eq!(decode(&sparse), Ok(kept));
    }
}

#[test]
fn the_records_of_a_kafka_client_are_taken_apart_under_each_codec() {
    for codec in ["none", "gzip", "snappy", "raw-snappy", "lz4", "zstd"] {
        let (batch, mut seen) = (kafka_batch(codec), Vec::new());
        for_each_record(&batch, |it| seen.push((it.offset.0, it.key.map(<[u8]>::len), it.is_tombstone))).unwrap();
        assert_eq!(seen, [(0, Some(3), false), (1, None, false), (2, Some(0), true)]);
        let mut kept = decode(&batch).unwrap();
        kept.remove(1);
        assert_eq!(decode(&thinned(&batch, |offset| offset != 1, 3, Compression::None)), Ok(kept));
    }
}

#[test]
fn a_producer_may_send_no_sparse_batch() {
    let whole = kafka_batch("none");
    validate(&thinned(&whole, |_| true, 3, Compression::None)).unwrap();
    let empty = empty_batch(Offset(0)..Offset(1)).to_vec();
    for batch in
        [thinned(&whole, |it| it != 1, 3, Compression::None), thinned(&whole, |_| true, 4, Compression::None), empty]
    {
        assert!(decode(&batch).is_ok() && validate(&batch).unwrap_err().to_string().contains("their count"));
    }
}

#[test]
fn offsets_that_repeat_go_back_or_leave_their_batch_are_refused() {
    let whole = dense([(0, None, &b"v"[..]); 4], Compression::None);
    let sparse = thinned(&whole, |offset| offset % 2 == 1, 5, Compression::None);
    let (span_sign, span, count_sign, count, second_offset) = (23, 26, 57, 60, 72);
    assert_eq!([span, count, second_offset].map(|at| sparse[at]), [4, 2, 6]);
    let offsets = [2, 0, 1, 10].map(|zigzag| (second_offset, zigzag));
    for (at, byte) in
        [(span_sign, 0xff), (span, 2), (span, 0), (count_sign, 0xff), (count, 3), (count, 6)].into_iter().chain(offsets)
    {
        let mut batch = sparse.clone();
        batch[at] = byte;
        let batch = mended(batch);
        assert!(decode(&batch).is_err() && for_each_record(&batch, |_| ()).is_err(), "{byte} at {at}");
    }
}

#[test]
fn a_stored_batch_that_is_cut_short_is_not_taken_apart() {
    for codec in ["none", "gzip", "snappy", "raw-snappy", "lz4", "zstd"] {
        let batch = kafka_batch(codec);
        for length in BATCH_HEADER_BYTES..batch.len() {
            assert!(for_each_record(&mended(batch[..length].to_vec()), |_| ()).is_err(), "{codec} {length}");
        }
    }
}

#[test]
fn a_search_by_time_finds_the_offset_that_a_record_had() {
    let whole = dense([10, 20, 30, 40].map(|time| (time, None, &[7; 99][..])), Compression::None);
    for codec in Compression::ALL {
        let sparse = thinned(&whole, |offset| offset % 2 == 1, 9, codec);
        let found = [5, 21, 41]
            .map(|time| find_time(&sparse, 1 << 20, Timestamp(time), Offset(0)).unwrap().map(|(offset, _)| offset.0));
        assert_eq!(found, [Some(1), Some(3), None]);
    }
}

#[test]
fn records_without_a_key_are_named_and_an_empty_key_is_one() {
    let (rules, large) = (Rules { needs_keys: true, ..Rules::default() }, vec![7; 200_000]);
    for (codec, value) in Compression::ALL.into_iter().flat_map(|codec| [(codec, &large[..99]), (codec, &large[..])]) {
        let admit = |keys: [Option<&[u8]>; 3]| {
            let batch = dense(keys.map(|key| (0, key, value)), codec).freeze().into();
            rules.admit(batch, limits::DECOMPRESSED_BYTES, Timestamp(0)).map(drop)
        };
        assert_eq!(admit([Some(b"k"), Some(b""), Some(b"k")]), Ok(()));
        assert_eq!(admit([None, Some(b""), None]), Err(BatchError::Keyless(vec![0, 2])));
    }
}

//! Damaged input gets an error or a consistent result, never a panic.

use corelog_protocol::batch::{BATCH_HEADER_BYTES, Records, validate};
use corelog_protocol::frame::{HEADER_BYTES, Kind};
use corelog_protocol::{Operation, Reply, Request, Revision};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::operations::sample;
use crate::raw::*;

/// Where to cut, how many bytes, and what to put there.
type Splice = (Index, usize, Vec<u8>);

fn splices() -> impl Strategy<Value = Vec<Splice>> {
    let byte = || prop_oneof![any::<u8>(), select(&[0, 1, 2, 0x7f, 0x80, 0xff][..])];
    let overwrite = (any::<Index>(), Just(1), prop::collection::vec(byte(), 1));
    let resize = (any::<Index>(), 0..4usize, prop_oneof![prop::collection::vec(byte(), 0..4), Just(vec![0xff; 9])]);
    prop::collection::vec(prop_oneof![3 => overwrite, 1 => resize], 1..4)
}

fn mutated(mut bytes: Vec<u8>, splices: Vec<Splice>) -> Vec<u8> {
    for (at, cut, replacement) in splices {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + cut), replacement);
    }
    bytes
}

fn frames() -> impl Strategy<Value = Vec<u8>> {
    let both = |operation: &Operation| [Kind::Request, Kind::Reply].map(|kind| sample(kind, *operation));
    select(Operation::ALL.iter().flat_map(both).collect::<Vec<_>>())
}

/// What is accepted must be read the same after it has been passed on.
fn assert_refused_or_stable(bytes: &[u8]) {
    let Ok(Some(frame)) = try_parse(bytes) else { return };
    let operation = frame.header.operation;
    if let Ok(request) = Request::read(frame) {
        assert_eq!(Request::read(parse(&written(|out| request.clone().write(1, Revision(0), out)))), Ok(request));
    }
    if let Ok(answer) = Reply::read(parse(bytes)) {
        let passed_on = written(|out| Reply::write(answer.clone(), operation, 1, Revision(0), out));
        assert_eq!(Reply::read(parse(&passed_on)), Ok(answer));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5_000))]

    #[test]
    fn a_mutated_frame_is_refused_or_stable(bytes in frames(), splices in splices()) {
        assert_refused_or_stable(&mutated(bytes, splices));
    }

    #[test]
    fn a_mutated_body_under_a_right_header_is_refused_or_stable(bytes in frames(), splices in splices()) {
        let original = parse(&bytes);
        let payloads = &bytes[HEADER_BYTES + original.control().len()..];
        let control = mutated(original.control().to_vec(), splices);
        assert_refused_or_stable(&frame(original.header.kind, original.header.operation, &control, payloads));
    }

    #[test]
    fn a_mutated_batch_is_refused_or_decodes_in_full(
        codec in select(&["none", "gzip", "snappy", "raw-snappy", "lz4", "zstd"][..]),
        splices in splices(),
    ) {
        let batch = mutated(kafka_batch(codec), splices);
        prop_assume!(batch.len() >= BATCH_HEADER_BYTES);
        let batch = mended(batch);
        let verdict = validate(&batch);
        let records = Records::new(batch.into()).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        if let Ok(header) = verdict {
            prop_assert_eq!(records.unwrap().len(), header.records as usize);
        }
    }
}

//! The fixed header, payloads, and frames that must be refused.

use bytes::Bytes;
use corelog_protocol::frame::{FrameReader, FrameWriter, HEADER_BYTES, Header, Kind};
use corelog_protocol::messages::*;
use corelog_protocol::*;

use crate::raw::*;

const PRODUCE: u16 = Operation::Produce as u16;

fn produce(batches: &[Bytes]) -> Request {
    let part = |(group, batch): (u64, &Bytes)| Part { group: ConsensusGroupId(group), ask: batch.clone().into() };
    Produce { partitions: (1..).zip(batches).map(part).collect() }.into()
}

#[test]
fn the_header_has_its_golden_bytes() {
    for (kind, byte) in [(Kind::Request, "00"), (Kind::Reply, "01"), (Kind::Error, "02"), (Kind::Peer, "03")] {
        let header = Header { group: ConsensusGroupId(0x2221), ..Header::new(kind, 0x0201, 0x1211, Revision(0x3231)) };
        let bytes = written(|out| out.parts(header, &7u8, vec![Bytes::from_static(b"ab")]));
        let golden =
            format!("01 {byte} 0102 27000000 01000000 1112000000000000 2122000000000000 3132000000000000 07 6162");
        assert_eq!(bytes, unhex(&golden));

        let frame = parse(&bytes);
        assert_eq!((frame.header, frame.size(), frame.control()), (header, 39, &[7][..]));
        assert_eq!(frame.into_payloads(), b"ab"[..]);
    }
}

#[test]
fn payloads_of_any_size_keep_their_order_and_large_ones_are_not_copied() {
    let batches = [(1, 10), (2, 100_000), (3, 0), (4, 2_048), (5, 7)].map(|(byte, size)| Bytes::from(vec![byte; size]));
    let (mut writer, mut chunks) = (FrameWriter::default(), Vec::new());
    produce(&batches).write(1, Revision(0), &mut writer);
    writer.take(&mut chunks);

    assert!(chunks.iter().any(|chunk| chunk.as_ptr() == batches[1].as_ptr()));
    assert_eq!(Request::read(parse(&chunks.concat())), Ok(produce(&batches)));
}

#[test]
fn fetched_batches_reach_their_partitions_past_a_failed_one() {
    let fetched = |batches: &[&'static str]| {
        let batches = batches.iter().map(|batch| Bytes::from(*batch).into()).collect();
        Ok(Fetched { batches, ..Fetched::empty(Offset(0), Offset(9)) })
    };
    let failed = Err(ServerError::new(ErrorCode::Fenced, "no"));
    let reply =
        Reply::Fetch(Outcomes { partitions: vec![fetched(&["a", "bc"]), failed, fetched(&[]), fetched(&["d"])] });
    let bytes = written(|out| Reply::write(Ok(reply.clone()), Operation::Fetch as u16, 1, Revision(0), out));
    assert_eq!(Reply::read(parse(&bytes)), Ok(Ok(reply)));
}

#[test]
fn another_protocol_is_refused_at_its_first_byte() {
    let error = try_parse(b"G").unwrap_err();
    assert!(error.code == ErrorCode::UnsupportedVersion && error.message.contains("Corelog port"), "{error}");
}

#[test]
fn a_frame_past_the_limit_is_refused_from_its_header() {
    let stating = |length: usize| {
        let mut header = frame(Kind::Request, PRODUCE, b"", b"");
        header[4..8].copy_from_slice(&(length as u32).to_le_bytes());
        header
    };
    assert!(try_parse(&stating(limits::FRAME_BYTES)).unwrap().is_none());
    let error = try_parse(&stating(limits::FRAME_BYTES + 1)).unwrap_err();
    assert!(error.code == ErrorCode::LimitExceeded && error.message.contains("16 MiB"), "{error}");

    let mut reader = FrameReader::new(limits::FRAME_BYTES);
    reader.set_limit(100);
    reader.push(&stating(101));
    assert!(reader.next_frame().unwrap_err().message.contains("100 bytes"));
}

#[test]
fn a_header_that_contradicts_itself_is_refused() {
    for (at, byte) in [(1, 4), (4, HEADER_BYTES as u8 - 1), (8, 2), (11, 0xff)] {
        let mut bytes = frame(Kind::Request, PRODUCE, &[0], b"");
        bytes[at] = byte;
        assert_eq!(try_parse(&bytes).unwrap_err().code, ErrorCode::Malformed);
    }
}

#[test]
fn a_bad_request_is_refused_and_the_next_frame_is_read() {
    let bad = [
        (frame(Kind::Request, 9_999, b"", b""), "operation 9999"),
        (frame(Kind::Reply, PRODUCE, &[0], b""), "not a request"),
        (frame(Kind::Request, PRODUCE, &[1, 1], b""), "does not parse"),
        (frame(Kind::Request, PRODUCE, &[0, 0], b""), "does not parse"),
        (frame(Kind::Request, PRODUCE, &[1, 1, 3], b"ab"), "lengths that it states"),
        (frame(Kind::Request, PRODUCE, &[1, 1, 1], b"ab"), "lengths that it states"),
        (frame(Kind::Request, PRODUCE, &unhex("ffffffffffffffff7f 01 01"), b""), "does not parse"),
    ];
    let mut reader = FrameReader::new(limits::FRAME_BYTES);
    for (bytes, text) in bad {
        reader.push(&[bytes, frame(Kind::Request, PRODUCE, &[0], b"")].concat());
        let [refused, next] = [(); 2].map(|()| Request::read(reader.next_frame().unwrap().unwrap()));
        assert!(refused.as_ref().is_err_and(|error| error.message.contains(text)), "{refused:?}");
        assert_eq!(next, Ok(produce(&[])));
    }
}

#[test]
fn a_request_is_not_taken_for_an_answer() {
    assert_eq!(Reply::read(parse(&frame(Kind::Request, PRODUCE, &[0], b""))).unwrap_err().code, ErrorCode::Malformed);
}

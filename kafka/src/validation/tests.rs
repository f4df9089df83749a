use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;

use super::samples::Sample;
use super::*;
use crate::apis::{APIS, Api};
use crate::request::Request;

fn versions() -> impl Iterator<Item = (&'static Api, i16)> {
    APIS.iter().flat_map(|api| api.versions.clone().map(move |version| (api, version)))
}

/// How many bytes the codec leaves of what the validator has walked.
fn decode(frame: BytesMut) -> Result<usize, ConnectionError> {
    let request = Request::read(frame)?;
    (request.api.decode)(request.body, request.version)
}

#[test]
fn every_schema_agrees_with_the_codec_in_every_version() {
    for (api, version) in versions() {
        for (items, digit, text) in [(0, 0, ""), (1, 1, "orders"), (3, 0x7f, &"long".repeat(50))] {
            let mut sample = Sample::new(api, version, text, &[0xff; 5]);
            (sample.items, sample.digit) = (items, digit);
            assert_eq!(decode(sample.frame()), Ok(0), "{:?} {version}", api.key);
        }
    }
}

#[test]
fn the_codec_reads_no_tagged_field_that_the_schema_would_skip() {
    for ((api, version), tag) in versions().flat_map(|row| (0..4).map(move |tag| (row, tag))) {
        let mut sample = Sample::new(api, version, "orders", b"");
        (sample.tag, sample.digit) = (tag, 0x7f);
        match decode(sample.frame()) {
            Err(ConnectionError::Malformed(reason)) if reason.contains("is not valid for version") => {}
            outcome => assert_eq!(outcome, Ok(0), "{:?} {version}, tag {tag}", api.key),
        }
    }
}

#[test]
fn a_request_that_is_cut_anywhere_is_refused() {
    for (api, version) in versions() {
        let frame = Sample::new(api, version, "t", b"b").frame();
        for length in 0..frame.len() {
            assert!(Request::read(frame[..length].into()).is_err(), "{:?} {version} at {length}", api.key);
        }
    }
}

/// A count of two billion that reached the codec would end the process.
#[test]
fn the_codec_ends_where_the_validator_does_whichever_length_is_overwritten() {
    for (api, version) in versions() {
        let mut sample = Sample::new(api, version, "t", b"b");
        sample.items = 1;
        let frame = sample.frame();
        let huge: &[u8] = if api.is_flexible(version) { &[0xff, 0xff, 0xff, 0xff, 0x07] } else { &[0x7f, 0xff] };
        for (at, bytes) in (8..frame.len()).flat_map(|at| [huge, &[0], &[2], &[0xff]].map(|bytes| (at, bytes))) {
            let changed = [&frame[..at], bytes, &frame[at + 1..], &[0; 16]].concat();
            assert!(matches!(decode(changed[..].into()), Ok(0) | Err(_)), "{:?} {version} at {at}", api.key);
        }
    }
}

#[test]
fn items_that_are_really_there_are_limited_and_weighed() {
    let api = APIS.iter().find(|api| api.key == ApiKey::Metadata).unwrap();
    let mut sample = Sample::new(api, 1, "", b"");
    sample.items = ITEMS;
    assert!(Request::read(sample.frame()).unwrap().weight > ITEMS * ITEM_BYTES);
    sample.items += 1;
    assert_eq!(Request::read(sample.frame()).err(), Some(ConnectionError::TooManyItems(ITEMS)));
}

#[test]
fn a_long_name_cannot_be_made_to_count_for_many_partitions() {
    let api = APIS.iter().find(|api| api.key == ApiKey::ListOffsets).unwrap();
    let read = |name_bytes, items| {
        let name = "n".repeat(name_bytes);
        let mut sample = Sample::new(api, 6, &name, b"");
        sample.items = items;
        Request::read(sample.frame()).is_ok()
    };
    assert!(read(249, 250) && read(32_767, 1));
    assert!(!read(1100, 250) && !read(32_768, 1));
}

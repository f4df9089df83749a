//! Cutting a stream into frames, however it arrives.

use corelog_protocol::frame::{Frame, FrameReader, HEADER_BYTES, Kind};
use corelog_protocol::limits;
use proptest::prelude::*;

use crate::raw::frame;

const MIB: usize = 1 << 20;

fn payload(size: usize) -> Vec<u8> {
    let mut payload: Vec<u8> = (0..251).map(|byte| byte ^ size as u8).collect::<Vec<_>>().repeat(size / 251 + 1);
    payload.truncate(size);
    payload
}

/// Receives as a connection does, `reads` bytes at a time. Returns the largest buffer that the reader offered.
fn receive(reader: &mut FrameReader, mut stream: &[u8], reads: &[usize], mut on_frame: impl FnMut(Frame)) -> usize {
    let mut largest = 0;
    for &read in reads.iter().cycle() {
        let (buffer, room) = reader.space();
        assert!(room > 0 && room <= buffer.capacity() - buffer.len(), "{room} bytes offered");
        largest = largest.max(buffer.capacity());
        if stream.is_empty() {
            break;
        }
        buffer.extend_from_slice(stream.split_off(..room.min(read).min(stream.len())).unwrap());
        while let Some(frame) = reader.next_frame().unwrap() {
            on_frame(frame);
        }
    }
    largest
}

fn assert_delivered(sizes: &[usize], reads: &[usize], keep_frames: bool) {
    let stream: Vec<_> = sizes.iter().map(|size| frame(Kind::Peer, 0, b"c", &payload(*size))).collect();
    let mut reader = FrameReader::new(limits::FRAME_BYTES);
    let (mut expected, mut kept) = (sizes.iter(), Vec::new());
    receive(&mut reader, &stream.concat(), reads, |frame| {
        assert_eq!(frame.control(), b"c");
        let received = frame.into_payloads();
        assert!(received == payload(*expected.next().unwrap()));
        kept.extend(keep_frames.then_some(received));
    });
    assert!(expected.next().is_none() && !reader.is_mid_frame());
    assert!(kept.iter().zip(sizes).all(|(received, size)| *received == payload(*size)));
}

/// Sizes around those at which the reader changes how it buffers.
fn size() -> impl Strategy<Value = usize> {
    let near = |size: usize| size - 2 * HEADER_BYTES - 4..size + 4;
    prop_oneof![8 => 0..100usize, 3 => near(2 << 10), 3 => near(16 << 10), 3 => 0..200_000usize, 1 => near(2 * MIB)]
}

proptest! {
    #[test]
    fn frames_arrive_whole_under_any_split(
        sizes in prop::collection::vec(size(), 1..12),
        mut reads in prop::collection::vec(prop_oneof![1..80usize, 1..100_000usize], 0..6),
        longest in prop_oneof![3_000..70_000usize, Just(usize::MAX)],
        keep_frames: bool,
    ) {
        reads.push(longest);
        assert_delivered(&sizes, &reads, keep_frames);
    }
}

#[test]
fn frames_arrive_whole_a_byte_at_a_time() {
    assert_delivered(&[0, 5, 3_000, 20_000, 1, 20_000, 20_000], &[1], true);
}

#[test]
fn frames_of_many_megabytes_arrive_whole() {
    let sizes = [5 * MIB, 10, limits::FRAME_BYTES - HEADER_BYTES - 1, 8 * MIB - HEADER_BYTES - 1, 3 * MIB, 0];
    assert_delivered(&sizes, &[usize::MAX], true);
    assert_delivered(&sizes, &[65_537, 1], false);
}

#[test]
fn half_a_frame_holds_memory_in_proportion_to_what_has_arrived() {
    let whole = frame(Kind::Peer, 0, b"", &vec![0; limits::FRAME_BYTES - HEADER_BYTES]);
    for arrived in [HEADER_BYTES, 100_000, 2 * MIB, 3 * MIB] {
        let mut reader = FrameReader::new(limits::FRAME_BYTES);
        let largest = receive(&mut reader, &whole[..arrived], &[usize::MAX], |_| panic!("the frame is not whole"));
        assert!(reader.is_mid_frame() && largest <= (4 * arrived).max(2 * MIB), "{largest} bytes for {arrived}");
    }
}

#[test]
fn a_long_run_of_small_frames_keeps_a_small_buffer() {
    let stream = frame(Kind::Peer, 0, b"", &payload(1_000)).repeat(5_000);
    assert!(receive(&mut FrameReader::new(limits::FRAME_BYTES), &stream, &[usize::MAX], drop) <= MIB / 4);
}

#[test]
fn an_idle_connection_does_not_keep_the_buffer_of_a_large_frame() {
    let mut reader = FrameReader::new(limits::FRAME_BYTES);
    receive(&mut reader, &frame(Kind::Peer, 0, b"", &payload(8 * MIB)), &[usize::MAX], drop);
    let kept = reader.space().0.capacity();
    assert!(kept <= MIB / 4, "{kept} bytes kept");
}

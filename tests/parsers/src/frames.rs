//! A stream yields the same frames however it is split, and what decodes can be passed on unchanged.
//!
//! An input is four bytes that give the sizes of the pieces, then the stream.

use corelog_protocol::frame::{Frame, FrameReader, FrameWriter, HEADER_BYTES, Kind, VERSION};
use corelog_protocol::{ErrorCode, Operation, Plane, Reply, Request, Revision, ServerError, limits};

pub(crate) fn check(input: &[u8]) -> bool {
    let Some((sizes, stream)) = input.split_first_chunk::<4>() else { return false };
    let (whole, end) = read_at_once(stream);
    let (pieced, pieced_end) = read_in_pieces(stream, *sizes);
    assert_eq!((whole.len(), end), (pieced.len(), pieced_end));

    let mut accepted = false;
    for (frame, twin) in whole.into_iter().zip(pieced) {
        assert_eq!((frame.header, frame.control(), frame.size()), (twin.header, twin.control(), twin.size()));
        if frame.header.kind == Kind::Request {
            assert!(Reply::read(twin).is_err());
            accepted |= check_request(frame);
        } else {
            assert!(Request::read(frame).is_err());
            accepted |= check_reply(twin);
        }
    }
    // A body that has grown or shrunk would otherwise rarely meet a header that agrees.
    if let Some((header, rest)) = stream.split_first_chunk::<HEADER_BYTES>() {
        let operation = u16::from_le_bytes([header[2], header[3]]);
        let (control, payloads) = rest.split_at(rest.len().saturating_sub(sizes[0].into()));
        accepted |= check_request(parse(&encode(Kind::Request, operation, control, payloads)));
        accepted |= check_reply(parse(&encode(Kind::Reply, operation, control, payloads)));
    }
    accepted
}

fn read_at_once(stream: &[u8]) -> (Vec<Frame>, Result<(), ServerError>) {
    let (mut reader, mut frames) = (FrameReader::new(limits::FRAME_BYTES), Vec::new());
    reader.push(stream);
    let end = drain(&mut reader, &mut frames);
    (frames, end)
}

fn read_in_pieces(mut stream: &[u8], sizes: [u8; 4]) -> (Vec<Frame>, Result<(), ServerError>) {
    let (mut reader, mut frames) = (FrameReader::new(limits::FRAME_BYTES), Vec::new());
    let mut sizes = sizes.into_iter().map(|size| 1 + usize::from(size).pow(2) / 8).cycle();
    let mut end = Ok(());
    while end.is_ok() && !stream.is_empty() {
        let (buffer, room) = reader.space();
        assert!(room > 0, "the reader can take no more");
        let size = sizes.next().expect("the sizes repeat").min(room).min(stream.len());
        buffer.extend_from_slice(stream.split_off(..size).expect("the piece fits"));
        end = drain(&mut reader, &mut frames);
    }
    (frames, end)
}

fn drain(reader: &mut FrameReader, frames: &mut Vec<Frame>) -> Result<(), ServerError> {
    while let Some(frame) = reader.next_frame()? {
        frames.push(frame);
    }
    Ok(())
}

fn check_request(frame: Frame) -> bool {
    let Ok(request) = Request::read(frame) else { return false };
    let passed_on = written(|out| request.clone().write(1, Revision(0), out));
    assert_eq!(Request::read(parse(&passed_on)), Ok(request));
    true
}

fn check_reply(frame: Frame) -> bool {
    let operation = frame.header.operation;
    let Ok(answer) = Reply::read(frame) else { return false };
    let passed_on = written(|out| Reply::write(answer.clone(), operation, 1, Revision(0), out));
    assert_eq!(Reply::read(parse(&passed_on)), Ok(answer));
    true
}

/// A frame with a right header, whatever its body holds.
pub(crate) fn encode(kind: Kind, operation: u16, control: &[u8], payloads: &[u8]) -> Vec<u8> {
    let mut header = vec![VERSION, kind as u8];
    header.extend(operation.to_le_bytes());
    header.extend(((HEADER_BYTES + control.len() + payloads.len()) as u32).to_le_bytes());
    header.extend((control.len() as u32).to_le_bytes());
    header.resize(HEADER_BYTES, 0);
    [&header, control, payloads].concat()
}

pub(crate) fn parse(frame: &[u8]) -> Frame {
    read_at_once(frame).0.pop().expect("the frame is whole")
}

fn written(write: impl FnOnce(&mut FrameWriter)) -> Vec<u8> {
    let (mut writer, mut chunks) = (FrameWriter::default(), Vec::new());
    writer.set_tagged_fields(true);
    write(&mut writer);
    writer.take(&mut chunks);
    chunks.concat()
}

/// In postcard a 1 is the number 1, `true`, `Some` or a length of 1, so some run of them fills any shape.
pub(crate) fn sample(kind: Kind, operation: Operation) -> Vec<u8> {
    let one_success: &[u8] = if kind == Kind::Reply && operation.plane() == Plane::Partition { &[1, 0] } else { &[] };
    (0..200)
        .map(|ones| [one_success, &vec![1; ones]].concat())
        .flat_map(|control| [&b""[..], b"p"].map(|payload| encode(kind, operation as u16, &control, payload)))
        .find(|frame| check_request(parse(frame)) || check_reply(parse(frame)))
        .unwrap_or_else(|| panic!("no run of ones is a {kind:?} of {operation:?}"))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let both = |operation: &Operation| [Kind::Request, Kind::Reply].map(|kind| sample(kind, *operation));
    let mut streams: Vec<_> = Operation::ALL.iter().flat_map(both).collect();
    let refusal = ServerError::new(ErrorCode::NotLeader, "ask another node");
    streams.push(written(|out| Reply::write(Err(refusal), Operation::Produce as u16, 1, Revision(1), out)));
    let pipeline = streams.concat();
    let large = encode(Kind::Peer, 0, &[], &[7; 17 << 10]);
    streams.push([&large[..], &streams[0], &large].concat());
    streams.push(pipeline);
    streams.into_iter().map(|stream| [&[0, 9, 30, 200], &stream[..]].concat()).collect()
}

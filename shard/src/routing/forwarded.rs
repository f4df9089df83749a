//! A client's call as it crosses a link: a frame that says whose it is, around the request's own frame.

use corelog_protocol::frame::{Frame, FrameReader, FrameWriter, Header, Kind, decode_control};
use corelog_protocol::{ErrorCode, NodeId, Principal, Request, Revision, ServerError, limits};

/// The call's user, and the node that the receiver is to relay it to. Relaying is of format 2.
pub(super) type Address = (Principal, Option<NodeId>);

/// Without `tagged_fields` the request is left as format 1 has it.
pub(super) fn write(
    (principal, onward): Address,
    request: Request,
    ticket: u64,
    seen: Revision,
    tagged_fields: bool,
    out: &mut FrameWriter,
) {
    let header = Header::new(Kind::Request, request.operation() as u16, ticket, seen);
    let (mut inner, mut chunks) = (FrameWriter::default(), Vec::new());
    inner.set_tagged_fields(tagged_fields);
    request.write(ticket, seen, &mut inner);
    inner.take(&mut chunks);
    match onward {
        Some(node) => out.parts(header, &(principal, node), chunks),
        None => out.parts(header, &principal, chunks),
    }
}

pub(super) fn read(frame: Frame) -> Result<(Address, Request), ServerError> {
    let malformed =
        || ServerError::new(ErrorCode::Malformed, "a forwarded request does not parse; upgrade the older node");
    let address = match decode_control(frame.control()) {
        Ok((principal, onward)) => (principal, Some(onward)),
        Err(_) => (decode_control(frame.control())?, None),
    };
    if frame.size() - frame.control().len() > 2 * limits::FRAME_BYTES {
        return Err(malformed());
    }
    let mut reader = FrameReader::new(limits::FRAME_BYTES);
    reader.push(&frame.into_payloads());
    match reader.next_frame()? {
        Some(inner) if !reader.is_mid_frame() && inner.control().len() <= limits::REQUEST_CONTROL_BYTES => {
            Ok((address, Request::read(inner)?))
        }
        _ => Err(malformed()),
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use corelog_protocol::messages::{Part, Produce};
    use corelog_protocol::{ConsensusGroupId, Proof, UserId};

    use super::*;
    use crate::peer::frame;

    fn produce() -> Request {
        Produce { partitions: vec![Part { group: ConsensusGroupId(7), ask: Bytes::from(vec![9; 5000]).into() }] }.into()
    }

    #[test]
    fn a_call_arrives_with_its_user_and_its_batches() {
        let principal = Principal { user: UserId(5), proof: Proof::Password { since: Revision(6) } };
        for (onward, control) in [(None, &[5, 1, 6][..]), (Some(NodeId(2)), &[5, 1, 6, 2])] {
            let (_, frame) = frame(|out| write((principal, onward), produce(), 3, Revision(4), true, out));
            assert_eq!((frame.header.request, frame.header.revision, frame.control()), (3, Revision(4), control));
            assert_eq!(read(frame), Ok(((principal, onward), produce())));
        }
    }

    #[test]
    fn a_request_that_names_no_user_is_refused() {
        let (_, bare) = frame(|out| produce().write(3, Revision(4), out));
        assert_eq!(read(bare).unwrap_err().code, ErrorCode::Malformed);
    }
}

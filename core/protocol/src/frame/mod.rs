//! Frames: a fixed header, a control body in postcard, then the payloads that the control body gives the lengths of.

mod header;
mod payload;
mod reader;
mod writer;

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use header::{HEADER_BYTES, Header, Kind, VERSION, VERSION_2};
pub use payload::Payload;
pub use reader::FrameReader;
pub use writer::FrameWriter;

use crate::tagged::{SectionError, Sections};
use crate::{ErrorCode, ServerError};

/// The control body of a frame.
pub trait Body: Serialize + DeserializeOwned {
    /// Visits the body's payloads, in the order in which they follow it.
    fn payloads(&mut self, _visit: &mut dyn FnMut(&mut Payload)) {}

    /// Appends the tagged fields that are set.
    fn write_tagged(&self, _out: &mut Vec<u8>) {}

    /// Takes the tagged fields that it knows.
    fn read_tagged(&mut self, _sections: &mut Sections<'_>) -> Result<(), SectionError> {
        Ok(())
    }
}

/// One whole frame, not yet decoded.
#[derive(Debug)]
pub struct Frame {
    /// The fixed header.
    pub header: Header,
    control_len: usize,
    rest: BytesMut,
}

impl Frame {
    /// The bytes that the frame took on the wire.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.rest.len()
    }

    /// The encoded control body.
    pub fn control(&self) -> &[u8] {
        &self.rest[..self.control_len]
    }

    /// All that follows the control body.
    pub fn into_payloads(mut self) -> BytesMut {
        self.rest.advance(self.control_len);
        self.rest
    }

    /// Decodes the control body and gives it its payloads, without copying them.
    pub fn decode<B: Body>(self) -> Result<B, ServerError> {
        let mut body: B = decode_body(self.control())?;
        let mut rest = self.into_payloads();
        let mut whole = true;
        body.payloads(&mut |payload| whole &= payload.fill(&mut rest));
        if !whole || !rest.is_empty() {
            return Err(malformed("its payloads do not have the lengths that it states"));
        }
        Ok(body)
    }
}

/// Appends `value` in postcard.
pub fn encode_control(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("our messages encode, and a vector takes any length");
}

/// Reads a value in postcard that fills `control` exactly.
pub fn decode_control<T: DeserializeOwned>(control: &[u8]) -> Result<T, ServerError> {
    match postcard::take_from_bytes(control) {
        Ok((value, [])) => Ok(value),
        Ok((_, rest)) => Err(malformed(format!("{} bytes follow its body", rest.len()))),
        Err(error) => Err(malformed(format!("its body does not parse ({error})"))),
    }
}

/// Appends a control body, and its tagged fields if the reader takes `tagged_fields`.
pub fn encode_body(body: &impl Body, tagged_fields: bool, out: &mut Vec<u8>) {
    encode_control(body, out);
    if tagged_fields {
        body.write_tagged(out);
    }
}

/// Reads a control body. A tagged field is optional, so an unknown one is passed over.
pub(crate) fn decode_body<B: Body>(control: &[u8]) -> Result<B, ServerError> {
    let read =
        Sections::after::<B>(control).and_then(|(mut body, mut tags)| body.read_tagged(&mut tags).map(|()| body));
    read.map_err(|error| match error {
        SectionError::Malformed => malformed("its body does not parse"),
        error => malformed(error),
    })
}

fn malformed(fault: impl std::fmt::Display) -> ServerError {
    let remedy = format!("send frames of Corelog's protocol version {VERSION}");
    ServerError::new(ErrorCode::Malformed, format!("the frame is malformed: {fault}; {remedy}"))
}

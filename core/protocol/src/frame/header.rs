//! The fixed header of every frame.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::malformed;
use crate::{ConsensusGroupId, ErrorCode, Revision, ServerError};

/// The first protocol version. Later ones only add to it, so it is the first byte of their frames too.
pub const VERSION: u8 = 1;
/// The newest protocol version, which a handshake can agree on. It adds operations, and tagged fields on messages.
pub const VERSION_2: u8 = 2;
/// The size of the fixed header.
pub const HEADER_BYTES: usize = size_of::<Layout>();

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Layout {
    version: u8,
    kind: u8,
    operation: U16,
    /// Of the whole frame, with this header.
    length: U32,
    control_length: U32,
    request: U64,
    group: U64,
    revision: U64,
}

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The request of an operation.
    Request = 0,
    /// Its reply.
    Reply = 1,
    /// A [`ServerError`] in place of the reply.
    Error = 2,
    /// A message between nodes, outside the table of operations.
    Peer = 3,
}

/// The fields of the fixed header, less the version and the lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the frame holds.
    pub kind: Kind,
    /// The code of the operation.
    pub operation: u16,
    /// Chosen by the sender of a request and repeated in the answer. An error with id 0 ends the connection.
    pub request: u64,
    /// The consensus group of a peer message, or the first that a request names.
    pub group: ConsensusGroupId,
    /// In a request, the latest revision that its sender has seen. In an answer, the one that the answer rests on.
    pub revision: Revision,
}

/// A header with the lengths that it states.
pub(super) struct Measured {
    pub header: Header,
    pub length: usize,
    pub control_length: usize,
}

impl Header {
    /// A header that names the metadata group.
    pub fn new(kind: Kind, operation: u16, request: u64, revision: Revision) -> Self {
        Self { kind, operation, request, group: ConsensusGroupId::METADATA, revision }
    }

    pub(super) fn encode(self, control: usize, payloads: usize) -> [u8; HEADER_BYTES] {
        let length = u32::try_from(HEADER_BYTES + control + payloads).expect("a frame is far below 4 GiB");
        zerocopy::transmute!(Layout {
            version: VERSION,
            kind: self.kind as u8,
            operation: self.operation.into(),
            length: length.into(),
            control_length: (control as u32).into(),
            request: self.request.into(),
            group: self.group.0.into(),
            revision: self.revision.0.into(),
        })
    }

    /// Reads the header at the start of `bytes`, if all of it is there.
    pub(super) fn decode(bytes: &[u8], limit: usize) -> Result<Option<Measured>, ServerError> {
        if let Some(version) = bytes.first().filter(|version| **version != VERSION) {
            let fault = format!("the frame has protocol version {version}, but this side speaks version {VERSION}");
            let remedy = "check that the address is a Corelog port, and upgrade the older side";
            return Err(ServerError::new(ErrorCode::UnsupportedVersion, format!("{fault}; {remedy}")));
        }
        let Ok((layout, _)) = Layout::ref_from_prefix(bytes) else { return Ok(None) };
        let (length, control_length) = (layout.length.get() as usize, layout.control_length.get() as usize);
        if length > limit {
            let limit = if limit >= 1 << 20 { format!("{} MiB", limit >> 20) } else { format!("{limit} bytes") };
            let fault = format!("the frame is {length} bytes, but the limit is {limit}; send less in one request");
            return Err(ServerError::new(ErrorCode::LimitExceeded, fault));
        }
        if length < HEADER_BYTES + control_length {
            return Err(malformed("it is shorter than its header and body"));
        }
        let kind = [Kind::Request, Kind::Reply, Kind::Error, Kind::Peer]
            .into_iter()
            .find(|kind| *kind as u8 == layout.kind)
            .ok_or_else(|| malformed(format!("its kind {} is unknown", layout.kind)))?;
        let header = Header {
            kind,
            operation: layout.operation.get(),
            request: layout.request.get(),
            group: ConsensusGroupId(layout.group.get()),
            revision: Revision(layout.revision.get()),
        };
        Ok(Some(Measured { header, length, control_length }))
    }
}

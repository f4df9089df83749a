//! The entries of the metadata log.

use bytes::Bytes;
use corelog_protocol::frame::{decode_control, encode_control};
use corelog_protocol::{Operation, Plane, Principal, Request};

use crate::Result;

const VERSION: u8 = 1;
const HEAD_BYTES: usize = 4;

/// A request of the metadata plane, as it is logged.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// Who sent it, and with which login.
    pub principal: Principal,
    /// What [`Metadata::plan`](crate::Metadata::plan) made of it.
    pub request: Request,
}

impl Command {
    /// A version byte, the operation's code in little-endian order, the sender after a byte with its length, and then
    /// the request's control body.
    pub fn encode(&self) -> Bytes {
        let mut entry = vec![VERSION];
        entry.extend((self.request.operation() as u16).to_le_bytes());
        entry.push(0);
        encode_control(&self.principal, &mut entry);
        entry[HEAD_BYTES - 1] = (entry.len() - HEAD_BYTES) as u8;
        self.request.encode_control(&mut entry);
        entry.into()
    }

    /// Reads what [`Command::encode`] wrote.
    pub fn decode(entry: &[u8]) -> Result<Self> {
        if let Some(version) = entry.first().filter(|version| **version != VERSION) {
            refuse!(UnsupportedVersion, "the metadata entry has version {version}, not {VERSION}; upgrade this node");
        }
        let parts = entry.split_first_chunk::<HEAD_BYTES>().and_then(|(&[_, low, high, length], rest)| {
            Some((u16::from_le_bytes([low, high]), rest.split_at_checked(length.into())?))
        });
        let Some((code, (principal, control))) = parts else {
            refuse!(Malformed, "the metadata entry is cut short; restore this node from its peers");
        };
        let operation = Operation::from_code(code)?;
        if operation.plane() != Plane::Metadata {
            refuse!(Malformed, "{operation:?} cannot be a metadata entry; restore this node from its peers");
        }
        Ok(Self { principal: decode_control(principal)?, request: Request::decode_control(operation, control)? })
    }
}

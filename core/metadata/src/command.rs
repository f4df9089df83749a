//! The entries of the metadata log.

use bytes::Bytes;
use corelog_protocol::{Operation, Plane, Request, UserId};

use crate::Result;

const VERSION: u8 = 1;

/// A request of the metadata plane, as it is logged.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// Who sent it.
    pub user: UserId,
    /// What [`Metadata::plan`](crate::Metadata::plan) made of it.
    pub request: Request,
}

impl Command {
    /// A version byte, the operation's code and the user in little-endian order, then the request's control body.
    pub fn encode(&self) -> Bytes {
        let mut entry = vec![VERSION];
        entry.extend((self.request.operation() as u16).to_le_bytes());
        entry.extend(self.user.0.to_le_bytes());
        self.request.encode_control(&mut entry);
        entry.into()
    }

    /// Reads what [`Command::encode`] wrote.
    pub fn decode(entry: &[u8]) -> Result<Self> {
        if let Some(version) = entry.first().filter(|version| **version != VERSION) {
            refuse!(UnsupportedVersion, "the metadata entry has version {version}, not {VERSION}; upgrade this node");
        }
        let Some((&[_, low, high, user @ ..], control)) = entry.split_first_chunk::<7>() else {
            refuse!(Malformed, "the metadata entry is cut short; restore this node from its peers");
        };
        let operation = Operation::from_code(u16::from_le_bytes([low, high]))?;
        if operation.plane() != Plane::Metadata {
            refuse!(Malformed, "{operation:?} cannot be a metadata entry; restore this node from its peers");
        }
        Ok(Self { user: UserId(u32::from_le_bytes(user)), request: Request::decode_control(operation, control)? })
    }
}

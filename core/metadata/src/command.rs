//! The entries of the metadata log.

use bytes::Bytes;
use corelog_protocol::frame::{decode_control, encode_control};
use corelog_protocol::messages::{FORMAT_2, Formats};
use corelog_protocol::tagged::SectionError;
use corelog_protocol::{Operation, Principal, Request};

use crate::Result;
use crate::stored::{Stored, entries};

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
    /// Whether a request of this operation can be logged.
    pub fn exists_for(operation: Operation) -> bool {
        entries::exists(operation)
    }

    /// The entry in the newest format.
    pub fn encode(&self) -> Bytes {
        self.encode_in(Formats::CURRENT.newest).expect("the newest format has every operation")
    }

    /// A version byte, the operation's code in little-endian order, the sender after a byte with its length, and then
    /// the request's stored form.
    ///
    /// This is the one check that keeps additions out of a log in an older `format`. It refuses a newer operation, and
    /// leaves tagged fields out.
    pub fn encode_in(&self, format: u16) -> Result<Bytes> {
        self.request.check_format(format)?;
        let mut entry = vec![VERSION];
        entry.extend((self.request.operation() as u16).to_le_bytes());
        entry.push(0);
        encode_control(&entries::Principal::store(&self.principal), &mut entry);
        entry[HEAD_BYTES - 1] = (entry.len() - HEAD_BYTES) as u8;
        entries::write(&self.request, format >= FORMAT_2, &mut entry);
        Ok(entry.into())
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
        match entries::read(operation, control) {
            Some(Ok(request)) => {
                Ok(Self { principal: decode_control::<entries::Principal>(principal)?.load(), request })
            }
            Some(Err(error @ SectionError::UnknownTag(_))) => {
                refuse!(UnsupportedVersion, "the metadata entry cannot be read: {error}; upgrade this node")
            }
            Some(Err(error)) => {
                refuse!(Malformed, "the metadata entry is damaged: {error}; restore this node from its peers")
            }
            None => refuse!(Malformed, "{operation:?} cannot be a metadata entry; restore this node from its peers"),
        }
    }
}

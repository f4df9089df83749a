//! Reading the bodies of requests, and writing replies as chunks for one vectored send.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::ConnectionError;

/// A smaller batch is cheaper to copy than to give a chunk of its own.
const INLINE_BYTES: usize = 2 << 10;

/// The body of a request.
pub(crate) trait RequestBody: Sized {
    /// Also returns how many bytes were left over.
    fn read(body: BytesMut, version: i16) -> Result<(Self, usize), ConnectionError>;
}

impl<T: Decodable> RequestBody for T {
    fn read(body: BytesMut, version: i16) -> Result<(Self, usize), ConnectionError> {
        let mut body = body.freeze();
        let request = T::decode(&mut body, version).map_err(|error| ConnectionError::Malformed(error.to_string()))?;
        Ok((request, body.len()))
    }
}

/// The body of a reply.
pub(crate) trait ResponseBody {
    /// Appends it to the header that `out` holds.
    fn write(self, version: i16, out: &mut ResponseFrame) -> Result<(), ConnectionError>;
}

impl<T: Encodable> ResponseBody for T {
    fn write(self, version: i16, out: &mut ResponseFrame) -> Result<(), ConnectionError> {
        self.encode(&mut out.tail, version).map_err(|error| ConnectionError::Unencodable(error.to_string()))
    }
}

/// The frame of a reply. It is empty if the request wants none.
#[derive(Debug, Default)]
pub(crate) struct ResponseFrame {
    /// What precedes `tail`, each piece with the shared bytes that follow it.
    cut: Vec<(BytesMut, Bytes)>,
    pub tail: BytesMut,
}

impl ResponseFrame {
    /// A frame with room for its length.
    pub fn begin() -> Self {
        Self { cut: Vec::new(), tail: BytesMut::from(&[0; 4][..]) }
    }

    /// Appends bytes, without copying them if they are many.
    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < INLINE_BYTES {
            self.tail.extend_from_slice(&bytes);
        } else {
            self.cut.push((self.tail.split(), bytes));
        }
    }

    /// Moves the frame to the end of `chunks`.
    pub fn send(mut self, chunks: &mut Vec<Bytes>) {
        let size = self.cut.iter().map(|(own, shared)| own.len() + shared.len()).sum::<usize>() + self.tail.len();
        let Some(length) = size.checked_sub(4) else { return };
        let first = self.cut.first_mut().map_or(&mut self.tail, |(own, _)| own);
        first[..4].copy_from_slice(&(length as u32).to_be_bytes());
        let pieces = self.cut.into_iter().flat_map(|(own, shared)| [own.freeze(), shared]);
        chunks.extend(pieces.chain([self.tail.freeze()]).filter(|chunk| !chunk.is_empty()));
    }
}

pub(crate) fn put_varint(out: &mut BytesMut, mut value: u32) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

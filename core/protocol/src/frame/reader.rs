//! Cutting a byte stream into frames.

use bytes::{Buf, BytesMut};

use super::{Frame, HEADER_BYTES, Header};
use crate::ServerError;

/// The buffer of a quiet connection.
const MIN_CHUNK: usize = 2 << 10;
/// The buffer of a connection that sends many small frames.
const MAX_CHUNK: usize = 64 << 10;
/// A frame of this size gets a buffer of its own. A smaller one is copied out, so that it pins no receive buffer.
const LARGE_FRAME: usize = 16 << 10;
/// The most that a header alone can make us allocate. Beyond it, memory follows the bytes that really arrive.
const MAX_PREALLOCATION: usize = 2 << 20;

/// Collects received bytes and yields whole frames.
#[derive(Debug)]
pub struct FrameReader {
    buffer: BytesMut,
    limit: usize,
    chunk: usize,
    /// The memory that may be allocated before the bytes arrive.
    allowance: usize,
    /// The length of the incomplete frame at the front of the buffer, or 0 if it is unknown.
    awaited: usize,
}

impl FrameReader {
    /// A reader that refuses frames of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { buffer: BytesMut::new(), limit, chunk: MIN_CHUNK, allowance: MAX_PREALLOCATION, awaited: 0 }
    }

    /// A reader that allocates a whole frame once it has the header, for a host with few senders, which it has chosen.
    pub fn trusting(limit: usize) -> Self {
        Self { allowance: limit, ..Self::new(limit) }
    }

    /// Changes the limit, as after a handshake.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Bounds the memory that is allocated before the bytes arrive, for a host that has many readers.
    pub fn set_allowance(&mut self, bytes: usize) {
        self.allowance = bytes.clamp(2 * MIN_CHUNK, MAX_PREALLOCATION);
    }

    /// The bytes that have arrived and are not yet part of a frame that was yielded.
    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// Whether a part of a frame has arrived.
    pub fn is_mid_frame(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// The buffer to append received bytes to, and how many to ask for. Call it once `next_frame` yields `None`.
    pub fn space(&mut self) -> (&mut BytesMut, usize) {
        self.space_in(BytesMut::with_capacity)
    }

    /// The same, where `allocate` gives a large frame an empty buffer of at least the capacity that it is asked for.
    pub fn space_in(&mut self, allocate: impl FnOnce(usize) -> BytesMut) -> (&mut BytesMut, usize) {
        let held = self.buffer.len();
        if self.awaited >= LARGE_FRAME {
            // Reading the next header too lets a run of large frames land in their own buffers without a copy.
            let whole = self.awaited + HEADER_BYTES;
            let wanted = whole.min(self.allowance.max(held.saturating_mul(4)));
            if self.buffer.capacity() < wanted && self.buffer.capacity() < self.allowance.max(held + 1) {
                let mut own = allocate(wanted);
                own.extend_from_slice(&self.buffer);
                self.buffer = own;
            }
            let room = self.buffer.capacity().min(whole).saturating_sub(held);
            return (&mut self.buffer, room);
        }
        let most = (self.allowance / 4).clamp(MIN_CHUNK, MAX_CHUNK);
        self.chunk = self.chunk.min(most);
        self.buffer.reserve(self.chunk);
        // Reserving takes back the whole buffer of a large frame that is gone, and an idle connection would keep it.
        if self.buffer.capacity() > held + 3 * most {
            self.buffer = BytesMut::from(&self.buffer[..]);
            self.buffer.reserve(self.chunk);
        }
        (&mut self.buffer, self.chunk)
    }

    /// Appends bytes that were received elsewhere.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole frame. After an error the stream cannot be read further.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, ServerError> {
        self.awaited = 0;
        let Some(measured) = Header::decode(&self.buffer, self.limit)? else { return Ok(None) };
        if self.buffer.len() >= self.chunk && measured.length < LARGE_FRAME {
            self.chunk = MAX_CHUNK.min(self.chunk * 2);
        }
        if self.buffer.len() < measured.length {
            self.awaited = measured.length;
            return Ok(None);
        }
        let rest = if measured.length < LARGE_FRAME {
            let rest = BytesMut::from(&self.buffer[HEADER_BYTES..measured.length]);
            self.buffer.advance(measured.length);
            rest
        } else {
            self.buffer.advance(HEADER_BYTES);
            self.buffer.split_to(measured.length - HEADER_BYTES)
        };
        Ok(Some(Frame { header: measured.header, control_len: measured.control_length, rest }))
    }
}

//! Cutting a socket's bytes into requests. Each has its length before it, in four bytes.

use std::mem;

use bytes::{Buf, Bytes, BytesMut};
use corelog_protocol::frame::{FrameWriter, Kind, VERSION};
use corelog_protocol::{ErrorCode, Operation, Reply, Revision, ServerError, limits};

use crate::request::Library;
use crate::{ConnectionError, abridge};

pub(crate) const PREFIX: usize = 4;
/// Kafka's limit for a request. A produce up to this size gets an answer, though not all of it is kept.
pub(crate) const LARGEST_PRODUCE: usize = 100 << 20;
/// The buffer of a quiet connection.
const MIN_CHUNK: usize = 2 << 10;
/// The buffer of a connection that sends many small frames.
const MAX_CHUNK: usize = 64 << 10;
/// A frame of this size takes its buffer with it. A smaller one is copied out, so that it pins none.
const LARGE_FRAME: usize = 16 << 10;
/// How a native client begins. As a length it is over 16 MiB.
const NATIVE_HELLO: [u8; PREFIX] = [VERSION, Kind::Request as u8, Operation::Hello as u8, 0];

/// A client's connection, as its host offers it.
pub trait Socket {
    /// Counts memory against the host's budget until it is dropped.
    type Held;

    /// Waits until more may be read beside the `buffered` bytes. Returns how much memory may be taken ahead of them.
    fn allowance(&self, buffered: usize) -> impl Future<Output = usize>;
    /// Appends at most `limit` bytes, within the buffer's capacity. `None` at the end of the stream.
    fn read(&self, buffer: BytesMut, limit: usize) -> impl Future<Output = Option<BytesMut>>;
    /// Sends all of `chunks`. False if the client is gone.
    fn write(&self, chunks: Vec<Bytes>) -> impl Future<Output = bool>;
    /// Waits until there is memory for decoding and serving a request.
    fn hold(&self, bytes: usize) -> impl Future<Output = Self::Held>;
}

/// The bytes that have arrived and are not yet part of a request.
#[derive(Default)]
pub struct Frames {
    pub(crate) buffer: BytesMut,
    chunk: usize,
    /// Whether a frame has been asked for.
    has_begun: bool,
    /// What they come from. It says so before its login, when there is no context yet.
    pub(crate) library: Option<Library>,
}

impl Frames {
    /// The next frame, without its length. Nothing else shares its memory. `None` at the end of the stream.
    pub(crate) async fn next(
        &mut self,
        socket: &impl Socket,
        limit: usize,
    ) -> Result<Option<BytesMut>, ConnectionError> {
        let is_first = !mem::replace(&mut self.has_begun, true);
        loop {
            let length = self.buffer.first_chunk().map_or(0, |prefix| u32::from_be_bytes(*prefix) as usize);
            if length > limit {
                // Later on a reply may be on its way out, and a socket takes one writer at a time.
                if is_first && self.buffer.starts_with(&NATIVE_HELLO) {
                    socket.write(native_refusal()).await;
                } else if limit == limits::FRAME_BYTES && length <= LARGEST_PRODUCE {
                    return Box::pin(abridge::read(self, socket, length)).await;
                }
                return Err(ConnectionError::TooLarge { length, limit });
            }
            if self.buffer.len() >= PREFIX + length {
                return Ok(Some(self.cut(length)));
            }
            if !self.read_more(socket, length, usize::MAX).await {
                return Ok(None);
            }
        }
    }

    /// Reads at most `most` bytes towards a frame of `length`. False at the end of the stream.
    pub(crate) async fn read_more(&mut self, socket: &impl Socket, length: usize, most: usize) -> bool {
        let allowance = socket.allowance(self.buffer.len()).await;
        let wanted = self.make_room(length, allowance.max(MIN_CHUNK)).min(most);
        let before = self.buffer.len();
        let Some(filled) = socket.read(mem::take(&mut self.buffer), wanted).await else { return false };
        self.buffer = filled;
        if length < LARGE_FRAME && self.buffer.len() - before == wanted {
            self.chunk *= 2;
        }
        true
    }

    pub(crate) fn cut(&mut self, length: usize) -> BytesMut {
        self.buffer.advance(PREFIX);
        if length < LARGE_FRAME {
            let frame = BytesMut::from(&self.buffer[..length]);
            self.buffer.advance(length);
            return frame;
        }
        let rest = BytesMut::from(&self.buffer[length..]);
        self.buffer.truncate(length);
        // Little of the next large frame should land in a buffer from which it has to be copied.
        self.chunk = MIN_CHUNK;
        mem::replace(&mut self.buffer, rest)
    }

    /// Returns how many bytes to ask for. Beyond the allowance, memory follows the bytes that really arrive.
    fn make_room(&mut self, length: usize, allowance: usize) -> usize {
        let held = self.buffer.len();
        if length < LARGE_FRAME {
            let most = (allowance / 4).clamp(MIN_CHUNK, MAX_CHUNK);
            self.chunk = self.chunk.clamp(MIN_CHUNK, most);
            self.buffer.reserve(self.chunk);
            // The allowance falls as connections come, and an idle one would keep the buffer that it once had.
            if self.buffer.capacity() > held + 3 * most {
                self.move_to(held + self.chunk);
            }
            return self.chunk;
        }
        // Reading the next length too lets a run of large frames land in their own buffers.
        let whole = PREFIX + length + PREFIX;
        let wanted = whole.min(allowance.max(held * 4));
        if self.buffer.capacity() < wanted && self.buffer.capacity() < allowance.max(held + 1) {
            self.move_to(wanted);
        }
        self.buffer.capacity().min(whole) - held
    }

    fn move_to(&mut self, capacity: usize) {
        let former = mem::replace(&mut self.buffer, BytesMut::with_capacity(capacity));
        self.buffer.extend_from_slice(&former);
    }
}

/// Tells a native client, in its own protocol, that it has the wrong port.
fn native_refusal() -> Vec<Bytes> {
    let text = "this port is for Kafka clients; native clients use the port of --listen";
    let (mut frames, mut chunks) = (FrameWriter::default(), Vec::new());
    let refusal = Err(ServerError::new(ErrorCode::Malformed, text));
    Reply::write(refusal, Operation::Hello as u16, 0, Revision(0), &mut frames);
    frames.take(&mut chunks);
    chunks
}

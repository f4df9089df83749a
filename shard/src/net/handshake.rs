//! A few frames exchanged in turn on a new socket, under one deadline.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use std::{io, mem};

use bytes::{Bytes, BytesMut};
use corelog_protocol::frame::{Frame, FrameReader, FrameWriter};
use corelog_protocol::{Reply, Revision, ServerError};
use corelog_runtime::{Doorbell, Io, Stream};

/// A socket that no pipe owns yet. It is shut when the deadline passes.
pub(crate) struct Handshake<I: Io> {
    stream: Rc<I::Stream>,
    reader: FrameReader,
    /// What the other side is told if the deadline passes now.
    farewell: Rc<Cell<Option<ServerError>>>,
    _watch: Watch,
}

/// Ends the task that waits for the deadline.
struct Watch(Doorbell);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.ring();
    }
}

impl<I: Io> Handshake<I> {
    /// Takes frames of up to `limit` bytes.
    pub fn new(io: &I, stream: I::Stream, limit: usize, timeout: Duration) -> Self {
        let (stream, done) = (Rc::new(stream), Doorbell::new());
        let (watched, bell, clock, deadline) = (Rc::downgrade(&stream), done.clone(), io.clone(), io.now() + timeout);
        let farewell: Rc<Cell<Option<ServerError>>> = Rc::default();
        let last_words = farewell.clone();
        io.spawn(async move {
            bell.wait_until(&clock, deadline).await;
            if let Some(stream) = watched.upgrade() {
                if let Some(error) = last_words.take() {
                    let _ = stream.write_all(frames(|out| Reply::write(Err(error), 0, 0, Revision(0), out))).await;
                }
                stream.shutdown();
            }
        });
        Self { stream, reader: FrameReader::new(limit), farewell, _watch: Watch(done) }
    }

    /// Takes frames of up to `limit` bytes from now on.
    pub fn set_limit(&mut self, limit: usize) {
        self.reader.set_limit(limit);
    }

    /// The next frame, or `None` if the socket ends first.
    pub async fn receive(&mut self) -> Result<Option<Frame>, ServerError> {
        loop {
            if let Some(frame) = self.reader.next_frame()? {
                return Ok(Some(frame));
            }
            let (buffer, limit) = self.reader.space();
            let (read, filled) = self.stream.read(mem::take(buffer), limit).await;
            *buffer = filled;
            if !matches!(read, Ok(1..)) {
                return Ok(None);
            }
        }
    }

    /// Like [`Handshake::receive`], and sends `late` before the socket is shut if the deadline passes first.
    pub async fn receive_or_tell(&mut self, late: ServerError) -> Result<Option<Frame>, ServerError> {
        self.farewell.set(Some(late));
        let received = self.receive().await;
        // Once the deadline has taken the farewell it holds the socket, so a frame that comes now is too late.
        if self.farewell.take().is_some() { received } else { Ok(None) }
    }

    /// Appends bytes that are not frames to `buffer`. False if the socket has ended or the buffer is full.
    pub async fn receive_bytes(&self, buffer: &mut BytesMut) -> bool {
        let room = buffer.capacity() - buffer.len();
        if room == 0 {
            return false;
        }
        let (read, filled) = self.stream.read(mem::take(buffer), room).await;
        *buffer = filled;
        matches!(read, Ok(1..))
    }

    pub async fn send(&self, write: impl FnOnce(&mut FrameWriter)) -> io::Result<()> {
        self.send_bytes(frames(write)).await
    }

    pub async fn send_bytes(&self, chunks: Vec<Bytes>) -> io::Result<()> {
        self.stream.write_all(chunks).await.0
    }

    /// The socket, and what has been read beyond the handshake.
    pub fn finish(self) -> (I::Stream, FrameReader) {
        (Rc::into_inner(self.stream).expect("the deadline holds the socket only weakly"), self.reader)
    }
}

fn frames(write: impl FnOnce(&mut FrameWriter)) -> Vec<Bytes> {
    let (mut out, mut chunks) = (FrameWriter::default(), Vec::new());
    write(&mut out);
    out.take(&mut chunks);
    chunks
}

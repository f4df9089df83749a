//! A Kafka client's socket, before its login and after it.

use std::cell::Cell;

use bytes::{Bytes, BytesMut};
use corelog_kafka::Socket;
use corelog_runtime::{Io, Stream};

use crate::clients::{HeldRequest, Line};
use crate::net::Channel;

/// The most that a length alone makes us allocate. Beyond it, memory follows the bytes that really arrive.
const ON_TRUST: usize = 2 << 20;

/// It counts against no budget. Its frames are small, and the porch bounds how many there are.
pub(super) struct Stranger<'a, I: Io>(pub &'a Channel<I>);

/// Its bytes count against the same budgets as those of a native connection.
pub(super) struct Admitted<'a, I: Io> {
    channel: &'a Channel<I>,
    line: &'a Line,
    buffered: Cell<usize>,
}

impl<I: Io> Socket for Stranger<'_, I> {
    type Held = ();

    async fn allowance(&self, _: usize) -> usize {
        0
    }

    async fn read(&self, buffer: BytesMut, limit: usize) -> Option<BytesMut> {
        let (read, buffer) = self.0.read(buffer, limit).await;
        matches!(read, Ok(1..)).then_some(buffer)
    }

    async fn write(&self, chunks: Vec<Bytes>) -> bool {
        self.0.write_all(chunks).await.0.is_ok()
    }

    async fn hold(&self, _: usize) {}
}

impl<'a, I: Io> Admitted<'a, I> {
    pub fn new(channel: &'a Channel<I>, line: &'a Line) -> Self {
        Self { channel, line, buffered: Cell::new(0) }
    }

    fn note_progress(&self, buffered: usize) {
        self.buffered.set(buffered);
        self.line.has_read(buffered);
    }
}

impl<I: Io> Socket for Admitted<'_, I> {
    type Held = HeldRequest;

    async fn allowance(&self, buffered: usize) -> usize {
        if buffered < self.buffered.get() {
            self.note_progress(buffered);
        }
        self.line.may_read(buffered).await;
        (self.line.allowance() / self.channel.read_buffers()).min(ON_TRUST)
    }

    async fn read(&self, buffer: BytesMut, limit: usize) -> Option<BytesMut> {
        let buffer = Stranger(self.channel).read(buffer, limit).await;
        self.note_progress(buffer.as_ref().map_or(0, BytesMut::len));
        buffer
    }

    async fn write(&self, chunks: Vec<Bytes>) -> bool {
        let _held = self.line.hold_reply(chunks.iter().map(Bytes::len).sum());
        Stranger(self.channel).write(chunks).await
    }

    async fn hold(&self, bytes: usize) -> HeldRequest {
        self.line.hold_request(bytes).await
    }
}

//! A Kafka client's socket, before its login and after it.

use std::cell::Cell;

use bytes::{Bytes, BytesMut};
use corelog_kafka::Socket;
use corelog_net::MaybeTlsStream;
use corelog_runtime::{Io, Stream};

use crate::connections::local::{HeldRequest, LocalConnection};

/// The most that a length alone makes us allocate. Beyond it, memory follows the bytes that really arrive.
const MOST_PREALLOCATED: usize = 2 << 20;

/// Counts against no budget: its frames are small, and the limit on pending connections bounds their number.
pub(super) struct PreLoginSocket<'a, I: Io>(pub &'a MaybeTlsStream<I>);

/// Its bytes count against the same budgets as those of a native connection.
pub(super) struct AdmittedSocket<'a, I: Io> {
    stream: &'a MaybeTlsStream<I>,
    local: &'a LocalConnection,
    buffered: Cell<usize>,
}

impl<I: Io> Socket for PreLoginSocket<'_, I> {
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

impl<'a, I: Io> AdmittedSocket<'a, I> {
    pub fn new(stream: &'a MaybeTlsStream<I>, local: &'a LocalConnection) -> Self {
        Self { stream, local, buffered: Cell::new(0) }
    }

    fn note_progress(&self, buffered: usize) {
        self.buffered.set(buffered);
        self.local.has_read(buffered);
    }
}

impl<I: Io> Socket for AdmittedSocket<'_, I> {
    type Held = HeldRequest;

    async fn allowance(&self, buffered: usize) -> usize {
        if buffered < self.buffered.get() {
            self.note_progress(buffered);
        }
        self.local.may_read(buffered).await;
        (self.local.allowance() / self.stream.read_buffers()).min(MOST_PREALLOCATED)
    }

    async fn read(&self, buffer: BytesMut, limit: usize) -> Option<BytesMut> {
        let buffer = PreLoginSocket(self.stream).read(buffer, limit).await;
        self.note_progress(buffer.as_ref().map_or(0, BytesMut::len));
        buffer
    }

    async fn write(&self, chunks: Vec<Bytes>) -> bool {
        let _held = self.local.hold_reply(chunks.iter().map(Bytes::len).sum());
        PreLoginSocket(self.stream).write(chunks).await
    }

    async fn hold(&self, bytes: usize) -> HeldRequest {
        self.local.hold_request(bytes).await
    }
}

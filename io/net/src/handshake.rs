//! A few frames exchanged in turn on a new socket, under one deadline.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;
use std::{io, mem};

use bytes::{Bytes, BytesMut};
use corelog_protocol::frame::{Frame, FrameReader, FrameWriter};
use corelog_protocol::{ErrorCode, Operation, Reply, Revision, ServerError};
use corelog_runtime::{Doorbell, Io, Stream};

use crate::pending::{Arrival, PendingConnections, PendingGuard};
use crate::stream::MaybeTlsStream;
use crate::tls::explain;

/// A socket in its handshake. It is shut when the deadline passes, or when [`PendingConnections`] evicts it.
pub struct Handshake<I: Io> {
    stream: Rc<MaybeTlsStream<I>>,
    reader: FrameReader,
    expiry: Rc<Expiry>,
    guard: Option<PendingGuard>,
    deadline_guard: DeadlineGuard,
}

#[derive(Default)]
struct Expiry {
    /// What the other side is told if the deadline passes now.
    timeout_error: Cell<Option<ServerError>>,
    has_expired: Cell<bool>,
    bell: Doorbell,
}

/// Wakes the task that waits for the deadline, which shuts the socket if a handshake still has it.
struct DeadlineGuard(Doorbell);

impl Drop for DeadlineGuard {
    fn drop(&mut self) {
        self.0.ring();
    }
}

impl<I: Io> Handshake<I> {
    /// Takes frames of up to `limit` bytes.
    pub fn new(io: &I, stream: MaybeTlsStream<I>, limit: usize, timeout: Duration) -> Self {
        let (stream, done, expiry) = (Rc::new(stream), Doorbell::new(), Rc::<Expiry>::default());
        let (watched, bell, clock, deadline) = (Rc::downgrade(&stream), done.clone(), io.clone(), io.now() + timeout);
        let end = expiry.clone();
        io.spawn(async move {
            bell.wait_until(&clock, deadline).await;
            if let Some(stream) = watched.upgrade() {
                end.has_expired.set(true);
                if let Some(late) = end.timeout_error.take() {
                    let text = "too many connections are waiting to finish their handshake; connect again";
                    let error =
                        if clock.now() < deadline { ServerError::new(ErrorCode::Overloaded, text) } else { late };
                    let timeout_error = frames(|out| Reply::write(Err(error), 0, 0, Revision(0), out));
                    let _ = Box::pin(stream.write_all(timeout_error)).await;
                }
                stream.shutdown();
                end.bell.ring();
            }
        });
        Self { stream, reader: FrameReader::new(limit), expiry, guard: None, deadline_guard: DeadlineGuard(done) }
    }

    /// Counts the socket in `pending` until the handshake is finished or dropped.
    pub fn register_pending(&mut self, pending: &Rc<PendingConnections>) {
        self.guard = Some(pending.enter(self.stream.peer_ip(), self.deadline_guard.0.clone()));
    }

    /// The socket's position among the pending connections.
    pub fn arrival(&self) -> Arrival {
        self.guard.as_ref().map(|guard| guard.arrival).unwrap_or_default()
    }

    /// The socket.
    pub fn stream(&self) -> &MaybeTlsStream<I> {
        &self.stream
    }

    /// The other side, for a line of the log.
    pub fn source(&self) -> String {
        self.stream.peer_ip().map_or_else(|| "a connection".into(), |address| address.to_string())
    }

    /// Awaits `work`, which does not use the socket. `None` if the socket is shut meanwhile.
    pub async fn unless_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut end) = (pin!(work), pin!(self.expiry.bell.wait()));
        poll_fn(|cx| {
            if self.expiry.has_expired.get() || end.as_mut().poll(cx).is_ready() {
                return Poll::Ready(None);
            }
            work.as_mut().poll(cx).map(Some)
        })
        .await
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
            match read {
                Ok(1..) => {}
                Ok(0) => return Ok(None),
                // Under TLS 1.3 the side that dials hears only now that its certificate is refused.
                Err(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(cause) => {
                        let text = format!("TLS has failed: {}", explain(cause));
                        return Err(ServerError::new(ErrorCode::InvalidArgument, text));
                    }
                    None => return Ok(None),
                },
            }
        }
    }

    /// Like [`Handshake::receive`], and sends `late` before the socket is shut if the deadline passes first.
    pub async fn receive_or_report(&mut self, late: ServerError) -> Result<Option<Frame>, ServerError> {
        self.expiry.timeout_error.set(Some(late));
        let received = self.receive().await;
        // Once the deadline task has taken the error it holds the socket, so a frame that comes now is too late.
        if self.expiry.timeout_error.take().is_some() { received } else { Ok(None) }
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

    /// Sends the frames that `write` adds.
    pub async fn send(&self, write: impl FnOnce(&mut FrameWriter)) -> io::Result<()> {
        self.send_bytes(frames(write)).await
    }

    /// Sends bytes that are not frames.
    pub async fn send_bytes(&self, chunks: Vec<Bytes>) -> io::Result<()> {
        self.stream.write_all(chunks).await.0
    }

    /// The socket, and what has been read beyond the handshake.
    pub fn finish(self) -> (MaybeTlsStream<I>, FrameReader) {
        (Rc::into_inner(self.stream).expect("the deadline holds the socket only weakly"), self.reader)
    }

    /// Tells the other side why it is not admitted. If that does not arrive, the other side is gone.
    pub async fn refuse(&self, error: ServerError) {
        let _ = self.send(|out| Reply::write(Err(error), Operation::Hello as u16, 0, Revision(0), out)).await;
    }
}

fn frames(write: impl FnOnce(&mut FrameWriter)) -> Vec<Bytes> {
    let (mut out, mut chunks) = (FrameWriter::default(), Vec::new());
    write(&mut out);
    out.take(&mut chunks);
    chunks
}

//! A socket as two queues of frames, with one reader task and one writer task.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

use corelog_protocol::ServerError;
use corelog_protocol::frame::{Frame, FrameReader, FrameWriter};
use corelog_runtime::{Doorbell, Io, Stream};

use crate::flow::{FlowControl, STRIDE};
use crate::stream::MaybeTlsStream;

/// The loop's end of a socket. Dropping it closes the socket.
pub struct FramedConnection<I: Io, K: Copy>(Rc<Inner<MaybeTlsStream<I>, K>>);

struct Inner<S, K> {
    stream: S,
    flow: FlowControl<K>,

    frames: RefCell<VecDeque<Frame>>,

    /// Set when nothing more will be read: `Some` inside if the bytes were no frame.
    ended: RefCell<Option<Option<ServerError>>>,
    out: RefCell<FrameWriter>,
    wants_room: Cell<bool>,
    finishing: Cell<bool>,

    writer_bell: Doorbell,
}

impl<I: Io, K: Copy + 'static> FramedConnection<I, K> {
    /// Starts the reader and the writer. `reader` holds what the handshake has read beyond its end.
    pub fn open(io: &I, stream: MaybeTlsStream<I>, reader: FrameReader, flow: FlowControl<K>) -> Self {
        let read_buffers = stream.read_buffers();
        let inner = Rc::new(Inner {
            stream,
            flow,
            frames: RefCell::default(),
            ended: RefCell::default(),
            out: RefCell::default(),
            wants_room: Cell::default(),
            finishing: Cell::default(),
            writer_bell: Doorbell::new(),
        });
        let reading = inner.clone();
        io.spawn(async move {
            // A connection that was opened only to send a refusal counts against its port until it is closed.
            if !reading.finishing.get() {
                reading.stream.admit();
            }
            reading.read(reader, read_buffers).await;
        });
        io.spawn(inner.clone().write());
        Self(inner)
    }

    /// The connection's backpressure.
    pub fn flow(&self) -> &FlowControl<K> {
        &self.0.flow
    }

    /// The operation and the size of the next frame.
    pub fn peek(&self) -> Option<(u16, usize)> {
        self.0.frames.borrow().front().map(|frame| (frame.header.operation, frame.size()))
    }

    /// Takes the next frame.
    pub fn receive(&self) -> Option<Frame> {
        let frame = self.0.frames.borrow_mut().pop_front()?;
        self.0.flow.dequeue(weight(&frame));
        Some(frame)
    }

    /// `Some` once the other side has sent its last frame, with the error if it broke the framing.
    pub fn ended(&self) -> Option<Option<ServerError>> {
        self.0.ended.borrow().clone()
    }

    /// Queues frames. The writer runs when the loop yields, so all of one round leaves in one vectored send.
    pub fn send(&self, write: impl FnOnce(&mut FrameWriter)) {
        if self.0.flow.is_closed() || self.0.finishing.get() {
            return;
        }
        let out = &mut *self.0.out.borrow_mut();
        let before = out.len();
        write(out);
        self.0.flow.set_unsent(self.unsent() + out.len() - before);
        if before == 0 {
            self.0.writer_bell.ring();
        }
    }

    /// The bytes that wait to be written.
    pub fn unsent(&self) -> usize {
        self.0.flow.progress().unsent
    }

    /// Asks to be marked ready when the next send has completed.
    pub fn want_room(&self) {
        self.0.wants_room.set(true);
    }

    /// Sends what is queued, then closes.
    pub fn finish(&self) {
        self.0.finishing.set(true);
        self.0.writer_bell.ring();
    }

    /// Whether [`FramedConnection::finish`] has been called.
    pub fn is_finishing(&self) -> bool {
        self.0.finishing.get()
    }
}

impl<I: Io, K: Copy> Drop for FramedConnection<I, K> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<S: Stream, K: Copy> Inner<S, K> {
    async fn read(self: Rc<Self>, mut reader: FrameReader, read_buffers: usize) {
        let mut reservation = self.flow.budget().receive.reservation();
        let fault = loop {
            if let Err(fault) = self.queue_frames(&mut reader) {
                break Some(fault);
            }
            reservation.set_partial(reader.buffered());
            self.flow.wait_to_read(|bell| reservation.may_read(bell)).await;
            self.flow.note(|progress| progress.mid_frame = reader.is_mid_frame());
            reader.set_allowance(self.flow.budget().receive.share() / read_buffers);
            let held = reader.buffered();
            let (buffer, limit) = reader.space();
            let (read, filled) = self.stream.read(mem::take(buffer), limit).await;
            *buffer = filled;
            self.flow.note(|progress| progress.mid_frame = false);
            if !matches!(read, Ok(1..)) || self.flow.is_closed() {
                break None;
            }
            self.flow.note(|progress| {
                progress.reads += 1;
                progress.strides += (reader.buffered() / STRIDE - held / STRIDE) as u64;
            });
        };
        self.ended.replace(Some(fault));
        self.flow.mark_ready();
    }

    fn queue_frames(&self, reader: &mut FrameReader) -> Result<(), ServerError> {
        while !self.flow.is_closed()
            && let Some(frame) = reader.next_frame()?
        {
            self.flow.enqueue(weight(&frame));
            self.flow.note(|progress| progress.strides += 1);
            self.frames.borrow_mut().push_back(frame);
        }
        Ok(())
    }

    async fn write(self: Rc<Self>) {
        let mut chunks = Vec::new();
        while !self.flow.is_closed() {
            if self.out.borrow().is_empty() {
                if self.finishing.get() {
                    break;
                }
                self.writer_bell.wait().await;
                continue;
            }
            self.out.borrow_mut().take(&mut chunks);
            let sent;
            (sent, chunks) = self.stream.write_all(chunks).await;
            if sent.is_err() || self.flow.is_closed() {
                break;
            }
            self.flow.set_unsent(self.out.borrow().len());
            self.flow.note(|progress| progress.writes += 1);
            if self.wants_room.take() {
                self.flow.mark_ready();
            }
        }
        self.close();
        self.flow.mark_ready();
    }

    fn close(&self) {
        if !self.flow.is_closed() {
            self.stream.shutdown();
            self.out.take();
            self.frames.take();
            self.flow.close();
            self.flow.set_unsent(0);
            self.writer_bell.ring();
        }
    }
}

/// The memory of a queued frame, including its queue entry.
fn weight(frame: &Frame) -> usize {
    frame.size() + size_of::<Frame>()
}

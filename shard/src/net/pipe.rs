//! A socket as two queues of frames, with one reader task and one writer task.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

use corelog_protocol::ServerError;
use corelog_protocol::frame::{Frame, FrameReader, FrameWriter};
use corelog_runtime::{Doorbell, Io, Stream};

use super::Channel;
use super::Switchboard;

/// The reader stops while this much waits for the loop. So the loop pauses a socket just by not taking its frames.
pub(crate) const READ_AHEAD: usize = 256 << 10;

/// How far a frame must get between two looks to count as moving, while others wait for its memory.
pub(crate) const STRIDE: usize = 2 << 20;

/// The memory of a frame that waits, with its place in the queue.
fn weight(frame: &Frame) -> usize {
    frame.size() + size_of::<Frame>()
}

/// How far a connection has got, which tells whether it has stalled.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// Whether the reader is waiting for the rest of a frame.
    pub mid_frame: bool,
    /// Rises whenever bytes arrive.
    pub reads: u64,
    /// Rises with each whole frame, and with each [`STRIDE`] of one.
    pub strides: u64,
    pub unsent: usize,
    /// Rises whenever a send completes.
    pub writes: u64,
}

/// The loop's end of a socket. Dropping it closes the socket.
pub(crate) struct Pipe<I: Io, K: Copy>(Rc<Shared<Channel<I>, K>>);

struct Shared<S, K> {
    stream: S,
    key: K,
    board: Rc<Switchboard<K>>,
    listed: Cell<bool>,

    frames: RefCell<VecDeque<Frame>>,
    frame_bytes: Cell<usize>,
    /// Whether the reader waits for the loop to take frames.
    paused: Cell<bool>,
    mid_frame: Cell<bool>,
    reads: Cell<u64>,
    strides: Cell<u64>,
    /// Set when nothing more will be read: `Some` inside if the bytes were no frame.
    ended: RefCell<Option<Option<ServerError>>>,
    reader_bell: Doorbell,

    out: RefCell<FrameWriter>,
    unsent: Cell<usize>,
    writes: Cell<u64>,
    wants_room: Cell<bool>,
    finishing: Cell<bool>,
    closed: Cell<bool>,
    writer_bell: Doorbell,
}

impl<I: Io, K: Copy + 'static> Pipe<I, K> {
    pub fn open(io: &I, stream: Channel<I>, reader: FrameReader, key: K, board: &Rc<Switchboard<K>>) -> Self {
        let read_buffers = stream.read_buffers();
        let shared = Rc::new(Shared {
            stream,
            key,
            board: board.clone(),
            listed: Cell::default(),
            frames: RefCell::default(),
            frame_bytes: Cell::default(),
            paused: Cell::default(),
            mid_frame: Cell::default(),
            reads: Cell::default(),
            strides: Cell::default(),
            ended: RefCell::default(),
            reader_bell: Doorbell::new(),
            out: RefCell::default(),
            unsent: Cell::default(),
            writes: Cell::default(),
            wants_room: Cell::default(),
            finishing: Cell::default(),
            closed: Cell::default(),
            writer_bell: Doorbell::new(),
        });
        let reading = shared.clone();
        io.spawn(async move {
            // One that was opened only to be told of its refusal counts against its port until it is closed.
            if !reading.finishing.get() {
                reading.stream.admit();
            }
            reading.read(reader, read_buffers).await;
        });
        io.spawn(shared.clone().write());
        Self(shared)
    }

    /// Notes that the loop has taken this pipe off the switchboard.
    pub fn attend(&self) {
        self.0.listed.set(false);
    }

    /// Puts it on the switchboard again.
    pub fn relist(&self) {
        self.0.notify();
    }

    /// The operation and the size of the next frame.
    pub fn peek(&self) -> Option<(u16, usize)> {
        self.0.frames.borrow().front().map(|frame| (frame.header.operation, frame.size()))
    }

    pub fn receive(&self) -> Option<Frame> {
        let frame = self.0.frames.borrow_mut().pop_front()?;
        self.0.frame_bytes.set(self.0.frame_bytes.get() - weight(&frame));
        self.0.board.intake.remove_whole(weight(&frame));
        if self.0.paused.get() && !self.0.is_far_ahead() {
            self.0.paused.set(false);
            self.0.reader_bell.ring();
        }
        Some(frame)
    }

    /// `Some` once the other side has sent its last frame, with the error if it broke the framing.
    pub fn ended(&self) -> Option<Option<ServerError>> {
        self.0.ended.borrow().clone()
    }

    /// Whether the socket is shut in both directions.
    pub fn is_closed(&self) -> bool {
        self.0.closed.get()
    }

    /// Queues frames. The writer runs when the loop yields, so all of one round leaves in one vectored send.
    pub fn send(&self, write: impl FnOnce(&mut FrameWriter)) {
        if self.0.closed.get() || self.0.finishing.get() {
            return;
        }
        let out = &mut *self.0.out.borrow_mut();
        let before = out.len();
        write(out);
        self.0.set_unsent(self.0.unsent.get() + out.len() - before);
        if before == 0 {
            self.0.writer_bell.ring();
        }
    }

    pub fn unsent(&self) -> usize {
        self.0.unsent.get()
    }

    /// Asks to be listed when the next send has completed.
    pub fn want_room(&self) {
        self.0.wants_room.set(true);
    }

    /// Sends what is queued, then closes.
    pub fn finish(&self) {
        self.0.finishing.set(true);
        self.0.writer_bell.ring();
    }

    pub fn is_finishing(&self) -> bool {
        self.0.finishing.get()
    }

    /// Rises whenever bytes arrive.
    pub fn reads(&self) -> u64 {
        self.0.reads.get()
    }

    pub fn progress(&self) -> Progress {
        let Shared { mid_frame, reads, strides, unsent, writes, .. } = &*self.0;
        Progress {
            mid_frame: mid_frame.get(),
            reads: reads.get(),
            strides: strides.get(),
            unsent: unsent.get(),
            writes: writes.get(),
        }
    }
}

impl<I: Io, K: Copy> Drop for Pipe<I, K> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<S: Stream, K: Copy> Shared<S, K> {
    async fn read(self: Rc<Self>, mut reader: FrameReader, read_buffers: usize) {
        let mut holding = self.board.intake.holding();
        let fault = loop {
            if let Err(fault) = self.queue_frames(&mut reader) {
                break Some(fault);
            }
            holding.set_partial(reader.buffered());
            while !self.closed.get() && (self.is_far_ahead() || !holding.may_read(&self.reader_bell)) {
                self.paused.set(self.is_far_ahead());
                self.reader_bell.wait().await;
            }
            self.mid_frame.set(reader.is_mid_frame());
            reader.set_allowance(self.board.intake.share() / read_buffers);
            let held = reader.buffered();
            let (buffer, limit) = reader.space();
            let (read, filled) = self.stream.read(mem::take(buffer), limit).await;
            *buffer = filled;
            self.mid_frame.set(false);
            if !matches!(read, Ok(1..)) || self.closed.get() {
                break None;
            }
            self.reads.set(self.reads.get() + 1);
            self.strides.set(self.strides.get() + (reader.buffered() / STRIDE - held / STRIDE) as u64);
        };
        self.ended.replace(Some(fault));
        self.notify();
    }

    fn is_far_ahead(&self) -> bool {
        self.frame_bytes.get() >= READ_AHEAD.min(self.board.intake.share())
    }

    fn queue_frames(&self, reader: &mut FrameReader) -> Result<(), ServerError> {
        while !self.closed.get()
            && let Some(frame) = reader.next_frame()?
        {
            self.frame_bytes.set(self.frame_bytes.get() + weight(&frame));
            self.board.intake.add_whole(weight(&frame));
            self.frames.borrow_mut().push_back(frame);
            self.strides.set(self.strides.get() + 1);
            self.notify();
        }
        Ok(())
    }

    async fn write(self: Rc<Self>) {
        let mut chunks = Vec::new();
        while !self.closed.get() {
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
            if sent.is_err() || self.closed.get() {
                break;
            }
            self.set_unsent(self.out.borrow().len());
            self.writes.set(self.writes.get() + 1);
            if self.wants_room.take() {
                self.notify();
            }
        }
        self.close();
        self.notify();
    }

    fn set_unsent(&self, unsent: usize) {
        self.board.move_unsent(self.unsent.replace(unsent), unsent);
    }

    fn notify(&self) {
        if !self.listed.replace(true) {
            self.board.list(self.key);
        }
    }

    fn close(&self) {
        if !self.closed.replace(true) {
            self.stream.shutdown();
            self.out.take();
            self.frames.take();
            self.board.intake.remove_whole(self.frame_bytes.take());
            self.set_unsent(0);
            self.reader_bell.ring();
            self.writer_bell.ring();
        }
    }
}

//! Backpressure for one connection, with or without a socket, and the queue of connections that have work.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use corelog_runtime::Doorbell;

use crate::buffer_budget::BufferBudget;

/// A reader stops while this much waits for the loop. So the loop pauses a connection by not taking its requests.
const READ_AHEAD: usize = 256 << 10;
/// How far a frame must get between two stall checks to count as moving, while others wait for its memory.
pub const STRIDE: usize = 2 << 20;

/// The connections that have a request, have ended, or have made the room that the loop asked for.
pub struct ReadyQueue<K> {
    keys: RefCell<VecDeque<K>>,
    bell: Doorbell,
}

impl<K> ReadyQueue<K> {
    /// `bell` wakes the loop.
    pub fn new(bell: Doorbell) -> Rc<Self> {
        Rc::new(Self { keys: RefCell::default(), bell })
    }

    /// The next connection. It is not queued again until [`FlowControl::clear_ready`].
    pub fn pop(&self) -> Option<K> {
        self.keys.borrow_mut().pop_front()
    }
}

/// How far a connection has got, which tells whether it has stalled.
#[derive(Clone, Copy, Default)]
pub struct IoProgress {
    /// Whether the reader is waiting for the rest of a frame.
    pub mid_frame: bool,
    /// Rises whenever bytes arrive.
    pub reads: u64,
    /// Rises with each whole frame, and with each [`STRIDE`] of one.
    pub strides: u64,
    /// The bytes that wait to be written.
    pub unsent: usize,
    /// Rises whenever a send completes.
    pub writes: u64,
}

/// Counts what one connection has buffered in both directions, and pauses its reader.
pub struct FlowControl<K> {
    key: K,
    ready: Rc<ReadyQueue<K>>,
    budget: Rc<BufferBudget>,
    is_ready: Cell<bool>,
    /// The bytes of whole requests that the loop has not taken.
    queued: Cell<usize>,
    /// Whether the reader waits for the loop to take requests.
    is_paused: Cell<bool>,
    is_closed: Cell<bool>,
    progress: Cell<IoProgress>,
    reader_bell: Doorbell,
}

impl<K: Copy> FlowControl<K> {
    /// For the connection that `ready` knows as `key`.
    pub fn new(key: K, ready: &Rc<ReadyQueue<K>>, budget: &Rc<BufferBudget>) -> Self {
        let (is_ready, queued, is_paused, is_closed, progress) = Default::default();
        let (ready, budget, reader_bell) = (ready.clone(), budget.clone(), Doorbell::new());
        Self { key, ready, budget, is_ready, queued, is_paused, is_closed, progress, reader_bell }
    }

    /// The budget that the connection counts against.
    pub fn budget(&self) -> &BufferBudget {
        &self.budget
    }

    /// Puts the connection on the ready queue, unless it is there.
    pub fn mark_ready(&self) {
        if !self.is_ready.replace(true) {
            self.ready.keys.borrow_mut().push_back(self.key);
            self.ready.bell.ring();
        }
    }

    /// Notes that the loop has taken the connection off the ready queue.
    pub fn clear_ready(&self) {
        self.is_ready.set(false);
    }

    /// Counts a request that waits for the loop.
    pub fn enqueue(&self, bytes: usize) {
        self.queued.update(|queued| queued + bytes);
        self.budget.receive.add_whole(bytes);
        self.mark_ready();
    }

    /// Notes that the loop has taken a request.
    pub fn dequeue(&self, bytes: usize) {
        self.queued.update(|queued| queued - bytes);
        self.budget.receive.remove_whole(bytes);
        if !self.is_far_ahead() && self.is_paused.take() {
            self.wake_reader();
        }
    }

    /// Waits until the loop has caught up and `may_read` agrees, or until the connection is closed. `may_read` gets the
    /// bell that must ring when its answer may have changed.
    pub async fn wait_to_read(&self, mut may_read: impl FnMut(&Doorbell) -> bool) {
        while !self.is_closed() && (self.is_far_ahead() || !may_read(&self.reader_bell)) {
            self.is_paused.set(self.is_far_ahead());
            self.reader_bell.wait().await;
        }
    }

    /// Makes [`FlowControl::wait_to_read`] look again.
    pub fn wake_reader(&self) {
        self.reader_bell.ring();
    }

    /// Notes how many bytes wait to be written.
    pub fn set_unsent(&self, bytes: usize) {
        self.budget.move_unsent(self.progress().unsent, bytes);
        self.note(|progress| progress.unsent = bytes);
    }

    /// How far the connection has got.
    pub fn progress(&self) -> IoProgress {
        self.progress.get()
    }

    /// Records progress.
    pub fn note(&self, change: impl FnOnce(&mut IoProgress)) {
        let mut progress = self.progress.get();
        change(&mut progress);
        self.progress.set(progress);
    }

    /// Gives back the memory of the queued requests, and releases the reader.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.budget.receive.remove_whole(self.queued.take());
        self.wake_reader();
    }

    /// Whether the connection is shut in both directions.
    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    fn is_far_ahead(&self) -> bool {
        self.queued.get() >= READ_AHEAD.min(self.budget.receive.share())
    }
}

//! A connection without a socket, between the loop and a task on its thread. Requests and replies cross it as they
//! are, and the bytes that the task reads and writes for them count against the same budgets as a socket's.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use corelog_protocol::{ErrorCode, NodeId, Plane, Reply, Request, Revision, ServerError};
use corelog_runtime::Doorbell;

use super::tenant::Tenant;
use crate::net::{Holding, Progress, READ_AHEAD, STRIDE, Switchboard};

/// About what naming one partition takes in a frame.
const PART_BYTES: usize = 24;
/// A task may hold this much for a request however full the budget is, so that no heartbeat has to wait.
const SMALL_REQUEST: usize = 64 << 10;

/// The task's end. Dropping it closes the connection.
pub(crate) struct Line {
    shared: Rc<Shared>,
    tenant: Rc<Tenant>,
    holding: RefCell<Holding>,
}

/// The loop's end. Dropping it ends the connection.
pub(super) struct LineEnd(Rc<Shared>);

/// The answer to a call. The call goes ahead whether or not this is awaited.
pub(crate) struct Pending {
    shared: Rc<Shared>,
    id: u64,
}

/// Counts the bytes of a reply until it is dropped.
pub(crate) struct Held {
    shared: Rc<Shared>,
    bytes: usize,
}

/// Counts the bytes of a request until it is dropped.
pub(crate) struct HeldRequest {
    tenant: Rc<Tenant>,
    bytes: usize,
}

/// A call that the loop has not taken.
pub(super) struct Queued {
    pub id: u64,
    pub at: Option<NodeId>,
    pub request: Request,
    /// Its bytes without batches, and with them.
    pub control: usize,
    pub size: usize,
}

#[derive(Default)]
struct Slot {
    /// With the bytes of its batches.
    answer: Option<(Result<Reply, ServerError>, usize)>,
    waker: Option<Waker>,
}

struct Shared {
    key: u64,
    board: Rc<Switchboard<u64>>,
    listed: Cell<bool>,
    queue: RefCell<VecDeque<Queued>>,
    queued_bytes: Cell<usize>,
    slots: RefCell<BTreeMap<u64, Slot>>,
    last_id: Cell<u64>,
    seen: Cell<Revision>,
    /// The bytes of answers that have not been awaited.
    unclaimed: Cell<usize>,
    progress: Cell<Progress>,
    reader_bell: Doorbell,
    ended: RefCell<Option<ServerError>>,
    end_wakers: RefCell<Vec<Waker>>,
}

pub(super) fn pair(key: u64, tenant: &Rc<Tenant>) -> (Line, LineEnd) {
    let board = &tenant.board;
    let (listed, queue, queued_bytes, slots, last_id, seen) = Default::default();
    let (unclaimed, progress, reader_bell, ended, end_wakers) = Default::default();
    let shared = Rc::new(Shared {
        key,
        board: board.clone(),
        listed,
        queue,
        queued_bytes,
        slots,
        last_id,
        seen,
        unclaimed,
        progress,
        reader_bell,
        ended,
        end_wakers,
    });
    (
        Line { shared: shared.clone(), tenant: tenant.clone(), holding: RefCell::new(board.intake.holding()) },
        LineEnd(shared),
    )
}

pub(super) fn stopping() -> ServerError {
    ServerError::new(ErrorCode::Unavailable, "the node is stopping; connect to another")
}

impl Line {
    /// Queues a request at once. The loop takes them in this order.
    pub fn call(&self, request: Request) -> Pending {
        self.queue(None, request)
    }

    /// The same for a request of the partition plane, or a local one, that `node` is to serve.
    pub fn call_at(&self, node: NodeId, request: Request) -> Pending {
        self.queue(Some(node).filter(|_| request.operation().plane() != Plane::Metadata), request)
    }

    /// The latest revision that an answer has rested on.
    pub fn seen(&self) -> Revision {
        self.shared.seen.get()
    }

    /// Waits until the task may read from its socket, having `buffered` bytes of an unfinished frame, or until the
    /// line has ended.
    pub async fn may_read(&self, buffered: usize) {
        let shared = &self.shared;
        self.holding.borrow_mut().set_partial(buffered);
        shared.note(|progress| progress.mid_frame = false);
        while shared.ended.borrow().is_none()
            && (shared.is_far_ahead() || !self.holding.borrow_mut().may_read(&shared.reader_bell))
        {
            shared.reader_bell.wait().await;
        }
        shared.note(|progress| progress.mid_frame = buffered > 0);
    }

    /// Notes that bytes have arrived, and that `buffered` are left once the whole frames are cut off.
    pub fn has_read(&self, buffered: usize) {
        let before = self.holding.borrow_mut().set_partial(buffered);
        self.shared.note(|progress| {
            progress.mid_frame = false;
            progress.reads += 1;
            progress.strides += u64::from(buffered <= before || buffered / STRIDE > before / STRIDE);
        });
    }

    /// The memory that the task may take ahead of the bytes that arrive.
    pub fn allowance(&self) -> usize {
        self.shared.board.intake.share()
    }

    /// Counts what the task keeps of a request while it serves it. A large one waits for room.
    pub async fn hold_request(&self, bytes: usize) -> HeldRequest {
        let tenant = self.tenant.clone();
        poll_fn(|cx| {
            if bytes <= SMALL_REQUEST || !tenant.is_crowded() {
                return Poll::Ready(());
            }
            tenant.requests.waiting.borrow_mut().push(cx.waker().clone());
            Poll::Pending
        })
        .await;
        tenant.move_requesting(0, bytes);
        HeldRequest { tenant, bytes }
    }

    /// Counts an encoded reply until it has been written.
    pub fn hold_reply(&self, bytes: usize) -> Held {
        self.shared.note(|progress| progress.unsent += bytes);
        self.shared.board.move_unsent(0, bytes);
        Held { shared: self.shared.clone(), bytes }
    }

    /// Waits until the loop ends the connection, and tells why it has.
    pub async fn ended(&self) -> ServerError {
        poll_fn(|cx| {
            let Shared { ended, end_wakers, .. } = &*self.shared;
            if let Some(reason) = &*ended.borrow() {
                return Poll::Ready(reason.clone());
            }
            if !end_wakers.borrow().iter().any(|waker| waker.will_wake(cx.waker())) {
                end_wakers.borrow_mut().push(cx.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    fn queue(&self, at: Option<NodeId>, request: Request) -> Pending {
        let shared = self.shared.clone();
        shared.last_id.update(|id| id + 1);
        let id = shared.last_id.get();
        if shared.ended.borrow().is_none() {
            let (control, batches) = measure(&request);
            let size = control + batches;
            shared.queued_bytes.update(|bytes| bytes + size);
            shared.board.intake.add_whole(size);
            shared.queue.borrow_mut().push_back(Queued { id, at, request, control, size });
            shared.slots.borrow_mut().insert(id, Slot::default());
            shared.notify();
        }
        Pending { shared, id }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.shared.end(ServerError::new(ErrorCode::Unavailable, "the connection is closed; connect again"));
    }
}

impl Future for Pending {
    type Output = Result<Reply, ServerError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(slot) = self.shared.slots.borrow_mut().get_mut(&self.id) {
            if let Some((answer, bytes)) = slot.answer.take() {
                self.shared.claim(bytes);
                return Poll::Ready(answer);
            }
            slot.waker = Some(cx.waker().clone());
        }
        self.shared.ended.borrow().clone().map_or(Poll::Pending, |reason| Poll::Ready(Err(reason)))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let slot = self.shared.slots.borrow_mut().remove(&self.id);
        if let Some((_, bytes)) = slot.and_then(|slot| slot.answer) {
            self.shared.claim(bytes);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.shared
            .note(|progress| (progress.unsent, progress.writes) = (progress.unsent - self.bytes, progress.writes + 1));
        self.shared.board.move_unsent(self.bytes, 0);
        self.shared.reader_bell.ring();
    }
}

impl Drop for HeldRequest {
    fn drop(&mut self) {
        self.tenant.move_requesting(self.bytes, 0);
    }
}

impl LineEnd {
    /// Notes that the loop has taken this line off the switchboard.
    pub fn attend(&self) {
        self.0.listed.set(false);
    }

    /// Puts it on the switchboard again.
    pub fn relist(&self) {
        self.0.notify();
    }

    /// The operation and the size of the next call.
    pub fn peek(&self) -> Option<(u16, usize)> {
        self.0.queue.borrow().front().map(|queued| (queued.request.operation() as u16, queued.size))
    }

    /// The next call, and the revision that the line has seen.
    pub fn receive(&self) -> Option<(Queued, Revision)> {
        let (was_far_ahead, queued) = (self.0.is_far_ahead(), self.0.queue.borrow_mut().pop_front()?);
        self.0.queued_bytes.update(|bytes| bytes - queued.size);
        self.0.board.intake.remove_whole(queued.size);
        if was_far_ahead {
            self.0.reader_bell.ring();
        }
        Some((queued, self.0.seen.get()))
    }

    pub fn answer(&self, id: u64, result: Result<Reply, ServerError>, revision: Revision) {
        self.0.seen.update(|seen| seen.max(revision));
        let mut slots = self.0.slots.borrow_mut();
        let Some(slot) = slots.get_mut(&id).filter(|_| !self.is_closed()) else { return };
        let bytes = result.as_ref().map_or(0, fetched_bytes);
        self.0.unclaimed.update(|unclaimed| unclaimed + bytes);
        self.0.board.move_unsent(0, bytes);
        slot.answer = Some((result, bytes));
        slot.waker.take().into_iter().for_each(Waker::wake);
    }

    /// The bytes of replies that the task has not yet awaited, or not yet written.
    pub fn unsent(&self) -> usize {
        self.0.unclaimed.get() + self.progress().unsent
    }

    pub fn progress(&self) -> Progress {
        self.0.progress.get()
    }

    pub fn end(&self, reason: ServerError) {
        self.0.end(reason);
    }

    pub fn is_closed(&self) -> bool {
        self.0.ended.borrow().is_some()
    }
}

impl Drop for LineEnd {
    fn drop(&mut self) {
        self.0.end(stopping());
    }
}

impl Shared {
    /// A client that reads no replies is not listened to either.
    fn is_far_ahead(&self) -> bool {
        self.queued_bytes.get() >= READ_AHEAD.min(self.board.intake.share())
            || self.progress.get().unsent >= super::CONNECTION_BYTES
    }

    fn note(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.get();
        change(&mut progress);
        self.progress.set(progress);
    }

    fn claim(&self, bytes: usize) {
        self.unclaimed.update(|unclaimed| unclaimed - bytes);
        self.board.move_unsent(bytes, 0);
    }

    fn notify(&self) {
        if !self.listed.replace(true) {
            self.board.list(self.key);
        }
    }

    /// The first reason is the one that the task hears.
    fn end(&self, reason: ServerError) {
        self.ended.borrow_mut().get_or_insert(reason);
        self.queue.take();
        self.board.intake.remove_whole(self.queued_bytes.take());
        let waiting: Vec<_> = self.slots.borrow_mut().values_mut().filter_map(|slot| slot.waker.take()).collect();
        waiting.into_iter().chain(self.end_wakers.take()).for_each(Waker::wake);
        self.reader_bell.ring();
        self.notify();
    }
}

/// The bytes of a request's control body, and of its batches. Produces and fetches are not encoded to find out.
fn measure(request: &Request) -> (usize, usize) {
    match request {
        Request::Produce(produce) => {
            (produce.partitions.len() * PART_BYTES, produce.partitions.iter().map(|part| part.ask.len()).sum())
        }
        Request::Fetch(fetch) => (fetch.partitions.len() * PART_BYTES, 0),
        other => {
            let mut control = Vec::new();
            other.encode_control(&mut control);
            (control.len(), 0)
        }
    }
}

/// The bytes of the batches in a reply.
pub(super) fn fetched_bytes(reply: &Reply) -> usize {
    let Reply::Fetch(outcomes) = reply else { return 0 };
    outcomes.partitions.iter().flatten().flat_map(|fetched| &fetched.batches).map(|batch| batch.len()).sum()
}

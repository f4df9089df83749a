//! A connection without a socket, between the loop and a task on its thread. Requests and replies cross it as they
//! are, and the bytes that the task reads and writes for them count against the same budgets as a socket's.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use corelog_net::{FlowControl, ReceiveReservation, STRIDE};
use corelog_protocol::{ErrorCode, NodeId, Operation, Plane, Reply, Request, Revision, ServerError};

use super::CONNECTION_BYTES;
use super::tenant::Tenant;
use crate::auth::RateLimiter;

/// About what naming one partition takes in a frame.
const PART_BYTES: usize = 24;
/// A task may hold this much for a request however full the budget is, so that no heartbeat has to wait.
const SMALL_REQUEST: usize = 64 << 10;

/// The task's end. Dropping it closes the connection.
pub(crate) struct LocalConnection {
    /// The id of its permit.
    pub(super) id: u64,
    inner: Rc<Inner>,
    tenant: Rc<Tenant>,
    reservation: RefCell<ReceiveReservation>,
}

/// The loop's end. Dropping it ends the connection.
pub(super) struct LocalServerEnd(Rc<Inner>);

/// The answer to a call. The call goes ahead whether or not this is awaited.
pub(crate) struct PendingCall {
    inner: Rc<Inner>,
    id: u64,
}

/// Counts the bytes of a reply until it is dropped.
pub(crate) struct HeldReply {
    inner: Rc<Inner>,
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
    /// The request's bytes without its batches. `size` includes them.
    pub control: usize,
    pub size: usize,
}

#[derive(Default)]
struct ReplySlot {
    /// The answer, and the bytes of its batches.
    answer: Option<(Result<Reply, ServerError>, usize)>,
    waker: Option<Waker>,
}

struct Inner {
    flow: FlowControl<u64>,
    queue: RefCell<VecDeque<Queued>>,

    slots: RefCell<BTreeMap<u64, ReplySlot>>,
    last_id: Cell<u64>,
    seen: Cell<Revision>,
    /// The bytes of answers that have not been awaited.
    unclaimed: Cell<usize>,

    ended: RefCell<Option<ServerError>>,
    end_wakers: RefCell<Vec<Waker>>,
}

pub(super) fn pair(flow: FlowControl<u64>, id: u64, tenant: &Rc<Tenant>) -> (LocalConnection, LocalServerEnd) {
    let (queue, slots, last_id, seen, unclaimed, ended, end_wakers) = Default::default();
    let inner = Rc::new(Inner { flow, queue, slots, last_id, seen, unclaimed, ended, end_wakers });
    let reservation = RefCell::new(tenant.buffers.receive.reservation());
    (LocalConnection { id, inner: inner.clone(), tenant: tenant.clone(), reservation }, LocalServerEnd(inner))
}

pub(super) fn stopping() -> ServerError {
    ServerError::new(ErrorCode::Unavailable, "the node is stopping; connect to another")
}

impl LocalConnection {
    /// Queues a request at once. The loop takes them in this order.
    pub fn call(&self, request: Request) -> PendingCall {
        self.queue(None, request)
    }

    /// The same for a request of the partition plane, or a local one, that `node` is to serve.
    pub fn call_at(&self, node: NodeId, request: Request) -> PendingCall {
        self.queue(Some(node).filter(|_| request.operation().plane() != Plane::Metadata), request)
    }

    /// The latest revision that an answer has depended on.
    pub fn seen(&self) -> Revision {
        self.inner.seen.get()
    }

    /// The rate limit that an operation counts against, if the user has one.
    pub fn limiter(&self, operation: Operation) -> Option<&RateLimiter> {
        self.tenant.limiter(operation as u16)
    }

    /// Waits until the task may read from its socket, having `buffered` bytes of an unfinished frame, or until the
    /// connection has ended.
    pub async fn may_read(&self, buffered: usize) {
        let inner = &self.inner;
        self.reservation.borrow_mut().set_partial(buffered);
        inner.flow.note(|progress| progress.mid_frame = false);
        // Reading also pauses while the client leaves too many replies unread.
        let reads_replies = || inner.flow.progress().unsent < CONNECTION_BYTES;
        inner.flow.wait_to_read(|bell| reads_replies() && self.reservation.borrow_mut().may_read(bell)).await;
        inner.flow.note(|progress| progress.mid_frame = buffered > 0);
    }

    /// Notes that bytes have arrived, and that `buffered` are left once the whole frames are cut off.
    pub fn has_read(&self, buffered: usize) {
        let before = self.reservation.borrow_mut().set_partial(buffered);
        self.inner.flow.note(|progress| {
            progress.mid_frame = false;
            progress.reads += 1;
            progress.strides += u64::from(buffered <= before || buffered / STRIDE > before / STRIDE);
        });
    }

    /// The memory that the task may take ahead of the bytes that arrive.
    pub fn allowance(&self) -> usize {
        self.inner.flow.budget().receive.share()
    }

    /// Counts what the task keeps of a request while it serves it. A large one waits for room.
    pub async fn hold_request(&self, bytes: usize) -> HeldRequest {
        let tenant = self.tenant.clone();
        poll_fn(|cx| {
            if bytes <= SMALL_REQUEST || !tenant.is_congested() {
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
    pub fn hold_reply(&self, bytes: usize) -> HeldReply {
        self.inner.flow.set_unsent(self.inner.flow.progress().unsent + bytes);
        HeldReply { inner: self.inner.clone(), bytes }
    }

    /// Waits until the loop ends the connection, and tells why it has.
    pub async fn ended(&self) -> ServerError {
        poll_fn(|cx| {
            let Inner { ended, end_wakers, .. } = &*self.inner;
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

    fn queue(&self, at: Option<NodeId>, request: Request) -> PendingCall {
        let inner = self.inner.clone();
        inner.last_id.update(|id| id + 1);
        let id = inner.last_id.get();
        if inner.ended.borrow().is_none() {
            let (control, batches) = measure(&request);
            let size = control + batches;

            inner.queue.borrow_mut().push_back(Queued { id, at, request, control, size });
            inner.slots.borrow_mut().insert(id, ReplySlot::default());
            inner.flow.enqueue(size);
        }
        PendingCall { inner, id }
    }
}

impl Drop for LocalConnection {
    fn drop(&mut self) {
        self.inner.end(ServerError::new(ErrorCode::Unavailable, "the connection is closed; connect again"));
    }
}

impl Future for PendingCall {
    type Output = Result<Reply, ServerError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(slot) = self.inner.slots.borrow_mut().get_mut(&self.id) {
            if let Some((answer, bytes)) = slot.answer.take() {
                self.inner.claim(bytes);
                return Poll::Ready(answer);
            }
            slot.waker = Some(cx.waker().clone());
        }
        self.inner.ended.borrow().clone().map_or(Poll::Pending, |reason| Poll::Ready(Err(reason)))
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        let slot = self.inner.slots.borrow_mut().remove(&self.id);
        if let Some((_, bytes)) = slot.and_then(|slot| slot.answer) {
            self.inner.claim(bytes);
        }
    }
}

impl Drop for HeldReply {
    fn drop(&mut self) {
        let flow = &self.inner.flow;
        flow.set_unsent(flow.progress().unsent - self.bytes);
        flow.note(|progress| progress.writes += 1);
        flow.wake_reader();
    }
}

impl Drop for HeldRequest {
    fn drop(&mut self) {
        self.tenant.move_requesting(self.bytes, 0);
    }
}

impl LocalServerEnd {
    pub fn flow(&self) -> &FlowControl<u64> {
        &self.0.flow
    }

    /// The operation and the size of the next call.
    pub fn peek(&self) -> Option<(u16, usize)> {
        self.0.queue.borrow().front().map(|queued| (queued.request.operation() as u16, queued.size))
    }

    /// The next call, and the revision that the connection has seen.
    pub fn receive(&self) -> Option<(Queued, Revision)> {
        let queued = self.0.queue.borrow_mut().pop_front()?;
        self.0.flow.dequeue(queued.size);
        Some((queued, self.0.seen.get()))
    }

    pub fn answer(&self, id: u64, result: Result<Reply, ServerError>, revision: Revision) {
        self.0.seen.update(|seen| seen.max(revision));
        let mut slots = self.0.slots.borrow_mut();
        let Some(slot) = slots.get_mut(&id).filter(|_| !self.flow().is_closed()) else { return };
        let bytes = result.as_ref().map_or(0, fetched_bytes);
        self.0.unclaimed.update(|unclaimed| unclaimed + bytes);
        self.0.flow.budget().move_unsent(0, bytes);
        slot.answer = Some((result, bytes));
        slot.waker.take().into_iter().for_each(Waker::wake);
    }

    /// The bytes of replies that the task has not yet awaited, or not yet written.
    pub fn unsent(&self) -> usize {
        self.0.unclaimed.get() + self.flow().progress().unsent
    }

    pub fn end(&self, reason: ServerError) {
        self.0.end(reason);
    }
}

impl Drop for LocalServerEnd {
    fn drop(&mut self) {
        self.0.end(stopping());
    }
}

impl Inner {
    fn claim(&self, bytes: usize) {
        self.unclaimed.update(|unclaimed| unclaimed - bytes);
        self.flow.budget().move_unsent(bytes, 0);
    }

    /// The first reason is the one that the task hears.
    fn end(&self, reason: ServerError) {
        self.ended.borrow_mut().get_or_insert(reason);
        self.queue.take();
        self.flow.close();
        let waiting: Vec<_> = self.slots.borrow_mut().values_mut().filter_map(|slot| slot.waker.take()).collect();
        waiting.into_iter().chain(self.end_wakers.take()).for_each(Waker::wake);
        self.flow.mark_ready();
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
    match reply {
        Reply::Fetch(all) => all.partitions.iter().flatten().flat_map(|it| &it.batches).map(|batch| batch.len()).sum(),
        Reply::Get(all) => all.partitions.iter().flatten().map(|latest| latest.size()).sum(),
        _ => 0,
    }
}

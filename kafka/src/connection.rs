//! The requests of one connection, served in their order.
//!
//! As in Kafka, a request starts only when those before it are answered. Produces alone overlap: they reach the
//! node in their order, and their replies leave in it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Poll, Waker};
use std::time::Duration;

use corelog_protocol::limits;
use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture, MaybeDone, maybe_done, poll_immediate, select};
use kafka_protocol::messages::ApiKey;

use crate::codec::ResponseFrame;
use crate::request::Request;
use crate::{ConnectionError, Context, Frames, Reauthentication, Session, Socket};

/// What the unanswered produces may weigh, about a thousand of them. The host bounds the bytes of their batches.
const OVERLAP_BYTES: usize = 2 << 20;
/// How long a request that waits is still served after the client has closed its side.
const LINGER: Duration = Duration::from_secs(1);
/// How long after its session a request is still served. It may have been sent in time, and waited behind a fetch.
const LATE: Duration = Duration::from_secs(1);

/// A request that has started. Its memory stays counted until its reply is written, since that takes its place.
struct InFlight<'a, H> {
    answer: MaybeDone<LocalBoxFuture<'a, Result<ResponseFrame, ConnectionError>>>,
    weight: usize,
    _held: H,
}

/// What the reading and the writing half share. They are one task, and one of them waits here at a time.
struct Pipeline<'a, H> {
    in_flight: RefCell<VecDeque<InFlight<'a, H>>>,
    /// The weight of the requests that have started and whose replies are not yet written.
    open: Cell<usize>,
    /// Whether the latest of them is a produce.
    overlaps: Cell<bool>,
    /// Whether the last request has started.
    ended: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

/// Serves requests until the client leaves, does what its connection must be closed for, or begins to log in again.
pub async fn serve_connection(
    socket: &impl Socket,
    frames: &mut Frames,
    cx: &Context,
    session: &Session,
) -> Result<Option<Reauthentication>, ConnectionError> {
    let (in_flight, open, overlaps, ended, waiter) = Default::default();
    let pipeline = Pipeline { in_flight, open, overlaps, ended, waiter };
    let fault = Cell::new(Ok(None));
    let reading = pin!(async {
        fault.set(pipeline.read(socket, frames, cx, session).await);
        pipeline.ended.set(true);
        pipeline.wake();
        // A producer that wants no acknowledgement may leave at once, and its batches must still be stored.
        if pipeline.overlaps.get() { pending().await } else { cx.sleep(LINGER).await }
    });
    match select(reading, pin!(pipeline.write(socket))).await {
        Either::Right((Err(fault), _)) => Err(fault),
        _ => fault.replace(Ok(None)),
    }
}

impl<'a, H> Pipeline<'a, H> {
    async fn read(
        &self,
        socket: &impl Socket<Held = H>,
        frames: &mut Frames,
        cx: &'a Context,
        session: &Session,
    ) -> Result<Option<Reauthentication>, ConnectionError> {
        while let Some(frame) = frames.next(socket, limits::FRAME_BYTES).await? {
            let request = Request::read(frame)?;
            frames.library = request.library().or(frames.library);
            cx.library.set(frames.library);
            if let Some(expires) = session.expires() {
                if request.api.key == ApiKey::SaslHandshake {
                    self.until(|| self.open.get() == 0).await;
                    return Ok(Some(Reauthentication(request)));
                } else if cx.now() >= expires + LATE {
                    return Err(ConnectionError::SessionExpired);
                }
            }
            let (weight, overlaps) = (request.weight, request.is_produce() && self.overlaps.get());
            self.until(|| self.open.get() == 0 || (overlaps && self.open.get() + weight <= OVERLAP_BYTES)).await;
            if self.open.get() > 0 {
                // A small request never waits for memory, but a long run of them must.
                drop(socket.hold(self.open.get()).await);
            }
            let _held = socket.hold(weight).await;
            self.overlaps.set(request.is_produce());
            session.owes_reply.set(request.api.key == ApiKey::AlterUserScramCredentials);
            let mut answer = maybe_done(request.answer(cx).boxed_local());
            // This queues a produce's batches, whatever the replies before it wait for.
            poll_immediate(&mut answer).await;
            self.in_flight.borrow_mut().push_back(InFlight { answer, weight, _held });
            self.open.set(self.open.get() + weight);
            self.wake();
            if session.owes_reply() {
                self.until(|| self.open.get() == 0).await;
                session.owes_reply.set(false);
                yield_now().await;
            }
        }
        Ok(None)
    }

    async fn write(&self, socket: &impl Socket) -> Result<(), ConnectionError> {
        loop {
            self.until(|| self.open.get() > 0 || self.ended.get()).await;
            if self.open.get() == 0 {
                return Ok(());
            }
            let (mut chunks, mut answered, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
            poll_fn(|task| {
                let mut in_flight = self.in_flight.borrow_mut();
                while outcome.is_ok()
                    && let Some(mut answer) = in_flight.front_mut().map(|job| Pin::new(&mut job.answer))
                    && answer.as_mut().poll(task).is_ready()
                {
                    outcome = answer.take_output().expect("it has just ended").map(|output| output.send(&mut chunks));
                    answered.extend(in_flight.pop_front());
                }
                if answered.is_empty() { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
            if (!chunks.is_empty() && !socket.write(chunks).await) || outcome.is_err() {
                return outcome;
            }
            self.open.set(self.open.get() - answered.into_iter().map(|job| job.weight).sum::<usize>());
            self.wake();
        }
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        poll_fn(|task| {
            if condition() {
                return Poll::Ready(());
            }
            self.waiter.set(Some(task.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    fn wake(&self) {
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }
}

/// Returns to the host once.
async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|task| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

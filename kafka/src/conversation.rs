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
use futures_util::future::{Either, LocalBoxFuture, MaybeDone, maybe_done, poll_immediate, select};

use crate::codec::Output;
use crate::question::Question;
use crate::{Context, Fault, Frames, Socket};

/// The produces that may be unanswered. The host bounds their bytes.
const OVERLAP: usize = 1024;
/// How long a request that waits is still served after the client has closed its side.
const LINGER: Duration = Duration::from_secs(1);

type Job<'a> = MaybeDone<LocalBoxFuture<'a, Result<Output, Fault>>>;

/// What the reading and the writing half share. They are one task, and one of them waits here at a time.
#[derive(Default)]
struct Pipeline<'a> {
    jobs: RefCell<VecDeque<Job<'a>>>,
    /// The requests that have started and whose replies are not yet written.
    open: Cell<usize>,
    /// Whether the latest of them is a produce.
    overlaps: Cell<bool>,
    /// Whether the last request has started.
    ended: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

/// Serves requests until the client leaves, or does what its connection must be closed for.
pub async fn converse(socket: &impl Socket, mut frames: Frames, cx: &Context) -> Result<(), Fault> {
    let pipeline = Pipeline::default();
    let fault = Cell::new(Ok(()));
    let reading = pin!(async {
        fault.set(pipeline.read(socket, &mut frames, cx).await);
        pipeline.ended.set(true);
        pipeline.wake();
        // A producer that wants no acknowledgement may leave at once, and its batches must still be stored.
        if pipeline.overlaps.get() { pending().await } else { cx.sleep(LINGER).await }
    });
    match select(reading, pin!(pipeline.write(socket))).await {
        Either::Right((Err(fault), _)) => Err(fault),
        _ => fault.replace(Ok(())),
    }
}

impl<'a> Pipeline<'a> {
    async fn read<S>(&self, socket: &'a S, frames: &mut Frames, cx: &'a Context) -> Result<(), Fault>
    where
        S: Socket<Held: 'a>,
    {
        while let Some(frame) = frames.next(socket, limits::FRAME_BYTES).await? {
            let question = Question::read(frame)?;
            let window = if question.is_produce() && self.overlaps.get() { OVERLAP } else { 1 };
            self.until(|| self.open.get() < window).await;
            let held = socket.hold(question.weight()).await;
            self.overlaps.set(question.is_produce());
            let mut job: Job = maybe_done(Box::pin(async move {
                let _held = held;
                question.answer(cx).await
            }));
            // This queues a produce's batches, whatever the replies before it wait for.
            poll_immediate(&mut job).await;
            self.jobs.borrow_mut().push_back(job);
            self.open.set(self.open.get() + 1);
            self.wake();
        }
        Ok(())
    }

    async fn write(&self, socket: &impl Socket) -> Result<(), Fault> {
        loop {
            self.until(|| self.open.get() > 0 || self.ended.get()).await;
            if self.open.get() == 0 {
                return Ok(());
            }
            let (mut chunks, mut answered, mut outcome) = (Vec::new(), 0, Ok(()));
            poll_fn(|task| {
                let mut jobs = self.jobs.borrow_mut();
                while outcome.is_ok()
                    && let Some(mut job) = jobs.front_mut().map(Pin::new)
                    && job.as_mut().poll(task).is_ready()
                {
                    outcome = job.take_output().expect("it has just ended").map(|output| output.send(&mut chunks));
                    jobs.pop_front();
                    answered += 1;
                }
                if answered > 0 { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
            if (!chunks.is_empty() && !socket.write(chunks).await) || outcome.is_err() {
                return outcome;
            }
            self.open.set(self.open.get() - answered);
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

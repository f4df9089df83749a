//! Runs all tasks of a thread inside a single task of the library.
//!
//! monoio attends to timers and to wake-ups from other threads only when no task is runnable, which on a busy shard
//! is never. It also lets a waker drop a task's future on another thread. glommio makes a busy thread's timers and I/O
//! wait for its next preemption. So each gets one task, which is this loop.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::library::Library;
use crate::tasks::{Runnable, Tasks};
use crate::timers::Timers;

/// The most polls between two looks at I/O and timers.
const POLLS_PER_ROUND: usize = 256;

/// Keeps a far deadline within the range of a library's timer.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) fn now() -> Duration {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed()
}

/// A guard held by each operation that the kernel or a helper thread works on. The runtime outlives all guards.
#[derive(Clone, Default)]
pub(super) struct InFlight(Arc<()>);

#[derive(Default)]
pub(super) struct Scheduler {
    pub tasks: Tasks<()>,
    pub timers: Timers,
    pub in_flight: InFlight,
    submissions: Cell<u64>,
    yielded: RefCell<Vec<Waker>>,
}

impl Scheduler {
    /// Ends once `wait` has ended and the thread has entered the kernel since the call.
    pub async fn yield_during(&self, wait: impl Future<Output = ()>) {
        let before = self.submissions.get();
        wait.await;
        poll_fn(|cx| {
            if self.submissions.get() != before {
                return Poll::Ready(());
            }
            self.yielded.borrow_mut().push(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Runs until `main` ends or any task panics. Then it drops all tasks and waits for what they left in flight.
    pub async fn run<L: Library, T>(&self, main: impl Future<Output = T>) -> thread::Result<T> {
        let outcome = self.serve::<L, T>(main).await;
        self.tasks.cancel(|()| true);
        L::submit().await;
        while Arc::strong_count(&self.in_flight.0) > 1 {
            L::sleep(Duration::from_millis(1)).await;
        }
        // Files that those operations kept open are closed through the ring.
        L::submit().await;
        outcome
    }

    async fn serve<L: Library, T>(&self, main: impl Future<Output = T>) -> thread::Result<T> {
        let mut main = pin!(main);
        let waker = self.tasks.main_waker();
        waker.wake_by_ref();
        loop {
            if let Poll::Ready(output) = catch_unwind(AssertUnwindSafe(|| self.round(main.as_mut(), &waker)))? {
                return Ok(output);
            }
            let busy = !self.yielded.borrow().is_empty() || !self.park::<L>().await;
            if busy {
                L::submit().await;
            }
            // Going to sleep submits too. Another thread may forestall it, and then the next round does.
            self.submissions.set(self.submissions.get() + 1);
            self.timers.fire(now());
            // Last, so that a task that yielded finds the work of those that I/O and timers woke.
            self.yielded.borrow_mut().drain(..).for_each(Waker::wake);
        }
    }

    fn round<T>(&self, mut main: Pin<&mut impl Future<Output = T>>, main_waker: &Waker) -> Poll<T> {
        for turn in std::iter::from_fn(|| self.tasks.next()).take(POLLS_PER_ROUND) {
            match turn {
                Runnable::Task { index, waker, .. } => self.tasks.poll(index, &waker),
                Runnable::Main => {
                    if let ready @ Poll::Ready(_) = main.as_mut().poll(&mut Context::from_waker(main_waker)) {
                        return ready;
                    }
                }
            }
        }
        Poll::Pending
    }

    /// Blocks the thread until a task is woken or a timer is due. False if one already is.
    async fn park<L: Library>(&self) -> bool {
        let timeout = self.timers.earliest().map(|deadline| deadline.saturating_sub(now()).min(LONGEST_SLEEP));
        if timeout == Some(Duration::ZERO) {
            return false;
        }
        let mut alarm = pin!(timeout.map(L::sleep));
        let mut parked = false;
        poll_fn(|cx| {
            if parked || alarm.as_mut().as_pin_mut().is_some_and(|alarm| alarm.poll(cx).is_ready()) {
                return Poll::Ready(());
            }
            parked = self.tasks.try_sleep(cx.waker());
            if parked { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        self.tasks.stop_sleeping();
        parked
    }
}

/// Goes to the back of the queue. A socket that is always ready would otherwise keep the thread to one task.
pub(super) async fn requeue() {
    let mut queued = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut queued, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

//! Waking a task, from its own thread or another.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use atomic_waker::AtomicWaker;

use crate::Io;

/// Tells one waiting task that there is work. Clones share the bell, and many rings count as one.
///
/// Whatever was done before a ring is visible to the waiter that it releases.
#[derive(Clone, Debug, Default)]
pub struct Doorbell(Arc<Bell>);

#[derive(Debug, Default)]
struct Bell {
    rung: AtomicBool,
    waiter: AtomicWaker,
}

impl Doorbell {
    /// A bell that has not been rung.
    pub fn new() -> Self {
        Self::default()
    }

    /// Rings the bell. Any thread may, also after the waiter's runtime has ended.
    pub fn ring(&self) {
        // A plain load could see a ring that the waiter is just clearing, before the caller's work is visible to it.
        if !self.0.rung.swap(true, Ordering::AcqRel) {
            self.0.waiter.wake();
        }
    }

    /// Waits for a ring and clears it. One task at a time may wait. Safe to cancel.
    ///
    /// It does not yield if the bell is already rung, so a busy loop calls [`Doorbell::rest_until`].
    pub async fn wait(&self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    /// Like [`Doorbell::wait`], but also returns when [`Io::now`] reaches `deadline`.
    pub async fn wait_until<I: Io>(&self, io: &I, deadline: Duration) {
        let mut sleep = pin!(io.sleep_until(deadline));
        poll_fn(|cx| if self.poll(cx).is_ready() { Poll::Ready(()) } else { sleep.as_mut().poll(cx) }).await;
    }

    /// Ends a round of a loop: [`Io::yield_now`] and [`Doorbell::wait_until`] in one, at less cost.
    pub async fn rest_until<I: Io>(&self, io: &I, deadline: Duration) {
        if self.0.rung.load(Ordering::Relaxed) || io.now() >= deadline {
            // In this order, so that the rings of the tasks that run meanwhile are cleared too.
            io.yield_now().await;
            self.wait_until(io, deadline).await;
        } else {
            io.yield_during(self.wait_until(io, deadline)).await;
        }
    }

    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.0.rung.swap(false, Ordering::AcqRel) {
            return Poll::Ready(());
        }
        self.0.waiter.register(cx.waker());
        if self.0.rung.swap(false, Ordering::AcqRel) { Poll::Ready(()) } else { Poll::Pending }
    }
}

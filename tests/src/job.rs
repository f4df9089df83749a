//! Futures in virtual time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use corelog_runtime::Io;
use corelog_runtime::sim::SimIo;

use crate::trace;

/// A task in the background. Dropping it does not cancel the task.
pub struct Job<T>(Rc<RefCell<Option<T>>>);

impl<T: 'static> Job<T> {
    pub(crate) fn spawn(io: &SimIo, label: Rc<str>, task: impl Future<Output = T> + 'static) -> Self {
        let output = Rc::new(RefCell::new(None));
        let slot = output.clone();
        io.spawn(trace::labelled(label, async move { drop(slot.replace(Some(task.await))) }));
        Self(output)
    }

    /// Whether the task has returned. One whose host was killed never does.
    pub fn is_done(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub(crate) fn into_output(self) -> Option<T> {
        self.0.take()
    }
}

/// Waits for `duration` of virtual time.
pub async fn sleep(io: &SimIo, duration: Duration) {
    io.sleep_until(io.now() + duration).await;
}

/// The output of `future`, or `None` if `limit` passes first.
pub async fn within<T>(io: &SimIo, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    until(io.sleep_until(io.now() + limit), future).await
}

/// The output of `future`, or `None` if `end` comes first.
pub(crate) async fn until<T>(end: impl Future<Output = ()>, future: impl Future<Output = T>) -> Option<T> {
    let (mut end, mut future) = (pin!(end), pin!(future));
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => end.as_mut().poll(cx).map(|()| None),
    })
    .await
}

/// Short for [`Duration::from_secs`].
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Short for [`Duration::from_millis`].
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

//! The sleeping tasks of one thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

/// A deadline, and a number that orders equal ones.
type Key = (Duration, u64);

#[derive(Default)]
pub(crate) struct Timers {
    waiting: RefCell<BTreeMap<Key, Waker>>,
    issued: Cell<u64>,
}

impl Timers {
    pub(crate) async fn sleep_until(&self, deadline: Duration, now: impl Fn() -> Duration) {
        let entry = Entry { timers: self, key: (deadline, self.issued.replace(self.issued.get() + 1)) };
        poll_fn(|cx| {
            if now() >= deadline {
                return Poll::Ready(());
            }
            self.waiting.borrow_mut().insert(entry.key, cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub(crate) fn earliest(&self) -> Option<Duration> {
        self.waiting.borrow().first_key_value().map(|(key, _)| key.0)
    }

    /// Wakes the tasks whose deadline has come.
    pub(crate) fn fire(&self, now: Duration) {
        let mut waiting = self.waiting.borrow_mut();
        while let Some(entry) = waiting.first_entry().filter(|entry| entry.key().0 <= now) {
            entry.remove().wake();
        }
    }
}

/// Withdraws a cancelled sleep, so that a loop that keeps moving its deadline leaves nothing behind.
struct Entry<'a> {
    timers: &'a Timers,
    key: Key,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.timers.waiting.borrow_mut().remove(&self.key);
    }
}

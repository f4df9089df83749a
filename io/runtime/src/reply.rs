//! One value, handed to the task that waits for it.

use std::sync::mpsc::{SyncSender, sync_channel};

use crate::Doorbell;

/// The sending side. Dropping it also releases the waiter.
pub(crate) struct Reply<T> {
    value: SyncSender<T>,
    done: Doorbell,
}

/// A reply and the future of its value, which is `None` if the reply is dropped unsent.
pub(crate) fn reply<T>() -> (Reply<T>, impl Future<Output = Option<T>>) {
    let (value, received) = sync_channel(1);
    let done = Doorbell::new();
    (Reply { value, done: done.clone() }, async move {
        done.wait().await;
        received.try_recv().ok()
    })
}

impl<T> Reply<T> {
    pub(crate) fn send(self, value: T) {
        // A waiter that was cancelled wants no answer.
        let _ = self.value.send(value);
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        self.done.ring();
    }
}

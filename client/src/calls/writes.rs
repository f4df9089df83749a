//! The numbers of a client's metadata writes.

use std::collections::BTreeSet;
use std::sync::Mutex;

use corelog_protocol::ClientId;
use corelog_protocol::messages::WriteId;
use tokio::sync::Notify;

use crate::engine::lock;

/// How far numbers may run ahead of the oldest open write. The cluster remembers twice as many answers.
const WINDOW: u64 = 64;

pub(crate) struct Writes {
    client: ClientId,
    numbers: Mutex<Numbers>,
    finished: Notify,
}

#[derive(Default)]
struct Numbers {
    last: u64,
    open: BTreeSet<u64>,
}

/// A write that may still be retried.
pub(crate) struct OpenWrite<'a> {
    writes: &'a Writes,
    pub id: WriteId,
}

impl Writes {
    pub fn new(client: ClientId) -> Self {
        Self { client, numbers: Mutex::default(), finished: Notify::new() }
    }

    pub async fn open(&self) -> OpenWrite<'_> {
        loop {
            let finished = self.finished.notified();
            if let Some(number) = self.take_number() {
                return OpenWrite { writes: self, id: WriteId { client: self.client, number } };
            }
            finished.await;
        }
    }

    fn take_number(&self) -> Option<u64> {
        let mut numbers = lock(&self.numbers);
        let number = numbers.last + 1;
        if numbers.open.first().is_some_and(|oldest| number - oldest >= WINDOW) {
            return None;
        }
        numbers.last = number;
        numbers.open.insert(number);
        Some(number)
    }
}

impl Drop for OpenWrite<'_> {
    fn drop(&mut self) {
        lock(&self.writes.numbers).open.remove(&self.id.number);
        self.writes.finished.notify_waiters();
    }
}

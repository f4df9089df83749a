//! Throttling single shards of a node.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use corelog_runtime::Io;
use corelog_runtime::sim::{SimIo, Throttle};

/// The cores of one machine, by the shard that runs on each.
#[derive(Default)]
pub(super) struct Cores {
    throttles: RefCell<BTreeMap<u16, Throttle>>,
}

impl Cores {
    pub fn throttle(&self, shard: u16, throttle: Throttle) {
        self.throttles.borrow_mut().insert(shard, throttle);
    }

    /// Runs a shard's loop whenever its core does. The tasks that it spawns are not held back.
    pub async fn run<T>(&self, shard: u16, io: &SimIo, task: impl Future<Output = T>) -> T {
        let stopped_until = || self.throttles.borrow().get(&shard).and_then(|it| it.stopped_until(io.now()));
        let mut task = pin!(task);
        loop {
            let turn = poll_fn(|cx| match stopped_until() {
                Some(time) => Poll::Ready(Err(time)),
                None => task.as_mut().poll(cx).map(Ok),
            });
            match turn.await {
                Ok(output) => return output,
                Err(time) => io.sleep_until(time).await,
            }
        }
    }
}

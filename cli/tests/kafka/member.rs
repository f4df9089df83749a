//! A member of a group that reads numbered records on a thread of its own, as an application would.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext, Message};

#[derive(Default)]
struct Observed {
    numbers: Mutex<Vec<u64>>,
    held: Mutex<BTreeSet<(String, i32)>>,
    revoked: Mutex<usize>,
    stopped: AtomicBool,
}

impl ClientContext for Observed {}

impl ConsumerContext for Observed {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let (Rebalance::Assign(list) | Rebalance::Revoke(list)) = rebalance else { return };
        let mut held = self.held.lock().unwrap();
        for partition in list.elements().iter().map(|element| (element.topic().to_owned(), element.partition())) {
            match rebalance {
                Rebalance::Assign(_) => drop(held.insert(partition)),
                _ => *self.revoked.lock().unwrap() += usize::from(held.remove(&partition)),
            }
        }
    }
}

/// It commits as librdkafka does by default, and leaves when it is dropped.
pub struct Member {
    consumer: Arc<BaseConsumer<Observed>>,
    thread: Option<JoinHandle<()>>,
}

impl Member {
    pub fn join(config: &ClientConfig, topics: &[&str]) -> Self {
        let consumer: Arc<BaseConsumer<Observed>> = Arc::new(config.create_with_context(Observed::default()).unwrap());
        consumer.subscribe(topics).unwrap();
        let polled = consumer.clone();
        let thread = thread::spawn(move || {
            while !polled.context().stopped.load(Ordering::Relaxed) {
                match polled.poll(Duration::from_millis(20)) {
                    Some(Ok(message)) => {
                        let number = message.payload_view::<str>().unwrap().unwrap().parse().unwrap();
                        polled.context().numbers.lock().unwrap().push(number);
                    }
                    // Such as a broker that is down. One that lasts keeps the test from getting its records.
                    Some(Err(error)) => eprintln!("a member was shown: {error}"),
                    None => {}
                }
            }
        });
        Self { consumer, thread: Some(thread) }
    }

    pub fn subscribe(&self, topics: &[&str]) {
        self.consumer.subscribe(topics).unwrap();
    }

    /// What it has read so far.
    pub fn numbers(&self) -> Vec<u64> {
        self.consumer.context().numbers.lock().unwrap().clone()
    }

    pub fn held(&self) -> BTreeSet<(String, i32)> {
        assert_eq!(self.consumer.client().fatal_error(), None);
        self.consumer.context().held.lock().unwrap().clone()
    }

    /// How many partitions it has had to give up.
    pub fn revoked(&self) -> usize {
        *self.consumer.context().revoked.lock().unwrap()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.consumer.context().stopped.store(true, Ordering::Relaxed);
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "a member's thread has failed");
    }
}

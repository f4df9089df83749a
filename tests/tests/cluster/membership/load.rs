//! A producer and a consumer that run through a story, and a check of every record.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use corelog_client::{ConsumerOptions, Message, ProducerOptions, Record};
use corelog_runtime::Io;
use corelog_tests::{Job, World, sleep};

use super::fixture::TOPIC;

const PAUSE: Duration = Duration::from_millis(100);

/// A partition, an offset and a value.
type Stored = (u32, u64, Vec<u8>);

/// Each partition gets one record at a time. Any error of the producer or the consumer fails the test.
pub struct Load {
    stop: Rc<Cell<bool>>,
    lanes: Vec<Job<Vec<Stored>>>,
    consumed: Rc<RefCell<Vec<Stored>>>,
    longest_wait: Rc<Cell<Duration>>,
}

fn stored(message: Message) -> Stored {
    (message.partition, message.offset, message.value.unwrap().to_vec())
}

impl Load {
    /// The topic must be empty.
    pub fn start(world: &World) -> Self {
        let mut load =
            Self { stop: Rc::default(), lanes: Vec::new(), consumed: Rc::default(), longest_wait: Rc::default() };
        let producer = world.run(world.client().producer(TOPIC, ProducerOptions::default())).unwrap();
        for partition in 0..producer.partitions() {
            let (producer, stop, longest, io) =
                (producer.clone(), load.stop.clone(), load.longest_wait.clone(), world.io());
            load.lanes.push(world.spawn(async move {
                let mut acknowledged = Vec::new();
                while !stop.get() {
                    let (value, sent) = (format!("{partition}-{}", acknowledged.len()), io.now());
                    let delivery = producer.send(Record::new(value.clone()).partition(partition)).await.unwrap();
                    acknowledged.push((partition, delivery.await.unwrap().offset, value.into_bytes()));
                    longest.set(longest.get().max(io.now() - sent));
                    sleep(&io, PAUSE).await;
                }
                acknowledged
            }));
        }
        let mut consumer = world.run(world.client().consumer("billing", &[TOPIC], ConsumerOptions::default())).unwrap();
        let consumed = load.consumed.clone();
        world.spawn(async move {
            while let Some(message) = consumer.recv().await.unwrap() {
                consumed.borrow_mut().push(stored(message));
            }
        });
        load
    }

    /// The longest that a record has waited for its acknowledgement, in virtual time.
    pub fn longest_wait(&self) -> Duration {
        self.longest_wait.get()
    }

    /// Stops, and finds that the topic holds, and the consumer got, exactly what was acknowledged.
    #[track_caller]
    pub fn check(self, world: &World) {
        world.run_for(3 * PAUSE);
        self.stop.set(true);
        let lanes = self.lanes.len();
        let acknowledged: Vec<_> = self.lanes.into_iter().flat_map(|lane| world.join(lane)).collect();
        assert!(acknowledged.len() > 2 * lanes, "there was hardly any load");
        assert!(world.read_all(TOPIC).into_iter().map(stored).eq(acknowledged.iter().cloned()));
        world.run_until(|| self.consumed.borrow().len() >= acknowledged.len());
        let mut consumed = self.consumed.take();
        consumed.sort_by_key(|(partition, ..)| *partition);
        assert!(consumed == acknowledged);
    }
}

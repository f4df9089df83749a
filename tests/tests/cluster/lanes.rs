//! Producers that run through faults, and remember what was acknowledged.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use corelog_client::{Message, Producer, Record};
use corelog_runtime::Io;
use corelog_tests::{Job, World, sleep};

/// A partition, an offset and a value.
pub type Stored = (u32, u64, Vec<u8>);

pub fn stored(message: Message) -> Stored {
    (message.partition, message.offset, message.value.unwrap().to_vec())
}

/// Each lane sends one record at a time to one partition. Any error fails the test.
#[derive(Default)]
pub struct Lanes {
    stop: Rc<Cell<bool>>,
    jobs: Vec<Job<Vec<Stored>>>,
    /// The longest that a record has waited for its acknowledgement, in virtual time.
    pub longest_wait: Rc<Cell<Duration>>,
}

impl Lanes {
    pub fn start(world: &World, producer: &Producer, count: u32, pause: Duration) -> Self {
        let mut lanes = Self::default();
        for lane in 0..count {
            let (producer, io) = (producer.clone(), world.io());
            let (stop, longest) = (lanes.stop.clone(), lanes.longest_wait.clone());
            lanes.jobs.push(world.spawn(async move {
                let (partition, mut acknowledged) = (lane % producer.partitions(), Vec::new());
                while !stop.get() {
                    let (value, sent) = (format!("load-{lane}-{}", acknowledged.len()), io.now());
                    let delivery = producer.send(Record::new(value.clone()).partition(partition)).await.unwrap();
                    acknowledged.push((partition, delivery.await.unwrap().offset, value.into_bytes()));
                    longest.set(longest.get().max(io.now() - sent));
                    sleep(&io, pause).await;
                }
                acknowledged
            }));
        }
        lanes
    }

    /// Stops, and returns what was acknowledged, lane by lane.
    #[track_caller]
    pub fn finish(self, world: &World) -> Vec<Stored> {
        self.stop.set(true);
        let count = self.jobs.len();
        let acknowledged: Vec<_> = self.jobs.into_iter().flat_map(|job| world.join(job)).collect();
        assert!(acknowledged.len() > 2 * count, "there was hardly any load");
        acknowledged
    }
}

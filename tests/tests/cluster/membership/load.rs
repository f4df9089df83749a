//! A producer and a consumer that run through a story, and a check of every record.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use corelog_client::ConsumerOptions;
use corelog_tests::World;

use super::fixture::TOPIC;
use crate::lanes::{Lanes, Stored, stored};

const PAUSE: Duration = Duration::from_millis(100);

/// Each partition gets one record at a time. Any error of the producer or the consumer fails the test.
pub struct Load {
    pub lanes: Lanes,
    consumed: Rc<RefCell<Vec<Stored>>>,
}

impl Load {
    /// The topic must be empty.
    pub fn start(world: &World) -> Self {
        let producer = world.producer(TOPIC);
        let load =
            Self { lanes: Lanes::start(world, &producer, producer.partitions(), PAUSE), consumed: Rc::default() };
        let mut consumer = world.ok(world.client().consumer("billing", &[TOPIC], ConsumerOptions::default()));
        let consumed = load.consumed.clone();
        world.spawn(async move {
            while let Some(message) = consumer.recv().await.unwrap() {
                consumed.borrow_mut().push(stored(message));
            }
        });
        load
    }

    /// Stops, and finds that the topic holds, and the consumer got, exactly what was acknowledged.
    #[track_caller]
    pub fn check(self, world: &World) {
        world.run_for(3 * PAUSE);
        let acknowledged = self.lanes.finish(world);
        assert!(world.read_all(TOPIC).into_iter().map(stored).eq(acknowledged.iter().cloned()));
        world.run_until(|| self.consumed.borrow().len() >= acknowledged.len());
        let mut consumed = self.consumed.take();
        consumed.sort_by_key(|(partition, ..)| *partition);
        assert!(consumed == acknowledged);
    }
}

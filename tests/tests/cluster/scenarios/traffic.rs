//! A steady producer.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use corelog_client::{Record, Result};
use corelog_tests::{Job, sleep};

use super::fixture::*;

/// The time between two records of one partition.
pub const TICK: Duration = Duration::from_millis(25);

pub struct Traffic {
    stop: Rc<Cell<bool>>,
    job: Job<Result<()>>,
}

impl Traffic {
    /// Sends records without a key to `orders`, so the producer chooses their partitions.
    pub fn start(cluster: &ScenarioCluster) -> Self {
        let producer = cluster.producer(TOPIC);
        let (io, stop) = (cluster.io(), Rc::new(Cell::new(false)));
        let stopped = stop.clone();
        let job = cluster.spawn(async move {
            while !stopped.get() {
                producer.send(Record::new("tick")).await?;
                sleep(&io, TICK / producer.partitions()).await;
            }
            producer.flush().await
        });
        Self { stop, job }
    }

    pub fn stop(self, cluster: &ScenarioCluster) {
        self.stop.set(true);
        cluster.join(self.job).unwrap();
    }
}

//! A cluster with the topic `orders`, whose partitions hold numbered records.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use corelog_client::{ConsumerOptions, Message, ReaderOptions, Record, ResetPolicy, Result};
use corelog_node::Tuning;
use corelog_tests::{Job, World, sleep};
pub use corelog_tests::{millis, secs};

pub use crate::scenarios::fixture::{GROUP, TOPIC};

pub const PARTITIONS: u32 = 6;

pub struct OfflineCluster {
    world: World,
    /// The records in each partition.
    pub written: Cell<u64>,
    /// Whether a rebuild may have left gaps in the offsets.
    pub has_gaps: Cell<bool>,
}

impl Deref for OfflineCluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for OfflineCluster {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

pub fn value(partition: u32, offset: u64) -> String {
    format!("record-{partition}-{offset:04}")
}

pub fn text(message: Message) -> String {
    String::from_utf8(message.value.unwrap().into()).unwrap()
}

/// Small files, and replicas that stay where they are put.
pub fn tuning() -> Tuning {
    let mut tuning = Tuning { balance: false, ..Tuning::default() };
    (tuning.store.file_size, tuning.store.reserve_bytes) = (256 << 10, 256 << 10);
    tuning
}

impl OfflineCluster {
    pub fn running(seed: u64, shards: &[u16]) -> Self {
        Self::tuned(seed, shards, tuning())
    }

    pub fn tuned(seed: u64, shards: &[u16], tuning: Tuning) -> Self {
        let world = World::running(seed, shards, tuning);
        world.create_topic(TOPIC, PARTITIONS);
        Self { world, written: Cell::new(0), has_gaps: Cell::new(false) }
    }

    /// Empty machines for the directories of a cluster with so many records.
    pub fn empty(seed: u64, nodes: usize, written: u64) -> Self {
        let world = World::stopped(seed, &vec![1; nodes], tuning());
        Self { world, written: Cell::new(written), has_gaps: Cell::new(false) }
    }

    /// Adds records to each partition, each in a batch of its own.
    #[track_caller]
    pub fn fill(&self, records: u64) {
        let producer = self.producer(TOPIC);
        for offset in self.written.get()..self.written.get() + records {
            for partition in 0..PARTITIONS {
                let record = Record::new(value(partition, offset)).partition(partition);
                let stored = self.ok(async { producer.send(record).await?.await }).offset;
                assert!(stored == offset || stored > offset && self.has_gaps.get(), "{stored} in place of {offset}");
            }
        }
        self.written.update(|written| written + records);
    }

    /// The values that all partitions have from an offset on.
    pub fn expected(&self, from: u64) -> Vec<String> {
        (0..PARTITIONS).flat_map(|number| (from..self.written.get()).map(move |offset| value(number, offset))).collect()
    }

    #[track_caller]
    pub fn assert_whole(&self) {
        assert_eq!(self.read(TOPIC, ReaderOptions::default()), self.expected(0));
    }

    /// The values in one partition.
    #[track_caller]
    pub fn values(&self, topic: &str, partition: u32) -> Vec<String> {
        self.read(topic, ReaderOptions::default().partitions([partition]))
    }

    #[track_caller]
    fn read(&self, topic: &str, options: ReaderOptions) -> Vec<String> {
        let options = if self.has_gaps.get() { options.reset(ResetPolicy::Earliest) } else { options };
        self.world.read(topic, options).into_iter().map(text).collect()
    }

    /// Those of a member that passes over the gaps of a rebuild.
    pub fn consumer_options(&self) -> ConsumerOptions {
        let options = ConsumerOptions::default();
        if self.has_gaps.get() { options.reset(ResetPolicy::Earliest) } else { options }
    }

    /// What a new member of the consumer group gets and commits, sorted.
    #[track_caller]
    pub fn consume(&self) -> Vec<String> {
        let (client, mut values) = (self.client(), Vec::new());
        self.ok(async {
            let mut consumer = client.consumer(GROUP, &[TOPIC], self.consumer_options().until_end(true)).await?;
            while let Some(message) = consumer.recv().await? {
                values.push(text(message));
            }
            consumer.close().await
        });
        values.sort();
        values
    }

    /// Waits until every partition has so many replicas that keep up.
    #[track_caller]
    pub fn await_in_sync(&self, replicas: usize) {
        let client = self.client();
        let partitions = || self.ok(client.describe_topic(TOPIC)).partitions;
        self.eventually(|| partitions().iter().all(|partition| partition.in_sync.len() == replicas));
    }
}

/// One producer that keeps adding to every partition.
pub struct Load {
    stop: Rc<Cell<bool>>,
    job: Job<Result<u64>>,
}

impl Load {
    pub fn start(cluster: &OfflineCluster) -> Self {
        let producer = cluster.producer(TOPIC);
        let (io, stop, mut offset) = (cluster.io(), Rc::new(Cell::new(false)), cluster.written.get());
        let stopped = stop.clone();
        let job = cluster.spawn(async move {
            let mut deliveries = Vec::new();
            while !stopped.get() {
                for partition in 0..PARTITIONS {
                    deliveries.push(producer.send(Record::new(value(partition, offset)).partition(partition)).await?);
                }
                offset += 1;
                sleep(&io, millis(40)).await;
            }
            for delivery in deliveries {
                delivery.await?;
            }
            Ok(offset)
        });
        Self { stop, job }
    }

    /// Every record must have been acknowledged, and be there once.
    #[track_caller]
    pub fn finish(self, cluster: &OfflineCluster) {
        self.stop.set(true);
        cluster.written.set(cluster.join(self.job).unwrap());
        cluster.assert_whole();
    }
}

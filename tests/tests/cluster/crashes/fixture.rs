//! A cluster with the topic `orders`, whose first partition holds numbered records.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use corelog_client::{ProducerOptions, Record};
use corelog_node::Tuning;
use corelog_protocol::messages::{DescribePartitions, Fetched, PartitionReport};
use corelog_protocol::{ConsensusGroupId, ServerError};
use corelog_tests::{World, branches, fetch};
pub use corelog_tests::{assert_fails, assert_refused, branch_count, millis, one, produce, secs};

pub use crate::scenarios::fixture::{GROUP, TOPIC};

/// A way to end a node's process. Only a clean stop leaves a checkpoint.
pub type End = fn(&World, u32);

pub struct CrashCluster {
    world: World,
    /// Of the first partition.
    pub group: ConsensusGroupId,
    written: Cell<u64>,
}

impl Deref for CrashCluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for CrashCluster {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

/// The value of the record at an offset.
pub fn value(offset: u64) -> String {
    format!("record-{offset:04}")
}

#[track_caller]
pub fn assert_reached(branch: &str) {
    assert!(branch_count(branch) > 0, "`{branch}` is not among {:?}", branches());
}

impl CrashCluster {
    pub fn one_node(seed: u64) -> Self {
        Self::new(seed, &[1], 1, |_| ())
    }

    pub fn three_nodes(seed: u64) -> Self {
        Self::new(seed, &[2, 1, 3], 1, |_| ())
    }

    /// Files are small, and no checkpoint falls due unless `tune` says so.
    pub fn new(seed: u64, shards: &[u16], partitions: u32, tune: impl FnOnce(&mut Tuning)) -> Self {
        let mut tuning = Tuning { balance: false, ..Tuning::default() };
        (tuning.store.file_size, tuning.store.reserve_bytes) = (512 << 10, 2 << 20);
        tune(&mut tuning);
        let world = World::running(seed, shards, tuning);
        world.create_topic(TOPIC, partitions);
        Self { group: world.placement(TOPIC, 0).group, world, written: Cell::new(0) }
    }

    pub fn leader(&self) -> u32 {
        self.leader_of(TOPIC, 0)
    }

    /// The leader, then its two followers.
    pub fn roles(&self) -> [u32; 3] {
        let (leader, replicas) = (self.leader(), self.placement(TOPIC, 0).replicas);
        let followers: Vec<_> = replicas.iter().map(|node| node.0).filter(|node| *node != leader).collect();
        [leader, followers[0], followers[1]]
    }

    /// Adds records, each in a batch and a write of its own.
    #[track_caller]
    pub fn fill(&self, records: u64) {
        self.try_fill(records, 0).unwrap();
    }

    /// The same, with a key of `ballast` bytes on each.
    #[track_caller]
    pub fn try_fill(&self, records: u64, ballast: usize) -> corelog_client::Result<()> {
        let producer = self.run(self.client().producer(TOPIC, ProducerOptions::default()))?;
        for offset in self.written()..self.written() + records {
            let record = Record::new(value(offset)).key(vec![0; ballast]).partition(0);
            assert_eq!(self.run(async { producer.send(record).await?.await })?.offset, offset);
            self.written.set(offset + 1);
        }
        Ok(())
    }

    pub fn written(&self) -> u64 {
        self.written.get()
    }

    #[track_caller]
    pub fn assert_serves_from(&self, start: u64) {
        assert_eq!(self.values(TOPIC, 0), Vec::from_iter((start..self.written()).map(value)));
    }

    /// Retried for as long as the refusal may pass.
    pub async fn fetch(&self, offset: u64) -> Result<Fetched, ServerError> {
        self.caller().ask(fetch(self.group, offset, 1 << 20)).await
    }

    #[track_caller]
    pub fn assert_read_waits(&self, offset: u64) {
        let answer = self.run_within(secs(4), self.fetch(offset));
        assert!(answer.is_none(), "the read is answered: {answer:?}");
    }

    #[track_caller]
    pub fn report(&self, group: ConsensusGroupId) -> PartitionReport {
        self.ok(self.caller().ask(DescribePartitions { partitions: one(group, ()) }))
    }

    /// Waits until this many voters keep up, and a little longer for them to apply what they have.
    #[track_caller]
    pub fn await_in_sync(&self, voters: usize) {
        self.eventually(|| self.report(self.group).in_sync.len() == voters);
        self.run_for(millis(300));
    }

    /// Adds a record that the node after `node` misses, and ends all three nodes.
    pub fn end_all_favouring(&self, node: u32, end: End) {
        end(self, node % 3 + 1);
        self.fill(1);
        self.run_for(millis(300));
        [(node + 1) % 3 + 1, node].into_iter().for_each(|node| end(self, node));
    }

    /// Then starts `node` beside the one that is behind, so that it must be elected, and the third after that.
    pub fn start_all_favouring(&self, node: u32) {
        [node, node % 3 + 1].into_iter().for_each(|node| self.start(node));
        self.wait_until_ready();
        self.run_for(secs(1));
        self.start_all();
    }
}

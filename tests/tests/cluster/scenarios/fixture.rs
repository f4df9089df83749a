//! Three nodes with the topic `orders`, and the steps that the stories share.

use std::ops::Deref;

use corelog_client::{Client, ClientOptions, Consumer, ConsumerOptions, GroupStatus, ProducerOptions, Record};
use corelog_node::Tuning;
use corelog_protocol::messages::{DescribeShard, PartitionCall, ShardReport, WriteId};
use corelog_protocol::{Call, ClientId, ServerError};
use corelog_tests::{Application, Caller, Wire, World};
pub use corelog_tests::{assert_fails, assert_refused, join_request, millis, name, one, produce, secs};

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";
const SHARDS: [u16; 3] = [2, 3, 4];

pub struct ScenarioCluster {
    pub admin: Client,
    pub raw: Caller,
    world: World,
}

impl Deref for ScenarioCluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl ScenarioCluster {
    pub fn new(seed: u64, partitions: u32) -> Self {
        Self::tuned(seed, partitions, |_| ())
    }

    /// With so many records in each partition.
    pub fn filled(seed: u64, partitions: u32, records: usize) -> Self {
        let cluster = Self::new(seed, partitions);
        cluster.fill(TOPIC, records);
        cluster
    }

    pub fn tuned(seed: u64, partitions: u32, tune: impl FnOnce(&mut Tuning)) -> Self {
        let cluster = Self::empty(seed, tune);
        cluster.create_topic(TOPIC, partitions);
        cluster
    }

    pub fn empty(seed: u64, tune: impl FnOnce(&mut Tuning)) -> Self {
        let mut tuning = World::tuning();
        tune(&mut tuning);
        let world = World::running(seed, &SHARDS, tuning);
        Self { admin: world.client(), raw: world.caller(), world }
    }

    #[track_caller]
    pub fn call<C: Call + Clone>(&self, request: C) -> Result<C::Reply, ServerError> {
        self.run(self.raw.call(request))
    }

    #[track_caller]
    pub fn ask<C: PartitionCall>(&self, request: C) -> Result<C::Outcome, ServerError> {
        self.run(self.raw.ask(request))
    }

    pub fn shards(&self) -> Vec<(u32, u16)> {
        self.nodes().zip(SHARDS).flat_map(|(node, shards)| (0..shards).map(move |shard| (node, shard))).collect()
    }

    pub fn report(&self, (node, shard): (u32, u16)) -> ShardReport {
        self.ok(self.wire(node, shard).call(DescribeShard {}))
    }

    pub fn others(&self, node: u32) -> [u32; 2] {
        [node % 3 + 1, (node + 1) % 3 + 1]
    }

    /// The node that leads a partition of `orders`, and its shard there.
    pub fn home(&self, partition: u32) -> (u32, u16) {
        self.leading_shard(TOPIC, partition)
    }

    /// A connection to that shard.
    pub fn wire_home(&self, partition: u32) -> Wire {
        let (node, shard) = self.home(partition);
        self.wire(node, shard)
    }

    pub fn restart_all(&self) {
        self.nodes().for_each(|node| self.kill(node));
        self.start_all();
    }

    /// Adds `count` records to every partition of a topic.
    #[track_caller]
    pub fn fill(&self, topic: &str, count: usize) {
        self.ok(async {
            let producer = self.admin.producer(topic, ProducerOptions::default()).await?;
            for partition in 0..producer.partitions() {
                producer.send_batch(Some(partition), (0..count).map(|_| Record::new("filler"))).await?;
            }
            producer.flush().await
        });
    }

    /// A member of `billing` on a host of its own.
    #[track_caller]
    pub fn consumer(&self, options: ConsumerOptions) -> (Application, Consumer) {
        let app = self.add_application();
        let client = self.ok(app.connect(ClientOptions::default()));
        (app, self.ok(client.consumer(GROUP, &[TOPIC], options)))
    }

    /// The offsets of the next `count` records.
    #[track_caller]
    pub fn take(&self, consumer: &mut Consumer, count: usize) -> Vec<u64> {
        (0..count).map(|_| self.ok(consumer.recv()).unwrap().offset).collect()
    }

    #[track_caller]
    pub fn group(&self) -> GroupStatus {
        self.ok(self.admin.describe_group(GROUP))
    }

    #[track_caller]
    pub fn committed(&self) -> Vec<Option<u64>> {
        self.group().partitions.iter().map(|partition| partition.committed).collect()
    }
}

/// The first write of a client.
pub fn write(client: u128) -> WriteId {
    WriteId { client: ClientId(client), number: 1 }
}

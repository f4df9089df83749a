//! A cluster that requires logins, with the topics `orders` and `wages`, and the steps that the stories share.

use std::ops::Deref;
use std::time::Duration;

use corelog_client::{Client, ClientOptions, Credentials};
use corelog_node::Tuning;
use corelog_protocol::frame::Payload;
use corelog_protocol::messages::*;
use corelog_protocol::{Call, ConsensusGroupId, Epoch, Offset, Reply, ServerError};
use corelog_tests::{Wire, World, batch, password_of};

use crate::scenarios::fixture::{name, one};

pub struct TenantCluster(pub World);

impl Deref for TenantCluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl TenantCluster {
    /// Each topic has two partitions.
    pub fn new(seed: u64, shards: &[u16]) -> Self {
        Self::tuned(seed, shards, World::tuning())
    }

    pub fn tuned(seed: u64, shards: &[u16], tuning: Tuning) -> Self {
        let mut world = World::stopped(seed, shards, tuning);
        world.secure();
        world.nodes().for_each(|node| world.start(node));
        world.wait_until_ready();
        world.create_topic("orders", 2);
        world.create_topic("wages", 2);
        Self(world)
    }

    pub fn now(&self) -> Duration {
        self.sim().now()
    }

    pub fn group(&self, topic: &str, partition: u32) -> ConsensusGroupId {
        self.placement(topic, partition).group
    }

    /// The node that leads a partition, and its shard there.
    pub fn home(&self, topic: &str, partition: u32) -> (u32, u16) {
        let node = self.leader_of(topic, partition);
        (node, self.placement(topic, partition).slot.shard(self.config(node).default_shards).0)
    }

    /// A user's connection to the shard that leads a partition.
    pub fn at_home(&self, user: &str, topic: &str, partition: u32) -> Wire {
        let (node, shard) = self.home(topic, partition);
        self.wire_as(user, node, shard)
    }

    pub fn client_as(&self, user: &str) -> Client {
        let options = ClientOptions::default().credentials(Credentials::password(user, password_of(user).expose()));
        self.run(self.add_application().connect(options)).unwrap()
    }

    #[track_caller]
    pub fn call<C: Call>(&self, wire: &mut Wire, request: C) -> Result<C::Reply, ServerError> {
        self.run(wire.call(request))
    }

    /// The first outcome of a request.
    #[track_caller]
    pub fn ask<C: PartitionCall>(&self, wire: &mut Wire, request: C) -> Result<C::Outcome, ServerError> {
        self.call(wire, request)?.partitions.remove(0)
    }

    /// The next frame, which must come within `limit`.
    #[track_caller]
    pub fn next(&self, wire: &mut Wire, limit: Duration) -> Result<Reply, ServerError> {
        self.run_within(limit, wire.receive()).expect("a frame comes in time").unwrap().result
    }

    pub fn set_quotas(&self, user: &str, quotas: Quotas) {
        let alter = |write| AlterUser {
            produce_rate: Some(quotas.produce_rate),
            consume_rate: Some(quotas.consume_rate),
            connections: Some(quotas.connections),
            ..unaltered(write, user)
        };
        self.write(alter).unwrap();
    }
}

pub fn unaltered(write: WriteId, user: &str) -> AlterUser {
    let (home, locked, produce_rate, consume_rate, connections) = Default::default();
    AlterUser { write, name: user.into(), home, locked, produce_rate, consume_rate, connections }
}

/// A batch of one record with this many bytes.
pub fn filler(bytes: usize) -> Payload {
    batch(&[&"x".repeat(bytes)], None)
}

pub fn fetch(group: ConsensusGroupId, offset: u64, max_wait_ms: u32) -> Fetch {
    let partitions = one(group, FetchFrom { offset: Offset(offset), epoch: Epoch(0) });
    Fetch { consumer_group: None, max_wait_ms, max_bytes: 8 << 20, max_partition_bytes: 8 << 20, partitions }
}

/// Joins `billing`, which reads `orders`.
pub fn join(token: u128) -> JoinConsumerGroup {
    JoinConsumerGroup {
        name: name("billing"),
        topics: vec![name("orders")],
        token,
        instance: None,
        rejoining: None,
        session_timeout_ms: 600_000,
        revocation_timeout_ms: 600_000,
    }
}

//! A cluster that requires logins, with the topics `orders` and `wages`, and the steps that the stories share.

use std::time::Duration;

use corelog_node::Tuning;
use corelog_protocol::frame::Payload;
use corelog_protocol::messages::{AlterUser, Fetch, Quotas};
use corelog_protocol::{ConsensusGroupId, Reply, ServerError};
use corelog_tests::{Wire, World, batch, fetch, unaltered};

/// Each topic has two partitions.
pub fn with_topics(seed: u64, shards: &[u16]) -> World {
    tuned_with_topics(seed, shards, World::tuning())
}

pub fn tuned_with_topics(seed: u64, shards: &[u16], tuning: Tuning) -> World {
    let mut world = World::stopped(seed, shards, tuning);
    world.secure();
    world.start_all();
    world.create_topic("orders", 2);
    world.create_topic("wages", 2);
    world
}

/// A user's connection to the shard that leads a partition.
pub fn at_leader(world: &World, user: &str, topic: &str, partition: u32) -> Wire {
    let (node, shard) = world.leading_shard(topic, partition);
    world.wire_as(user, node, shard)
}

/// The next frame, which must come within `limit`.
#[track_caller]
pub fn next(world: &World, wire: &mut Wire, limit: Duration) -> Result<Reply, ServerError> {
    world.run_within(limit, wire.receive()).expect("a frame comes in time").unwrap().result
}

pub fn set_quotas(world: &World, user: &str, quotas: Quotas) {
    let alter = |write| AlterUser {
        produce_rate: Some(quotas.produce_rate),
        consume_rate: Some(quotas.consume_rate),
        connections: Some(quotas.connections),
        ..unaltered(write, user)
    };
    world.write(alter).unwrap();
}

/// A batch of one record with this many bytes.
pub fn filler(bytes: usize) -> Payload {
    batch(&[&"x".repeat(bytes)], None)
}

pub fn long_poll(group: ConsensusGroupId, offset: u64, max_wait_ms: u32) -> Fetch {
    Fetch { max_wait_ms, ..fetch(group, offset, 8 << 20) }
}

//! The Kafka port, under a client that is written from the protocol's description and shares no code with it.

mod admin;
mod batch_rules;
mod client;
mod compaction;
mod configs;
mod fetch_limits;
mod fetch_sessions;
mod fetcher;
mod fetching;
mod groups;
mod heartbeats;
mod leaders;
mod list_offsets;
mod logins;
mod member;
mod membership;
mod messages;
mod new_topics;
mod offsets;
mod placement;
mod producing;
mod racks;
mod resuming;
mod security;
mod topics;
mod vanishing;

use corelog_tests::World;

const TOPIC: &str = "orders";
const PORT: u16 = 7403;

/// A ready cluster whose nodes all have a Kafka port.
pub fn cluster(seed: u64, shards: &[u16], prepare: impl FnOnce(&mut World)) -> World {
    let mut world = World::stopped(seed, shards, World::tuning());
    world.open_kafka_ports();
    prepare(&mut world);
    world.start_all();
    world
}

/// One node, with one partition of `orders` on each of its two shards.
fn two_shards(seed: u64) -> World {
    let world = cluster(seed, &[2], |_| ());
    world.create_topic(TOPIC, 2);
    assert_ne!(world.placement(TOPIC, 0).slot.shard(2), world.placement(TOPIC, 1).slot.shard(2));
    world
}

/// Kafka's error codes.
mod code {
    pub const OFFSET_OUT_OF_RANGE: i16 = 1;
    pub const CORRUPT_MESSAGE: i16 = 2;
    pub const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;
    pub const LEADER_NOT_AVAILABLE: i16 = 5;
    pub const NOT_LEADER_OR_FOLLOWER: i16 = 6;
    pub const MESSAGE_TOO_LARGE: i16 = 10;
    pub const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;
    pub const INVALID_TOPIC: i16 = 17;
    pub const INVALID_REQUIRED_ACKS: i16 = 21;
    pub const ILLEGAL_GENERATION: i16 = 22;
    pub const INCONSISTENT_GROUP_PROTOCOL: i16 = 23;
    pub const UNKNOWN_MEMBER_ID: i16 = 25;
    pub const REBALANCE_IN_PROGRESS: i16 = 27;
    pub const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    pub const GROUP_AUTHORIZATION_FAILED: i16 = 30;
    pub const UNSUPPORTED_SASL_MECHANISM: i16 = 33;
    pub const ILLEGAL_SASL_STATE: i16 = 34;
    pub const UNSUPPORTED_VERSION: i16 = 35;
    pub const UNSUPPORTED_FOR_MESSAGE_FORMAT: i16 = 43;
    pub const OUT_OF_ORDER_SEQUENCE_NUMBER: i16 = 45;
    pub const INVALID_PRODUCER_EPOCH: i16 = 47;
    pub const TRANSACTIONAL_ID_AUTHORIZATION_FAILED: i16 = 53;
    pub const SASL_AUTHENTICATION_FAILED: i16 = 58;
    pub const FENCED_LEADER_EPOCH: i16 = 74;
    pub const UNKNOWN_LEADER_EPOCH: i16 = 75;
    pub const MEMBER_ID_REQUIRED: i16 = 79;
    pub const FENCED_INSTANCE_ID: i16 = 82;
    pub const INVALID_RECORD: i16 = 87;
    pub const UNSTABLE_OFFSET_COMMIT: i16 = 88;
}

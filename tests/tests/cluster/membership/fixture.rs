//! What the stories of this folder share.

use std::time::Duration;

use corelog_client::{ClusterStatus, ErrorCode, NodeStatus, PartitionStatus, TopicOptions};
use corelog_node::Tuning;
use corelog_tests::World;

pub const TOPIC: &str = "orders";

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn balancing() -> Tuning {
    Tuning { balance: true, ..World::tuning() }
}

pub fn create(world: &World, topic: &str, partitions: u32, replicas: u32) {
    let options = TopicOptions::default().partitions(partitions).replicas(replicas);
    world.run(world.client().create_topic(topic, options)).unwrap();
}

pub fn partitions(world: &World) -> Vec<PartitionStatus> {
    world.run(world.client().describe_topic(TOPIC)).unwrap().partitions
}

pub fn is_whole(status: &ClusterStatus) -> bool {
    (status.leaderless, status.under_replicated, status.moving) == (0, 0, 0)
}

pub fn is_even(status: &ClusterStatus) -> bool {
    let spread = |of: fn(&NodeStatus) -> u64| {
        status.nodes.iter().map(of).max().unwrap() - status.nodes.iter().map(of).min().unwrap()
    };
    is_whole(status) && spread(|node| node.replicas) <= 1 && spread(|node| node.leaders) <= 1
}

/// The partition replicas that a node's shards really run.
pub fn hosted(world: &World, node: u32) -> u32 {
    let describe = corelog_protocol::messages::DescribeShard {};
    let count = |shard| world.run(world.wire(node, shard).call(describe.clone())).unwrap().replicas;
    (0..world.config(node).default_shards).map(count).sum()
}

#[track_caller]
pub fn assert_unsafe(outcome: corelog_client::Result<()>, reason: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code() == Some(ErrorCode::Unsafe) && error.to_string().contains(reason), "{error}");
}

/// Waits for the node's end, and checks what it has said.
#[track_caller]
pub fn assert_told_of_its_removal(world: &World, node: u32) {
    world.run_until(|| !world.is_running(node));
    let errors: Vec<_> = world.take_errors(node).iter().map(ToString::to_string).collect();
    let notice = format!("node {node} has been removed from the cluster");
    assert!(!errors.is_empty() && errors.iter().all(|error| error.contains(&notice)), "{errors:?}");
}

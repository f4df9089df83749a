//! What the stories of this folder share.

use corelog_client::{ClusterStatus, NodeStatus, PartitionStatus};
use corelog_node::Tuning;
use corelog_tests::World;

pub const TOPIC: &str = "orders";

pub fn balancing() -> Tuning {
    Tuning { balance: true, ..World::tuning() }
}

pub fn partitions(world: &World) -> Vec<PartitionStatus> {
    world.ok(world.client().describe_topic(TOPIC)).partitions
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
    let count = |shard| world.ok(world.wire(node, shard).call(describe.clone())).replicas;
    (0..world.config(node).default_shards).map(count).sum()
}

/// Waits for the node's end, and checks what it has said.
#[track_caller]
pub fn assert_told_of_its_removal(world: &World, node: u32) {
    world.run_until(|| !world.is_running(node));
    let errors: Vec<_> = world.take_errors(node).iter().map(ToString::to_string).collect();
    let notice = format!("node {node} has been removed from the cluster");
    assert!(!errors.is_empty() && errors.iter().all(|error| error.contains(&notice)), "{errors:?}");
}

/// Waits until the only partition is as `wanted`.
#[track_caller]
pub fn wait(world: &World, wanted: impl Fn(&PartitionStatus) -> bool) -> PartitionStatus {
    world.poll(async |client| client.describe_topic(TOPIC).await.ok()?.partitions.pop(), wanted)
}

//! Nodes that start with an empty disk: in place of a lost one, or to grow the cluster.

use corelog_client::TopicOptions;
use corelog_protocol::NodeId;
use corelog_protocol::messages::DescribeCluster;
use corelog_tests::World;

use super::fixture::*;

/// Wipes a node, and has it serve all records as a new replica.
fn refill(seed: u64, node: u32, shards: u16) {
    let mut cluster = CrashCluster::new(seed, &[2, 1, 3], 4, |_| ());
    cluster.fill(4);
    cluster.stop(node);
    let replicas = |cluster: &CrashCluster| [cluster.log(node).id, cluster.log_of(node, 0).id];
    let former = replicas(&cluster);
    cluster.wipe(node);
    cluster.config_mut(node).default_shards = shards;
    cluster.start_all();
    cluster.fill(1);
    for placement in cluster.ok(cluster.caller().placements(TOPIC)) {
        cluster.eventually(|| cluster.report(placement.group).in_sync.len() == 3);
    }
    assert_eq!(branch_count("replica refilled"), 4);
    cluster.run_for(secs(1));
    cluster.end_all_favouring(node, World::stop);
    assert_eq!(cluster.inspect(node).len(), usize::from(shards));
    assert!(replicas(&cluster).iter().all(|replica| !former.contains(replica)));
    cluster.start_all_favouring(node);
    assert_eq!(cluster.leader(), node);
    cluster.assert_serves_from(0);
}

#[test]
fn a_wiped_node_is_refilled_as_new_replicas() {
    refill(1, 3, 3);
}

#[test]
fn a_wiped_node_may_come_back_with_more_or_fewer_shards() {
    refill(2, 2, 4);
    refill(3, 3, 2);
}

#[test]
fn the_first_founder_does_not_found_the_cluster_again_when_it_is_wiped() {
    refill(4, 1, 2);
}

/// A record is on two replicas. One is wiped and comes back beside the third, while the other is down.
fn wipe_one_of_two_holders(cluster: &CrashCluster) -> [u32; 2] {
    cluster.fill(2);
    let [holder, wiped, behind] = cluster.roles();
    cluster.kill(behind);
    cluster.fill(1);
    cluster.cut_power(holder);
    cluster.wipe(wiped);
    assert!(!cluster.holds(behind, &value(2)));
    [wiped, behind].into_iter().for_each(|node| cluster.start(node));
    cluster.run_for(secs(6));
    cluster.assert_read_waits(0);
    [holder, wiped]
}

fn assert_recovers_with(cluster: &CrashCluster, [holder, wiped]: [u32; 2]) {
    cluster.start(holder);
    cluster.fill(1);
    cluster.assert_serves_from(0);
    cluster.await_in_sync(3);
    cluster.assert_whole_from(wiped, 0);
}

#[test]
fn a_write_is_not_lost_when_one_holder_is_wiped_while_the_other_is_down() {
    let cluster = CrashCluster::three_nodes(5);
    let nodes = wipe_one_of_two_holders(&cluster);
    assert_recovers_with(&cluster, nodes);
}

#[test]
fn a_new_replica_does_not_vote_before_it_has_caught_up() {
    // With five nodes the metadata keeps its majority, so the wiped node is admitted and starts its replica.
    let cluster = CrashCluster::new(6, &[1; 5], 1, |_| ());
    let nodes = wipe_one_of_two_holders(&cluster);
    assert_reached("replica refilled");
    assert_recovers_with(&cluster, nodes);
}

#[test]
fn a_wiped_node_is_refilled_while_a_node_that_shares_no_partition_with_it_is_down() {
    let cluster = CrashCluster::new(7, &[1; 5], 1, |_| ());
    cluster.fill(3);
    let roles @ [wiped, ..] = cluster.roles();
    cluster.cut_power(cluster.nodes().find(|node| !roles.contains(node)).unwrap());
    cluster.wipe(wiped);
    cluster.start(wiped);
    cluster.eventually(|| branch_count("replica refilled") > 0);
    cluster.await_in_sync(3);
    cluster.assert_whole_from(wiped, 0);
}

/// Adds two nodes, the second through the first. Then a topic uses all nodes, and outlives the first founder.
fn grow(mut cluster: CrashCluster) {
    cluster.fill(2);
    let mut through = 1;
    for shards in [2, 1] {
        through = cluster.add_node(shards, through);
        cluster.start_all();
    }
    assert_eq!(cluster.ok(cluster.caller().call(DescribeCluster {})).nodes.len(), through as usize);
    cluster.assert_serves_from(0);
    cluster.ok(cluster.client().create_topic("wide", TopicOptions::default().partitions(5).replicas(3)));
    let placements = cluster.ok(cluster.caller().placements("wide"));
    assert!(cluster.nodes().all(|node| placements.iter().any(|placement| placement.replicas.contains(&NodeId(node)))));
    cluster.run_for(secs(1));
    cluster.cut_power(1);
    (0..5).for_each(|partition| assert_eq!(cluster.produce("wide", partition, &["paid"]), 0));
    assert_ne!(cluster.metadata_leader(), 1);
    cluster.restart(through);
    cluster.start_all();
    assert_eq!(cluster.read_all("wide").len(), 5);
    cluster.assert_serves_from(0);
}

#[test]
fn nodes_join_a_cluster_of_one() {
    grow(CrashCluster::one_node(8));
}

#[test]
fn nodes_join_a_cluster_of_three() {
    grow(CrashCluster::three_nodes(9));
}

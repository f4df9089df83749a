//! Nodes that start with an empty disk: in place of a lost one, or to grow the cluster.

use corelog_client::TopicOptions;
use corelog_protocol::NodeId;
use corelog_protocol::messages::DescribeCluster;
use corelog_tests::World;

use super::rig::*;

/// Wipes a node, and has it serve all records as a new replica.
fn refill(seed: u64, node: u32, shards: u16) {
    let mut rig = Rig::new(seed, &[2, 1, 3], 4, |_| ());
    rig.fill(4);
    rig.stop(node);
    let replicas = |rig: &Rig| [rig.log(node).id, rig.log_of(node, 0).id];
    let former = replicas(&rig);
    rig.wipe(node);
    rig.config_mut(node).default_shards = shards;
    rig.start_all();
    rig.fill(1);
    for placement in rig.ok(rig.caller().placements(TOPIC)) {
        rig.eventually(|| rig.report(placement.group).in_sync.len() == 3);
    }
    assert_eq!(count("replica refilled"), 4);
    rig.run_for(secs(1));
    rig.end_all_favouring(node, World::stop);
    assert_eq!(rig.inspect(node).len(), usize::from(shards));
    assert!(replicas(&rig).iter().all(|replica| !former.contains(replica)));
    rig.start_all_favouring(node);
    assert_eq!(rig.leader(), node);
    rig.assert_serves_from(0);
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
fn wipe_one_of_two_holders(rig: &Rig) -> [u32; 2] {
    rig.fill(2);
    let [holder, wiped, behind] = rig.roles();
    rig.kill(behind);
    rig.fill(1);
    rig.cut_power(holder);
    rig.wipe(wiped);
    assert!(!rig.holds(behind, &value(2)));
    [wiped, behind].into_iter().for_each(|node| rig.start(node));
    rig.run_for(secs(6));
    rig.assert_read_waits(0);
    [holder, wiped]
}

fn assert_recovers_with(rig: &Rig, [holder, wiped]: [u32; 2]) {
    rig.start(holder);
    rig.fill(1);
    rig.assert_serves_from(0);
    rig.await_in_sync(3);
    rig.assert_whole_from(wiped, 0);
}

#[test]
fn a_write_is_not_lost_when_one_holder_is_wiped_while_the_other_is_down() {
    let rig = Rig::three_nodes(5);
    let nodes = wipe_one_of_two_holders(&rig);
    assert_recovers_with(&rig, nodes);
}

#[test]
fn a_new_replica_does_not_vote_before_it_has_caught_up() {
    // With five nodes the metadata keeps its majority, so the wiped node is admitted and starts its replica.
    let rig = Rig::new(6, &[1; 5], 1, |_| ());
    let nodes = wipe_one_of_two_holders(&rig);
    assert_reached("replica refilled");
    assert_recovers_with(&rig, nodes);
}

#[test]
fn a_wiped_node_is_refilled_while_a_node_that_shares_no_partition_with_it_is_down() {
    let rig = Rig::new(7, &[1; 5], 1, |_| ());
    rig.fill(3);
    let roles @ [wiped, ..] = rig.roles();
    rig.cut_power(rig.nodes().find(|node| !roles.contains(node)).unwrap());
    rig.wipe(wiped);
    rig.start(wiped);
    rig.eventually(|| count("replica refilled") > 0);
    rig.await_in_sync(3);
    rig.assert_whole_from(wiped, 0);
}

/// Adds two nodes, the second through the first. Then a topic uses all nodes, and outlives the first founder.
fn grow(mut rig: Rig) {
    rig.fill(2);
    let mut through = 1;
    for shards in [2, 1] {
        through = rig.add_node(shards, through);
        rig.start_all();
    }
    assert_eq!(rig.ok(rig.caller().call(DescribeCluster {})).nodes.len(), through as usize);
    rig.assert_serves_from(0);
    rig.ok(rig.client().create_topic("wide", TopicOptions::default().partitions(5).replicas(3)));
    let placements = rig.ok(rig.caller().placements("wide"));
    assert!(rig.nodes().all(|node| placements.iter().any(|placement| placement.replicas.contains(&NodeId(node)))));
    rig.run_for(secs(1));
    rig.cut_power(1);
    (0..5).for_each(|partition| assert_eq!(rig.produce("wide", partition, &["paid"]), 0));
    assert_ne!(rig.metadata_leader(), 1);
    rig.restart(through);
    rig.start_all();
    assert_eq!(rig.read_all("wide").len(), 5);
    rig.assert_serves_from(0);
}

#[test]
fn nodes_join_a_cluster_of_one() {
    grow(Rig::one_node(8));
}

#[test]
fn nodes_join_a_cluster_of_three() {
    grow(Rig::three_nodes(9));
}

//! Nodes that join, move and lose their disks.

use corelog_metadata::BootstrapConfig;
use corelog_protocol::ErrorCode::*;
use corelog_protocol::messages::*;
use corelog_protocol::{ClusterId, NodeId, ReplicaId};

use crate::world::*;

#[test]
fn the_first_five_nodes_to_join_vote() {
    let mut world = World::of(vec![node(10, 1), node(20, 1), node(30, 1)]);
    for id in [50, 40, 5] {
        world.call(EnrollNode { node: node(id, 1), fresh: true }).unwrap();
    }
    let member = |(node, replica)| (NodeId(node), ReplicaId(replica));
    let voters = [(10, 1), (20, 2), (30, 3), (40, 5), (50, 4)].map(member).to_vec();
    assert_eq!(world.view().nodes.metadata_members(), (voters, vec![member((5, 6))]));
}

#[test]
fn a_restart_is_logged_only_if_an_address_has_changed() {
    let mut world = World::new();
    let enrolled = world.call(EnrollNode { node: node(2, 2), fresh: false }).unwrap();
    assert_eq!((enrolled.metadata_replica, world.logged_bytes), (ReplicaId(2), 0));

    let moved = Registration { address: "elsewhere:7400".into(), ..node(2, 2) };
    assert_eq!(world.call(EnrollNode { node: moved, fresh: false }), Ok(enrolled));
    let cluster = world.call(DescribeCluster {}).unwrap();
    assert_eq!((cluster.metadata_leader, &*cluster.nodes[1].address), (LEADER, "elsewhere:7400"));
    assert_eq!(world.view().placement_revision(), world.view().revision());
}

#[test]
fn a_new_disk_gets_new_replicas_that_are_not_founders() {
    let mut world = World::with_orders(4);
    let before = world.topic("orders");
    world.call(with_new_disk(2, 2, 100)).unwrap();
    let enrolled = world.call(with_new_disk(2, 2, 101)).unwrap();
    world.restart();

    let view = world.view();
    assert!(view.topics.is_retired(ReplicaId(2)) && !view.topics.is_retired(enrolled.metadata_replica));
    assert!(view.nodes.metadata_members().0.contains(&(NodeId(2), enrolled.metadata_replica)));
    for (before, after) in before.partitions.iter().zip(&world.topic("orders").partitions) {
        assert_eq!((before.founders(), before.placement()), (after.founders(), after.placement()));
        for (old, new) in before.replicas.iter().zip(&after.replicas) {
            let replaced = old.node == NodeId(2);
            assert_eq!([old.id != new.id, !new.founding, view.topics.is_retired(old.id)], [replaced; 3]);
            assert!(!view.topics.is_retired(new.id));
        }
    }
}

#[test]
fn a_repeated_or_delayed_enrolment_retires_nothing() {
    let mut world = World::with_orders(2);
    world.call(with_new_disk(2, 2, 100)).unwrap();
    let first = world.apply(with_new_disk(2, 2, 101));
    let orders = world.topic("orders");

    assert_eq!(world.apply(with_new_disk(2, 2, 101)), first);
    assert_refused(world.apply(with_new_disk(2, 2, 100)), Conflict, "another data directory");
    assert_eq!(world.topic("orders"), orders);
}

#[test]
fn a_wrong_directory_or_shard_count_is_refused() {
    let mut world = World::new();
    assert_refused(world.call(EnrollNode { fresh: false, ..with_new_disk(2, 2, 99) }), Conflict, "another data");
    assert_refused(world.call(with_new_disk(4, 2, 3)), Conflict, "belongs to node 3");
    assert_refused(world.call(with_new_disk(4, 0, 4)), LimitExceeded, "1 to 1024");
    let wordy = Registration { rack: Some("r".repeat(301)), ..node(4, 1) };
    assert_refused(world.call(EnrollNode { node: wordy, fresh: true }), LimitExceeded, "300 bytes");
}

#[test]
fn a_resharded_node_keeps_its_replicas() {
    let mut world = World::with_orders(16);
    let orders = world.topic("orders");
    world.call(EnrollNode { node: node(2, 4), fresh: false }).unwrap();
    world.restart();
    assert_eq!(world.metadata.view().node(NodeId(2)).unwrap().registration.shards, 4);
    assert_eq!(world.topic("orders"), orders);
}

#[test]
fn a_new_disk_may_come_with_more_shards_and_uses_them_all() {
    let mut world = World::with_orders(16);
    world.call(with_new_disk(2, 4, 100)).unwrap();
    world.restart();
    let partitions = world.topic("orders").partitions;
    assert_eq!([0, 1, 2, 3].map(|shard| partitions.iter().filter(|p| p.slot.shard(4).0 == shard).count()), [4; 4]);
}

#[test]
fn a_bootstrap_config_needs_founders_in_order() {
    for founders in [vec![], vec![node(2, 1), node(1, 1)], vec![node(1, 1), node(1, 1)]] {
        assert_refused(BootstrapConfig { cluster: ClusterId(1), founders }.check(), InvalidArgument, "each once");
    }
}

//! Partitions that an operator has placed by hand.

use std::time::Duration;

use corelog_metadata::PlacementPlanner;
use corelog_protocol::ErrorCode::*;
use corelog_protocol::NodeId;
use corelog_protocol::messages::*;

use crate::placement_fixture::*;
use crate::world::*;

/// The partitions are on nodes 1, 2 and 3. Nodes 4, 5 and 6 are empty.
fn six_nodes(partitions: u32) -> World {
    let mut world = World::with_orders(partitions);
    (4..=6).for_each(|id| world.add_node(node(id, 2)));
    world
}

fn to(nodes: &[u32]) -> Reassignment {
    Reassignment::To(nodes.iter().copied().map(NodeId).collect())
}

fn wish(world: &mut World, number: u32, wish: Reassignment) -> Outcome<Done> {
    let outcome = world.submit(|write| Reassign { write, name: name("orders"), partitions: vec![(number, wish)] });
    world.restart();
    outcome
}

fn take_one_step(world: &mut World) {
    let steps = PlacementPlanner::default().advance(world.view(), &world.health(&[]), false, Duration::ZERO);
    world.apply(Rearrange { steps }).unwrap();
}

#[track_caller]
fn assert_rests_on(world: &mut World, down: &[u32], nodes: &[u32]) {
    world.converge(down, true);
    assert_eq!(nodes_of(&world.partition("orders", 0)), nodes);
}

#[test]
fn a_partition_reaches_any_list_of_nodes_in_its_order_whatever_the_balance() {
    let mut world = six_nodes(12);
    for nodes in [&[6, 5, 4][..], &[4, 6, 5], &[2], &[1, 2, 3, 4, 5, 6], &[5, 1], &[3, 6, 2]] {
        wish(&mut world, 0, to(nodes)).unwrap();
        assert_rests_on(&mut world, &[], nodes);
        assert_eq!((world.partition("orders", 0).destination(), world.topic("orders").replicas), (None, 3));
    }
}

#[test]
fn a_cancellation_abandons_the_move_under_way_and_takes_back_those_that_have_ended() {
    let mut world = six_nodes(1);
    wish(&mut world, 0, to(&[4, 5, 6])).unwrap();
    take_one_step(&mut world);
    world.report(&world.partition("orders", 0));
    take_one_step(&mut world);
    wish(&mut world, 0, Reassignment::Cancel).unwrap();
    take_one_step(&mut world);
    assert_eq!(world.partition("orders", 0).moving, Some(Move { from: Some(NodeId(5)), to: None }));
    assert_rests_on(&mut world, &[], &[1, 2, 3]);
    assert_refused(wish(&mut world, 0, Reassignment::Cancel), NoReassignment, "not moving");
}

#[test]
fn no_replica_is_given_up_while_a_new_node_is_down_or_a_majority_would_be() {
    let mut world = six_nodes(1);
    for (nodes, down) in [(&[4][..], 4), (&[3, 2], 3)] {
        wish(&mut world, 0, to(nodes)).unwrap();
        assert_rests_on(&mut world, &[down], &[1, 2, 3]);
    }
}

#[test]
fn a_pin_yields_to_a_drain_and_ends_with_a_removal() {
    let mut world = six_nodes(1);
    wish(&mut world, 0, to(&[3, 1, 2])).unwrap();
    world.set_state(3, NodeState::Draining).unwrap();
    assert_rests_on(&mut world, &[], &[4, 1, 2]);
    assert_refused(wish(&mut world, 0, to(&[3])), InvalidAssignment, "draining");
    world.set_state(3, NodeState::Active).unwrap();
    assert_rests_on(&mut world, &[], &[3, 1, 2]);

    world.set_state(3, NodeState::Removing).unwrap();
    world.converge(&[], true);
    world.apply(ForgetNode { node: NodeId(3) }).unwrap();
    world.restart();
    assert_eq!(world.partition("orders", 0).pin, None);
}

#[test]
fn the_topics_number_of_replicas_follows_its_pins_and_another_number_ends_them() {
    let mut world = six_nodes(2);
    for (number, replicas) in [(0, 3), (1, 4)] {
        wish(&mut world, number, to(&[1, 2, 3, 4])).unwrap();
        assert_eq!(world.topic("orders").replicas, replicas);
    }
    world.set_replicas("orders", 2).unwrap();
    world.converge(&[], false);
    assert!(world.partitions().all(|partition| partition.pin.is_none() && partition.replicas.len() == 2));
}

#[test]
fn one_bad_wish_refuses_all() {
    let mut world = six_nodes(2);
    let bad = [((1, to(&[9])), NodeNotFound), ((2, to(&[1])), PartitionNotFound), ((0, to(&[1])), InvalidArgument)];
    for (second, code) in bad {
        let partitions = vec![(0, to(&[4, 5, 6])), second];
        assert_refused(world.submit(|write| Reassign { write, name: name("orders"), partitions }), code, "");
    }
    assert!(world.partitions().all(|partition| partition.pin.is_none()));
}

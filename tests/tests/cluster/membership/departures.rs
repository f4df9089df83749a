//! Draining, resuming and removing nodes.

use corelog_client::{ErrorCode, NodeState};
use corelog_tests::{World, assert_fails, secs};

use super::fixture::*;
use super::load::Load;

#[test]
fn with_as_many_nodes_as_replicas_a_drain_moves_the_leaderships_and_a_resume_brings_them_back() {
    let world = World::running(1, &[2, 1, 2], balancing());
    world.create_topic(TOPIC, 6);
    let (load, node) = (Load::start(&world), world.metadata_leader());

    let left = world.drain(node);
    world.run_for(secs(6));

    assert_eq!((left.replicas, left.stranded, left.leaders), (6, 6, 0));
    let status = world.wait_for_status(is_whole);
    for it in &status.nodes {
        let expected = if it.id == node { (NodeState::Draining, 0) } else { (NodeState::Active, 3) };
        assert_eq!((it.state, it.leaders), expected);
    }
    assert_ne!(status.metadata_leader, node);

    world.ok(world.client().resume_node(node));
    world.wait_for_status(is_even);
    load.check(&world);
}

#[test]
fn a_drained_node_deletes_its_replicas_and_gets_no_new_ones() {
    let world = World::running(2, &[1, 2, 1, 2], World::tuning());
    world.create_topic(TOPIC, 4);
    let load = Load::start(&world);

    assert_eq!(world.drain(2).replicas, 0);
    world.create_topic("refunds", 4);

    load.check(&world);
    assert_eq!(world.nodes().map(|node| hosted(&world, node)).collect::<Vec<_>>(), [8, 0, 8, 8]);
}

#[test]
fn a_drain_does_not_end_while_the_node_has_the_only_copy_of_a_partition() {
    let world = World::running(7, &[1; 5], World::tuning());
    (2..=4).for_each(|node| _ = world.drain(node));
    world.create_replicated(TOPIC, 2, 1);
    (0..2).for_each(|partition| _ = world.produce(TOPIC, partition, &["paid"]));
    world.kill(5);
    world.run_for(secs(2));

    world.ok(world.client().drain_node(1));
    world.run_for(secs(2));
    let left = world.ok(world.client().node_progress(1)).unwrap();
    assert_eq!((left.replicas, left.stranded, left.sole, left.is_drained()), (1, 1, 1, false));

    world.start_and_wait(5);
    assert_eq!(world.drain(1).replicas, 0);
    world.wipe(1);
    (0..2).for_each(|partition| assert_eq!(world.values(TOPIC, partition), ["paid"]));
}

#[test]
fn a_running_metadata_leader_is_removed_stops_and_is_refused_when_it_comes_back() {
    let world = World::running(3, &[2, 1, 2, 1], World::tuning());
    world.create_topic(TOPIC, 4);
    let (load, node) = (Load::start(&world), world.metadata_leader());

    world.remove(node);
    assert_told_of_its_removal(&world, node);
    world.start(node);
    assert_told_of_its_removal(&world, node);

    // Two of three are a majority only if the removed node has lost its vote.
    world.kill(4);
    world.create_topic("refunds", 1);
    load.check(&world);
}

#[test]
fn the_same_settings_restart_a_node_although_they_name_a_removed_one() {
    let mut world = World::three_nodes(4);
    world.create_topic(TOPIC, 3);
    world.produce(TOPIC, 0, &["paid"]);
    world.join_node(1, 1, None);
    world.cut_power(1);
    world.remove(1);

    for (node, with_new_disk) in [(2, false), (3, true), (4, false)] {
        if with_new_disk {
            world.wipe(node);
        }
        world.restart(node);
        world.wait_until_ready();
        world.wait_for_status(is_whole);
    }
    world.start(1);

    assert_told_of_its_removal(&world, 1);
    assert_eq!(world.values(TOPIC, 0), ["paid"]);
}

#[test]
fn the_id_of_a_removed_node_can_join_again_with_an_empty_disk() {
    let world = World::running(5, &[1, 1, 1, 1], balancing());
    world.create_topic(TOPIC, 4);
    let load = Load::start(&world);
    world.wipe(2);
    world.remove(2);

    world.start(2);

    world.wait_for_status(|status| status.nodes.len() == 4 && is_even(status));
    load.check(&world);
}

#[test]
fn a_step_that_would_cost_a_majority_or_the_only_copy_is_refused() {
    let world = World::three_nodes(6);
    world.create_replicated("single", 3, 1);
    let client = world.client();
    world.kill(3);
    world.run_for(secs(1));

    let no_majority = "the metadata group would have no majority";
    assert_fails(
        world.run(client.remove_node(2)),
        ErrorCode::Unsafe,
        &format!("{no_majority}; first bring back node 3"),
    );
    assert_fails(world.run(client.drain_node(2)), ErrorCode::Unsafe, no_majority);
    assert_fails(world.run(client.remove_node(3)), ErrorCode::Unsafe, "has the only copy");
    world.ok(client.delete_topic("single"));
    world.create_topic(TOPIC, 1);
    assert_fails(world.run(client.remove_node(3)), ErrorCode::Unsafe, "`orders` has 3 replicas");

    world.ok(client.set_replicas(TOPIC, 2));
    world.remove(3);
    assert_eq!(world.wait_for_status(is_whole).nodes.len(), 2);
}

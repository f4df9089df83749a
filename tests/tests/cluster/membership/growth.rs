//! Clusters that grow under load.

use corelog_tests::{World, secs};

use super::fixture::*;
use super::load::Load;

#[test]
fn a_cluster_grows_to_five_loses_one_removes_it_and_restarts_the_rest_in_turn() {
    let mut world = World::running(1, &[2, 1, 2], balancing());
    world.create_topic(TOPIC, 10);
    let load = Load::start(&world);

    world.join_node(2, 1, None);
    world.join_node(1, 2, None);
    world.wait_for_status(|status| status.nodes.len() == 5 && is_even(status));
    world.cut_power(1);
    world.remove(1);
    for node in 2..=5 {
        world.stop(node);
        world.start_and_wait(node);
        world.wait_for_status(is_whole);
    }

    let status = world.wait_for_status(is_even);
    assert!(status.nodes.iter().map(|node| node.id).eq(2..=5));
    load.check(&world);
    for node in status.nodes {
        assert_eq!((u64::from(hosted(&world, node.id)), world.take_errors(node.id).len()), (node.replicas, 0));
    }
}

#[test]
fn one_node_grows_into_three_that_outlive_it() {
    let mut world = World::one_node(2);
    world.create_topic(TOPIC, 3);
    let load = Load::start(&world);

    world.join_node(1, 1, None);
    world.join_node(3, 2, None);
    world.wait_for_status(|status| is_whole(status) && status.nodes.iter().all(|node| node.replicas == 3));
    // The clients were given only the first node, and have to hear of the others.
    world.run_for(secs(10));
    world.cut_power(1);

    load.check(&world);
    world.create_topic("refunds", 1);
}

#[test]
fn a_topic_gains_and_loses_replicas() {
    let world = World::three_nodes(3);
    world.create_replicated(TOPIC, 3, 1);
    let load = Load::start(&world);

    for replicas in [3, 2, 1] {
        world.ok(world.client().set_replicas(TOPIC, replicas));
        world.poll(async |client| client.unsettled_partitions(TOPIC).await.ok(), |left| *left == 0);
        world.run_for(secs(1));
        assert!(partitions(&world).iter().all(|partition| partition.in_sync.len() == replicas as usize));
        assert_eq!(world.nodes().map(|node| hosted(&world, node)).sum::<u32>(), 3 * replicas);
    }

    load.check(&world);
}

#[test]
fn clients_find_a_partition_whose_only_known_node_is_gone() {
    let mut world = World::three_nodes(4);
    world.create_replicated(TOPIC, 1, 1);
    let (load, first) = (Load::start(&world), world.leader_of(TOPIC, 0));
    world.join_node(1, 1, None);

    world.drain(first);
    world.kill(first);
    world.remove(first);

    load.check(&world);
}

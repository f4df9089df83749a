//! Leaders and replicas even out by themselves, and then rest.

use corelog_tests::{World, branches, secs};

use super::fixture::*;

fn leaders(world: &World) -> Vec<Option<u32>> {
    partitions(world).iter().map(|partition| partition.leader).collect()
}

#[test]
fn leaders_return_to_a_restarted_node_unless_balancing_is_off() {
    for (tuning, returned) in [(balancing(), true), (World::tuning(), false)] {
        let world = World::running(1, &[2, 1, 3], tuning);
        world.create_topic(TOPIC, 6);
        let before = leaders(&world);
        world.kill(2);
        (0..6).for_each(|partition| _ = world.produce(TOPIC, partition, &["missed"]));
        let meanwhile = leaders(&world);

        world.start(2);
        world.run_for(secs(5));

        assert_eq!(leaders(&world), if returned { before } else { meanwhile });
    }
}

#[test]
fn a_node_that_keeps_crashing_is_given_nothing() {
    let world = World::running(2, &[1, 1, 1], balancing());
    world.create_topic(TOPIC, 3);
    for _ in 0..6 {
        world.kill(2);
        world.run_for(secs(1) / 2);
        world.start(2);
        world.run_for(secs(1));
    }
    assert_eq!(branches().get("leadership returns"), None);
}

#[test]
fn many_partitions_even_out_over_racks_and_then_nothing_is_written() {
    let mut tuning = balancing();
    // Freeing the space of the old replicas is the last work that the moves cause.
    tuning.store.reclaim_after = secs(1);
    let mut world = World::stopped(3, &[2, 1, 1], tuning);
    for (node, rack) in [(1, "a"), (2, "b"), (3, "c")] {
        world.config_mut(node).rack = Some(rack.into());
        world.start(node);
    }
    world.wait_until_ready();
    world.create_topic(TOPIC, 120);

    for rack in ["a", "b", "c"] {
        world.join_node(1, 1, Some(rack));
    }
    world.wait_for_status(is_even);
    world.run_for(secs(5));

    for partition in partitions(&world) {
        let mut racks: Vec<_> = partition.in_sync.iter().map(|node| node % 3).collect();
        racks.sort();
        assert_eq!(racks, [0, 1, 2]);
    }
    world.assert_idle_for(secs(10));
}

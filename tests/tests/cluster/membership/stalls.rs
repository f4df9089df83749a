//! Moves that cannot end as they began.

use corelog_tests::{World, secs};

use super::fixture::*;

const BATCHES: usize = 96;

/// One partition of 6 MiB on the first nodes.
fn with_ballast(seed: u64, nodes: usize, replicas: u32) -> World {
    let world = World::running(seed, &vec![1; nodes], World::tuning());
    world.create_replicated(TOPIC, 1, replicas);
    (0..BATCHES).for_each(|_| _ = world.produce(TOPIC, 0, &[&"x".repeat(64 << 10)]));
    world
}

#[test]
fn a_move_that_fills_its_target_is_abandoned_and_its_partial_copy_deleted() {
    let world = with_ballast(1, 4, 3);
    let capacity = world.host(4).disk_usage();
    (0..capacity >> 16).for_each(|_| _ = world.produce(TOPIC, 0, &[&"x".repeat(64 << 10)]));
    world.ok(world.client().drain_node(2));
    wait(&world, |it| it.moving.is_some());
    // No earlier, since a node that is known to be full is no target.
    world.host(4).set_disk_capacity(capacity);

    assert_eq!(wait(&world, |it| it.moving.is_none()).replicas, [1, 2, 3]);

    world.host(4).set_disk_capacity(1 << 40);
    world.run_for(secs(5));
    assert_eq!((partitions(&world).remove(0).replicas, hosted(&world, 4)), (vec![1, 2, 3], 0));
}

#[test]
fn a_dead_voter_and_a_dead_learner_of_one_partition_are_both_removed() {
    let world = with_ballast(2, 7, 5);
    // Its new disk is too small for the refill, so node 4 never gets its vote back.
    world.wipe(4);
    world.host(4).set_disk_capacity(world.host(7).disk_usage());
    world.start(4);
    world.run_for(secs(5));
    (4..=5).for_each(|node| world.cut_power(node));
    world.run_for(secs(2));

    world.ok(world.client().remove_node(5));
    wait(&world, |it| it.moving.is_some());
    world.ok(world.client().remove_node(4));
    world.run_for(secs(150));
    assert_eq!(partitions(&world)[0].moving.map(|it| it.from), Some(Some(5)), "the learner holds the voter up");

    world.wait_for_status(|status| status.nodes.len() == 5 && is_whole(status));
    assert_eq!(world.values(TOPIC, 0).len(), BATCHES);
}

//! A wrong wall clock expires no record early.

use corelog_tests::World;

use super::*;

const YEAR_MS: i64 = 365 * 86_400_000;

fn keeping_a_minute(world: World) -> World {
    world.ok(world.client().create_topic(TOPIC, TopicOptions::default().retention(secs(60))));
    world
}

/// The one record, which was logged `age` seconds ago, stays for its minute and then goes.
#[track_caller]
fn assert_expires_on_time(world: &World, age: u64) {
    world.run_for(secs(55 - age));
    // Changing the limit makes the leader look at once.
    world.ok(world.client().set_retention(TOPIC, Some(secs(61))));
    world.run_for(secs(2));
    assert_eq!(world.values(TOPIC, 0), ["kept"]);
    world.run_for(secs(20));
    assert!(world.values(TOPIC, 0).is_empty());
}

#[test]
fn a_leaders_clock_that_leaps_ahead_expires_nothing_early() {
    let world = keeping_a_minute(World::three_nodes(1));
    world.produce(TOPIC, 0, &["kept"]);
    world.host(world.leader_of(TOPIC, 0)).jump_clock(YEAR_MS);
    assert_expires_on_time(&world, 0);
}

#[test]
fn clocks_that_all_leap_ahead_expire_nothing_early() {
    for world in [World::one_node(2), World::three_nodes(2)].map(keeping_a_minute) {
        world.produce(TOPIC, 0, &["kept"]);
        world.nodes().for_each(|node| world.host(node).jump_clock(YEAR_MS));
        assert_expires_on_time(&world, 0);
    }
}

#[test]
fn a_node_that_starts_with_a_clock_far_ahead_is_overruled_by_its_peers() {
    let world = World::three_nodes(3);
    world.ok(world.client().create_topic(TOPIC, TopicOptions::default().replicas(1).retention(secs(60))));
    let node = world.leader_of(TOPIC, 0);
    world.produce(TOPIC, 0, &["kept"]);
    world.stop(node);
    world.run_for(secs(30));
    world.host(node).jump_clock(YEAR_MS);
    world.start(node);
    assert_expires_on_time(&world, 30);
}

#[test]
fn a_sole_node_that_starts_with_a_clock_far_ahead_holds_expiry() {
    let world = keeping_a_minute(World::one_node(4));
    world.produce(TOPIC, 0, &["kept"]);
    world.stop(1);
    world.host(1).jump_clock(YEAR_MS);
    world.start(1);
    assert_expires_on_time(&world, 0);
}

#[test]
fn a_batch_logged_under_a_clock_that_was_behind_stays_when_that_is_set_right() {
    let world = keeping_a_minute(World::one_node(5));
    world.run_for(secs(70));
    world.host(1).jump_clock(-YEAR_MS);
    world.run_for(secs(1));
    world.produce(TOPIC, 0, &["kept"]);
    world.host(1).jump_clock(YEAR_MS);
    assert_expires_on_time(&world, 0);
}

#[test]
fn a_batch_logged_by_a_leader_whose_clock_is_behind_stays_under_the_next_leader() {
    let world = keeping_a_minute(World::three_nodes(6));
    let leader = world.leader_of(TOPIC, 0);
    world.host(leader).jump_clock(-YEAR_MS);
    world.run_for(secs(1));
    world.produce(TOPIC, 0, &["kept"]);
    world.stop(leader);
    assert_expires_on_time(&world, 0);
}

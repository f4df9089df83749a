//! One slow move, and what can happen in the middle of it.

use corelog_node::Tuning;
use corelog_protocol::messages::{AlterNode, SettingChange};
use corelog_tests::{World, secs};

use super::fixture::*;

const RATE: u64 = 100 << 10;
const BATCHES: usize = 40;
const BATCH_BYTES: usize = 10 << 10;

/// The move of the only partition's replica from a draining node to node 4. Copying it takes four seconds.
struct Moving {
    world: World,
    from: u32,
}

fn value(number: usize) -> String {
    format!("{number:0BATCH_BYTES$}")
}

impl Moving {
    fn halfway(seed: u64, from: u32) -> Self {
        let mut world = World::running(seed, &[2, 1, 1], Tuning { move_bytes_per_second: RATE, ..World::tuning() });
        world.create_topic(TOPIC, 1);
        (0..BATCHES).for_each(|number| _ = world.produce(TOPIC, 0, &[&value(number)]));
        world.join_node(2, 1, None);
        world.ok(world.client().drain_node(from));
        wait(&world, |partition| partition.copied >= Some(30));
        Self { world, from }
    }

    /// The move ends, and the new replica alone can supply every record.
    #[track_caller]
    fn assert_completes(&self) {
        let Self { world, from } = self;
        wait(world, |it| it.moving.is_none() && it.in_sync.len() == 3 && it.in_sync.contains(&4));
        world.run_for(secs(1));
        assert_eq!((hosted(world, *from), hosted(world, 4)), (0, 1));
        world.ok(world.client().set_replicas(TOPIC, 1));
        (1..=3).filter(|node| node != from).for_each(|node| _ = world.drain(node));
        assert_eq!(wait(world, |it| it.replicas == [4]).leader, Some(4));
        self.assert_kept();
    }

    #[track_caller]
    fn assert_kept(&self) {
        assert!(self.world.values(TOPIC, 0).into_iter().eq((0..BATCHES).map(value)));
    }
}

#[test]
fn a_rate_that_is_declared_for_the_nodes_slows_a_move_until_it_is_deleted() {
    let moving = Moving::halfway(40, 2);
    let limit = |change| {
        let changes = vec![("leader.replication.throttled.rate".to_owned(), change)];
        moving.world.write(|write| AlterNode { write, node: None, replace: false, changes }).unwrap();
    };
    limit(SettingChange::Set((RATE / 10).to_string()));
    moving.world.run_for(secs(8));
    assert!(wait(&moving.world, |_| true).moving.is_some());
    limit(SettingChange::Delete);
    moving.world.run_for(secs(5));
    assert!(wait(&moving.world, |_| true).moving.is_none());
}

#[test]
fn a_new_replica_is_a_learner_that_is_filled_at_the_set_rate_while_the_old_one_stays() {
    let moving = Moving::halfway(1, 2);
    let (world, began, seen) = (&moving.world, moving.world.now(), wait(&moving.world, |_| true));
    let ends = seen.moving.map(|it| (it.from, it.to));
    assert_eq!((ends, seen.in_sync, hosted(world, 2)), (Some((Some(2), Some(4))), vec![1, 2, 3], 1));
    assert_eq!(world.wait_for_status(|_| true).moving, 1);

    wait(world, |partition| partition.moving.is_none());

    let virtual_time = world.now() - began;
    assert!((secs(2)..secs(4)).contains(&virtual_time), "{virtual_time:?}");
    moving.assert_completes();
}

#[test]
fn a_move_survives_a_crash_of_either_end_and_of_both_leaders() {
    for (seed, victim) in [(2, 2), (3, 4), (4, 1)] {
        let moving = Moving::halfway(seed, 2);
        assert_eq!((moving.world.metadata_leader(), moving.world.leader_of(TOPIC, 0)), (1, 1));
        moving.world.cut_power(victim);
        moving.world.run_for(secs(2));
        moving.world.start_and_wait(victim);
        moving.assert_completes();
    }
}

#[test]
fn a_move_survives_a_wiped_disk_at_either_end() {
    for (seed, victim) in [(5, 1), (6, 4)] {
        let moving = Moving::halfway(seed, 1);
        moving.world.wipe(victim);
        moving.world.start_and_wait(victim);
        moving.assert_completes();
    }
}

#[test]
fn a_move_to_a_node_that_dies_for_good_is_abandoned_at_its_removal_or_after_a_while() {
    for (seed, removed) in [(7, true), (8, false)] {
        let moving = Moving::halfway(seed, 2);
        let world = &moving.world;
        world.cut_power(4);
        if removed {
            world.ok(world.client().resume_node(2));
            world.remove(4);
        }
        let partition = wait(world, |partition| partition.moving.is_none());
        assert_eq!((partition.replicas, partition.in_sync, partition.copied), (vec![1, 2, 3], vec![1, 2, 3], None));
        moving.assert_kept();
    }
}

#[test]
fn a_replica_moves_away_and_back() {
    let moving = Moving::halfway(9, 2);
    let world = &moving.world;
    wait(world, |partition| partition.moving.is_none());

    world.ok(world.client().resume_node(2));
    world.drain(4);

    assert_eq!(wait(world, |partition| partition.moving.is_none()).in_sync, [1, 2, 3]);
    moving.assert_kept();
}

#[test]
fn a_topic_that_is_deleted_in_the_middle_of_a_move_leaves_nothing_behind() {
    let Moving { world, .. } = Moving::halfway(10, 2);
    world.ok(world.client().delete_topic(TOPIC));
    world.run_for(secs(1));
    assert!(world.nodes().all(|node| hosted(&world, node) == 0) && world.wait_for_status(|_| true).moving == 0);
}

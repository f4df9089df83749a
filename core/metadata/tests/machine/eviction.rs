//! Which group goes at the limit of groups, and when.

use corelog_metadata::Plan;
use corelog_metadata::limits::{CONSUMER_GROUPS, EVICTION_HOURS};
use corelog_protocol::ErrorCode::*;
use corelog_protocol::messages::*;

use crate::world::*;

fn pass_hours(world: &mut World, hours: u32) {
    (0..hours).for_each(|_| _ = world.apply(AdvanceClock {}).unwrap());
}

fn exists(world: &mut World, group: &str) -> bool {
    world.call(DescribeConsumerGroup { name: name(group) }).is_ok()
}

/// A Kafka client commits from outside the group. True if that took an entry.
fn commit(world: &mut World, group: &str) -> bool {
    let commit =
        PrepareCommit { name: name(group), session: None, partitions: vec![world.partition("orders", 0).group] };
    let Plan::Log(entry) = world.view().plan_commit(USER, &commit, 1).unwrap() else { return false };
    world.apply(entry).is_ok()
}

#[test]
fn at_the_limit_the_longest_unused_group_goes_once_it_has_been_idle_for_seven_days() {
    let mut world = World::upgrading();
    let topics = vec![world.create_topic("orders", 1).unwrap().id];
    let member = world.join();
    commit(&mut world, "commits");
    ["reset", "oldest", "next"].into_iter().for_each(|group| _ = world.create_group(group, &["orders"]).unwrap());
    assert!(!world.metadata.needs_clock(), "format 1 has no clock");
    world.finish_upgrade();
    pass_hours(&mut world, 1);
    assert_eq!([(); 2].map(|()| commit(&mut world, "commits")), [true, false]);
    world.reset("reset").unwrap();
    for number in 5..CONSUMER_GROUPS {
        world.apply(OpenOffsets { name: name(&format!("{number}")), topics: topics.clone() }).unwrap();
    }

    pass_hours(&mut world, EVICTION_HOURS - 1);
    assert_refused(world.create_group("new", &["orders"]), LimitExceeded, "the limit");
    pass_hours(&mut world, 1);
    world.leave(member).unwrap();
    world.restart();
    let join = JoinConsumerGroup { name: name("new"), ..world.join_request(&["orders"]) };
    world.call(join).unwrap();
    let groups = ["billing", "commits", "reset", "oldest", "next"];
    assert_eq!(groups.map(|group| exists(&mut world, group)), [true, true, true, false, true]);

    world.delete_group("new").unwrap();
    assert!(commit(&mut world, "newer") && exists(&mut world, "next"), "nothing goes while there is room");
    assert!(commit(&mut world, "newest") && !exists(&mut world, "next"));
    assert_refused(world.create_group("last", &["orders"]), LimitExceeded, "the limit");
}

#[test]
fn the_clock_runs_only_while_a_group_is_growing_old() {
    let mut world = World::with_orders(1);
    let member = world.join();
    assert!(!world.metadata.needs_clock());
    world.leave(member).unwrap();
    pass_hours(&mut world, EVICTION_HOURS);
    assert!(world.metadata.needs_clock());
    pass_hours(&mut world, 1);
    assert!(!world.metadata.needs_clock());
}

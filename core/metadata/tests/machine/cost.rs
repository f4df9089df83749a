//! A change costs what it changes.

use std::time::Duration;

use corelog_metadata::PlacementPlanner;

use crate::world::*;

/// The slices of the partitions that the planner looks at beyond the first.
fn slices(planner: &mut PlacementPlanner, world: &World, now: Duration) -> usize {
    let mut advance = || {
        assert_eq!(planner.advance(world.view(), &world.health(&[]), true, now), []);
        planner.is_busy()
    };
    std::iter::from_fn(|| advance().then_some(())).count()
}

#[test]
fn topics_that_come_and_go_share_one_later_pass_of_a_large_cluster() {
    let (mut world, mut planner) = (World::with_orders(12_000), PlacementPlanner::default());
    assert!(slices(&mut planner, &world, Duration::ZERO) > 1);
    for number in 0..5 {
        world.create_topic(&format!("t{number}"), 3).unwrap();
        assert_eq!(slices(&mut planner, &world, Duration::from_secs(1)), 0);
    }
    world.delete_topic("t0").unwrap();
    assert_eq!(slices(&mut planner, &world, Duration::from_secs(2)), 0);

    assert!(slices(&mut planner, &world, Duration::from_secs(20)) > 1);
    assert_eq!(slices(&mut planner, &world, Duration::from_secs(60)), 0);
}

#[test]
fn a_view_tells_what_has_changed_since_an_older_one_also_after_a_snapshot() {
    let mut world = World::with_orders(1);
    let [gone, grown, _] = ["gone", "grown", "same"].map(|topic| world.create_topic(topic, 1).unwrap().id);
    let group = world.create_group("billing", &["same"]).unwrap().id;
    let older = world.view().clone();
    world.delete_topic("gone").unwrap();
    world.grow("grown", 2).unwrap();
    let new = world.create_topic("new", 1).unwrap().id;
    world.delete_group("billing").unwrap();
    assert_eq!(world.view().topics_changed_since(&older), [gone, grown, new].into());
    assert!(world.view().consumer_groups.deleted_since(0).unwrap().map(|deleted| deleted.id).eq([group]));

    world.restart();
    assert!(world.view().topics_changed_since(&older).is_superset(&[gone, grown, new].into()));
    assert!(world.view().consumer_groups.deleted_since(0).is_none());
}

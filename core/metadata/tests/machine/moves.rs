//! A move retires a replica only on a report that is about that very move.

use corelog_protocol::ErrorCode::*;
use corelog_protocol::NodeId;
use corelog_protocol::messages::*;

use crate::placement_fixture::*;
use crate::world::*;

/// One partition on nodes 1, 2 and 3, and an empty node 4.
fn with_spare_node() -> World {
    let mut world = World::with_orders(1);
    world.add_node(node(4, 2));
    world
}

#[test]
fn the_old_replica_is_retired_by_the_report_and_the_new_one_takes_its_place() {
    let mut world = with_spare_node();
    let before = world.partition("orders", 0);
    let moving = world.step("orders", 0, between(1, 4));
    world.restart();
    assert_eq!(
        (nodes_of(&moving), moving.preferred(), moving.replicas[3].founding),
        (vec![1, 2, 3, 4], NodeId(4), false)
    );
    assert!(!world.view().topics.is_retired(before.replicas[0].id));

    world.report(&moving);
    world.restart();

    let after = world.partition("orders", 0);
    assert_eq!((nodes_of(&after), after.moving, after.founders()), (vec![4, 2, 3], None, before.founders()));
    assert!(world.view().topics.is_retired(before.replicas[0].id));
}

#[test]
fn a_late_report_does_not_finish_the_same_move_made_again() {
    let mut world = with_spare_node();
    let first = world.step("orders", 0, between(1, 4));
    world.report(&first);
    let back = world.step("orders", 0, between(4, 1));
    assert_ne!(back.replicas[3].id, first.replicas[0].id);
    world.report(&back);
    let again = world.step("orders", 0, between(1, 4));

    world.report(&first);

    assert_eq!(world.partition("orders", 0), again);
}

#[test]
fn an_abandoned_move_keeps_both_replicas_until_the_group_has_turned_back() {
    let mut world = with_spare_node();
    let moving = world.step("orders", 0, between(1, 4));
    let abandoned = world.step("orders", 0, Step::Divert(NodeId(4)));
    world.report(&moving);
    assert!(moving.replicas.iter().all(|replica| !world.view().topics.is_retired(replica.id)));

    world.report(&abandoned);

    assert_eq!(nodes_of(&world.partition("orders", 0)), [1, 2, 3]);
    assert!(world.view().topics.is_retired(moving.replicas[3].id));
}

#[test]
fn a_report_from_before_the_target_lost_its_disk_retires_nothing() {
    let mut world = with_spare_node();
    let moving = world.step("orders", 0, between(1, 4));
    world.call(with_new_disk(4, 2, 99)).unwrap();

    world.report(&moving);

    assert!(
        !world.view().topics.is_retired(moving.replicas[0].id) && world.view().topics.is_retired(moving.replicas[3].id)
    );
}

#[test]
fn deleting_a_topic_retires_both_ends_of_its_move() {
    let mut world = with_spare_node();
    let moving = world.step("orders", 0, between(1, 4));
    world.delete_topic("orders").unwrap();
    world.report(&moving);
    world.restart();
    assert!(moving.replicas.iter().all(|replica| world.view().topics.is_retired(replica.id)));
    assert_eq!(world.call(DescribeCluster {}).unwrap().moving, 0);
}

#[test]
fn a_step_that_does_not_fit_changes_nothing() {
    let mut world = with_spare_node();
    let before = world.partition("orders", 0);
    let start = |from: Option<u32>, to: Option<u32>| Step::Start(Move { from: from.map(NodeId), to: to.map(NodeId) });
    let odd =
        [between(1, 2), between(4, 4), between(1, 9), start(None, None), start(Some(1), None), start(None, Some(4))];
    for step in odd.into_iter().chain([Step::Divert(NodeId(1)), Step::Prefer(NodeId(4))]) {
        assert_eq!(world.step("orders", 0, step), before, "{step:?}");
    }
}

#[test]
fn only_a_default_number_of_replicas_grows_with_the_cluster() {
    let mut world = World::with_shards(&[1]);
    world.create_topic("default", 2).unwrap();
    world.create_replicated("chosen", 2, 1).unwrap();
    (2..=4).for_each(|id| world.add_node(node(id, 1)));
    world.converge(&[], false);
    let copies = |topic| world.topic(topic).partitions.iter().map(|it| it.replicas.len()).collect::<Vec<_>>();
    assert_eq!([copies("default"), copies("chosen")], [[3, 3], [1, 1]]);
}

#[test]
fn fewer_replicas_cost_those_on_a_dead_node_first() {
    let mut world = World::with_orders(6);
    assert_refused(world.set_replicas("orders", 4), InvalidArgument, "cluster of 3");
    assert_refused(world.set_replicas("orders", 0), InvalidArgument, "at least 1");
    world.set_replicas("orders", 2).unwrap();
    world.converge(&[2], false);
    assert_eq!(world.holdings().0, [6, 0, 6]);
}

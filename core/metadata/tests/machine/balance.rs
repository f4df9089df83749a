//! Replicas and leaders even out, and then stay where they are.

use std::collections::BTreeSet;
use std::time::Duration;

use corelog_metadata::PlacementPlanner;
use corelog_protocol::messages::*;
use proptest::prelude::*;

use crate::placement_fixture::*;
use crate::world::*;

fn spread(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn after_nodes_have_joined_and_one_has_left_all_are_even_to_within_one(
        topics in prop::collection::vec(1..20u32, 1..5),
        replicas in 1..=3u8,
        nodes in 4..9u32,
        leaver in 1..=4u32,
    ) {
        let mut world = World::new();
        for (number, partitions) in topics.into_iter().enumerate() {
            world.create_replicated(&format!("t{number}"), partitions, replicas).unwrap();
        }
        (4..=nodes).for_each(|id| world.add_node(node(id, 2)));
        world.converge(&[], true);
        world.set_state(leaver, NodeState::Removing).unwrap();
        world.converge(&[], true);
        world.apply(ForgetNode { node: corelog_protocol::NodeId(leaver) }).unwrap();

        let (held, led) = world.holdings();
        prop_assert!(spread(&held) <= 1 && spread(&led) <= 1, "{:?} {:?}", held, led);
        let revision = world.view().revision();
        for down in [&[][..], &[nodes], &[]] {
            world.converge(down, true);
        }
        prop_assert_eq!(world.view().revision(), revision);
    }
}

#[test]
fn a_new_node_gets_its_share_of_each_topic_by_few_moves() {
    let mut world = World::with_orders(40);
    world.create_topic("refunds", 40).unwrap();
    world.add_node(node(4, 2));
    assert_eq!(world.converge(&[], false), 0);

    assert_eq!(world.converge(&[], true), 60);

    let share = |topic| world.topic(topic).partitions.iter().filter(|it| nodes_of(it).contains(&4)).count();
    assert_eq!([share("orders"), share("refunds")], [30, 30]);
}

#[test]
fn moves_spread_a_partition_over_racks_and_never_crowd_it() {
    let racked = |id, rack: &str| Registration { rack: Some(rack.into()), ..node(id, 1) };
    let mut world = World::of(vec![racked(1, "a"), racked(2, "a"), racked(3, "b")]);
    world.create_topic("orders", 12).unwrap();
    [racked(4, "c"), racked(5, "b"), racked(6, "b")].into_iter().for_each(|node| world.add_node(node));
    let assert_spread = |world: &World| {
        for partition in world.partitions() {
            let rack = |it: &corelog_metadata::Replica| &world.view().node(it.node).unwrap().registration.rack;
            assert_eq!(partition.replicas.iter().map(rack).collect::<BTreeSet<_>>().len(), 3);
        }
    };

    world.converge(&[], true);
    assert_spread(&world);
    assert_eq!(world.holdings().0, [6, 6, 4, 12, 4, 4]);

    world.set_state(1, NodeState::Draining).unwrap();
    world.converge(&[], true);
    assert_spread(&world);
    assert_eq!(world.holdings().0, [0, 12, 4, 12, 4, 4]);
}

#[test]
fn many_partitions_are_planned_in_slices_and_few_move_at_once() {
    let mut world = World::with_orders(50_000);
    world.add_node(node(4, 2));
    let (mut planner, health, mut slices) = (PlacementPlanner::default(), world.health(&[]), 0);
    while slices == 0 || planner.is_busy() {
        let mut steps = planner.advance(world.view(), &health, true, Duration::ZERO);
        steps.retain(|(_, step)| matches!(step, Step::Start(_)));
        if !steps.is_empty() {
            world.apply(Rearrange { steps }).unwrap();
        }
        slices += 1;
    }
    assert!(slices > 10, "{slices}");
    assert_eq!(world.call(DescribeCluster {}).unwrap().moving, 32);
}

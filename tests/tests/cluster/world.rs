//! The harness does what its stories rely on.

use corelog_node::NodeError;
use corelog_protocol::messages::DescribeShard;
use corelog_tests::World;

#[test]
fn records_outlive_a_clean_stop_a_kill_and_a_power_cut() {
    let world = World::one_node(1);
    world.create_topic("orders", 2);
    for (end, value) in [(World::stop as fn(&World, u32), "a"), (World::kill, "b"), (World::cut_power, "c")] {
        world.produce("orders", 1, &[value]);
        end(&world, 1);
        world.start_and_wait(1);
    }
    assert_eq!(world.values("orders", 1), ["a", "b", "c"]);
    assert!(world.take_errors(1).is_empty());
}

#[test]
fn other_nodes_lead_once_the_leaders_are_gone() {
    let world = World::three_nodes(2);
    world.create_topic("orders", 1);
    let leader = world.leader_of("orders", 0);
    world.kill(leader);
    assert_ne!(world.leader_of("orders", 0), leader);
    assert_ne!(world.metadata_leader(), leader);
    assert_eq!(world.produce("orders", 0, &["paid"]), 0);
}

#[test]
fn a_wire_reaches_the_shard_that_it_names() {
    let world = World::one_node(3);
    world.create_topic("orders", 3);
    let mut held = [0, 1].map(|shard| world.ok(world.wire(1, shard).call(DescribeShard {})).replicas);
    held.sort();
    assert_eq!(held, [1, 2]);
}

#[test]
fn the_reason_why_a_node_does_not_start_is_kept() {
    let mut world = World::one_node(4);
    world.stop(1);
    world.config_mut(1).shards = Some(5);
    world.start(1);
    world.run_until(|| !world.is_running(1));
    assert!(matches!(world.take_errors(1)[..], [NodeError::OtherShardCount { has: 2, asked: 5, .. }]));
}

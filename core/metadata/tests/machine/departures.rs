//! Nodes that are drained and removed.

use corelog_protocol::ErrorCode::*;
use corelog_protocol::NodeId;
use corelog_protocol::messages::NodeState::*;
use corelog_protocol::messages::*;

use crate::placement_fixture::*;
use crate::world::*;

fn check(world: &mut World, node: u32, state: NodeState, down: &[u32]) -> Outcome<()> {
    let request = SetNodeState { write: world.write(), node: NodeId(node), state };
    world.view().nodes.check_departure(&world.view().topics, &request, &world.health(down))
}

#[test]
fn a_draining_node_gives_up_what_others_can_take_and_gets_nothing_new() {
    let mut world = World::with_orders(6);
    world.create_replicated("pairs", 6, 2).unwrap();
    let request = world.topic_request("late", 3);
    let planned = world.plan(CreateTopic { replicas: Some(2), ..request });
    world.set_state(3, Draining).unwrap();
    assert_refused(world.apply(planned), Unavailable, "retry");
    assert_refused(world.create_replicated("triples", 1, 3), InvalidArgument, "draining");
    world.create_topic("new", 2).unwrap();
    world.converge(&[], false);

    let left = world.view().nodes.holdings(&world.view().topics, NodeId(3), LEADER, &world.health(&[])).unwrap();
    assert_eq!((left.replicas, left.stranded, left.sole, world.holdings().1[2]), (6, 6, 0, 0));

    world.set_state(3, Active).unwrap();
    assert_eq!(world.topic("new").replicas, 3);
}

#[test]
fn a_removed_node_gives_its_vote_to_the_next_and_its_directory_is_refused() {
    let mut world = World::with_shards(&[1; 6]);
    world.create_topic("orders", 12).unwrap();
    let replica = world.view().node(NodeId(2)).unwrap().metadata_replica;
    world.set_state(2, Removing).unwrap();
    assert_eq!(world.view().nodes.metadata_members().1, [(NodeId(2), replica)]);
    assert_refused(world.apply(ForgetNode { node: NodeId(2) }), Conflict, "not ready");
    assert_refused(world.set_state(2, Draining), Conflict, "being removed");

    assert_eq!(world.converge(&[2], false), 6);
    world.apply(ForgetNode { node: NodeId(2) }).unwrap();
    world.restart();

    assert!(world.view().topics.is_retired(replica) && world.view().nodes.removed_ids().eq([NodeId(2)]));
    assert_refused(world.set_state(2, Active), NodeNotFound, "no node 2");
    for fresh in [false, true] {
        assert_refused(world.call(EnrollNode { node: node(2, 1), fresh }), Fenced, "has been removed");
    }
    world.call(with_new_disk(2, 1, 99)).unwrap();
    assert_eq!(world.view().nodes.removed_ids().count(), 0);
    assert_refused(world.call(EnrollNode { node: node(2, 1), fresh: false }), Fenced, "has been removed");
}

#[test]
fn a_departure_that_would_cost_a_majority_or_a_copy_is_refused() {
    assert_refused(World::with_shards(&[1]).set_state(1, Draining), Unsafe, "the only node");
    assert_refused(World::with_orders(1).set_state(1, Removing), Unsafe, "`orders` has 3 replicas");
    for state in [Draining, Removing] {
        assert_refused(check(&mut World::new(), 1, state, &[3]), Unsafe, "metadata group would have no majority");
        assert_eq!(check(&mut World::new(), 3, state, &[3]), Ok(()));
    }

    let mut world = World::with_orders(1);
    (4..=5).for_each(|id| world.add_node(node(id, 1)));
    assert_refused(check(&mut world, 2, Removing, &[2, 3]), Unsafe, "partition 0 of topic `orders` has no majority");
    assert_eq!(check(&mut world, 2, Removing, &[2]), Ok(()));
    world.set_state(5, Draining).unwrap();
    assert_refused(check(&mut world, 2, Removing, &[4]), Unsafe, "no node that is up could take");
    world.create_replicated("single", 4, 1).unwrap();
    assert_refused(check(&mut world, 4, Removing, &[4]), Unsafe, "the only copy");
}

#[test]
fn a_move_gives_way_to_a_dead_target_and_to_the_removal_of_a_dead_member() {
    for (dead, removed, expected) in [(4, false, [1, 2, 3]), (3, true, [1, 2, 4])] {
        let mut world = World::with_orders(1);
        world.add_node(node(4, 1));
        world.step("orders", 0, between(1, 4));
        if removed {
            world.set_state(dead, Removing).unwrap();
        }
        world.converge(&[dead], false);
        assert_eq!(nodes_of(&world.partition("orders", 0)), expected);
    }
}

#[test]
fn a_removal_is_refused_while_the_node_that_would_gain_the_vote_is_down() {
    let mut world = World::with_shards(&[1; 6]);
    assert_refused(check(&mut world, 3, Removing, &[6]), Unsafe, "node 6 would gain the vote of node 3");
    assert_eq!(check(&mut world, 3, Removing, &[5]), Ok(()));

    assert_eq!(check(&mut world, 6, Removing, &[3, 6]), Ok(()));
    world.set_state(6, Removing).unwrap();
    assert_eq!(check(&mut world, 3, Removing, &[3, 6]), Ok(()));
}

#[test]
fn a_partial_copy_does_not_make_up_for_the_only_whole_one() {
    let mut world = World::with_shards(&[1]);
    world.create_replicated("single", 1, 1).unwrap();
    world.add_node(node(2, 1));
    world.set_state(1, Draining).unwrap();
    for step in [between(1, 2), Step::Divert(NodeId(2))] {
        world.step("single", 0, step);
        let left =
            world.view().nodes.holdings(&world.view().topics, NodeId(1), NodeId(2), &world.health(&[1])).unwrap();
        assert_eq!((left.stranded, left.sole), (1, 1), "{step:?}");
    }
}

//! Moves that cannot end, and how the planner gets round them.

use std::time::Duration;

use corelog_metadata::{Condition, Health, PlacementPlanner};
use corelog_protocol::NodeId;
use corelog_protocol::messages::NodeState::*;
use corelog_protocol::messages::*;

use crate::placement_fixture::*;
use crate::world::*;

/// A metadata leader to which no move is reported unless the test does it.
struct PlannerFixture {
    world: World,
    health: Health,
    planner: PlacementPlanner,
    now: Duration,
}

impl PlannerFixture {
    fn new(world: World, down: &[u32]) -> Self {
        Self { health: world.health(down), world, planner: PlacementPlanner::default(), now: Duration::ZERO }
    }

    fn set(&mut self, node: u32, condition: Condition) {
        self.health.0.insert(NodeId(node), condition);
    }

    fn run_for(&mut self, seconds: u64) {
        for _ in 0..seconds {
            let steps = self.planner.advance(self.world.view(), &self.health, false, self.now);
            if !steps.is_empty() {
                self.world.apply(Rearrange { steps }).unwrap();
            }
            self.now += Duration::from_secs(1);
        }
    }

    fn moves(&self, topic: &str) -> usize {
        self.world.topic(topic).partitions.iter().filter(|partition| partition.moving.is_some()).count()
    }

    /// From where and to where the first partition of `orders` is moving.
    fn ends(&self) -> (Option<u32>, Option<u32>) {
        let partition = self.world.partition("orders", 0);
        (partition.leaver().map(|node| node.0), partition.joiner().map(|node| node.0))
    }
}

/// The 32 partitions of `single` on node 1 take all of node 4's slots. Then node 2 is removed, and `orders` needs one.
fn with_taken_slots() -> PlannerFixture {
    let mut world = World::with_shards(&[1]);
    world.create_replicated("single", 32, 1).unwrap();
    (2..=5).for_each(|id| world.add_node(node(id, 1)));
    world.set_state(1, Draining).unwrap();
    world.set_state(4, Draining).unwrap();
    world.create_replicated("orders", 1, 3).unwrap();
    world.set_state(4, Active).unwrap();
    (0..32).for_each(|number| _ = world.step("single", number, between(1, 4)));
    world.set_state(2, Removing).unwrap();
    PlannerFixture::new(world, &[2])
}

#[test]
fn moves_from_a_dead_source_hold_up_no_others() {
    let mut fixture = with_taken_slots();
    fixture.run_for(600);
    assert_eq!(fixture.ends(), (None, None), "moves that are only slow keep their slots");

    fixture.set(1, Condition::Down);
    fixture.run_for(1);

    assert_eq!((fixture.ends(), fixture.moves("single")), ((Some(2), Some(4)), 32));
}

#[test]
fn moves_of_partitions_that_were_lost_with_a_disk_hold_up_others_only_for_a_while() {
    let mut fixture = with_taken_slots();
    fixture.world.call(with_new_disk(1, 1, 99)).unwrap();
    fixture.run_for(120);
    assert_eq!(fixture.ends(), (None, None));

    fixture.run_for(121);

    assert_eq!((fixture.ends(), fixture.moves("single")), ((Some(2), Some(4)), 32));
}

#[test]
fn a_move_to_a_disk_that_stays_full_is_abandoned_and_not_tried_again_for_a_while() {
    let mut world = World::with_orders(1);
    world.add_node(node(4, 1));
    world.set_state(3, Removing).unwrap();
    let mut fixture = PlannerFixture::new(world, &[3]);
    for condition in [Condition::Up, Condition::Full, Condition::Up, Condition::Full] {
        fixture.set(4, condition);
        fixture.run_for(29);
        assert_eq!(fixture.ends(), (Some(3), Some(4)));
    }

    fixture.run_for(10);
    let abandoned = fixture.world.partition("orders", 0);
    assert_eq!((fixture.ends(), nodes_of(&abandoned)), ((Some(4), None), vec![1, 2, 3, 4]));
    fixture.world.report(&abandoned);
    fixture.set(4, Condition::Up);

    fixture.run_for(280);
    assert_eq!(fixture.ends(), (None, None));
    fixture.run_for(20);
    assert_eq!(fixture.ends(), (Some(3), Some(4)));
}

#[test]
fn dead_members_that_are_being_removed_take_turns_to_leave_since_any_may_lack_a_vote() {
    let mut world = World::with_shards(&[1; 7]);
    world.create_replicated("orders", 1, 7).unwrap();
    (8..=10).for_each(|id| world.add_node(node(id, 1)));
    world.step("orders", 0, between(5, 8));
    (5..=7).for_each(|id| _ = world.set_state(id, Removing).unwrap());
    let mut fixture = PlannerFixture::new(world, &[5, 6, 7]);
    fixture.run_for(120);
    assert_eq!(fixture.ends(), (Some(5), Some(8)));

    for leaver in [6, 7, 5] {
        fixture.run_for(240);
        assert_eq!(fixture.ends(), (Some(leaver), Some(8)));
    }
}

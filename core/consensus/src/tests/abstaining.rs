use corelog_protocol::Term;

use super::world::{World, member, ms};
use crate::Replica;

fn abstain(world: &mut World, id: usize, millis: u64) {
    let until = world.now + ms(millis);
    world.call(id, |replica, cx| replica.abstain(until, cx));
}

#[test]
fn a_leader_that_abstains_votes_for_its_successor_and_follows_it() {
    let mut world = World::asleep(2);
    abstain(&mut world, 0, 60_000);
    world.run_for(ms(100));
    world.propose(1, "a").unwrap();
    world.run_for(ms(100));
    assert_eq!((world.stored(0), world.replica(0).deadline()), (vec!["a"], None));
}

#[test]
fn a_group_in_which_all_abstain_elects_a_leader_when_the_time_is_up() {
    let mut world = World::asleep(3);
    (0..3).for_each(|id| abstain(&mut world, id, 5000));
    abstain(&mut world, 1, 10);
    world.run_for(ms(4999));
    assert!(world.leader().is_none() && !world.sent.iter().any(|packet| packet.is_pre_vote()));

    world.run_for(ms(200));
    assert!(world.serving().is_some());
}

#[test]
fn a_replica_that_abstains_does_not_take_over() {
    let mut world = World::asleep(3);
    abstain(&mut world, 1, 60_000);
    world.call(0, |replica, cx| replica.transfer(member(1).replica, cx));
    world.settle();
    assert_eq!((world.serving(), world.replica(1).term()), (Some(0), Term(1)));
}

#[test]
fn a_candidate_that_abstains_is_not_elected_by_votes_already_cast() {
    let mut world = World::asleep(3);
    world.call(1, Replica::start_election);
    world.run_for(ms(4));
    abstain(&mut world, 1, 60_000);
    world.settle();
    assert!(world.serving().is_some() && world.invariants.leaders.values().all(|&leader| leader != member(1)));
}

#[test]
fn a_sole_voter_does_not_abstain() {
    let mut world = World::asleep(1);
    abstain(&mut world, 0, 60_000);
    assert_eq!(world.serving(), Some(0));
}

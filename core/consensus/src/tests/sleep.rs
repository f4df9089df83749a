use corelog_protocol::{NodeId, Term};

use super::script::{append, at};
use super::world::{World, member, ms};
use crate::Replica;
use crate::leader::Leader;
use crate::message::Body;
use crate::progress::Progress;

#[test]
fn an_idle_group_has_no_deadline_and_sends_nothing() {
    let mut world = World::asleep(3);
    world.propose(0, "a").unwrap();
    world.run_for(ms(20));
    assert!((0..3).all(|id| world.replica(id).deadline().is_none()));

    world.sent.clear();
    world.run_for(ms(3_600_000));
    (0..3).for_each(|id| world.call(id, Replica::handle_timeout));
    assert!(world.sent.is_empty());
}

#[test]
fn a_replica_is_a_few_hundred_bytes() {
    assert!(size_of::<Replica>() <= 368);
    assert!(size_of::<Leader>() + 2 * size_of::<Progress>() <= 400);
}

#[test]
fn a_leader_sleeps_while_a_follower_is_down_and_serves_it_when_it_returns() {
    let mut world = World::asleep(3);
    world.crash(2);
    world.write(&["a"]);
    assert_eq!(world.in_sync(0), [0, 1]);

    world.start(2);
    world.run_for(ms(15));
    assert_eq!((world.stored(2), world.in_sync(0)), (vec!["a"], vec![0, 1, 2]));
}

#[test]
fn a_replica_without_links_to_a_majority_sleeps_until_one_comes_up() {
    let mut world = World::asleep(3);
    world.crash(0);
    world.crash(1);
    world.settle();
    assert_eq!((world.replica(2).leader(), world.sent.len()), (None, 0));

    world.start(1);
    world.run_for(ms(50));
    assert!(world.serving().is_some());
}

#[test]
fn a_leader_without_links_to_a_majority_steps_down_and_tells_whom_it_can() {
    let mut world = World::asleep(5);
    for (near, far) in [0, 1].into_iter().flat_map(|near| (2..5).map(move |far| (near, far))) {
        world.set_link(near, far, false);
    }
    world.run_for(world.timing.quorum_timeout - ms(1));
    assert!(world.replica(0).is_leader());

    world.settle();
    assert_eq!((world.replica(0).leader(), world.replica(1).leader(), world.serving()), (None, None, Some(2)));
}

#[test]
fn a_link_that_flaps_costs_no_election() {
    let mut world = World::asleep(3);
    world.reset_links_of(NodeId(0));
    world.settle();
    assert_eq!((world.serving(), world.replica(0).term()), (Some(0), Term(1)));
}

#[test]
fn stepping_down_is_announced_until_it_is_acknowledged() {
    let mut world = World::asleep(3);
    world.lose(|_| true);
    world.call(0, Replica::step_down);
    world.run_for(ms(2000));
    assert_eq!(world.replica(1).leader(), Some(member(0)));

    world.lose(|packet| packet.is_pre_vote() && packet.from == member(0));
    world.settle();
    assert_eq!(world.serving(), Some(1));
}

#[test]
fn a_leader_restarted_behind_healthy_links_is_not_believed_in() {
    let mut world = World::asleep(3);
    world.hosts[0].replica = None;
    world.start(0);
    world.run_for(ms(1));
    assert_eq!((world.replica(1).leader(), world.replica(2).leader()), (None, None));

    world.run_for(ms(50));
    assert!(world.serving().is_some());
}

#[test]
fn a_sweep_costs_a_healthy_group_a_few_messages_and_no_write() {
    let mut world = World::asleep(3);
    (0..3).for_each(|id| world.call(id, Replica::sweep));
    assert!(world.hosts.iter().all(|host| host.disk_queue.is_empty()));
    world.settle();
    assert_eq!((world.serving(), world.replica(0).term(), world.sent.len()), (Some(0), Term(1), 6));
}

#[test]
fn one_followers_sweep_replaces_a_leader_that_vanished_in_silence() {
    let mut world = World::asleep(3);
    world.delete(0);
    world.call(2, Replica::sweep);
    world.run_for(ms(10_000));
    assert!(world.serving().is_some());
}

#[test]
fn a_leader_that_can_speak_but_not_hear_is_replaced_when_its_links_time_out() {
    let mut world = World::asleep(3);
    world.lose(|packet| packet.to == member(0));
    let index = world.propose(0, "a").unwrap();
    world.run_for(ms(500));
    assert!(world.replica(0).commit() < index);

    (1..3).for_each(|node| world.set_link(0, node, false));
    world.settle();
    assert_eq!((world.serving(), world.stored(1), world.replica(0).is_leader()), (Some(1), vec!["a"], false));
}

#[test]
fn a_message_that_outlives_its_link_does_not_put_a_follower_to_sleep() {
    let mut world = World::asleep(3);
    world.crash(0);
    world.run_for(ms(1));
    (1..3).for_each(|id| world.tell(id, 0, 1, append(at(1, 1), 1, &[])));
    world.settle();
    assert_eq!(world.serving(), Some(1));
    assert_eq!(world.count_sent(|body| matches!(body, Body::Vote { .. })), 1);
}

#[test]
fn a_sleeping_leader_that_cannot_hear_its_successor_is_told_by_a_follower() {
    let mut world = World::asleep(3);
    world.set_link(0, 1, false);
    world.run_for(ms(1));
    world.elect(1);
    world.run_for(ms(10));
    assert_eq!((world.serving(), world.replica(0).is_leader()), (Some(1), false));
}

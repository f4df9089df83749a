use corelog_protocol::{Index, Term};

use super::script::{append, at, entry};
use super::world::{World, member, ms};
use crate::message::Body;
use crate::{Refusal, Want};

#[test]
fn followers_commit_an_entry_while_the_leaders_own_write_is_in_flight() {
    let mut world = World::asleep(3);
    world.hosts[0].disk_stalled = true;
    let index = world.propose(0, "a").unwrap();
    world.run_for(ms(4));
    assert_eq!((world.replica(0).commit(), world.stored(0)), (index, vec![]));
}

#[test]
fn the_leader_counts_itself_only_when_its_write_is_durable() {
    let mut world = World::asleep(3);
    world.crash(2);
    world.hosts[0].disk_stalled = true;
    let index = world.propose(0, "a").unwrap();
    world.run_for(ms(1000));
    assert!(world.replica(0).commit() < index);

    world.hosts[0].disk_stalled = false;
    world.run_for(ms(10));
    assert_eq!(world.replica(1).commit(), index);
}

/// Figure 8 of the Raft paper.
#[test]
fn an_earlier_terms_entry_is_not_committed_by_counting_its_copies() {
    let mut world = World::asleep(5);
    world.conditions.max_entries = 1;
    world.lose(|packet| !packet.involves(1));
    world.propose(0, "doomed").unwrap();
    world.run_for(ms(10));
    world.crash(0);

    world.lose(|packet| packet.is_pre_vote() || packet.message.entries().iter().any(|entry| entry.term > Term(1)));
    world.elect(4);
    world.crash(4);
    world.start(0);
    world.elect(0);
    world.run_for(ms(50));
    assert!((0..4).all(|id| world.stored(id) == ["doomed"]));
    assert!(world.replica(0).commit() < Index(2));
    assert_eq!(world.propose(0, "early"), Err(Refusal::NotReady));

    world.crash(0);
    world.start(4);
    world.elect(4);
    world.lose_nothing();
    world.revive([0]);
    assert!((0..5).all(|id| world.stored(id).is_empty()));
}

#[test]
fn a_completion_from_before_a_truncation_acknowledges_nothing() {
    let mut world = World::asleep(3);
    world.lose(|_| true);
    world.hosts[1].disk_stalled = true;
    world.tell(1, 2, 3, append(at(1, 1), 1, &[]));
    world.tell(1, 2, 3, append(at(1, 1), 1, &[entry(2, "old"), entry(2, "old")]));
    world.tell(1, 0, 4, append(at(1, 1), 1, &[]));
    world.tell(1, 0, 4, append(at(1, 1), 1, &[entry(4, "new")]));
    let held = |world: &World| match world.sent.last().unwrap().message.body {
        Body::Ack(ack) => ack.held(),
        ref other => panic!("{other:?} is no acknowledgement"),
    };

    (0..3).for_each(|_| world.finish_disk_job(1));
    assert_eq!((world.stored(1), held(&world)), (vec!["old", "old"], Index(1)));
    world.finish_disk_job(1);
    assert_eq!((world.stored(1), held(&world)), (vec!["new"], Index(2)));
}

#[test]
fn a_long_stale_tail_is_replaced_after_one_rejection() {
    let mut world = World::asleep(3);
    world.lose(|packet| packet.involves(0));
    (0..50).for_each(|_| _ = world.propose(0, "stale").unwrap());
    world.elect(1);
    world.run_for(ms(10));
    (0..20).for_each(|_| _ = world.propose(1, "fresh").unwrap());
    world.run_for(ms(10));
    world.elect(2);

    world.heal();
    assert_eq!(world.stored(0), ["fresh"; 20]);
    assert_eq!(world.count_sent(|body| matches!(body, Body::Reject { .. })), 1);
}

#[test]
fn a_late_append_does_not_shorten_the_log() {
    let mut world = World::asleep(3);
    world.lose(|packet| packet.to == member(0));
    world.propose(0, "a").unwrap();
    world.run_for(ms(5));
    let late = world.sent[0].clone();
    world.propose(0, "b").unwrap();
    world.run_for(ms(5));

    world.tell(1, 0, 1, late.message.body);
    world.run_for(ms(5));
    assert_eq!(world.stored(1), ["a", "b"]);
}

#[test]
fn a_slow_follower_fills_its_own_window_and_slows_nobody() {
    let mut world = World::unborn(3, Some(0), 1);
    world.timing.window_bytes = 200;
    world.revive(0..3);
    world.hosts[2].disk_stalled = true;
    for _ in 0..300 {
        let index = world.propose(0, "12345678").unwrap();
        world.run_for(ms(4));
        assert_eq!(world.replica(0).commit(), index);
    }
    assert_eq!((world.replica(2).last(), world.in_sync(0)), (Index(1 + 200 / 40), vec![0, 1]));

    world.hosts[2].disk_stalled = false;
    world.settle();
    assert_eq!((world.stored(2).len(), world.in_sync(0)), (300, vec![0, 1, 2]));
}

#[test]
fn steady_traffic_carries_the_commit_index_and_one_notice_follows_it() {
    let mut world = World::asleep(3);
    for _ in 0..200 {
        world.propose(0, "a").unwrap();
        world.run_for(ms(6));
        assert_eq!(world.in_sync(0), [0, 1, 2]);
    }
    assert_eq!(world.sent.len(), 200 * 4);

    world.run_for(ms(6));
    assert_eq!(world.sent.len(), 201 * 4);
    assert!((0..3).all(|id| world.replica(id).commit() == Index(201)));
}

#[test]
fn a_lost_append_is_sent_again_without_new_traffic() {
    let mut world = World::asleep(3);
    world.lose(|_| true);
    let index = world.propose(0, "a").unwrap();
    world.run_for(ms(1));
    world.heal();
    assert!((0..3).all(|id| world.replica(id).commit() == index));
}

#[test]
fn entries_that_are_no_longer_wanted_or_no_longer_in_the_log_are_not_sent() {
    let mut world = World::asleep(2);
    world.conditions.read = 1000..=1000;
    world.propose(0, "a").unwrap();
    let max_bytes = world.timing.window_bytes;
    let wants: Vec<_> = world.replica(0).wants().collect();
    assert_eq!(wants, [Want::Entries { to: member(1), from: Index(2), max_bytes }]);

    for (from, entries) in [(1, vec![entry(1, "a")]), (2, vec![entry(7, "a")]), (2, vec![entry(1, "a"); 2])] {
        world.call(0, |replica, cx| replica.send_entries(member(1), Index(from), entries, cx));
    }
    assert!(world.sent.is_empty());
}

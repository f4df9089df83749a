use super::world::{World, ms};
use crate::message::Body;
use crate::{ReadStatus, Replica};

#[test]
fn a_read_is_confirmed_by_one_round_and_writes_nothing() {
    let mut world = World::asleep(3);
    let last = world.replica(0).last();
    let read = world.call(0, Replica::read_index).unwrap();
    assert_eq!(world.replica(0).read_status(read), ReadStatus::Pending);
    assert!(world.hosts.iter().all(|host| host.disk_queue.is_empty()));
    world.settle();
    assert_eq!((world.replica(0).read_status(read), read.index), (ReadStatus::Confirmed, last));
    assert_eq!(world.sent.len(), 4);
    assert!(world.hosts.iter().all(|host| host.disk.last() == last));
}

#[test]
fn a_leader_that_was_deposed_in_its_sleep_confirms_no_later_read() {
    let mut world = World::asleep(3);
    let earlier = world.call(0, Replica::read_index).unwrap();
    world.settle();
    world.lose(|packet| packet.involves(0));
    world.elect(1);
    let later = world.call(0, Replica::read_index).unwrap();
    // The answers to the earlier round, once more.
    world.tell(0, 2, 1, Body::LeaderConfirmed { round: earlier.round });
    world.run_for(ms(2000));
    assert_eq!(world.replica(0).read_status(later), ReadStatus::Pending);
    world.heal();
    assert_eq!(world.replica(0).read_status(later), ReadStatus::Deposed);
}

#[test]
fn a_round_that_is_lost_is_sent_again() {
    let mut world = World::asleep(3);
    world.lose(|_| true);
    let read = world.call(0, Replica::read_index).unwrap();
    world.heal();
    assert_eq!(world.replica(0).read_status(read), ReadStatus::Confirmed);
}

#[test]
fn a_sole_voter_confirms_at_once() {
    let mut world = World::asleep(1);
    let status = world.call(0, |replica, cx| replica.read_index(cx).map(|read| replica.read_status(read)));
    assert_eq!(status, Ok(ReadStatus::Confirmed));
}

#[test]
fn before_the_switch_a_read_uses_only_messages_of_format_1() {
    let mut world = World::asleep(3);
    world.has_format_2 = false;
    let read = world.call(0, Replica::read_index).unwrap();
    assert_eq!(world.replica(0).read_status(read), ReadStatus::Pending);
    world.settle();
    assert_eq!(world.replica(0).read_status(read), ReadStatus::Confirmed);
    assert_eq!(world.count_sent(|body| matches!(body, Body::Append { .. } | Body::Ack(_))), world.sent.len());
}

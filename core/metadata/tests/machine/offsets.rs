//! Under which epochs Kafka's clients reach a group's offsets, and how a group changes its protocol.

use std::collections::BTreeSet;

use corelog_metadata::Plan;
use corelog_protocol::ErrorCode::*;
use corelog_protocol::messages::*;
use corelog_protocol::{NodeId, Reply, UserId};

use crate::classroom::*;
use crate::world::*;

fn locate() -> LocateOffsets {
    LocateOffsets { name: name("billing"), session: None, logged: false }
}

#[test]
fn a_member_commits_until_the_next_generation_opens_and_again_when_that_is_logged() {
    let (mut room, [old]) = Classroom::with([newcomer()]);
    let second = room.join(newcomer());
    let epoch = room.commit(Some(&old), 0).unwrap();
    let (a, b) = (room.rejoin(std::slice::from_ref(&old)).remove(0), room.session(second));
    assert_eq!((room.commit(Some(&old), 0), room.commit(Some(&a), 0)), (Err(StaleGeneration), Err(Rebalancing)));

    room.assign(&[(&a, &[1]), (&b, &[0])]);
    let next = room.commit(Some(&b), 0).unwrap();
    assert!(next > epoch && room.is_in_force(next) && !room.is_in_force(epoch));
    assert_eq!(room.world.call(locate()).unwrap().shared, Some(next), "a member's read claims the partition");
    room.fail_over();
    assert_eq!((room.commit(Some(&old), 0), room.commit(Some(&b), 0)), (Err(StaleGeneration), Ok(next)));
}

#[test]
fn a_cooperative_member_commits_what_it_gives_up_until_another_owns_it() {
    let (mut room, sessions) = Classroom::with([newcomer(), newcomer()]);
    let sessions = room.rejoin(&sessions);
    room.assign(&[(&sessions[0], &[]), (&sessions[1], &[1])]);
    room.commit(Some(&sessions[0]), 0).unwrap();

    let sessions = room.rejoin(&sessions);
    room.assign(&[(&sessions[0], &[]), (&sessions[1], &[0, 1])]);
    assert_eq!(room.commit(Some(&sessions[0]), 0), Err(StaleGeneration));
    room.commit(Some(&sessions[1]), 0).unwrap();
}

#[test]
fn a_commit_from_outside_creates_the_group_and_passes_only_while_it_is_empty() {
    let mut room = Classroom::new();
    let epoch = room.commit(None, 0).unwrap();
    assert_eq!((room.commit(None, 3), room.is_in_force(epoch)), (Ok(epoch), true));
    assert_eq!(room.world.billing().summary.topics, [(room.world.topic("orders").id, name("orders"))]);
    assert_eq!(room.world.call(locate()).unwrap().shared, None);

    let ticket = room.join(newcomer());
    let a = room.session(ticket);
    assert_eq!(room.commit(None, 0), Err(NotAMember));
    room.assign(&[(&a, &[0])]);
    assert!(!room.is_in_force(epoch));
    let of_the_member = room.commit(Some(&a), 0).unwrap();

    room.log_hangs = true;
    let leave = room.begin_leave(&a.member, None);
    assert!(room.is_waiting(leave), "the last leave is answered when the log has the group empty");
    assert_eq!((room.commit(None, 0), room.commit(Some(&a), 0)), (Err(Unavailable), Err(NotAMember)));
    room.log_hangs = false;
    room.settle();
    assert!(!room.is_waiting(leave));
    assert!(room.commit(None, 0).unwrap() > of_the_member);
    assert_eq!(room.commit(Some(&a), 0), Err(NotAMember));
}

#[test]
fn a_group_has_members_of_one_protocol_at_a_time_and_keeps_its_id() {
    let (mut room, [a]) = Classroom::with([newcomer()]);
    let (id, epoch) = (room.world.billing().summary.id, room.commit(Some(&a), 0).unwrap());
    assert_refused(room.world.join_reading(&["orders"]), ProtocolMismatch, "speak Kafka's classic protocol");
    assert_refused(room.world.reset("billing"), NotEmpty, "still has members");
    room.leave(&a.member, None).unwrap();

    // A native member gets in before the next generation is logged.
    let ticket = room.join(newcomer());
    let late = room.session(ticket);
    let native = room.world.join_reading(&[]).unwrap();
    let ticket = room.sync(&late, &[(&late, &[0])]);
    assert_refused(room.synced(ticket), ProtocolMismatch, "do not speak");
    assert!(native.group == id && room.world.grants(native).iter().all(|(_, grant)| grant.epoch > epoch));
    let ticket = room.join(newcomer());
    assert_refused(room.joined(ticket), ProtocolMismatch, "do not speak");
    assert_eq!(room.commit(None, 0), Err(NotAMember));

    room.world.leave(native).unwrap();
    let ticket = room.join(newcomer());
    let b = room.session(ticket);
    room.assign(&[(&b, &[0])]);
    assert_eq!(room.world.billing().summary.id, id);
    room.world.restart();
}

#[test]
fn locating_offsets_logs_nothing() {
    let mut room = Classroom::new();
    let plan = |room: &Classroom| {
        room.world.metadata.plan(UserId::NODE, LocateOffsets { logged: true, ..locate() }.into(), LEADER)
    };
    assert_refused(plan(&room), ConsumerGroupNotFound, "billing");
    room.commit(None, 0).unwrap();
    assert!(matches!(plan(&room), Ok(Plan::Answer(Reply::LocateOffsets(_)))));
}

#[test]
fn a_group_with_too_many_topics_sheds_those_that_nobody_is_assigned() {
    let (mut room, _) = Classroom::with([newcomer()]);
    let topics: Vec<_> = (0..257).map(|number| format!("t{number}")).collect();
    topics.iter().for_each(|topic| _ = room.world.create_topic(topic, 1).unwrap());
    let ids: Vec<_> = room.world.view().topics().skip(1).map(|topic| topic.id).collect();
    let open = |topics: &[_]| OpenOffsets { name: name("billing"), topics: topics.to_vec() };
    assert_refused(room.world.apply(open(&ids[..256])), LimitExceeded, "256 topics");
    room.world.apply(open(&ids[..255])).unwrap();
    room.world.apply(open(&ids[256..])).unwrap();
    let names = room.world.billing().summary.topics.into_iter().map(|(_, name)| name.name);
    assert_eq!(Vec::from_iter(names), ["orders", "t256"]);
    room.world.delete_topic("orders").unwrap();
    room.world.restart();
}

#[test]
fn a_generation_has_room_for_as_many_topics_whatever_the_last_one_read() {
    let (mut room, [a]) = Classroom::with([newcomer()]);
    let mut assigned = vec![0, 0, 0, 0, 1, 0];
    for number in 0..256 {
        let topic = format!("t{number:03}");
        room.world.create_topic(&topic, 1).unwrap();
        assigned.extend([&[0, 4], topic.as_bytes(), &[0, 0, 0, 1, 0, 0, 0, 0]].concat());
    }
    let a = room.rejoin(&[a]).remove(0);
    let ticket = room.sync_bytes(&a, vec![(a.member.clone(), assigned.clone())]);
    assert_eq!(room.synced(ticket), Ok(assigned));
    assert_eq!(room.world.billing().summary.topics.len(), 256);
    room.world.restart();
}

#[test]
fn a_rebuild_ends_the_generation_and_voids_its_epoch() {
    let (mut room, [a]) = Classroom::with([newcomer()]);
    let epoch = room.commit(Some(&a), 0).unwrap();
    room.world.metadata.outlive(&BTreeSet::from([NodeId(1)]), 0).unwrap();
    room.fail_over();
    assert_eq!((room.heartbeat(&a), room.is_in_force(epoch)), (Err(NotAMember), false));
}

//! Under which epochs Kafka's clients reach a group's offsets, and how a group changes its protocol.

use std::collections::BTreeSet;

use corelog_metadata::Plan;
use corelog_protocol::ErrorCode::*;
use corelog_protocol::messages::*;
use corelog_protocol::{NodeId, Reply, UserId};

use crate::classic_fixture::*;
use crate::world::*;

fn locate() -> LocateOffsets {
    LocateOffsets { name: name("billing"), session: None, logged: false }
}

#[test]
fn a_member_commits_until_the_next_generation_opens_and_again_when_that_is_logged() {
    let (mut host, [old]) = ClassicLeader::with([newcomer()]);
    let second = host.join(newcomer());
    let epoch = host.commit(Some(&old), 0).unwrap();
    let (a, b) = (host.rejoin(std::slice::from_ref(&old)).remove(0), host.session(second));
    assert_eq!((host.commit(Some(&old), 0), host.commit(Some(&a), 0)), (Err(StaleGeneration), Err(Rebalancing)));

    host.assign(&[(&a, &[1]), (&b, &[0])]);
    let next = host.commit(Some(&b), 0).unwrap();
    assert!(next > epoch && host.is_in_force(next) && !host.is_in_force(epoch));
    assert_eq!(host.world.call(locate()).unwrap().shared, Some(next), "a member's read claims the partition");
    host.fail_over();
    assert_eq!((host.commit(Some(&old), 0), host.commit(Some(&b), 0)), (Err(StaleGeneration), Ok(next)));
}

#[test]
fn a_cooperative_member_commits_what_it_gives_up_until_another_owns_it() {
    let (mut host, sessions) = ClassicLeader::with([newcomer(), newcomer()]);
    let sessions = host.rejoin(&sessions);
    host.assign(&[(&sessions[0], &[]), (&sessions[1], &[1])]);
    host.commit(Some(&sessions[0]), 0).unwrap();

    let sessions = host.rejoin(&sessions);
    host.assign(&[(&sessions[0], &[]), (&sessions[1], &[0, 1])]);
    assert_eq!(host.commit(Some(&sessions[0]), 0), Err(StaleGeneration));
    host.commit(Some(&sessions[1]), 0).unwrap();
}

#[test]
fn a_commit_from_outside_creates_the_group_and_passes_only_while_it_is_empty() {
    let mut host = ClassicLeader::new();
    let epoch = host.commit(None, 0).unwrap();
    assert_eq!((host.commit(None, 3), host.is_in_force(epoch)), (Ok(epoch), true));
    assert_eq!(host.world.billing().summary.topics, [(host.world.topic("orders").id, name("orders"))]);
    assert_eq!(host.world.call(locate()).unwrap().shared, None);

    let a = host.enter(newcomer());
    assert_eq!(host.commit(None, 0), Err(NotAMember));
    host.assign(&[(&a, &[0])]);
    assert!(!host.is_in_force(epoch));
    let of_the_member = host.commit(Some(&a), 0).unwrap();

    host.log_hangs = true;
    let leave = host.begin_leave(&a.member, None);
    assert!(host.is_waiting(leave), "the last leave is answered when the log has the group empty");
    assert_eq!((host.commit(None, 0), host.commit(Some(&a), 0)), (Err(Unavailable), Err(NotAMember)));
    host.log_hangs = false;
    host.settle();
    assert!(!host.is_waiting(leave));
    assert!(host.commit(None, 0).unwrap() > of_the_member);
    assert_eq!(host.commit(Some(&a), 0), Err(NotAMember));
}

#[test]
fn a_group_has_members_of_one_protocol_at_a_time_and_keeps_its_id() {
    let (mut host, [a]) = ClassicLeader::with([newcomer()]);
    let (id, epoch) = (host.world.billing().summary.id, host.commit(Some(&a), 0).unwrap());
    assert_refused(host.world.join_reading(&["orders"]), ProtocolMismatch, "speak Kafka's classic protocol");
    assert_refused(host.world.reset("billing"), NotEmpty, "still has members");
    host.leave(&a.member, None).unwrap();

    // A native member gets in before the next generation is logged.
    let late = host.enter(newcomer());
    let native = host.world.join_reading(&[]).unwrap();
    let request_id = host.sync(&late, &[(&late, &[0])]);
    assert_refused(host.synced(request_id), ProtocolMismatch, "do not speak");
    assert!(native.group == id && host.world.grants(native).iter().all(|(_, grant)| grant.epoch > epoch));
    host.assert_join_refused(newcomer(), ProtocolMismatch, "do not speak");
    assert_eq!(host.commit(None, 0), Err(NotAMember));

    host.world.leave(native).unwrap();
    let b = host.enter(newcomer());
    host.assign(&[(&b, &[0])]);
    assert_eq!(host.world.billing().summary.id, id);
    host.world.restart();
}

#[test]
fn locating_offsets_logs_nothing() {
    let mut host = ClassicLeader::new();
    let plan = |host: &ClassicLeader| {
        host.world.metadata.plan(UserId::NODE, LocateOffsets { logged: true, ..locate() }.into(), LEADER)
    };
    assert_refused(plan(&host), ConsumerGroupNotFound, "billing");
    host.commit(None, 0).unwrap();
    assert!(matches!(plan(&host), Ok(Plan::Answer(Reply::LocateOffsets(_)))));
}

/// A group with one member, under the lowest limit of topics.
fn in_format_1() -> (ClassicLeader, KafkaSession) {
    let mut host = ClassicLeader::of(World::upgrading());
    host.world.create_topic("orders", 4).unwrap();
    let member = host.enter(newcomer());
    host.assign(&[(&member, &[0])]);
    (host, member)
}

#[test]
fn a_group_with_too_many_topics_sheds_those_that_nobody_is_assigned() {
    let (mut host, _) = in_format_1();
    let topics: Vec<_> = (0..257).map(|number| format!("t{number}")).collect();
    topics.iter().for_each(|topic| _ = host.world.create_topic(topic, 1).unwrap());
    let ids: Vec<_> = host.world.view().topics().skip(1).map(|topic| topic.id).collect();
    let open = |topics: &[_]| OpenOffsets { name: name("billing"), topics: topics.to_vec() };
    assert_refused(host.world.apply(open(&ids[..256])), LimitExceeded, "256 topics");
    host.world.apply(open(&ids[..255])).unwrap();
    host.world.apply(open(&ids[256..])).unwrap();
    let names = host.world.billing().summary.topics.into_iter().map(|(_, name)| name.name);
    assert_eq!(Vec::from_iter(names), ["orders", "t256"]);
    host.world.delete_topic("orders").unwrap();
    host.world.restart();
}

#[test]
fn a_generation_has_room_for_as_many_topics_whatever_the_last_one_read() {
    let (mut host, a) = in_format_1();
    let mut assigned = vec![0, 0, 0, 0, 1, 0];
    for number in 0..256 {
        let topic = format!("t{number:03}");
        host.world.create_topic(&topic, 1).unwrap();
        assigned.extend([&[0, 4], topic.as_bytes(), &[0, 0, 0, 1, 0, 0, 0, 0]].concat());
    }
    let a = host.rejoin(&[a]).remove(0);
    let request_id = host.sync_bytes(&a, vec![(a.member.clone(), assigned.clone())]);
    assert_eq!(host.synced(request_id), Ok(assigned));
    assert_eq!(host.world.billing().summary.topics.len(), 256);
    host.world.restart();
}

#[test]
fn a_rebuild_ends_the_generation_and_voids_its_epoch() {
    let (mut host, [a]) = ClassicLeader::with([newcomer()]);
    let epoch = host.commit(Some(&a), 0).unwrap();
    host.world.metadata.rebuild_from(&BTreeSet::from([NodeId(1)]), 0).unwrap();
    host.fail_over();
    assert_eq!((host.heartbeat(&a), host.is_in_force(epoch)), (Err(NotAMember), false));
}

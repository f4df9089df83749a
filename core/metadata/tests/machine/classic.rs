//! Kafka's classic groups: rebalances, deadlines, static members and limits.

use corelog_protocol::ErrorCode::*;
use corelog_protocol::UserId;
use corelog_protocol::messages::*;

use crate::classroom::*;
use crate::world::*;

fn refusal(room: &mut Classroom, join: JoinClassicGroup) -> Outcome<ClassicJoined> {
    let ticket = room.join(join);
    room.joined(ticket)
}

#[test]
fn a_join_waits_for_all_members_and_a_sync_for_the_leader_and_the_log() {
    let (mut room, [a]) = Classroom::with([newcomer()]);
    let second = room.join(newcomer());
    assert!(room.is_waiting(second));
    assert_eq!((room.heartbeat(&a), room.state()), (Err(Rebalancing), GroupState::Joining));
    let first = room.join(again(&a));
    let [to_leader, to_follower] = [first, second].map(|ticket| room.joined(ticket).unwrap().round.unwrap());
    assert_eq!((&to_follower.leader, to_leader.members.len(), to_follower.members.len()), (&a.member, 2, 0));
    assert_eq!(room.heartbeat(&a), Err(StaleGeneration));

    let [a, b] = [first, second].map(|ticket| room.session(ticket));
    let follower = room.sync(&b, &[]);
    room.log_hangs = true;
    let leader = room.sync(&a, &[(&a, &[0, 1]), (&b, &[2, 9])]);
    assert!(room.is_waiting(follower) && room.is_waiting(leader));
    assert_eq!((room.heartbeat(&b), room.state()), (Ok(()), GroupState::Syncing));
    room.log_hangs = false;
    room.settle();
    assert_eq!((room.synced(leader), room.synced(follower)), (Ok(assignment(&[0, 1])), Ok(assignment(&[2, 9]))));

    let group = room.world.billing();
    let [first, second] = [0, 1].map(|member| Some(group.members[member].id));
    assert_eq!(Vec::from_iter(group.partitions[0].iter().map(|it| it.owner)), [first, first, second, None]);
    assert_eq!(group.members[1].kafka.as_ref().map(|kafka| &kafka.id), Some(&b.member));
    assert_eq!(group.summary.protocol, GroupProtocol::Classic { kind: "consumer".into(), assignor: "range".into() });
    assert_eq!((group.summary.members, room.state()), (2, GroupState::Stable));
}

#[test]
fn heartbeats_and_commits_write_nothing_to_the_log() {
    let (mut room, [a, b]) = Classroom::with([newcomer(), newcomer()]);
    let revision = room.world.view().revision();
    room.pass(10 * SESSION, &[&a, &b]);
    room.commit(Some(&a), 0).unwrap();
    assert_eq!((room.heartbeat(&b), room.world.view().revision()), (Ok(()), revision));
}

#[test]
fn an_id_that_is_given_first_disturbs_nobody_and_lapses() {
    let (mut room, [a]) = Classroom::with([newcomer()]);
    let [prompt, late] =
        [(); 2].map(|()| refusal(&mut room, JoinClassicGroup { id_first: true, ..newcomer() }).unwrap());
    assert!(prompt.round.is_none() && prompt.member.starts_with("app-") && prompt.member != late.member);
    assert_eq!(room.heartbeat(&a), Ok(()));

    let ticket = room.join(JoinClassicGroup { member: prompt.member.clone(), ..newcomer() });
    room.pass(SESSION, &[&a]);
    assert_refused(
        refusal(&mut room, JoinClassicGroup { member: late.member, ..newcomer() }),
        NotAMember,
        "join again",
    );
    room.rejoin(&[a]);
    assert_eq!(room.session(ticket).member, prompt.member);
}

#[test]
fn the_members_vote_among_the_assignors_that_all_can_use() {
    let offering = |names: &[&str]| JoinClassicGroup { assignors: assignors(names), ..newcomer() };
    let mut room = Classroom::new();
    let ticket = room.join(offering(&["own", "sticky", "range"]));
    let member = room.session(ticket).member;
    room.join(offering(&["range", "range", "sticky"]));
    assert_refused(refusal(&mut room, offering(&["own"])), ProtocolMismatch, "share no assignor");
    assert_refused(
        refusal(&mut room, JoinClassicGroup { kind: "connect".into(), ..newcomer() }),
        ProtocolMismatch,
        "kind",
    );
    room.join(offering(&["other", "range", "sticky"]));
    let round = refusal(&mut room, JoinClassicGroup { member, ..offering(&["own", "sticky", "range"]) }).unwrap().round;
    assert_eq!(round.unwrap().assignor, "range");
}

#[test]
fn only_a_changed_subscription_or_the_leader_starts_a_rebalance_by_joining_again() {
    let (mut room, [a, b]) = Classroom::with([newcomer(), newcomer()]);
    assert_eq!(room.rejoin(std::slice::from_ref(&b))[0], b);
    assert_eq!(room.heartbeat(&a), Ok(()));

    let metadata = subscription("refunds", &[]);
    let assignors = vec![Assignor { name: "range".into(), metadata: metadata.clone() }];
    room.join(JoinClassicGroup { assignors, ..again(&b) });
    let ticket = room.join(again(&a));
    let members = room.joined(ticket).unwrap().round.unwrap().members;
    assert_eq!(Vec::from_iter(members.into_iter().map(|it| it.metadata)), [subscription("orders", &[]), metadata]);

    let a = room.session(ticket);
    room.assign(&[(&a, &[0])]);
    let ticket = room.join(again(&a));
    assert!(room.is_waiting(ticket));
}

#[test]
fn a_silent_member_expires_but_not_while_it_waits_or_the_leader_stands_still() {
    let (mut room, [a, b]) = Classroom::with([newcomer(), newcomer()]);
    room.pause(100);
    room.pass(SESSION - 1, &[&a]);
    assert_eq!(room.heartbeat(&a), Ok(()));
    room.pass(1, &[&a]);
    assert_eq!((room.heartbeat(&a), room.heartbeat(&b)), (Err(Rebalancing), Err(NotAMember)));

    let waiting = room.join(newcomer());
    room.pass(3 * SESSION, &[&a]);
    room.rejoin(&[a]);
    let c = room.session(waiting);
    room.pass(SESSION - 1, &[]);
    assert_eq!(room.heartbeat(&c), Ok(()));
    room.pass(SESSION, &[]);
    assert_eq!((room.world.billing().summary.members, room.state()), (0, GroupState::Empty));
}

#[test]
fn a_rebalance_goes_on_without_a_member_that_beats_but_does_not_join() {
    let (mut room, [stuck, fixed]) = Classroom::with([newcomer(), instance("pod")]);
    let ticket = room.join(newcomer());
    room.pass(REBALANCE - 1, &[&stuck, &fixed]);
    assert!(room.is_waiting(ticket));
    room.pass(1, &[&stuck, &fixed]);
    let ClassicJoined { member, round } = room.joined(ticket).unwrap();
    let round = round.unwrap();
    assert_eq!((round.leader, round.members.len()), (member, 2), "a static member keeps its place");
    assert_eq!((room.heartbeat(&stuck), room.heartbeat(&fixed)), (Err(NotAMember), Err(StaleGeneration)));
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let (mut room, sessions) = Classroom::with([newcomer(), newcomer()]);
    let [a, b] = room.rejoin(&sessions).try_into().unwrap();
    let ticket = room.sync(&b, &[]);
    room.pass(REBALANCE, &[&a]);
    assert_refused(room.synced(ticket), Rebalancing, "join again");
    let b = room.rejoin(&[b]).remove(0);
    room.assign(&[(&b, &[0, 1])]);
    assert_eq!(room.heartbeat(&a), Err(NotAMember));
}

#[test]
fn a_static_member_restarts_with_no_rebalance_and_fences_its_former_self() {
    let (mut room, [mut former, other]) = Classroom::with([instance("pod"), newcomer()]);
    for can_skip_assignment in [false, true] {
        let epoch = room.commit(Some(&former), 0).unwrap();
        let assignors = vec![Assignor { name: "range".into(), metadata: subscription("orders", b"owns nothing") }];
        let ticket = room.join(JoinClassicGroup { can_skip_assignment, assignors, ..instance("pod") });
        let round = room.joined(ticket).unwrap().round.unwrap();
        let successor = KafkaSession { instance: former.instance.clone(), ..room.session(ticket) };
        let leader = if can_skip_assignment { &successor.member } else { &former.member };
        assert_eq!((round.generation, &round.leader, round.assigned), (other.generation, leader, can_skip_assignment));

        let ticket = room.sync(&successor, &[]);
        assert_eq!((room.synced(ticket), room.heartbeat(&other)), (Ok(assignment(&[0])), Ok(())));
        assert_eq!(
            (room.heartbeat(&former), room.commit(Some(&former), 0)),
            (Err(InstanceReplaced), Err(InstanceReplaced))
        );
        assert!(!room.is_in_force(epoch));
        former = successor;
    }

    let assignors = vec![Assignor { name: "range".into(), metadata: subscription("refunds", &[]) }];
    let ticket = room.join(JoinClassicGroup { assignors, ..instance("pod") });
    assert_eq!(room.heartbeat(&other), Err(Rebalancing));
    assert_eq!(room.leave("", Some("pod")), Ok(()));
    assert_refused(room.joined(ticket), NotAMember, "has left");
}

#[test]
fn a_new_leader_goes_on_from_the_last_logged_generation() {
    let (mut room, [a, b]) = Classroom::with([newcomer(), instance("pod")]);
    room.pass(SESSION - 1, &[]);
    assert_eq!(room.fail_over(), []);
    room.pass(SESSION - 1, &[]);
    assert_eq!([&a, &b].map(|session| room.heartbeat(session)), [Ok(()); 2]);
    let ticket = room.sync(&b, &[]);
    assert_eq!(room.synced(ticket), Ok(assignment(&[1])));

    // The next generation, with a restarted member, is opened and never logged.
    let leader = room.join(again(&a));
    let restart = room.join(instance("pod"));
    let (a, b) = (room.session(leader), KafkaSession { instance: b.instance, ..room.session(restart) });
    room.log_hangs = true;
    let ticket = room.sync(&a, &[(&a, &[1]), (&b, &[0])]);
    assert_eq!(room.fail_over(), [ticket]);
    assert_eq!((room.commit(Some(&a), 1), room.heartbeat(&b)), (Err(Rebalancing), Err(NotAMember)));
    let leader = room.join(again(&a));
    let restart = room.join(instance("pod"));
    assert_eq!(room.session(leader).generation, room.session(restart).generation);
}

#[test]
fn a_member_id_or_an_instance_name_is_no_use_to_another_user() {
    let (mut room, [a]) = Classroom::with([instance("pod")]);
    let invited = refusal(&mut room, JoinClassicGroup { id_first: true, ..newcomer() }).unwrap().member;
    room.user = UserId(8);
    assert_eq!((room.heartbeat(&a), room.commit(Some(&a), 0)), (Err(NotAMember), Err(NotAMember)));
    let ticket = room.sync(&a, &[]);
    assert_refused(room.synced(ticket), NotAMember, "no such member");
    assert_refused(refusal(&mut room, again(&a)), NotAMember, "no such member");
    assert_refused(
        refusal(&mut room, JoinClassicGroup { member: invited, ..newcomer() }),
        NotAMember,
        "no such member",
    );
    assert_refused(refusal(&mut room, instance("pod")), Denied, "another user");
    room.user = USER;
    assert_eq!(room.heartbeat(&a), Ok(()));
}

#[test]
fn nor_is_a_native_members_token_or_instance_name() {
    // From format 2 on, another user's equal token is simply another token.
    let mut world = World::upgrading();
    world.create_topic("orders", 1).unwrap();
    let join = JoinConsumerGroup { instance: Some("pod".into()), ..world.join_request(&["orders"]) };
    world.call(join.clone()).unwrap();
    for join in [JoinConsumerGroup { instance: None, ..join.clone() }, JoinConsumerGroup { token: 0, ..join }] {
        assert_refused(world.metadata.plan(UserId(8), join.into(), LEADER), Denied, "another user");
    }
}

#[test]
fn deleting_a_group_ends_its_sessions_and_no_late_generation_brings_it_back() {
    let (mut room, sessions) = Classroom::with([newcomer()]);
    let write = room.world.write();
    assert_refused(room.world.call(DeleteEmptyGroup { write, name: name("billing") }), NotEmpty, "stop them");
    let a = room.rejoin(&sessions).remove(0);
    room.log_hangs = true;
    let ticket = room.sync(&a, &[(&a, &[0])]);
    room.world.delete_group("billing").unwrap();
    room.log_hangs = false;
    room.settle();
    assert_refused(room.synced(ticket), NotAMember, "join again");
    assert_refused(room.world.delete_group("billing"), ConsumerGroupNotFound, "billing");
}

#[test]
fn a_join_past_a_limit_is_refused() {
    let mut room = Classroom::new();
    for (join, code, words) in [
        (JoinClassicGroup { session_timeout_ms: 999, ..newcomer() }, InvalidArgument, "1 s to 30 min"),
        (JoinClassicGroup { session_timeout_ms: 1_800_001, ..newcomer() }, InvalidArgument, "1 s to 30 min"),
        (JoinClassicGroup { assignors: Vec::new(), ..newcomer() }, ProtocolMismatch, "1 to 16"),
        (JoinClassicGroup { assignors: assignors(&["a"; 17]), ..newcomer() }, ProtocolMismatch, "1 to 16"),
        (JoinClassicGroup { client: "c".repeat(250), ..newcomer() }, LimitExceeded, "249"),
        (JoinClassicGroup { name: name("nowhere/billing"), ..newcomer() }, StreamNotFound, "nowhere"),
        (instance("a b"), InvalidName, "' '"),
    ] {
        assert_refused(refusal(&mut room, join), code, words);
    }

    let invite = || JoinClassicGroup { id_first: true, ..newcomer() };
    (0..10_000).for_each(|_| _ = room.join(invite()));
    assert_refused(refusal(&mut room, invite()), LimitExceeded, "10,000 members");
    room.pass(SESSION, &[]);

    // Without logins there are no shares.
    room.user = UserId::NODE;
    let heavy = |group: u32| {
        let assignors = vec![Assignor { name: "range".into(), metadata: vec![0; (1 << 20) - 1024] }];
        JoinClassicGroup { name: name(&format!("group-{group}")), assignors, ..newcomer() }
    };
    (0..8 * 16).for_each(|member| _ = room.join(heavy(member / 8)));
    assert_refused(refusal(&mut room, heavy(0)), LimitExceeded, "8 MiB");
    assert_refused(refusal(&mut room, heavy(16)), LimitExceeded, "all classic groups");
    room.pass(2 * SESSION, &[]);
    refusal(&mut room, heavy(16)).unwrap();
}

#[test]
fn an_assignment_that_does_not_parse_is_passed_on_and_owns_nothing() {
    let whole = assignment(&[0, 1]);
    let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
    for bytes in cut.chain([vec![0, 0, 255, 255, 255, 255], subscription("orders", &[127, 255, 255, 255])]) {
        let mut room = Classroom::new();
        let ticket = room.join(newcomer());
        let a = room.session(ticket);
        let ticket = room.sync_bytes(&a, vec![(a.member.clone(), bytes.clone())]);
        assert_eq!((room.synced(ticket), room.world.billing().partitions), (Ok(bytes), Vec::new()));
    }
}

#[test]
fn one_users_members_leave_room_for_anothers() {
    let mut room = Classroom::new();
    let heavy = |group: u32| {
        let assignors = vec![Assignor { name: "range".into(), metadata: vec![0; (1 << 20) - 1024] }];
        JoinClassicGroup { name: name(&format!("group-{group}")), assignors, ..newcomer() }
    };
    room.user = UserId(7);
    (0..8 * 16).for_each(|member| _ = room.join(heavy(member / 8)));
    assert_refused(refusal(&mut room, heavy(16)), LimitExceeded, "its share");

    room.user = UserId(8);
    refusal(&mut room, heavy(17)).unwrap();
    room.pass(2 * SESSION, &[]);
    room.user = UserId(7);
    refusal(&mut room, heavy(16)).unwrap();
}

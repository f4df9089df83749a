//! Kafka's classic groups: rebalances, deadlines, static members and limits.

use corelog_protocol::ErrorCode::*;
use corelog_protocol::UserId;
use corelog_protocol::messages::*;

use crate::classic_fixture::*;
use crate::world::*;

/// A member of a numbered group, with almost 1 MiB of metadata.
fn heavy(group: u32) -> JoinClassicGroup {
    let assignors = vec![Assignor { name: "range".into(), metadata: vec![0; (1 << 20) - 1024] }];
    JoinClassicGroup { name: name(&format!("group-{group}")), assignors, ..newcomer() }
}

#[test]
fn a_join_waits_for_all_members_and_a_sync_for_the_leader_and_the_log() {
    let (mut host, [a]) = ClassicLeader::with([newcomer()]);
    let second = host.join(newcomer());
    assert!(host.is_waiting(second));
    assert_eq!((host.heartbeat(&a), host.state()), (Err(Rebalancing), GroupState::Joining));
    let first = host.join(again(&a));
    let [to_leader, to_follower] = [first, second].map(|request_id| host.joined(request_id).unwrap().round.unwrap());
    assert_eq!((&to_follower.leader, to_leader.members.len(), to_follower.members.len()), (&a.member, 2, 0));
    assert_eq!(host.heartbeat(&a), Err(StaleGeneration));

    let [a, b] = [first, second].map(|request_id| host.session(request_id));
    let follower = host.sync(&b, &[]);
    host.log_hangs = true;
    let leader = host.sync(&a, &[(&a, &[0, 1]), (&b, &[2, 9])]);
    assert!(host.is_waiting(follower) && host.is_waiting(leader));
    assert_eq!((host.heartbeat(&b), host.state()), (Ok(()), GroupState::Syncing));
    host.log_hangs = false;
    host.settle();
    assert_eq!((host.synced(leader), host.synced(follower)), (Ok(assignment(&[0, 1])), Ok(assignment(&[2, 9]))));

    let group = host.world.billing();
    let [first, second] = [0, 1].map(|member| Some(group.members[member].id));
    assert_eq!(Vec::from_iter(group.partitions[0].iter().map(|it| it.owner)), [first, first, second, None]);
    assert_eq!(group.members[1].kafka.as_ref().map(|kafka| &kafka.id), Some(&b.member));
    assert_eq!(group.summary.protocol, GroupProtocol::Classic { kind: "consumer".into(), assignor: "range".into() });
    assert_eq!((group.summary.members, host.state()), (2, GroupState::Stable));
}

#[test]
fn heartbeats_and_commits_write_nothing_to_the_log() {
    let (mut host, [a, b]) = ClassicLeader::with([newcomer(), newcomer()]);
    let revision = host.world.view().revision();
    host.pass(10 * SESSION, &[&a, &b]);
    host.commit(Some(&a), 0).unwrap();
    assert_eq!((host.heartbeat(&b), host.world.view().revision()), (Ok(()), revision));
}

#[test]
fn an_id_that_is_given_first_disturbs_nobody_and_lapses() {
    let (mut host, [a]) = ClassicLeader::with([newcomer()]);
    let [prompt, late] = [(); 2].map(|()| host.join_now(JoinClassicGroup { id_first: true, ..newcomer() }).unwrap());
    assert!(prompt.round.is_none() && prompt.member.starts_with("app-") && prompt.member != late.member);
    assert_eq!(host.heartbeat(&a), Ok(()));

    let request_id = host.join(JoinClassicGroup { member: prompt.member.clone(), ..newcomer() });
    host.pass(SESSION, &[&a]);
    host.assert_join_refused(JoinClassicGroup { member: late.member, ..newcomer() }, NotAMember, "join again");
    host.rejoin(&[a]);
    assert_eq!(host.session(request_id).member, prompt.member);
}

#[test]
fn the_members_vote_among_the_assignors_that_all_can_use() {
    let offering = |names: &[&str]| JoinClassicGroup { assignors: assignors(names), ..newcomer() };
    let mut host = ClassicLeader::new();
    let member = host.enter(offering(&["own", "sticky", "range"])).member;
    host.join(offering(&["range", "range", "sticky"]));
    host.assert_join_refused(offering(&["own"]), ProtocolMismatch, "share no assignor");
    host.assert_join_refused(JoinClassicGroup { kind: "connect".into(), ..newcomer() }, ProtocolMismatch, "kind");
    host.join(offering(&["other", "range", "sticky"]));
    let round = host.join_now(JoinClassicGroup { member, ..offering(&["own", "sticky", "range"]) }).unwrap().round;
    assert_eq!(round.unwrap().assignor, "range");
}

#[test]
fn only_a_changed_subscription_or_the_leader_starts_a_rebalance_by_joining_again() {
    let (mut host, [a, b]) = ClassicLeader::with([newcomer(), newcomer()]);
    assert_eq!(host.rejoin(std::slice::from_ref(&b))[0], b);
    assert_eq!(host.heartbeat(&a), Ok(()));

    let metadata = subscription("refunds", &[]);
    let assignors = vec![Assignor { name: "range".into(), metadata: metadata.clone() }];
    host.join(JoinClassicGroup { assignors, ..again(&b) });
    let request_id = host.join(again(&a));
    let members = host.joined(request_id).unwrap().round.unwrap().members;
    assert_eq!(Vec::from_iter(members.into_iter().map(|it| it.metadata)), [subscription("orders", &[]), metadata]);

    let a = host.session(request_id);
    host.assign(&[(&a, &[0])]);
    let request_id = host.join(again(&a));
    assert!(host.is_waiting(request_id));
}

#[test]
fn a_silent_member_expires_but_not_while_it_waits_or_the_leader_stands_still() {
    let (mut host, [a, b]) = ClassicLeader::with([newcomer(), newcomer()]);
    host.pause(100);
    host.pass(SESSION - 1, &[&a]);
    assert_eq!(host.heartbeat(&a), Ok(()));
    host.pass(1, &[&a]);
    assert_eq!((host.heartbeat(&a), host.heartbeat(&b)), (Err(Rebalancing), Err(NotAMember)));

    let waiting = host.join(newcomer());
    host.pass(3 * SESSION, &[&a]);
    host.rejoin(&[a]);
    let c = host.session(waiting);
    host.pass(SESSION - 1, &[]);
    assert_eq!(host.heartbeat(&c), Ok(()));
    host.pass(SESSION, &[]);
    assert_eq!((host.world.billing().summary.members, host.state()), (0, GroupState::Empty));
}

#[test]
fn a_rebalance_goes_on_without_a_member_that_beats_but_does_not_join() {
    let (mut host, [stuck, fixed]) = ClassicLeader::with([newcomer(), instance("pod")]);
    let request_id = host.join(newcomer());
    host.pass(REBALANCE - 1, &[&stuck, &fixed]);
    assert!(host.is_waiting(request_id));
    host.pass(1, &[&stuck, &fixed]);
    let ClassicJoined { member, round } = host.joined(request_id).unwrap();
    let round = round.unwrap();
    assert_eq!((round.leader, round.members.len()), (member, 2), "a static member keeps its place");
    assert_eq!((host.heartbeat(&stuck), host.heartbeat(&fixed)), (Err(NotAMember), Err(StaleGeneration)));
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let (mut host, sessions) = ClassicLeader::with([newcomer(), newcomer()]);
    let [a, b] = host.rejoin(&sessions).try_into().unwrap();
    let request_id = host.sync(&b, &[]);
    host.pass(REBALANCE, &[&a]);
    assert_refused(host.synced(request_id), Rebalancing, "join again");
    let b = host.rejoin(&[b]).remove(0);
    host.assign(&[(&b, &[0, 1])]);
    assert_eq!(host.heartbeat(&a), Err(NotAMember));
}

#[test]
fn a_static_member_restarts_with_no_rebalance_and_fences_its_former_self() {
    let (mut host, [mut former, other]) = ClassicLeader::with([instance("pod"), newcomer()]);
    for can_skip_assignment in [false, true] {
        let epoch = host.commit(Some(&former), 0).unwrap();
        let assignors = vec![Assignor { name: "range".into(), metadata: subscription("orders", b"owns nothing") }];
        let request_id = host.join(JoinClassicGroup { can_skip_assignment, assignors, ..instance("pod") });
        let round = host.joined(request_id).unwrap().round.unwrap();
        let successor = KafkaSession { instance: former.instance.clone(), ..host.session(request_id) };
        let leader = if can_skip_assignment { &successor.member } else { &former.member };
        assert_eq!((round.generation, &round.leader, round.assigned), (other.generation, leader, can_skip_assignment));

        let request_id = host.sync(&successor, &[]);
        assert_eq!((host.synced(request_id), host.heartbeat(&other)), (Ok(assignment(&[0])), Ok(())));
        assert_eq!(
            (host.heartbeat(&former), host.commit(Some(&former), 0)),
            (Err(InstanceReplaced), Err(InstanceReplaced))
        );
        assert!(!host.is_in_force(epoch));
        former = successor;
    }

    let assignors = vec![Assignor { name: "range".into(), metadata: subscription("refunds", &[]) }];
    let request_id = host.join(JoinClassicGroup { assignors, ..instance("pod") });
    assert_eq!(host.heartbeat(&other), Err(Rebalancing));
    assert_eq!(host.leave("", Some("pod")), Ok(()));
    assert_refused(host.joined(request_id), NotAMember, "has left");
}

#[test]
fn a_new_leader_goes_on_from_the_last_logged_generation() {
    let (mut host, [a, b]) = ClassicLeader::with([newcomer(), instance("pod")]);
    host.pass(SESSION - 1, &[]);
    assert_eq!(host.fail_over(), []);
    host.pass(SESSION - 1, &[]);
    assert_eq!([&a, &b].map(|session| host.heartbeat(session)), [Ok(()); 2]);
    let request_id = host.sync(&b, &[]);
    assert_eq!(host.synced(request_id), Ok(assignment(&[1])));

    // The next generation, with a restarted member, is opened and never logged.
    let leader = host.join(again(&a));
    let restart = host.join(instance("pod"));
    let (a, b) = (host.session(leader), KafkaSession { instance: b.instance, ..host.session(restart) });
    host.log_hangs = true;
    let request_id = host.sync(&a, &[(&a, &[1]), (&b, &[0])]);
    assert_eq!(host.fail_over(), [request_id]);
    assert_eq!((host.commit(Some(&a), 1), host.heartbeat(&b)), (Err(Rebalancing), Err(NotAMember)));
    let leader = host.join(again(&a));
    let restart = host.join(instance("pod"));
    assert_eq!(host.session(leader).generation, host.session(restart).generation);
}

#[test]
fn a_member_id_or_an_instance_name_is_no_use_to_another_user() {
    let (mut host, [a]) = ClassicLeader::with([instance("pod")]);
    let pending = host.join_now(JoinClassicGroup { id_first: true, ..newcomer() }).unwrap().member;
    host.user = UserId(8);
    assert_eq!((host.heartbeat(&a), host.commit(Some(&a), 0)), (Err(NotAMember), Err(NotAMember)));
    let request_id = host.sync(&a, &[]);
    assert_refused(host.synced(request_id), NotAMember, "no such member");
    host.assert_join_refused(again(&a), NotAMember, "no such member");
    host.assert_join_refused(JoinClassicGroup { member: pending, ..newcomer() }, NotAMember, "no such member");
    host.assert_join_refused(instance("pod"), Denied, "another user");
    host.user = USER;
    assert_eq!(host.heartbeat(&a), Ok(()));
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
    let (mut host, sessions) = ClassicLeader::with([newcomer()]);
    assert_refused(host.world.submit(|write| DeleteEmptyGroup { write, name: name("billing") }), NotEmpty, "stop them");
    let a = host.rejoin(&sessions).remove(0);
    host.log_hangs = true;
    let request_id = host.sync(&a, &[(&a, &[0])]);
    host.world.delete_group("billing").unwrap();
    host.log_hangs = false;
    host.settle();
    assert_refused(host.synced(request_id), NotAMember, "join again");
    assert_refused(host.world.delete_group("billing"), ConsumerGroupNotFound, "billing");
}

#[test]
fn a_join_past_a_limit_is_refused() {
    let mut host = ClassicLeader::new();
    for (join, code, words) in [
        (JoinClassicGroup { session_timeout_ms: 999, ..newcomer() }, InvalidArgument, "1 s to 30 min"),
        (JoinClassicGroup { session_timeout_ms: 1_800_001, ..newcomer() }, InvalidArgument, "1 s to 30 min"),
        (JoinClassicGroup { assignors: Vec::new(), ..newcomer() }, ProtocolMismatch, "1 to 16"),
        (JoinClassicGroup { assignors: assignors(&["a"; 17]), ..newcomer() }, ProtocolMismatch, "1 to 16"),
        (JoinClassicGroup { client: "c".repeat(250), ..newcomer() }, LimitExceeded, "249"),
        (JoinClassicGroup { name: name("nowhere/billing"), ..newcomer() }, StreamNotFound, "nowhere"),
        (instance(&"a".repeat(250)), InvalidName, "1 to 249"),
    ] {
        host.assert_join_refused(join, code, words);
    }

    let invite = || JoinClassicGroup { id_first: true, ..newcomer() };
    (0..10_000).for_each(|_| _ = host.join(invite()));
    host.assert_join_refused(invite(), LimitExceeded, "10,000 members");
    host.pass(SESSION, &[]);

    // Without logins there are no shares.
    host.user = UserId::NODE;

    (0..8 * 16).for_each(|member| _ = host.join(heavy(member / 8)));
    host.assert_join_refused(heavy(0), LimitExceeded, "8 MiB");
    host.assert_join_refused(heavy(16), LimitExceeded, "all classic groups");
    host.pass(2 * SESSION, &[]);
    host.join_now(heavy(16)).unwrap();
}

#[test]
fn an_assignment_that_does_not_parse_is_passed_on_and_owns_nothing() {
    let whole = assignment(&[0, 1]);
    let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
    for bytes in cut.chain([vec![0, 0, 255, 255, 255, 255], subscription("orders", &[127, 255, 255, 255])]) {
        let mut host = ClassicLeader::new();
        let a = host.enter(newcomer());
        let request_id = host.sync_bytes(&a, vec![(a.member.clone(), bytes.clone())]);
        assert_eq!((host.synced(request_id), host.world.billing().partitions), (Ok(bytes), Vec::new()));
    }
}

#[test]
fn one_users_members_leave_room_for_anothers() {
    let mut host = ClassicLeader::new();

    host.user = UserId(7);
    (0..8 * 16).for_each(|member| _ = host.join(heavy(member / 8)));
    host.assert_join_refused(heavy(16), LimitExceeded, "its share");

    host.user = UserId(8);
    host.join_now(heavy(17)).unwrap();
    host.pass(2 * SESSION, &[]);
    host.user = UserId(7);
    host.join_now(heavy(16)).unwrap();
}

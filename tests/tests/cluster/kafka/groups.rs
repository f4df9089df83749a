//! Classic groups and their offsets, through rebalances and failovers.

use corelog_client::{ConsumerOptions, GroupProtocol, TopicOptions};
use corelog_protocol::messages::{Claim, Commit, CommitAt, CreateTopic, KafkaSession, PrepareCommit};
use corelog_protocol::{ErrorCode, Offset};
use corelog_tests::{World, millis, name, new_topic, one, password_of, secs};

use super::client::Client;
use super::code::*;
use super::logins::plain;
use super::member::{GROUP, Member, SESSION_MS};
use super::{TOPIC, cluster};

/// Three nodes, and two partitions of ten records.
pub fn filled(seed: u64, prepare: impl FnOnce(&mut World)) -> World {
    let world = cluster(seed, &[1, 2, 2], prepare);
    world.create_topic(TOPIC, 2);
    (0..2).for_each(|partition| _ = world.produce(TOPIC, partition, &["filler"; 10]));
    world
}

pub fn at(world: &World, node: u32) -> Member<'_> {
    Member::new(Client::connect(world, node))
}

/// `newcomer` joins the group of `leader`, and takes partition 0 from it.
pub fn hand_over(world: &World, leader: &mut Member, newcomer: &mut Member) {
    let request = newcomer.begin_join();
    world.run_for(millis(50));
    assert_eq!(leader.heartbeat(), Err(REBALANCE_IN_PROGRESS));
    assert_eq!((leader.join().unwrap().len(), newcomer.joined(request)), (2, Ok(Vec::new())));
    assert_eq!(leader.sync(&[(leader.id.clone(), &[1]), (newcomer.id.clone(), &[0])]), Ok(vec![1]));
    assert_eq!(newcomer.sync(&[]), Ok(vec![0]));
}

#[test]
fn every_version_finds_joins_commits_reads_and_leaves() {
    let world = filled(1, |_| ());
    assert_eq!(at(&world, 1).offsets(Some(&[0])), Ok(vec![(0, -1)]));
    // Nodes name the same coordinator once each has noted its links, which it does at every heartbeat.
    world.run_for(millis(200));
    let coordinator = at(&world, 1).find_coordinator(0).unwrap();
    for version in 0..=9 {
        let mut member = at(&world, version as u32 % 3 + 1);
        member.version = version;
        assert_eq!(member.find_coordinator(0), Ok(coordinator));
        member.take(&[0, 1]);
        // Each commit goes further back than the one before.
        let offset = 10 - i64::from(version);
        assert_eq!((member.heartbeat(), member.commit(0, offset)), (Ok(()), Ok(())));
        assert_eq!(member.offsets(Some(&[0, 1, 7])), Ok(vec![(0, offset), (1, -1), (7, -1)]));
        assert_eq!(member.commit(7, 1), Err(UNKNOWN_TOPIC_OR_PARTITION));
        if version >= 2 {
            assert_eq!(member.offsets(None), Ok(vec![(0, offset)]));
            assert_eq!(member.find_coordinator(1), Err(TRANSACTIONAL_ID_AUTHORIZATION_FAILED));
        }
        assert_eq!(member.leave(), Ok(()));
        assert_eq!([member.leave(), member.heartbeat(), member.commit(0, 0)], [Err(UNKNOWN_MEMBER_ID); 3]);
        assert_eq!(member.sync(&[]), Err(UNKNOWN_MEMBER_ID));
    }
}

#[test]
fn a_commit_that_was_permitted_before_a_rebalance_cannot_land_after_it() {
    let world = filled(2, |_| ());
    let (mut former, mut owner, raw) = (at(&world, 1), at(&world, 2), world.caller());
    former.take(&[0, 1]);
    assert_eq!(former.commit(0, 3), Ok(()));
    let (partition, old_generation) = (world.placement(TOPIC, 0).group, former.generation);
    let session = Some(KafkaSession { member: former.id.clone(), instance: None, generation: old_generation });
    let prepare = PrepareCommit { name: name(GROUP), session, partitions: vec![partition] };
    let permit = world.ok(raw.call(prepare)).permit.unwrap();

    hand_over(&world, &mut former, &mut owner);
    assert_eq!(owner.offsets(Some(&[0])), Ok(vec![(0, 3)]));
    let (consumer_group, epoch) = (permit.group, permit.epochs[0].unwrap());
    let claim = world.run(raw.ask(Claim { consumer_group, member: None, partitions: one(partition, epoch) }));
    let late = CommitAt { epoch, number: permit.number, offset: Offset(9) };
    let commit = world.run(raw.ask(Commit { consumer_group, partitions: one(partition, late) }));
    assert_eq!([claim.unwrap_err().code, commit.unwrap_err().code], [ErrorCode::Fenced; 2]);

    assert_eq!([owner.commit(0, 5), former.commit(1, 2)], [Ok(()); 2]);
    former.generation = old_generation;
    assert_eq!((former.commit(1, 9), at(&world, 3).commit(0, 9)), (Err(ILLEGAL_GENERATION), Err(UNKNOWN_MEMBER_ID)));
    assert_eq!(owner.offsets(None), Ok(vec![(0, 5), (1, 2)]));
}

#[test]
fn a_group_outlives_the_metadata_leader_and_a_member_that_had_expired_stays_out() {
    let world = filled(3, |_| ());
    let leader = world.metadata_leader();
    let [mut heir, mut frozen] = [leader % 3 + 1, (leader + 1) % 3 + 1].map(|node| at(&world, node));
    heir.take(&[0, 1]);
    hand_over(&world, &mut heir, &mut frozen);
    while heir.heartbeat().is_ok() {
        world.run_for(secs(5));
    }
    heir.take(&[0, 1]);
    (1..=5).for_each(|offset| heir.commit(0, offset).unwrap());

    world.cut_power(leader);
    assert_eq!((heir.heartbeat(), frozen.commit(0, 9)), (Ok(()), Err(UNKNOWN_MEMBER_ID)));
    assert_eq!(heir.commit(0, 4), Ok(()), "the new leader's commit numbers are higher");
    assert_eq!((heir.offsets(None), heir.sync(&[])), (Ok(vec![(0, 4)]), Ok(vec![0, 1])));
    assert_ne!(heir.find_coordinator(0).unwrap(), leader as i32);

    world.run_for(millis(SESSION_MS as u64 + 500));
    assert_eq!(world.ok(world.client().describe_group(GROUP)).info.members, 0);
}

#[test]
fn a_rebalance_that_a_failover_cuts_short_is_done_again() {
    let world = filled(4, |_| ());
    let leader = world.metadata_leader();
    let [mut first, mut second] = [leader % 3 + 1, (leader + 1) % 3 + 1].map(|node| at(&world, node));
    first.take(&[0, 1]);
    let request = second.begin_join();
    world.run_for(millis(50));
    assert!(world.ok(world.client().list_groups())[0].rebalancing);
    world.kill(leader);
    assert_eq!((second.joined(request), first.commit(0, 6)), (Err(UNKNOWN_MEMBER_ID), Ok(())));
    second.id.clear();
    hand_over(&world, &mut first, &mut second);
    assert_eq!(second.offsets(Some(&[0])), Ok(vec![(0, 6)]));
}

#[test]
fn a_static_member_restarts_with_no_rebalance_and_fences_its_former_self() {
    let world = filled(5, |_| ());
    let [mut other, mut former, mut successor] = [1, 2, 3].map(|node| at(&world, node));
    (former.instance, successor.instance) = (Some("pod"), Some("pod"));
    other.take(&[0, 1]);
    hand_over(&world, &mut other, &mut former);
    assert_eq!([former.commit(0, 2), other.commit(1, 2)], [Ok(()); 2]);

    successor.join().unwrap();
    assert_eq!((successor.sync(&[]), successor.generation), (Ok(vec![0]), other.generation));
    assert_eq!([former.heartbeat(), former.commit(0, 9)], [Err(FENCED_INSTANCE_ID); 2]);
    assert_eq!([other.heartbeat(), other.commit(1, 3)], [Ok(()); 2]);
    assert_eq!(successor.offsets(None), Ok(vec![(0, 2), (1, 3)]));
}

#[test]
fn a_group_moves_to_the_native_client_and_back_and_keeps_its_place() {
    let world = filled(6, |_| ());
    let (client, mut member) = (world.client(), at(&world, 1));
    assert_eq!(member.commit(1, 10), Ok(()));
    member.take(&[0, 1]);
    assert_eq!(member.commit(0, 4), Ok(()));
    let status = world.ok(client.describe_group(GROUP));
    let shown = &status.members[0];
    assert_eq!((status.info.protocol, &shown.kafka_id), (Some(GroupProtocol::KafkaClassic), &Some(member.id.clone())));
    let owners_and_lags = Vec::from_iter(status.partitions.iter().map(|it| (it.owner, it.lag)));
    assert_eq!(owners_and_lags, [6, 0].map(|lag| (Some(shown.id), lag)));

    let native = || world.run(client.consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    assert_eq!(native().err().and_then(|error| error.code()), Some(ErrorCode::ProtocolMismatch));
    member.leave().unwrap();
    let mut consumer = native().unwrap();
    assert_eq!([(); 3].map(|()| world.ok(consumer.recv()).unwrap().offset), [4, 5, 6]);
    let mut member = at(&world, 2);
    member.version = 3;
    assert_eq!((member.commit(0, 0), member.join()), (Err(UNKNOWN_MEMBER_ID), Err(INCONSISTENT_GROUP_PROTOCOL)));
    world.ok(consumer.close());

    member.take(&[0, 1]);
    assert_eq!((member.offsets(None), member.commit(0, 8)), (Ok(vec![(0, 7), (1, 10)]), Ok(())));
}

#[test]
fn an_offset_that_cannot_be_reached_is_an_error_and_never_no_offset() {
    let world = cluster(7, &[1, 1, 1], |_| ());
    world.ok(world.client().create_topic(TOPIC, TopicOptions::default().replicas(1)));
    world.produce(TOPIC, 0, &["filler"]);
    let home = world.leader_of(TOPIC, 0);
    let mut outsider = at(&world, home % 3 + 1);
    assert_eq!(outsider.commit(0, 1), Ok(()));

    world.kill(home);
    for (version, code) in
        [(1, COORDINATOR_LOAD_IN_PROGRESS), (5, COORDINATOR_LOAD_IN_PROGRESS), (9, UNSTABLE_OFFSET_COMMIT)]
    {
        outsider.version = version;
        assert_eq!(outsider.offsets(Some(&[0])), Err(code));
    }
    assert_eq!(outsider.commit(0, 0), Err(COORDINATOR_LOAD_IN_PROGRESS));
    world.kill((home + 1) % 3 + 1);
    world.run_for(secs(2));
    assert_eq!(outsider.offsets(None), Err(COORDINATOR_LOAD_IN_PROGRESS));
    world.start(home);
    world.run_until(|| world.is_ready(home));
    world.run_for(secs(2));
    assert_eq!(outsider.offsets(None), Ok(vec![(0, 1)]));
}

#[test]
fn a_node_that_has_not_heard_of_a_topic_yet_does_not_say_that_it_has_no_offsets() {
    let world = cluster(9, &[1, 1, 1], |world| {
        for node in world.nodes() {
            // A node whose disk stands still then keeps its links, and is sent no more entries.
            let tuning = &mut world.config_mut(node).tuning;
            (tuning.consensus.window_bytes, tuning.disk_timeout) = (1, secs(100));
        }
    });
    let leader = world.metadata_leader();
    let slow = leader % 3 + 1;
    let (mut reader, mut writer) = (at(&world, slow), at(&world, leader));
    assert_eq!(reader.offsets(None), Ok(Vec::new()));
    world.host(slow).hang_disk(true);
    assert_eq!(writer.offsets(None), Ok(Vec::new()));

    world.write(|write| CreateTopic { replicas: Some(1), ..new_topic(write, TOPIC, 3) }).unwrap();
    let partition = (0..3).find(|number| world.placement(TOPIC, *number).replicas[0].0 == leader).unwrap() as i32;
    assert_eq!(writer.commit(partition, 0), Ok(()));

    assert_eq!(reader.offsets(Some(&[partition])), Err(COORDINATOR_LOAD_IN_PROGRESS));
    assert_eq!(reader.offsets(None), Err(COORDINATOR_LOAD_IN_PROGRESS));
    world.host(slow).hang_disk(false);
    assert_eq!(reader.offsets(Some(&[partition])), Ok(vec![(partition, 0)]));
}

#[test]
fn a_leader_that_is_cut_off_does_not_say_that_a_topic_unknown_to_it_has_no_offsets() {
    let world = cluster(11, &[1, 1, 1], |_| ());
    world.create_topic("earlier", 1);
    world.ok(world.client().create_group(GROUP, &["earlier"]));
    let leader = world.metadata_leader();
    let mut reader = at(&world, leader);
    assert_eq!(reader.offsets(Some(&[0])), Ok(vec![(0, -1)]));

    world.isolate(leader);
    assert_eq!(reader.offsets(Some(&[0])), Err(COORDINATOR_LOAD_IN_PROGRESS));
}

#[test]
fn a_client_that_has_made_itself_an_id_commits_from_outside_an_empty_group() {
    let world = filled(10, |_| ());
    let (mut outsider, mut member) = (at(&world, 1), at(&world, 2));
    // As librdkafka does in the consumer protocol, also when it is given its partitions by hand.
    outsider.id = "its-own".into();
    assert_eq!([outsider.commit(0, 1), outsider.commit(0, 2)], [Ok(()); 2]);
    member.take(&[1]);
    assert_eq!(outsider.commit(0, 9), Err(UNKNOWN_MEMBER_ID));
    member.leave().unwrap();
    assert_eq!((outsider.commit(0, 3), outsider.offsets(None)), (Ok(()), Ok(vec![(0, 3)])));
}

#[test]
fn a_member_id_is_no_use_to_another_user_and_offsets_take_both_rights() {
    let world = filled(8, World::secure);
    let (on_group, on_topic) = ("consume group:billing", "consume topic:orders");
    let user = |user: &str, grants: &[&str]| {
        world.add_user(user, grants);
        world.run_for(millis(100));
        Member::new(plain(&world, 1, user, &password_of(user)).unwrap())
    };
    let (mut no_topic, mut no_group) = (user("cy", &[on_group]), user("di", &[on_topic]));
    assert_eq!(no_topic.commit(0, 1), Err(TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(no_group.commit(0, 1), Err(GROUP_AUTHORIZATION_FAILED));

    let (mut ada, mut bob) = (user("ada", &[on_group, on_topic]), user("bob", &[on_group, on_topic]));
    ada.take(&[0, 1]);
    assert_eq!(ada.commit(0, 2), Ok(()));
    (bob.id, bob.generation) = (ada.id.clone(), ada.generation);
    assert_eq!([bob.heartbeat(), bob.commit(0, 9), bob.leave()], [Err(UNKNOWN_MEMBER_ID); 3]);
    assert_eq!((bob.join(), ada.heartbeat()), (Err(UNKNOWN_MEMBER_ID), Ok(())));

    assert_eq!(no_topic.offsets(None), Ok(Vec::new()));
    assert_eq!(no_topic.offsets(Some(&[0])), Err(TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(no_group.offsets(None), Err(GROUP_AUTHORIZATION_FAILED));
    let mut watcher = user("eve", &["describe cluster"]);
    assert_eq!(watcher.offsets(None), Ok(vec![(0, 2)]));
    let mut manager = user("fay", &["manage group:billing"]);
    manager.id = ada.id.clone();
    assert_eq!((manager.leave(), ada.heartbeat()), (Ok(()), Err(UNKNOWN_MEMBER_ID)));
}

#[test]
fn members_that_commit_the_same_offsets_in_turns_write_nothing() {
    let world = filled(11, |_| ());
    let mut outsiders = [at(&world, 1), at(&world, 2)];
    let mut commit_both = || (0..).zip(&mut outsiders).for_each(|(partition, it)| it.commit(partition, 4).unwrap());
    commit_both();
    world.run_for(millis(2000));
    let writes = world.sim().stats().disk_writes;
    (0..100).for_each(|_| commit_both());
    assert_eq!(world.sim().stats().disk_writes, writes);
    assert_eq!(outsiders[0].offsets(None), Ok(vec![(0, 4), (1, 4)]));
}

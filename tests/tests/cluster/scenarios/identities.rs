//! Ids and names are given once, whatever races or fails.

use std::collections::BTreeSet;

use corelog_client::{Client, ClientOptions, ErrorKind, ProducerOptions, Record, Result, TopicOptions};
use corelog_protocol::messages::*;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Reply, Request};
use corelog_tests::{Wire, batch, branches};

use super::stage::*;

fn groups(stage: &Stage, topic: &str) -> Vec<ConsensusGroupId> {
    stage.ok(stage.raw.placements(topic)).iter().map(|placement| placement.group).collect()
}

fn create(writer: u128, topic: &str, partitions: u32) -> CreateTopic {
    CreateTopic { write: write(writer), name: name(topic), partitions, replicas: None, retention: Default::default() }
}

fn recreate(stage: &Stage, writer: u128) {
    stage.call(DeleteTopic { write: write(writer), name: name(TOPIC) }).unwrap();
    stage.call(create(writer + 1, TOPIC, 3)).unwrap();
}

fn snapshots_restored() -> u64 {
    branches().get("metadata restored from a snapshot").copied().unwrap_or(0)
}

/// Every node holds a replica of each live group that keeps up, and no other.
#[track_caller]
fn assert_replicas(stage: &Stage, live: &[ConsensusGroupId], gone: &[ConsensusGroupId]) {
    assert_eq!(live.iter().chain(gone).collect::<BTreeSet<_>>().len(), live.len() + gone.len(), "{live:?} {gone:?}");
    let describe = |group| DescribePartitions { partitions: one(group, ()) };
    live.iter().for_each(|group| stage.eventually(|| stage.ask(describe(*group)).unwrap().in_sync.len() == 3));
    for node in stage.nodes() {
        let shards = || stage.shards().into_iter().filter(|shard| shard.0 == node);
        stage.eventually(|| shards().map(|shard| stage.report(shard).replicas as usize).sum::<usize>() == live.len());
        let mut wire = stage.wire(node, 0);
        for group in gone {
            assert_refused(stage.ask_on(&mut wire, describe(*group)), ErrorCode::PartitionNotFound, "");
        }
    }
}

#[test]
fn a_recreated_topic_has_new_consensus_groups_on_every_replica() {
    let stage = Stage::new(1, 3);
    stage.fill(TOPIC, 2);
    let old = groups(&stage, TOPIC);
    recreate(&stage, 1);
    assert_replicas(&stage, &groups(&stage, TOPIC), &old);
    assert!(stage.read_all(TOPIC).is_empty());
}

#[test]
fn ids_stay_used_across_a_snapshot_and_a_restart() {
    let stage = Stage::tuned(2, 3, |tuning| tuning.metadata_tail = 0);
    stage.fill(TOPIC, 2);
    let old = groups(&stage, TOPIC);
    stage.ok(stage.admin.delete_topic(TOPIC));
    stage.run_for(millis(200));
    stage.nodes().for_each(|node| stage.stop(node));
    let before = snapshots_restored();
    stage.nodes().for_each(|node| stage.start(node));
    stage.wait_until_ready();
    assert!(snapshots_restored() >= before + 3, "each node starts from a snapshot");

    stage.create_topic(TOPIC, 3);
    assert_replicas(&stage, &groups(&stage, TOPIC), &old);
    assert!(stage.read_all(TOPIC).is_empty());
}

#[test]
fn a_node_that_learns_of_a_recreation_from_a_snapshot_drops_its_old_replicas() {
    let stage = Stage::tuned(3, 3, |tuning| tuning.metadata_tail = 0);
    stage.fill(TOPIC, 2);
    let (old, [absent, _]) = (groups(&stage, TOPIC), stage.others(stage.metadata_leader()));
    stage.kill(absent);
    recreate(&stage, 1);
    for node in stage.others(absent) {
        stage.stop(node);
        stage.start(node);
        stage.wait_until_ready();
    }
    let before = snapshots_restored();
    stage.start(absent);
    stage.wait_until_ready();
    assert!(snapshots_restored() > before, "the log no longer reaches back to the deletion");
    assert_replicas(&stage, &groups(&stage, TOPIC), &old);
    assert!(stage.read_all(TOPIC).is_empty());
}

#[test]
fn a_produce_in_flight_for_a_deleted_topic_never_reaches_its_successor() {
    let stage = Stage::new(4, 3);
    let (app, old, (leader, _)) = (stage.add_application(), groups(&stage, TOPIC), stage.home(0));
    let (mut wire, _) = stage.ok(Wire::connect(&app.io(), &stage.address(leader), None));
    let producer =
        stage.ok(stage.ok(app.connect(ClientOptions::default())).producer(TOPIC, ProducerOptions::default()));
    stage.nodes().for_each(|node| stage.sim().block(app.host(), stage.host(node)));
    let id = stage.ok(wire.send(produce(old[0], batch(&["raw"], None))));
    let delivery = stage.ok(producer.send(Record::new("late")));
    recreate(&stage, 1);
    assert_replicas(&stage, &groups(&stage, TOPIC), &old);
    stage.sim().heal();

    let Ok(Reply::Produce(mut outcomes)) = stage.ok(wire.answer_to(id)).result else { panic!("no outcomes") };
    assert_refused(outcomes.partitions.remove(0), ErrorCode::PartitionNotFound, "");
    assert_eq!(stage.run(delivery).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(stage.read_all(TOPIC).is_empty());
}

#[test]
fn a_peer_message_in_flight_for_a_deleted_topic_never_reaches_its_successor() {
    let stage = Stage::new(5, 3);
    let (old, coordinator) = (groups(&stage, TOPIC), stage.metadata_leader());
    let [leader, follower] = stage.others(coordinator);
    let partition = (0..3).find(|partition| stage.home(*partition).0 == leader).unwrap();
    let (blocked, link_timeout) = (stage.now(), stage.config(leader).tuning.link_timeout);
    stage.sim().block(stage.host(leader), stage.host(follower));
    stage.ask(produce(old[partition as usize], batch(&["old"], None))).unwrap();
    recreate(&stage, 1);
    stage.run_for(millis(100));
    let asked = stage.ask_on(&mut stage.wire(follower, 0), DescribePartitions { partitions: one(old[0], ()) });
    assert_refused(asked, ErrorCode::PartitionNotFound, "");
    assert!(stage.now() - blocked < link_timeout / 2, "the link still holds the append");
    stage.sim().heal();

    assert_eq!(stage.produce(TOPIC, partition, &["new"]), 0);
    assert_replicas(&stage, &groups(&stage, TOPIC), &old);
    for node in stage.others(follower) {
        stage.kill(node);
        assert_eq!(stage.read_all(TOPIC).len(), 1);
        assert_eq!(stage.values(TOPIC, partition), ["new"]);
        stage.start(node);
        stage.wait_until_ready();
    }
}

#[test]
fn no_id_is_given_twice_when_the_leader_dies_between_allocating_and_committing() {
    for replicated in [false, true] {
        let stage = Stage::new(6, 1);
        let leader = stage.metadata_leader();
        let mut wire = stage.wire(leader, 0);
        stage.run_for(secs(2));
        for other in stage.others(leader) {
            let (from, to) = if replicated { (other, leader) } else { (leader, other) };
            stage.sim().block(stage.host(from), stage.host(to));
        }
        let (writes, id) = (stage.sim().stats().disk_writes, stage.ok(wire.send(create(1, "first", 2))));
        assert!(stage.run_within(millis(100), wire.answer_to(id)).is_none(), "the leader cannot commit");
        assert!(stage.sim().stats().disk_writes > writes, "the leader has logged its ids");
        stage.cut_power(leader);
        stage.sim().heal();

        let second = stage.call(create(2, "second", 2)).unwrap();
        assert_eq!(stage.run(stage.raw.placements("first")).is_ok(), replicated);
        stage.start(leader);
        stage.wait_until_ready();
        assert_ne!(stage.call(create(1, "first", 2)).unwrap().id, second.id);
        assert_replicas(&stage, &[TOPIC, "first", "second"].map(|topic| groups(&stage, topic)).concat(), &[]);
    }
}

/// Connects `count` clients through different nodes, then starts them all at one moment.
fn race<T: 'static, F>(stage: &Stage, count: u32, act: impl Fn(Client, u32) -> F) -> Vec<Result<T>>
where
    F: Future<Output = Result<T>> + 'static,
{
    let app = stage.add_application();
    let connect = |number| stage.ok(app.connect_through(&stage.address(number % 3 + 1), ClientOptions::default()));
    let clients: Vec<_> = (0..count).map(connect).collect();
    let jobs: Vec<_> = clients.into_iter().zip(0..).map(|(client, number)| app.spawn(act(client, number))).collect();
    jobs.into_iter().map(|job| stage.join(job)).collect()
}

#[test]
fn two_clients_that_add_partitions_at_once_never_share_a_number() {
    let stage = Stage::new(7, 2);
    for totals in [[4, 4], [5, 7], [10, 8]] {
        let before = groups(&stage, TOPIC);
        let add = |client: Client, number| async move { client.add_partitions(TOPIC, totals[number as usize]).await };
        let refusals: Vec<_> = race(&stage, 2, add).into_iter().filter_map(Result::err).collect();
        assert!((usize::from(totals[0] == totals[1])..=1).contains(&refusals.len()), "{refusals:?}");
        assert!(refusals.iter().all(|error| error.to_string().contains("already has") && !error.outcome_unknown()));
        let after = groups(&stage, TOPIC);
        assert!(after.starts_with(&before) && after.len() as u32 == totals[0].max(totals[1]));
        assert_replicas(&stage, &after, &[]);
    }
}

const KINDS: [&str; 3] = ["stream", "topic", "consumer group"];

async fn create_named(client: Client, kind: &str, name: String) -> Result<u128> {
    match kind {
        "stream" => client.create_stream(&name).await.map(u128::from),
        "topic" => client.create_topic(&name, TopicOptions::default()).await.map(|topic| topic.id),
        _ => client.create_group(&name, &[TOPIC]).await.map(u128::from),
    }
}

#[test]
fn twenty_creates_of_different_names_all_succeed_with_different_ids() {
    let stage = Stage::new(8, 1);
    for kind in KINDS {
        let created = race(&stage, 20, |client, number| create_named(client, kind, format!("n{number}")));
        assert_eq!(created.into_iter().map(Result::unwrap).collect::<BTreeSet<_>>().len(), 20, "{kind}");
    }
    let all: BTreeSet<_> = (0..20).flat_map(|number| groups(&stage, &format!("n{number}"))).collect();
    assert_eq!(all.len(), 20);
}

#[test]
fn of_twenty_creates_of_one_name_one_succeeds_and_the_rest_are_told_that_it_exists() {
    let stage = Stage::new(9, 1);
    for kind in KINDS {
        let mut created = race(&stage, 20, |client, _| create_named(client, kind, "same".into()));
        created.retain(Result::is_err);
        assert_eq!(created.len(), 19, "{kind}");
        for refused in created {
            assert_fails(refused, ErrorCode::AlreadyExists, &format!("{kind} `same` already exists"));
        }
    }
}

#[test]
fn a_write_whose_reply_was_lost_gets_its_first_answer_after_a_failover() {
    let stage = Stage::new(10, 1);
    let (app, leader) = (stage.add_application(), stage.metadata_leader());
    let (mut wire, _) = stage.ok(Wire::connect(&app.io(), &stage.address(leader), None));
    let stream = CreateStream { write: write(1), name: "shop".into() };
    let group = CreateConsumerGroup { write: write(2), name: name(GROUP), topics: vec![name(TOPIC)] };
    let grow = AddPartitions { write: write(3), name: name(TOPIC), total: 2 };
    let topic = create(4, "fresh", 2);
    stage.sim().block(stage.host(leader), app.host());
    for request in [Request::from(stream.clone()), group.clone().into(), grow.clone().into(), topic.clone().into()] {
        stage.ok(wire.send(request));
    }
    stage.run_for(millis(100));
    let first = (stage.ok(stage.admin.topic("fresh")).id, stage.group().info.id);
    let shop = stage.ok(stage.admin.list_streams()).pop().unwrap();
    stage.ok(stage.admin.add_partitions(TOPIC, 5));
    stage.sim().reset_connections(stage.host(leader), app.host());
    stage.kill(leader);
    assert!(stage.run(wire.receive()).is_err(), "no reply arrives");

    assert_ne!(stage.metadata_leader(), leader);
    assert_eq!((stage.call(topic).unwrap().id.0, stage.call(group).unwrap().id.0), first);
    assert_eq!(stage.call(stream).unwrap().id.0, shop.id);
    assert_eq!(stage.call(grow).unwrap().partitions, 2);
}

#[test]
fn the_client_retries_a_create_whose_reply_was_lost_and_is_not_told_that_it_exists() {
    let stage = Stage::new(11, 1);
    let (app, leader) = (stage.add_application(), stage.metadata_leader());
    let client = stage.ok(app.connect(ClientOptions::default()));
    stage.ok(client.list_streams());
    stage.nodes().for_each(|node| stage.sim().block(stage.host(node), app.host()));
    let job = app.spawn(async move { client.create_stream("shop").await });
    stage.run_for(millis(100));
    let shop = stage.ok(stage.admin.list_streams()).pop().unwrap();
    assert!(shop.name == "shop" && !job.is_done(), "it is committed and unanswered");
    stage.nodes().for_each(|node| stage.sim().reset_connections(stage.host(node), app.host()));
    stage.kill(leader);
    stage.sim().heal();
    assert_eq!(stage.join(job).unwrap(), shop.id);
}

//! Ids and names are given once, whatever races or fails.

use std::collections::BTreeSet;

use corelog_client::{Client, ClientOptions, ErrorKind, ProducerOptions, Record, Result, TopicOptions};
use corelog_protocol::messages::*;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Reply, Request};
use corelog_tests::{Wire, batch, branch_count, new_topic};

use super::fixture::*;

const RESTORED: &str = "metadata restored from a snapshot";

fn groups(cluster: &ScenarioCluster, topic: &str) -> Vec<ConsensusGroupId> {
    cluster.ok(cluster.raw.placements(topic)).iter().map(|placement| placement.group).collect()
}

fn recreate(cluster: &ScenarioCluster, writer: u128) {
    cluster.call(DeleteTopic { write: write(writer), name: name(TOPIC) }).unwrap();
    cluster.call(new_topic(write(writer + 1), TOPIC, 3)).unwrap();
}

/// Every node holds a replica of each live group that keeps up, and no other.
#[track_caller]
fn assert_replicas(cluster: &ScenarioCluster, live: &[ConsensusGroupId], gone: &[ConsensusGroupId]) {
    assert_eq!(live.iter().chain(gone).collect::<BTreeSet<_>>().len(), live.len() + gone.len(), "{live:?} {gone:?}");
    let describe = |group| DescribePartitions { partitions: one(group, ()) };
    live.iter().for_each(|group| cluster.eventually(|| cluster.ask(describe(*group)).unwrap().in_sync.len() == 3));
    for node in cluster.nodes() {
        let shards = || cluster.shards().into_iter().filter(|shard| shard.0 == node);
        cluster
            .eventually(|| shards().map(|shard| cluster.report(shard).replicas as usize).sum::<usize>() == live.len());
        let mut wire = cluster.wire(node, 0);
        for group in gone {
            assert_refused(cluster.ask_on(&mut wire, describe(*group)), ErrorCode::PartitionNotFound, "");
        }
    }
}

#[test]
fn a_recreated_topic_has_new_consensus_groups_on_every_replica() {
    let cluster = ScenarioCluster::filled(1, 3, 2);
    let old = groups(&cluster, TOPIC);
    recreate(&cluster, 1);
    assert_replicas(&cluster, &groups(&cluster, TOPIC), &old);
    assert!(cluster.read_all(TOPIC).is_empty());
}

#[test]
fn ids_stay_used_across_a_snapshot_and_a_restart() {
    let cluster = ScenarioCluster::tuned(2, 3, |tuning| tuning.metadata_tail = 0);
    cluster.fill(TOPIC, 2);
    let old = groups(&cluster, TOPIC);
    cluster.ok(cluster.admin.delete_topic(TOPIC));
    cluster.run_for(millis(200));
    cluster.nodes().for_each(|node| cluster.stop(node));
    let before = branch_count(RESTORED);
    cluster.start_all();
    assert!(branch_count(RESTORED) >= before + 3, "each node starts from a snapshot");

    cluster.create_topic(TOPIC, 3);
    assert_replicas(&cluster, &groups(&cluster, TOPIC), &old);
    assert!(cluster.read_all(TOPIC).is_empty());
}

#[test]
fn a_node_that_learns_of_a_recreation_from_a_snapshot_drops_its_old_replicas() {
    let cluster = ScenarioCluster::tuned(3, 3, |tuning| tuning.metadata_tail = 0);
    cluster.fill(TOPIC, 2);
    let (old, [absent, _]) = (groups(&cluster, TOPIC), cluster.others(cluster.metadata_leader()));
    cluster.kill(absent);
    recreate(&cluster, 1);
    for node in cluster.others(absent) {
        cluster.stop(node);
        cluster.start_and_wait(node);
    }
    let before = branch_count(RESTORED);
    cluster.start_and_wait(absent);
    assert!(branch_count(RESTORED) > before, "the log no longer reaches back to the deletion");
    assert_replicas(&cluster, &groups(&cluster, TOPIC), &old);
    assert!(cluster.read_all(TOPIC).is_empty());
}

#[test]
fn a_produce_in_flight_for_a_deleted_topic_never_reaches_its_successor() {
    let cluster = ScenarioCluster::new(4, 3);
    let (app, old, (leader, _)) = (cluster.add_application(), groups(&cluster, TOPIC), cluster.home(0));
    let (mut wire, _) = cluster.ok(Wire::connect(&app.io(), &cluster.address(leader), None));
    let producer =
        cluster.ok(cluster.ok(app.connect(ClientOptions::default())).producer(TOPIC, ProducerOptions::default()));
    cluster.nodes().for_each(|node| cluster.sim().block(app.host(), cluster.host(node)));
    let id = cluster.ok(wire.send(produce(old[0], batch(&["raw"], None))));
    let delivery = cluster.ok(producer.send(Record::new("late")));
    recreate(&cluster, 1);
    assert_replicas(&cluster, &groups(&cluster, TOPIC), &old);
    cluster.sim().heal();

    let Ok(Reply::Produce(mut outcomes)) = cluster.ok(wire.answer_to(id)).result else { panic!("no outcomes") };
    assert_refused(outcomes.partitions.remove(0), ErrorCode::PartitionNotFound, "");
    assert_eq!(cluster.run(delivery).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(cluster.read_all(TOPIC).is_empty());
}

#[test]
fn a_peer_message_in_flight_for_a_deleted_topic_never_reaches_its_successor() {
    let cluster = ScenarioCluster::new(5, 3);
    let (old, coordinator) = (groups(&cluster, TOPIC), cluster.metadata_leader());
    let [leader, follower] = cluster.others(coordinator);
    let partition = (0..3).find(|partition| cluster.home(*partition).0 == leader).unwrap();
    let (blocked, link_timeout) = (cluster.now(), cluster.config(leader).tuning.link_timeout);
    cluster.sim().block(cluster.host(leader), cluster.host(follower));
    cluster.ask(produce(old[partition as usize], batch(&["old"], None))).unwrap();
    recreate(&cluster, 1);
    cluster.run_for(millis(100));
    let asked = cluster.ask_on(&mut cluster.wire(follower, 0), DescribePartitions { partitions: one(old[0], ()) });
    assert_refused(asked, ErrorCode::PartitionNotFound, "");
    assert!(cluster.now() - blocked < link_timeout / 2, "the link still holds the append");
    cluster.sim().heal();

    assert_eq!(cluster.produce(TOPIC, partition, &["new"]), 0);
    assert_replicas(&cluster, &groups(&cluster, TOPIC), &old);
    for node in cluster.others(follower) {
        cluster.kill(node);
        assert_eq!(cluster.read_all(TOPIC).len(), 1);
        assert_eq!(cluster.values(TOPIC, partition), ["new"]);
        cluster.start_and_wait(node);
    }
}

#[test]
fn no_id_is_given_twice_when_the_leader_dies_between_allocating_and_committing() {
    for replicated in [false, true] {
        let cluster = ScenarioCluster::new(6, 1);
        let leader = cluster.metadata_leader();
        let mut wire = cluster.wire(leader, 0);
        cluster.run_for(secs(2));
        for other in cluster.others(leader) {
            let (from, to) = if replicated { (other, leader) } else { (leader, other) };
            cluster.sim().block(cluster.host(from), cluster.host(to));
        }
        let (writes, id) = (cluster.sim().stats().disk_writes, cluster.ok(wire.send(new_topic(write(1), "first", 2))));
        assert!(cluster.run_within(millis(100), wire.answer_to(id)).is_none(), "the leader cannot commit");
        assert!(cluster.sim().stats().disk_writes > writes, "the leader has logged its ids");
        cluster.cut_power(leader);
        cluster.sim().heal();

        let second = cluster.call(new_topic(write(2), "second", 2)).unwrap();
        assert_eq!(cluster.run(cluster.raw.placements("first")).is_ok(), replicated);
        cluster.start_and_wait(leader);
        assert_ne!(cluster.call(new_topic(write(1), "first", 2)).unwrap().id, second.id);
        assert_replicas(&cluster, &[TOPIC, "first", "second"].map(|topic| groups(&cluster, topic)).concat(), &[]);
    }
}

/// Connects `count` clients through different nodes, then starts them all at one moment.
fn race<T: 'static, F>(cluster: &ScenarioCluster, count: u32, act: impl Fn(Client, u32) -> F) -> Vec<Result<T>>
where
    F: Future<Output = Result<T>> + 'static,
{
    let app = cluster.add_application();
    let connect = |number| cluster.ok(app.connect_through(&cluster.address(number % 3 + 1), ClientOptions::default()));
    let clients: Vec<_> = (0..count).map(connect).collect();
    let jobs: Vec<_> = clients.into_iter().zip(0..).map(|(client, number)| app.spawn(act(client, number))).collect();
    jobs.into_iter().map(|job| cluster.join(job)).collect()
}

#[test]
fn two_clients_that_add_partitions_at_once_never_share_a_number() {
    let cluster = ScenarioCluster::new(7, 2);
    for totals in [[4, 4], [5, 7], [10, 8]] {
        let before = groups(&cluster, TOPIC);
        let add = |client: Client, number| async move { client.add_partitions(TOPIC, totals[number as usize]).await };
        let refusals: Vec<_> = race(&cluster, 2, add).into_iter().filter_map(Result::err).collect();
        assert!((usize::from(totals[0] == totals[1])..=1).contains(&refusals.len()), "{refusals:?}");
        assert!(refusals.iter().all(|error| error.to_string().contains("already has") && !error.outcome_unknown()));
        let after = groups(&cluster, TOPIC);
        assert!(after.starts_with(&before) && after.len() as u32 == totals[0].max(totals[1]));
        assert_replicas(&cluster, &after, &[]);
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
    let cluster = ScenarioCluster::new(8, 1);
    for kind in KINDS {
        let created = race(&cluster, 20, |client, number| create_named(client, kind, format!("n{number}")));
        assert_eq!(created.into_iter().map(Result::unwrap).collect::<BTreeSet<_>>().len(), 20, "{kind}");
    }
    let all: BTreeSet<_> = (0..20).flat_map(|number| groups(&cluster, &format!("n{number}"))).collect();
    assert_eq!(all.len(), 20);
}

#[test]
fn of_twenty_creates_of_one_name_one_succeeds_and_the_rest_are_told_that_it_exists() {
    let cluster = ScenarioCluster::new(9, 1);
    for kind in KINDS {
        let mut created = race(&cluster, 20, |client, _| create_named(client, kind, "same".into()));
        created.retain(Result::is_err);
        assert_eq!(created.len(), 19, "{kind}");
        for refused in created {
            assert_fails(refused, ErrorCode::AlreadyExists, &format!("{kind} `same` already exists"));
        }
    }
}

#[test]
fn a_write_whose_reply_was_lost_gets_its_first_answer_after_a_failover() {
    let cluster = ScenarioCluster::new(10, 1);
    let (app, leader) = (cluster.add_application(), cluster.metadata_leader());
    let (mut wire, _) = cluster.ok(Wire::connect(&app.io(), &cluster.address(leader), None));
    let stream = CreateStream { write: write(1), name: "shop".into() };
    let group = CreateConsumerGroup { write: write(2), name: name(GROUP), topics: vec![name(TOPIC)] };
    let grow = AddPartitions { write: write(3), name: name(TOPIC), total: 2 };
    let topic = new_topic(write(4), "fresh", 2);
    cluster.sim().block(cluster.host(leader), app.host());
    for request in [Request::from(stream.clone()), group.clone().into(), grow.clone().into(), topic.clone().into()] {
        cluster.ok(wire.send(request));
    }
    cluster.run_for(millis(100));
    let first = (cluster.ok(cluster.admin.topic("fresh")).id, cluster.group().info.id);
    let shop = cluster.ok(cluster.admin.list_streams()).pop().unwrap();
    cluster.ok(cluster.admin.add_partitions(TOPIC, 5));
    cluster.sim().reset_connections(cluster.host(leader), app.host());
    cluster.kill(leader);
    assert!(cluster.run(wire.receive()).is_err(), "no reply arrives");

    assert_ne!(cluster.metadata_leader(), leader);
    assert_eq!((cluster.call(topic).unwrap().id.0, cluster.call(group).unwrap().id.0), first);
    assert_eq!(cluster.call(stream).unwrap().id.0, shop.id);
    assert_eq!(cluster.call(grow).unwrap().partitions, 2);
}

#[test]
fn the_client_retries_a_create_whose_reply_was_lost_and_is_not_told_that_it_exists() {
    let cluster = ScenarioCluster::new(11, 1);
    let (app, leader) = (cluster.add_application(), cluster.metadata_leader());
    let client = cluster.ok(app.connect(ClientOptions::default()));
    cluster.ok(client.list_streams());
    cluster.nodes().for_each(|node| cluster.sim().block(cluster.host(node), app.host()));
    let job = app.spawn(async move { client.create_stream("shop").await });
    cluster.run_for(millis(100));
    let shop = cluster.ok(cluster.admin.list_streams()).pop().unwrap();
    assert!(shop.name == "shop" && !job.is_done(), "it is committed and unanswered");
    cluster.nodes().for_each(|node| cluster.sim().reset_connections(cluster.host(node), app.host()));
    cluster.kill(leader);
    cluster.sim().heal();
    assert_eq!(cluster.join(job).unwrap(), shop.id);
}

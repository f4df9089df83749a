//! Disks that fill.

use corelog_client::{ConsumerOptions, ProducerOptions, Record, TopicPartition};
use corelog_protocol::{ErrorCode, NodeId};

use super::fixture::*;

const BALLAST: usize = 64 << 10;

fn take_free_space(cluster: &CrashCluster, node: u32) {
    cluster.host(node).set_disk_capacity(cluster.host(node).disk_usage());
}

fn give_room(cluster: &CrashCluster, node: u32) {
    cluster.host(node).set_disk_capacity(1 << 40);
}

/// Produces until the files that these nodes have allocated are used up, and the partition refuses.
#[track_caller]
fn fill_until_refused(cluster: &CrashCluster, nodes: &[u32]) {
    nodes.iter().for_each(|node| take_free_space(cluster, *node));
    let refusal = cluster.try_fill(100, BALLAST);
    assert!(refusal.as_ref().is_err_and(|error| !error.outcome_unknown()), "{refusal:?}");
    assert_fails(refusal, ErrorCode::DiskFull, "make room");
}

#[track_caller]
fn assert_all_but_producing_works(cluster: &CrashCluster) {
    let client = cluster.client();
    cluster.assert_serves_from(0);
    let mut consumer = cluster.ok(client.consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    cluster.ok(consumer.recv());
    cluster.ok(consumer.close());
    assert_eq!(cluster.ok(client.describe_group(GROUP)).partitions[0].committed, Some(1));
    cluster.ok(client.delete_group(GROUP));
    cluster.ok(client.delete_topic("spare"));
    cluster.ok(client.purge_topic(TOPIC));
    assert_fails(cluster.try_fill(1, 0), ErrorCode::DiskFull, "make room");
}

#[track_caller]
fn assert_resumes_with_room(cluster: &CrashCluster) {
    let start = cluster.written();
    cluster.nodes().for_each(|node| give_room(cluster, node));
    cluster.run_for(secs(1));
    cluster.try_fill(10, BALLAST).unwrap();
    cluster.assert_serves_from(start);
    cluster.nodes().for_each(|node| cluster.assert_whole_from(node, start));
}

fn full_then_room(cluster: &CrashCluster, nodes: &[u32], restart: bool) {
    cluster.create_topic("spare", 1);
    fill_until_refused(cluster, nodes);
    if restart {
        for &node in nodes {
            cluster.cut_power(node);
            take_free_space(cluster, node);
        }
        cluster.start_all();
    }
    assert_all_but_producing_works(cluster);
    assert_resumes_with_room(cluster);
}

#[test]
fn a_full_sole_node_refuses_only_records_and_resumes_without_a_restart() {
    full_then_room(&CrashCluster::one_node(1), &[1], false);
}

#[test]
fn a_full_cluster_refuses_only_records_and_resumes_without_a_restart() {
    full_then_room(&CrashCluster::three_nodes(2), &[1, 2, 3], false);
}

#[test]
fn two_full_followers_stop_only_records_until_they_have_room() {
    let cluster = CrashCluster::three_nodes(3);
    full_then_room(&cluster, &cluster.roles()[1..], false);
}

#[test]
fn a_full_leader_and_a_full_follower_stop_only_records_until_they_have_room() {
    let cluster = CrashCluster::three_nodes(4);
    full_then_room(&cluster, &cluster.roles()[..2], false);
}

#[test]
fn a_sole_node_starts_on_a_full_disk() {
    full_then_room(&CrashCluster::one_node(5), &[1], true);
}

#[test]
fn a_cluster_starts_on_full_disks() {
    full_then_room(&CrashCluster::three_nodes(6), &[1, 2, 3], true);
}

/// Produces more than the node's files and its reserve could take.
fn outgrow(cluster: &CrashCluster, node: u32) {
    take_free_space(cluster, node);
    cluster.try_fill(60, BALLAST).unwrap();
    assert_reached("reserve entered");
    assert_eq!(branch_count("write waits for room"), 0, "the reserve is spared");
    assert!(!cluster.holds(node, &value(cluster.written() - 1)));
    assert_ne!(cluster.leader(), node);
    give_room(cluster, node);
    cluster.eventually(|| cluster.report(cluster.group).in_sync.contains(&NodeId(node)));
    cluster.assert_serves_from(0);
    cluster.assert_whole_from(node, 0);
}

#[test]
fn one_full_follower_stops_nothing_and_catches_up_once_it_has_room() {
    let cluster = CrashCluster::three_nodes(7);
    outgrow(&cluster, cluster.roles()[1]);
}

#[test]
fn a_full_leader_hands_over_and_no_record_is_refused() {
    let cluster = CrashCluster::three_nodes(8);
    outgrow(&cluster, cluster.leader());
    assert_reached("a full leader hands over");
}

/// Produces to a topic of its own until every disk is full.
fn fill_with_bulk(cluster: &CrashCluster) {
    cluster.create_topic("bulk", 1);
    cluster.nodes().for_each(|node| cluster.host(node).set_disk_capacity(cluster.host(node).disk_usage() + (16 << 20)));
    let producer = cluster.producer("bulk");
    let send = || cluster.run(async { producer.send(Record::new(vec![7; BALLAST])).await?.await });
    assert_fails(std::iter::repeat_with(send).find(Result::is_err).unwrap(), ErrorCode::DiskFull, "make room");
    cluster.nodes().for_each(|node| take_free_space(cluster, node));
}

#[track_caller]
fn assert_deleting_brings_writes_back(cluster: &CrashCluster) {
    let began = cluster.now();
    cluster.ok(cluster.client().delete_topic("bulk"));
    let has_producer = || cluster.run(cluster.client().producer(TOPIC, ProducerOptions::default())).is_ok();
    cluster.eventually(|| has_producer() && cluster.try_fill(1, BALLAST).is_ok());
    assert!(cluster.now() - began < secs(15));
}

#[test]
fn describing_a_wide_group_on_full_disks_spends_nothing_and_a_delete_brings_writes_back() {
    let cluster = CrashCluster::new(9, &[1, 1, 1], 200, |_| ());
    let client = cluster.client();
    cluster.ok(cluster.ok(client.consumer(GROUP, &[TOPIC], ConsumerOptions::default())).close());
    fill_with_bulk(&cluster);
    (0..220).for_each(|_| assert_eq!(cluster.ok(client.describe_group(GROUP)).partitions.len(), 200));
    assert_deleting_brings_writes_back(&cluster);
}

#[test]
fn after_ten_minutes_of_commits_and_lag_reads_on_full_disks_a_delete_brings_writes_back() {
    let cluster = CrashCluster::new(10, &[1, 1, 1], 1, |_| ());
    cluster.fill(2);
    let (client, partition) = (cluster.client(), TopicPartition::new(TOPIC, 0));
    let join = |group| {
        let options = ConsumerOptions::default().manual_commit().max_poll_interval(secs(3600));
        let mut consumer = cluster.ok(client.consumer(group, &[TOPIC], options));
        cluster.ok(consumer.recv());
        consumer
    };
    let mut consumers = [GROUP, "shipping", "audit"].map(join);
    fill_with_bulk(&cluster);

    let (until, mut stored, mut refused) = (cluster.now() + secs(600), None, 0);
    for turn in (0..).take_while(|_| cluster.now() < until) {
        for (place, consumer) in consumers.iter_mut().enumerate() {
            match cluster.run(consumer.commit_offset(&partition, turn % 3)) {
                Ok(()) if place == 0 => stored = Some(turn % 3),
                Ok(()) => {}
                refusal => {
                    assert_fails(refusal, ErrorCode::DiskFull, "make room");
                    refused += 1;
                }
            }
        }
        assert_eq!(cluster.ok(client.describe_group(GROUP)).partitions[0].committed, stored);
        // Another program takes whatever the nodes free.
        cluster.nodes().for_each(|node| take_free_space(&cluster, node));
        cluster.run_for(millis(500));
    }
    assert!(stored.is_some() && refused > 0, "commits go on for a while, and are then refused: {stored:?}, {refused}");

    // Elections and purges still have their space.
    cluster.restart(cluster.leader());
    cluster.ok(client.delete_records(TOPIC, Some(0), corelog_client::Position::Offset(1)));
    assert_deleting_brings_writes_back(&cluster);
    cluster.ok(join("late").commit_offset(&partition, 2));
}

#[test]
fn commits_do_not_spend_the_reserve_of_one_full_follower_and_a_purge_still_reaches_it() {
    let cluster = CrashCluster::new(11, &[1, 1, 1], 1, |_| ());
    let ([_, full, _], client, partition) = (cluster.roles(), cluster.client(), TopicPartition::new(TOPIC, 0));
    take_free_space(&cluster, full);
    cluster.create_topic("bulk", 1);
    let producer = cluster.ok(client.producer("bulk", ProducerOptions::default()));
    cluster.fill(2);
    (0..60).for_each(|_| _ = cluster.ok(async { producer.send(Record::new(vec![7; BALLAST])).await?.await }));
    let mut consumer = cluster.ok(client.consumer(GROUP, &[TOPIC], ConsumerOptions::default().manual_commit()));
    cluster.ok(consumer.recv());
    for turn in 0..1500 {
        cluster.ok(consumer.commit_offset(&partition, turn % 2));
        cluster.run_for(millis(5));
    }
    assert_eq!(branch_count("write waits for room"), 0, "the reserve is spared");
    cluster.ok(client.delete_records(TOPIC, Some(0), corelog_client::Position::Offset(1)));
    cluster.run_for(secs(1));
    cluster.stop(full);
    assert_eq!(cluster.log(full).offsets, 1..2);
}

//! Disks that fill.

use corelog_client::{ConsumerOptions, ProducerOptions, Record, TopicPartition};
use corelog_protocol::{ErrorCode, NodeId};

use super::rig::*;

const BALLAST: usize = 64 << 10;

fn take_free_space(rig: &Rig, node: u32) {
    rig.host(node).set_disk_capacity(rig.host(node).disk_usage());
}

fn give_room(rig: &Rig, node: u32) {
    rig.host(node).set_disk_capacity(1 << 40);
}

/// Produces until the files that these nodes have allocated are used up, and the partition refuses.
#[track_caller]
fn fill_until_refused(rig: &Rig, nodes: &[u32]) {
    nodes.iter().for_each(|node| take_free_space(rig, *node));
    let refusal = rig.try_fill(100, BALLAST);
    assert!(refusal.as_ref().is_err_and(|error| !error.outcome_unknown()), "{refusal:?}");
    assert_fails(refusal, ErrorCode::DiskFull, "make room");
}

#[track_caller]
fn assert_all_but_producing_works(rig: &Rig) {
    let client = rig.client();
    rig.assert_serves_from(0);
    let mut consumer = rig.ok(client.consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    rig.ok(consumer.recv());
    rig.ok(consumer.close());
    assert_eq!(rig.ok(client.describe_group(GROUP)).partitions[0].committed, Some(1));
    rig.ok(client.delete_group(GROUP));
    rig.ok(client.delete_topic("spare"));
    rig.ok(client.purge_topic(TOPIC));
    assert_fails(rig.try_fill(1, 0), ErrorCode::DiskFull, "make room");
}

#[track_caller]
fn assert_resumes_with_room(rig: &Rig) {
    let start = rig.written();
    rig.nodes().for_each(|node| give_room(rig, node));
    rig.run_for(secs(1));
    rig.try_fill(10, BALLAST).unwrap();
    rig.assert_serves_from(start);
    rig.nodes().for_each(|node| rig.assert_whole_from(node, start));
}

fn full_then_room(rig: &Rig, nodes: &[u32], restart: bool) {
    rig.create_topic("spare", 1);
    fill_until_refused(rig, nodes);
    if restart {
        for &node in nodes {
            rig.cut_power(node);
            take_free_space(rig, node);
        }
        rig.start_all();
    }
    assert_all_but_producing_works(rig);
    assert_resumes_with_room(rig);
}

#[test]
fn a_full_sole_node_refuses_only_records_and_resumes_without_a_restart() {
    full_then_room(&Rig::one_node(1), &[1], false);
}

#[test]
fn a_full_cluster_refuses_only_records_and_resumes_without_a_restart() {
    full_then_room(&Rig::three_nodes(2), &[1, 2, 3], false);
}

#[test]
fn two_full_followers_stop_only_records_until_they_have_room() {
    let rig = Rig::three_nodes(3);
    full_then_room(&rig, &rig.roles()[1..], false);
}

#[test]
fn a_full_leader_and_a_full_follower_stop_only_records_until_they_have_room() {
    let rig = Rig::three_nodes(4);
    full_then_room(&rig, &rig.roles()[..2], false);
}

#[test]
fn a_sole_node_starts_on_a_full_disk() {
    full_then_room(&Rig::one_node(5), &[1], true);
}

#[test]
fn a_cluster_starts_on_full_disks() {
    full_then_room(&Rig::three_nodes(6), &[1, 2, 3], true);
}

/// Produces more than the node's files and its reserve could take.
fn outgrow(rig: &Rig, node: u32) {
    take_free_space(rig, node);
    rig.try_fill(60, BALLAST).unwrap();
    assert_reached("reserve entered");
    assert_eq!(count("write waits for room"), 0, "the reserve is spared");
    assert!(!rig.holds(node, &value(rig.written() - 1)));
    assert_ne!(rig.leader(), node);
    give_room(rig, node);
    rig.eventually(|| rig.report(rig.group).in_sync.contains(&NodeId(node)));
    rig.assert_serves_from(0);
    rig.assert_whole_from(node, 0);
}

#[test]
fn one_full_follower_stops_nothing_and_catches_up_once_it_has_room() {
    let rig = Rig::three_nodes(7);
    outgrow(&rig, rig.roles()[1]);
}

#[test]
fn a_full_leader_hands_over_and_no_record_is_refused() {
    let rig = Rig::three_nodes(8);
    outgrow(&rig, rig.leader());
    assert_reached("a full leader hands over");
}

/// Produces to a topic of its own until every disk is full.
fn fill_with_bulk(rig: &Rig) {
    rig.create_topic("bulk", 1);
    rig.nodes().for_each(|node| rig.host(node).set_disk_capacity(rig.host(node).disk_usage() + (16 << 20)));
    let producer = rig.ok(rig.client().producer("bulk", ProducerOptions::default()));
    let send = || rig.run(async { producer.send(Record::new(vec![7; BALLAST])).await?.await });
    assert_fails(std::iter::repeat_with(send).find(Result::is_err).unwrap(), ErrorCode::DiskFull, "make room");
    rig.nodes().for_each(|node| take_free_space(rig, node));
}

#[track_caller]
fn assert_deleting_brings_writes_back(rig: &Rig) {
    let began = rig.sim().now();
    rig.ok(rig.client().delete_topic("bulk"));
    let has_producer = || rig.run(rig.client().producer(TOPIC, ProducerOptions::default())).is_ok();
    rig.eventually(|| has_producer() && rig.try_fill(1, BALLAST).is_ok());
    assert!(rig.sim().now() - began < secs(15));
}

#[test]
fn describing_a_wide_group_on_full_disks_spends_nothing_and_a_delete_brings_writes_back() {
    let rig = Rig::new(9, &[1, 1, 1], 200, |_| ());
    let client = rig.client();
    rig.ok(rig.ok(client.consumer(GROUP, &[TOPIC], ConsumerOptions::default())).close());
    fill_with_bulk(&rig);
    (0..220).for_each(|_| assert_eq!(rig.ok(client.describe_group(GROUP)).partitions.len(), 200));
    assert_deleting_brings_writes_back(&rig);
}

#[test]
fn after_ten_minutes_of_commits_and_lag_reads_on_full_disks_a_delete_brings_writes_back() {
    let rig = Rig::new(10, &[1, 1, 1], 1, |_| ());
    rig.fill(2);
    let (client, partition) = (rig.client(), TopicPartition::new(TOPIC, 0));
    let join = |group| {
        let options = ConsumerOptions::default().manual_commit().max_poll_interval(secs(3600));
        let mut consumer = rig.ok(client.consumer(group, &[TOPIC], options));
        rig.ok(consumer.recv());
        consumer
    };
    let mut consumers = [GROUP, "shipping", "audit"].map(join);
    fill_with_bulk(&rig);

    let (until, mut stored, mut refused) = (rig.sim().now() + secs(600), None, 0);
    for turn in (0..).take_while(|_| rig.sim().now() < until) {
        for (place, consumer) in consumers.iter_mut().enumerate() {
            match rig.run(consumer.commit_offset(&partition, turn % 3)) {
                Ok(()) if place == 0 => stored = Some(turn % 3),
                Ok(()) => {}
                refusal => {
                    assert_fails(refusal, ErrorCode::DiskFull, "make room");
                    refused += 1;
                }
            }
        }
        assert_eq!(rig.ok(client.describe_group(GROUP)).partitions[0].committed, stored);
        // Another program takes whatever the nodes free.
        rig.nodes().for_each(|node| take_free_space(&rig, node));
        rig.run_for(millis(500));
    }
    assert!(stored.is_some() && refused > 0, "commits go on for a while, and are then refused: {stored:?}, {refused}");

    // Elections and purges still have their space.
    rig.restart(rig.leader());
    rig.ok(client.delete_records(TOPIC, Some(0), corelog_client::Position::Offset(1)));
    assert_deleting_brings_writes_back(&rig);
    rig.ok(join("late").commit_offset(&partition, 2));
}

#[test]
fn commits_do_not_spend_the_reserve_of_one_full_follower_and_a_purge_still_reaches_it() {
    let rig = Rig::new(11, &[1, 1, 1], 1, |_| ());
    let ([_, full, _], client, partition) = (rig.roles(), rig.client(), TopicPartition::new(TOPIC, 0));
    take_free_space(&rig, full);
    rig.create_topic("bulk", 1);
    let producer = rig.ok(client.producer("bulk", ProducerOptions::default()));
    rig.fill(2);
    (0..60).for_each(|_| _ = rig.ok(async { producer.send(Record::new(vec![7; BALLAST])).await?.await }));
    let mut consumer = rig.ok(client.consumer(GROUP, &[TOPIC], ConsumerOptions::default().manual_commit()));
    rig.ok(consumer.recv());
    for turn in 0..1500 {
        rig.ok(consumer.commit_offset(&partition, turn % 2));
        rig.run_for(millis(5));
    }
    assert_eq!(count("write waits for room"), 0, "the reserve is spared");
    rig.ok(client.delete_records(TOPIC, Some(0), corelog_client::Position::Offset(1)));
    rig.run_for(secs(1));
    rig.stop(full);
    assert_eq!(rig.log(full).offsets, 1..2);
}

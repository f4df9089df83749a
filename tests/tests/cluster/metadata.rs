//! The metadata group: its reads, its clock, and its snapshots.

use corelog_client::{ConsumerOptions, Position};
use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, QualifiedName};
use corelog_tests::{World, branches, keep_warnings, warnings};

use crate::scenarios::fixture::*;

#[test]
fn locating_the_offsets_of_a_missing_group_writes_nothing() {
    let cluster = ScenarioCluster::new(1, 1);
    cluster.run_for(secs(5));
    let writes = cluster.sim().stats().disk_writes;
    for logged in [false, true] {
        let located = cluster.call(LocateOffsets { name: name(GROUP), session: None, logged });
        assert_refused(located, ErrorCode::ConsumerGroupNotFound, GROUP);
    }
    assert_eq!(cluster.sim().stats().disk_writes, writes);
}

#[test]
fn a_leader_that_is_cut_off_does_not_say_that_a_topic_is_missing() {
    let cluster = ScenarioCluster::new(2, 1);
    let leader = cluster.metadata_leader();
    let mut wire = cluster.wire(leader, 0);
    cluster.isolate(leader);
    let describe = DescribeTopic { name: name("later"), known: Default::default() };
    assert_refused(cluster.run(wire.call(describe)), ErrorCode::Unavailable, "leader");
}

#[test]
fn the_clock_of_unused_groups_advances_once_an_hour() {
    let world = World::one_node(3);
    world.create_topic(TOPIC, 1);
    world.write(|write| CreateConsumerGroup { write, name: name(GROUP), topics: vec![name(TOPIC)] }).unwrap();
    let revision = || {
        let mut wire = world.wire(1, 0);
        world.ok(wire.call(DescribeCluster {}));
        wire.seen.0
    };
    let before = revision();
    let entries = [59, 2].map(|minutes| {
        world.run_for(secs(60 * minutes));
        revision() - before
    });
    assert_eq!(entries, [0, 1]);
}

#[test]
fn a_snapshot_that_takes_longer_than_a_link_may_go_without_an_echo_arrives_with_no_reset() {
    let cluster = ScenarioCluster::empty(4, |tuning| tuning.metadata_tail = 16);
    let leader = cluster.metadata_leader();
    let [laggard, _] = cluster.others(leader);
    let topics: Vec<QualifiedName> = (0..200).map(|number| name(&format!("t{number}"))).collect();
    topics.iter().for_each(|topic| cluster.create_topic(&topic.name, 1));
    cluster.kill(laggard);
    // Each takes 4 KB of the snapshot, and a quarter of that in the log.
    for number in 0..400 {
        let (name, topics) = (name(&format!("g{number}")), topics.clone());
        cluster.call(CreateConsumerGroup { write: cluster.write_id(), name, topics }).unwrap();
    }

    // With the simulator's socket buffers, this is 200 KiB a second.
    cluster.sim().set_socket_buffer(20 << 10);
    cluster.sim().set_link_delay(cluster.host(leader), cluster.host(laggard), millis(100));
    cluster.start(laggard);
    // On so slow a link both sides dial at first, and one connection is dropped.
    cluster.run_for(secs(2));
    keep_warnings();
    cluster.run_for(secs(4));
    assert!(!cluster.is_ready(laggard), "the snapshot is still under way");
    cluster.run_until(|| cluster.is_ready(laggard));
    assert!(branches()["snapshot installed"] > 0);
    assert_eq!(warnings().into_iter().filter(|line| line.contains("lost its link")).count(), 0);
}

#[test]
fn on_full_disks_writes_that_free_nothing_stop_and_leave_room_for_a_deletion() {
    let cluster = ScenarioCluster::tuned(5, 1, |tuning| tuning.store.reserve_bytes = 4 << 20);
    cluster.nodes().for_each(|node| cluster.host(node).set_disk_capacity(cluster.host(node).disk_usage()));
    // Streams stay, so no checkpoint makes room for more.
    let create = |number: u32| cluster.call(CreateStream { write: cluster.write_id(), name: format!("{number:0249}") });
    let refusal = (0..20_000).map(create).find(Result::is_err).expect("the disks fill");
    assert_refused(refusal, ErrorCode::DiskFull, "make room");

    cluster.ok(cluster.admin.delete_topic(TOPIC));
    cluster.nodes().for_each(|node| cluster.host(node).set_disk_capacity(1 << 40));
    cluster.eventually(|| cluster.call(AllocateProducer {}).is_ok());
}

#[test]
fn a_consumer_of_a_prefix_reads_a_later_topic_from_its_first_record_beside_a_member_of_another() {
    let cluster = ScenarioCluster::new(6, 1);
    let (_app, mut other) = cluster.consumer(ConsumerOptions::default());
    let options = ConsumerOptions::default().start(Position::Latest);
    let mut consumer = cluster.ok(cluster.admin.consumer(GROUP, &["log-*"], options));
    cluster.create_topic("log-eu", 1);
    cluster.fill("log-eu", 2);
    cluster.fill(TOPIC, 1);
    assert_eq!((cluster.take(&mut consumer, 2), cluster.take(&mut other, 1)), (vec![0, 1], vec![0]));
}

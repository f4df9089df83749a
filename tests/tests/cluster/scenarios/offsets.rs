//! Committed offsets: what they cover, and what becomes of them.

use corelog_client::{ConsumerOptions, ErrorKind, Event, Position, ResetPolicy, TopicOptions, TopicPartition};
use corelog_protocol::messages::{FetchOffsets, Progress};
use corelog_protocol::{ConsumerGroupId, ErrorCode, Offset, ServerError};
use corelog_tests::Wire;

use super::fixture::*;
use super::worker::{Worker, assert_each_once, settle};

/// One partition of nine records, of which `billing` has committed four.
fn partly_read(seed: u64) -> ScenarioCluster {
    let cluster = ScenarioCluster::filled(seed, 1, 9);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default());
    cluster.take(&mut consumer, 4);
    cluster.ok(consumer.close());
    assert_eq!(cluster.committed(), [Some(4)]);
    cluster
}

fn read_committed(cluster: &ScenarioCluster) -> FetchOffsets {
    let consumer_group = ConsumerGroupId(cluster.group().info.id);
    FetchOffsets { consumer_group, partitions: one(cluster.placement(TOPIC, 0).group, ()) }
}

#[test]
fn members_of_a_deleted_group_get_an_error_and_a_new_group_of_that_name_inherits_nothing() {
    let cluster = partly_read(1);
    let (old, members) = (cluster.group().info.id, [Worker::start(&cluster), Worker::start(&cluster)]);
    assert_eq!(settle(&cluster, &members), [0, 1]);
    cluster.eventually(|| cluster.committed() == [Some(9)]);
    cluster.ok(cluster.admin.delete_group(GROUP));
    let fresh = Worker::start(&cluster);
    cluster.run_for(secs(1));
    for member in &members {
        let errors = &member.notes.borrow().errors;
        assert!(errors.len() > 1 && errors.iter().all(|error| error.kind() == ErrorKind::NotFound), "{errors:?}");
    }
    assert_eq!(settle(&cluster, [&fresh]), [1]);
    assert_ne!(cluster.group().info.id, old);
    assert_each_once(&cluster, TOPIC, 0, [&fresh]);
}

#[test]
fn a_deleted_groups_offsets_are_purged_also_if_the_partition_changes_its_leader() {
    for failover in [false, true] {
        let cluster = partly_read(2);
        let (read, (leader, _)) = (read_committed(&cluster), cluster.home(0));
        assert_eq!(cluster.ask(read.clone()).unwrap().committed, Some(Offset(4)));
        if failover {
            cluster.kill(leader);
        }
        cluster.ok(cluster.admin.delete_group(GROUP));
        cluster.eventually(|| cluster.ask(read.clone()).unwrap().committed.is_none());
    }
}

#[test]
fn a_commit_past_the_end_is_refused() {
    let cluster = partly_read(3);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default().manual_commit());
    let partition = cluster.ok(consumer.recv()).unwrap().topic_partition();
    assert_fails(cluster.run(consumer.commit_offset(&partition, 10)), ErrorCode::OffsetAhead, "beyond");
    assert_eq!(cluster.committed(), [Some(4)]);
    cluster.ok(consumer.commit_offset(&partition, 9));
    assert_eq!(cluster.committed(), [Some(9)]);
}

#[test]
fn metadata_is_kept_with_an_offset_until_the_next_commit() {
    let cluster = partly_read(3);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default().manual_commit());
    let partition = cluster.ok(consumer.recv()).unwrap().topic_partition();
    let commit = |offset, metadata: &str| cluster.run(consumer.commit_with_metadata(&partition, offset, metadata));
    let stored = || cluster.ok(cluster.admin.committed_offsets(GROUP)).pop().map(|it| (it.offset, it.metadata));
    commit(5, "cursor=7").unwrap();
    assert_fails(commit(6, &"m".repeat(4097)), ErrorCode::MetadataTooLarge, "4096");
    assert_fails(commit(10, "cursor=8"), ErrorCode::OffsetAhead, "beyond");
    assert_eq!(stored(), Some((5, "cursor=7".into())));
    commit(5, "").unwrap();
    assert_eq!(stored(), Some((5, String::new())));

    assert_fails(cluster.run(cluster.admin.delete_offsets(GROUP, TOPIC, None)), ErrorCode::TopicSubscribed, TOPIC);
    cluster.ok(consumer.close());
    cluster.ok(cluster.admin.delete_offsets(GROUP, TOPIC, None));
    assert_eq!(stored(), None);
    assert_eq!(cluster.take(&mut cluster.consumer(ConsumerOptions::default()).1, 1), [0]);
}

/// The committed offset is 4, and the partition holds offsets 9 and 10.
fn overtaken(seed: u64) -> ScenarioCluster {
    let cluster = partly_read(seed);
    cluster.ok(cluster.admin.purge_topic(TOPIC));
    cluster.fill(TOPIC, 2);
    cluster
}

#[test]
fn a_committed_offset_that_was_purged_is_reported_and_reset_by_the_policy() {
    for (policy, to) in [(ResetPolicy::Earliest, 9), (ResetPolicy::Latest, 11)] {
        let (cluster, partition) = (overtaken(4), TopicPartition::new(TOPIC, 0));
        let worker = Worker::with(&cluster, &[TOPIC], ConsumerOptions::default().reset(policy));
        cluster.eventually(|| worker.notes.borrow().events.len() == 2);
        assert_eq!(worker.take_events()[1], Event::Reset { partition, from: 4, to });
        cluster.fill(TOPIC, 1);
        assert_each_once(&cluster, TOPIC, to, [&worker]);
    }
}

#[test]
fn with_the_failing_policy_a_purged_offset_is_an_error_until_the_application_seeks() {
    let cluster = overtaken(5);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default().reset(ResetPolicy::Fail));
    (0..2).for_each(|_| assert_fails(cluster.run(consumer.recv()), ErrorCode::OffsetExpired, "offset 4"));
    assert_eq!(cluster.committed(), [Some(4)]);
    cluster.ok(consumer.seek(&TopicPartition::new(TOPIC, 0), Position::Earliest));
    assert_eq!(cluster.take(&mut consumer, 2), [9, 10]);
}

/// Asks every node as fast as it answers, until one serves. Returns how many said to retry.
fn refusals_before_the_right_offset(cluster: &ScenarioCluster, read: &FetchOffsets) -> u32 {
    let attempt = async |node| -> Option<Result<Progress, ServerError>> {
        let (mut wire, _) = Wire::connect(&cluster.io(), &cluster.address(node), None).await.ok()?;
        Some(wire.try_call(read.clone()).await.ok()?.and_then(|mut outcomes| outcomes.partitions.remove(0)))
    };
    let (mut refusals, deadline) = (0, cluster.now() + secs(20));
    for node in (1..=3).cycle().filter(|node| cluster.is_running(*node)) {
        match cluster.run(attempt(node)) {
            Some(Ok(progress)) => {
                assert_eq!(progress.committed, Some(Offset(4)));
                break;
            }
            Some(Err(error)) => {
                assert!(error.code.is_retriable(), "{error:?}");
                refusals += 1;
            }
            None => cluster.run_for(millis(1)),
        }
        assert!(cluster.now() < deadline, "no node serves");
    }
    refusals
}

#[test]
fn just_after_a_leader_change_a_committed_offset_is_right_or_retry() {
    let cluster = partly_read(6);
    let read = read_committed(&cluster);
    cluster.kill(cluster.home(0).0);
    assert!(refusals_before_the_right_offset(&cluster, &read) > 0);
}

#[test]
fn just_after_a_restart_a_committed_offset_is_right_or_retry() {
    let cluster = partly_read(7);
    let read = read_committed(&cluster);
    cluster.nodes().for_each(|node| cluster.cut_power(node));
    cluster.nodes().for_each(|node| cluster.start(node));
    assert!(refusals_before_the_right_offset(&cluster, &read) > 0);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default());
    assert_eq!(cluster.take(&mut consumer, 1), [4]);
}

#[test]
fn closing_commits_first_and_leaves_second() {
    let cluster = ScenarioCluster::empty(8, |_| ());
    cluster.ok(cluster.admin.create_topic(TOPIC, TopicOptions::default().partitions(3).replicas(1)));
    let [slow, _] = cluster.others(cluster.metadata_leader());
    let partition = (0..3).find(|partition| cluster.home(*partition).0 == slow).unwrap();
    cluster.produce(TOPIC, partition, &["a", "b"]);
    let (app, mut consumer) = cluster.consumer(ConsumerOptions::default());
    cluster.take(&mut consumer, 2);

    cluster.host(slow).hang_disk(true);
    let closing = app.spawn(consumer.close());
    cluster.run_for(millis(500));
    cluster.ok(cluster.admin.create_stream("the-metadata-group-still-writes"));
    assert!(!closing.is_done() && cluster.membership().members.len() == 1);
    cluster.host(slow).hang_disk(false);
    cluster.join(closing).unwrap();
    assert_eq!((cluster.committed()[partition as usize], cluster.membership().members.len()), (Some(2), 0));
}

#[test]
fn automatic_commits_cover_only_what_the_application_has_finished_with() {
    let cluster = ScenarioCluster::filled(9, 1, 9);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default().commit_interval(millis(10)));
    let committed_soon = || {
        cluster.run_for(millis(300));
        cluster.committed()[0].unwrap_or(0)
    };
    assert_eq!(committed_soon(), 0);
    assert_eq!((cluster.ok(consumer.recv_many(3)).len(), committed_soon()), (3, 0));
    assert_eq!((cluster.ok(consumer.recv_many(2)).len(), committed_soon()), (2, 3));
    cluster.ok(consumer.abandon());
    assert_eq!(committed_soon(), 3);

    let (_app, mut dropped) = cluster.consumer(ConsumerOptions::default());
    assert_eq!(cluster.take(&mut dropped, 2), [3, 4]);
    drop(dropped);
    assert_eq!((committed_soon(), cluster.membership().members.len()), (4, 0));
}

#[test]
fn a_group_without_members_can_be_moved_and_one_with_members_cannot() {
    let cluster = partly_read(10);
    let seek = |position| cluster.run(cluster.admin.seek_group(GROUP, TOPIC, None, position));
    for (position, offset) in [(Position::Latest, 9), (Position::Earliest, 0), (Position::Last(2), 7)] {
        assert_eq!((seek(position).unwrap(), cluster.committed()), (vec![(0, offset)], vec![Some(offset)]));
    }
    assert_fails(seek(Position::Offset(10)), ErrorCode::OffsetAhead, "10");
    seek(Position::Offset(1)).unwrap();
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default());
    assert_eq!(cluster.take(&mut consumer, 1), [1]);
    assert_fails(seek(Position::Latest), ErrorCode::NotEmpty, "still has members");
}

#[test]
fn lag_is_told_in_records_and_in_seconds() {
    let cluster = partly_read(11);
    let lag = || {
        let partition = cluster.group().partitions.remove(0);
        (partition.lag, partition.lag_time.as_secs_f64())
    };
    // The hosts' clocks differ, so only differences of the age are exact.
    cluster.run_for(secs(10));
    cluster.fill(TOPIC, 2);
    cluster.run_for(secs(5));
    let (records, age) = lag();
    assert!(records == 7 && (13.0..17.0).contains(&age), "{records} records, {age} s");
    cluster.ok(cluster.admin.seek_group(GROUP, TOPIC, Some(0), Position::Offset(9)));
    let (records, younger) = lag();
    assert!(records == 2 && (9.8..10.2).contains(&(age - younger)), "{records} records, {younger} s");
    cluster.ok(cluster.admin.purge_topic(TOPIC));
    assert_eq!(lag(), (0, 0.0));
}

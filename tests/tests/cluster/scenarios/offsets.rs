//! Committed offsets: what they cover, and what becomes of them.

use corelog_client::{ConsumerOptions, ErrorKind, Event, Position, ResetPolicy, TopicOptions, TopicPartition};
use corelog_protocol::messages::{FetchOffsets, Progress};
use corelog_protocol::{ConsumerGroupId, ErrorCode, Offset, ServerError};
use corelog_tests::Wire;

use super::stage::*;
use super::worker::{Worker, assert_each_once, settle};

/// One partition of nine records, of which `billing` has committed four.
fn partly_read(seed: u64) -> Stage {
    let stage = Stage::new(seed, 1);
    stage.fill(TOPIC, 9);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default());
    stage.take(&mut consumer, 4);
    stage.ok(consumer.close());
    assert_eq!(stage.committed(), [Some(4)]);
    stage
}

fn read_committed(stage: &Stage) -> FetchOffsets {
    let consumer_group = ConsumerGroupId(stage.group().info.id);
    FetchOffsets { consumer_group, partitions: one(stage.placement(TOPIC, 0).group, ()) }
}

#[test]
fn members_of_a_deleted_group_get_an_error_and_a_new_group_of_that_name_inherits_nothing() {
    let stage = partly_read(1);
    let (old, members) = (stage.group().info.id, [Worker::start(&stage), Worker::start(&stage)]);
    assert_eq!(settle(&stage, &members), [0, 1]);
    stage.eventually(|| stage.committed() == [Some(9)]);
    stage.ok(stage.admin.delete_group(GROUP));
    let fresh = Worker::start(&stage);
    stage.run_for(secs(1));
    for member in &members {
        let errors = &member.notes.borrow().errors;
        assert!(errors.len() > 1 && errors.iter().all(|error| error.kind() == ErrorKind::NotFound), "{errors:?}");
    }
    assert_eq!(settle(&stage, [&fresh]), [1]);
    assert_ne!(stage.group().info.id, old);
    assert_each_once(&stage, TOPIC, 0, [&fresh]);
}

#[test]
fn a_deleted_groups_offsets_are_purged_also_if_the_partition_changes_its_leader() {
    for failover in [false, true] {
        let stage = partly_read(2);
        let (read, (leader, _)) = (read_committed(&stage), stage.home(0));
        assert_eq!(stage.ask(read.clone()).unwrap().committed, Some(Offset(4)));
        if failover {
            stage.kill(leader);
        }
        stage.ok(stage.admin.delete_group(GROUP));
        stage.eventually(|| stage.ask(read.clone()).unwrap().committed.is_none());
    }
}

#[test]
fn a_commit_past_the_end_is_refused() {
    let stage = partly_read(3);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default().manual_commit());
    let partition = stage.ok(consumer.recv()).unwrap().topic_partition();
    assert_fails(stage.run(consumer.commit_offset(&partition, 10)), ErrorCode::OffsetAhead, "beyond");
    assert_eq!(stage.committed(), [Some(4)]);
    stage.ok(consumer.commit_offset(&partition, 9));
    assert_eq!(stage.committed(), [Some(9)]);
}

/// The committed offset is 4, and the partition holds offsets 9 and 10.
fn overtaken(seed: u64) -> Stage {
    let stage = partly_read(seed);
    stage.ok(stage.admin.purge_topic(TOPIC));
    stage.fill(TOPIC, 2);
    stage
}

#[test]
fn a_committed_offset_that_was_purged_is_reported_and_reset_by_the_policy() {
    for (policy, to) in [(ResetPolicy::Earliest, 9), (ResetPolicy::Latest, 11)] {
        let (stage, partition) = (overtaken(4), TopicPartition::new(TOPIC, 0));
        let worker = Worker::with(&stage, &[TOPIC], ConsumerOptions::default().reset(policy));
        stage.eventually(|| worker.notes.borrow().events.len() == 2);
        assert_eq!(worker.take_events()[1], Event::Reset { partition, from: 4, to });
        stage.fill(TOPIC, 1);
        assert_each_once(&stage, TOPIC, to, [&worker]);
    }
}

#[test]
fn with_the_failing_policy_a_purged_offset_is_an_error_until_the_application_seeks() {
    let stage = overtaken(5);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default().reset(ResetPolicy::Fail));
    (0..2).for_each(|_| assert_fails(stage.run(consumer.recv()), ErrorCode::OffsetExpired, "offset 4"));
    assert_eq!(stage.committed(), [Some(4)]);
    stage.ok(consumer.seek(&TopicPartition::new(TOPIC, 0), Position::Earliest));
    assert_eq!(stage.take(&mut consumer, 2), [9, 10]);
}

/// Asks every node as fast as it answers, until one serves. Returns how many said to retry.
fn refusals_before_the_right_offset(stage: &Stage, read: &FetchOffsets) -> u32 {
    let attempt = async |node| -> Option<Result<Progress, ServerError>> {
        let (mut wire, _) = Wire::connect(&stage.io(), &stage.address(node), None).await.ok()?;
        Some(wire.try_call(read.clone()).await.ok()?.and_then(|mut outcomes| outcomes.partitions.remove(0)))
    };
    let (mut refusals, deadline) = (0, stage.now() + secs(20));
    for node in (1..=3).cycle().filter(|node| stage.is_running(*node)) {
        match stage.run(attempt(node)) {
            Some(Ok(progress)) => {
                assert_eq!(progress.committed, Some(Offset(4)));
                break;
            }
            Some(Err(error)) => {
                assert!(error.code.is_retriable(), "{error:?}");
                refusals += 1;
            }
            None => stage.run_for(millis(1)),
        }
        assert!(stage.now() < deadline, "no node serves");
    }
    refusals
}

#[test]
fn just_after_a_leader_change_a_committed_offset_is_right_or_retry() {
    let stage = partly_read(6);
    let read = read_committed(&stage);
    stage.kill(stage.home(0).0);
    assert!(refusals_before_the_right_offset(&stage, &read) > 0);
}

#[test]
fn just_after_a_restart_a_committed_offset_is_right_or_retry() {
    let stage = partly_read(7);
    let read = read_committed(&stage);
    stage.nodes().for_each(|node| stage.cut_power(node));
    stage.nodes().for_each(|node| stage.start(node));
    assert!(refusals_before_the_right_offset(&stage, &read) > 0);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default());
    assert_eq!(stage.take(&mut consumer, 1), [4]);
}

#[test]
fn closing_commits_first_and_leaves_second() {
    let stage = Stage::empty(8, |_| ());
    stage.ok(stage.admin.create_topic(TOPIC, TopicOptions::default().partitions(3).replicas(1)));
    let [slow, _] = stage.others(stage.metadata_leader());
    let partition = (0..3).find(|partition| stage.home(*partition).0 == slow).unwrap();
    stage.produce(TOPIC, partition, &["a", "b"]);
    let (app, mut consumer) = stage.consumer(ConsumerOptions::default());
    stage.take(&mut consumer, 2);

    stage.host(slow).hang_disk(true);
    let closing = app.spawn(consumer.close());
    stage.run_for(millis(500));
    stage.ok(stage.admin.create_stream("the-metadata-group-still-writes"));
    assert!(!closing.is_done() && stage.membership().members.len() == 1);
    stage.host(slow).hang_disk(false);
    stage.join(closing).unwrap();
    assert_eq!((stage.committed()[partition as usize], stage.membership().members.len()), (Some(2), 0));
}

#[test]
fn automatic_commits_cover_only_what_the_application_has_finished_with() {
    let stage = Stage::new(9, 1);
    stage.fill(TOPIC, 9);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default().commit_interval(millis(10)));
    let committed_soon = || {
        stage.run_for(millis(300));
        stage.committed()[0].unwrap_or(0)
    };
    assert_eq!(committed_soon(), 0);
    assert_eq!((stage.ok(consumer.recv_many(3)).len(), committed_soon()), (3, 0));
    assert_eq!((stage.ok(consumer.recv_many(2)).len(), committed_soon()), (2, 3));
    stage.ok(consumer.abandon());
    assert_eq!(committed_soon(), 3);

    let (_app, mut dropped) = stage.consumer(ConsumerOptions::default());
    assert_eq!(stage.take(&mut dropped, 2), [3, 4]);
    drop(dropped);
    assert_eq!((committed_soon(), stage.membership().members.len()), (4, 0));
}

#[test]
fn a_group_without_members_can_be_moved_and_one_with_members_cannot() {
    let stage = partly_read(10);
    let seek = |position| stage.run(stage.admin.seek_group(GROUP, TOPIC, None, position));
    for (position, offset) in [(Position::Latest, 9), (Position::Earliest, 0), (Position::Last(2), 7)] {
        assert_eq!((seek(position).unwrap(), stage.committed()), (vec![(0, offset)], vec![Some(offset)]));
    }
    assert_fails(seek(Position::Offset(10)), ErrorCode::OffsetAhead, "10");
    seek(Position::Offset(1)).unwrap();
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default());
    assert_eq!(stage.take(&mut consumer, 1), [1]);
    assert_fails(seek(Position::Latest), ErrorCode::NotEmpty, "still has members");
}

#[test]
fn lag_is_told_in_records_and_in_seconds() {
    let stage = partly_read(11);
    let lag = || {
        let partition = stage.group().partitions.remove(0);
        (partition.lag, partition.lag_time.as_secs_f64())
    };
    // The hosts' clocks differ, so only differences of the age are exact.
    stage.run_for(secs(10));
    stage.fill(TOPIC, 2);
    stage.run_for(secs(5));
    let (records, age) = lag();
    assert!(records == 7 && (13.0..17.0).contains(&age), "{records} records, {age} s");
    stage.ok(stage.admin.seek_group(GROUP, TOPIC, Some(0), Position::Offset(9)));
    let (records, younger) = lag();
    assert!(records == 2 && (9.8..10.2).contains(&(age - younger)), "{records} records, {younger} s");
    stage.ok(stage.admin.purge_topic(TOPIC));
    assert_eq!(lag(), (0, 0.0));
}

//! Retention by age.

use std::time::SystemTime;

use corelog_client::{ConsumerOptions, Event, Position, TopicPartition};
use corelog_protocol::ErrorCode;
use corelog_protocol::batch::ProducerStamp;
use corelog_protocol::messages::AllocateProducer;
use corelog_tests::batch;

use super::*;

fn keeping(seed: u64, seconds: u64) -> Stage {
    stage_with(seed, TopicOptions::default().retention(secs(seconds)))
}

#[test]
fn a_topic_that_gets_no_more_writes_expires_batch_by_batch_and_never_early() {
    let stage = keeping(1, 10);
    stage.produce(TOPIC, 0, &["a", "b"]);
    stage.run_for(secs(5));
    stage.produce(TOPIC, 0, &["c"]);
    stage.run_for(millis(4800));
    assert_eq!(held(&stage), 0..3);
    stage.run_for(millis(1500));
    assert_eq!(stage.values(TOPIC, 0), ["c"]);
    stage.run_for(secs(5));
    assert_eq!(held(&stage), 3..3);
}

#[test]
fn a_records_own_time_neither_blocks_nor_hastens_its_expiry() {
    let stage = keeping(2, 5);
    let far_future = SystemTime::UNIX_EPOCH + secs(200 * 365 * 86_400);
    store(&stage, [SystemTime::UNIX_EPOCH, far_future].map(|time| Record::new("odd").timestamp(time)));
    stage.run_for(secs(4));
    assert_eq!(held(&stage), 0..2);
    stage.run_for(secs(2));
    assert_eq!(held(&stage), 2..2);
}

#[test]
fn a_batch_logged_by_a_clock_that_was_far_ahead_does_not_block_expiry() {
    const YEAR_MS: i64 = 365 * 86_400_000;
    let stage = keeping(3, 5);
    let leader = stage.host(stage.leader_of(TOPIC, 0));
    leader.jump_clock(YEAR_MS);
    stage.produce(TOPIC, 0, &["from next year"]);
    leader.jump_clock(-YEAR_MS);
    stage.produce(TOPIC, 0, &["from today"]);
    stage.run_for(secs(4));
    assert_eq!(held(&stage), 0..2);
    stage.eventually(|| held(&stage) == (2..2));
}

#[test]
fn after_everything_has_expired_the_next_offset_is_unchanged_also_across_a_restart() {
    let stage = keeping(4, 1);
    stage.produce(TOPIC, 0, &["a", "b", "c"]);
    stage.run_for(secs(2));
    assert_eq!(held(&stage), 3..3);
    stage.restart_all();
    assert_eq!(held(&stage), 3..3);
    stage.run_for(secs(30));
    stage.restart_all();
    assert_eq!(stage.produce(TOPIC, 0, &["d"]), 3);
}

#[test]
fn a_new_leader_and_a_restarted_cluster_go_on_expiring() {
    let stage = keeping(5, 10);
    stage.produce(TOPIC, 0, &["a"]);
    stage.run_for(secs(5));
    stage.produce(TOPIC, 0, &["b"]);
    let leader = stage.leader_of(TOPIC, 0);
    stage.kill(leader);
    stage.run_for(millis(6500));
    assert_eq!(held(&stage), 1..2);
    stage.start(leader);
    stage.restart_all();
    stage.run_for(secs(5));
    assert_eq!(held(&stage), 2..2);
}

#[test]
fn retention_is_set_lengthened_and_lifted_while_the_topic_is_idle() {
    let stage = stage_with(6, TopicOptions::default());
    stage.produce(TOPIC, 0, &["old"]);
    stage.run_for(secs(10));
    stage.produce(TOPIC, 0, &["new"]);
    stage.ok(stage.admin.set_retention(TOPIC, Some(secs(5))));
    stage.run_for(secs(1));
    assert_eq!(held(&stage), 1..2);
    stage.ok(stage.admin.set_retention(TOPIC, Some(secs(15))));
    stage.run_for(secs(10));
    stage.ok(stage.admin.set_retention(TOPIC, None));
    stage.run_for(secs(10));
    assert_eq!(held(&stage), 1..2);
    assert_fails(stage.run(stage.admin.set_retention(TOPIC, Some(secs(0)))), ErrorCode::InvalidArgument, "purge");
    stage.ok(stage.admin.set_retention(TOPIC, Some(std::time::Duration::MAX)));
    stage.run_for(secs(1));
    assert_eq!(held(&stage), 1..2);
}

#[test]
fn a_retry_gets_the_first_offset_after_retention_has_removed_the_batch_and_the_leader_has_died() {
    let stage = keeping(7, 1);
    stage.produce(TOPIC, 0, &["a", "b"]);
    let stamp = ProducerStamp { id: stage.call(AllocateProducer {}).unwrap().id, epoch: 0, sequence: 0 };
    let request = produce(stage.placement(TOPIC, 0).group, batch(&["paid"], Some(stamp)));
    assert_eq!(stage.ask(request.clone()).unwrap().offset.0, 2);
    stage.run_for(secs(2));
    stage.cut_power(stage.leader_of(TOPIC, 0));
    assert_eq!(stage.ask(request).unwrap().offset.0, 2);
    assert_eq!(held(&stage), 3..3);
}

#[test]
fn a_committed_offset_that_retention_has_passed_is_reported_and_reset() {
    let stage = keeping(8, 5);
    stage.produce(TOPIC, 0, &["a", "b", "c"]);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default());
    stage.take(&mut consumer, 1);
    stage.ok(consumer.close());
    stage.run_for(secs(6));
    stage.produce(TOPIC, 0, &["d"]);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default());
    let reset = Event::Reset { partition: TopicPartition::new(TOPIC, 0), from: 1, to: 3 };
    while stage.ok(consumer.next_event(1)) != reset {}
    assert_eq!(stage.take(&mut consumer, 1), [3]);
}

#[test]
fn a_replica_that_was_down_while_everything_expired_catches_up_and_can_lead() {
    let stage = keeping(9, 1);
    let leader = stage.leader_of(TOPIC, 0);
    let [absent, other] = stage.others(leader);
    stage.kill(absent);
    stage.produce(TOPIC, 0, &["a", "b"]);
    stage.run_for(secs(3));
    stage.ok(stage.admin.set_retention(TOPIC, None));
    stage.start(absent);
    stage.kill(other);
    assert_eq!(stage.produce(TOPIC, 0, &["c"]), 2);
    stage.kill(leader);
    stage.start(other);
    assert_eq!((stage.values(TOPIC, 0), held(&stage)), (vec!["c".to_owned()], 2..3));
}

#[test]
fn records_before_an_offset_are_deleted_in_one_partition_to_the_record() {
    let stage = stage_with(10, TopicOptions::default().partitions(2));
    (0..2).for_each(|partition| _ = stage.produce(TOPIC, partition, &["a", "b", "c"]));
    stage.ok(stage.admin.delete_records(TOPIC, Some(0), Position::Offset(2)));
    stage.ok(stage.admin.delete_records(TOPIC, Some(0), Position::Offset(1)));
    stage.restart_all();
    assert_eq!((stage.values(TOPIC, 0), stage.values(TOPIC, 1).len()), (vec!["c".to_owned()], 3));
    let missing = stage.admin.delete_records(TOPIC, Some(2), Position::Latest);
    assert_fails(stage.run(missing), ErrorCode::PartitionNotFound, "from 0 to 1");
}

#[test]
fn a_node_that_cannot_hear_of_a_lifted_retention_deletes_nothing() {
    let stage = stage_with(11, TopicOptions::default().replicas(1).retention(secs(10)));
    stage.produce(TOPIC, 0, &["kept"]);
    let node = stage.leader_of(TOPIC, 0);
    let others = stage.others(node).map(|other| stage.host(other));
    others.iter().for_each(|other| stage.separate(stage.host(node), other));
    stage.run_for(secs(3));
    stage.ok(stage.admin.set_retention(TOPIC, None));
    stage.run_for(secs(20));
    stage.sim().heal();
    stage.run_for(secs(3));
    assert_eq!(held(&stage), 0..1);
}

#[test]
fn a_purge_that_first_meets_a_deposed_leader_deletes_what_its_successor_has_acknowledged() {
    let stage = stage_with(12, TopicOptions::default());
    stage.produce(TOPIC, 0, &["a"]);
    let deposed = stage.leader_of(TOPIC, 0);
    let client = stage.client();
    stage.ok(client.describe_topic(TOPIC));
    stage.host(deposed).pause();
    stage.produce(TOPIC, 0, &["b"]);
    stage.others(deposed).iter().for_each(|other| stage.separate(stage.host(deposed), stage.host(*other)));
    stage.host(deposed).resume();
    stage.ok(client.purge_topic(TOPIC));
    assert_eq!(held(&stage), 2..2);
}

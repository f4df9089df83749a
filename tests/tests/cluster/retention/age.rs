//! Retention by age.

use std::time::SystemTime;

use corelog_client::{ConsumerOptions, Event, Position, TopicPartition};
use corelog_protocol::ErrorCode;
use corelog_protocol::batch::ProducerStamp;
use corelog_protocol::messages::AllocateProducer;
use corelog_tests::batch;

use super::*;

fn keeping(seed: u64, seconds: u64) -> ScenarioCluster {
    cluster_with(seed, TopicOptions::default().retention(secs(seconds)))
}

#[test]
fn a_topic_that_gets_no_more_writes_expires_batch_by_batch_and_never_early() {
    let cluster = keeping(1, 10);
    cluster.produce(TOPIC, 0, &["a", "b"]);
    cluster.run_for(secs(5));
    cluster.produce(TOPIC, 0, &["c"]);
    assert_held_after(&cluster, millis(4800), 0..3);
    cluster.run_for(millis(1500));
    assert_eq!(cluster.values(TOPIC, 0), ["c"]);
    assert_held_after(&cluster, secs(5), 3..3);
}

#[test]
fn a_records_own_time_neither_blocks_nor_hastens_its_expiry() {
    let cluster = keeping(2, 5);
    let far_future = SystemTime::UNIX_EPOCH + secs(200 * 365 * 86_400);
    store(&cluster, [SystemTime::UNIX_EPOCH, far_future].map(|time| Record::new("odd").timestamp(time)));
    assert_held_after(&cluster, secs(4), 0..2);
    assert_held_after(&cluster, secs(2), 2..2);
}

#[test]
fn a_batch_logged_by_a_clock_that_was_far_ahead_does_not_block_expiry() {
    const YEAR_MS: i64 = 365 * 86_400_000;
    let cluster = keeping(3, 5);
    let leader = cluster.host(cluster.leader_of(TOPIC, 0));
    leader.jump_clock(YEAR_MS);
    cluster.produce(TOPIC, 0, &["from next year"]);
    leader.jump_clock(-YEAR_MS);
    cluster.produce(TOPIC, 0, &["from today"]);
    assert_held_after(&cluster, secs(4), 0..2);
    cluster.eventually(|| held(&cluster) == (2..2));
}

#[test]
fn after_everything_has_expired_the_next_offset_is_unchanged_also_across_a_restart() {
    let cluster = keeping(4, 1);
    cluster.produce(TOPIC, 0, &["a", "b", "c"]);
    assert_held_after(&cluster, secs(2), 3..3);
    cluster.restart_all();
    assert_eq!(held(&cluster), 3..3);
    cluster.run_for(secs(30));
    cluster.restart_all();
    assert_eq!(cluster.produce(TOPIC, 0, &["d"]), 3);
}

#[test]
fn a_new_leader_and_a_restarted_cluster_go_on_expiring() {
    let cluster = keeping(5, 10);
    cluster.produce(TOPIC, 0, &["a"]);
    cluster.run_for(secs(5));
    cluster.produce(TOPIC, 0, &["b"]);
    let leader = cluster.leader_of(TOPIC, 0);
    cluster.kill(leader);
    assert_held_after(&cluster, millis(6500), 1..2);
    cluster.start(leader);
    cluster.restart_all();
    assert_held_after(&cluster, secs(5), 2..2);
}

#[test]
fn retention_is_set_lengthened_and_lifted_while_the_topic_is_idle() {
    let cluster = cluster_with(6, TopicOptions::default());
    cluster.produce(TOPIC, 0, &["old"]);
    cluster.run_for(secs(10));
    cluster.produce(TOPIC, 0, &["new"]);
    cluster.ok(cluster.admin.set_retention(TOPIC, Some(secs(5))));
    assert_held_after(&cluster, secs(1), 1..2);
    cluster.ok(cluster.admin.set_retention(TOPIC, Some(secs(15))));
    cluster.run_for(secs(10));
    cluster.ok(cluster.admin.set_retention(TOPIC, None));
    assert_held_after(&cluster, secs(10), 1..2);
    assert_fails(cluster.run(cluster.admin.set_retention(TOPIC, Some(secs(0)))), ErrorCode::InvalidArgument, "purge");
    cluster.ok(cluster.admin.set_retention(TOPIC, Some(Duration::MAX)));
    assert_held_after(&cluster, secs(1), 1..2);
}

#[test]
fn a_retry_gets_the_first_offset_after_retention_has_removed_the_batch_and_the_leader_has_died() {
    let cluster = keeping(7, 1);
    cluster.produce(TOPIC, 0, &["a", "b"]);
    let stamp = ProducerStamp { id: cluster.call(AllocateProducer {}).unwrap().id, epoch: 0, sequence: 0 };
    let request = produce(cluster.placement(TOPIC, 0).group, batch(&["paid"], Some(stamp)));
    assert_eq!(cluster.ask(request.clone()).unwrap().offset.0, 2);
    cluster.run_for(secs(2));
    cluster.cut_power(cluster.leader_of(TOPIC, 0));
    assert_eq!(cluster.ask(request).unwrap().offset.0, 2);
    assert_eq!(held(&cluster), 3..3);
}

#[test]
fn a_committed_offset_that_retention_has_passed_is_reported_and_reset() {
    let cluster = keeping(8, 5);
    cluster.produce(TOPIC, 0, &["a", "b", "c"]);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default());
    cluster.take(&mut consumer, 1);
    cluster.ok(consumer.close());
    cluster.run_for(secs(6));
    cluster.produce(TOPIC, 0, &["d"]);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default());
    let reset = Event::Reset { partition: TopicPartition::new(TOPIC, 0), from: 1, to: 3 };
    while cluster.ok(consumer.next_event(1)) != reset {}
    assert_eq!(cluster.take(&mut consumer, 1), [3]);
}

#[test]
fn a_replica_that_was_down_while_everything_expired_catches_up_and_can_lead() {
    let cluster = keeping(9, 1);
    let leader = cluster.leader_of(TOPIC, 0);
    let [absent, other] = cluster.others(leader);
    cluster.kill(absent);
    cluster.produce(TOPIC, 0, &["a", "b"]);
    cluster.run_for(secs(3));
    cluster.ok(cluster.admin.set_retention(TOPIC, None));
    cluster.start(absent);
    cluster.kill(other);
    assert_eq!(cluster.produce(TOPIC, 0, &["c"]), 2);
    cluster.kill(leader);
    cluster.start(other);
    assert_eq!((cluster.values(TOPIC, 0), held(&cluster)), (vec!["c".to_owned()], 2..3));
}

#[test]
fn records_before_an_offset_are_deleted_in_one_partition_to_the_record() {
    let cluster = cluster_with(10, TopicOptions::default().partitions(2));
    (0..2).for_each(|partition| _ = cluster.produce(TOPIC, partition, &["a", "b", "c"]));
    cluster.ok(cluster.admin.delete_records(TOPIC, Some(0), Position::Offset(2)));
    cluster.ok(cluster.admin.delete_records(TOPIC, Some(0), Position::Offset(1)));
    cluster.restart_all();
    assert_eq!((cluster.values(TOPIC, 0), cluster.values(TOPIC, 1).len()), (vec!["c".to_owned()], 3));
    let missing = cluster.admin.delete_records(TOPIC, Some(2), Position::Latest);
    assert_fails(cluster.run(missing), ErrorCode::PartitionNotFound, "from 0 to 1");
}

#[test]
fn a_node_that_cannot_hear_of_a_lifted_retention_deletes_nothing() {
    let cluster = cluster_with(11, TopicOptions::default().replicas(1).retention(secs(10)));
    cluster.produce(TOPIC, 0, &["kept"]);
    cluster.isolate(cluster.leader_of(TOPIC, 0));
    cluster.run_for(secs(3));
    cluster.ok(cluster.admin.set_retention(TOPIC, None));
    cluster.run_for(secs(20));
    cluster.sim().heal();
    assert_held_after(&cluster, secs(3), 0..1);
}

#[test]
fn a_purge_that_first_meets_a_deposed_leader_deletes_what_its_successor_has_acknowledged() {
    let cluster = cluster_with(12, TopicOptions::default());
    cluster.produce(TOPIC, 0, &["a"]);
    let deposed = cluster.leader_of(TOPIC, 0);
    let client = cluster.client();
    cluster.ok(client.describe_topic(TOPIC));
    cluster.host(deposed).pause();
    cluster.produce(TOPIC, 0, &["b"]);
    cluster.isolate(deposed);
    cluster.host(deposed).resume();
    cluster.ok(client.purge_topic(TOPIC));
    assert_eq!(held(&cluster), 2..2);
}

//! What an application can ask of its consumer.

use corelog_client::{ConsumerOptions, Event, Position, ProducerOptions, Record, TopicPartition};

use super::fixture::*;
use super::worker::{Worker, settle};

#[test]
fn a_seek_discards_what_was_prefetched_and_goes_either_way() {
    let cluster = ScenarioCluster::filled(1, 1, 9);
    let ((_app, mut consumer), partition) =
        (cluster.consumer(ConsumerOptions::default()), TopicPartition::new(TOPIC, 0));
    assert_eq!(cluster.ok(consumer.next_event(1)), Event::Assigned(vec![partition.clone()]));
    for (position, next) in [(Position::Offset(5), 5), (Position::Earliest, 0), (Position::Last(2), 7)] {
        cluster.ok(consumer.seek(&partition, position));
        assert_eq!(cluster.take(&mut consumer, 2), [next, next + 1]);
    }
    assert!(cluster.run(consumer.seek(&partition, Position::Offset(10))).is_err());
    cluster.ok(consumer.seek(&partition, Position::Offset(2)));
    cluster.take(&mut consumer, 1);
    cluster.ok(consumer.close());
    assert_eq!(cluster.committed(), [Some(3)]);
}

#[test]
fn a_paused_partition_delivers_nothing_until_it_is_resumed_and_the_other_goes_on() {
    let cluster = ScenarioCluster::filled(2, 2, 2);
    let ((_app, mut consumer), paused) = (cluster.consumer(ConsumerOptions::default()), TopicPartition::new(TOPIC, 0));
    cluster.run_for(millis(200));
    consumer.pause(&paused).unwrap();
    cluster.fill(TOPIC, 1);
    assert!((0..3).all(|_| cluster.ok(consumer.recv()).unwrap().partition == 1));
    assert!(cluster.run_within(secs(2), consumer.recv()).is_none());
    consumer.resume(&paused).unwrap();
    assert_eq!(cluster.take(&mut consumer, 3), [0, 1, 2]);
}

#[test]
fn with_manual_commits_only_the_application_commits() {
    let cluster = ScenarioCluster::filled(3, 1, 9);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default().manual_commit());
    cluster.take(&mut consumer, 3);
    cluster.run_for(secs(3));
    assert_eq!(cluster.committed(), [None]);
    cluster.ok(consumer.commit());
    assert_eq!(cluster.committed(), [Some(3)]);
    cluster.take(&mut consumer, 4);
    cluster.ok(consumer.commit_offset(&TopicPartition::new(TOPIC, 0), 5));
    cluster.ok(consumer.close());
    assert_eq!(cluster.committed(), [Some(5)]);
}

#[test]
fn with_manual_commits_a_revoked_partition_is_kept_until_the_application_asks_again() {
    let cluster = ScenarioCluster::filled(4, 2, 2);
    let (app, mut owner) = cluster.consumer(ConsumerOptions::default().manual_commit());
    cluster.take(&mut owner, 4);
    let target = Worker::start(&cluster);
    let Event::Revoked(revoked) = cluster.ok(owner.next_event(1)) else { panic!("no revocation") };
    cluster.run_for(secs(1));
    assert_eq!(cluster.revoking(), [revoked[0].partition]);
    cluster.ok(owner.commit_offset(&revoked[0], 1));
    settle(&cluster, [&Worker::adopt(app, owner), &target]);
    cluster.eventually(|| target.offsets(revoked[0].partition) == [1]);
    assert_eq!(target.take_events(), [Event::Assigned(revoked)]);
}

#[test]
fn prefetch_is_bounded_in_bytes_and_fair_between_partitions() {
    const PREFETCH: usize = 128 << 10;
    const BATCHES: usize = 48;
    let cluster = ScenarioCluster::new(5, 6);
    let producer = cluster.ok(cluster.admin.producer(TOPIC, ProducerOptions::default()));
    for partition in (0..6).flat_map(|partition| [partition; BATCHES]) {
        cluster.ok(producer.send_batch(Some(partition), [Record::new(vec![7; 8 << 10])]));
    }
    cluster.ok(producer.flush());
    let sent_in_a_second = || {
        let before = cluster.sim().stats().bytes_sent;
        cluster.run_for(secs(1));
        (cluster.sim().stats().bytes_sent - before) as usize
    };
    sent_in_a_second();
    let (idle, before) = (sent_in_a_second(), cluster.sim().stats().bytes_sent);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default().prefetch_bytes(PREFETCH));
    let fetched = (cluster.sim().stats().bytes_sent - before) as usize + sent_in_a_second() - idle;
    assert!((PREFETCH / 4..PREFETCH * 3 / 2).contains(&fetched), "{fetched} bytes came unasked");

    let mut counts = [0; 6];
    for _ in 0..6 * BATCHES / 2 {
        counts[cluster.ok(consumer.recv()).unwrap().partition as usize] += 1;
        cluster.run_for(millis(2));
    }
    assert!(counts.iter().all(|count| (BATCHES / 4..=BATCHES * 3 / 4).contains(count)), "{counts:?}");
}

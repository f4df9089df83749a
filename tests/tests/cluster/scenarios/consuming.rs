//! What an application can ask of its consumer.

use corelog_client::{ConsumerOptions, Event, Position, ProducerOptions, Record, TopicPartition};

use super::stage::*;
use super::worker::{Worker, settle};

#[test]
fn a_seek_discards_what_was_prefetched_and_goes_either_way() {
    let stage = Stage::new(1, 1);
    stage.fill(TOPIC, 9);
    let ((_app, mut consumer), partition) = (stage.consumer(ConsumerOptions::default()), TopicPartition::new(TOPIC, 0));
    assert_eq!(stage.ok(consumer.next_event(1)), Event::Assigned(vec![partition.clone()]));
    for (position, next) in [(Position::Offset(5), 5), (Position::Earliest, 0), (Position::Last(2), 7)] {
        stage.ok(consumer.seek(&partition, position));
        assert_eq!(stage.take(&mut consumer, 2), [next, next + 1]);
    }
    assert!(stage.run(consumer.seek(&partition, Position::Offset(10))).is_err());
    stage.ok(consumer.seek(&partition, Position::Offset(2)));
    stage.take(&mut consumer, 1);
    stage.ok(consumer.close());
    assert_eq!(stage.committed(), [Some(3)]);
}

#[test]
fn a_paused_partition_delivers_nothing_until_it_is_resumed_and_the_other_goes_on() {
    let stage = Stage::new(2, 2);
    stage.fill(TOPIC, 2);
    let ((_app, mut consumer), paused) = (stage.consumer(ConsumerOptions::default()), TopicPartition::new(TOPIC, 0));
    stage.run_for(millis(200));
    consumer.pause(&paused).unwrap();
    stage.fill(TOPIC, 1);
    assert!((0..3).all(|_| stage.ok(consumer.recv()).unwrap().partition == 1));
    assert!(stage.run_within(secs(2), consumer.recv()).is_none());
    consumer.resume(&paused).unwrap();
    assert_eq!(stage.take(&mut consumer, 3), [0, 1, 2]);
}

#[test]
fn with_manual_commits_only_the_application_commits() {
    let stage = Stage::new(3, 1);
    stage.fill(TOPIC, 9);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default().manual_commit());
    stage.take(&mut consumer, 3);
    stage.run_for(secs(3));
    assert_eq!(stage.committed(), [None]);
    stage.ok(consumer.commit());
    assert_eq!(stage.committed(), [Some(3)]);
    stage.take(&mut consumer, 4);
    stage.ok(consumer.commit_offset(&TopicPartition::new(TOPIC, 0), 5));
    stage.ok(consumer.close());
    assert_eq!(stage.committed(), [Some(5)]);
}

#[test]
fn with_manual_commits_a_revoked_partition_is_kept_until_the_application_asks_again() {
    let stage = Stage::new(4, 2);
    stage.fill(TOPIC, 2);
    let (app, mut owner) = stage.consumer(ConsumerOptions::default().manual_commit());
    stage.take(&mut owner, 4);
    let target = Worker::start(&stage);
    let Event::Revoked(revoked) = stage.ok(owner.next_event(1)) else { panic!("no revocation") };
    stage.run_for(secs(1));
    assert_eq!(stage.revoking(), [revoked[0].partition]);
    stage.ok(owner.commit_offset(&revoked[0], 1));
    settle(&stage, [&Worker::adopt(app, owner), &target]);
    stage.eventually(|| target.offsets(revoked[0].partition) == [1]);
    assert_eq!(target.take_events(), [Event::Assigned(revoked)]);
}

#[test]
fn prefetch_is_bounded_in_bytes_and_fair_between_partitions() {
    const PREFETCH: usize = 128 << 10;
    const BATCHES: usize = 48;
    let stage = Stage::new(5, 6);
    let producer = stage.ok(stage.admin.producer(TOPIC, ProducerOptions::default()));
    for partition in (0..6).flat_map(|partition| [partition; BATCHES]) {
        stage.ok(producer.send_batch(Some(partition), [Record::new(vec![7; 8 << 10])]));
    }
    stage.ok(producer.flush());
    let sent_in_a_second = || {
        let before = stage.sim().stats().bytes_sent;
        stage.run_for(secs(1));
        (stage.sim().stats().bytes_sent - before) as usize
    };
    sent_in_a_second();
    let (idle, before) = (sent_in_a_second(), stage.sim().stats().bytes_sent);
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default().prefetch_bytes(PREFETCH));
    let fetched = (stage.sim().stats().bytes_sent - before) as usize + sent_in_a_second() - idle;
    assert!((PREFETCH / 4..PREFETCH * 3 / 2).contains(&fetched), "{fetched} bytes came unasked");

    let mut counts = [0; 6];
    for _ in 0..6 * BATCHES / 2 {
        counts[stage.ok(consumer.recv()).unwrap().partition as usize] += 1;
        stage.run_for(millis(2));
    }
    assert!(counts.iter().all(|count| (BATCHES / 4..=BATCHES * 3 / 4).contains(count)), "{counts:?}");
}

use std::collections::BTreeSet;

use corelog_protocol::batch::{Records, validate};
use corelog_protocol::messages::{Produce, Produced};
use corelog_protocol::{ErrorCode, Offset, Operation, Revision, TopicId, partition_for_key};

use crate::engine::script::{Script, SeenRequest, led_by, refusal, take};
use crate::{Delivery, ErrorKind, Producer, ProducerOptions, Record};

fn producer_with(partitions: u32, options: ProducerOptions) -> (Script, Producer) {
    let (mut script, client) = Script::new(partitions);
    let producer = script.finish(client.producer("orders", options)).unwrap();
    (script, producer)
}

fn producer(partitions: u32) -> (Script, Producer) {
    producer_with(partitions, ProducerOptions::default())
}

fn send(script: &mut Script, producer: &Producer) -> Delivery {
    script.finish(producer.send(Record::new("paid"))).unwrap()
}

/// Sends records one by one, each of which gets a request of its own.
fn send_apart<const N: usize>(script: &mut Script, producer: &Producer) -> [(Delivery, SeenRequest<Produce>); N] {
    [(); N].map(|()| (send(script, producer), take!(script, Produce)))
}

/// A producer of one partition that has sent `N` records apart.
fn sending<const N: usize>() -> (Script, Producer, [(Delivery, SeenRequest<Produce>); N]) {
    let (mut script, producer) = producer(1);
    let sent = send_apart(&mut script, &producer);
    (script, producer, sent)
}

/// The epoch, the sequence and the number of records of each batch.
fn stamps(asked: &SeenRequest<Produce>) -> Vec<(u16, u32, u32)> {
    let headers = asked.call.partitions.iter().map(|part| validate(&part.ask).unwrap());
    headers.map(|header| (header.producer.unwrap().epoch, header.producer.unwrap().sequence, header.records)).collect()
}

fn store(script: &mut Script, asked: &SeenRequest<Produce>, offset: u64) {
    script.answer_each(asked, Ok(Produced::at(Offset(offset))));
}

#[test]
fn records_that_wait_for_the_window_form_one_batch() {
    let (mut script, producer) = producer_with(1, ProducerOptions::default().in_flight(1));
    let [(_, first)] = send_apart(&mut script, &producer);
    let [_, _, last] = [(); 3].map(|()| send(&mut script, &producer));
    assert!(!script.has(Operation::Produce));
    store(&mut script, &first, 0);

    let second = take!(script, Produce);
    assert_eq!(stamps(&second), [(0, 1, 3)]);
    store(&mut script, &second, 1);
    assert_eq!(script.finish(last).unwrap().offset, 3);
}

#[test]
fn the_window_is_counted_from_the_oldest_unanswered_batch() {
    let (mut script, producer, [(_, oldest), later @ ..]) = sending::<5>();
    later.iter().for_each(|(_, asked)| store(&mut script, asked, 1));
    send(&mut script, &producer);
    assert!(!script.has(Operation::Produce));

    store(&mut script, &oldest, 0);
    assert_eq!(stamps(&take!(script, Produce)), [(0, 5, 1)]);
}

#[test]
fn batches_behind_a_refused_one_go_again_in_order_and_unchanged() {
    let (mut script, producer, [(_, first), (_, second)]) = sending();
    script.answer_each(&first, Err(led_by(2)));
    send(&mut script, &producer);
    assert!(!script.has(Operation::Produce), "the second batch is still under way");
    script.answer_each(&second, Err(refusal(ErrorCode::OutOfOrderSequence)));

    let again = take!(script, Produce);
    assert_eq!((again.node, stamps(&again)), (2, vec![(0, 0, 1), (0, 1, 1), (0, 2, 1)]));
}

#[test]
fn a_batch_that_overtook_its_predecessor_keeps_its_epoch() {
    let (mut script, _producer, [(_, first), (_, second)]) = sending();
    store(&mut script, &first, 0);
    script.answer_each(&second, Err(refusal(ErrorCode::OutOfOrderSequence)));
    script.wait_ms(10);

    assert_eq!(stamps(&take!(script, Produce)), [(0, 1, 1)]);
}

#[test]
fn a_batch_in_doubt_stays_in_doubt_after_a_refusal() {
    let (mut script, producer, [(delivery, first)]) = sending();
    script.cut(&first);
    script.wait_ms(10);
    let second = take!(script, Produce);
    script.answer_each(&second, Err(refusal(ErrorCode::DiskFull)));

    let error = script.finish(delivery).unwrap_err();
    assert_eq!((error.code(), error.outcome_unknown()), (Some(ErrorCode::DiskFull), true));
    assert!(script.finish(producer.flush()).unwrap_err().outcome_unknown());
    assert!(script.finish(producer.flush()).is_ok());
}

#[test]
fn after_a_gap_only_batches_known_to_be_unwritten_get_the_new_epoch() {
    let (mut script, _producer, [(refused, first), (doubtful, second), (_, third)]) = sending();
    script.answer_each(&first, Err(refusal(ErrorCode::DiskFull)));
    script.answer_each(&second, Err(refusal(ErrorCode::OutcomeUnknown)));
    script.answer_each(&third, Err(refusal(ErrorCode::OutOfOrderSequence)));
    script.wait_ms(10);
    let unchanged = take!(script, Produce);
    assert_eq!(stamps(&unchanged), [(0, 1, 1), (0, 2, 1)]);
    script.answer_each(&unchanged, Err(refusal(ErrorCode::OutOfOrderSequence)));
    script.wait_ms(10);

    assert_eq!(stamps(&take!(script, Produce)), [(1, 0, 1)]);
    assert!(!script.finish(refused).unwrap_err().outcome_unknown());
    assert!(script.finish(doubtful).unwrap_err().outcome_unknown());
}

#[test]
fn a_full_disk_fails_sends_as_not_written_uses_up_no_epochs_and_is_survived() {
    let (mut script, producer, [(_, first), (_, second)]) = sending();
    store(&mut script, &first, 0);
    script.answer_each(&second, Err(refusal(ErrorCode::DiskFull)));
    let send_after_gap = |script: &mut Script| {
        script.wait_ms(50);
        let [(delivery, skipping)] = send_apart(script, &producer);
        script.answer_each(&skipping, Err(refusal(ErrorCode::OutOfOrderSequence)));
        script.wait_ms(50);
        let again = take!(script, Produce);
        assert_eq!(stamps(&again), [(1, 0, 1)]);
        (delivery, again)
    };
    for _ in 0..3 {
        let (delivery, asked) = send_after_gap(&mut script);
        script.answer_each(&asked, Err(refusal(ErrorCode::DiskFull)));
        let error = script.finish(delivery).unwrap_err();
        assert_eq!((error.code(), error.outcome_unknown()), (Some(ErrorCode::DiskFull), false));
    }

    let (delivery, asked) = send_after_gap(&mut script);
    store(&mut script, &asked, 1);
    assert_eq!(script.finish(delivery).unwrap().offset, 1);
}

#[test]
fn a_producer_that_the_partition_has_forgotten_starts_again_at_zero() {
    let (mut script, producer, [(_, first)]) = sending();
    store(&mut script, &first, 0);
    let [(_, second)] = send_apart(&mut script, &producer);
    script.answer_each(&second, Err(refusal(ErrorCode::OutOfOrderSequence)));
    script.wait_ms(10);

    assert_eq!(stamps(&take!(script, Produce)), [(1, 0, 1)]);
}

#[test]
fn a_frozen_leader_is_left_within_a_second_and_a_half() {
    let (mut script, _producer, _) = sending::<1>();
    script.frozen.insert(1);
    script.wait_ms(1550);

    assert_eq!(take!(script, Produce).node, 2);
}

#[test]
fn the_clients_own_pause_is_not_held_against_the_leader() {
    let (mut script, _producer, _) = sending::<1>();
    script.frozen.insert(1);
    script.wait_ms(600);
    script.frozen.clear();
    script.suspend_ms(5000);
    script.wait_ms(500);

    assert!(!script.has(Operation::Produce));
}

#[test]
fn a_leader_that_is_only_busy_is_waited_for() {
    let (mut script, _producer, [(delivery, slow)]) = sending();
    script.wait_ms(20_000);
    assert!(!script.has(Operation::Produce));

    store(&mut script, &slow, 7);
    assert_eq!(script.finish(delivery).unwrap().offset, 7);
}

#[test]
fn records_that_never_reached_a_node_time_out_as_not_written() {
    let (mut script, producer) = producer(1);
    script.dead.extend([1, 2, 3]);
    let deliveries = [(); 8].map(|()| send(&mut script, &producer));
    script.wait_ms(30_000);

    for delivery in deliveries {
        let error = script.finish(delivery).unwrap_err();
        assert_eq!((error.kind(), error.outcome_unknown()), (ErrorKind::TimedOut, false), "{error}");
    }
}

#[test]
fn sending_waits_for_room_in_the_buffer() {
    let (mut script, producer) = producer_with(1, ProducerOptions::default().buffer_bytes(1));
    let [(_, first)] = send_apart(&mut script, &producer);
    let second = script.start(async move { producer.send(Record::null()).await.is_ok() });
    assert!(!second.is_done());

    store(&mut script, &first, 0);
    assert!(second.result());
    assert!(script.has(Operation::Produce), "it is sent although the producer has been dropped");
}

#[test]
fn ten_records_sent_at_once_reach_all_four_partitions() {
    let (mut script, producer) = producer(4);
    script.finish(async {
        for _ in 0..10 {
            producer.send(Record::new("paid")).await.unwrap();
        }
    });

    let groups: BTreeSet<_> = take!(script, Produce).call.partitions.iter().map(|part| part.group).collect();
    assert_eq!(groups.len(), 4);
}

#[test]
fn keys_follow_added_partitions() {
    let (mut script, producer) = producer(1);
    (script.partitions, script.revision) = (64, Revision(2));
    script.wait_ms(1000);
    script.finish(producer.send(Record::new("paid").key("order-17"))).unwrap();

    let expected = Script::placement(partition_for_key(b"order-17", 64)).group;
    assert_eq!((producer.partitions(), take!(script, Produce).call.partitions[0].group), (64, expected));
}

#[test]
fn nothing_goes_to_a_new_topic_of_the_same_name() {
    let (mut script, producer, [(delivery, asked)]) = sending();
    (script.topic, script.revision) = (TopicId(2), Revision(2));
    script.answer_each(&asked, Err(refusal(ErrorCode::PartitionNotFound)));

    assert_eq!(script.finish(delivery).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(script.finish(producer.send(Record::null())).unwrap_err().code(), Some(ErrorCode::TopicNotFound));
    assert!(!script.has(Operation::Produce));
}

#[test]
fn an_oversized_record_and_a_missing_partition_are_refused_at_once() {
    let (mut script, producer) = producer(2);
    let oversized = script.finish(producer.send(Record::new(vec![0; 8 << 20]))).unwrap_err();
    let astray = script.finish(producer.send(Record::null().partition(2))).unwrap_err();

    assert!(oversized.to_string().contains("limit is 8 MiB"), "{oversized}");
    assert!(astray.to_string().contains("from 0 to 1"), "{astray}");
}

#[test]
fn a_filled_batch_goes_out_whole_and_a_refused_record_leaves_it_as_it_was() {
    let (mut script, producer) = producer(2);
    let mut batch = producer.batch(0);
    batch.push(Some(b"order-17"), b"paid").unwrap();
    assert_eq!(batch.push(None, &vec![0; 64 << 20]).unwrap_err().code(), Some(ErrorCode::LimitExceeded));
    batch.push_record(&Record::null()).unwrap();
    let delivery = script.finish(batch.send(Some(1))).unwrap();

    let asked = take!(script, Produce);
    let records = Records::new(asked.call.partitions[0].ask.clone().into_bytes()).unwrap();
    let records: Vec<_> = records.map(|record| record.map(|it| (it.key, it.value)).unwrap()).collect();
    assert_eq!(records, [(Some("order-17".into()), Some("paid".into())), (None, None)]);
    store(&mut script, &asked, 7);
    assert_eq!(script.finish(delivery).map(|ack| (ack.partition, ack.offset)).unwrap(), (1, 7));
    assert_eq!(script.finish(producer.batch(0).send(None)).unwrap_err().code(), Some(ErrorCode::InvalidArgument));
}

#[test]
fn batches_share_a_request_unless_that_is_turned_off() {
    for (options, shared) in [(ProducerOptions::default(), 2), (ProducerOptions::default().request_bytes(0), 1)] {
        let (mut script, producer) = producer_with(1, options);
        script.finish(async {
            for _ in 0..2 {
                producer.send_batch(None, [Record::null()]).await.unwrap();
            }
        });
        assert_eq!(take!(script, Produce).call.partitions.len(), shared);
    }
}

#[test]
fn each_record_has_its_own_deadline_and_a_flush_counts_the_failures() {
    let (mut script, producer) = producer(1);
    script.dead.extend([1, 2, 3]);
    let mut deliveries = Vec::new();
    for _ in 0..320 {
        deliveries.push(send(&mut script, &producer));
        script.wait_ms(100);
    }
    script.dead.clear();
    for _ in 0..100 {
        script.wait_ms(10);
        while script.has(Operation::Produce) {
            let asked = take!(script, Produce);
            store(&mut script, &asked, 0);
        }
    }

    let failed: Vec<_> = deliveries.into_iter().map(|delivery| script.finish(delivery).is_err()).collect();
    let count = failed.iter().filter(|failed| **failed).count();
    assert!((15..=23).contains(&count) && !failed[count..].contains(&true), "{count} failed");
    let error = script.finish(producer.flush()).unwrap_err();
    assert_eq!(error.failed_records(), Some(count as u64));
    assert!(error.to_string().starts_with(&format!("{count} records have failed")), "{error}");
}

#[test]
fn batches_for_a_busy_shard_grow_and_then_leave_in_turn() {
    let (mut script, producer) = producer(2000);
    let busy = send_apart::<5>(&mut script, &producer);
    script.finish(async {
        for partition in (0..2000).rev().chain(0..2000) {
            producer.send(Record::null().partition(partition)).await.unwrap();
        }
    });
    assert!(!script.has(Operation::Produce));

    let mut answered = busy.into_iter().next().unwrap().1;
    let mut groups = Vec::new();
    while groups.len() < 2000 {
        store(&mut script, &answered, 0);
        answered = take!(script, Produce);
        assert!(!script.has(Operation::Produce) && answered.call.partitions.len() < 1000);
        assert!(stamps(&answered).iter().all(|(_, _, records)| *records == 2));
        groups.extend(answered.call.partitions.iter().rev().map(|part| part.group));
    }
    assert!(groups.into_iter().eq((0..2000).rev().map(|partition| Script::placement(partition).group)));
}

#[test]
fn a_partition_that_has_moved_does_not_wait_for_its_former_shard() {
    let (mut script, producer) = producer(2);
    let send_to = |script: &mut Script, partition| {
        script.finish(producer.send(Record::null().partition(partition))).unwrap();
        take!(script, Produce)
    };
    let refused = send_to(&mut script, 0);
    script.answer_each(&refused, Err(led_by(2)));
    let moved = take!(script, Produce);
    store(&mut script, &moved, 0);
    let _unanswered = [(); 5].map(|()| send_to(&mut script, 1));

    assert_eq!(send_to(&mut script, 0).node, 2);
}

#[test]
fn a_small_batch_does_not_overtake_a_large_one_that_is_being_compressed() {
    let options = ProducerOptions::default().compression(crate::Compression::Gzip).batch_bytes(300_000);
    let (mut script, producer) = producer_with(1, options);
    script.finish(async {
        producer.send(Record::new(vec![7; 300_000])).await.unwrap();
        producer.send_batch(None, [Record::null(), Record::null()]).await.unwrap();
    });

    let asked = take!(script, Produce);
    assert_eq!(stamps(&asked), [(0, 0, 1), (0, 1, 2)]);
    assert!(asked.call.partitions[0].ask.len() < 5000);
}

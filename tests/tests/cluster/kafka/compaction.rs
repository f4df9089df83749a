//! What Kafka's consumers are told of a compacted partition.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use corelog_client::Record;
use corelog_tests::{World, millis, secs};
use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, TopicName};
use kafka_protocol::records::RecordBatchDecoder;

use super::admin::{APPEND, Admin, ORDERS, outcome, topic};
use super::client::Client;
use super::fetcher::Fetcher;
use super::messages::*;
use super::{TOPIC, cluster};

/// Stores keys as one batch, with timestamps from `time` on. A capital letter is a tombstone.
fn write(world: &World, keys: &str, time: u64) {
    let record = |(key, time): (char, u64)| {
        let record = if key.is_lowercase() { Record::new("value") } else { Record::null() };
        record.key(key.to_lowercase().to_string()).timestamp(UNIX_EPOCH + millis(time))
    };
    let producer = world.producer(TOPIC);
    world.ok(async { producer.send_batch(Some(0), keys.chars().zip(time..).map(record)).await?.await });
}

fn with_compaction(seed: u64) -> World {
    let world = cluster(seed, &[1, 1, 1], |_| ());
    let settings = [("cleanup.policy", "compact"), ("delete.retention.ms", "0")];
    Admin::connect(&world, 1).create(topic(TOPIC, &settings)).unwrap();
    world
}

fn compact(world: &World) {
    world.ok(world.client().compact_topic(TOPIC, drop));
    world.run_for(secs(2));
}

/// The offsets that a fetch takes a consumer over, and those of its records.
fn fetch_from(client: &mut Client, offset: i64) -> (Range<i64>, Vec<i64>) {
    let mut batches = Bytes::from(client.call(fetch(AT_ONCE, TOPIC, &[(0, offset)])).fetched_bytes());
    let (mut next, mut offsets) = (offset, Vec::new());
    while !batches.is_empty() {
        let last = i32::from_be_bytes(batches[23..27].try_into().unwrap());
        next = i64::from_be_bytes(batches[..8].try_into().unwrap()) + i64::from(last) + 1;
        offsets.extend(RecordBatchDecoder::decode(&mut batches).unwrap().records.iter().map(|it| it.offset));
    }
    (offset..next, offsets.into_iter().filter(|it| *it >= offset).collect())
}

#[test]
fn a_fetch_takes_a_consumer_over_every_gap_and_to_the_end() {
    let world = with_compaction(1);
    write(&world, "abacacC", 100);
    compact(&world);
    let mut client = Client::connect(&world, world.leader_of(TOPIC, 0));
    let fetched = [0, 2, 5, 7].map(|offset| fetch_from(&mut client, offset));
    assert_eq!(fetched, [(0..7, vec![1, 4]), (2..7, vec![4]), (5..7, vec![]), (7..7, vec![])]);
    let listed = [EARLIEST, LATEST, 102].map(|time| client.call(list_offsets(TOPIC, ANY_EPOCH, time)).listed());
    assert_eq!(listed, [Ok((-1, 0)), Ok((-1, 7)), Ok((104, 4))]);

    write(&world, "AB", 200);
    compact(&world);
    assert_eq!(fetch_from(&mut client, 0), (0..9, vec![]));
    write(&world, "d", 300);
    assert_eq!(fetch_from(&mut client, 9), (9..10, vec![9]));
}

#[test]
fn a_leader_epoch_ends_where_it_did_before_its_records_were_compacted() {
    let world = with_compaction(2);
    let mut epochs = Vec::new();
    for keys in ["aab", "bb", "ac"] {
        write(&world, keys, 100);
        let leader = world.leader_of(TOPIC, 0);
        epochs.push(Fetcher::connect(&world, leader).epoch());
        world.stop(leader);
        world.start_all();
    }
    let ends = || {
        let mut client = Client::connect(&world, world.leader_of(TOPIC, 0));
        Vec::from_iter(epochs.iter().map(|it| client.call(offset_for_epoch(TOPIC, ANY_EPOCH, *it)).epoch_end()))
    };
    let before = ends();
    assert!(before.iter().map(|it| it.unwrap().1).eq([3, 5, 7]), "{before:?}");
    compact(&world);
    assert_eq!(ends(), before);
}

#[test]
fn records_are_deleted_only_if_the_policy_has_delete_too() {
    let world = with_compaction(3);
    write(&world, "ab", 100);
    let delete = |admin: &mut Admin| {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(1)];
        let topic = DeleteRecordsTopic::default().with_name(TopicName(TOPIC.into())).with_partitions(partitions);
        let reply = admin.call(DeleteRecordsRequest::default().with_topics(vec![topic]), 2);
        (outcome(reply.topics[0].partitions[0].error_code), world.read_all(TOPIC).len())
    };
    let mut admin = Admin::connect(&world, 1);
    assert_eq!(delete(&mut admin), (Err(PolicyViolation), 2));
    admin.alter(ORDERS, &[("cleanup.policy", APPEND, "delete")]).unwrap();
    assert_eq!(delete(&mut admin), (Ok(()), 1));
}

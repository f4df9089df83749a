//! Records come back as they were sent, from wherever a reader asks.

use std::time::{SystemTime, UNIX_EPOCH};

use corelog_client::{Compression, Position, ProducerOptions, ReaderOptions, Record, RecordHeader};
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::partition_for_key;

use super::member::{FROM_START, fetch_request};
use super::stage::*;

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + secs(seconds)
}

fn offsets_from(stage: &Stage, position: Position) -> Vec<u64> {
    let mut reader = stage.ok(stage.admin.reader(TOPIC, ReaderOptions::default().from(position).until_end(true)));
    std::iter::from_fn(|| stage.ok(reader.recv())).map(|record| record.offset).collect()
}

#[test]
fn keys_headers_nulls_and_times_survive_every_compression() {
    let (stage, value) = (Stage::empty(1, |_| ()), "paid ".repeat(200));
    for (topic, compression) in [("none", Compression::None), ("lz4", Compression::Lz4), ("zstd", Compression::Zstd)] {
        stage.create_topic(topic, 5);
        let producer = stage.ok(stage.admin.producer(topic, ProducerOptions::default().compression(compression)));
        let full = Record::new(value.clone()).key("order-17").header("trace", "abc").null_header("flag");
        for record in [full.timestamp(at(5)), Record::null().key("order-17"), Record::new("").key("order-17")] {
            stage.ok(producer.send(record));
        }
        stage.ok(producer.flush());

        let (records, partition) = (stage.read_all(topic), partition_for_key(b"order-17", 5));
        let values: Vec<_> = records.iter().map(|record| record.value.as_deref()).collect();
        assert_eq!(values, [Some(value.as_bytes()), None, Some(&[][..])]);
        assert!(records.iter().all(|it| it.partition == partition && it.key == Some("order-17".into())));
        let header = |key: &str, value| RecordHeader { key: key.into(), value };
        assert_eq!(records[0].headers, [header("trace", Some("abc".into())), header("flag", None)]);
        assert_eq!(records[0].timestamp, at(5));
        let stored = stage.ask(fetch_request(one(stage.placement(topic, partition).group, FROM_START), 1)).unwrap();
        assert_eq!(BatchHeader::parse(&stored.batches[0]).unwrap().compression, compression);
    }
}

#[test]
fn a_purge_keeps_the_next_offset_also_across_a_restart() {
    let stage = Stage::new(2, 1);
    stage.fill(TOPIC, 5);
    stage.ok(stage.admin.purge_topic(TOPIC));
    assert!(stage.values(TOPIC, 0).is_empty());
    stage.restart_all();
    assert!(stage.values(TOPIC, 0).is_empty());
    assert_eq!(stage.produce(TOPIC, 0, &["later"]), 5);
    stage.nodes().for_each(|node| stage.stop(node));
    stage.nodes().for_each(|node| stage.start(node));
    assert_eq!(offsets_from(&stage, Position::Earliest), [5]);
}

#[test]
fn a_reader_starts_at_the_start_the_end_an_offset_a_time_or_the_last_records() {
    let stage = Stage::new(3, 1);
    let producer = stage.ok(stage.admin.producer(TOPIC, ProducerOptions::default()));
    for times in [[10, 20, 30], [40, 50, 60]] {
        stage.ok(stage.ok(producer.send_batch(Some(0), times.map(|time| Record::new("x").timestamp(at(time))))));
    }
    let offsets = [(Position::Earliest, 0), (Position::Latest, 6), (Position::Offset(4), 4)];
    let times = [(0, 0), (20, 1), (31, 3), (45, 4), (61, 6)].map(|(time, first)| (Position::Time(at(time)), first));
    let counts = [(Position::Last(2), 4), (Position::Last(100), 0)];
    for _from_memory_then_from_disk in 0..2 {
        for (position, first) in [&offsets[..], &times, &counts].concat() {
            assert_eq!(offsets_from(&stage, position), Vec::from_iter(first..6), "{position:?}");
        }
        stage.restart_all();
    }
    assert!(stage.run(stage.admin.reader(TOPIC, ReaderOptions::default().from(Position::Offset(7)))).is_err());
    let mut tail = stage.ok(stage.admin.reader(TOPIC, ReaderOptions::default().from(Position::Latest)));
    stage.produce(TOPIC, 0, &["new"]);
    assert_eq!(stage.ok(tail.recv()).unwrap().offset, 6);
}

#[test]
fn a_record_larger_than_the_fetch_limit_is_delivered() {
    let (stage, large) = (Stage::new(4, 1), "x".repeat(2 << 20));
    stage.produce(TOPIC, 0, &[&large]);
    stage.produce(TOPIC, 0, &["small"]);
    let mut reader = stage.ok(stage.admin.reader(TOPIC, ReaderOptions::default().prefetch_bytes(1024)));
    assert_eq!([(); 2].map(|()| stage.ok(reader.recv()).unwrap().value.unwrap().len()), [large.len(), 5]);
}

/// A large record that only the disks hold, in a partition that shares its leader and shard with the second one.
fn cold_beside_hot(seed: u64) -> (Stage, u32, u32) {
    let stage = Stage::tuned(seed, 10, |tuning| tuning.store.cache_bytes = 64 << 10);
    let homes: Vec<_> = (0..10).map(|partition| stage.home(partition)).collect();
    let mut pairs = (0..10).flat_map(|hot| (0..hot).map(move |cold| (cold, hot)));
    let (cold, hot) = pairs.find(|(cold, hot)| homes[*cold as usize] == homes[*hot as usize]).unwrap();
    stage.produce(TOPIC, cold, &[&"x".repeat(256 << 10)]);
    for _ in 0..4 {
        stage.produce(TOPIC, hot, &["hot"]);
    }
    (stage, cold, hot)
}

#[test]
fn a_large_cold_record_comes_first_in_a_fetch_that_also_names_a_hot_partition() {
    let (stage, cold, hot) = cold_beside_hot(5);
    let parts = [cold, hot].map(|partition| one(stage.placement(TOPIC, partition).group, FROM_START)).concat();
    let mut fetch = fetch_request(parts, 128 << 10);
    fetch.max_partition_bytes = 16 << 10;
    let ((node, shard), reads) = (stage.home(cold), stage.sim().stats().disk_reads);
    let fetched = stage.ok(stage.wire(node, shard).call(fetch)).partitions.remove(0).unwrap();
    assert!(stage.sim().stats().disk_reads > reads, "the record is cold");
    assert_eq!(fetched.batches.len(), 1);
}

#[test]
fn a_reader_gets_a_large_cold_record_while_a_hot_partition_always_has_more() {
    let (stage, cold, hot) = cold_beside_hot(6);
    let producer = stage.ok(stage.admin.producer(TOPIC, ProducerOptions::default()));
    let options = ReaderOptions::default().partitions([cold, hot]).prefetch_bytes(128 << 10);
    let reads = stage.sim().stats().disk_reads;
    let mut reader = stage.ok(stage.admin.reader(TOPIC, options));
    let delivered = (0..20).any(|_| {
        stage.ok(stage.ok(producer.send(Record::new("hot").partition(hot))));
        stage.ok(reader.recv()).unwrap().partition == cold
    });
    assert!(delivered && stage.sim().stats().disk_reads > reads);
}

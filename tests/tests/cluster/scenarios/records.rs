//! Records come back as they were sent, from wherever a reader asks.

use std::time::{SystemTime, UNIX_EPOCH};

use corelog_client::{Compression, Position, ProducerOptions, ReaderOptions, Record, RecordHeader};
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::partition_for_key;
use corelog_tests::fetch;

use super::fixture::*;

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + secs(seconds)
}

fn offsets_from(cluster: &ScenarioCluster, position: Position) -> Vec<u64> {
    let mut reader = cluster.ok(cluster.admin.reader(TOPIC, ReaderOptions::default().from(position).until_end(true)));
    std::iter::from_fn(|| cluster.ok(reader.recv())).map(|record| record.offset).collect()
}

#[test]
fn keys_headers_nulls_and_times_survive_every_compression() {
    let (cluster, value) = (ScenarioCluster::empty(1, |_| ()), "paid ".repeat(200));
    for (topic, compression) in [("none", Compression::None), ("lz4", Compression::Lz4), ("zstd", Compression::Zstd)] {
        cluster.create_topic(topic, 5);
        let producer = cluster.ok(cluster.admin.producer(topic, ProducerOptions::default().compression(compression)));
        let full = Record::new(value.clone()).key("order-17").header("trace", "abc").null_header("flag");
        for record in [full.timestamp(at(5)), Record::null().key("order-17"), Record::new("").key("order-17")] {
            cluster.ok(producer.send(record));
        }
        cluster.ok(producer.flush());

        let (records, partition) = (cluster.read_all(topic), partition_for_key(b"order-17", 5));
        let values: Vec<_> = records.iter().map(|record| record.value.as_deref()).collect();
        assert_eq!(values, [Some(value.as_bytes()), None, Some(&[][..])]);
        assert!(records.iter().all(|it| it.partition == partition && it.key == Some("order-17".into())));
        let header = |key: &str, value| RecordHeader { key: key.into(), value };
        assert_eq!(records[0].headers, [header("trace", Some("abc".into())), header("flag", None)]);
        assert_eq!(records[0].timestamp, at(5));
        let stored = cluster.ask(fetch(cluster.placement(topic, partition).group, 0, 1)).unwrap();
        assert_eq!(BatchHeader::parse(&stored.batches[0]).unwrap().compression, compression);
    }
}

#[test]
fn a_purge_keeps_the_next_offset_also_across_a_restart() {
    let cluster = ScenarioCluster::filled(2, 1, 5);
    cluster.ok(cluster.admin.purge_topic(TOPIC));
    assert!(cluster.values(TOPIC, 0).is_empty());
    cluster.restart_all();
    assert!(cluster.values(TOPIC, 0).is_empty());
    assert_eq!(cluster.produce(TOPIC, 0, &["later"]), 5);
    cluster.nodes().for_each(|node| cluster.stop(node));
    cluster.nodes().for_each(|node| cluster.start(node));
    assert_eq!(offsets_from(&cluster, Position::Earliest), [5]);
}

#[test]
fn a_reader_starts_at_the_start_the_end_an_offset_a_time_or_the_last_records() {
    let cluster = ScenarioCluster::new(3, 1);
    let producer = cluster.ok(cluster.admin.producer(TOPIC, ProducerOptions::default()));
    for times in [[10, 20, 30], [40, 50, 60]] {
        cluster.ok(cluster.ok(producer.send_batch(Some(0), times.map(|time| Record::new("x").timestamp(at(time))))));
    }
    let offsets = [(Position::Earliest, 0), (Position::Latest, 6), (Position::Offset(4), 4)];
    let times = [(0, 0), (20, 1), (31, 3), (45, 4), (61, 6)].map(|(time, first)| (Position::Time(at(time)), first));
    let counts = [(Position::MaxTimestamp, 5), (Position::Last(2), 4), (Position::Last(100), 0)];
    for _from_memory_then_from_disk in 0..2 {
        for (position, first) in [&offsets[..], &times, &counts].concat() {
            assert_eq!(offsets_from(&cluster, position), Vec::from_iter(first..6), "{position:?}");
        }
        cluster.restart_all();
    }
    assert!(cluster.run(cluster.admin.reader(TOPIC, ReaderOptions::default().from(Position::Offset(7)))).is_err());
    let mut tail = cluster.ok(cluster.admin.reader(TOPIC, ReaderOptions::default().from(Position::Latest)));
    cluster.produce(TOPIC, 0, &["new"]);
    assert_eq!(cluster.ok(tail.recv()).unwrap().offset, 6);
}

#[test]
fn a_record_larger_than_the_fetch_limit_is_delivered() {
    let (cluster, large) = (ScenarioCluster::new(4, 1), "x".repeat(2 << 20));
    cluster.produce(TOPIC, 0, &[&large]);
    cluster.produce(TOPIC, 0, &["small"]);
    let mut reader = cluster.ok(cluster.admin.reader(TOPIC, ReaderOptions::default().prefetch_bytes(1024)));
    assert_eq!([(); 2].map(|()| cluster.ok(reader.recv()).unwrap().value.unwrap().len()), [large.len(), 5]);
}

/// A large record that only the disks hold, in a partition that shares its leader and shard with the second one.
fn cold_beside_hot(seed: u64) -> (ScenarioCluster, u32, u32) {
    let cluster = ScenarioCluster::tuned(seed, 10, |tuning| tuning.store.cache_bytes = 64 << 10);
    let homes: Vec<_> = (0..10).map(|partition| cluster.home(partition)).collect();
    let mut pairs = (0..10).flat_map(|hot| (0..hot).map(move |cold| (cold, hot)));
    let (cold, hot) = pairs.find(|(cold, hot)| homes[*cold as usize] == homes[*hot as usize]).unwrap();
    cluster.produce(TOPIC, cold, &[&"x".repeat(256 << 10)]);
    for _ in 0..4 {
        cluster.produce(TOPIC, hot, &["hot"]);
    }
    (cluster, cold, hot)
}

#[test]
fn a_large_cold_record_comes_first_in_a_fetch_that_also_names_a_hot_partition() {
    let (cluster, cold, hot) = cold_beside_hot(5);
    let [mut both, second] = [cold, hot].map(|number| fetch(cluster.placement(TOPIC, number).group, 0, 128 << 10));
    both.partitions.extend(second.partitions);
    both.max_partition_bytes = 16 << 10;
    let (mut wire, reads) = (cluster.wire_home(cold), cluster.sim().stats().disk_reads);
    let fetched = cluster.ask_on(&mut wire, both).unwrap();
    assert!(cluster.sim().stats().disk_reads > reads, "the record is cold");
    assert_eq!(fetched.batches.len(), 1);
}

#[test]
fn a_reader_gets_a_large_cold_record_while_a_hot_partition_always_has_more() {
    let (cluster, cold, hot) = cold_beside_hot(6);
    let producer = cluster.ok(cluster.admin.producer(TOPIC, ProducerOptions::default()));
    let options = ReaderOptions::default().partitions([cold, hot]).prefetch_bytes(128 << 10);
    let reads = cluster.sim().stats().disk_reads;
    let mut reader = cluster.ok(cluster.admin.reader(TOPIC, options));
    let delivered = (0..20).any(|_| {
        cluster.ok(cluster.ok(producer.send(Record::new("hot").partition(hot))));
        cluster.ok(reader.recv()).unwrap().partition == cold
    });
    assert!(delivered && cluster.sim().stats().disk_reads > reads);
}

//! Reading across the gaps that compaction leaves.

use std::time::UNIX_EPOCH;

use corelog_client::{Compression, ConsumerOptions, Position, ProducerOptions, ReaderOptions};
use corelog_protocol::messages::Fetch;
use corelog_tests::fetch;

use super::fixture::*;

/// Holds `1:b=1 4:a=3`, and ends at offset 7.
fn with_gaps(seed: u64) -> TableCluster {
    let cluster = TableCluster::new(seed, compacted().tombstone_retention(secs(1)));
    ["a=1 b=1 a=2", "c=1 a=3", "c=2", "c"].into_iter().for_each(|batch| cluster.write(batch));
    cluster.compact();
    cluster.run_for(secs(3));
    cluster
}

fn read_from(cluster: &TableCluster, position: Position) -> String {
    cluster.read_with(ReaderOptions::default().from(position)).join(" ")
}

#[test]
fn a_read_in_a_gap_gets_the_next_record_and_one_in_the_last_gap_reaches_the_end() {
    let cluster = with_gaps(1);
    let read = [0, 1, 2, 4, 5, 7].map(|offset| read_from(&cluster, Position::Offset(offset)));
    assert_eq!(read, ["1:b=1 4:a=3", "1:b=1 4:a=3", "4:a=3", "4:a=3", "", ""]);
    cluster.write("b=2");
    assert_eq!(cluster.held(), "1:b=1 4:a=3 7:b=2");
}

#[test]
fn a_topic_whose_keys_are_all_deleted_reads_as_empty_and_keeps_its_offsets() {
    let cluster = with_gaps(2);
    cluster.write("a b");
    cluster.compact();
    cluster.run_for(secs(3));
    assert_eq!(cluster.held(), "");
    cluster.write("a=4");
    assert_eq!(cluster.held(), "9:a=4");
}

#[test]
fn records_keep_their_times_and_headers_under_every_codec() {
    let cluster = TableCluster::new(3, compacted());
    for (round, codec) in (0..).zip(Compression::ALL) {
        let producer = cluster.ok(cluster.admin.producer(TOPIC, ProducerOptions::default().compression(codec)));
        let dated = |key: u64| record(&format!("k{key}={}", "x".repeat(99))).timestamp(UNIX_EPOCH + secs(key % 7));
        let records = (30 * round..30 * round + 50).map(|key| dated(key).header("round", round.to_string()));
        cluster.ok(async { producer.send_batch(Some(0), records).await?.await });
    }
    let mut survivors = cluster.read_all(TOPIC);
    survivors.retain(|message| message.offset % 50 < 30 || message.offset >= 200);
    cluster.compact();
    assert_eq!(cluster.read_all(TOPIC), survivors);
}

#[test]
fn a_reader_that_passes_overtake_gets_every_survivor_once_and_in_order() {
    let cluster = TableCluster::new(4, compacted());
    (0..3).for_each(|round| cluster.overwrite(0..200, round));
    let mut reader = cluster.ok(cluster.admin.reader(TOPIC, ReaderOptions::default().prefetch_bytes(1)));
    let mut read = Vec::new();
    for round in 3..8 {
        read.extend((0..30).map(|_| cluster.ok(reader.recv()).unwrap()));
        cluster.overwrite((0..200).step_by(round as usize), round);
        cluster.compact();
    }
    let survivors = cluster.survivors();
    while read.last().map(show).as_ref() != survivors.last() {
        read.extend(cluster.ok(reader.recv()));
    }
    assert!(read.is_sorted_by(|a, b| a.offset < b.offset) && read.len() < 600, "{}", read.len());
    assert!(read.iter().map(show).filter(|it| survivors.contains(it)).eq(survivors.iter().cloned()));
}

#[test]
fn a_seek_by_time_finds_the_first_survivor_in_the_history_or_in_the_log() {
    let cluster = TableCluster::tuned(5, compacted(), |tuning| tuning.chunk_bytes = 100);
    let write = |rows: &[(&str, u64)]| {
        let records = rows.iter().map(|(word, time)| record(word).timestamp(UNIX_EPOCH + secs(*time)));
        cluster.ok(async { cluster.producer.send_batch(Some(0), records).await?.await });
    };
    let first = |position| read_from(&cluster, position).split(' ').next().unwrap().to_owned();
    write(&[("a=1", 10), ("b=1", 20), ("c=1", 90)]);
    cluster.run_for(secs(5));
    write(&[("a=2", 40), ("c=2", 30), ("d=1", 50)]);
    cluster.compact();
    assert_eq!(first(Position::MaxTimestamp), "5:d=1");
    write(&[("e=1", 45), ("f=1", 60)]);
    let found = [5, 20, 21, 41, 51, 61].map(|time| first(Position::Time(UNIX_EPOCH + secs(time))));
    assert_eq!(found, ["1:b=1", "1:b=1", "3:a=2", "5:d=1", "7:f=1", ""]);
    assert_eq!(first(Position::MaxTimestamp), "7:f=1");
}

#[test]
fn the_lag_of_a_group_counts_records_and_is_gone_once_it_has_read_the_last() {
    let cluster = with_gaps(6);
    let progress = || {
        let partition = cluster.ok(cluster.admin.describe_group(GROUP)).partitions.swap_remove(0);
        (partition.committed, partition.lag)
    };
    cluster.ok(cluster.admin.create_group(GROUP, &[TOPIC]));
    assert_eq!(progress(), (None, 2));
    let mut consumer = cluster.ok(cluster.admin.consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    assert_eq!([(); 2].map(|()| cluster.ok(consumer.recv()).unwrap().offset), [1, 4]);
    cluster.ok(consumer.close());
    assert_eq!(progress(), (Some(7), 0));
    cluster.write("d=1 d=2 d=3");
    assert_eq!(progress(), (Some(7), 3));
    cluster.compact();
    assert_eq!(progress(), (Some(7), 1));
}

#[test]
fn a_group_whose_next_offsets_are_all_compacted_away_commits_the_end() {
    let cluster = with_gaps(7);
    let options = ConsumerOptions::default().start(Position::Offset(5));
    let mut consumer = cluster.ok(cluster.admin.consumer(GROUP, &[TOPIC], options));
    assert!(cluster.run_within(secs(10), consumer.recv()).is_none());
    let partition = cluster.ok(cluster.admin.describe_group(GROUP)).partitions.swap_remove(0);
    assert_eq!((partition.committed, partition.lag), (Some(7), 0));
}

#[test]
fn a_client_that_knows_no_sparse_batches_is_refused_the_history_alone() {
    let cluster = with_gaps(8);
    cluster.write("b=2");
    let old =
        |offset| cluster.run(cluster.caller().ask(Fetch { takes_sparse: false, ..fetch(cluster.group, offset, 999) }));
    assert_refused(old(0), ErrorCode::UnsupportedVersion, "upgrade the client");
    assert_refused(old(6), ErrorCode::UnsupportedVersion, "upgrade the client");
    assert_eq!(old(7).unwrap().batches.len(), 1);
}

#[test]
fn a_batch_with_a_keyless_record_is_refused_and_its_producer_goes_on() {
    let cluster = TableCluster::new(9, compacted());
    cluster.write("a=1");
    let records = [record("a=2"), Record::new("keyless")];
    let refusal = cluster.run(async { cluster.producer.send_batch(Some(0), records).await?.await });
    assert_fails(refusal, ErrorCode::InvalidArgument, "has no key");
    cluster.write("=empty");
    assert_eq!(cluster.held(), "0:a=1 1:=empty");
}

//! Fetch, ListOffsets and OffsetForLeaderEpoch.

use corelog_protocol::batch::{BatchBuilder, Compression, seal};
use corelog_protocol::messages::Trim;
use corelog_protocol::{Offset, Timestamp};
use corelog_tests::{World, batch, millis, one};

use super::client::Client;
use super::code::*;
use super::messages::*;
use super::{TOPIC, cluster, two_shards};

fn got(values: &[&str], end: i64) -> Result<(Vec<String>, i64), i16> {
    Ok((values.iter().map(|value| value.to_string()).collect(), end))
}

fn store(producer: &mut Client, partition: i32, value: &str) {
    producer.call(produce(1, TOPIC, &[(partition, &batch(&[value], None))])).produced()[0].unwrap();
}

#[test]
fn a_long_poll_ends_as_soon_as_either_shard_has_a_record() {
    let world = two_shards(11);
    let (mut consumer, mut producer) = (Client::connect(&world, 1), Client::connect(&world, 1));
    let mut offsets = [(0, 0), (1, 0)];
    for (partition, asked) in [(0, 0..2), (1, 0..2), (1, 0..2), (0, 0..1), (1, 1..2), (0, 0..2)] {
        let id = consumer.send(fetch(PATIENT, TOPIC, &offsets[asked.clone()]));
        world.run_for(millis(700));
        store(&mut producer, partition as i32, "news");
        let stored_at = world.now();
        offsets[partition].1 += 1;
        assert_eq!(consumer.receive(id).fetched()[partition - asked.start], got(&["news"], offsets[partition].1));
        assert!(world.now() - stored_at < millis(10));
    }

    let began = world.now();
    let (poll, next) = (consumer.send(fetch(PATIENT, TOPIC, &offsets)), consumer.send(metadata(None, false)));
    assert_eq!(consumer.receive(poll).fetched(), [got(&[], 3), got(&[], 3)]);
    assert!((millis(5000)..millis(5050)).contains(&(world.now() - began)));
    consumer.receive(next);
}

#[test]
fn a_busy_partition_leaves_no_pile_of_waits_at_a_quiet_one() {
    let world = cluster(12, &[2], |world| world.config_mut(1).tuning.memory = 64 << 20);
    world.create_topic(TOPIC, 400);
    let (mut consumer, mut producer) = (Client::connect(&world, 1), Client::connect(&world, 1));
    let mut offsets: Vec<_> = (0..400).map(|partition| (partition, 0)).collect();
    // Each wait takes 50 KiB, of a budget of 1 MiB.
    for end in 1..=40 {
        let id = consumer.send(fetch(PATIENT, TOPIC, &offsets));
        world.run_for(millis(10));
        store(&mut producer, 0, "news");
        assert_eq!(consumer.receive(id).fetched()[..2], [got(&["news"], end), got(&[], 0)]);
        offsets[0].1 = end;
    }
}

#[test]
fn a_fetch_waits_for_its_least_bytes() {
    let world = two_shards(13);
    let (mut consumer, mut producer) = (Client::connect(&world, 1), Client::connect(&world, 1));
    let (options, long) = (FetchOptions { min_bytes: 1000, ..PATIENT }, "x".repeat(1000));
    store(&mut producer, 0, "short");
    let id = consumer.send(fetch(options, TOPIC, &[(0, 0), (1, 0)]));
    world.run_for(millis(1000));
    store(&mut producer, 0, &long);
    assert_eq!(consumer.receive(id).fetched(), [got(&["short", &long], 2), got(&[], 0)]);

    store(&mut producer, 1, "short");
    let began = world.now();
    assert_eq!(consumer.call(fetch(options, TOPIC, &[(1, 0)])).fetched(), [got(&["short"], 1)]);
    assert!(world.now() - began >= millis(5000));
}

#[test]
fn a_fetch_keeps_to_its_limits_but_gives_at_least_one_batch() {
    let world = two_shards(14);
    let mut client = Client::connect(&world, 1);
    let value = "x".repeat(10_000);
    [0, 0, 0, 1, 1, 1].into_iter().for_each(|partition| store(&mut client, partition, &value));
    let mut counts = |options| {
        let fetched = client.call(fetch(options, TOPIC, &[(0, 0), (1, 0)])).fetched();
        fetched.into_iter().map(|partition| partition.unwrap().0.len()).collect::<Vec<_>>()
    };
    assert_eq!(counts(AT_ONCE), [3, 3]);
    assert_eq!(counts(FetchOptions { partition_bytes: 25_000, ..AT_ONCE }), [2, 2]);
    assert_eq!(counts(FetchOptions { max_bytes: 25_000, ..AT_ONCE }), [2, 0]);
    assert_eq!(counts(FetchOptions { max_bytes: 0, partition_bytes: 0, min_bytes: 1 << 20, ..PATIENT }), [1, 0]);
}

#[test]
fn offsets_outside_the_log_are_out_of_range_and_times_find_their_record() {
    let world = two_shards(15);
    let mut client = Client::connect(&world, 1);
    for times in [[100, 200], [300, 400]] {
        let mut builder = BatchBuilder::with_capacity(0);
        times.into_iter().for_each(|time| builder.push(Timestamp(time), None, Some(b"v"), &[]));
        let mut batch = builder.finish(Compression::None);
        seal(&mut batch, None);
        client.call(produce(1, TOPIC, &[(0, &batch)]));
    }
    let partitions = one(world.placement(TOPIC, 0).group, Offset(1));
    world.ok(world.caller().ask(Trim { partitions }));

    let found = [EARLIEST, LATEST, 0, 301, 401].map(|time| client.call(list_offsets(TOPIC, ANY_EPOCH, time)).listed());
    assert_eq!(found, [(-1, 1), (-1, 4), (200, 1), (400, 3), (-1, -1)].map(Ok));

    for offset in [-1, 0, 5] {
        // A partition that is named twice is answered once, for its last offset.
        let fetched = client.call(fetch(PATIENT, TOPIC, &[(0, 1), (2, 0), (1, 0), (0, offset)])).fetched();
        assert_eq!(fetched, [Err(OFFSET_OUT_OF_RANGE), Err(UNKNOWN_TOPIC_OR_PARTITION), got(&[], 0)]);
    }
}

/// Damages the record `rotten` on the only node, which is down.
fn rot_and_start(world: &World) {
    world.find_on_disk(1, "rotten").into_iter().for_each(|(path, position)| world.host(1).flip_bit(path, position));
    world.start_and_wait(1);
}

#[test]
fn a_fetch_steps_over_records_that_were_given_up_however_soon_it_must_answer() {
    let world = two_shards(17);
    let mut client = Client::connect(&world, 1);
    for (partition, value) in [(0, "before"), (0, "rotten"), (0, "after"), (1, "other")] {
        store(&mut client, partition, value);
    }
    world.stop(1);
    rot_and_start(&world);
    let mut client = Client::connect(&world, 1);
    // The first read finds the damage.
    client.call(fetch(AT_ONCE, TOPIC, &[(0, 1)]));
    world.run_for(millis(500));
    assert_eq!(client.call(fetch(AT_ONCE, TOPIC, &[(0, 1)])).fetched(), [Err(CORRUPT_MESSAGE)]);
    let lost = world.ok(world.client().accept_loss(TOPIC, None));
    assert_eq!(Vec::from_iter(lost.into_iter().map(|lost| (lost.partition, lost.offsets))), [(0, 1..2)]);
    world.run_for(millis(500));

    for options in [PATIENT, AT_ONCE, FetchOptions { min_bytes: 0, ..PATIENT }] {
        assert_eq!(client.call(fetch(options, TOPIC, &[(0, 1)])).fetched(), [got(&["after"], 3)]);
        let fetched = client.call(fetch(options, TOPIC, &[(0, 1), (1, 0)])).fetched();
        assert_eq!(fetched, [got(&["after"], 3), got(&["other"], 1)]);
    }
}

#[test]
fn each_epoch_ends_where_the_next_leader_began() {
    let world = cluster(16, &[1, 1, 1], |_| ());
    world.create_topic(TOPIC, 1);
    let mut epochs = Vec::new();
    for values in [&["a", "b"][..], &[], &["c"]] {
        let leader = world.leader_of(TOPIC, 0);
        let mut client = Client::connect(&world, leader);
        epochs.push(client.call(metadata(None, false)).metadata().topics.remove(0).1.unwrap()[0].epoch);
        values.iter().for_each(|value| store(&mut client, 0, value));
        world.restart(leader);
        world.wait_until_ready();
    }
    // The records then come from the disk.
    world.nodes().for_each(|node| world.stop(node));
    world.start_all();

    let mut client = Client::connect(&world, world.leader_of(TOPIC, 0));
    let now = client.call(metadata(None, false)).metadata().topics.remove(0).1.unwrap()[0].epoch;
    store(&mut client, 0, "d");
    let mut end = |known, epoch| client.call(offset_for_epoch(TOPIC, known, epoch)).epoch_end();
    for (epoch, offset) in epochs.into_iter().zip([2, 2, 3]).chain([(now, 4)]) {
        assert_eq!(end(now, epoch), Ok((epoch, offset)));
    }
    assert_eq!(end(ANY_EPOCH, now + 1), Ok((-1, -1)));
    assert_eq!([end(now - 1, 1), end(now + 1, 1)], [Err(FENCED_LEADER_EPOCH), Err(UNKNOWN_LEADER_EPOCH)]);
}

#[test]
fn a_gap_at_the_end_is_passed_by_a_batch_of_no_records() {
    let world = two_shards(18);
    let mut client = Client::connect(&world, 1);
    ["before", "rotten"].into_iter().for_each(|value| store(&mut client, 0, value));
    world.kill(1);
    rot_and_start(&world);
    let batch = Client::connect(&world, 1).call(fetch(PATIENT, TOPIC, &[(0, 1)])).fetched_bytes();
    let field = |at: usize| i32::from_be_bytes(batch[at..at + 4].try_into().unwrap());
    // The low half of its offset, its length, its leader epoch, its last offset delta and its count of records.
    assert_eq!((batch.len(), [4, 8, 12, 23, 57].map(field)), (61, [1, 49, -1, 0, 0]));
}

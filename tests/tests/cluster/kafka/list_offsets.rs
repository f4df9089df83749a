//! ListOffsets.

use corelog_protocol::batch::{BatchBuilder, Compression, seal};
use corelog_protocol::messages::Trim;
use corelog_protocol::{Offset, Timestamp};
use corelog_tests::{World, one};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, TopicName};

use super::fetcher::Fetcher;
use super::messages::{EARLIEST, LATEST};
use super::{TOPIC, cluster, two_shards};

const LARGEST: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

/// The timestamp, the offset and the leader epoch, for each of `times` in partition 0.
fn list(fetcher: &mut Fetcher, times: &[i64], version: i16) -> Vec<Result<(i64, i64, i32), Kafka>> {
    let partitions = times.iter().map(|time| ListOffsetsPartition::default().with_timestamp(*time)).collect();
    let topic = ListOffsetsTopic::default().with_name(TopicName(TOPIC.into())).with_partitions(partitions);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let partitions = fetcher.call(&request, version).topics.remove(0).partitions.into_iter();
    partitions
        .map(|it| Kafka::try_from_code(it.error_code).map_or(Ok((it.timestamp, it.offset, it.leader_epoch)), Err))
        .collect()
}

fn find(fetcher: &mut Fetcher, time: i64, version: i16) -> (i64, i64) {
    let (time, offset, _) = list(fetcher, &[time], version)[0].unwrap();
    (time, offset)
}

fn store(world: &World, times: &[i64]) {
    let mut builder = BatchBuilder::with_capacity(0);
    times.iter().for_each(|time| builder.push(Timestamp(*time), None, Some(b"v"), &[]));
    let mut batch = builder.finish(Compression::Lz4);
    seal(&mut batch, None);
    world.ok(world.caller().ask(corelog_tests::produce(world.placement(TOPIC, 0).group, batch.into())));
}

fn trim(world: &World, start: u64) {
    world.ok(world.caller().ask(Trim { partitions: one(world.placement(TOPIC, 0).group, Offset(start)) }));
}

#[test]
fn a_time_finds_its_record_also_when_a_trim_has_cut_off_an_earlier_match() {
    let world = two_shards(1);
    [&[900, 100][..], &[200], &[300, 600]].into_iter().for_each(|times| store(&world, times));
    trim(&world, 1);
    let mut fetcher = Fetcher::connect(&world, 1);
    assert_eq!([500, 700].map(|time| find(&mut fetcher, time, 6)), [(600, 4), (-1, -1)]);
}

#[test]
fn the_largest_timestamp_is_that_of_a_record_which_is_left() {
    let (world, mut rng) = (two_shards(2), fastrand::Rng::with_seed(2));
    world.leader_of(TOPIC, 0);
    assert_eq!(find(&mut Fetcher::connect(&world, 1), LARGEST, 7), (-1, -1));
    let mut times = vec![5, i64::MAX, 7];
    // They fall on the whole, so that each trim takes the largest.
    times.extend((0..57).map(|offset| 1_700_000_000_000 - offset / 4 * 10 + rng.i64(0..3) * 10));
    times.chunks(3).for_each(|times| store(&world, times));
    for start in 0..=times.len() {
        trim(&world, start as u64);
        // The records then come from the disk.
        if start == 30 {
            world.restart(1);
            world.wait_until_ready();
            world.leader_of(TOPIC, 0);
        }
        let largest = (0..).zip(&times).skip(start).map(|(offset, time)| (*time, -offset)).max();
        let expected = largest.map_or((-1, -1), |(time, offset)| (time, -offset));
        assert_eq!(find(&mut Fetcher::connect(&world, 1), LARGEST, 10), expected, "from offset {start}");
    }
}

#[test]
fn each_query_has_its_first_version_and_each_answer_its_epoch() {
    let world = two_shards(3);
    store(&world, &[300]);
    let old = Fetcher::connect(&world, 1).epoch();
    world.restart(1);
    world.wait_until_ready();
    store(&world, &[100, 400]);
    let mut fetcher = Fetcher::connect(&world, 1);
    let new = fetcher.epoch();
    for (time, first, found) in [
        (EARLIEST, 4, (-1, 0, old)),
        (LATEST, 4, (-1, 3, new)),
        (200, 4, (300, 0, old)),
        (LARGEST, 7, (400, 2, new)),
        (EARLIEST_LOCAL, 8, (-1, 0, old)),
        (LATEST_TIERED, 9, (-1, -1, -1)),
    ] {
        let before = if first == 4 { Ok((found.0, found.1, -1)) } else { Err(Kafka::UnsupportedVersion) };
        assert_eq!(list(&mut fetcher, &[time], first - 1), [before]);
        (first..=10).for_each(|version| assert_eq!(list(&mut fetcher, &[time], version), [Ok(found)]));
    }
    assert_eq!(list(&mut fetcher, &[EARLIEST, LATEST], 10), [Err(Kafka::InvalidRequest)]);
}

#[test]
fn the_right_to_describe_shows_the_start_and_the_end_but_nothing_of_the_records() {
    let world = cluster(4, &[2], World::secure);
    world.create_topic(TOPIC, 1);
    world.produce(TOPIC, 0, &["a", "b"]);
    world.add_user("ann", &["describe topic:orders"]);
    let mut fetcher = Fetcher::connect_as(&world, 1, Some("ann"));
    assert_eq!([EARLIEST, LATEST].map(|time| find(&mut fetcher, time, 6)), [(-1, 0), (-1, 2)]);
    assert_eq!(list(&mut fetcher, &[0], 6), [Err(Kafka::TopicAuthorizationFailed)]);
}

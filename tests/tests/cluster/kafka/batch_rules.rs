//! What a topic's settings ask of its batches, what a produce's reply tells, and requests that pass a frame's limit.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use corelog_client::TopicOptions;
use corelog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, seal};
use corelog_protocol::{ProducerId, Timestamp};
use corelog_tests::{World, batch, millis};
use kafka_protocol::ResponseError::{self as Kafka, *};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, TopicName};

use super::admin::{Admin, outcome};
use super::client::Client;
use super::messages::{ANY_EPOCH, list_offsets};
use super::{TOPIC, cluster};

fn with_settings(seed: u64, shards: &[u16], settings: &[(&str, &str)]) -> World {
    let world = cluster(seed, shards, |_| ());
    let options = settings.iter().fold(TopicOptions::default(), |it, (name, value)| it.setting(*name, *value));
    world.ok(world.client().create_topic(TOPIC, options));
    world
}

fn dated(times: &[i64], value: &str, codec: Compression) -> Bytes {
    let mut builder = BatchBuilder::with_capacity(0);
    times.iter().for_each(|time| builder.push(Timestamp(*time), None, Some(value.as_bytes()), &[]));
    let mut batch = builder.finish(codec);
    seal(&mut batch, None);
    batch.freeze()
}

fn of_size(bytes: usize) -> Bytes {
    batch(&[&"x".repeat(bytes)], None).into_bytes()
}

fn send_all(world: &World, admin: &mut Admin, batches: &[Bytes], version: i16) -> Vec<PartitionProduceResponse> {
    let partitions = batches.iter().map(|it| PartitionProduceData::default().with_records(Some(it.clone()))).collect();
    let topic = match version {
        ..13 => TopicProduceData::default().with_name(TopicName(TOPIC.into())),
        _ => {
            let id = format!("{:032x}", world.ok(world.client().topic(TOPIC)).id);
            TopicProduceData::default().with_topic_id(id.parse().unwrap())
        }
    };
    let request = ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic.with_partition_data(partitions)]);
    admin.call(request, version).responses.remove(0).partition_responses
}

fn send(world: &World, batch: Bytes) -> PartitionProduceResponse {
    send_all(world, &mut Admin::connect(world, world.leader_of(TOPIC, 0)), &[batch], 12).remove(0)
}

fn offset(response: &PartitionProduceResponse) -> Result<i64, Kafka> {
    outcome(response.error_code).map(|()| response.base_offset)
}

#[test]
fn the_leaders_time_replaces_the_timestamps_for_every_reader_and_search() {
    let world = with_settings(80, &[1, 1, 1], &[("message.timestamp.type", "LogAppendTime")]);
    let first = send(&world, dated(&[5, 9], "a", Compression::None)).log_append_time_ms;
    world.run_for(millis(700));
    let second = send(&world, dated(&[1, i64::MAX], &"b".repeat(500), Compression::Lz4)).log_append_time_ms;
    assert!((700..900).contains(&(second - first)), "{first} and {second}");

    world.kill(world.leader_of(TOPIC, 0));
    let times =
        world.read_all(TOPIC).into_iter().map(|it| it.timestamp.duration_since(UNIX_EPOCH).unwrap().as_millis());
    assert_eq!(Vec::from_iter(times), [first, first, second, second].map(|time| time as u128));
    let found = Client::connect(&world, world.leader_of(TOPIC, 0)).call(list_offsets(TOPIC, ANY_EPOCH, first + 1));
    assert_eq!(found.listed(), Ok((second, 2)));
}

#[test]
fn a_retry_is_told_the_time_of_its_first_try_also_after_a_restart() {
    let world = with_settings(85, &[1, 1, 1], &[("message.timestamp.type", "LogAppendTime")]);
    let try_once = |sequence| {
        let stamp = ProducerStamp { id: ProducerId(7), epoch: 0, sequence };
        let response = send(&world, batch(&["a"], Some(stamp)).into_bytes());
        (offset(&response), response.log_append_time_ms)
    };
    let first = [0, 1, 2, 3, 4, 5, 6].map(try_once);
    world.nodes().for_each(|node| world.stop(node));
    world.start_all();
    world.read_all(TOPIC);
    assert!(first[2].1 > 0);
    assert_eq!([2, 3, 4, 5, 6].map(try_once), first[2..]);
}

#[test]
fn records_that_are_dated_too_far_off_are_named_and_their_batch_is_refused() {
    let limits = [("message.timestamp.before.max.ms", "60000"), ("message.timestamp.after.max.ms", "5000")];
    let world = with_settings(81, &[1], &limits);
    world.produce(TOPIC, 0, &["now"]);
    let now = world.read_all(TOPIC)[0].timestamp.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let refused = send(&world, dated(&[now - 61_000, now, now + 9_000], &"a".repeat(99), Compression::Zstd));
    assert_eq!(offset(&refused), Err(InvalidTimestamp));
    assert!(refused.record_errors.iter().map(|it| it.batch_index).eq([0, 2]));

    let stored = send(&world, dated(&[now - 50_000, -1, now + 4_000], "a", Compression::None));
    assert_eq!((offset(&stored), stored.log_append_time_ms), (Ok(1), -1));
}

#[test]
fn a_batch_and_a_compressed_record_may_be_exactly_as_large_as_their_topic_allows() {
    let (limit, record) = (of_size(300).len().to_string(), 1000 + 7);
    let limits = [("max.message.bytes", limit.as_str()), ("max.decompressed.message.bytes", &record.to_string())];
    let world = with_settings(82, &[1], &limits);
    assert_eq!([301, 300].map(|bytes| offset(&send(&world, of_size(bytes)))), [Err(MessageTooLarge), Ok(0)]);
    let compressed = |bytes| offset(&send(&world, dated(&[0], &"x".repeat(bytes), Compression::Gzip)));
    assert_eq!([1001, 1000].map(compressed), [Err(InvalidRecord), Ok(1)]);
}

#[test]
fn a_reply_tells_where_the_log_starts_and_what_kafka_would_find_in_a_batch() {
    let world = with_settings(83, &[2], &[]);
    world.produce(TOPIC, 0, &["a", "b"]);
    world.ok(world.client().purge_topic(TOPIC));
    assert_eq!(send(&world, of_size(1)).log_start_offset, 2);

    let changed = |at: usize, bit: u8, resealed: bool| {
        let mut batch = of_size(1).to_vec();
        batch[at] ^= bit;
        if resealed {
            seal(&mut batch, None);
        }
        offset(&send(&world, batch.into()))
    };
    let (base_offset, attributes, value) = (7, 22, 67);
    assert_eq!(changed(value, 1, false), Err(CorruptMessage));
    assert_eq!(changed(attributes, 8, true), Err(InvalidTimestamp));
    assert_eq!(changed(base_offset, 1, true), Err(InvalidRecord));
    let zstd = [dated(&[0], &"x".repeat(500), Compression::Zstd)];
    assert_eq!(offset(&send_all(&world, &mut Admin::connect(&world, 1), &zstd, 6)[0]), Err(UnsupportedCompressionType));
}

#[test]
fn a_request_of_twenty_mebibytes_is_answered_batch_by_batch_and_its_connection_goes_on() {
    let world = with_settings(84, &[1], &[]);
    let (mut admin, batches) = (Admin::connect(&world, 1), [of_size(1), of_size(20 << 20), of_size(2)]);
    for (next, version) in [(0, 8), (2, 12), (4, 13)] {
        let responses = send_all(&world, &mut admin, &batches, version);
        assert_eq!(Vec::from_iter(responses.iter().map(offset)), [Ok(next), Err(MessageTooLarge), Ok(next + 1)]);
    }
    assert_eq!(world.values(TOPIC, 0), ["x", "xx"].repeat(3));

    let responses = send_all(&world, &mut admin, &vec![of_size(6 << 20); 3], 12);
    assert_eq!(Vec::from_iter(responses.iter().map(offset)), [Ok(6), Ok(7), Err(NotLeaderOrFollower)]);
}

#[test]
fn records_without_a_key_are_named_and_a_compacted_topic_refuses_their_batch() {
    let world = with_settings(86, &[1], &[("cleanup.policy", "compact")]);
    let refused = send(&world, dated(&[1, 2], &"a".repeat(99), Compression::Lz4));
    assert_eq!(offset(&refused), Err(InvalidRecord));
    assert!(refused.record_errors.iter().map(|it| it.batch_index).eq([0, 1]));
}

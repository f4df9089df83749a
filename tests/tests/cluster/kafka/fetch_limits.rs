//! What a fetch is refused for, and how much it may take.

use corelog_tests::{batch, millis, secs};
use kafka_protocol::ResponseError as Kafka;

use super::fetcher::{Fetcher, Got, VERSION, got, values};
use super::{TOPIC, cluster, two_shards};

#[test]
fn only_a_confirmed_leader_says_that_an_offset_lies_beyond_the_end() {
    let world = cluster(1, &[2, 2, 2], |_| ());
    world.create_topic(TOPIC, 1);
    world.produce(TOPIC, 0, &["a"]);
    let leader = world.leader_of(TOPIC, 0);
    let mut fetcher = Fetcher::connect(&world, leader);
    let beyond = fetcher.request(&[(0, 2)]);
    assert_eq!(got(fetcher.call(&beyond, 11)), [(0, Got::Error(Kafka::OffsetOutOfRange))]);
    world.isolate(leader);
    assert_eq!(got(fetcher.call(&beyond, 11)), [(0, Got::Error(Kafka::NotLeaderOrFollower))]);
}

#[test]
fn a_fetch_must_know_the_leaders_epoch_or_none() {
    let world = two_shards(2);
    world.produce(TOPIC, 0, &["a"]);
    let mut fetcher = Fetcher::connect(&world, 1);
    let epoch = fetcher.epoch();
    let mut answer = |known, offset| {
        let mut request = fetcher.request(&[(0, offset)]).with_max_wait_ms(20_000);
        request.topics[0].partitions[0].current_leader_epoch = known;
        got(fetcher.call(&request, 12)).remove(0).1
    };
    assert_eq!([answer(-1, 0), answer(epoch, 0)], [values(&["a"], 1), values(&["a"], 1)]);
    let began = world.now();
    for offset in [-1, 0, 1, 2] {
        assert_eq!(answer(epoch - 1, offset), Got::Error(Kafka::FencedLeaderEpoch));
        assert_eq!(answer(epoch + 1, offset), Got::Error(Kafka::UnknownLeaderEpoch));
    }
    assert!(world.now() - began < millis(100));
}

#[test]
fn limits_are_given_out_in_order_and_only_the_first_batch_may_pass_them() {
    let (world, value) = (two_shards(3), "x".repeat(10_000));
    let mut producer = super::client::Client::connect(&world, 1);
    let batch = batch(&[&value], None);
    for partition in [0, 0, 0, 1, 1, 1] {
        producer.call(super::messages::produce(1, TOPIC, &[(partition, &batch)]));
    }
    let (mut fetcher, size) = (Fetcher::connect(&world, 1), batch.len() as i32);
    let mut counts = |offsets: [i64; 2], total, each: [i32; 2]| {
        let mut request = fetcher.request(&[(0, offsets[0]), (1, offsets[1])]).with_max_bytes(total);
        request.topics[0].partitions.iter_mut().zip(each).for_each(|(from, most)| from.partition_max_bytes = most);
        let count = |(_, got)| if let Got::Values(values, _) = got { values.len() } else { panic!("{got:?}") };
        Vec::from_iter(got(fetcher.call(&request, 12)).into_iter().map(count))
    };
    assert_eq!(counts([0, 0], i32::MAX, [100, 100]), [1, 0]);
    assert_eq!(counts([3, 0], i32::MAX, [100, 100]), [0, 1]);
    assert_eq!(counts([0, 0], i32::MAX, [2 * size, size]), [2, 1]);
    assert_eq!(counts([0, 0], i32::MAX, [2 * size - 1, size - 1]), [1, 0]);
    assert_eq!(counts([0, 0], 2 * size, [i32::MAX; 2]), [2, 0]);
    assert_eq!(counts([0, 0], 4 * size, [i32::MAX; 2]), [3, 1]);
    assert_eq!(counts([0, 0], 4 * size - 1, [i32::MAX; 2]), [3, 0]);
    assert_eq!(counts([0, 0], 0, [0, 0]), [1, 0]);
}

#[test]
fn a_fetch_waits_as_long_as_it_asks() {
    let world = two_shards(4);
    let mut fetcher = Fetcher::connect(&world, 1);
    world.leader_of(TOPIC, 0);
    fetcher.send(&fetcher.request(&[(0, 0)]).with_max_wait_ms(60_000));
    world.run_for(secs(45));
    world.produce(TOPIC, 0, &["late"]);
    assert_eq!(got(fetcher.receive()), [(0, values(&["late"], 1))]);
}

#[test]
fn a_name_that_no_topic_may_have_is_an_unknown_topic() {
    let world = two_shards(5);
    let mut fetcher = Fetcher::connect(&world, 1);
    let mut request = fetcher.request(&[(0, 0)]);
    (request.topics[0].topic.0, request.topics[0].topic_id) = ("no such".into(), Default::default());
    assert_eq!(got(fetcher.call(&request, 12)), [(0, Got::Error(Kafka::UnknownTopicOrPartition))]);
    assert_eq!(got(fetcher.call(&request, VERSION)), [(0, Got::Error(Kafka::UnknownTopicId))]);
}

#[test]
fn a_missing_partition_ends_the_wait_only_if_no_other_is_named() {
    let world = two_shards(7);
    world.run_for(secs(1));
    let mut fetcher = Fetcher::connect(&world, 1);
    for epoch in [-1, 0] {
        for (offsets, waits) in [(&[(9, 0)][..], false), (&[(9, 0), (0, 0)], true)] {
            let (request, began) = (fetcher.request(offsets).with_session_epoch(epoch), world.now());
            let answers = got(fetcher.call(&request.with_max_wait_ms(1000), VERSION));
            assert_eq!(answers[0], (9, Got::Error(Kafka::UnknownTopicOrPartition)));
            assert_eq!(world.now() - began >= secs(1), waits);
        }
    }
}

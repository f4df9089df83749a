//! Produce and InitProducerId, and requests that cannot be read.

use corelog_node::{KafkaConfig, Tls};
use corelog_protocol::batch::{ProducerStamp, restate_latest, seal};
use corelog_protocol::{ProducerId, Timestamp};
use corelog_tests::tls::{Authority, Socket};
use corelog_tests::{World, batch, millis};

use super::client::{Client, Reply, Request};
use super::code::*;
use super::messages::*;
use super::{PORT, TOPIC, cluster, two_shards};

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_their_order() {
    let world = two_shards(1);
    let mut client = Client::connect(&world, 1);
    // Large and small frames in turn, for the two shards in turn.
    let values: Vec<_> =
        (0..60).map(|number| number.to_string().repeat(if number % 3 == 0 { 20_000 } else { 1 })).collect();
    let send =
        |(number, value): (i32, &String)| client.send(produce(1, TOPIC, &[(number % 2, &batch(&[value], None))]));
    let ids: Vec<_> = (0..).zip(&values).map(send).collect();
    let end = client.send(list_offsets(TOPIC, ANY_EPOCH, LATEST));

    for (number, id) in (0..).zip(ids) {
        assert_eq!(client.receive(id).produced(), [Ok(number / 2)]);
    }
    assert_eq!(client.receive(end).listed(), Ok((-1, 30)));
    assert!(world.values(TOPIC, 1).iter().eq(values.iter().skip(1).step_by(2)));
}

#[test]
fn a_batch_without_acks_gets_no_reply_and_is_stored_though_its_client_leaves() {
    let world = two_shards(2);
    let mut client = Client::connect(&world, 1);
    client.send(produce(0, TOPIC, &[(0, &batch(&["first"], None))]));
    assert_eq!(client.call(list_offsets(TOPIC, ANY_EPOCH, LATEST)).listed(), Ok((-1, 1)));
    (0..50).for_each(|_| _ = client.send(produce(0, TOPIC, &[(0, &batch(&["more"], None))])));
    drop(client);
    world.run_for(millis(500));
    assert_eq!(world.values(TOPIC, 0).len(), 51);

    let mut client = Client::connect(&world, 1);
    client.send(produce(0, "missing", &[(0, &batch(&["lost"], None))]));
    assert!(client.time_to_close() < millis(100));
}

#[test]
fn a_batch_that_leaves_its_latest_timestamp_open_is_completed() {
    let world = two_shards(9);
    let mut client = Client::connect(&world, 1);
    let mut open = batch(&["undated"], None).to_vec();
    restate_latest(&mut open, Timestamp(-1));
    assert_eq!(client.call(produce(ALL_ACKS, TOPIC, &[(0, &open)])).produced(), [Ok(0)]);
    assert_eq!(world.values(TOPIC, 0), ["undated"]);
    assert_eq!(client.call(list_offsets(TOPIC, ANY_EPOCH, 0)).listed().map(|(_, offset)| offset), Ok(0));
}

#[test]
fn sequences_and_epochs_follow_kafkas_rules() {
    let world = two_shards(3);
    let mut client = Client::connect(&world, 1);
    let (id, epoch) = client.call(init_producer_id(None)).producer().unwrap();
    assert_eq!(epoch, 0);
    assert_ne!(client.call(init_producer_id(None)).producer().unwrap().0, id);
    let stamped =
        |epoch, sequence| batch(&["a", "b"], Some(ProducerStamp { id: ProducerId(id as u64), epoch, sequence }));
    let mut send = |partition, batch: &[u8]| client.call(produce(ALL_ACKS, TOPIC, &[(partition, batch)])).produced()[0];

    assert_eq!([0, 2, 0].map(|sequence| send(0, &stamped(0, sequence))), [Ok(0), Ok(2), Ok(0)]);
    assert_eq!(send(0, &stamped(0, 6)), Err(OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(send(0, &stamped(1, 4)), Err(OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(send(0, &stamped(1, 0)), Ok(4));
    assert_eq!(send(0, &stamped(0, 4)), Err(INVALID_PRODUCER_EPOCH));
    assert_eq!(world.values(TOPIC, 0).len(), 6);
}

#[test]
fn each_batch_of_a_request_is_stored_or_refused_by_itself() {
    let world = two_shards(4);
    let mut client = Client::connect(&world, 1);
    let good = batch(&["good"], None);
    let with_byte = |at: usize, byte| {
        let mut batch = good.to_vec();
        batch[at] = byte;
        seal(&mut batch, None);
        batch
    };
    let (old, transactional, control) = (with_byte(16, 1), with_byte(22, 0x10), with_byte(22, 0x20));
    let (two, huge) = ([&good[..], &good[..]].concat(), batch(&[&"x".repeat(8 << 20)], None));
    let cases: [(i32, &[u8], _); 9] = [
        (0, &good, Ok(0)),
        (2, &good, Err(UNKNOWN_TOPIC_OR_PARTITION)),
        (0, &old, Err(INVALID_RECORD)),
        (0, &transactional, Err(TRANSACTIONAL_ID_AUTHORIZATION_FAILED)),
        (0, &control, Err(INVALID_RECORD)),
        (0, &two, Err(INVALID_RECORD)),
        (0, &[], Err(INVALID_RECORD)),
        (0, &huge, Err(MESSAGE_TOO_LARGE)),
        (1, &good, Ok(0)),
    ];
    let request = produce(ALL_ACKS, TOPIC, &cases.map(|(partition, batch, _)| (partition, batch)));
    assert_eq!(client.call(request).produced(), cases.map(|(.., outcome)| outcome));

    assert_eq!(client.call(produce(2, TOPIC, &[(0, &good)])).produced(), [Err(INVALID_REQUIRED_ACKS)]);
    let of_topic = |request: Request| request.i16(1).i32(1000).i32(1).text(TOPIC).i32(1).i32(0).bytes(&good);
    let in_transaction = client.call(of_topic(Request::new(0, 8).text("payments"))).produced();
    assert_eq!(in_transaction, [Err(TRANSACTIONAL_ID_AUTHORIZATION_FAILED)]);
    assert_eq!(client.call(init_producer_id(Some("payments"))).producer(), Err(TRANSACTIONAL_ID_AUTHORIZATION_FAILED));
    for (version, rest) in [(0, 8), (1, 12), (2, 20)] {
        let mut reply = client.call(of_topic(Request::new(0, version)));
        assert_eq!(reply.partitions(|it| it.skip(4).i16()), [UNSUPPORTED_FOR_MESSAGE_FORMAT]);
        assert_eq!(reply.0.len(), rest);
    }
    assert_eq!(world.values(TOPIC, 0), ["good"]);
}

#[test]
fn a_follower_sends_its_client_to_the_leader() {
    let world = cluster(5, &[1, 1, 1], |_| ());
    world.create_topic(TOPIC, 1);
    let mut client = Client::connect(&world, world.leader_of(TOPIC, 0) % 3 + 1);
    assert_eq!(client.call(produce(1, TOPIC, &[(0, &batch(&["a"], None))])).produced(), [Err(NOT_LEADER_OR_FOLLOWER)]);
    assert_eq!(client.call(fetch(PATIENT, TOPIC, &[(0, 0)])).fetched(), [Err(NOT_LEADER_OR_FOLLOWER)]);
    assert_eq!(client.call(list_offsets(TOPIC, ANY_EPOCH, LATEST)).listed(), Err(NOT_LEADER_OR_FOLLOWER));
}

#[test]
fn what_cannot_be_read_closes_its_connection_after_the_replies_before_it() {
    let world = two_shards(6);
    let requests = [Request::new(999, 0), Request::new(1, 3), Request::new(3, 1).i32(i32::MAX), Request::new(3, 1)];
    for (offset, request) in (0..).zip(requests) {
        let mut client = Client::connect(&world, 1);
        let good = client.send(produce(1, TOPIC, &[(0, &batch(&["a"], None))]));
        client.send(request);
        assert_eq!(client.receive(good).produced(), [Ok(offset)]);
        assert!(client.time_to_close() < millis(100));
    }
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 4], &[0; 4]] {
        let mut client = Client::connect(&world, 1);
        client.send_bytes(bytes);
        assert!(client.time_to_close() < millis(100));
    }
    let mut client = Client::connect(&world, 1);
    client.send_bytes(&[0, 1, 0, 0, 0, 3]);
    assert!(client.time_to_close() >= world.config(1).tuning.stall_timeout);
}

#[test]
fn a_client_that_reads_no_replies_is_not_listened_to() {
    let world = two_shards(8);
    // Each refusal is ten times as long as what it refuses.
    let request = produce(1, TOPIC, &[(9, &[][..]); 2000]).frame(1);
    assert!(!Client::connect(&world, 1).offer(request.repeat(600), millis(5000)));
    let good = produce(1, TOPIC, &[(0, &batch(&["a"], None))]);
    assert_eq!(Client::connect(&world, 1).call(good).produced(), [Ok(0)]);
}

#[test]
fn a_large_batch_goes_there_and_back_under_tls() {
    let (mut world, ca) = (World::stopped(9, &[2], World::tuning()), Authority::new("ours"));
    let (config, address) = (world.config_mut(1), format!("10.0.0.1:{PORT}"));
    config.kafka = Some(KafkaConfig { listen: address.parse().unwrap(), advertise: None, create_topics: true });
    config.security.tls = Some(Tls::new(&ca.node(&["10.0.0.1"]).0, false).unwrap());
    world.start(1);
    world.run_for(millis(1000));

    let socket = world.ok(Socket::connect(&world.io(), &address, Some(ca.trusted_by(None))));
    let call = |request: Request| {
        world.ok(socket.send(&request.frame(1)));
        let mut reply = Vec::new();
        while reply.first_chunk().is_none_or(|length| reply.len() < 4 + u32::from_be_bytes(*length) as usize) {
            reply.extend(world.ok(socket.receive()));
        }
        Reply(reply.split_off(8).into())
    };
    let value = "x".repeat(300_000);
    assert!(call(metadata(Some(&[TOPIC]), true)).metadata().topics[0].1.is_ok());
    assert_eq!(call(produce(1, TOPIC, &[(0, &batch(&[&value], None))])).produced(), [Ok(0)]);
    assert!(call(fetch(AT_ONCE, TOPIC, &[(0, 0)])).fetched() == [Ok((vec![value], 1))]);
}

#[test]
fn a_client_from_the_future_is_told_which_versions_to_use() {
    let world = two_shards(7);
    let mut client = Client::connect(&world, 1);
    let mut reply = client.call(Request::new(18, 99).raw(b"anything"));
    assert_eq!(reply.i16(), UNSUPPORTED_VERSION);
    let apis = reply.list(|it| (it.i16(), it.i16(), it.i16()));
    assert!(apis.contains(&(18, 0, 4)) && apis.contains(&(0, 0, 13)), "{apis:?}");
    assert_eq!(client.call(Request::new(18, 2)).i16(), 0);
}

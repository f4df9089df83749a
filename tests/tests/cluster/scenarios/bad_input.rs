//! Bad input gets a clear error, and costs another client nothing.

use bytes::BytesMut;
use corelog_protocol::batch::{BATCH_HEADER_BYTES, seal};
use corelog_protocol::frame::{HEADER_BYTES, Header, Kind};
use corelog_protocol::messages::*;
use corelog_protocol::*;
use corelog_tests::{Wire, batch, fetch, frames, new_topic};

use super::fixture::*;
use super::traffic::{TICK, Traffic};
use super::worker::{Worker, assert_each_once, settle};

const CONNECTIONS: usize = 24;
/// Where a frame's header holds its length.
const LENGTH: std::ops::Range<usize> = 4..8;

/// The shard that a producer and a consumer of `orders` are using.
struct ShardUnderTest<'a> {
    cluster: &'a ScenarioCluster,
    node: u32,
    shard: u16,
    group: ConsensusGroupId,
}

impl ShardUnderTest<'_> {
    fn wire(&self) -> Wire {
        self.cluster.wire(self.node, self.shard)
    }

    fn ungreeted(&self) -> Wire {
        self.cluster.ok(Wire::open(&self.cluster.io(), &self.cluster.address(self.node)))
    }

    #[track_caller]
    fn assert_dismissed(&self, mut wire: Wire, bytes: &[u8], code: ErrorCode, words: &str) {
        if !bytes.is_empty() {
            self.cluster.ok(wire.send_bytes(bytes.to_vec()));
        }
        assert_refused(self.cluster.ok(wire.receive()).result, code, words);
        assert!(self.cluster.run(wire.receive()).is_err(), "the connection ends");
    }
}

/// Runs `misbehave`, while a bystander gets every record once and on time.
fn beside_a_bystander(seed: u64, misbehave: impl FnOnce(&ShardUnderTest)) {
    let cluster = ScenarioCluster::tuned(seed, 1, |tuning| {
        (tuning.handshake_timeout, tuning.stall_timeout, tuning.connections) = (secs(1), secs(2), CONNECTIONS);
    });
    let ((node, shard), group) = (cluster.home(0), cluster.placement(TOPIC, 0).group);
    let bystander = Worker::start(&cluster);
    settle(&cluster, [&bystander]);
    let traffic = Traffic::start(&cluster);
    cluster.run_for(millis(100));
    misbehave(&ShardUnderTest { cluster: &cluster, node, shard, group });
    cluster.run_for(millis(100));
    traffic.stop(&cluster);
    assert_each_once(&cluster, TOPIC, 0, [&bystander]);
    assert!(bystander.longest_gap(0) < 2 * TICK, "the bystander waited {:?}", bystander.longest_gap(0));
    assert!(cluster.values(TOPIC, 0).iter().all(|value| value == "tick"));
}

fn frame(operation: Operation, body: impl frame::Body) -> Vec<u8> {
    frames(|out| out.body(Header::new(Kind::Request, operation as u16, 77, Revision(0)), body))
}

fn frame_that_claims(length: usize) -> Vec<u8> {
    let mut bytes = frame(Operation::DescribeShard, Done {});
    bytes[LENGTH].copy_from_slice(&(length as u32).to_le_bytes());
    bytes
}

#[test]
fn a_malformed_header_ends_the_connection_and_a_malformed_body_does_not() {
    beside_a_bystander(1, |target| {
        target.assert_dismissed(target.wire(), &frame_that_claims(HEADER_BYTES - 1), ErrorCode::Malformed, "shorter");
        let (cluster, mut wire) = (target.cluster, target.wire());
        cluster.ok(wire.send_bytes(frame(Operation::CreateTopic, Done {})));
        assert_refused(cluster.ok(wire.answer_to(77)).result, ErrorCode::Malformed, "does not parse");
        cluster.ok(wire.call(DescribeShard {}));
    });
}

#[test]
fn an_oversized_frame_is_refused_by_its_header() {
    beside_a_bystander(2, |target| {
        let oversized = frame_that_claims(limits::FRAME_BYTES + 1);
        target.assert_dismissed(target.wire(), &oversized, ErrorCode::LimitExceeded, "16 MiB");
        target.assert_dismissed(target.ungreeted(), &frame_that_claims(1 << 20), ErrorCode::LimitExceeded, "limit");
    });
}

#[test]
fn half_a_frame_is_given_up_after_the_stall_timeout() {
    beside_a_bystander(3, |target| {
        let began = target.cluster.now();
        target.assert_dismissed(target.wire(), &frame_that_claims(1 << 20), ErrorCode::LimitExceeded, "unfinished");
        assert!((secs(2)..secs(5)).contains(&(target.cluster.now() - began)));
    });
}

#[test]
fn http_on_the_client_port_is_told_to_check_the_address() {
    beside_a_bystander(4, |target| {
        let request = b"GET / HTTP/1.1\r\n\r\n";
        target.assert_dismissed(target.ungreeted(), request, ErrorCode::UnsupportedVersion, "check that the address");
    });
}

#[test]
fn a_connection_must_shake_hands_first_and_in_time() {
    beside_a_bystander(5, |target| {
        let request = frame(Operation::DescribeShard, Done {});
        target.assert_dismissed(target.ungreeted(), &request, ErrorCode::Malformed, "send Hello first");
        for sent in [&[][..], &request[..10]] {
            target.assert_dismissed(target.ungreeted(), sent, ErrorCode::LimitExceeded, "handshake");
        }
    });
}

#[test]
fn a_batch_with_a_wrong_checksum_or_records_that_do_not_parse_is_refused() {
    beside_a_bystander(6, |target| {
        let mut wire = target.wire();
        let mut send =
            |bad: &BytesMut| target.cluster.ask_on(&mut wire, produce(target.group, bad.clone().freeze().into()));
        let mut bad = batch(&["bad"], None).into_mut();
        bad[BATCH_HEADER_BYTES] = 0x7e;
        assert_refused(send(&bad), ErrorCode::InvalidBatch, "checksum");
        seal(&mut bad, None);
        assert_refused(send(&bad), ErrorCode::InvalidBatch, "malformed");
    });
}

#[test]
fn a_bad_name_is_refused_with_the_rule() {
    beside_a_bystander(7, |target| {
        let (cluster, mut wire) = (target.cluster, target.wire());
        for bad in ["", "..", "a b", "a/b", "é", &"n".repeat(limits::NAME_LENGTH + 1)] {
            let name = QualifiedName { name: bad.into(), ..name(TOPIC) };
            let stream = CreateStream { write: write(1), name: bad.into() };
            let topic = CreateTopic { name: name.clone(), ..new_topic(write(2), TOPIC, 1) };
            let join = JoinConsumerGroup { topics: vec![name], ..join_request(GROUP, TOPIC, 1) };
            for request in [Request::from(stream), topic.into(), join.into()] {
                let id = cluster.ok(wire.send(request));
                assert_refused(cluster.ok(wire.answer_to(id)).result, ErrorCode::InvalidName, "A-Z a-z 0-9");
            }
        }
    });
}

#[test]
fn a_request_beyond_a_limit_is_refused_with_the_limit() {
    beside_a_bystander(8, |target| {
        let (cluster, mut wire, exceeded) = (target.cluster, target.wire(), ErrorCode::LimitExceeded);
        assert_refused(cluster.run(wire.call(new_topic(write(1), "wide", u32::MAX))), exceeded, "100");
        let hasty = JoinConsumerGroup { session_timeout_ms: 1, ..join_request(GROUP, TOPIC, 1) };
        assert_refused(cluster.run(wire.call(hasty)), exceeded, "1 s");
        let partitions = vec![Part { group: target.group, ask: () }; limits::PARTITIONS_PER_REQUEST + 1];
        assert_refused(cluster.run(wire.call(DescribePartitions { partitions })), exceeded, "10000");
        let wordy = CreateStream { write: write(2), name: "n".repeat(limits::REQUEST_CONTROL_BYTES) };
        assert_refused(cluster.run(wire.call(wordy)), exceeded, "1 MiB");
        let huge = batch(&[&"x".repeat(limits::BATCH_BYTES)], None);
        assert_refused(cluster.ask_on(&mut wire, produce(target.group, huge)), exceeded, "8 MiB");
    });
}

#[test]
fn a_connection_beyond_the_limit_is_told_so_and_one_is_taken_again_when_there_is_room() {
    beside_a_bystander(9, |target| {
        let (cluster, address) = (target.cluster, target.cluster.address(target.node));
        let connect = || cluster.run(Wire::connect(&cluster.io(), &address, Some(ShardId(target.shard))));
        let mut attempts: Vec<_> = (0..=CONNECTIONS).map(|_| connect()).collect();
        assert!(attempts[0].is_ok());
        let refusal = attempts.pop().unwrap().err().unwrap().to_string();
        assert!(refusal.contains(&format!("limit of {CONNECTIONS} connections")), "{refusal}");
        drop(attempts);
        cluster.run_for(millis(50));
        assert!(connect().is_ok());
    });
}

#[test]
fn a_consumer_that_never_reads_its_socket_holds_bounded_memory_and_is_disconnected() {
    const FETCHES: usize = 200;
    const RECORD: usize = 256 << 10;
    beside_a_bystander(10, |target| {
        let cluster = target.cluster;
        cluster.create_topic("large", 36);
        let partitions = cluster.ok(cluster.admin.describe_topic("large")).partitions;
        let near =
            partitions.iter().find(|it| (it.leader, it.shard) == (Some(target.node), Some(target.shard))).unwrap();
        let fetch = Fetch { max_wait_ms: 10_000, ..fetch(ConsensusGroupId(near.consensus_group), 0, 1) };
        let [mut late, mut never] = [target.wire(), target.wire()];
        for _ in 0..FETCHES {
            cluster.ok(late.send(fetch.clone()));
            cluster.ok(never.send(fetch.clone()));
        }
        cluster.produce("large", near.partition, &[&"x".repeat(RECORD)]);
        cluster.run_for(millis(500));

        let refusals: Vec<_> = (0..FETCHES).filter_map(|_| cluster.ok(late.receive()).result.err()).collect();
        assert!((FETCHES - refusals.len()) * RECORD <= 33 << 20, "only {} were refused", refusals.len());
        refusals.into_iter().for_each(|error| assert_refused::<()>(Err(error), ErrorCode::Overloaded, "read them"));
        cluster.run_for(secs(4));
        assert!(std::iter::from_fn(|| cluster.run(never.receive()).ok()).take(FETCHES).count() < 4);
    });
}

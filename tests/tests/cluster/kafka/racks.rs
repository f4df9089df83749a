//! Fetching from the nearest replica (KIP-392).

use std::time::Duration;

use corelog_protocol::Offset;
use corelog_protocol::messages::Trim;
use corelog_tests::{World, batch, branch_count, millis, one, produce, secs};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::FetchRequest;

use super::fetcher::{Fetcher, Got, VERSION, got, values};
use super::{TOPIC, cluster};

const TO_LEADER: Got = Got::Error(Kafka::NotLeaderOrFollower);

/// Each node has a rack of its own, and the one partition holds `a`. Also returns its leader and a follower.
fn racks(seed: u64, nodes: usize) -> (World, u32, u32) {
    let world = cluster(seed, &vec![2; nodes], World::give_racks);
    world.create_topic(TOPIC, 1);
    world.produce(TOPIC, 0, &["a"]);
    world.run_for(secs(1));
    let leader = world.leader_of(TOPIC, 0);
    let follower = world.placement(TOPIC, 0).replicas.iter().find(|node| node.0 != leader).unwrap().0;
    (world, leader, follower)
}

fn near(fetcher: &Fetcher, node: u32, offset: i64) -> FetchRequest {
    fetcher.request(&[(0, offset)]).with_rack_id(World::rack_of(node).into())
}

#[test]
fn the_leader_refers_a_consumer_to_the_follower_in_its_rack() {
    let (world, leader, follower) = racks(1, 3);
    let (mut at_leader, mut at_follower) = (Fetcher::connect(&world, leader), Fetcher::connect(&world, follower));
    let [nearby, of_leader, of_none] = [follower, leader, 9].map(|node| near(&at_leader, node, 0));
    assert_eq!(at_leader.fetch_one(&nearby), Got::Referral(follower));
    assert_eq!(at_leader.call(&nearby, 11).responses[0].partitions[0].high_watermark, 1);
    assert_eq!(at_follower.fetch_one(&nearby), values(&["a"], 1));
    for request in [of_leader, of_none, at_leader.request(&[(0, 0)])] {
        assert_eq!(at_leader.fetch_one(&request), values(&["a"], 1));
        assert_eq!(at_follower.fetch_one(&request), TO_LEADER);
    }

    world.kill(follower);
    world.run_for(secs(2));
    assert_eq!(at_leader.fetch_one(&nearby), values(&["a"], 1));
}

#[test]
fn a_follower_never_says_that_an_offset_is_out_of_range() {
    let (world, leader, follower) = racks(2, 3);
    world.ok(world.caller().ask(Trim { partitions: one(world.placement(TOPIC, 0).group, Offset(1)) }));
    world.run_for(millis(100));
    let (mut at_leader, mut at_follower) = (Fetcher::connect(&world, leader), Fetcher::connect(&world, follower));
    for offset in [-1, 0, 2] {
        let request = near(&at_leader, follower, offset);
        assert_eq!(at_follower.fetch_one(&request), TO_LEADER);
        assert_eq!(at_leader.fetch_one(&request), Got::Error(Kafka::OffsetOutOfRange));
    }
}

#[test]
fn a_follower_holds_a_record_back_until_it_knows_of_the_commit() {
    let (world, leader, follower) = racks(3, 3);
    let (mut fetcher, group) = (Fetcher::connect(&world, follower), world.placement(TOPIC, 0).group);
    let mut wire = world.wire(leader, 0);
    world.nodes().for_each(|node| world.host(node).hang_disk(true));
    world.ok(wire.send(produce(group, batch(&["b"], None))));
    world.run_for(millis(300));
    // A consumer that comes from the leader may be ahead of what the follower knows.
    for offset in [1, 2] {
        assert_eq!(fetcher.fetch_one(&near(&fetcher, follower, offset)), values(&[], 1));
    }
    fetcher.send(&near(&fetcher, follower, 1).with_max_wait_ms(5000));
    world.nodes().for_each(|node| world.host(node).hang_disk(false));
    assert_eq!(got(fetcher.receive()), [(0, values(&["b"], 2))]);
}

#[test]
fn a_follower_asks_to_hear_of_commits_at_once_only_while_it_has_a_reader() {
    for epoch in [-1, 0] {
        let (world, leader, follower) = racks(4, 3);
        world.sim().set_network_latency(Duration::from_micros(100)..=Duration::from_micros(100));
        let (mut fetcher, group) = (Fetcher::connect(&world, follower), world.placement(TOPIC, 0).group);
        let (mut wire, asked) = (world.wire(leader, 0), || branch_count("a follower awaits a commit"));
        world.ask_on(&mut wire, produce(group, batch(&["b"], None))).unwrap();
        world.run_for(millis(100));
        assert_eq!(asked(), 0);

        fetcher.send(&near(&fetcher, follower, 2).with_max_wait_ms(5000).with_session_epoch(epoch));
        world.run_for(millis(100));
        world.ask_on(&mut wire, produce(group, batch(&["c"], None))).unwrap();
        let acknowledged_at = world.now();
        assert_eq!(got(fetcher.receive()), [(0, values(&["c"], 3))]);
        assert!(world.now() - acknowledged_at < millis(1), "{:?}", world.now() - acknowledged_at);

        world.ask_on(&mut wire, produce(group, batch(&["d"], None))).unwrap();
        assert_eq!(asked(), 1);
    }
}

/// How long a consumer that waits at the follower takes to be sent back to the leader, with a session or without.
fn time_to_referral(seed: u64, nodes: usize, fault: impl Fn(&World, u32, u32)) -> Duration {
    let time = |epoch| {
        let (world, leader, follower) = racks(seed, nodes);
        let mut fetcher = Fetcher::connect(&world, follower);
        assert_eq!(fetcher.fetch_one(&near(&fetcher, follower, 0)), values(&["a"], 1));
        fetcher.send(&near(&fetcher, follower, 1).with_max_wait_ms(25_000).with_session_epoch(epoch));
        world.run_for(millis(100));
        fault(&world, leader, follower);
        let began = world.now();
        assert_eq!(got(fetcher.receive()), [(0, TO_LEADER)]);
        world.now() - began
    };
    time(-1).max(time(0))
}

#[test]
fn a_follower_that_is_cut_off_sends_its_readers_back() {
    assert!(time_to_referral(5, 3, |world, _, follower| world.isolate(follower)) < secs(2));
    let one_link = |world: &World, leader, follower| world.separate(world.host(leader), world.host(follower));
    assert!(time_to_referral(6, 3, one_link) < secs(2));
}

#[test]
fn a_follower_that_gets_no_records_sends_its_readers_back() {
    let time = time_to_referral(7, 3, |world, _, follower| {
        // Another topic fills its disk.
        world.host(follower).set_disk_capacity(world.host(follower).disk_usage());
        world.create_topic("filler", 2);
        let value = "x".repeat(500_000);
        (0..20).for_each(|round| _ = world.produce("filler", round % 2, &[&value]));
        world.produce(TOPIC, 0, &["b"]);
    });
    assert!(time < secs(6), "{time:?}");
}

#[test]
fn a_follower_that_is_being_removed_sends_its_readers_back() {
    let time = time_to_referral(8, 4, |world, _, follower| world.ok(world.client().drain_node(follower)));
    assert!(time < secs(3), "{time:?}");
}

#[test]
fn a_consumer_that_gets_nowhere_at_the_follower_is_served_by_the_leader_for_a_minute() {
    let (world, leader, follower) = racks(9, 3);
    let mut fetcher = Fetcher::connect(&world, leader);
    let [first, second] = [0, 1].map(|offset| near(&fetcher, follower, offset));
    (0..3).for_each(|_| assert_eq!(fetcher.fetch_one(&first), Got::Referral(follower)));
    assert_eq!([fetcher.fetch_one(&first), fetcher.fetch_one(&second)], [values(&["a"], 1), values(&[], 1)]);
    world.run_for(secs(61));
    assert_eq!(fetcher.fetch_one(&second), Got::Referral(follower));
}

#[test]
fn no_consumer_is_referred_to_a_node_without_a_kafka_port() {
    let (mut world, leader, follower) = racks(10, 3);
    world.config_mut(follower).kafka = None;
    world.restart(follower);
    world.run_for(secs(3));
    let mut fetcher = Fetcher::connect(&world, leader);
    assert_eq!(got(fetcher.call(&near(&fetcher, follower, 0), VERSION)), [(0, values(&["a"], 1))]);
}

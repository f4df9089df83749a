//! An offline partition is kept out of a new assignment, and is handed out when it returns.

use corelog_tests::{World, secs};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::ApiVersionsRequest;

use super::fixture::*;

/// `orders` has a partition on each of five nodes. Returns the stopped node that has partition 0, and two others.
fn with_outage(seed: u64) -> (World, u32, [u32; 2]) {
    let world = cluster(seed, &[1; 5], |_| ());
    world.create_replicated(TOPIC, 5, 1);
    let down = world.leader_of(TOPIC, 0);
    world.kill(down);
    world.run_for(secs(5));
    let leader = world.metadata_leader();
    let mut up = (1..=5).filter(|node| ![down, leader].contains(node));
    (world, down, [up.next().unwrap(), up.next().unwrap()])
}

fn java(world: &World, node: u32) -> Connection<'_> {
    let mut connection = Connection::open(world, node, GROUP);
    let name = ApiVersionsRequest::default().with_client_software_name(text("apache-kafka-java"));
    connection.call(name.with_client_software_version(text("4.4.0")), 3);
    connection
}

#[test]
fn a_classic_member_gets_it_after_a_new_connection_and_a_new_metadata_leader() {
    let (world, down, [first, second]) = with_outage(1);
    let mut member = Classic::new(Connection::open(&world, first, GROUP));
    member.take(&[TOPIC]).unwrap();
    assert_eq!((member.assigned, member.heartbeat()), (0, 0));

    let leader = world.metadata_leader();
    world.kill(leader);
    world.start(leader);
    world.run_for(secs(5));
    member.connection = Connection::open(&world, second, GROUP);
    assert_eq!(member.heartbeat(), 0);

    world.start(down);
    world.run_for(secs(5));
    assert_eq!(member.heartbeat(), Kafka::RebalanceInProgress.code());
    member.take(&[TOPIC]).unwrap();
    assert_eq!((member.assigned, member.heartbeat()), (1, 0));
}

#[test]
fn a_java_member_gets_it_with_a_later_heartbeat() {
    let (world, down, [first, second]) = with_outage(2);
    let mut member = Consumer::new(java(&world, first), "a", &[TOPIC]);
    assert_eq!(settle([&mut member]), [4]);

    member.connection = java(&world, second);
    assert_eq!(member.beat(), Err(Kafka::CoordinatorLoadInProgress.code()));
    member.report();
    assert_eq!(settle([&mut member]), [4]);

    world.start(down);
    world.run_for(secs(5));
    assert_eq!(settle([&mut member]), [5]);
    world.kill(down);
    world.run_for(secs(5));
    member.report();
    assert_eq!(settle([&mut member]), [5], "a member keeps what it holds");
}

#[test]
fn a_withheld_partition_moves_to_another_member_at_once() {
    let world = cluster(3, &[1; 3], |_| ());
    world.create_replicated(TOPIC, 6, 1);
    let up = world.metadata_leader();
    let down = up % 3 + 1;
    world.kill(down);
    world.run_for(secs(5));
    let mut members = ["a", "b", "c", "d", "e", "f"].map(|id| Consumer::new(java(&world, up), id, &[TOPIC]));
    assert_eq!(settle([&mut members[0]]), [4]);
    assert_eq!(settle(members.each_mut()).iter().sum::<usize>(), 4);
    assert_eq!(members[0].connection.describe().group_state.as_str(), "Stable");

    world.start(down);
    world.run_for(secs(5));
    assert_eq!(settle(members.each_mut()), [1; 6]);
}

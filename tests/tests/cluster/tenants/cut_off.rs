//! A node that cannot hear of revocations serves no login for long.

use corelog_client::TopicOptions;
use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, Reply, Revision};
use corelog_tests::{Wire, World, password_of, take_audit_lines};

use super::house::*;
use super::metrics::scrape;
use crate::scenarios::stage::{assert_refused, millis, produce, secs};

/// A node stops serving logins this long after it has last heard from a metadata leader with a majority.
const LEASE_SECONDS: u64 = 10;

/// Each node has the only replica of one partition of `solo`, which `ada` may use.
fn with_sole_replicas(seed: u64, shards: &[u16]) -> House {
    let house = House::new(seed, shards);
    let options = TopicOptions::default().partitions(shards.len() as u32).replicas(1);
    house.run(house.client().create_topic("solo", options)).unwrap();
    house.add_user("ada", &["produce topic:solo", "consume topic:solo", "produce topic:orders", "describe cluster"]);
    house.run_for(secs(1));
    house
}

/// Ada's connection to a node, and a produce to the partition that only this node has.
fn writer(house: &House, node: u32) -> (Wire, Produce) {
    let partition = (0..).find(|partition| house.leader_of("solo", *partition) == node).unwrap();
    let (mut wire, request) =
        (house.at_home("ada", "solo", partition), produce(house.group("solo", partition), filler(1)));
    house.ask(&mut wire, request.clone()).unwrap();
    (wire, request)
}

fn delete_ada(house: &House) {
    house.write(|write| DeleteUser { write, name: "ada".into() }).unwrap();
}

#[track_caller]
fn assert_unconfirmed<T: std::fmt::Debug>(result: Result<T, corelog_protocol::ServerError>) {
    assert_refused(result, ErrorCode::Unavailable, "cannot confirm");
}

#[test]
fn a_follower_or_a_deposed_leader_that_is_cut_off_stops_serving_a_deleted_user() {
    for step in [0, 1] {
        let house = with_sole_replicas(1, &[2, 2, 2]);
        let node = (house.metadata_leader() + step - 1) % 3 + 1;
        let ((mut wire, request), (mut reader, _)) = (writer(&house, node), writer(&house, node));
        house.run(reader.send(fetch(request.partitions[0].group, 2, 30_000))).unwrap();
        let cut_at = house.now();
        house.isolate(node);
        house.run_for(secs(3));
        delete_ada(&house);
        house.run_for(cut_at + secs(LEASE_SECONDS) - house.now());

        assert_unconfirmed(house.ask(&mut wire, request));
        assert_unconfirmed(house.next(&mut reader, secs(1)));
        let (mut newcomer, _) = house.run(Wire::connect(&house.io(), &house.address(node), None)).unwrap();
        assert_unconfirmed(house.run(newcomer.log_in("ada", &password_of("ada"))).unwrap());
    }
}

#[test]
fn a_follower_of_a_deposed_leader_stops_serving_a_deleted_user() {
    let house = with_sole_replicas(2, &[1; 5]);
    let leader = house.metadata_leader();
    let minority = [leader, leader % 5 + 1];
    let (mut wire, request) = writer(&house, minority[1]);
    for other in house.nodes().filter(|node| !minority.contains(node)) {
        minority.iter().for_each(|node| house.separate(house.host(*node), house.host(other)));
    }
    house.run_for(secs(LEASE_SECONDS));
    delete_ada(&house);
    assert_unconfirmed(house.ask(&mut wire, request));
}

#[test]
fn a_frozen_node_does_not_serve_what_a_deleted_user_sent_meanwhile() {
    let house = with_sole_replicas(3, &[2, 2, 2]);
    let node = house.metadata_leader() % 3 + 1;
    let (mut wire, request) = writer(&house, node);
    house.host(node).pause();
    house.run_for(secs(LEASE_SECONDS));
    delete_ada(&house);
    house.run(wire.send(request)).unwrap();
    house.run_for(secs(1));
    house.host(node).resume();
    assert!(!matches!(house.next(&mut wire, secs(5)), Ok(Reply::Produce(outcomes)) if outcomes.partitions[0].is_ok()));
}

#[test]
fn a_node_that_has_lost_only_its_link_to_the_metadata_leader_hands_its_partitions_over() {
    let house = with_sole_replicas(4, &[2, 2, 2]);
    let leader = house.metadata_leader();
    let partition = (0..2).find(|partition| house.leader_of("orders", *partition) != leader).unwrap();
    let (node, group) = (house.leader_of("orders", partition), house.group("orders", partition));
    let mut wire = house.at_home("ada", "orders", partition);
    house.separate(house.host(node), house.host(leader));
    house.run_for(secs(LEASE_SECONDS - 2));

    assert_refused(house.ask(&mut wire, produce(group, filler(1))), ErrorCode::NotLeader, "");
    house.run_for(secs(5));
    house.produce("orders", partition, &["paid"]);
}

#[test]
fn an_election_interrupts_nobody_and_service_returns_with_the_majority() {
    let house = with_sole_replicas(5, &[1, 1, 1]);
    let leader = house.metadata_leader();
    let [node, third] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    let (token, (mut wire, request)) = (house.add_token("root", "scrape", secs(3600)), writer(&house, node));
    house.cut_power(leader);
    for _ in 0..150 {
        house.ask(&mut wire, request.clone()).unwrap();
        house.run_for(millis(100));
    }
    assert!(scrape(&house, node, &token).contains("solo"));

    house.cut_power(third);
    house.run_for(secs(LEASE_SECONDS));
    assert_unconfirmed(house.ask(&mut wire, request.clone()));
    let page = scrape(&house, node, &token);
    assert!(page.contains("\ncorelog_metadata_has_leader 0") && !page.contains("solo"), "{page}");
    assert_eq!(house.call(&mut wire, MeasureShard { rows: 10 }).unwrap().topics, []);

    house.start(third);
    house.wait_until_ready();
    house.ask(&mut wire, request).unwrap();
}

#[test]
fn a_cluster_without_logins_serves_on_without_a_metadata_majority() {
    let world = World::three_nodes(6);
    world.run(world.client().create_topic("solo", TopicOptions::default().partitions(1).replicas(1))).unwrap();
    let (node, group) = (world.leader_of("solo", 0), world.placement("solo", 0).group);
    let mut wire = world.wire(node, 0);
    world.isolate(node);
    world.run_for(secs(3 * LEASE_SECONDS));
    world.run(wire.call(produce(group, filler(1)))).unwrap().partitions.remove(0).unwrap();
}

#[test]
fn an_idle_cluster_keeps_its_logins_and_writes_nothing() {
    let house = with_sole_replicas(7, &[1, 2, 1]);
    let (mut wire, request) = writer(&house, 2);
    house.run_for(secs(LEASE_SECONDS));
    let writes = house.sim().stats().disk_writes;
    house.run_for(secs(3 * LEASE_SECONDS));
    assert_eq!(house.sim().stats().disk_writes, writes);
    house.ask(&mut wire, request).unwrap();
}

#[test]
fn a_cut_off_node_neither_calls_nor_logs_a_newer_secret_wrong() {
    let house = House::new(8, &[1, 1, 1]);
    let node = house.metadata_leader() % 3 + 1;
    let (mut by_password, mut by_token) = (house.stranger(node, 0), house.stranger(node, 0));
    house.isolate(node);
    house.add_user("bob", &[]);
    let token = house.add_token("bob", "ci", secs(60));
    take_audit_lines();

    let refusals = [
        house.run(by_password.log_in("bob", &password_of("bob"))).unwrap(),
        house.run(by_token.show_token(&token)).unwrap().map(drop),
    ];
    refusals.into_iter().for_each(|refusal| assert_refused(refusal, ErrorCode::Unavailable, "not yet caught up"));
    let lines = take_audit_lines();
    assert!(lines.len() == 2 && lines.iter().all(|line| !line.contains("wrong")), "{lines:#?}");
}

#[test]
fn a_user_cannot_move_anothers_partition_by_claiming_a_high_revision() {
    let house = House::new(9, &[1, 1, 1]);
    house.add_user("mallory", &[]);
    let leader = house.metadata_leader();
    let partition = (0..2).find(|partition| house.leader_of("wages", *partition) != leader).unwrap();
    let (node, group) = (house.leader_of("wages", partition), house.group("wages", partition));
    let (mut wire, mut root) = (house.at_home("mallory", "wages", partition), house.wire(node, 0));
    house.separate(house.host(node), house.host(leader));
    house.run_for(secs(2));

    wire.seen = Revision(u64::MAX);
    house.ask(&mut wire, fetch(group, 0, 0)).unwrap_err();
    house.run_for(millis(300));
    house.ask(&mut root, produce(group, filler(1))).unwrap();
}

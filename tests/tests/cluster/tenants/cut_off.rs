//! A node that cannot hear of revocations serves no login for long.

use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, Reply, Revision};
use corelog_tests::{Wire, World, assert_refused, fetch, millis, password_of, produce, secs, take_audit_lines};

use super::fixture::*;
use super::metrics::scrape;

/// A node stops serving logins this long after it has last heard from a metadata leader with a majority.
const LEASE_SECONDS: u64 = 10;

/// Each node has the only replica of one partition of `solo`, which `ada` may use.
fn with_sole_replicas(seed: u64, shards: &[u16]) -> World {
    let world = with_topics(seed, shards);
    world.create_replicated("solo", shards.len() as u32, 1);
    world.add_user("ada", &["produce topic:solo", "consume topic:solo", "produce topic:orders", "describe cluster"]);
    world.run_for(secs(1));
    world
}

/// Ada's connection to a node, and a produce to the partition that only this node has.
fn writer(world: &World, node: u32) -> (Wire, Produce) {
    let partition = (0..).find(|partition| world.leader_of("solo", *partition) == node).unwrap();
    let (mut wire, request) =
        (at_leader(world, "ada", "solo", partition), produce(world.placement("solo", partition).group, filler(1)));
    world.ask_on(&mut wire, request.clone()).unwrap();
    (wire, request)
}

fn delete_ada(world: &World) {
    world.write(|write| DeleteUser { write, name: "ada".into() }).unwrap();
}

#[track_caller]
fn assert_unconfirmed<T: std::fmt::Debug>(result: Result<T, corelog_protocol::ServerError>) {
    assert_refused(result, ErrorCode::Unavailable, "cannot confirm");
}

#[test]
fn a_follower_or_a_deposed_leader_that_is_cut_off_stops_serving_a_deleted_user() {
    for step in [0, 1] {
        let world = with_sole_replicas(1, &[2, 2, 2]);
        let node = (world.metadata_leader() + step - 1) % 3 + 1;
        let ((mut wire, request), (mut reader, _)) = (writer(&world, node), writer(&world, node));
        world.ok(reader.send(long_poll(request.partitions[0].group, 2, 30_000)));
        let cut_at = world.now();
        world.isolate(node);
        world.run_for(secs(3));
        delete_ada(&world);
        world.run_for(cut_at + secs(LEASE_SECONDS) - world.now());

        assert_unconfirmed(world.ask_on(&mut wire, request));
        assert_unconfirmed(next(&world, &mut reader, secs(1)));
        let (mut newcomer, _) = world.ok(Wire::connect(&world.io(), &world.address(node), None));
        assert_unconfirmed(world.ok(newcomer.log_in("ada", &password_of("ada"))));
    }
}

#[test]
fn a_follower_of_a_deposed_leader_stops_serving_a_deleted_user() {
    let world = with_sole_replicas(2, &[1; 5]);
    let leader = world.metadata_leader();
    let minority = [leader, leader % 5 + 1];
    let (mut wire, request) = writer(&world, minority[1]);
    for other in world.nodes().filter(|node| !minority.contains(node)) {
        minority.iter().for_each(|node| world.separate(world.host(*node), world.host(other)));
    }
    world.run_for(secs(LEASE_SECONDS));
    delete_ada(&world);
    assert_unconfirmed(world.ask_on(&mut wire, request));
}

#[test]
fn a_frozen_node_does_not_serve_what_a_deleted_user_sent_meanwhile() {
    let world = with_sole_replicas(3, &[2, 2, 2]);
    let node = world.metadata_leader() % 3 + 1;
    let (mut wire, request) = writer(&world, node);
    world.host(node).pause();
    world.run_for(secs(LEASE_SECONDS));
    delete_ada(&world);
    world.ok(wire.send(request));
    world.run_for(secs(1));
    world.host(node).resume();
    let answer = next(&world, &mut wire, secs(5));
    assert!(!matches!(answer, Ok(Reply::Produce(outcomes)) if outcomes.partitions[0].is_ok()));
}

#[test]
fn a_node_that_has_lost_only_its_link_to_the_metadata_leader_hands_its_partitions_over() {
    let world = with_sole_replicas(4, &[2, 2, 2]);
    let leader = world.metadata_leader();
    let partition = (0..2).find(|partition| world.leader_of("orders", *partition) != leader).unwrap();
    let (node, group) = (world.leader_of("orders", partition), world.placement("orders", partition).group);
    let mut wire = at_leader(&world, "ada", "orders", partition);
    world.separate(world.host(node), world.host(leader));
    world.run_for(secs(LEASE_SECONDS - 2));

    assert_refused(world.ask_on(&mut wire, produce(group, filler(1))), ErrorCode::NotLeader, "");
    world.run_for(secs(5));
    world.produce("orders", partition, &["paid"]);
}

#[test]
fn an_election_interrupts_nobody_and_service_returns_with_the_majority() {
    let world = with_sole_replicas(5, &[1, 1, 1]);
    let leader = world.metadata_leader();
    let [node, third] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    let (token, (mut wire, request)) = (world.add_token("root", "scrape", secs(3600)), writer(&world, node));
    world.cut_power(leader);
    for _ in 0..150 {
        world.ask_on(&mut wire, request.clone()).unwrap();
        world.run_for(millis(100));
    }
    assert!(scrape(&world, node, &token).contains("solo"));

    world.cut_power(third);
    world.run_for(secs(LEASE_SECONDS));
    assert_unconfirmed(world.ask_on(&mut wire, request.clone()));
    let page = scrape(&world, node, &token);
    assert!(page.contains("\ncorelog_metadata_has_leader 0") && !page.contains("solo"), "{page}");
    assert_eq!(world.ok(wire.call(MeasureShard { rows: 10 })).topics, []);

    world.start_and_wait(third);
    world.ask_on(&mut wire, request).unwrap();
}

#[test]
fn a_cluster_without_logins_serves_on_without_a_metadata_majority() {
    let world = World::three_nodes(6);
    world.create_replicated("solo", 1, 1);
    let (node, group) = (world.leader_of("solo", 0), world.placement("solo", 0).group);
    let mut wire = world.wire(node, 0);
    world.isolate(node);
    world.run_for(secs(3 * LEASE_SECONDS));
    world.ok(wire.call(produce(group, filler(1)))).partitions.remove(0).unwrap();
}

#[test]
fn an_idle_cluster_keeps_its_logins_and_writes_nothing() {
    let world = with_sole_replicas(7, &[1, 2, 1]);
    let (mut wire, request) = writer(&world, 2);
    world.run_for(secs(LEASE_SECONDS));
    world.assert_idle_for(secs(3 * LEASE_SECONDS));
    world.ask_on(&mut wire, request).unwrap();
}

#[test]
fn a_cut_off_node_neither_calls_nor_logs_a_newer_secret_wrong() {
    let world = with_topics(8, &[1, 1, 1]);
    let node = world.metadata_leader() % 3 + 1;
    let (mut by_password, mut by_token) = (world.stranger(node, 0), world.stranger(node, 0));
    world.isolate(node);
    world.add_user("bob", &[]);
    let token = world.add_token("bob", "ci", secs(60));
    take_audit_lines();

    let refusals =
        [world.ok(by_password.log_in("bob", &password_of("bob"))), world.ok(by_token.show_token(&token)).map(drop)];
    refusals.into_iter().for_each(|refusal| assert_refused(refusal, ErrorCode::Unavailable, "not yet caught up"));
    let lines = take_audit_lines();
    assert!(lines.len() == 2 && lines.iter().all(|line| !line.contains("wrong")), "{lines:#?}");
}

#[test]
fn a_user_cannot_move_anothers_partition_by_claiming_a_high_revision() {
    let world = with_topics(9, &[1, 1, 1]);
    world.add_user("mallory", &[]);
    let leader = world.metadata_leader();
    let partition = (0..2).find(|partition| world.leader_of("wages", *partition) != leader).unwrap();
    let (node, group) = (world.leader_of("wages", partition), world.placement("wages", partition).group);
    let (mut wire, mut root) = (at_leader(&world, "mallory", "wages", partition), world.wire(node, 0));
    world.separate(world.host(node), world.host(leader));
    world.run_for(secs(2));

    wire.seen = Revision(u64::MAX);
    world.ask_on(&mut wire, fetch(group, 0, 8 << 20)).unwrap_err();
    world.run_for(millis(300));
    world.ask_on(&mut root, produce(group, filler(1))).unwrap();
}

//! A node that cannot hear of revocations serves no login for long.

use corelog_client::TopicOptions;
use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, Reply, Revision};
use corelog_tests::{Wire, World, password_of, take_audit_lines};

use super::fixture::*;
use super::metrics::scrape;
use crate::scenarios::fixture::{assert_refused, millis, produce, secs};

/// A node stops serving logins this long after it has last heard from a metadata leader with a majority.
const LEASE_SECONDS: u64 = 10;

/// Each node has the only replica of one partition of `solo`, which `ada` may use.
fn with_sole_replicas(seed: u64, shards: &[u16]) -> TenantCluster {
    let cluster = TenantCluster::new(seed, shards);
    let options = TopicOptions::default().partitions(shards.len() as u32).replicas(1);
    cluster.run(cluster.client().create_topic("solo", options)).unwrap();
    cluster.add_user("ada", &["produce topic:solo", "consume topic:solo", "produce topic:orders", "describe cluster"]);
    cluster.run_for(secs(1));
    cluster
}

/// Ada's connection to a node, and a produce to the partition that only this node has.
fn writer(cluster: &TenantCluster, node: u32) -> (Wire, Produce) {
    let partition = (0..).find(|partition| cluster.leader_of("solo", *partition) == node).unwrap();
    let (mut wire, request) =
        (cluster.at_home("ada", "solo", partition), produce(cluster.group("solo", partition), filler(1)));
    cluster.ask(&mut wire, request.clone()).unwrap();
    (wire, request)
}

fn delete_ada(cluster: &TenantCluster) {
    cluster.write(|write| DeleteUser { write, name: "ada".into() }).unwrap();
}

#[track_caller]
fn assert_unconfirmed<T: std::fmt::Debug>(result: Result<T, corelog_protocol::ServerError>) {
    assert_refused(result, ErrorCode::Unavailable, "cannot confirm");
}

#[test]
fn a_follower_or_a_deposed_leader_that_is_cut_off_stops_serving_a_deleted_user() {
    for step in [0, 1] {
        let cluster = with_sole_replicas(1, &[2, 2, 2]);
        let node = (cluster.metadata_leader() + step - 1) % 3 + 1;
        let ((mut wire, request), (mut reader, _)) = (writer(&cluster, node), writer(&cluster, node));
        cluster.run(reader.send(fetch(request.partitions[0].group, 2, 30_000))).unwrap();
        let cut_at = cluster.now();
        cluster.isolate(node);
        cluster.run_for(secs(3));
        delete_ada(&cluster);
        cluster.run_for(cut_at + secs(LEASE_SECONDS) - cluster.now());

        assert_unconfirmed(cluster.ask(&mut wire, request));
        assert_unconfirmed(cluster.next(&mut reader, secs(1)));
        let (mut newcomer, _) = cluster.run(Wire::connect(&cluster.io(), &cluster.address(node), None)).unwrap();
        assert_unconfirmed(cluster.run(newcomer.log_in("ada", &password_of("ada"))).unwrap());
    }
}

#[test]
fn a_follower_of_a_deposed_leader_stops_serving_a_deleted_user() {
    let cluster = with_sole_replicas(2, &[1; 5]);
    let leader = cluster.metadata_leader();
    let minority = [leader, leader % 5 + 1];
    let (mut wire, request) = writer(&cluster, minority[1]);
    for other in cluster.nodes().filter(|node| !minority.contains(node)) {
        minority.iter().for_each(|node| cluster.separate(cluster.host(*node), cluster.host(other)));
    }
    cluster.run_for(secs(LEASE_SECONDS));
    delete_ada(&cluster);
    assert_unconfirmed(cluster.ask(&mut wire, request));
}

#[test]
fn a_frozen_node_does_not_serve_what_a_deleted_user_sent_meanwhile() {
    let cluster = with_sole_replicas(3, &[2, 2, 2]);
    let node = cluster.metadata_leader() % 3 + 1;
    let (mut wire, request) = writer(&cluster, node);
    cluster.host(node).pause();
    cluster.run_for(secs(LEASE_SECONDS));
    delete_ada(&cluster);
    cluster.run(wire.send(request)).unwrap();
    cluster.run_for(secs(1));
    cluster.host(node).resume();
    assert!(
        !matches!(cluster.next(&mut wire, secs(5)), Ok(Reply::Produce(outcomes)) if outcomes.partitions[0].is_ok())
    );
}

#[test]
fn a_node_that_has_lost_only_its_link_to_the_metadata_leader_hands_its_partitions_over() {
    let cluster = with_sole_replicas(4, &[2, 2, 2]);
    let leader = cluster.metadata_leader();
    let partition = (0..2).find(|partition| cluster.leader_of("orders", *partition) != leader).unwrap();
    let (node, group) = (cluster.leader_of("orders", partition), cluster.group("orders", partition));
    let mut wire = cluster.at_home("ada", "orders", partition);
    cluster.separate(cluster.host(node), cluster.host(leader));
    cluster.run_for(secs(LEASE_SECONDS - 2));

    assert_refused(cluster.ask(&mut wire, produce(group, filler(1))), ErrorCode::NotLeader, "");
    cluster.run_for(secs(5));
    cluster.produce("orders", partition, &["paid"]);
}

#[test]
fn an_election_interrupts_nobody_and_service_returns_with_the_majority() {
    let cluster = with_sole_replicas(5, &[1, 1, 1]);
    let leader = cluster.metadata_leader();
    let [node, third] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    let (token, (mut wire, request)) = (cluster.add_token("root", "scrape", secs(3600)), writer(&cluster, node));
    cluster.cut_power(leader);
    for _ in 0..150 {
        cluster.ask(&mut wire, request.clone()).unwrap();
        cluster.run_for(millis(100));
    }
    assert!(scrape(&cluster, node, &token).contains("solo"));

    cluster.cut_power(third);
    cluster.run_for(secs(LEASE_SECONDS));
    assert_unconfirmed(cluster.ask(&mut wire, request.clone()));
    let page = scrape(&cluster, node, &token);
    assert!(page.contains("\ncorelog_metadata_has_leader 0") && !page.contains("solo"), "{page}");
    assert_eq!(cluster.call(&mut wire, MeasureShard { rows: 10 }).unwrap().topics, []);

    cluster.start(third);
    cluster.wait_until_ready();
    cluster.ask(&mut wire, request).unwrap();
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
    let cluster = with_sole_replicas(7, &[1, 2, 1]);
    let (mut wire, request) = writer(&cluster, 2);
    cluster.run_for(secs(LEASE_SECONDS));
    let writes = cluster.sim().stats().disk_writes;
    cluster.run_for(secs(3 * LEASE_SECONDS));
    assert_eq!(cluster.sim().stats().disk_writes, writes);
    cluster.ask(&mut wire, request).unwrap();
}

#[test]
fn a_cut_off_node_neither_calls_nor_logs_a_newer_secret_wrong() {
    let cluster = TenantCluster::new(8, &[1, 1, 1]);
    let node = cluster.metadata_leader() % 3 + 1;
    let (mut by_password, mut by_token) = (cluster.stranger(node, 0), cluster.stranger(node, 0));
    cluster.isolate(node);
    cluster.add_user("bob", &[]);
    let token = cluster.add_token("bob", "ci", secs(60));
    take_audit_lines();

    let refusals = [
        cluster.run(by_password.log_in("bob", &password_of("bob"))).unwrap(),
        cluster.run(by_token.show_token(&token)).unwrap().map(drop),
    ];
    refusals.into_iter().for_each(|refusal| assert_refused(refusal, ErrorCode::Unavailable, "not yet caught up"));
    let lines = take_audit_lines();
    assert!(lines.len() == 2 && lines.iter().all(|line| !line.contains("wrong")), "{lines:#?}");
}

#[test]
fn a_user_cannot_move_anothers_partition_by_claiming_a_high_revision() {
    let cluster = TenantCluster::new(9, &[1, 1, 1]);
    cluster.add_user("mallory", &[]);
    let leader = cluster.metadata_leader();
    let partition = (0..2).find(|partition| cluster.leader_of("wages", *partition) != leader).unwrap();
    let (node, group) = (cluster.leader_of("wages", partition), cluster.group("wages", partition));
    let (mut wire, mut root) = (cluster.at_home("mallory", "wages", partition), cluster.wire(node, 0));
    cluster.separate(cluster.host(node), cluster.host(leader));
    cluster.run_for(secs(2));

    wire.seen = Revision(u64::MAX);
    cluster.ask(&mut wire, fetch(group, 0, 0)).unwrap_err();
    cluster.run_for(millis(300));
    cluster.ask(&mut root, produce(group, filler(1))).unwrap();
}

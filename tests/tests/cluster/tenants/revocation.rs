//! What is taken away is gone within a second, also for those who are connected or waiting.

use corelog_protocol::credentials::{MIN_ITERATIONS, Verifier};
use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, Reply, Revision, Secret};
use corelog_tests::{Wire, privileges, sleep};

use super::fixture::*;
use crate::scenarios::fixture::{assert_refused, millis, name, secs};

const SHARDS: [u16; 3] = [2, 2, 2];

/// One connection to each shard of the cluster.
fn everywhere(connect: impl Fn(u32, u16) -> Wire) -> Vec<Wire> {
    (1..=3).flat_map(|node| [0, 1].map(|shard| connect(node, shard))).collect()
}

fn with_token(cluster: &TenantCluster, token: &Secret) -> Vec<Wire> {
    everywhere(|node, shard| {
        let mut wire = cluster.stranger(node, shard);
        cluster.run(wire.show_token(token)).unwrap().unwrap();
        wire
    })
}

#[track_caller]
fn assert_ended(cluster: &TenantCluster, wires: Vec<Wire>, code: ErrorCode, words: &str) {
    let deadline = cluster.now() + secs(1);
    for mut wire in wires {
        assert_refused(cluster.next(&mut wire, deadline - cluster.now()), code, words);
        assert!(cluster.run(wire.receive()).is_err(), "the connection stays open");
    }
}

#[track_caller]
fn assert_served(cluster: &TenantCluster, wires: &mut [Wire]) {
    wires.iter_mut().for_each(|wire| _ = cluster.call(wire, DescribeCluster {}).unwrap());
}

#[test]
fn a_waiting_fetch_is_refused_when_its_permission_goes_and_others_wait_on() {
    let cluster = TenantCluster::new(1, &SHARDS);
    cluster.add_user("ada", &["consume topic:orders", "consume topic:wages"]);
    let (node, shard) = cluster.home("orders", 0);
    let orders = fetch(cluster.group("orders", 0), 0, 30_000);
    // One of them waits at another shard than its connection's.
    let mut barred = [shard, 1 - shard].map(|shard| cluster.wire_as("ada", node, shard));
    barred.iter_mut().for_each(|wire| _ = cluster.run(wire.send(orders.clone())).unwrap());
    let mut allowed = cluster.at_home("ada", "wages", 0);
    cluster.run(allowed.send(fetch(cluster.group("wages", 0), 0, 30_000))).unwrap();
    cluster.run_for(secs(1));

    cluster.revoke("ada", &["consume topic:orders"]);
    for wire in &mut barred {
        let Ok(Reply::Fetch(mut outcomes)) = cluster.next(wire, millis(500)) else {
            panic!("it is not a fetch's reply")
        };
        assert_refused(outcomes.partitions.remove(0), ErrorCode::Denied, "user `ada` lacks");
    }
    cluster.produce("wages", 0, &["due"]);
    let Ok(Reply::Fetch(outcomes)) = cluster.next(&mut allowed, secs(1)) else { panic!("it is not a fetch's reply") };
    assert_eq!(outcomes.partitions[0].as_ref().unwrap().batches.len(), 1);
}

#[test]
fn a_heartbeat_that_waits_at_another_node_is_refused_once_when_its_permission_goes() {
    let cluster = TenantCluster::new(2, &SHARDS);
    cluster.add_user("ada", &["consume topic:orders", "consume group:billing"]);
    let mut wire = cluster.wire_as("ada", cluster.metadata_leader() % 3 + 1, 1);
    let session = cluster.call(&mut wire, join(1)).unwrap();
    cluster.call(&mut wire, SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 }).unwrap();
    let known = wire.seen;
    cluster.run(wire.send(SyncConsumerGroup { session, known, max_wait_ms: 5000 })).unwrap();
    cluster.run_for(secs(1));

    cluster.revoke("ada", &["consume group:billing"]);
    assert_refused(cluster.next(&mut wire, secs(1)), ErrorCode::Denied, "user `ada` lacks");
    assert!(cluster.run_within(secs(10), wire.receive()).is_none(), "the coordinator's own answer has come too");
}

#[test]
fn deleting_a_token_ends_its_connections_alone_and_deleting_the_user_ends_the_rest() {
    let cluster = TenantCluster::new(3, &SHARDS);
    cluster.add_user("ada", &[]);
    let [first, second] = ["first", "second"].map(|name| cluster.add_token("ada", name, secs(3600)));
    let (by_first, mut others) = (with_token(&cluster, &first), with_token(&cluster, &second));
    others.extend(everywhere(|node, shard| cluster.wire_as("ada", node, shard)));

    cluster.write(|write| DeleteToken { write, user: Some("ada".into()), name: "first".into() }).unwrap();
    assert_ended(&cluster, by_first, ErrorCode::LoginRevoked, "token of user `ada` has been deleted");
    assert_served(&cluster, &mut others);

    cluster.write(|write| DeleteUser { write, name: "ada".into() }).unwrap();
    assert_ended(&cluster, others, ErrorCode::LoginRevoked, "has been deleted");
}

#[test]
fn an_expiring_token_ends_its_connections_when_its_time_comes() {
    let cluster = TenantCluster::new(4, &SHARDS);
    cluster.add_user("ada", &[]);
    let expires = cluster.now() + secs(20);
    let mut wires = with_token(&cluster, &cluster.add_token("ada", "short", secs(20)));
    cluster.run_for(expires - millis(300) - cluster.now());
    assert_served(&cluster, &mut wires);
    cluster.run_for(expires - cluster.now());
    assert_ended(&cluster, wires, ErrorCode::TokenExpired, "has expired");
}

#[test]
fn locking_a_user_ends_its_connections() {
    let cluster = TenantCluster::new(5, &[2]);
    cluster.add_user("ada", &[]);
    let wire = cluster.wire_as("ada", 1, 1);
    cluster.write(|write| AlterUser { locked: Some(true), ..unaltered(write, "ada") }).unwrap();
    assert_ended(&cluster, vec![wire], ErrorCode::LoginRevoked, "is locked");
}

#[test]
fn whoever_changes_its_own_password_hears_so_before_its_connection_ends() {
    let cluster = TenantCluster::new(6, &SHARDS);
    let password = Verifier::new(&Secret::new("another password"), MIN_ITERATIONS).unwrap();
    for (node, shard) in (1..=3).flat_map(|node| [(node, 0), (node, 1)]) {
        let user = format!("user-{node}-{shard}");
        cluster.add_user(&user, &[]);
        let mut wire = cluster.wire_as(&user, node, shard);
        cluster
            .call(&mut wire, SetPassword { write: cluster.write_id(), user: None, password: password.clone() })
            .unwrap();
        assert_ended(&cluster, vec![wire], ErrorCode::LoginRevoked, "has been changed");
    }
}

/// One node whose writes take long enough for others to arrive behind them, and a connection of its manager `ada`.
fn slow_house(seed: u64) -> (TenantCluster, Wire) {
    let cluster = TenantCluster::new(seed, &[1]);
    cluster.add_user("ada", &["manage cluster"]);
    let wire = cluster.wire_as("ada", 1, 0);
    cluster.sim().set_disk_latency(millis(20)..=millis(20));
    (cluster, wire)
}

#[test]
fn a_manager_cannot_undo_its_revocation_with_a_grant_that_is_under_way() {
    let (cluster, mut wire) = slow_house(7);
    let grant =
        |_| GrantAccess { write: cluster.write_id(), user: "ada".into(), privileges: privileges(&["manage cluster"]) };
    let (grants, io): (Vec<_>, _) = ((0..200).map(grant).collect(), cluster.io());
    let granting = cluster.spawn(async move {
        for grant in grants {
            wire.send(grant).await.unwrap();
            sleep(&io, millis(5)).await;
        }
        wire
    });
    cluster.run_for(millis(100));
    cluster.revoke("ada", &["manage cluster"]);

    let mut wire = cluster.join(granting);
    let create = CreateStream { write: cluster.write_id(), name: "hers".into() };
    assert_refused(cluster.call(&mut wire, create), ErrorCode::Denied, "user `ada` lacks");
}

#[test]
fn writes_that_wait_for_their_turn_are_refused_when_their_permission_goes() {
    let (cluster, mut wire) = slow_house(8);
    for number in 0..50 {
        let (write, name) = (cluster.write_id(), name(&format!("topic-{number}")));
        let create = CreateTopic { write, name, partitions: 1, replicas: None, retention: Retention::default() };
        cluster.run(wire.send(create)).unwrap();
    }
    cluster.revoke("ada", &["manage cluster"]);

    let mut answers: Vec<_> = (0..50).map(|_| cluster.next(&mut wire, secs(5))).collect();
    assert_refused(answers.pop().unwrap(), ErrorCode::Denied, "user `ada` lacks");
    assert!((1..10).contains(&answers.iter().flatten().count()));
}

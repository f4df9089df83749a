//! What is taken away is gone within a second, also for those who are connected or waiting.

use corelog_protocol::credentials::{MIN_ITERATIONS, Verifier};
use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, Reply, Revision, Secret};
use corelog_tests::{Wire, World, assert_refused, join_request, millis, new_topic, privileges, secs, sleep, unaltered};

use super::fixture::*;

const SHARDS: [u16; 3] = [2, 2, 2];

/// One connection to each shard of the cluster.
fn everywhere(connect: impl Fn(u32, u16) -> Wire) -> Vec<Wire> {
    (1..=3).flat_map(|node| [0, 1].map(|shard| connect(node, shard))).collect()
}

fn with_token(world: &World, token: &Secret) -> Vec<Wire> {
    everywhere(|node, shard| {
        let mut wire = world.stranger(node, shard);
        world.ok(wire.show_token(token)).unwrap();
        wire
    })
}

#[track_caller]
fn assert_ended(world: &World, wires: Vec<Wire>, code: ErrorCode, words: &str) {
    let deadline = world.now() + secs(1);
    for mut wire in wires {
        assert_refused(next(world, &mut wire, deadline - world.now()), code, words);
        assert!(world.run(wire.receive()).is_err(), "the connection stays open");
    }
}

#[track_caller]
fn assert_served(world: &World, wires: &mut [Wire]) {
    wires.iter_mut().for_each(|wire| _ = world.ok(wire.call(DescribeCluster {})));
}

#[test]
fn a_waiting_fetch_is_refused_when_its_permission_goes_and_others_wait_on() {
    let world = with_topics(1, &SHARDS);
    world.add_user("ada", &["consume topic:orders", "consume topic:wages"]);
    let (node, shard) = world.leading_shard("orders", 0);
    let orders = long_poll(world.placement("orders", 0).group, 0, 30_000);
    // One of them waits at another shard than its connection's.
    let mut barred = [shard, 1 - shard].map(|shard| world.wire_as("ada", node, shard));
    barred.iter_mut().for_each(|wire| _ = world.ok(wire.send(orders.clone())));
    let mut allowed = at_leader(&world, "ada", "wages", 0);
    world.ok(allowed.send(long_poll(world.placement("wages", 0).group, 0, 30_000)));
    world.run_for(secs(1));

    world.revoke("ada", &["consume topic:orders"]);
    for wire in &mut barred {
        let Ok(Reply::Fetch(mut outcomes)) = next(&world, wire, millis(500)) else { panic!("no outcomes") };
        assert_refused(outcomes.partitions.remove(0), ErrorCode::Denied, "user `ada` lacks");
    }
    world.produce("wages", 0, &["due"]);
    let Ok(Reply::Fetch(outcomes)) = next(&world, &mut allowed, secs(1)) else { panic!("no outcomes") };
    assert_eq!(outcomes.partitions[0].as_ref().unwrap().batches.len(), 1);
}

#[test]
fn a_heartbeat_that_waits_at_another_node_is_refused_once_when_its_permission_goes() {
    let world = with_topics(2, &SHARDS);
    world.add_user("ada", &["consume topic:orders", "consume group:billing"]);
    let mut wire = world.wire_as("ada", world.metadata_leader() % 3 + 1, 1);
    let session = world.ok(wire.call(join_request("billing", "orders", 1)));
    world.ok(wire.call(SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 }));
    let known = wire.seen;
    world.ok(wire.send(SyncConsumerGroup { session, known, max_wait_ms: 5000 }));
    world.run_for(secs(1));

    world.revoke("ada", &["consume group:billing"]);
    assert_refused(next(&world, &mut wire, secs(1)), ErrorCode::Denied, "user `ada` lacks");
    assert!(world.run_within(secs(10), wire.receive()).is_none(), "the coordinator's own answer has come too");
}

#[test]
fn deleting_a_token_ends_its_connections_alone_and_deleting_the_user_ends_the_rest() {
    let world = with_topics(3, &SHARDS);
    world.add_user("ada", &[]);
    let [first, second] = ["first", "second"].map(|name| world.add_token("ada", name, secs(3600)));
    let (by_first, mut others) = (with_token(&world, &first), with_token(&world, &second));
    others.extend(everywhere(|node, shard| world.wire_as("ada", node, shard)));

    world.write(|write| DeleteToken { write, user: Some("ada".into()), name: "first".into() }).unwrap();
    assert_ended(&world, by_first, ErrorCode::LoginRevoked, "token of user `ada` has been deleted");
    assert_served(&world, &mut others);

    world.write(|write| DeleteUser { write, name: "ada".into() }).unwrap();
    assert_ended(&world, others, ErrorCode::LoginRevoked, "has been deleted");
}

#[test]
fn an_expiring_token_ends_its_connections_when_its_time_comes() {
    let world = with_topics(4, &SHARDS);
    world.add_user("ada", &[]);
    let expires = world.now() + secs(20);
    let mut wires = with_token(&world, &world.add_token("ada", "short", secs(20)));
    world.run_for(expires - millis(300) - world.now());
    assert_served(&world, &mut wires);
    world.run_for(expires - world.now());
    assert_ended(&world, wires, ErrorCode::TokenExpired, "has expired");
}

#[test]
fn locking_a_user_ends_its_connections() {
    let world = with_topics(5, &[2]);
    world.add_user("ada", &[]);
    let wire = world.wire_as("ada", 1, 1);
    world.write(|write| AlterUser { locked: Some(true), ..unaltered(write, "ada") }).unwrap();
    assert_ended(&world, vec![wire], ErrorCode::LoginRevoked, "is locked");
}

#[test]
fn whoever_changes_its_own_password_hears_so_before_its_connection_ends() {
    let world = with_topics(6, &SHARDS);
    let password = Verifier::new(&Secret::new("another password"), MIN_ITERATIONS).unwrap();
    for (node, shard) in (1..=3).flat_map(|node| [(node, 0), (node, 1)]) {
        let user = format!("user-{node}-{shard}");
        world.add_user(&user, &[]);
        let mut wire = world.wire_as(&user, node, shard);
        world.ok(wire.call(SetPassword {
            write: world.write_id(),
            user: None,
            password: password.clone(),
            sha256: None,
        }));
        assert_ended(&world, vec![wire], ErrorCode::LoginRevoked, "has been changed");
    }
}

/// One node whose writes take long enough for others to arrive behind them, and a connection of its manager `ada`.
fn slow_node(seed: u64) -> (World, Wire) {
    let world = with_topics(seed, &[1]);
    world.add_user("ada", &["manage cluster"]);
    let wire = world.wire_as("ada", 1, 0);
    world.sim().set_disk_latency(millis(20)..=millis(20));
    (world, wire)
}

#[test]
fn a_manager_cannot_undo_its_revocation_with_a_grant_that_is_under_way() {
    let (world, mut wire) = slow_node(7);
    let grant =
        |_| GrantAccess { write: world.write_id(), user: "ada".into(), privileges: privileges(&["manage cluster"]) };
    let (grants, io): (Vec<_>, _) = ((0..200).map(grant).collect(), world.io());
    let granting = world.spawn(async move {
        for grant in grants {
            wire.send(grant).await.unwrap();
            sleep(&io, millis(5)).await;
        }
        wire
    });
    world.run_for(millis(100));
    world.revoke("ada", &["manage cluster"]);

    let mut wire = world.join(granting);
    let create = CreateStream { write: world.write_id(), name: "hers".into() };
    assert_refused(world.run(wire.call(create)), ErrorCode::Denied, "user `ada` lacks");
}

#[test]
fn writes_that_wait_for_their_turn_are_refused_when_their_permission_goes() {
    let (world, mut wire) = slow_node(8);
    for number in 0..50 {
        world.ok(wire.send(new_topic(world.write_id(), &format!("topic-{number}"), 1)));
    }
    world.revoke("ada", &["manage cluster"]);

    let mut answers: Vec<_> = (0..50).map(|_| next(&world, &mut wire, secs(5))).collect();
    assert_refused(answers.pop().unwrap(), ErrorCode::Denied, "user `ada` lacks");
    assert!((1..10).contains(&answers.iter().flatten().count()));
}

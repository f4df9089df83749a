//! Rates and connection limits. The times are virtual, so they are exact.

use std::time::Duration;

use corelog_client::{ProducerOptions, ReaderOptions, Record};
use corelog_protocol::messages::Quotas;
use corelog_protocol::{ErrorCode, Reply};
use corelog_runtime::Io;
use corelog_tests::{Job, password_of};

use super::fixture::*;
use crate::scenarios::fixture::{assert_refused, millis, produce, secs};

const RATE: usize = 10_000;
const PRODUCING: Quotas = Quotas { produce_rate: Some(RATE as u64), consume_rate: None, connections: None };

/// Sends `count` batches of a quarter second's worth at once, and yields how long it took until all were stored.
fn flood(cluster: &TenantCluster, user: &str, partition: u32, count: usize) -> Job<Duration> {
    let (mut wire, group) = (cluster.at_home(user, "orders", partition), cluster.group("orders", partition));
    let io = cluster.io();
    cluster.spawn(async move {
        let began = io.now();
        for _ in 0..count {
            wire.send(produce(group, filler(RATE / 4))).await.unwrap();
        }
        for _ in 0..count {
            let Reply::Produce(outcomes) = wire.receive().await.unwrap().result.unwrap() else {
                panic!("it is not a produce's reply")
            };
            outcomes.partitions[0].as_ref().unwrap();
        }
        io.now() - began
    })
}

#[track_caller]
fn assert_about(took: Duration, seconds: u64) {
    assert!(took.abs_diff(secs(seconds)) < millis(900), "it took {took:?}, not about {seconds} s");
}

#[test]
fn a_produce_rate_holds_over_the_shards_of_a_node_and_slows_nobody_else() {
    let cluster = TenantCluster::new(1, &[2]);
    ["ada", "bob"].iter().for_each(|user| cluster.add_user(user, &["produce topic:orders"]));
    cluster.set_quotas("ada", PRODUCING);
    assert_ne!(cluster.home("orders", 0), cluster.home("orders", 1));
    let floods = [0, 1].map(|partition| flood(&cluster, "ada", partition, 20));
    cluster.run_for(secs(2));
    assert_about(cluster.join(flood(&cluster, "bob", 0, 40)), 0);
    // It is ten seconds' worth. The first shard has had the burst, and from then on they have taken turns.
    let [first, second] = floods.map(|flood| cluster.join(flood));
    assert_about(first, 8);
    assert_about(second, 9);
}

#[test]
fn connecting_again_clears_no_debt_but_a_new_rate_does() {
    let cluster = TenantCluster::new(2, &[1]);
    cluster.add_user("ada", &["produce topic:orders"]);
    cluster.set_quotas("ada", PRODUCING);
    let large = produce(cluster.group("orders", 0), filler(60 * RATE));
    cluster.ask(&mut cluster.at_home("ada", "orders", 0), large).unwrap();
    cluster.run_for(secs(5));

    let waiting = flood(&cluster, "ada", 0, 1);
    cluster.run_for(secs(20));
    cluster.set_quotas("ada", Quotas::default());
    assert_about(cluster.join(waiting), 20);
}

#[test]
fn a_throttled_client_is_slowed_in_both_directions_and_never_fails() {
    let cluster = TenantCluster::new(3, &[2]);
    cluster.add_user("ada", &["produce topic:orders", "consume topic:orders"]);
    cluster.set_quotas("ada", Quotas { consume_rate: Some(RATE as u64 / 2), ..PRODUCING });
    let (client, began) = (cluster.client_as("ada"), cluster.now());
    // Each wait is far longer than the client lets a node be silent.
    let producer = cluster.run(client.producer("orders", ProducerOptions::default())).unwrap();
    for number in 0..4 {
        let stored = async { producer.send_batch(Some(number % 2), [Record::new(vec![0; 3 * RATE])]).await?.await };
        cluster.run(stored).unwrap();
    }
    assert_about(cluster.now() - began, 8);

    let began = cluster.now();
    let mut reader = cluster.run(client.reader("orders", ReaderOptions::default())).unwrap();
    (0..4).for_each(|_| _ = cluster.run(reader.recv()).unwrap().unwrap());
    // The first batch of each shard comes at once, and then both wait until those are paid for.
    assert!((secs(11)..secs(18)).contains(&(cluster.now() - began)), "it took {:?}", cluster.now() - began);
}

#[test]
fn a_consume_rate_cuts_replies_short_and_delays_the_next() {
    let cluster = TenantCluster::new(4, &[1]);
    cluster.add_user("ada", &["consume topic:orders"]);
    cluster.set_quotas("ada", Quotas { consume_rate: Some(RATE as u64), ..Quotas::default() });
    cluster.join(flood(&cluster, "root", 0, 40));
    let (mut wire, group) = (cluster.at_home("ada", "orders", 0), cluster.group("orders", 0));
    let (began, mut offset) = (cluster.now(), 0);
    while offset < 40 {
        let batches = cluster.ask(&mut wire, fetch(group, offset, 0)).unwrap().batches.len();
        assert!((1..=4).contains(&batches), "{batches} batches are more than a second's worth");
        offset += batches as u64;
    }
    assert_about(cluster.now() - began, 9);
}

#[test]
fn a_connection_limit_counts_every_shard_and_frees_the_place_of_a_client_that_has_gone() {
    let cluster = TenantCluster::new(5, &[2]);
    cluster.add_user("ada", &["consume topic:orders"]);
    cluster.set_quotas("ada", Quotas { connections: Some(2), ..Quotas::default() });
    let log_in = || cluster.run(cluster.stranger(1, 0).log_in("ada", &password_of("ada"))).unwrap();
    let [_first, mut second] = [0, 1].map(|shard| cluster.wire_as("ada", 1, shard));
    assert_refused(log_in(), ErrorCode::TooManyConnections, "user `ada` has its limit of 2 connections");

    cluster.run(second.send(fetch(cluster.group("orders", 0), 0, 30_000))).unwrap();
    drop(second);
    cluster.run_for(millis(100));
    log_in().unwrap();
}

#[test]
fn no_more_connections_than_the_limit_give_their_places_up_by_closing_with_a_fetch_waiting() {
    let cluster = TenantCluster::new(6, &[1]);
    cluster.add_user("ada", &["consume topic:orders"]);
    cluster.set_quotas("ada", Quotas { connections: Some(2), ..Quotas::default() });
    let log_in = || cluster.run(cluster.stranger(1, 0).log_in("ada", &password_of("ada"))).unwrap();
    for _ in 0..4 {
        let mut wire = cluster.wire_as("ada", 1, 0);
        cluster.run(wire.send(fetch(cluster.group("orders", 0), 0, 5_000))).unwrap();
        drop(wire);
        cluster.run_for(millis(100));
    }
    assert_refused(log_in(), ErrorCode::TooManyConnections, "limit of 2 connections");

    cluster.run_for(secs(5));
    log_in().unwrap();
}

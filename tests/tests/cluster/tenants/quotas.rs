//! Rates and connection limits. The times are virtual, so they are exact.

use std::time::Duration;

use corelog_client::{ProducerOptions, ReaderOptions, Record};
use corelog_protocol::messages::Quotas;
use corelog_protocol::{ErrorCode, Reply};
use corelog_runtime::Io;
use corelog_tests::{Job, password_of};

use super::house::*;
use crate::scenarios::stage::{assert_refused, millis, produce, secs};

const RATE: usize = 10_000;
const PRODUCING: Quotas = Quotas { produce_rate: Some(RATE as u64), consume_rate: None, connections: None };

/// Sends `count` batches of a quarter second's worth at once, and yields how long it took until all were stored.
fn flood(house: &House, user: &str, partition: u32, count: usize) -> Job<Duration> {
    let (mut wire, group) = (house.at_home(user, "orders", partition), house.group("orders", partition));
    let io = house.io();
    house.spawn(async move {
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
    let house = House::new(1, &[2]);
    ["ada", "bob"].iter().for_each(|user| house.add_user(user, &["produce topic:orders"]));
    house.set_quotas("ada", PRODUCING);
    assert_ne!(house.home("orders", 0), house.home("orders", 1));
    let floods = [0, 1].map(|partition| flood(&house, "ada", partition, 20));
    house.run_for(secs(2));
    assert_about(house.join(flood(&house, "bob", 0, 40)), 0);
    // It is ten seconds' worth. The first shard has had the burst, and from then on they have taken turns.
    let [first, second] = floods.map(|flood| house.join(flood));
    assert_about(first, 8);
    assert_about(second, 9);
}

#[test]
fn connecting_again_clears_no_debt_but_a_new_rate_does() {
    let house = House::new(2, &[1]);
    house.add_user("ada", &["produce topic:orders"]);
    house.set_quotas("ada", PRODUCING);
    let large = produce(house.group("orders", 0), filler(60 * RATE));
    house.ask(&mut house.at_home("ada", "orders", 0), large).unwrap();
    house.run_for(secs(5));

    let waiting = flood(&house, "ada", 0, 1);
    house.run_for(secs(20));
    house.set_quotas("ada", Quotas::default());
    assert_about(house.join(waiting), 20);
}

#[test]
fn a_throttled_client_is_slowed_in_both_directions_and_never_fails() {
    let house = House::new(3, &[2]);
    house.add_user("ada", &["produce topic:orders", "consume topic:orders"]);
    house.set_quotas("ada", Quotas { consume_rate: Some(RATE as u64 / 2), ..PRODUCING });
    let (client, began) = (house.client_as("ada"), house.now());
    // Each wait is far longer than the client lets a node be silent.
    let producer = house.run(client.producer("orders", ProducerOptions::default())).unwrap();
    for number in 0..4 {
        let stored = async { producer.send_batch(Some(number % 2), [Record::new(vec![0; 3 * RATE])]).await?.await };
        house.run(stored).unwrap();
    }
    assert_about(house.now() - began, 8);

    let began = house.now();
    let mut reader = house.run(client.reader("orders", ReaderOptions::default())).unwrap();
    (0..4).for_each(|_| _ = house.run(reader.recv()).unwrap().unwrap());
    // The first batch of each shard comes at once, and then both wait until those are paid for.
    assert!((secs(11)..secs(18)).contains(&(house.now() - began)), "it took {:?}", house.now() - began);
}

#[test]
fn a_consume_rate_cuts_replies_short_and_delays_the_next() {
    let house = House::new(4, &[1]);
    house.add_user("ada", &["consume topic:orders"]);
    house.set_quotas("ada", Quotas { consume_rate: Some(RATE as u64), ..Quotas::default() });
    house.join(flood(&house, "root", 0, 40));
    let (mut wire, group) = (house.at_home("ada", "orders", 0), house.group("orders", 0));
    let (began, mut offset) = (house.now(), 0);
    while offset < 40 {
        let batches = house.ask(&mut wire, fetch(group, offset, 0)).unwrap().batches.len();
        assert!((1..=4).contains(&batches), "{batches} batches are more than a second's worth");
        offset += batches as u64;
    }
    assert_about(house.now() - began, 9);
}

#[test]
fn a_connection_limit_counts_every_shard_and_frees_the_place_of_a_client_that_has_gone() {
    let house = House::new(5, &[2]);
    house.add_user("ada", &["consume topic:orders"]);
    house.set_quotas("ada", Quotas { connections: Some(2), ..Quotas::default() });
    let log_in = || house.run(house.stranger(1, 0).log_in("ada", &password_of("ada"))).unwrap();
    let [_first, mut second] = [0, 1].map(|shard| house.wire_as("ada", 1, shard));
    assert_refused(log_in(), ErrorCode::TooManyConnections, "user `ada` has its limit of 2 connections");

    house.run(second.send(fetch(house.group("orders", 0), 0, 30_000))).unwrap();
    drop(second);
    house.run_for(millis(100));
    log_in().unwrap();
}

#[test]
fn no_more_connections_than_the_limit_give_their_places_up_by_closing_with_a_fetch_waiting() {
    let house = House::new(6, &[1]);
    house.add_user("ada", &["consume topic:orders"]);
    house.set_quotas("ada", Quotas { connections: Some(2), ..Quotas::default() });
    let log_in = || house.run(house.stranger(1, 0).log_in("ada", &password_of("ada"))).unwrap();
    for _ in 0..4 {
        let mut wire = house.wire_as("ada", 1, 0);
        house.run(wire.send(fetch(house.group("orders", 0), 0, 5_000))).unwrap();
        drop(wire);
        house.run_for(millis(100));
    }
    assert_refused(log_in(), ErrorCode::TooManyConnections, "limit of 2 connections");

    house.run_for(secs(5));
    log_in().unwrap();
}

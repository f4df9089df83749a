//! Rates and connection limits. The times are virtual, so they are exact.

use std::time::Duration;

use corelog_client::{ClientOptions, Credentials, ProducerOptions, ReaderOptions, Record};
use corelog_protocol::messages::Quotas;
use corelog_protocol::{ErrorCode, Reply};
use corelog_runtime::Io;
use corelog_tests::{Job, World, assert_refused, fetch, millis, password_of, produce, secs};

use super::fixture::*;

const RATE: usize = 10_000;
const PRODUCING: Quotas = Quotas { produce_rate: Some(RATE as u64), consume_rate: None, connections: None };

/// Sends `count` batches of a quarter second's worth at once, and yields how long it took until all were stored.
fn flood(world: &World, user: &str, partition: u32, count: usize) -> Job<Duration> {
    let (mut wire, group) = (at_leader(world, user, "orders", partition), world.placement("orders", partition).group);
    let io = world.io();
    world.spawn(async move {
        let began = io.now();
        for _ in 0..count {
            wire.send(produce(group, filler(RATE / 4))).await.unwrap();
        }
        for _ in 0..count {
            let Reply::Produce(outcomes) = wire.receive().await.unwrap().result.unwrap() else { panic!("no outcomes") };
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
    let world = with_topics(1, &[2]);
    ["ada", "bob"].iter().for_each(|user| world.add_user(user, &["produce topic:orders"]));
    set_quotas(&world, "ada", PRODUCING);
    assert_ne!(world.leading_shard("orders", 0), world.leading_shard("orders", 1));
    let floods = [0, 1].map(|partition| flood(&world, "ada", partition, 20));
    world.run_for(secs(2));
    assert_about(world.join(flood(&world, "bob", 0, 40)), 0);
    // It is ten seconds' worth. The first shard has had the burst, and from then on they have taken turns.
    let [first, second] = floods.map(|flood| world.join(flood));
    assert_about(first, 8);
    assert_about(second, 9);
}

#[test]
fn connecting_again_clears_no_debt_but_a_new_rate_does() {
    let world = with_topics(2, &[1]);
    world.add_user("ada", &["produce topic:orders"]);
    set_quotas(&world, "ada", PRODUCING);
    let large = produce(world.placement("orders", 0).group, filler(60 * RATE));
    world.ask_on(&mut at_leader(&world, "ada", "orders", 0), large).unwrap();
    world.run_for(secs(5));

    let waiting = flood(&world, "ada", 0, 1);
    world.run_for(secs(20));
    set_quotas(&world, "ada", Quotas::default());
    assert_about(world.join(waiting), 20);
}

#[test]
fn a_throttled_client_is_slowed_in_both_directions_and_never_fails() {
    let world = with_topics(3, &[2]);
    world.add_user("ada", &["produce topic:orders", "consume topic:orders"]);
    set_quotas(&world, "ada", Quotas { consume_rate: Some(RATE as u64 / 2), ..PRODUCING });
    let options = ClientOptions::default().credentials(Credentials::password("ada", password_of("ada").expose()));
    let (client, began) = (world.ok(world.add_application().connect(options)), world.now());
    // Each wait is far longer than the client lets a node be silent.
    let producer = world.ok(client.producer("orders", ProducerOptions::default()));
    for number in 0..4 {
        let stored = async { producer.send_batch(Some(number % 2), [Record::new(vec![0; 3 * RATE])]).await?.await };
        world.ok(stored);
    }
    assert_about(world.now() - began, 8);

    let began = world.now();
    let mut reader = world.ok(client.reader("orders", ReaderOptions::default()));
    (0..4).for_each(|_| _ = world.ok(reader.recv()).unwrap());
    // The first batch of each shard comes at once, and then both wait until those are paid for.
    assert!((secs(11)..secs(18)).contains(&(world.now() - began)), "it took {:?}", world.now() - began);
}

#[test]
fn a_consume_rate_cuts_replies_short_and_delays_the_next() {
    let world = with_topics(4, &[1]);
    world.add_user("ada", &["consume topic:orders"]);
    set_quotas(&world, "ada", Quotas { consume_rate: Some(RATE as u64), ..Quotas::default() });
    world.join(flood(&world, "root", 0, 40));
    let (mut wire, group) = (at_leader(&world, "ada", "orders", 0), world.placement("orders", 0).group);
    let (began, mut offset) = (world.now(), 0);
    while offset < 40 {
        let batches = world.ask_on(&mut wire, fetch(group, offset, 8 << 20)).unwrap().batches.len();
        assert!((1..=4).contains(&batches), "{batches} batches are more than a second's worth");
        offset += batches as u64;
    }
    assert_about(world.now() - began, 9);
}

#[test]
fn a_connection_limit_counts_every_shard_and_frees_the_place_of_a_client_that_has_gone() {
    let world = with_topics(5, &[2]);
    world.add_user("ada", &["consume topic:orders"]);
    set_quotas(&world, "ada", Quotas { connections: Some(2), ..Quotas::default() });
    let log_in = || world.ok(world.stranger(1, 0).log_in("ada", &password_of("ada")));
    let [_first, mut second] = [0, 1].map(|shard| world.wire_as("ada", 1, shard));
    assert_refused(log_in(), ErrorCode::TooManyConnections, "user `ada` has its limit of 2 connections");

    world.ok(second.send(long_poll(world.placement("orders", 0).group, 0, 30_000)));
    drop(second);
    world.run_for(millis(100));
    log_in().unwrap();
}

#[test]
fn no_more_connections_than_the_limit_give_their_places_up_by_closing_with_a_fetch_waiting() {
    let world = with_topics(6, &[1]);
    world.add_user("ada", &["consume topic:orders"]);
    set_quotas(&world, "ada", Quotas { connections: Some(2), ..Quotas::default() });
    let log_in = || world.ok(world.stranger(1, 0).log_in("ada", &password_of("ada")));
    for _ in 0..4 {
        let mut wire = world.wire_as("ada", 1, 0);
        world.ok(wire.send(long_poll(world.placement("orders", 0).group, 0, 5_000)));
        drop(wire);
        world.run_for(millis(100));
    }
    assert_refused(log_in(), ErrorCode::TooManyConnections, "limit of 2 connections");

    world.run_for(secs(5));
    log_in().unwrap();
}

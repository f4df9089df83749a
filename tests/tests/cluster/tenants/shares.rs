//! A user that takes all it can of a shard leaves enough for another, without any quota on connections or memory.

use bytes::Bytes;
use corelog_node::Tuning;
use corelog_protocol::ErrorCode;
use corelog_protocol::messages::{DescribeCluster, Quotas, SyncConsumerGroup};
use corelog_tests::{World, assert_refused, fetch, join_request, millis, new_topic, password_of, produce, secs};

use super::fixture::*;

/// One shard with 1 MiB for frames and for requests, and with two users.
fn small_node(seed: u64, connections: usize) -> World {
    let world = tuned_with_topics(seed, &[1], Tuning { memory: 32 << 20, connections, ..World::tuning() });
    for user in ["greedy", "modest"] {
        world.add_user(user, &["produce topic:orders", "consume topic:orders"]);
    }
    world
}

#[test]
fn waiting_fetches_of_one_user_do_not_get_anothers_refused() {
    let world = small_node(1, 100);
    let group = world.placement("orders", 0).group;
    let [mut greedy, mut modest] = ["greedy", "modest"].map(|user| world.wire_as(user, 1, 0));
    (0..600).for_each(|_| _ = world.ok(greedy.send(long_poll(group, 0, 30_000))));
    assert_refused(next(&world, &mut greedy, secs(1)), ErrorCode::Overloaded, "too many requests");

    world.ask_on(&mut modest, fetch(group, 0, 8 << 20)).unwrap();
    world.ok(modest.call(DescribeCluster {}));
}

#[test]
fn nor_do_its_waiting_heartbeats_though_they_pass_the_budget() {
    let world = small_node(4, 100);
    world.grant("greedy", &["consume group:*"]);
    let [mut greedy, mut modest] = ["greedy", "modest"].map(|user| world.wire_as(user, 1, 0));
    let joins = (0..600).map(|number| join_request(&format!("group-{number}"), "orders", 1));
    let sessions: Vec<_> = joins.map(|join| world.ok(greedy.call(join))).collect();
    for session in sessions {
        world.ok(greedy.send(SyncConsumerGroup { session, known: greedy.seen, max_wait_ms: 30_000 }));
    }
    world.run_for(secs(1));

    let request = fetch(world.placement("orders", 0).group, 0, 8 << 20);
    assert_refused(world.ask_on(&mut greedy, request.clone()), ErrorCode::Overloaded, "too many requests");
    world.ask_on(&mut modest, request).unwrap();
}

#[test]
fn frames_that_wait_for_a_quota_do_not_keep_anothers_out() {
    let world = small_node(2, 100);
    set_quotas(&world, "greedy", Quotas { produce_rate: Some(10_000), ..Quotas::default() });
    let large = produce(world.placement("orders", 0).group, filler(400_000));
    for _ in 0..8 {
        let (mut wire, large) = (world.wire_as("greedy", 1, 0), large.clone());
        world.spawn(async move { wire.call(large).await });
    }
    world.run_for(secs(1));

    let mut modest = world.wire_as("modest", 1, 0);
    for _ in 0..3 {
        let stored = world.run_within(millis(500), modest.call(large.clone())).expect("it has no reason to wait");
        stored.unwrap().partitions.remove(0).unwrap();
    }
}

#[test]
fn nor_do_the_largest_frames_of_many_users_who_are_over_their_quotas() {
    let world = small_node(5, 100);
    let (group, largest) = (world.placement("orders", 0).group, Bytes::from(vec![0; 15 << 20]));
    for user in ["a", "b", "c", "d", "e"] {
        world.add_user(user, &["produce topic:orders"]);
        set_quotas(&world, user, Quotas { produce_rate: Some(1_000), ..Quotas::default() });
        let (mut wire, largest) = (world.wire_as(user, 1, 0), produce(group, largest.clone().into()));
        world.ask_on(&mut wire, produce(group, filler(60_000))).unwrap();
        world.spawn(async move { wire.try_call(largest).await });
    }
    world.run_for(secs(10));

    let (mut modest, large) = (world.wire_as("modest", 1, 0), produce(group, filler(400_000)));
    let stored = world.run_within(millis(500), modest.call(large)).expect("it has no reason to wait");
    stored.unwrap().partitions.remove(0).unwrap();
}

#[test]
fn a_user_that_has_paid_for_its_bytes_may_finish_frames_again() {
    let world = small_node(6, 100);
    set_quotas(&world, "greedy", Quotas { produce_rate: Some(200_000), ..Quotas::default() });
    let (mut wire, began) = (world.wire_as("greedy", 1, 0), world.now());
    // Each is larger than the budget.
    let large = produce(world.placement("orders", 0).group, filler(1_200_000));
    (0..3).for_each(|_| _ = world.ask_on(&mut wire, large.clone()).unwrap());
    assert!((secs(11)..secs(12)).contains(&(world.now() - began)), "it took {:?}", world.now() - began);
}

#[test]
fn one_user_cannot_take_every_connection() {
    let world = small_node(3, 40);
    world.run_for(secs(1));
    let mut open = Vec::new();
    let refusal = loop {
        let mut wire = world.stranger(1, 0);
        match world.ok(wire.log_in("greedy", &password_of("greedy"))) {
            Ok(()) => open.push(wire),
            refused => break refused,
        }
    };
    assert_refused(refusal, ErrorCode::LimitExceeded, "the user has its share");
    assert_eq!(open.len(), 30);
    world.wire_as("modest", 1, 0);
}

#[test]
fn one_users_queued_topic_creations_do_not_hold_up_anothers() {
    let world = with_topics(9, &[1]);
    let [mut greedy, mut modest] = ["greedy", "modest"].map(|user| {
        world.add_user(user, &["manage cluster"]);
        world.wire_as(user, 1, 0)
    });
    world.sim().set_disk_latency(millis(20)..=millis(20));
    let create = |name: String| new_topic(world.write_id(), &name, 1);
    (0..100).for_each(|number| _ = world.ok(greedy.send(create(format!("topic-{number}")))));
    world.run_for(millis(50));

    let began = world.now();
    world.ok(modest.call(create("modest".into())));
    assert!(world.now() - began < millis(300), "{:?}", world.now() - began);
}

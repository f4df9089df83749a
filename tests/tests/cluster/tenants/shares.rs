//! A user that takes all it can of a shard leaves enough for another, without any quota on connections or memory.

use bytes::Bytes;
use corelog_node::Tuning;
use corelog_protocol::ErrorCode;
use corelog_protocol::messages::{DescribeCluster, JoinConsumerGroup, Quotas, SyncConsumerGroup};
use corelog_tests::{World, password_of};

use super::fixture::*;
use crate::scenarios::fixture::{assert_refused, millis, name, produce, secs};

/// One shard with 1 MiB for frames and for requests, and with two users.
fn small_house(seed: u64, connections: usize) -> TenantCluster {
    let cluster = TenantCluster::tuned(seed, &[1], Tuning { memory: 32 << 20, connections, ..World::tuning() });
    for user in ["greedy", "modest"] {
        cluster.add_user(user, &["produce topic:orders", "consume topic:orders"]);
    }
    cluster
}

#[test]
fn waiting_fetches_of_one_user_do_not_get_anothers_refused() {
    let cluster = small_house(1, 100);
    let group = cluster.group("orders", 0);
    let [mut greedy, mut modest] = ["greedy", "modest"].map(|user| cluster.wire_as(user, 1, 0));
    (0..600).for_each(|_| _ = cluster.run(greedy.send(fetch(group, 0, 30_000))).unwrap());
    assert_refused(cluster.next(&mut greedy, secs(1)), ErrorCode::Overloaded, "too many requests");

    cluster.ask(&mut modest, fetch(group, 0, 0)).unwrap();
    cluster.call(&mut modest, DescribeCluster {}).unwrap();
}

#[test]
fn nor_do_its_waiting_heartbeats_though_they_pass_the_budget() {
    let cluster = small_house(4, 100);
    cluster.grant("greedy", &["consume group:*"]);
    let [mut greedy, mut modest] = ["greedy", "modest"].map(|user| cluster.wire_as(user, 1, 0));
    let joins = (0..600).map(|number| JoinConsumerGroup { name: name(&format!("group-{number}")), ..join(1) });
    let sessions: Vec<_> = joins.map(|join| cluster.call(&mut greedy, join).unwrap()).collect();
    for session in sessions {
        cluster.run(greedy.send(SyncConsumerGroup { session, known: greedy.seen, max_wait_ms: 30_000 })).unwrap();
    }
    cluster.run_for(secs(1));

    let request = fetch(cluster.group("orders", 0), 0, 0);
    assert_refused(cluster.ask(&mut greedy, request.clone()), ErrorCode::Overloaded, "too many requests");
    cluster.ask(&mut modest, request).unwrap();
}

#[test]
fn frames_that_wait_for_a_quota_do_not_keep_anothers_out() {
    let cluster = small_house(2, 100);
    cluster.set_quotas("greedy", Quotas { produce_rate: Some(10_000), ..Quotas::default() });
    let large = produce(cluster.group("orders", 0), filler(400_000));
    for _ in 0..8 {
        let (mut wire, large) = (cluster.wire_as("greedy", 1, 0), large.clone());
        cluster.spawn(async move { wire.call(large).await });
    }
    cluster.run_for(secs(1));

    let mut modest = cluster.wire_as("modest", 1, 0);
    for _ in 0..3 {
        let stored = cluster.run_within(millis(500), modest.call(large.clone())).expect("it has no reason to wait");
        stored.unwrap().partitions.remove(0).unwrap();
    }
}

#[test]
fn nor_do_the_largest_frames_of_many_users_who_are_over_their_quotas() {
    let cluster = small_house(5, 100);
    let (group, largest) = (cluster.group("orders", 0), Bytes::from(vec![0; 15 << 20]));
    for user in ["a", "b", "c", "d", "e"] {
        cluster.add_user(user, &["produce topic:orders"]);
        cluster.set_quotas(user, Quotas { produce_rate: Some(1_000), ..Quotas::default() });
        let (mut wire, largest) = (cluster.wire_as(user, 1, 0), produce(group, largest.clone().into()));
        cluster.ask(&mut wire, produce(group, filler(60_000))).unwrap();
        cluster.spawn(async move { wire.try_call(largest).await });
    }
    cluster.run_for(secs(10));

    let (mut modest, large) = (cluster.wire_as("modest", 1, 0), produce(group, filler(400_000)));
    let stored = cluster.run_within(millis(500), modest.call(large)).expect("it has no reason to wait");
    stored.unwrap().partitions.remove(0).unwrap();
}

#[test]
fn a_user_that_has_paid_for_its_bytes_may_finish_frames_again() {
    let cluster = small_house(6, 100);
    cluster.set_quotas("greedy", Quotas { produce_rate: Some(200_000), ..Quotas::default() });
    let (mut wire, began) = (cluster.wire_as("greedy", 1, 0), cluster.now());
    // Each is larger than the budget.
    let large = produce(cluster.group("orders", 0), filler(1_200_000));
    (0..3).for_each(|_| _ = cluster.ask(&mut wire, large.clone()).unwrap());
    assert!((secs(11)..secs(12)).contains(&(cluster.now() - began)), "it took {:?}", cluster.now() - began);
}

#[test]
fn one_user_cannot_take_every_connection() {
    let cluster = small_house(3, 40);
    cluster.run_for(secs(1));
    let mut open = Vec::new();
    let refusal = loop {
        let mut wire = cluster.stranger(1, 0);
        match cluster.run(wire.log_in("greedy", &password_of("greedy"))).unwrap() {
            Ok(()) => open.push(wire),
            refused => break refused,
        }
    };
    assert_refused(refusal, ErrorCode::LimitExceeded, "the user has its share");
    assert_eq!(open.len(), 30);
    cluster.wire_as("modest", 1, 0);
}

#[test]
fn one_users_queued_topic_creations_do_not_hold_up_anothers() {
    use corelog_protocol::messages::{CreateTopic, Retention};
    let cluster = TenantCluster::new(9, &[1]);
    let [mut greedy, mut modest] = ["greedy", "modest"].map(|user| {
        cluster.add_user(user, &["manage cluster"]);
        cluster.wire_as(user, 1, 0)
    });
    cluster.sim().set_disk_latency(millis(20)..=millis(20));
    let create = |name: String| {
        let (write, name) = (cluster.write_id(), name.parse().unwrap());
        CreateTopic { write, name, partitions: 1, replicas: None, retention: Retention::default() }
    };
    (0..100).for_each(|number| _ = cluster.run(greedy.send(create(format!("topic-{number}")))).unwrap());
    cluster.run_for(millis(50));

    let began = cluster.now();
    cluster.call(&mut modest, create("modest".into())).unwrap();
    assert!(cluster.now() - began < millis(300), "{:?}", cluster.now() - began);
}

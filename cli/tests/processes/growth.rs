//! A cluster that grows and shrinks under load.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, column, numbered};
use crate::process::{Feeder, Process, eventually};

#[track_caller]
fn await_status(cluster: &Cluster, what: &str, holds: fn(&Value) -> bool) -> Value {
    eventually(what, || {
        thread::sleep(Duration::from_millis(100));
        Some(cluster.json("cluster status")).filter(holds)
    })
}

fn is_whole(status: &Value) -> bool {
    ["leaderless", "under_replicated", "moving"].iter().all(|count| status[count] == 0)
}

fn is_even(status: &Value) -> bool {
    let is_level = |field| {
        let counts: Vec<u64> = serde_json::from_value(column(&status["nodes"], field)).unwrap();
        counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1
    };
    is_whole(status) && is_level("replicas") && is_level("leaders")
}

#[test]
fn a_cluster_grows_to_five_loses_one_removes_it_and_restarts_the_rest_in_turn() {
    let mut cluster = Cluster::with_topic(3, "orders --partitions 10");
    let mut producer = cluster.spawn("produce orders --print-acks");
    let from_one = |numbers: Range<u64>| numbered(numbers.start + 1..numbers.end + 1);
    let feeder = Feeder::start(producer.input(), Duration::from_millis(20), 10, from_one);

    cluster.start_nodes(&[4, 5], Cluster::serve);
    await_status(&cluster, "five nodes are even", is_even);
    drop(cluster.stop(1, Signal::KILL));
    assert_eq!(cluster.run("node remove 1 --yes").ok(), "removed node 1\n");
    for id in 2..=5 {
        cluster.stop(id, Signal::TERM).ok();
        cluster.start_nodes(&[id], Cluster::serve);
        await_status(&cluster, "every replica is in sync", is_whole);
    }
    let status = await_status(&cluster, "four nodes are even", is_even);
    let lines = feeder.stop();

    assert_eq!(column(&status["nodes"], "id"), json!([2, 3, 4, 5]));

    // Each line holds its own number, so a record reads as its acknowledgement does.
    let mut acknowledged: Vec<_> = producer.wait().ok().lines().map(str::to_owned).collect();
    let as_ack = |it: Value| format!("{} {} {}", it["value"].as_str().unwrap(), it["partition"], it["offset"]);
    let mut stored: Vec<_> =
        cluster.run("consume orders --until-end --json").json_lines().into_iter().map(as_ack).collect();
    acknowledged.sort();
    stored.sort();
    assert!(stored.len() as u64 == lines && stored == acknowledged);
    Process::start(&mut cluster.serve(1)).wait().fails(3, "node 1 has been removed from the cluster");
}

#[test]
fn the_commands_say_what_they_have_done_and_why_they_refuse() {
    let cluster = Cluster::with_topic(3, "orders --partitions 3");
    cluster.run("node drain 9").fails(1, "the cluster has no node 9");
    cluster.run("node remove 3").fails(2, "add --yes");
    cluster.run("node remove 3 --yes").fails(1, "topic `orders` has 3 replicas");
    cluster.run("topic alter orders --replicas 4").fails(1, "cluster of 3");

    assert!(cluster.run("node drain 3").ok().contains("leaderships only: it keeps 3 replicas"));
    assert!(cluster.run("cluster status").ok().contains("alive,draining"));
    assert_eq!(cluster.run("node resume 3 --json").json()["state"], "active");

    cluster.run("topic alter orders --replicas 2").ok();
    let partitions = cluster.run("topic describe orders --json").json()["partitions"].take();
    assert!(
        column(&partitions, "replicas").as_array().unwrap().iter().all(|nodes| nodes.as_array().unwrap().len() == 2)
    );
    cluster.run("node drain 3 --no-wait").ok();
    let drained = cluster.run("node drain 3 --json").json();
    assert_eq!([&drained["replicas"], &drained["leaders"], &drained["done"]], [&json!(0), &json!(0), &json!(true)]);
}

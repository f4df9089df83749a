//! Streams, topics and the cluster's status.

use serde_json::json;

use crate::cluster::{Cluster, column, numbered, sum};
use crate::process::{Process, corelog, wait_until};

#[test]
fn a_stream_holds_topics_and_is_deleted_once_empty() {
    let cluster = Cluster::start(1);
    cluster.run("topic create shop/orders").fails(1, "shop");
    cluster.run("stream create shop").ok();
    cluster.run("stream create shop").fails(1, "already exists");
    cluster.run("topic create shop/orders").ok();

    assert_eq!(column(&cluster.json("stream list"), "name"), json!(["default", "shop"]));
    assert!(cluster.run("topic list").ok().contains("shop/orders"));
    cluster.run("stream delete shop").fails(1, "shop");

    cluster.run("topic delete shop/orders --yes").ok();
    cluster.run("stream delete shop").ok();
    assert_eq!(column(&cluster.json("stream list"), "name"), json!(["default"]));
}

#[test]
fn a_new_topic_is_spread_over_nodes_and_shards() {
    let cluster = Cluster::with_topic(3, "orders --partitions 6");

    let topic = cluster.json("topic describe orders");
    let partitions = &topic["partitions"];
    assert_eq!(topic["name"], "orders");
    assert_eq!(column(partitions, "partition"), json!([0, 1, 2, 3, 4, 5]));
    let mut seats = Vec::new();
    for partition in partitions.as_array().unwrap() {
        assert_eq!((&partition["start_offset"], &partition["end_offset"]), (&json!(0), &json!(0)));
        assert_eq!(partition["replicas"].as_array().unwrap().len(), 3);
        assert!(partition["in_sync"].as_array().unwrap().contains(&partition["leader"]));
        assert!(partition["consensus_group"].as_u64().unwrap() > 0);
        seats.push((partition["leader"].as_u64().unwrap(), partition["shard"].as_u64().unwrap()));
    }
    seats.sort_unstable();
    assert_eq!(seats, [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)]);
}

#[test]
fn the_status_shows_a_dead_node_and_what_lacks_a_replica() {
    let mut cluster = Cluster::with_topic(3, "orders --partitions 3");
    wait_until("all replicas are in sync", || cluster.json("cluster status")["under_replicated"] == 0);
    let status = cluster.json("cluster status");
    assert_eq!(column(&status["nodes"], "id"), json!([1, 2, 3]));
    assert_eq!(status["nodes"][1]["address"], format!("127.0.0.1:{}", cluster.port(2)));
    assert_eq!(["shards", "replicas", "leaders"].map(|field| sum(&status["nodes"], field)), [6, 9, 3]);

    let leader = status["metadata_leader"].as_u64().unwrap();
    cluster.kill(leader as u16);

    wait_until("the status shows the loss", || {
        let status = cluster.json("cluster status");
        column(&status["nodes"], "alive") == json!([1, 2, 3].map(|id| id != leader))
            && (&status["leaderless"], &status["under_replicated"]) == (&json!(0), &json!(3))
    });
    assert!(cluster.run("cluster status").ok().contains("down"));
}

#[test]
fn partitions_are_added_freely_and_removed_only_with_consent() {
    let cluster = Cluster::with_topic(1, "orders");
    assert_eq!(cluster.json("topic alter orders --partitions 4")["partitions"], 4);

    cluster.run("topic alter orders --partitions 2").fails(2, "--yes");
    assert_eq!(column(&cluster.json("topic list"), "partitions"), json!([4]));

    assert_eq!(cluster.json("topic alter orders --partitions 2 --yes")["partitions"], 2);
}

#[test]
fn a_purge_needs_consent_and_keeps_the_next_offset() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..5));
    cluster.run("topic purge orders").fails(2, "--yes");
    assert_eq!(cluster.partitions("orders")[0]["start_offset"], 0);

    cluster.run("topic purge orders --yes").ok();

    assert_eq!(cluster.spawn("produce orders --print-acks").feed("next\n").ok(), "1 0 5\n");
    assert_eq!(cluster.run("consume orders --until-end").ok(), "next\n");
}

#[test]
fn a_deleted_topic_comes_back_empty_under_a_new_consensus_group() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..5));
    let old = cluster.partitions("orders")[0]["consensus_group"].take();
    cluster.run("topic delete orders").fails(2, "--yes");

    cluster.run("topic delete orders --yes").ok();
    cluster.run("topic describe orders").fails(1, "orders");
    cluster.run("topic create orders").ok();

    assert_ne!(cluster.partitions("orders")[0]["consensus_group"], old);
    assert_eq!(cluster.run("consume orders --until-end").ok(), "");
}

#[test]
fn a_limit_is_refused_by_name_with_nothing_on_standard_output() {
    let cluster = Cluster::start(1);
    let refused = cluster.run("topic create orders --partitions 100001 --json");
    refused.fails(1, "100");
    assert!(refused.stdout.is_empty());
    cluster.run("topic create orders --replicas 2").fails(1, "replicas");
}

#[test]
fn a_stopped_server_is_named() {
    let mut cluster = Cluster::start(1);
    cluster.kill(1);
    cluster.run("topic list").fails(1, &format!("127.0.0.1:{}", cluster.port(1)));
}

#[test]
fn wrong_usage_exits_with_2_before_any_connection() {
    for (line, cause) in [
        ("topic create a/b/c", "at most 249"),
        ("topic create orders --partitions 0", "--partitions"),
        ("topic list --server localhost", "HOST:PORT"),
        ("topic list --timeout 30", "with a unit"),
        ("consume orders --from yesterday", "earliest, latest"),
        ("consume orders --group billing --partition 0", "cannot be used with"),
        ("produce orders --header source", "K=V"),
        ("produce orders --input json --key-separator :", "leave out --key-separator"),
        ("bench produce --record-size 9MiB", "8.0 MiB a batch"),
    ] {
        // Port 0 is nobody's, in case a line is wrongly accepted.
        Process::start(corelog(line).env("CORELOG_SERVER", "127.0.0.1:0")).wait().fails(2, cause);
    }
}

#[test]
fn a_topic_takes_settings_and_an_assignment() {
    let cluster = Cluster::with_topic(1, "orders --assignment 1,1 --set max.message.bytes=1000 --set segment.ms=5");
    cluster.run("topic alter orders --unset segment.ms --set retention.ms=60000 --partitions 3 --assignment 1").ok();
    cluster.run("topic alter orders --set segment.ms=0").fails(1, "from 1 on");
    cluster.run("topic create other --assignment 1:2").fails(1, "node 2");

    let settings = cluster.json("topic settings orders");
    let declared = json!(Vec::from_iter(settings.as_array().unwrap().iter().filter(|it| it["declared"] == true)));
    assert_eq!(column(&declared, "name"), json!(["max.message.bytes", "retention.ms"]));
    let topic = &cluster.json("topic list")[0];
    assert_eq!((&topic["partitions"], &topic["retention_ms"]), (&json!(3), &json!(60_000)));
}

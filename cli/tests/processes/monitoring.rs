//! Metrics, logs and `corelog top`, of real nodes.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::Ipv4Addr;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::{Cluster, client, column, free_ports, numbered, serve, start_ready, sum};
use crate::process::{eventually, wait_until};

const RULES: &str = include_str!("../../../deploy/prometheus/alerts.yml");
const RULE_TESTS: &str = include_str!("../../../deploy/prometheus/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../../deploy/grafana/corelog.json");
const MANUAL: &str = include_str!("../../../docs/guide/monitoring.md");

fn scrape(admin_port: u16) -> Option<String> {
    corelog_launcher::get((Ipv4Addr::LOCALHOST, admin_port).into(), "/metrics", "", None).ok()
}

fn value(page: &str, series: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | ':'));
    words.filter(|it| (it.starts_with("corelog_") || it.starts_with("process_")) && !it.contains("::")).collect()
}

#[test]
fn the_rules_the_dashboard_and_the_manual_name_what_a_node_serves() {
    let cluster = Cluster::with_orders(1, 2, numbered(0..10));
    cluster.run("group create billing --topic orders").ok();
    cluster.run("topic describe missing").fails(1, "missing");
    let page = scrape(cluster.port(1) + 2).unwrap();
    assert!(value(&page, "process_resident_memory_bytes").unwrap() > 1e6);

    let families: BTreeSet<_> = page.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let samples: Vec<_> = page.lines().filter(|line| !line.starts_with('#')).collect();
    let mut series: BTreeSet<_> = samples.iter().flat_map(|line| metrics_named_in(line)).collect();
    // Kernels before 6.2 do not count them.
    series.insert("process_open_fds");
    // Only a node with TLS or with tokens has a value for these.
    series.extend(families.iter().filter(|family| family.ends_with("_expiry_timestamp_seconds")));
    for (file, text) in [("rules", RULES), ("rules' tests", RULE_TESTS), ("dashboard", DASHBOARD)] {
        let named = metrics_named_in(text);
        assert!(named.len() > 10);
        assert_eq!(named.difference(&series).collect::<Vec<_>>(), [&""; 0], "not served, but in the {file}");
    }
    let documented = metrics_named_in(MANUAL);
    let unknown: Vec<_> = documented.iter().filter(|it| !families.contains(*it) && !series.contains(*it)).collect();
    assert_eq!((unknown, families.difference(&documented).collect()), (vec![], Vec::<&&str>::new()));

    serde_json::from_str::<Value>(DASHBOARD).unwrap();
    for alert in RULES.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(MANUAL.contains(&format!("`{alert}`")), "the manual does not say what to do about {alert}");
        assert!(RULE_TESTS.contains(alert), "{alert} has no test");
    }
}

#[test]
fn top_shows_rates_lag_and_a_dead_node() {
    let mut cluster = Cluster::with_orders(3, 6, numbered(0..100));
    cluster.run("group create billing --topic orders").ok();
    let frame = eventually("every shard answers", || {
        Some(cluster.json("top --interval 200ms"))
            .filter(|it| column(&it["nodes"], "alive") == json!([true, true, true]))
    });
    assert_eq!((sum(&frame["shards"], "replicas"), &frame["topics"][0]["records"]), (18, &json!(100)));
    assert_eq!((&frame["groups"][0]["name"], &frame["groups"][0]["lag"]), (&json!("billing"), &json!(100)));
    assert_eq!(frame["topics"][0]["rates"]["records_in_per_s"], 0.0);

    let mut producer = cluster.spawn("produce orders");
    let mut input = producer.input();
    wait_until("top has seen records arrive", || {
        let mut top = cluster.spawn("top --json --interval 200ms");
        wait_until("top has ended", || input.write_all(b"more\n").is_ok() && top.child.0.try_wait().unwrap().is_some());
        top.wait().json()["topics"][0]["rates"]["records_in_per_s"].as_f64() > Some(0.0)
    });
    drop(input);
    producer.wait().ok();

    cluster.kill(2);
    let text = eventually("the others lead", || {
        Some(cluster.run("top --interval 200ms").ok()).filter(|text| text.contains("0 leaderless, 6 under-replicated"))
    });
    assert!(text.starts_with("nodes: 2 of 3 up") && text.contains(" down ") && !text.contains('\u{1b}'), "{text}");
    cluster.run("top --interval 1ms").fails(2, "200ms or more");
}

#[test]
fn json_logs_sum_up_elections_and_are_flushed_at_the_end() {
    let (root, port) = (TempDir::new().unwrap(), free_ports());
    let start = || start_ready(serve(port, root.path().into()).arg("--log-format=json"), port);
    let node = start();
    client(port, "topic create wide --partitions 300").wait().ok();
    node.stop(Signal::TERM).ok();

    let node = start();
    let parse = |log: &str| log.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let elections = |lines: Vec<Value>| lines.iter().filter_map(|it| it["fields"]["elections"].as_u64()).sum::<u64>();
    wait_until("the elections are logged", || {
        let log = node.log();
        elections(parse(&log[..log.rfind('\n').unwrap_or(0)])) >= 300
    });
    let lines = parse(&node.stop(Signal::TERM).stderr);
    assert!(lines.len() < 30 && lines.iter().any(|it| it["message"].as_str().unwrap().starts_with("stopping")));
}

#[test]
fn a_node_whose_standard_error_is_blocked_serves_and_stops() {
    let (root, port) = (TempDir::new().unwrap(), free_ports());
    let (_unread, mut pipe) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while pipe.write(b"x").is_ok() {}
    rustix::io::ioctl_fionbio(&pipe, false).unwrap();
    let mut node = serve(port, root.path().into()).stdout(Stdio::null()).stderr(pipe).spawn().unwrap();

    wait_until("the node is ready", || scrape(port + 2).is_some_and(|page| value(&page, "corelog_ready") == Some(1.0)));
    client(port, "topic create orders").wait().ok();
    kill_process(Pid::from_child(&node), Signal::TERM).unwrap();
    wait_until("the node has stopped", || node.try_wait().unwrap().is_some());
    assert!(node.wait().unwrap().success());
}

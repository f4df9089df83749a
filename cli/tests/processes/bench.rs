//! `corelog bench`.

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::{Cluster, column, sum};
use crate::process::{Process, corelog, wait_until};

const SMALL: &str = "--partitions 2 --producers 2 --consumers 2 --record-size 100 --batch 10";

/// Checks the fields that every report has, and returns its count of records.
#[track_caller]
fn records(report: &Value) -> u64 {
    assert_eq!(report["errors"], 0, "{report}");
    assert!(report["records_per_s"].is_f64() && report["mib_per_s"].is_f64(), "{report}");
    let latencies = ["p50", "p99", "p999", "max"].map(|field| report["latency_us"][field].as_u64().unwrap());
    assert!(latencies.is_sorted(), "{report}");
    report["records"].as_u64().filter(|records| *records > 0).unwrap()
}

#[test]
fn a_named_topic_is_kept_with_exactly_the_counted_records() {
    let cluster = Cluster::start(1);

    let produced = records(&cluster.json(&format!("bench produce {SMALL} --topic kept --duration 1s --rate 2000")));

    assert!(produced <= 2000);
    assert_eq!(sum(&cluster.partitions("kept"), "end_offset"), produced);
    assert_eq!(records(&cluster.json(&format!("bench consume {SMALL} --topic kept --duration 1m"))), produced);
}

#[test]
fn each_workload_removes_its_temporary_topic() {
    let cluster = Cluster::start(1);

    records(&cluster.json(&format!("bench produce {SMALL} --duration 1s")));
    records(&cluster.json(&format!("bench e2e {SMALL} --duration 1s --rate 1000")));
    assert_eq!(records(&cluster.json(&format!("bench consume {SMALL} --fill 100kB --duration 1m"))), 1000);

    assert_eq!(cluster.json("topic list"), json!([]));
}

#[test]
fn an_interrupted_run_removes_its_topic_and_fails() {
    let cluster = Cluster::start(1);
    let bench = cluster.spawn(&format!("bench produce {SMALL} --duration 1h --rate 100"));
    wait_until("the topic exists", || cluster.json("topic list") != json!([]));

    bench.stop(Signal::INT).fails(1, "interrupted");

    assert_eq!(cluster.json("topic list"), json!([]));
}

#[test]
fn a_rebalance_moves_a_fair_share_and_repeats_nothing() {
    let cluster = Cluster::start(3);

    let report = cluster.json("bench rebalance --partitions 12 --members 3 --runs 1 --interval 50ms");

    assert_eq!(report["errors"], 0);
    for change in [&report["join"], &report["leave"]] {
        assert_eq!(change["moved"], 3, "{report}");
        assert!(["resume_ms", "gap_ms", "baseline_gap_ms"].iter().all(|field| change[field].as_f64().unwrap() > 0.0));
    }
    assert_eq!((cluster.json("topic list"), cluster.json("group list")), (json!([]), json!([])));
}

#[test]
fn the_disk_is_measured_in_four_ways_and_left_empty() {
    let folder = TempDir::new().unwrap();
    let mut command = corelog("bench disk --json --size 16MiB --duration 200ms --dir");

    let report = Process::start(command.arg(folder.path())).wait().json();

    let cases = &report["cases"];
    assert_eq!(column(cases, "block_bytes"), json!([1 << 20, 1 << 20, 4096, 4096]));
    assert_eq!(column(cases, "depth"), json!([4, 4, 1, 1]));
    assert_eq!(column(cases, "blocks"), json!(["fresh", "written", "fresh", "written"]));
    assert_eq!(cases.as_array().unwrap().iter().map(records).nth(1), Some(records(&report)));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

//! `corelog bench`.

use std::fs;
use std::path::Path;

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

    let report = cluster.json(&format!("bench produce {SMALL} --topic kept --duration 1s --rate 2000 --keys 50"));

    let produced = records(&report);
    assert_eq!(produced + report["unsent"].as_u64().unwrap(), 2000);
    assert_eq!(report["verified"], produced);
    assert_eq!(sum(&cluster.partitions("kept"), "end_offset"), produced);
    assert_eq!(records(&cluster.json(&format!("bench consume {SMALL} --topic kept --duration 1m"))), produced);
}

#[test]
fn each_workload_removes_its_temporary_topic() {
    let cluster = Cluster::start(1);

    records(&cluster.json(&format!("bench produce {SMALL} --duration 1s")));
    let followed = cluster.json(&format!("bench e2e {SMALL} --duration 1s --rate 1000"));
    assert_eq!(followed["verified"], records(&followed));
    assert_eq!(records(&cluster.json(&format!("bench consume {SMALL} --fill 100kB --duration 1m"))), 1000);

    assert_eq!(cluster.json("topic list"), json!([]));
}

#[test]
fn a_group_reads_compressed_records_once_and_is_removed() {
    let cluster = Cluster::start(1);
    let load = "--partitions 5 --producers 2 --consumers 2 --record-size 100 --batch 10 --group --compression zstd";

    let followed = cluster.json(&format!("bench e2e {load} --duration 1s --rate 1000 --topic kept"));
    let read = cluster.json(&format!("bench consume {load} --topic kept --duration 1m"));

    assert_eq!((&followed["verified"], &read["verified"]), (&json!(records(&followed)), &json!(records(&read))));
    assert_eq!(records(&read), sum(&cluster.partitions("kept"), "end_offset"));
    assert!(cluster.run("consume kept --count 50").ok().contains("price_cents"));
    assert_eq!(cluster.json("group list"), json!([]));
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
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_repeated_batch_and_an_altered_record_fail_the_run() {
    let cluster = Cluster::start(1);
    cluster.json("bench consume --topic kept --partitions 1 --producers 1 --batch 2 --record-size 100 --fill 200B");
    let mut copies = cluster.run("consume kept --until-end --json").json_lines();
    copies[1] = json!({"value": "something else"});
    cluster.spawn("produce kept --input json").feed(format!("{}\n{}\n", copies[0], copies[1])).ok();

    let ended = cluster.run("bench consume --topic kept --json");

    ended.fails(1, "partition 0 has a repeated batch at offset 2");
    let report: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert_eq!(report["errors_by_kind"], json!({"altered": 1, "repeated": 2}));
}

#[test]
fn a_run_is_saved_as_a_page_and_compared_with_another() {
    let (cluster, folder) = (Cluster::start(1), TempDir::new().unwrap());
    let within = |line: &str| Process::start(cluster.command(line).current_dir(&folder)).wait();

    let mut report = within(&format!("bench produce {SMALL} --duration 500ms --json --report run.html")).json();
    for (name, rate) in [("a.json", 100.0), ("b.json", 150.0)] {
        report["mib_per_s"] = json!(rate);
        fs::write(folder.path().join(name), report.to_string()).unwrap();
    }

    let page = fs::read_to_string(folder.path().join("run.html")).unwrap();
    assert_eq!(page.matches("<svg").count(), 3);
    assert_eq!((&report["cluster"]["nodes"], &report["cluster"]["tls"]), (&json!(1), &json!(false)));
    for field in [&report["date"], &report["version"], &report["machine"]["kernel"], &report["cluster"]["servers"]] {
        assert!(page.contains(field.as_str().unwrap()), "{field}");
    }
    let table = within("bench compare a.json b.json").ok();
    assert!(table.lines().any(|line| line.contains("throughput") && line.ends_with("+50.0%  better")), "{table}");
    within("bench compare a.json run.html").fails(1, "run.html: it is not one JSON value");
    within("bench produce --duration 1h --report missing/run.html").fails(1, "cannot write missing/run.html");
}

fn suite(flags: &str, folder: &TempDir) -> Process {
    Process::start(corelog(&format!("bench suite --quick --json --dir data {flags}")).current_dir(folder))
}

/// How many processes have `folder` as their working directory.
fn users_of(folder: &Path) -> usize {
    let inside = |process: &fs::DirEntry| fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd == folder);
    fs::read_dir("/proc").unwrap().flatten().filter(inside).count()
}

#[track_caller]
fn assert_nothing_is_left(folder: &TempDir) {
    assert_eq!((fs::read_dir(folder.path().join("data")).unwrap().count(), users_of(folder.path())), (0, 0));
}

#[test]
fn the_suite_holds_figures_against_targets_and_cleans_up() {
    let folder = TempDir::new().unwrap();

    let flags = "--only one-at-a-time,two-shards --nodes 1 --duration 500ms --report suite.html --plot suite.svg";
    let report = suite(flags, &folder).wait().json();

    assert_eq!(column(&report["workloads"], "name"), json!(["one-at-a-time", "two-shards"]));
    let forwarded = &report["workloads"][1]["figures"][2];
    assert_eq!((&forwarded["value"], &forwarded["met"]), (&json!(0.0), &json!(true)), "{forwarded}");
    assert!(fs::read_to_string(folder.path().join("suite.html")).unwrap().contains("requests forwarded"));
    assert!(fs::read_to_string(folder.path().join("suite.svg")).unwrap().starts_with("<svg"));
    assert_nothing_is_left(&folder);

    fs::write(folder.path().join("suite.json"), report.to_string()).unwrap();
    let compared = Process::start(corelog("bench compare suite.json suite.json --json").current_dir(&folder)).wait();
    assert_eq!(column(&compared.json()["rows"], "change_percent"), json!(vec![0.0; 6]));
}

#[test]
fn the_suite_reads_back_what_it_wrote_through_the_kafka_port() {
    let folder = TempDir::new().unwrap();

    let report = suite("--only kafka-port --duration 500ms", &folder).wait().json();

    let runs = report["workloads"][0]["runs"].as_array().unwrap();
    let kafka: Vec<_> =
        runs.iter().filter(|run| run["label"].as_str().unwrap().starts_with("Kafka, consume")).collect();
    assert!(!kafka.is_empty() && kafka.iter().all(|run| run["report"]["records"] == 6000), "{report}");
    assert_nothing_is_left(&folder);
}

#[test]
fn a_workload_that_fails_is_reported_and_the_next_one_runs() {
    let folder = TempDir::new().unwrap();

    let ended = suite("--only consume --duration 100ms --runtime no-such-runtime", &folder).wait();

    ended.fails(1, "consume, 1 node failed; consume, 3 nodes failed");
    let report: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert!(report["workloads"][1]["error"].as_str().unwrap().contains("has ended; the end of its log: error"));
    assert_nothing_is_left(&folder);
}

#[test]
fn an_interrupted_suite_leaves_no_node_and_no_file() {
    let folder = TempDir::new().unwrap();
    let suite = suite("--only idle --duration 3s", &folder);
    wait_until("the nodes run", || users_of(folder.path()) == 4);

    suite.stop(Signal::INT).fails(1, "interrupted");

    assert_nothing_is_left(&folder);
}

#[test]
fn the_suite_times_and_checks_the_clients_calls_and_the_commands() {
    let folder = TempDir::new().unwrap();

    let report = suite("--only interfaces --duration 100ms", &folder).wait().json();

    assert_eq!(column(&report["workloads"], "name"), json!(["keyed-records", "large-records", "codecs", "commands"]));
    let figures = report["workloads"].as_array().unwrap().iter().flat_map(|it| it["figures"].as_array().unwrap());
    assert_eq!(figures.filter(|figure| figure["value"].as_f64() > Some(0.0)).count(), 8 + 4 + 30 + 24, "{report}");
    assert_nothing_is_left(&folder);
}

#[cfg(feature = "kafka-bench")]
#[test]
fn a_group_of_librdkafka_reads_compressed_records_once_and_is_removed() {
    let cluster = Cluster::start_with(1, |serve, port| _ = serve.arg(format!("--kafka-listen=127.0.0.1:{}", port + 3)));
    let load = format!("{SMALL} --kafka 127.0.0.1:{} --group --compression lz4 --topic kept", cluster.port(1) + 3);

    let followed = cluster.json(&format!("bench e2e {load} --duration 1s --rate 1000"));
    let read = cluster.json(&format!("bench consume {load} --duration 1m"));

    assert_eq!((&followed["verified"], &read["verified"]), (&json!(records(&followed)), &json!(records(&followed))));
    assert_eq!((&read["cluster"]["protocol"], cluster.json("group list")), (&json!("kafka"), json!([])));
}

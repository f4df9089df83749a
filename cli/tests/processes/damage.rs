//! Finding damage on a stopped node, and giving up what no replica can repair.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, column};
use crate::process::{Ended, Process, corelog, wait_until};

const DOOMED: &str = "this record will rot on the disk";

/// A stopped node whose topic holds three batches of one record. The second is `DOOMED`.
fn stopped_node() -> Cluster {
    let mut cluster = Cluster::with_orders(1, 1, "before\n");
    for line in [DOOMED, "after"] {
        cluster.spawn("produce orders").feed(line).ok();
    }
    cluster.stop(1, Signal::TERM).ok();
    cluster
}

fn inspect(dir: &Path, flags: &str) -> Ended {
    Process::start(corelog(&format!("inspect {flags}")).arg(dir)).wait()
}

/// Everything under `dir`, with its time of change and, for a file, its bytes.
pub fn contents(dir: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let mut found = BTreeMap::from([(dir.to_owned(), (dir.metadata().unwrap().modified().unwrap(), Vec::new()))]);
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(contents(&path));
        } else {
            found.insert(path.clone(), (path.metadata().unwrap().modified().unwrap(), fs::read(path).unwrap()));
        }
    }
    found
}

/// Flips a byte of the first occurrence of `text`, and returns the file's path within `dir`.
fn rot(dir: &Path, text: &str) -> PathBuf {
    let find = |(path, (_, bytes)): (_, (_, Vec<u8>))| Some((path, memchr::memmem::find(&bytes, text.as_bytes())?));
    let (path, position): (PathBuf, _) = contents(dir).into_iter().find_map(find).expect("the text is stored");
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[!text.as_bytes()[0]], position as u64).unwrap();
    file.sync_all().unwrap();
    path.strip_prefix(dir).unwrap().to_owned()
}

/// The report of an inspection that must have found damage.
fn damage_report(dir: &Path) -> Value {
    let ended = inspect(dir, "--json");
    ended.fails(1, "is damaged in 1 place");
    serde_json::from_slice(&ended.stdout).unwrap()
}

fn log_of_orders(report: &Value) -> &Value {
    let mut logs = report["shards"].as_array().unwrap().iter().flat_map(|shard| shard["logs"].as_array().unwrap());
    logs.find(|log| log["consensus_group"] != 0).unwrap()
}

#[test]
fn inspect_lists_a_stopped_node_finds_a_flipped_byte_and_changes_nothing() {
    let cluster = stopped_node();
    let dir = cluster.data_dir(1);
    let before = contents(&dir);
    assert!(inspect(&dir, "").ok().ends_with("no damage found\n"));
    let report = inspect(&dir, "--json").json();
    assert_eq!((&report["identity"]["node"], column(&report["shards"], "shard")), (&json!(1), json!([0, 1])));
    assert_eq!(log_of_orders(&report)["end_offset"], 3);
    assert!(contents(&dir) == before);

    let file = rot(&dir, DOOMED);
    let before = contents(&dir);
    let report = damage_report(&dir);
    assert_eq!(column(&report["findings"], "file"), json!([file]));
    assert_eq!(column(&log_of_orders(&report)["damage"], "start_offset"), json!([1]));
    assert!(contents(&dir) == before);
}

#[test]
fn inspect_refuses_a_running_node_and_a_directory_that_is_none() {
    let cluster = Cluster::start(1);
    inspect(&cluster.data_dir(1), "").fails(1, "stop that node first");
    inspect(cluster.root.path(), "").fails(1, "no identity file");
    inspect(&cluster.data_dir(2), "").fails(1, "cannot open");
    assert!(!cluster.data_dir(2).exists());
}

#[test]
fn a_bad_copy_of_the_identity_is_reported_and_the_next_start_mends_it() {
    let mut cluster = stopped_node();
    let dir = cluster.data_dir(1);
    rot(&dir, "corelogI");
    assert_eq!(column(&damage_report(&dir)["findings"], "file"), json!(["identity"]));

    cluster.restart();
    cluster.stop(1, Signal::TERM).ok();
    assert_eq!(inspect(&dir, "--json").json()["findings"], json!([]));
}

#[test]
fn lost_records_stop_a_consumer_until_the_loss_is_accepted() {
    let mut cluster = stopped_node();
    rot(&cluster.data_dir(1), DOOMED);
    cluster.restart();
    let stopped = cluster.run("consume orders --until-end");
    stopped.fails(1, "from offset 1 to before 2");
    assert_eq!(stopped.stdout, b"before\n");
    assert_eq!(cluster.run("consume orders --from 2 --until-end").ok(), "after\n");

    cluster.run("topic accept-loss orders").fails(2, "give up 1 record of topic orders");
    cluster.run("topic accept-loss orders --partition 1 --yes").fails(1, "no partition 1");
    let lost = json!([{"partition": 0, "start_offset": 1, "end_offset": 2}]);
    assert_eq!(cluster.json("topic accept-loss orders --partition 0 --yes")["lost"], lost);

    wait_until("the loss is stored", || cluster.run("topic accept-loss orders").stdout.starts_with(b"nothing"));
    assert_eq!(cluster.run("consume orders --until-end").ok(), "before\nafter\n");
}

//! `corelog doctor`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::cluster::{Cluster, numbered};
use crate::process::{Ended, Process, corelog};

fn doctor(data_dir: &Path) -> Ended {
    Process::start(corelog("doctor --json --data-dir").arg(data_dir)).wait()
}

/// The finding of one check. The verdict depends on the machine, so it need only agree with the findings.
#[track_caller]
fn finding(ended: &Ended, check: &str) -> Value {
    let report: Value = serde_json::from_slice(&ended.stdout).expect(&ended.stderr);
    let checks = report["checks"].as_array().unwrap();
    let failed = checks.iter().any(|finding| finding["status"] == "fail");
    assert_eq!((ended.code, &report["fit"]), (Some(failed.into()), &Value::from(!failed)), "{report}");
    checks.iter().find(|finding| finding["check"] == check).expect(check).clone()
}

fn names(directory: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(directory).unwrap().map(|it| format!("{:?}", it.unwrap().file_name())).collect();
    names.sort();
    names
}

#[test]
fn a_directory_that_does_not_exist_is_measured_and_not_created() {
    let root = tempfile::tempdir().unwrap();
    let ended = doctor(&root.path().join("deep/down"));
    assert!(finding(&ended, "data_dir")["found"].as_str().unwrap().contains("does not exist yet"));
    assert!(finding(&ended, "flush_latency")["found"].as_str().unwrap().starts_with("median"));
    assert!(names(root.path()).is_empty());
}

#[test]
fn a_running_node_is_not_disturbed() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..10));
    let before = names(&cluster.data_dir(1));
    assert_eq!(finding(&doctor(&cluster.data_dir(1)), "data_dir")["status"], "ok");
    assert_eq!(names(&cluster.data_dir(1)), before);
    assert_eq!(cluster.run("consume orders --until-end").ok(), numbered(0..10));
}

#[test]
fn a_path_that_cannot_become_a_directory_fails_and_its_name_stays_text() {
    let root = tempfile::tempdir().unwrap();
    let (file, link) = (root.path().join("file\u{1b}[2J"), root.path().join("link"));
    fs::write(&file, "mine").unwrap();
    std::os::unix::fs::symlink("nowhere", &link).unwrap();
    for path in [&file, &file.join("below"), &link] {
        assert_eq!(finding(&doctor(path), "data_dir")["status"], "fail");
    }
    let table = Process::start(corelog("doctor --data-dir").arg(&file)).wait();
    table.fails(1, "data_dir");
    let table = String::from_utf8(table.stdout).unwrap();
    assert!(table.contains("WHAT TO CHANGE") && !table.contains('\u{1b}'), "{table}");
    assert_eq!(fs::read_to_string(&file).unwrap(), "mine");
}

#[test]
fn low_limits_are_found() {
    let root = tempfile::tempdir().unwrap();
    let script = r#"ulimit -n 12 && ulimit -l 0 && exec "$0" doctor --json --data-dir "$1""#;
    let mut shell = Command::new("sh");
    let ended = Process::start(shell.args(["-c", script, env!("CARGO_BIN_EXE_corelog")]).arg(root.path())).wait();
    assert_eq!(finding(&ended, "open_files")["status"], "fail");
    assert_eq!(finding(&ended, "locked_memory")["status"], "warn");
}

//! Data directories that the release of format 1 has written. They never change.
//!
//! Each file is a line `file PATH LENGTH`, and a line `POSITION BASE64` for each stretch that is not zero.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::nodes::{IDS, Nodes, this_release};
use crate::cluster::{client, column, free_ports, numbered, serve, start_ready};
use crate::process::{Process, corelog, wait_until};

const ONE_NODE: &str = include_str!("../../fixtures/format-1.txt");
/// Three nodes that were killed. They have users, tokens, groups of every kind and rewritten files.
const CLUSTER: &str = include_str!("../../fixtures/format-1-cluster.txt");
/// What that release printed just before, one [`Answer`] a line.
const ANSWERS: &str = include_str!("../../fixtures/format-1-cluster.jsonl");

#[derive(Deserialize)]
struct Answer {
    run: String,
    /// Its variables.
    login: BTreeMap<String, String>,
    /// Its lines of JSON, less the fields that may change. `None` if the command was refused.
    prints: Option<Value>,
}

#[test]
fn a_directory_of_format_1_is_read_whole() {
    let (root, port) = (TempDir::new().unwrap(), free_ports());
    unpack(ONE_NODE, root.path());
    Process::start(corelog("inspect").arg(root.path())).wait().ok();
    let _node = start_ready(&mut serve(port, root.path().to_owned()), port);
    let run = |line: &str| client(port, line).wait();

    assert_eq!(run("consume orders --partition 0 --until-end").ok(), numbered(0..6));
    assert_eq!(run("consume orders --partition 1 --until-end").ok(), numbered(6..9));
    let keyed = run("consume shop/late --until-end --json").json();
    assert_eq!((&keyed["key"], &keyed["value"], &keyed["offset"]), (&json!("k"), &json!("v"), &json!(0)));
    let group = run("group describe billing --json").json();
    assert_eq!(column(&group["partitions"], "committed"), json!([3, 3]));
    assert_eq!(run("consume orders --group billing --until-end").ok(), numbered(3..6));
    client(port, "produce orders --partition 1").feed("9\n").ok();
    assert_eq!(column(&run("topic describe orders --json").json()["partitions"], "end_offset"), json!([6, 4]));
}

#[test]
fn a_killed_cluster_of_format_1_answers_as_it_did_before_and_after_the_switch() {
    let (mut nodes, answers) = (Nodes::new(), ANSWERS.lines().map(|line| serde_json::from_str(line).unwrap()));
    let answers: Vec<Answer> = answers.collect();
    unpack(CLUSTER, nodes.0.root.path());
    IDS.into_iter().for_each(|id| _ = Process::start(corelog("inspect").arg(nodes.0.data_dir(id))).wait().ok());

    // The node that stays down holds the switch back.
    nodes.start(&[1, 3], this_release());
    answers.iter().for_each(|answer| answer.check(&nodes));
    assert_eq!(nodes.formats(), [1; 3]);

    nodes.start(&[2], this_release());
    wait_until("all have switched", || nodes.formats() == [2; 3]);
    IDS.into_iter().for_each(|id| nodes.stop(id, Signal::KILL));
    nodes.start(&IDS, this_release());
    answers.iter().for_each(|answer| answer.check(&nodes));

    let as_root = |line| Process::start(nodes.command(this_release(), line).envs(&answers[0].login));
    as_root("produce orders --partition 2").feed("36\n").ok();
    let rest = as_root("consume orders --group billing --until-end --json").wait().json_lines();
    let mut places = Vec::from_iter(rest.iter().map(|it| (it["partition"].as_u64(), it["offset"].as_u64())));
    places.sort();
    let expected = [(0, 12), (0, 13), (1, 12), (1, 13), (2, 6), (2, 7), (2, 8)];
    assert_eq!(places, expected.map(|(partition, offset)| (Some(partition), Some(offset))));
}

impl Answer {
    fn check(&self, nodes: &Nodes) {
        let Self { run, login, prints } = self;
        let ended = Process::start(nodes.command(this_release(), run).arg("--json").envs(login)).wait();
        match prints {
            Some(then) => {
                let now = Value::from(ended.json_lines());
                assert!(contains(&now, then), "`{run}` printed\n{then}\nand now prints\n{now}");
            }
            None => {
                let is_refusal =
                    ["lacks a permission", "wrong", "locked"].iter().any(|words| ended.stderr.contains(words));
                assert!(ended.code != Some(0) && is_refusal, "`{run}` is not refused: {}", ended.stderr);
            }
        }
    }
}

/// Whether they are equal, but for further fields in `now`.
fn contains(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| contains(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| contains(now, then))
        }
        _ => now == then,
    }
}

fn unpack(text: &str, root: &Path) {
    for packed in text.strip_prefix("file ").unwrap().split("\nfile ") {
        let mut lines = packed.lines().map(|line| line.split_once(' ').unwrap());
        let (path, len) = lines.next().unwrap();
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        let file = fs::File::create(root.join(path)).unwrap();
        file.set_len(len.parse().unwrap()).unwrap();
        for (position, bytes) in lines {
            file.write_all_at(&BASE64_STANDARD.decode(bytes).unwrap(), position.parse().unwrap()).unwrap();
        }
    }
}

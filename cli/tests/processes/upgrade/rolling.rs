//! A rolling upgrade from the binary of an earlier release, which `tests/upgrade/run` builds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use super::nodes::{IDS, Nodes, serve, this_release};
use crate::cluster::{column, sum};
use crate::process::{Ended, Feeder, Process, wait_until};
use crate::secured::ROOT_PASSWORD;

/// The value at each partition and offset.
type Records = BTreeMap<(u64, u64), String>;

/// The command line of one release, logged in as root.
struct Client {
    binary: PathBuf,
    token: String,
}

impl Client {
    fn spawn(&self, nodes: &Nodes, line: &str) -> Process {
        Process::start(nodes.command(&self.binary, line).env("CORELOG_TOKEN", &self.token))
    }

    #[track_caller]
    fn json(&self, nodes: &Nodes, line: &str) -> Value {
        self.spawn(nodes, &format!("{line} --json")).wait().json()
    }

    /// Changes the metadata in several ways, so that every node has to apply what this release asks for.
    fn administer(&self, nodes: &Nodes) {
        let run = |line: &str, input: &str| self.spawn(nodes, line).feed(input).ok();
        run("topic create scratch --partitions 2 --retention-size 1GiB", "");
        run("produce scratch --partition 1 --compression zstd", "a\nb\n");
        assert_eq!(run("consume scratch --group visitors --until-end", ""), "a\nb\n");
        run("group seek visitors --topic scratch --to earliest", "");
        run("topic purge scratch --yes", "");
        assert_eq!(column(&self.json(nodes, "topic describe scratch")["partitions"], "start_offset")[1], 2);
        run("group delete visitors --yes", "");
        run("topic delete scratch --yes", "");
    }
}

/// Numbered lines that trickle into `corelog produce`.
struct Producer {
    name: &'static str,
    process: Process,
    feeder: Feeder,
}

impl Producer {
    fn start(name: &'static str, mut process: Process) -> Self {
        let lines = move |numbers: Range<u64>| numbers.map(|number| format!("{name}-{}\n", number + 1)).collect();
        let feeder = Feeder::start(process.input(), Duration::from_millis(50), 10, lines);
        Self { name, process, feeder }
    }

    /// Every line must have been acknowledged, and each partition's in their order.
    fn finish(self) -> Records {
        let sent = self.feeder.stop() as usize;
        let acks = without_complaint(self.process.wait()).ok();
        let parse = |ack: &str| <[u64; 3]>::try_from(Vec::from_iter(ack.split_whitespace().flat_map(str::parse)));
        let acks = acks.lines().map(|ack| parse(ack).unwrap());
        let lines = BTreeMap::from_iter(acks.map(|[line, partition, offset]| ((partition, offset), line)));
        assert_eq!(lines.len(), sent);
        assert!(lines.iter().map(|((partition, _), line)| (partition, line)).is_sorted(), "{} is reordered", self.name);
        lines.into_iter().map(|(place, line)| (place, format!("{}-{line}", self.name))).collect()
    }
}

#[track_caller]
fn without_complaint(ended: Ended) -> Ended {
    assert!(!["error", "warn"].iter().any(|word| ended.stderr.to_lowercase().contains(word)), "{}", ended.stderr);
    ended
}

/// Fails if one was printed twice.
#[track_caller]
fn records(printed: Vec<Value>) -> Records {
    let record = |it: &Value| Some(((it["partition"].as_u64()?, it["offset"].as_u64()?), it["value"].as_str()?.into()));
    let records = Records::from_iter(printed.iter().map(|it| record(it).unwrap()));
    assert_eq!(records.len(), printed.len(), "a record was delivered twice");
    records
}

fn contents(path: &Path) -> BTreeSet<(PathBuf, Vec<u8>)> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read(path).unwrap())].into(),
    }
}

#[test]
#[ignore = "it needs the binary of an earlier release; run tests/upgrade/run"]
fn a_cluster_is_upgraded_node_by_node_under_load_and_can_go_back_until_the_last() {
    let earlier = PathBuf::from(std::env::var_os("OLD_CORELOG").expect("OLD_CORELOG names the earlier binary"));
    let mut nodes = Nodes::new();
    nodes.start(&IDS, &earlier);
    assert_eq!(nodes.formats(), [1; 3], "OLD_CORELOG is not a release of format 1");
    let mut login = nodes.command(&earlier, "token create load");
    let token = Process::start(login.env("CORELOG_USER", "root").env("CORELOG_PASSWORD", ROOT_PASSWORD)).wait().ok();
    let [old, new] = [&earlier, this_release()].map(|it| Client { binary: it.into(), token: token.trim().into() });

    old.json(&nodes, "topic create orders --partitions 6");
    let produce = |name, client: &Client, flags| {
        Producer::start(name, client.spawn(&nodes, &format!("produce orders --print-acks {flags}")))
    };
    let producers = [produce("plain", &old, ""), produce("lz4", &old, "--compression lz4"), produce("new", &new, "")];
    let join = |client: &Client, group| {
        client.spawn(&nodes, &format!("consume orders --json --session-timeout 1m --group {group}"))
    };
    let groups = [
        ("billing", [join(&old, "billing"), join(&old, "billing")]),
        ("mixed", [join(&old, "mixed"), join(&new, "mixed")]),
    ];
    let delivered = |members: &[Process; 2]| members.iter().map(|member| member.lines().len()).sum::<usize>();
    let assert_serves = |nodes: &Nodes| {
        wait_until("every replica is in sync", || {
            let status = old.json(nodes, "cluster status");
            let all_alive = column(&status["nodes"], "alive") == Value::from([true; 3]);
            all_alive && status["leaderless"] == 0 && status["under_replicated"] == 0
        });
        [&old, &new].into_iter().for_each(|client| client.administer(nodes));
        for (_, members) in &groups {
            let before = delivered(members);
            wait_until("the group reads on", || delivered(members) > before + 100);
        }
    };
    assert_serves(&nodes);

    // Each node runs each release on what the other has left, after a stop or a kill.
    let (back, forward) = (earlier.as_path(), this_release());
    for (id, signal, binary) in [
        (1, Signal::TERM, forward),
        (2, Signal::KILL, forward),
        (1, Signal::KILL, back),
        (3, Signal::TERM, forward),
        (2, Signal::TERM, back),
        (1, Signal::TERM, forward),
    ] {
        nodes.stop(id, signal);
        nodes.start(&[id], binary);
        assert_serves(&nodes);
        assert_eq!(nodes.formats(), [1; 3]);
    }
    nodes.stop(2, Signal::TERM);
    nodes.start(&[2], forward);
    wait_until("all have switched", || nodes.formats() == [2; 3]);
    assert_serves(&nodes);

    nodes.stop(3, Signal::TERM);
    let files = contents(&nodes.0.data_dir(3));
    Process::start(&mut serve(&nodes.0, 3, back)).wait().fails(1, "run a newer release");
    assert!(contents(&nodes.0.data_dir(3)) == files, "the refused directory has changed");
    nodes.start(&[3], forward);
    assert_serves(&nodes);

    let acknowledged = producers.map(Producer::finish);
    let count = acknowledged.iter().map(Records::len).sum::<usize>();
    let acknowledged = Records::from_iter(acknowledged.into_iter().flatten());
    assert_eq!(acknowledged.len(), count, "an offset was acknowledged twice");
    for client in [&old, &new] {
        let stored = records(client.spawn(&nodes, "consume orders --until-end --json").wait().json_lines());
        assert!(stored == acknowledged, "{} records are stored, of {count} that were acknowledged", stored.len());
    }
    for (group, members) in groups {
        let committed = || sum(&old.json(&nodes, &format!("group describe {group}"))["partitions"], "committed");
        wait_until("the group has committed everything", || committed() == count as u64);
        let printed = members.into_iter().flat_map(|member| without_complaint(member.stop(Signal::TERM)).json_lines());
        assert!(records(printed.collect()) == acknowledged, "group {group} has missed records");
    }
    IDS.into_iter().for_each(|id| nodes.stop(id, Signal::TERM));
    println!("{count} records were acknowledged, stored and delivered to two groups, each once");
}

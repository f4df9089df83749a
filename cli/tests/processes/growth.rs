//! A cluster that grows and shrinks under load.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::{column, free_ports, numbered, serve, wait_ready};
use crate::process::{Ended, Process, corelog, eventually};

/// Nodes 1 to 3 found the cluster, and later ones join it.
struct Site {
    nodes: BTreeMap<u16, Process>,
    first_port: u16,
    root: TempDir,
}

impl Site {
    fn found() -> Self {
        let mut site = Self { nodes: BTreeMap::new(), first_port: free_ports(), root: TempDir::new().unwrap() };
        site.start(&[1, 2, 3]);
        site
    }

    fn port(&self, id: u16) -> u16 {
        self.first_port + id * 3
    }

    fn command_line(&self, id: u16) -> Command {
        let peer = |id| format!("127.0.0.1:{}", self.port(id) + 1);
        let mut command = serve(self.port(id), self.root.path().join(id.to_string()));
        command.arg(format!("--node-id={id}")).arg(match id {
            ..=3 => format!("--bootstrap=1={},2={},3={}", peer(1), peer(2), peer(3)),
            _ => format!("--join={}", peer(1)),
        });
        command
    }

    fn start(&mut self, ids: &[u16]) {
        for &id in ids {
            self.nodes.insert(id, Process::start(&mut self.command_line(id)));
        }
        for &id in ids {
            let admin = self.port(id) + 2;
            wait_ready(self.nodes.get_mut(&id).unwrap(), admin);
        }
    }

    fn stop(&mut self, id: u16, signal: Signal) -> Ended {
        self.nodes.remove(&id).unwrap().stop(signal)
    }

    fn spawn(&self, line: &str) -> Process {
        let servers: Vec<_> = self.nodes.keys().map(|id| format!("127.0.0.1:{}", self.port(*id))).collect();
        Process::start(corelog(line).env("CORELOG_SERVER", servers.join(",")))
    }

    #[track_caller]
    fn run(&self, line: &str) -> Ended {
        self.spawn(line).wait()
    }

    #[track_caller]
    fn wait_until(&self, what: &str, holds: fn(&Value) -> bool) -> Value {
        eventually(what, || {
            thread::sleep(Duration::from_millis(100));
            Some(self.run("cluster status --json").json()).filter(holds)
        })
    }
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
    let mut site = Site::found();
    site.run("topic create orders --partitions 10").ok();
    let mut producer = site.spawn("produce orders --print-acks");
    let (mut input, (stop, stopped)) = (producer.input(), mpsc::channel::<()>());
    let feeder = thread::spawn(move || {
        let mut lines = 0;
        while stopped.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            input.write_all(numbered(lines + 1..lines + 11).as_bytes()).unwrap();
            lines += 10;
        }
        lines
    });

    site.start(&[4, 5]);
    site.wait_until("five nodes are even", is_even);
    drop(site.stop(1, Signal::KILL));
    assert_eq!(site.run("node remove 1 --yes").ok(), "removed node 1\n");
    for id in 2..=5 {
        site.stop(id, Signal::TERM).ok();
        site.start(&[id]);
        site.wait_until("every replica is in sync", is_whole);
    }
    let status = site.wait_until("four nodes are even", is_even);
    drop(stop);

    assert_eq!(column(&status["nodes"], "id"), json!([2, 3, 4, 5]));
    let lines = feeder.join().unwrap();
    // Each line holds its own number, so a record reads as its acknowledgement does.
    let mut acknowledged: Vec<_> = producer.wait().ok().lines().map(str::to_owned).collect();
    let as_ack = |it: Value| format!("{} {} {}", it["value"].as_str().unwrap(), it["partition"], it["offset"]);
    let mut stored: Vec<_> =
        site.run("consume orders --until-end --json").json_lines().into_iter().map(as_ack).collect();
    acknowledged.sort();
    stored.sort();
    assert!(stored.len() as u64 == lines && stored == acknowledged);
    Process::start(&mut site.command_line(1)).wait().fails(3, "node 1 has been removed from the cluster");
}

#[test]
fn the_commands_say_what_they_have_done_and_why_they_refuse() {
    let site = Site::found();
    site.run("topic create orders --partitions 3").ok();
    site.run("node drain 9").fails(1, "the cluster has no node 9");
    site.run("node remove 3").fails(2, "add --yes");
    site.run("node remove 3 --yes").fails(1, "topic `orders` has 3 replicas");
    site.run("topic alter orders --replicas 4").fails(1, "cluster of 3");

    assert!(site.run("node drain 3").ok().contains("leaderships only: it keeps 3 replicas"));
    assert!(site.run("cluster status").ok().contains("alive,draining"));
    assert_eq!(site.run("node resume 3 --json").json()["state"], "active");

    site.run("topic alter orders --replicas 2").ok();
    let partitions = site.run("topic describe orders --json").json()["partitions"].take();
    assert!(
        column(&partitions, "replicas").as_array().unwrap().iter().all(|nodes| nodes.as_array().unwrap().len() == 2)
    );
    site.run("node drain 3 --no-wait").ok();
    let drained = site.run("node drain 3 --json").json();
    assert_eq!([&drained["replicas"], &drained["leaders"], &drained["done"]], [&json!(0), &json!(0), &json!(true)]);
}

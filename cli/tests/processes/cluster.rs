//! A cluster of `corelog serve` processes, on free loopback ports and in a temporary folder.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use corelog_launcher::{self as launcher, Addresses};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Ended, Process, corelog, wait_until};

const PORTS_PER_NODE: u16 = 5;

/// The first of 30 free ports.
pub fn free_ports() -> u16 {
    launcher::free_ports(10_000..31_000, 30).unwrap()
}

fn addresses(port: u16) -> Addresses {
    Addresses::starting_at(Ipv4Addr::LOCALHOST, port)
}

/// Lines that hold their own numbers.
pub fn numbered(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// One field of each object in a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.get(field).expect(field).clone()).collect()
}

pub fn sum(list: &Value, field: &str) -> u64 {
    column(list, field).as_array().unwrap().iter().filter_map(Value::as_u64).sum()
}

/// Adds to a node's command. It is given the node's port for clients.
type Setup = dyn Fn(&mut Command, u16) + Send + Sync;

/// Nodes of two shards each. The first few bootstrap the cluster, and those with higher ids join it.
pub struct Cluster {
    pub nodes: launcher::Cluster<Process>,
    first_port: u16,
    setup: Box<Setup>,
    pub root: TempDir,
}

impl Cluster {
    pub fn start(nodes: u16) -> Self {
        Self::start_with(nodes, |_, _| {})
    }

    /// With a topic made by `topic create` and these arguments.
    #[track_caller]
    pub fn with_topic(nodes: u16, arguments: &str) -> Self {
        let cluster = Self::start(nodes);
        cluster.run(&format!("topic create {arguments}")).ok();
        cluster
    }

    /// With these lines in the topic `orders`.
    #[track_caller]
    pub fn with_orders(nodes: u16, partitions: u32, lines: impl Into<Vec<u8>>) -> Self {
        let cluster = Self::start(nodes);
        cluster.fill("orders", partitions, lines);
        cluster
    }

    pub fn start_with(nodes: u16, setup: impl Fn(&mut Command, u16) + Send + Sync + 'static) -> Self {
        let mut cluster = Self { setup: Box::new(setup), ..Self::stopped(nodes) };
        cluster.restart();
        cluster
    }

    /// No node runs yet.
    pub fn stopped(nodes: u16) -> Self {
        let first_port = free_ports();
        let nodes = launcher::Cluster::new((0..nodes).map(|at| addresses(first_port + at * PORTS_PER_NODE)).collect());
        Self { nodes, first_port, setup: Box::new(|_, _| {}), root: TempDir::new().unwrap() }
    }

    /// The node's port for clients. The next three are for peers, HTTP and Kafka.
    pub fn port(&self, id: u16) -> u16 {
        self.first_port + (id - 1) * PORTS_PER_NODE
    }

    pub fn data_dir(&self, id: u16) -> PathBuf {
        self.root.path().join(id.to_string())
    }

    pub fn serve(&self, id: u16) -> Command {
        let mut command = serve(self.port(id), self.data_dir(id));
        command.arg(format!("--node-id={id}"));
        if !self.nodes.ids().contains(&id.into()) {
            command.arg(format!("--join={}", self.nodes.node(1).peer));
        } else if self.nodes.addresses.len() > 1 {
            command.arg(self.nodes.bootstrap_flag());
        }
        (self.setup)(&mut command, self.port(id));
        command
    }

    /// Starts every bootstrap node that is down, and waits until all are ready.
    pub fn restart(&mut self) {
        self.start_nodes(&self.nodes.ids().map(|id| id as u16).collect::<Vec<_>>(), Self::serve);
    }

    /// Runs `command` for each of these nodes that is down, and waits until all of them are ready.
    pub fn start_nodes(&mut self, ids: &[u16], command: impl Fn(&Self, u16) -> Command) {
        for &id in ids {
            let mut command = command(self, id);
            self.nodes.running.entry(id.into()).or_insert_with(|| Process::start(&mut command));
        }
        for &id in ids {
            let admin = self.port(id) + 2;
            wait_ready(self.nodes.running.get_mut(&id.into()).unwrap(), admin);
        }
    }

    pub fn stop(&mut self, id: u16, signal: Signal) -> Ended {
        self.nodes.running.remove(&id.into()).unwrap().stop(signal)
    }

    pub fn kill(&mut self, id: u16) {
        let ended = self.stop(id, Signal::KILL);
        assert_eq!(ended.code, None, "node {id} had ended by itself: {}", ended.stderr);
    }

    pub fn command(&self, line: &str) -> Command {
        let joined = self.nodes.running.keys().filter(|id| !self.nodes.ids().contains(id));
        let joined: String = joined.map(|id| format!(",127.0.0.1:{}", self.port(*id as u16))).collect();
        let mut command = corelog(line);
        command.env("CORELOG_SERVER", self.nodes.servers() + &joined);
        command
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ended {
        self.spawn(line).wait()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).json()
    }

    /// Creates a topic and produces the lines to it.
    #[track_caller]
    pub fn fill(&self, topic: &str, partitions: u32, lines: impl Into<Vec<u8>>) {
        self.run(&format!("topic create {topic} --partitions {partitions}")).ok();
        self.spawn(&format!("produce {topic}")).feed(lines).ok();
    }

    #[track_caller]
    pub fn partitions(&self, topic: &str) -> Value {
        self.json(&format!("topic describe {topic}"))["partitions"].take()
    }
}

/// A node on `port` and the next two, which dies with the test.
pub fn serve(port: u16, data_dir: PathBuf) -> Command {
    let mut command = addresses(port).serve(corelog(""), &data_dir);
    command.arg("--no-pin").env("CORELOG_SHARDS", "2");
    command
}

/// Starts a command of [`serve`], and waits until the node is ready.
pub fn start_ready(command: &mut Command, port: u16) -> Process {
    let mut node = Process::start(command);
    wait_ready(&mut node, port + 2);
    node
}

/// Starts a command against the node on `port`.
pub fn client(port: u16, line: &str) -> Process {
    Process::start(&mut corelog(&format!("{line} --server 127.0.0.1:{port}")))
}

pub fn wait_ready(node: &mut Process, admin_port: u16) {
    wait_until("the node is ready", || {
        assert_eq!(node.child.0.try_wait().unwrap(), None, "the node ended as it started");
        launcher::get((Ipv4Addr::LOCALHOST, admin_port).into(), "/ready", "", None).is_ok()
    });
}

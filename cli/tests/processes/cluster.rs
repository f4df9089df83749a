//! A cluster of `corelog serve` processes, on free loopback ports and in a temporary folder.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Ended, Process, corelog, wait_until};

const PORTS_A_CLUSTER: u16 = 30;

/// The first of a run of free ports. They lie below the range that the kernel hands out, so no connection of another
/// test takes one while its node is down.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let run =
            (std::process::id().wrapping_mul(101).wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed)) % 700) as u16;
        let first = 10_000 + run * PORTS_A_CLUSTER;
        // Probing with a listener could lend it to a child that another test is forking, and so keep the port.
        if (first..first + PORTS_A_CLUSTER).all(can_bind) {
            return first;
        }
    }
}

fn can_bind(port: u16) -> bool {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    bind(&socket, &std::net::SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).is_ok()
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

/// Nodes of two shards each.
pub struct Cluster {
    nodes: Vec<Option<Process>>,
    first_port: u16,
    setup: Box<Setup>,
    pub root: TempDir,
}

impl Cluster {
    pub fn start(nodes: u16) -> Self {
        Self::start_with(nodes, |_, _| {})
    }

    pub fn start_with(nodes: u16, setup: impl Fn(&mut Command, u16) + Send + Sync + 'static) -> Self {
        let (nodes, setup) = ((0..nodes).map(|_| None).collect(), Box::new(setup));
        let mut cluster = Self { nodes, first_port: free_ports(), setup, root: TempDir::new().unwrap() };
        cluster.restart();
        cluster
    }

    /// The node's port for clients. The next two are for peers and for HTTP.
    pub fn port(&self, id: u16) -> u16 {
        self.first_port + (id - 1) * 10
    }

    pub fn data_dir(&self, id: u16) -> PathBuf {
        self.root.path().join(id.to_string())
    }

    fn ids(&self) -> Range<u16> {
        1..self.nodes.len() as u16 + 1
    }

    /// Starts every node that is down, and waits until all are ready.
    pub fn restart(&mut self) {
        let founders: Vec<_> = self.ids().map(|id| format!("{id}=127.0.0.1:{}", self.port(id) + 1)).collect();
        for id in self.ids() {
            let mut command = serve(self.port(id), self.data_dir(id));
            command.arg(format!("--node-id={id}"));
            (self.setup)(&mut command, self.port(id));
            if founders.len() > 1 {
                command.arg(format!("--bootstrap={}", founders.join(",")));
            }
            self.nodes[usize::from(id) - 1].get_or_insert_with(|| Process::start(&mut command));
        }
        for id in self.ids() {
            let admin = self.port(id) + 2;
            wait_ready(self.nodes[usize::from(id) - 1].as_mut().unwrap(), admin);
        }
    }

    pub fn stop(&mut self, id: u16, signal: Signal) -> Ended {
        self.nodes[usize::from(id) - 1].take().unwrap().stop(signal)
    }

    pub fn kill(&mut self, id: u16) {
        let ended = self.stop(id, Signal::KILL);
        assert_eq!(ended.code, None, "node {id} had ended by itself: {}", ended.stderr);
    }

    pub fn command(&self, line: &str) -> Command {
        let servers: Vec<_> = self.ids().map(|id| format!("127.0.0.1:{}", self.port(id))).collect();
        let mut command = corelog(line);
        command.env("CORELOG_SERVER", servers.join(","));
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
    let mut command = corelog(&format!("serve --no-pin --parent {}", std::process::id()));
    for (name, port) in [("LISTEN", port), ("PEER_LISTEN", port + 1), ("ADMIN_LISTEN", port + 2)] {
        command.env(format!("CORELOG_{name}"), format!("127.0.0.1:{port}"));
    }
    command.env("CORELOG_SHARDS", "2").arg("--data-dir").arg(data_dir);
    command
}

pub fn wait_ready(node: &mut Process, admin_port: u16) {
    let ask = || {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, admin_port))?;
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        stream.write_all(b"GET /ready HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).map(|()| &status == b"HTTP/1.1 200")
    };
    wait_until("the node is ready", || {
        assert_eq!(node.child.try_wait().unwrap(), None, "the node ended as it started");
        ask().unwrap_or(false)
    });
}

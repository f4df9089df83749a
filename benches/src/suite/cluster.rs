//! A cluster of `corelog serve` processes on loopback, which is gone when it is dropped.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, process};

use corelog_client::{Client, TopicOptions};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::guard::{Guard, Protection};
use super::usage::{Usage, disk_bytes};
use crate::target::Topic;
use crate::{Error, Target};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const START_DEADLINE: Duration = Duration::from_secs(120);
const HTTP_TIMEOUT: Duration = Duration::from_secs(5);
/// Short, for it is the resolution of the time that a start takes.
const READY_POLL: Duration = Duration::from_millis(2);

struct Node {
    id: u32,
    command: Command,
    admin: SocketAddr,
    log: PathBuf,
    child: Option<Child>,
}

/// What a cluster has besides the native port.
#[derive(Clone, Copy, Default)]
pub(super) struct Setup {
    pub protection: Protection,
    pub kafka_port: bool,
    pub driver: Driver,
}

/// The client that carries loads. All but the native one need the Kafka port.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Driver {
    #[default]
    Native,
    /// For one node only.
    Bare,
    Librdkafka,
}

/// Nodes 1 to N.
pub(super) struct Cluster {
    /// Where loads go.
    pub target: Target,
    /// The native ports.
    pub servers: String,
    pub kafka_addresses: Vec<SocketAddr>,
    native: Target,
    protection: Protection,
    /// It comes before `root`, so that the nodes are gone before their files are.
    nodes: Vec<Node>,
    root: TempDir,
}

impl Cluster {
    /// Starts `nodes` with these further flags, and waits until all are ready.
    pub async fn start(
        program: &Path,
        parent: &Path,
        nodes: u32,
        flags: &[String],
        setup: Setup,
    ) -> Result<Self, Error> {
        let root = TempDir::new_in(parent).map_err(Error::doing("make a directory for the nodes"))?;
        let addresses = free_addresses(nodes as usize * 4).map_err(Error::doing("find free ports"))?;
        let (addresses, _) = addresses.as_chunks::<4>();
        let guard = Guard::new(program, root.path(), setup.protection)?;
        let founders: Vec<_> = addresses.iter().zip(1..).map(|([_, peer, ..], id)| format!("{id}={peer}")).collect();
        let node = |(&[client, _, admin, kafka], id): (&[SocketAddr; 4], u32)| {
            let mut command = Command::new(program);
            command.args(["serve", "--data-dir"]).arg(root.path().join(id.to_string())).args(flags);
            command.args([format!("--listen={client}"), format!("--admin-listen={admin}"), format!("--node-id={id}")]);
            command.args([format!("--bootstrap={}", founders.join(",")), format!("--parent={}", process::id())]);
            for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CORELOG_")) {
                command.env_remove(name);
            }
            command.args(setup.kafka_port.then(|| format!("--kafka-listen={kafka}")));
            guard.configure(&mut command);
            // The terminal's Ctrl-C must not reach a node before the suite, or the workload would seem to fail.
            command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
            Node { id, command, admin, log: root.path().join(format!("{id}.log")), child: None }
        };
        let nodes = addresses.iter().zip(1..).map(node).collect();
        let list = |port: usize| addresses.iter().map(|ports| ports[port].to_string()).collect::<Vec<_>>().join(",");
        let native = Target::new(&list(0), guard.client_options()?, CALL_TIMEOUT);
        let mut target = match setup.driver {
            Driver::Native => native.clone(),
            Driver::Bare => Target::bare(&list(0), guard.client_options()?, addresses[0][3], CALL_TIMEOUT),
            Driver::Librdkafka => Target::kafka(&list(3), None, CALL_TIMEOUT)?,
        };
        target.log_progress = false;
        let kafka_addresses = addresses.iter().map(|[.., kafka]| *kafka).collect();
        let protection = setup.protection;
        let mut cluster = Self { target, servers: list(0), kafka_addresses, native, protection, nodes, root };
        cluster.revive().await?;
        Ok(cluster)
    }

    /// Starts the nodes that are down, and waits until all are ready.
    pub async fn revive(&mut self) -> Result<(), Error> {
        for node in self.nodes.iter_mut().filter(|node| node.child.is_none()) {
            let child = File::create(&node.log).and_then(|log| node.command.stderr(log).spawn());
            node.child = Some(child.map_err(Error::doing(format_args!("start node {}", node.id)))?);
        }
        let began = Instant::now();
        for id in 1..=self.nodes.len() as u32 {
            while !self.is_ready(id).await {
                self.check()?;
                if began.elapsed() > START_DEADLINE {
                    return Err(self.node(id).failure(&format!("is not ready after {START_DEADLINE:?}")));
                }
                sleep(READY_POLL).await;
            }
        }
        Ok(())
    }

    async fn is_ready(&self, id: u32) -> bool {
        if self.protection == Protection::None {
            return self.get(id, "/ready").await.is_ok();
        }
        let Ok(client) = self.client().await else { return false };
        client.cluster_status().await.is_ok_and(|status| status.nodes.iter().any(|node| node.id == id && node.alive))
    }

    /// Fails if a node has ended by itself.
    pub fn check(&self) -> Result<(), Error> {
        let ended = self.nodes.iter().find(|node| node.is(WaitIdOptions::EXITED | WaitIdOptions::NOHANG));
        ended.map_or(Ok(()), |node| Err(node.failure("has ended")))
    }

    fn node(&self, id: u32) -> &Node {
        &self.nodes[id as usize - 1]
    }

    /// Ends a node with SIGKILL.
    pub fn kill(&mut self, id: u32) {
        self.nodes[id as usize - 1].kill();
    }

    /// Stops a node with SIGSTOP, and returns once it stands still.
    pub fn freeze(&self, id: u32) -> Result<(), Error> {
        self.node(id).signal(Signal::STOP)?;
        self.node(id).is(WaitIdOptions::STOPPED | WaitIdOptions::EXITED);
        Ok(())
    }

    pub fn signal(&self, id: u32, signal: Signal) -> Result<(), Error> {
        self.node(id).signal(signal)
    }

    /// Of each node that runs.
    pub fn usage(&self) -> Result<Vec<Usage>, Error> {
        self.check()?;
        self.nodes.iter().filter_map(|node| node.child.as_ref()).map(|child| Usage::of(child.id())).collect()
    }

    /// One figure of [`Self::usage`], summed over the nodes.
    pub fn total(&self, figure: fn(&Usage) -> f64) -> Result<f64, Error> {
        Ok(self.usage()?.iter().map(figure).sum())
    }

    pub fn disk_bytes(&self) -> u64 {
        disk_bytes(self.root.path())
    }

    /// A metric of node 1, summed over its labels.
    pub async fn metric(&self, name: &str) -> Result<f64, Error> {
        let page = self.get(1, "/metrics").await.map_err(Error::doing("read /metrics"))?;
        let series = page.lines().filter_map(|line| line.strip_prefix(name)).filter(|it| it.starts_with(['{', ' ']));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|a, b| a + b).ok_or_else(|| Error::Stalled(format!("/metrics does not have {name}")))
    }

    async fn get(&self, id: u32, path: &str) -> io::Result<String> {
        let exchange = async {
            let (mut stream, mut reply) = (TcpStream::connect(self.node(id).admin).await?, String::new());
            stream
                .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").as_bytes())
                .await?;
            stream.read_to_string(&mut reply).await?;
            match reply.split(' ').nth(1) {
                Some("200") => Ok(reply),
                status => Err(io::Error::other(format!("the status is {}", status.unwrap_or("missing")))),
            }
        };
        timeout(HTTP_TIMEOUT, exchange).await?
    }

    pub async fn client(&self) -> Result<Client, Error> {
        self.native.connect().await
    }

    /// A new topic with a replica on every node.
    pub async fn topic(&self, options: TopicOptions) -> Result<Topic, Error> {
        Ok(self.client().await?.create_topic(&format!("bench-{:08x}", fastrand::u32(..)), options).await?.into())
    }
}

impl Node {
    /// Whether it runs and is in one of these states. It is not reaped, so its id stays ours to signal.
    fn is(&self, states: WaitIdOptions) -> bool {
        let ask = |child| waitid(WaitId::Pid(Pid::from_child(child)), states | WaitIdOptions::NOWAIT);
        self.child.as_ref().is_some_and(|child| matches!(ask(child), Ok(Some(_))))
    }

    fn signal(&self, signal: Signal) -> Result<(), Error> {
        let child = self.child.as_ref().expect("only a running node is signalled");
        kill_process(Pid::from_child(child), signal).map_err(Error::doing(format_args!("signal node {}", self.id)))
    }

    /// Each step fails only if it is already done.
    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    fn failure(&self, state: &str) -> Error {
        let log = String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned();
        let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        let end = lines[lines.len().saturating_sub(5)..].join(" | ");
        Error::Stalled(format!("node {} {state}; the end of its log: {end}", self.id))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

/// All are held until the last is found, so that they differ.
fn free_addresses(count: usize) -> io::Result<Vec<SocketAddr>> {
    let held = (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect::<io::Result<Vec<_>>>()?;
    held.iter().map(TcpListener::local_addr).collect()
}

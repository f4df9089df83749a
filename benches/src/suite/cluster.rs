//! A cluster of `corelog serve` processes on loopback, which is gone when it is dropped.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use corelog_client::{Client, TopicOptions};
use corelog_launcher::{self as launcher, Addresses};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
use tempfile::TempDir;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::secrets::{Protection, Secrets};
use super::usage::{Usage, disk_bytes};
use crate::target::Topic;
use crate::{Error, Result, Target};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const START_DEADLINE: Duration = Duration::from_secs(120);
/// Short, for it is the resolution of the time that a start takes.
const READY_POLL: Duration = Duration::from_millis(2);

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
    /// The command of each node.
    commands: Vec<Command>,
    /// Declared before `root`, so that the nodes are gone before their files are.
    nodes: launcher::Cluster,
    root: TempDir,
}

impl Cluster {
    /// Starts `nodes` with these further flags, and waits until all are ready.
    pub async fn start(program: &Path, parent: &Path, nodes: u32, flags: &[String], setup: Setup) -> Result<Self> {
        let root = TempDir::new_in(parent).map_err(Error::doing("make a directory for the nodes"))?;
        let addresses = Addresses::reserve((0..nodes).map(|_| [0; 4])).map_err(Error::doing("find free ports"))?;
        let secrets = Secrets::new(program, root.path(), nodes, setup.protection)?;
        let nodes = launcher::Cluster::new(addresses);
        let command = |id: u32| {
            let mut command = nodes.serve(id, launcher::command(program), &root.path().join(id.to_string()));
            command.args(flags).args(setup.kafka_port.then(|| format!("--kafka-listen={}", nodes.node(id).kafka)));
            secrets.configure(id, &mut command);
            // The terminal's Ctrl-C must not reach a node before the suite, or the workload would seem to fail.
            command.process_group(0);
            command
        };
        let (commands, servers) = (nodes.ids().map(command).collect(), nodes.servers());
        let native = Target::new(&servers, secrets.client_options()?, CALL_TIMEOUT);
        let mut target = match setup.driver {
            Driver::Native => native.clone(),
            Driver::Bare => Target::bare(&servers, secrets.client_options()?, nodes.node(1).kafka, CALL_TIMEOUT),
            Driver::Librdkafka => Target::kafka(&nodes.list(|node| node.kafka), None, None, CALL_TIMEOUT)?,
        };
        target.log_progress = false;
        let kafka_addresses = nodes.addresses.iter().map(|node| node.kafka).collect();
        let protection = setup.protection;
        let mut cluster = Self { target, servers, kafka_addresses, native, protection, commands, nodes, root };
        cluster.revive().await?;
        Ok(cluster)
    }

    /// Starts the nodes that are down, and waits until all are ready.
    pub async fn revive(&mut self) -> Result {
        for id in self.nodes.ids() {
            if !self.nodes.running.contains_key(&id) {
                let (log, command) = (File::create(self.log(id)), &mut self.commands[id as usize - 1]);
                let started = log.and_then(|log| self.nodes.spawn(id, command.stderr(log)));
                started.map_err(Error::doing(format_args!("start node {id}")))?;
            }
        }
        let began = Instant::now();
        for id in self.nodes.ids() {
            while !self.is_ready(id).await {
                self.check()?;
                if began.elapsed() > START_DEADLINE {
                    return Err(self.failure(id, &format!("is not ready after {START_DEADLINE:?}")));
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
    pub fn check(&self) -> Result {
        let ended = self.nodes.ids().find(|id| self.is_in(*id, WaitIdOptions::EXITED | WaitIdOptions::NOHANG));
        ended.map_or(Ok(()), |id| Err(self.failure(id, "has ended")))
    }

    /// Whether a started node is in one of these states. The process is not reaped, so its pid stays safe to signal.
    fn is_in(&self, id: u32, states: WaitIdOptions) -> bool {
        let ask = |child| waitid(WaitId::Pid(Pid::from_child(child)), states | WaitIdOptions::NOWAIT);
        self.nodes.running.get(&id).is_some_and(|node| matches!(ask(&node.0), Ok(Some(_))))
    }

    fn log(&self, id: u32) -> PathBuf {
        self.root.path().join(format!("{id}.log"))
    }

    fn failure(&self, id: u32, state: &str) -> Error {
        let log = String::from_utf8_lossy(&fs::read(self.log(id)).unwrap_or_default()).into_owned();
        let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        let end = lines[lines.len().saturating_sub(5)..].join(" | ");
        Error::Stalled(format!("node {id} {state}; the end of its log: {end}"))
    }

    /// Ends a node with SIGKILL.
    pub fn kill(&mut self, id: u32) {
        self.nodes.running.remove(&id);
    }

    /// Stops a node with SIGSTOP, and returns once it stands still.
    pub fn freeze(&self, id: u32) -> Result {
        self.signal(id, Signal::STOP)?;
        self.is_in(id, WaitIdOptions::STOPPED | WaitIdOptions::EXITED);
        Ok(())
    }

    pub fn signal(&self, id: u32, signal: Signal) -> Result {
        self.nodes.running[&id].signal(signal).map_err(Error::doing(format_args!("signal node {id}")))
    }

    /// The usage of each running node.
    pub fn usage(&self) -> Result<Vec<Usage>> {
        self.check()?;
        self.nodes.running.values().map(|node| Usage::of(node.0.id())).collect()
    }

    /// One figure of [`Self::usage`], summed over the nodes.
    pub fn total(&self, figure: fn(&Usage) -> f64) -> Result<f64> {
        Ok(self.usage()?.iter().map(figure).sum())
    }

    pub fn disk_bytes(&self) -> u64 {
        disk_bytes(self.root.path())
    }

    /// A metric of node 1, summed over its labels.
    pub async fn metric(&self, name: &str) -> Result<f64> {
        let page = self.get(1, "/metrics").await.map_err(Error::doing("read /metrics"))?;
        let series = page.lines().filter_map(|line| line.strip_prefix(name)).filter(|it| it.starts_with(['{', ' ']));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|a, b| a + b).ok_or_else(|| Error::Stalled(format!("/metrics does not have {name}")))
    }

    async fn get(&self, id: u32, path: &'static str) -> io::Result<String> {
        let admin = self.nodes.node(id).admin;
        spawn_blocking(move || launcher::get(admin, path, "", None)).await?
    }

    pub async fn client(&self) -> Result<Client> {
        self.native.connect().await
    }

    /// A new topic with a replica on every node.
    pub async fn topic(&self, partitions: u32) -> Result<Topic> {
        self.topic_with(TopicOptions::default().partitions(partitions)).await
    }

    pub async fn topic_with(&self, options: TopicOptions) -> Result<Topic> {
        Ok(self.client().await?.create_topic(&format!("bench-{:08x}", fastrand::u32(..)), options).await?.into())
    }
}

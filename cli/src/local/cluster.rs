//! Starting, watching and stopping the child processes of a local cluster.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use corelog_launcher::{self as launcher, Addresses};
use rustix::process::Signal;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::failure::{Context, Failure, Result};
use crate::terminal;

const POLL: Duration = Duration::from_millis(25);
const START_DEADLINE: Duration = Duration::from_secs(120);
const STOP_DEADLINE: Duration = Duration::from_secs(30);

/// The variables that make a node require logins.
const SECRETS: [&str; 4] =
    ["CORELOG_ROOT_PASSWORD", "CORELOG_ROOT_PASSWORD_FILE", "CORELOG_CLUSTER_SECRET", "CORELOG_CLUSTER_SECRET_FILE"];

/// How every node runs.
pub struct NodeOptions {
    pub shards: Option<u16>,
    /// The log level, unless `CORELOG_LOG` names another.
    pub log: &'static str,
    /// Whether nodes get the root password and the cluster secret of this process.
    pub secrets: bool,
}

/// Whether this process has been given secrets for nodes.
pub fn has_secrets() -> bool {
    SECRETS.iter().any(|name| env::var_os(name).is_some())
}

/// Nodes 1 to N, whose logs are relayed to the terminal. Dropping the cluster kills them.
pub struct Cluster {
    pub nodes: launcher::Cluster,
    root: PathBuf,
    options: NodeOptions,
    relays: BTreeMap<u32, thread::JoinHandle<()>>,
}

/// Where a node keeps its data.
pub fn node_dir(root: &Path, id: u32) -> PathBuf {
    root.join(format!("node-{id}"))
}

impl Cluster {
    /// Starts every node.
    pub fn start(root: &Path, addresses: Vec<Addresses>, options: NodeOptions) -> Result<Self> {
        let nodes = launcher::Cluster::new(addresses);
        let mut cluster = Self { nodes, root: root.to_owned(), options, relays: BTreeMap::new() };
        cluster.nodes.ids().try_for_each(|id| cluster.start_node(id))?;
        Ok(cluster)
    }

    /// The kernel kills a node when the thread that started it ends, so call this on the main thread.
    pub fn start_node(&mut self, id: u32) -> Result {
        let child = self.command(id).and_then(|mut command| self.nodes.spawn(id, &mut command));
        let log = child.context(format!("cannot start node {id}"))?.stderr.take().expect("standard error is piped");
        let relay = thread::spawn(move || {
            for line in BufReader::new(log).split(b'\n').map_while(io::Result::ok) {
                terminal::note(format_args!("node {id} | {}", String::from_utf8_lossy(&line)));
            }
        });
        self.relays.insert(id, relay);
        Ok(())
    }

    fn command(&self, id: u32) -> io::Result<Command> {
        let mut command = self.nodes.serve(id, launcher::command(env::current_exe()?), &node_dir(&self.root, id));
        command.args(["--no-pin", &format!("--kafka-listen={}", self.nodes.node(id).kafka), "--kafka-create-topics"]);
        command.args(self.options.shards.map(|shards| format!("--shards={shards}")));
        if self.options.secrets {
            command.envs(SECRETS.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        }
        command.env("CORELOG_LOG", env::var_os("CORELOG_LOG").unwrap_or_else(|| self.options.log.into()));
        // In a process group of its own a node does not get the terminal's Ctrl-C, and is stopped once, by this process.
        command.process_group(0).stderr(Stdio::piped());
        Ok(command)
    }

    /// Waits until every node is ready.
    pub async fn ready(&mut self) -> Result {
        let began = Instant::now();
        for id in self.nodes.ids() {
            let admin = self.nodes.node(id).admin;
            while !matches!(spawn_blocking(move || launcher::get(admin, "/ready", "", None)).await, Ok(Ok(_))) {
                if let Some((id, status)) = self.take_ended() {
                    return Err(Failure::Failed(format!(
                        "node {id} ended as it started ({status}); its log tells why"
                    )));
                }
                if began.elapsed() > START_DEADLINE {
                    let remedy = "run again with CORELOG_LOG=debug to see why";
                    return Err(Failure::Failed(format!("node {id} is not ready after {START_DEADLINE:?}; {remedy}")));
                }
                sleep(POLL).await;
            }
        }
        Ok(())
    }

    /// The next node to end, or `None` if none runs.
    pub async fn next_ended(&mut self) -> Option<(u32, ExitStatus)> {
        while !self.nodes.running.is_empty() {
            if let Some(ended) = self.take_ended() {
                return Some(ended);
            }
            sleep(POLL).await;
        }
        None
    }

    fn take_ended(&mut self) -> Option<(u32, ExitStatus)> {
        self.nodes.take_exited().inspect(|(id, _)| self.kill(*id))
    }

    /// Ends a node with SIGKILL, and waits until all of its log is printed.
    pub fn kill(&mut self, id: u32) {
        self.nodes.running.remove(&id);
        if let Some(relay) = self.relays.remove(&id) {
            let _ = relay.join();
        }
    }

    /// Stops every node with SIGTERM, and fails if one does not end cleanly.
    pub async fn stop(mut self) -> Result {
        for (id, node) in &self.nodes.running {
            node.signal(Signal::TERM).context(format!("cannot stop node {id}"))?;
        }
        let all_ended = async {
            let mut outcome = Ok(());
            while let Some((id, status)) = self.next_ended().await {
                if !status.success() {
                    outcome = Err(Failure::Failed(format!("node {id} did not stop cleanly ({status})")));
                }
            }
            outcome
        };
        tokio::time::timeout(STOP_DEADLINE, all_ended).await.context("the nodes did not stop, and were killed")?
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.ids().for_each(|id| self.kill(id));
    }
}

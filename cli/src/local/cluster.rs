//! Starting, watching and stopping the child processes of a local cluster.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use crate::failure::{Context, Failure, Result};
use crate::terminal;

const POLL: Duration = Duration::from_millis(25);
const START_DEADLINE: Duration = Duration::from_secs(120);
const STOP_DEADLINE: Duration = Duration::from_secs(30);

/// One node's addresses.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub client: SocketAddr,
    pub peer: SocketAddr,
    pub admin: SocketAddr,
    pub kafka: SocketAddr,
}

impl Addresses {
    /// Finds the ports free, and takes any free one for a 0. All are held until the last is found, so that they differ.
    pub fn reserve(ports: impl IntoIterator<Item = [u16; 4]>) -> Result<Vec<Self>> {
        let mut held = Vec::new();
        let mut reserve = |port| {
            let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(|it| Ok((it.local_addr()?, it)));
            let (address, listener) = bound.context(format_args!("cannot listen on port {port}"))?;
            held.push(listener);
            Ok::<_, Failure>(address)
        };
        let node = |[client, peer, admin, kafka]: [u16; 4]| {
            Ok(Self { client: reserve(client)?, peer: reserve(peer)?, admin: reserve(admin)?, kafka: reserve(kafka)? })
        };
        ports.into_iter().map(node).collect()
    }
}

/// The variables that make a node require logins.
const SECRETS: [&str; 4] =
    ["CORELOG_ROOT_PASSWORD", "CORELOG_ROOT_PASSWORD_FILE", "CORELOG_CLUSTER_SECRET", "CORELOG_CLUSTER_SECRET_FILE"];

/// How every node runs.
pub struct Manner {
    pub shards: Option<u16>,
    /// The level of its log, unless `CORELOG_LOG` names another.
    pub log: &'static str,
    /// Whether it gets the root password and the cluster secret of this process.
    pub secrets: bool,
}

/// Whether this process has been given secrets for nodes.
pub fn has_secrets() -> bool {
    SECRETS.iter().any(|name| env::var_os(name).is_some())
}

/// Nodes 1 to N. Dropping it kills those that still run.
pub struct Cluster {
    pub addresses: Vec<Addresses>,
    root: PathBuf,
    manner: Manner,
    running: Vec<Running>,
}

struct Running {
    id: u32,
    child: Child,
    relay: thread::JoinHandle<()>,
}

/// Where a node keeps its data.
pub fn node_dir(root: &Path, id: u32) -> PathBuf {
    root.join(format!("node-{id}"))
}

impl Cluster {
    /// Starts every node.
    pub fn start(root: &Path, addresses: Vec<Addresses>, manner: Manner) -> Result<Self> {
        let mut cluster = Self { addresses, root: root.to_owned(), manner, running: Vec::new() };
        for id in 1..=cluster.addresses.len() as u32 {
            cluster.start_node(id)?;
        }
        Ok(cluster)
    }

    /// The value for `--server`.
    pub fn servers(&self) -> String {
        terminal::list(self.addresses.iter().map(|node| node.client))
    }

    pub fn pid(&self, id: u32) -> Option<u32> {
        self.running.iter().find(|node| node.id == id).map(|node| node.child.id())
    }

    /// The kernel kills a node when the thread that started it ends, so call this on the main thread.
    pub fn start_node(&mut self, id: u32) -> Result {
        let mut child = self.command(id).and_then(|mut it| it.spawn()).context(format!("cannot start node {id}"))?;
        let log = BufReader::new(child.stderr.take().expect("standard error is piped"));
        let relay = thread::spawn(move || {
            for line in log.split(b'\n').map_while(io::Result::ok) {
                terminal::note(format_args!("node {id} | {}", String::from_utf8_lossy(&line)));
            }
        });
        self.running.push(Running { id, child, relay });
        Ok(())
    }

    fn command(&self, id: u32) -> io::Result<Command> {
        let Addresses { client, admin, kafka, .. } = self.addresses[id as usize - 1];
        let founders = terminal::list(self.addresses.iter().zip(1..).map(|(node, id)| format!("{id}={}", node.peer)));
        let mut command = Command::new(env::current_exe()?);
        command.args(["serve", "--no-pin", "--data-dir"]).arg(node_dir(&self.root, id));
        command.args([format!("--node-id={id}"), format!("--listen={client}"), format!("--admin-listen={admin}")]);
        command.args([format!("--bootstrap={founders}"), format!("--parent={}", process::id())]);
        command.args([&format!("--kafka-listen={kafka}"), "--kafka-create-topics"]);
        command.args(self.manner.shards.map(|shards| format!("--shards={shards}")));
        // Settings that are meant for a real node must not reach these.
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CORELOG_")) {
            if !(self.manner.secrets && SECRETS.iter().any(|secret| name == **secret)) {
                command.env_remove(name);
            }
        }
        command.env("CORELOG_LOG", env::var_os("CORELOG_LOG").unwrap_or_else(|| self.manner.log.into()));
        // In a group of its own a node does not get the terminal's Ctrl-C, and is stopped once, by this process.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        Ok(command)
    }

    /// Waits until every running node is ready.
    pub async fn ready(&mut self) -> Result {
        let began = Instant::now();
        while let Some(late) = self.running.iter().map(|node| node.id).find(|id| !self.is_ready(*id)) {
            if let Some((id, status)) = self.take_ended() {
                return Err(Failure::Failed(format!("node {id} ended as it started ({status}); its log tells why")));
            }
            if began.elapsed() > START_DEADLINE {
                let remedy = "run again with CORELOG_LOG=debug to see why";
                return Err(Failure::Failed(format!("node {late} is not ready after {START_DEADLINE:?}; {remedy}")));
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn is_ready(&self, id: u32) -> bool {
        let ask = || {
            let mut stream = TcpStream::connect(self.addresses[id as usize - 1].admin)?;
            stream.set_read_timeout(Some(Duration::from_millis(500)))?;
            stream.write_all(b"GET /ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
            let mut status = [0; 12];
            stream.read_exact(&mut status).map(|()| status.ends_with(b" 200"))
        };
        ask().unwrap_or(false)
    }

    /// The next node to end, or `None` if none runs.
    pub async fn next_ended(&mut self) -> Option<(u32, ExitStatus)> {
        while !self.running.is_empty() {
            if let Some(ended) = self.take_ended() {
                return Some(ended);
            }
            sleep(POLL).await;
        }
        None
    }

    fn take_ended(&mut self) -> Option<(u32, ExitStatus)> {
        let ended = |(at, node): (usize, &mut Running)| Some((at, node.child.try_wait().ok()??));
        let (at, status) = self.running.iter_mut().enumerate().find_map(ended)?;
        let node = self.running.remove(at);
        let id = node.id;
        node.kill();
        Some((id, status))
    }

    /// Ends a node with SIGKILL.
    pub fn kill(&mut self, id: u32) {
        self.running.extract_if(.., |node| node.id == id).for_each(Running::kill);
    }

    /// Stops every node with SIGTERM, and fails if one does not end cleanly.
    pub async fn stop(mut self) -> Result {
        for node in &self.running {
            kill_process(Pid::from_child(&node.child), Signal::TERM)
                .context(format!("cannot stop node {}", node.id))?;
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

impl Running {
    /// Leaves no process behind, and no line of its log unprinted. Each step fails only if it is already done.
    fn kill(mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.relay.join();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.running.drain(..).for_each(Running::kill);
    }
}

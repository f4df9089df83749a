//! The nodes, as child processes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};

use crate::network::Network;
use crate::security::Security;
use crate::small_disk::SmallDisk;
use crate::{Options, Result, ports};

/// The longest wait for anything that must happen.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const SMALL_DISK_NODE: u16 = 1;
/// The exit codes of a node that has reported an error, which a panic's is not.
const REFUSAL_CODES: [i32; 2] = [1, 3];

#[derive(Clone, Copy)]
enum Port {
    Clients,
    Peers,
    Admin,
}

pub(crate) struct Cluster {
    binary: PathBuf,
    root: PathBuf,
    size: u16,
    first_port: u16,
    running: BTreeMap<u16, Child>,
    /// Those that have not been ready since they were started.
    starting: BTreeSet<u16>,
    /// Those whose files have been tampered with. One that refuses them is given an empty directory.
    pub suspects: BTreeSet<u16>,
    /// How often that has happened.
    pub refusals: u64,
    pub security: Rc<Security>,
    pub network: Option<Network>,
    pub small_disk: Option<SmallDisk>,
}

impl Cluster {
    /// No node runs yet.
    pub fn new(options: &Options, root: &Path) -> Result<Self> {
        let mount = root.join(SMALL_DISK_NODE.to_string());
        let hosts = (1..=options.nodes).map(|id| (id, host(id, options.netns).into()));
        Ok(Self {
            security: Rc::new(Security::create(&options.binary, root, hosts)?),
            binary: options.binary.clone(),
            root: root.to_owned(),
            size: options.nodes,
            first_port: ports::free_run(3 * options.nodes)?,
            running: BTreeMap::new(),
            starting: BTreeSet::new(),
            suspects: BTreeSet::new(),
            refusals: 0,
            small_disk: options.small_disk.map(|size| SmallDisk::create(&mount, size.as_u64())).transpose()?,
            network: options.netns.then(|| Network::create(options.nodes)).transpose()?,
        })
    }

    pub fn ids(&self) -> Vec<u16> {
        (1..=self.size).collect()
    }

    pub fn servers(&self) -> String {
        self.ids().into_iter().map(|id| self.address(id, Port::Clients).to_string()).collect::<Vec<_>>().join(",")
    }

    pub fn data_dir(&self, id: u16) -> PathBuf {
        self.root.join(id.to_string()).join("data")
    }

    fn address(&self, id: u16, port: Port) -> SocketAddr {
        (host(id, self.network.is_some()), self.first_port + 3 * (id - 1) + port as u16).into()
    }

    /// Starts every node that is down, and waits until all are ready.
    pub async fn start(&mut self) -> Result {
        self.launch(&self.ids())?;
        for id in self.ids() {
            let (admin, security) = (self.address(id, Port::Admin), self.security.clone());
            let ready =
                async || matches!(timeout(Duration::from_secs(2), security.is_ready(admin)).await, Ok(Ok(true)));
            self.wait_until(&format!("node {id} is ready"), ready).await?;
            self.starting.remove(&id);
        }
        Ok(())
    }

    /// Starts those of these nodes that are down, and does not wait.
    pub fn launch(&mut self, ids: &[u16]) -> Result {
        for &id in ids {
            if !self.running.contains_key(&id) {
                let child = self.serve(id)?.spawn();
                self.running.insert(id, child.or_else(|error| fail!("cannot run {}: {error}", self.binary.display()))?);
                self.starting.insert(id);
            }
        }
        Ok(())
    }

    fn serve(&self, id: u16) -> Result<Command> {
        let mut command = match self.network {
            Some(_) => Network::command(id, &self.binary),
            None => Command::new(&self.binary),
        };
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CORELOG_")) {
            command.env_remove(name);
        }
        command.args(["serve", "--no-pin", "--shards=2", "--file-size=16MiB"]).env("CORELOG_SCRUB_PAUSE", "2s");
        command.args([format!("--node-id={id}"), format!("--parent={}", process::id())]);
        for (flag, port) in [("listen", Port::Clients), ("peer-listen", Port::Peers), ("admin-listen", Port::Admin)] {
            command.arg(format!("--{flag}={}", self.address(id, port)));
        }
        let founders: Vec<_> = self.ids().iter().map(|id| format!("{id}={}", self.address(*id, Port::Peers))).collect();
        command.arg(format!("--bootstrap={}", founders.join(","))).arg("--data-dir").arg(self.data_dir(id));
        self.security.configure(id, &mut command);
        let log = File::options().create(true).append(true).open(self.root.join(format!("node-{id}.txt")))?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        Ok(command)
    }

    /// Signals those of these nodes that run.
    pub fn signal(&mut self, ids: &[u16], signal: Signal) -> Result {
        self.check_alive()?;
        self.send(ids, signal)
    }

    fn send(&self, ids: &[u16], signal: Signal) -> Result {
        let mut children = ids.iter().filter_map(|id| self.running.get(id));
        Ok(children.try_for_each(|child| kill_process(Pid::from_child(child), signal))?)
    }

    /// Sends SIGKILL or SIGTERM, and waits for the end that it must lead to.
    pub async fn stop(&mut self, ids: &[u16], signal: Signal) -> Result {
        self.signal(ids, signal)?;
        self.send(ids, Signal::CONT)?;
        let began = Instant::now();
        for id in ids {
            let Some(child) = self.running.get_mut(id) else { continue };
            let status = loop {
                match child.try_wait()? {
                    Some(status) => break status,
                    None if began.elapsed() > PATIENCE => fail!("node {id} has not ended after {PATIENCE:?}"),
                    None => sleep(Duration::from_millis(10)).await,
                }
            };
            self.running.remove(id);
            // One that is starting may not have its handler yet, and a suspect may just have refused its directory.
            let is_excused = self.starting.contains(id) && status.code().is_none() || self.is_refusal(*id, status);
            if status.code() != (signal == Signal::TERM).then_some(0) && !is_excused {
                fail!("node {id} was sent {signal:?}, and ended with {status}");
            }
        }
        Ok(())
    }

    pub fn wipe(&self, id: u16) -> Result {
        Ok(fs::remove_dir_all(self.data_dir(id))?)
    }

    /// What `corelog inspect` prints about a stopped node, unless its files are sound.
    pub async fn find_damage(&self, id: u16) -> Result<Option<String>> {
        let mut command = Command::new(&self.binary);
        command.arg("inspect").arg(self.data_dir(id));
        let output = tokio::task::spawn_blocking(move || command.output()).await??;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        match output.status.code() {
            Some(0) => Ok(None),
            Some(1) => Ok(Some(printed)),
            _ => fail!("`corelog inspect` of node {id} ended with {}: {printed}", output.status),
        }
    }

    pub async fn wait_until(&mut self, what: &str, mut done: impl AsyncFnMut() -> bool) -> Result {
        let began = Instant::now();
        loop {
            self.check_alive()?;
            if done().await {
                return Ok(());
            }
            if began.elapsed() > PATIENCE {
                fail!("gave up after {PATIENCE:?} of waiting until {what}");
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits until every suspect has refused its directory.
    pub async fn await_refusals(&mut self) -> Result {
        let began = Instant::now();
        while !self.suspects.is_empty() {
            if began.elapsed() > PATIENCE {
                fail!("{:?} still run on a directory that was rolled back, after {PATIENCE:?}", self.suspects);
            }
            self.check_alive()?;
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    fn check_alive(&mut self) -> Result {
        for id in self.ids() {
            let Some(status) = self.running.get_mut(&id).map(Child::try_wait).transpose()?.flatten() else { continue };
            if !self.is_refusal(id, status) {
                fail!("node {id} has ended by itself, with {status}");
            }
            self.running.remove(&id);
            self.suspects.remove(&id);
            self.refusals += 1;
            self.wipe(id)?;
            self.launch(&[id])?;
        }
        Ok(())
    }

    fn is_refusal(&self, id: u16, status: ExitStatus) -> bool {
        self.suspects.contains(&id) && status.code().is_some_and(|code| REFUSAL_CODES.contains(&code))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for child in self.running.values_mut() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

fn host(id: u16, in_namespace: bool) -> Ipv4Addr {
    if in_namespace { Network::address(id) } else { Ipv4Addr::LOCALHOST }
}

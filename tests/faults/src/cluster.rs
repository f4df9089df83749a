//! The nodes, as child processes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::rc::Rc;
use std::time::{Duration, Instant};

use corelog_launcher::{self as launcher, Addresses};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::network::Network;
use crate::security::Security;
use crate::small_disk::SmallDisk;
use crate::{Options, Result};

/// The longest wait for anything that must happen.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const SMALL_DISK_NODE: u16 = 1;
/// The exit codes of a node that has reported an error, which a panic's is not.
const REFUSAL_CODES: [i32; 2] = [1, 3];
/// Above the ports of the command line's other tests.
const PORTS: Range<u16> = 31_100..32_700;

pub(crate) struct Cluster {
    binary: PathBuf,
    root: PathBuf,
    /// Declared before the network and the disk, so that the nodes are gone before those are.
    nodes: launcher::Cluster,
    /// The nodes that have not been ready since they were started.
    starting: BTreeSet<u16>,
    /// The nodes whose files have been tampered with. One that refuses them is given an empty directory.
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
        let hosts =
            (1..=options.nodes).map(|id| if options.netns { Network::address(id) } else { Ipv4Addr::LOCALHOST });
        let ports = (launcher::free_ports(PORTS, 4 * options.nodes)?..).step_by(4);
        let addresses = hosts.clone().zip(ports).map(|(host, port)| Addresses::starting_at(host, port)).collect();
        Ok(Self {
            security: Rc::new(Security::create(&options.binary, root, hosts)?),
            binary: options.binary.clone(),
            root: root.to_owned(),
            nodes: launcher::Cluster::new(addresses),
            starting: BTreeSet::new(),
            suspects: BTreeSet::new(),
            refusals: 0,
            small_disk: options.small_disk.map(|size| SmallDisk::create(&mount, size.as_u64())).transpose()?,
            network: options.netns.then(|| Network::create(options.nodes)).transpose()?,
        })
    }

    pub fn ids(&self) -> Vec<u16> {
        self.nodes.ids().map(|id| id as u16).collect()
    }

    pub fn servers(&self) -> String {
        self.nodes.servers()
    }

    pub fn data_dir(&self, id: u16) -> PathBuf {
        self.root.join(id.to_string()).join("data")
    }

    /// Starts every node that is down, and waits until all are ready.
    pub async fn start(&mut self) -> Result {
        self.launch(&self.ids())?;
        for id in self.ids() {
            let (admin, security) = (self.nodes.node(id.into()).admin, self.security.clone());
            self.wait_until(&format!("node {id} is ready"), async || security.is_ready(admin).await).await?;
            self.starting.remove(&id);
        }
        Ok(())
    }

    /// Starts those of these nodes that are down, and does not wait.
    pub fn launch(&mut self, ids: &[u16]) -> Result {
        for &id in ids {
            if !self.nodes.running.contains_key(&id.into()) {
                if let Err(error) = self.nodes.spawn(id.into(), &mut self.serve(id)?) {
                    fail!("cannot run {}: {error}", self.binary.display());
                }
                self.starting.insert(id);
            }
        }
        Ok(())
    }

    fn serve(&self, id: u16) -> Result<Command> {
        let program = match self.network {
            Some(_) => Network::command(id, &self.binary),
            None => launcher::command(&self.binary),
        };
        let mut command = self.nodes.serve(id.into(), program, &self.data_dir(id));
        command.args(["--no-pin", "--shards=2", "--file-size=16MiB"]).env("CORELOG_SCRUB_PAUSE", "2s");
        self.security.configure(id, &mut command);
        let log = File::options().create(true).append(true).open(self.root.join(format!("node-{id}.txt")))?;
        command.stderr(log);
        Ok(command)
    }

    /// Signals those of these nodes that run.
    pub fn signal(&mut self, ids: &[u16], signal: Signal) -> Result {
        self.check_alive()?;
        self.send(ids, signal)
    }

    fn send(&self, ids: &[u16], signal: Signal) -> Result {
        let mut nodes = ids.iter().filter_map(|&id| self.nodes.running.get(&id.into()));
        Ok(nodes.try_for_each(|node| node.signal(signal))?)
    }

    /// Sends SIGKILL or SIGTERM, and waits for the end that it must lead to.
    pub async fn stop(&mut self, ids: &[u16], signal: Signal) -> Result {
        self.signal(ids, signal)?;
        self.send(ids, Signal::CONT)?;
        let began = Instant::now();
        for id in ids {
            let Some(node) = self.nodes.running.get_mut(&u32::from(*id)) else { continue };
            let status = loop {
                match node.0.try_wait()? {
                    Some(status) => break status,
                    None if began.elapsed() > PATIENCE => fail!("node {id} has not ended after {PATIENCE:?}"),
                    None => sleep(Duration::from_millis(10)).await,
                }
            };
            self.nodes.running.remove(&u32::from(*id));
            // A node that is starting may not have its handler yet, and a suspect may just have refused its directory.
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
        while let Some((id, status)) = self.nodes.take_exited() {
            let id = id as u16;
            if !self.is_refusal(id, status) {
                fail!("node {id} has ended by itself, with {status}");
            }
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

//! The nodes, as child processes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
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
        for id in self.ids() {
            if !self.running.contains_key(&id) {
                let child = self.serve(id)?.spawn();
                self.running.insert(id, child.or_else(|error| fail!("cannot run {}: {error}", self.binary.display()))?);
            }
        }
        for id in self.ids() {
            let (admin, security) = (self.address(id, Port::Admin), self.security.clone());
            let ready =
                async || matches!(timeout(Duration::from_secs(2), security.is_ready(admin)).await, Ok(Ok(true)));
            self.wait_until(&format!("node {id} is ready"), ready).await?;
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
        command.args(["serve", "--no-pin", "--shards=2"]).env("CORELOG_SCRUB_PAUSE", "2s");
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

    pub fn signal(&mut self, ids: &[u16], signal: Signal) -> Result {
        self.check_alive()?;
        Ok(ids.iter().try_for_each(|id| kill_process(Pid::from_child(&self.running[id]), signal))?)
    }

    /// Sends SIGKILL or SIGTERM, and waits for the end that it must lead to.
    pub async fn stop(&mut self, ids: &[u16], signal: Signal) -> Result {
        self.signal(ids, signal)?;
        let began = Instant::now();
        for id in ids {
            let status = loop {
                match self.running.get_mut(id).expect("it was signalled").try_wait()? {
                    Some(status) => break status,
                    None if began.elapsed() > PATIENCE => fail!("node {id} has not ended after {PATIENCE:?}"),
                    None => sleep(Duration::from_millis(10)).await,
                }
            };
            self.running.remove(id);
            if status.code() != (signal == Signal::TERM).then_some(0) {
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

    fn check_alive(&mut self) -> Result {
        for (id, child) in &mut self.running {
            if let Some(status) = child.try_wait()? {
                fail!("node {id} has ended by itself, with {status}");
            }
        }
        Ok(())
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

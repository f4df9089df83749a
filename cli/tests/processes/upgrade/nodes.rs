//! Three nodes that require logins, each of which runs a release of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::cluster::{free_ports, serve, wait_ready};
use crate::process::{Process, corelog};
use crate::secured::{CLUSTER_SECRET, ROOT_PASSWORD};

pub const IDS: [u16; 3] = [1, 2, 3];

pub fn this_release() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_corelog"))
}

/// The same arguments and variables for another binary.
fn run_by(binary: &Path, command: &Command) -> Command {
    let mut other = Command::new(binary);
    other.args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => other.env(name, value),
            None => other.env_remove(name),
        };
    }
    other
}

pub struct Nodes {
    running: [Option<Process>; 3],
    first_port: u16,
    pub root: TempDir,
}

impl Nodes {
    /// None of them runs yet.
    pub fn new() -> Self {
        Self { running: Default::default(), first_port: free_ports(), root: TempDir::new().unwrap() }
    }

    fn port(&self, id: u16) -> u16 {
        self.first_port + (id - 1) * 10
    }

    pub fn data_dir(&self, id: u16) -> PathBuf {
        self.root.path().join(id.to_string())
    }

    /// The format in the head of each node's identity file.
    pub fn formats(&self) -> [u8; 3] {
        IDS.map(|id| fs::read(self.data_dir(id).join("identity")).unwrap()[8])
    }

    pub fn launch(&self, id: u16, binary: &Path) -> Process {
        let founders = IDS.map(|id| format!("{id}=127.0.0.1:{}", self.port(id) + 1)).join(",");
        let mut command = serve(self.port(id), self.data_dir(id));
        command.args([format!("--node-id={id}"), format!("--bootstrap={founders}")]);
        command.args(["--file-size=1MiB", "--disk-reserve=1MiB"]);
        command.env("CORELOG_ROOT_PASSWORD", ROOT_PASSWORD).env("CORELOG_CLUSTER_SECRET", CLUSTER_SECRET);
        command.env("CORELOG_SHARDS", if id == 2 { "1" } else { "2" });
        Process::start(&mut run_by(binary, &command))
    }

    /// Starts these nodes, and waits until they are ready.
    pub fn start(&mut self, ids: &[u16], binary: &Path) {
        ids.iter().for_each(|id| self.running[usize::from(id - 1)] = Some(self.launch(*id, binary)));
        for id in ids {
            let admin = self.port(*id) + 2;
            wait_ready(self.running[usize::from(id - 1)].as_mut().unwrap(), admin);
        }
    }

    /// Fails if the node has ended by itself.
    #[track_caller]
    pub fn stop(&mut self, id: u16, signal: Signal) {
        let ended = self.running[usize::from(id - 1)].take().unwrap().stop(signal);
        assert_eq!(ended.code, (signal == Signal::TERM).then_some(0), "node {id}: {}", ended.stderr);
    }

    /// A client's command, without a login.
    pub fn command(&self, binary: &Path, line: &str) -> Command {
        let servers = IDS.map(|id| format!("127.0.0.1:{}", self.port(id))).join(",");
        run_by(binary, corelog(line).env("CORELOG_SERVER", servers))
    }
}

//! Three nodes that require logins, each of which runs a release of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::cluster::Cluster;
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

/// The command that runs node `id` from `binary`.
pub fn serve(cluster: &Cluster, id: u16, binary: &Path) -> Command {
    let mut command = cluster.serve(id);
    command.args(["--file-size=1MiB", "--disk-reserve=1MiB"]);
    command.env("CORELOG_ROOT_PASSWORD", ROOT_PASSWORD).env("CORELOG_CLUSTER_SECRET", CLUSTER_SECRET);
    run_by(binary, command.env("CORELOG_SHARDS", if id == 2 { "1" } else { "2" }))
}

pub struct Nodes(pub Cluster);

impl Nodes {
    /// None of them runs yet.
    pub fn new() -> Self {
        Self(Cluster::stopped(3))
    }

    /// The format in the head of each node's identity file.
    pub fn formats(&self) -> [u8; 3] {
        IDS.map(|id| fs::read(self.0.data_dir(id).join("identity")).unwrap()[8])
    }

    /// Starts these nodes, and waits until they are ready.
    pub fn start(&mut self, ids: &[u16], binary: &Path) {
        self.0.start_nodes(ids, |cluster, id| serve(cluster, id, binary));
    }

    /// Fails if the node has ended by itself.
    #[track_caller]
    pub fn stop(&mut self, id: u16, signal: Signal) {
        let ended = self.0.stop(id, signal);
        assert_eq!(ended.code, (signal == Signal::TERM).then_some(0), "node {id}: {}", ended.stderr);
    }

    /// A client's command, without a login.
    pub fn command(&self, binary: &Path, line: &str) -> Command {
        run_by(binary, &self.0.command(line))
    }
}

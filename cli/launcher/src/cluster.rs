//! The processes of a cluster.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, io};

use rustix::process::{Pid, Signal, kill_process};

use crate::Addresses;

/// A command that inherits no `CORELOG_` variable, since those are meant for a real cluster.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CORELOG_")) {
        command.env_remove(name);
    }
    command
}

/// A child process that is killed and reaped when dropped.
pub struct Process(pub Child);

impl Process {
    /// Must not follow a wait that has reaped the process, since its id may have been reused.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Each step fails only if it is already done.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Nodes 1 to N, which bootstrap one cluster together. `P` is a [`Process`], or a type that owns one.
pub struct Cluster<P = Process> {
    /// Of node 1 first.
    pub addresses: Vec<Addresses>,
    /// By node id. Removing a node kills it.
    pub running: BTreeMap<u32, P>,
}

impl<P> Cluster<P> {
    /// No node runs yet.
    pub fn new(addresses: Vec<Addresses>) -> Self {
        Self { addresses, running: BTreeMap::new() }
    }

    /// The ids of all nodes, running or not.
    pub fn ids(&self) -> RangeInclusive<u32> {
        1..=self.addresses.len() as u32
    }

    /// The addresses of node `id`.
    pub fn node(&self, id: u32) -> Addresses {
        self.addresses[id as usize - 1]
    }

    /// One address of each node, with commas between them.
    pub fn list(&self, port: fn(&Addresses) -> SocketAddr) -> String {
        self.addresses.iter().map(|node| port(node).to_string()).collect::<Vec<_>>().join(",")
    }

    /// The value for `--server`.
    pub fn servers(&self) -> String {
        self.list(|node| node.client)
    }

    /// The `--bootstrap` flag that every node gets.
    pub fn bootstrap_flag(&self) -> String {
        let peers: Vec<_> = self.ids().map(|id| format!("{id}={}", self.node(id).peer)).collect();
        format!("--bootstrap={}", peers.join(","))
    }

    /// Makes `command` run node `id`, as [`Addresses::serve`] does.
    pub fn serve(&self, id: u32, command: Command, data_dir: &Path) -> Command {
        let mut command = self.node(id).serve(command, data_dir);
        command.args([format!("--node-id={id}"), self.bootstrap_flag()]);
        command
    }
}

impl Cluster {
    /// Starts node `id`, and does not wait until it is ready.
    pub fn spawn(&mut self, id: u32, command: &mut Command) -> io::Result<&mut Child> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?;
        Ok(&mut self.running.entry(id).insert_entry(Process(child)).into_mut().0)
    }

    /// Removes a node that has exited, if there is one.
    pub fn take_exited(&mut self) -> Option<(u32, ExitStatus)> {
        let exited = self.running.iter_mut().find_map(|(id, node)| Some((*id, node.0.try_wait().ok()??)))?;
        self.running.remove(&exited.0);
        Some(exited)
    }
}

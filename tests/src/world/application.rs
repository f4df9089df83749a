//! A host that runs clients.

use std::rc::Rc;

use corelog_client::{Client, ClientOptions};
use corelog_runtime::sim::{Host, SimIo, Simulation};

use crate::{Caller, Job, driver};

/// A host that runs clients. Killing it ends its tasks, and fails its clients' calls. Clones are cheap.
#[derive(Clone)]
pub struct Application {
    host: Host,
    label: Rc<str>,
    servers: Rc<[String]>,
}

impl Application {
    pub(super) fn new(sim: &Simulation, number: u16, servers: Rc<[String]>) -> Self {
        let [high, low] = number.to_be_bytes();
        Self { host: sim.add_host([10, 1, high, low].into()), label: format!("app {number}").into(), servers }
    }

    pub(super) fn learn(&mut self, servers: Rc<[String]>) {
        self.servers = servers;
    }

    /// The machine, for faults.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The clock and the sockets of its current process.
    pub fn io(&self) -> SimIo {
        self.host.io()
    }

    /// Where it reaches a node.
    pub fn server(&self, node: u32) -> &str {
        &self.servers[node as usize - 1]
    }

    /// Starts a task here.
    pub fn spawn<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> Job<T> {
        Job::spawn(&self.io(), self.label.clone(), task)
    }

    /// A real client that is given every node's address.
    pub async fn connect(&self, options: ClientOptions) -> corelog_client::Result<Client> {
        self.connect_through(&self.servers.join(","), options).await
    }

    /// A real client that is given only `servers`.
    pub async fn connect_through(&self, servers: &str, options: ClientOptions) -> corelog_client::Result<Client> {
        driver::connect(self.io(), self.label.clone(), servers, options).await
    }

    /// Raw requests from here.
    pub fn caller(&self) -> Caller {
        Caller::new(self.io(), self.servers.clone())
    }
}

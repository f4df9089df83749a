//! Starting and ending the processes of nodes.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use corelog_node::{Config, Formation, KafkaConfig, Node, NodeError, Security, Tuning};
use corelog_protocol::NodeId;
use corelog_runtime::sim::{Host, SimIo, Simulation, Throttle};
use corelog_runtime::{Doorbell, Io};

use super::World;
use super::cores::Cores;
use crate::job::until;
use crate::trace::labelled;

/// Every node's data directory, on its own host.
pub const DATA_DIR: &str = "/data";

const CLIENT_PORT: u16 = 7400;
const PEER_PORT: u16 = 7401;
const ADMIN_PORT: u16 = 7402;
const KAFKA_PORT: u16 = 7403;

pub(super) struct Machine {
    host: Host,
    pub config: Config,
    process: Rc<Process>,
}

#[derive(Default)]
struct Process {
    /// While it runs, the way to ask it to stop.
    stop: RefCell<Option<Doorbell>>,
    errors: RefCell<Vec<NodeError>>,
    cores: Cores,
}

fn ip(node: u32) -> IpAddr {
    [10, 0, 0, u8::try_from(node).expect("a world has few nodes")].into()
}

fn peer_address(node: u32) -> String {
    SocketAddr::new(ip(node), PEER_PORT).to_string()
}

pub(super) fn founded_by(founders: u32) -> Formation {
    match founders {
        1 => Formation::Alone,
        _ => Formation::Bootstrap((1..=founders).map(|node| (NodeId(node), peer_address(node))).collect()),
    }
}

impl Machine {
    pub fn new(sim: &Simulation, node: u32, shards: u16, formation: Formation, tuning: Tuning) -> Self {
        let port = |port| SocketAddr::new(ip(node), port);
        let config = Config {
            node: NodeId(node),
            data_dir: DATA_DIR.into(),
            shards: None,
            default_shards: shards,
            rack: None,
            listen: port(CLIENT_PORT),
            advertise: None,
            peer_listen: port(PEER_PORT),
            admin_listen: Some(port(ADMIN_PORT)),
            kafka: None,
            security: Security::default(),
            formation,
            tuning,
        };
        Self { host: sim.add_host(ip(node)), config, process: Rc::default() }
    }

    pub fn address(&self) -> String {
        self.config.listen.to_string()
    }
}

impl World {
    /// The ids of the nodes.
    pub fn nodes(&self) -> impl Iterator<Item = u32> + use<> {
        1..=self.machines.len() as u32
    }

    /// A node's machine, for faults of its disk, clock and links. End its process through the world.
    pub fn host(&self, node: u32) -> &Host {
        &self.machine(node).host
    }

    /// Where clients reach a node.
    pub fn address(&self, node: u32) -> String {
        self.machine(node).address()
    }

    /// Where Kafka clients reach a node, once it has the port.
    pub fn kafka_address(node: u32) -> SocketAddr {
        SocketAddr::new(ip(node), KAFKA_PORT)
    }

    /// Gives every node a Kafka port that creates no topics, from its next start.
    pub fn open_kafka_ports(&mut self) {
        for node in self.nodes() {
            let listen = Self::kafka_address(node);
            self.config_mut(node).kafka = Some(KafkaConfig { listen, advertise: None, create_topics: false });
        }
    }

    /// What a node is started with.
    pub fn config(&self, node: u32) -> &Config {
        &self.machine(node).config
    }

    /// The same, to change before its next start.
    pub fn config_mut(&mut self, node: u32) -> &mut Config {
        &mut self.machines[node as usize - 1].config
    }

    /// Puts each node into a rack of its own, from its next start on. That changes no placement.
    pub fn give_racks(&mut self) {
        self.nodes().for_each(|node| self.config_mut(node).rack = Some(Self::rack_of(node)));
    }

    /// The rack that [`World::give_racks`] gives a node.
    pub fn rack_of(node: u32) -> String {
        format!("rack-{node}")
    }

    /// Adds a node that will ask node `through` to admit it. It is not yet started.
    pub fn add_node(&mut self, shards: u16, through: u32) -> u32 {
        let (node, tuning) = (self.machines.len() as u32 + 1, self.config(through).tuning.clone());
        self.machines.push(Machine::new(&self.sim, node, shards, Formation::Join(peer_address(through)), tuning));
        self.observer.learn(self.machines.iter().map(Machine::address).collect());
        node
    }

    /// Whether a node has a process, even a paused one.
    pub fn is_running(&self, node: u32) -> bool {
        self.machine(node).process.stop.borrow().is_some()
    }

    /// Why a node has refused to start or has stopped by itself, since this was last asked.
    pub fn take_errors(&self, node: u32) -> Vec<NodeError> {
        self.machine(node).process.errors.take()
    }

    /// Waits until a node stops by itself, and returns its first error.
    #[track_caller]
    pub fn failure(&self, node: u32) -> NodeError {
        self.eventually(|| !self.is_running(node));
        self.take_errors(node).into_iter().next().expect("the node gives a reason")
    }

    /// Starts a node's process, and does not wait for it.
    pub fn start(&self, node: u32) {
        assert!(!self.is_running(node), "node {node} already runs");
        tracing::info!("node {node} starts");
        let Machine { host, config, process } = self.machine(node);
        let (host, config, process, io) = (host.clone(), config.clone(), process.clone(), host.io());
        let stop = Doorbell::new();
        process.stop.replace(Some(stop.clone()));
        io.clone().spawn(labelled(format!("node {node}").into(), async move {
            serve(&io, config, stop, &process).await;
            process.stop.take();
            // The tasks that its shards have spawned end with the process.
            host.kill();
        }));
    }

    /// Starts a node, and waits until every node that runs is ready.
    #[track_caller]
    pub fn start_and_wait(&self, node: u32) {
        self.start(node);
        self.wait_until_ready();
    }

    /// Starts every node that does not run, and waits until all are ready.
    #[track_caller]
    pub fn start_all(&self) {
        self.nodes().filter(|node| !self.is_running(*node)).for_each(|node| self.start(node));
        self.wait_until_ready();
    }

    /// Asks a node to stop, as SIGTERM does, and does not wait for it.
    pub fn ask_to_stop(&self, node: u32) {
        tracing::info!("node {node} is asked to stop");
        self.machine(node).process.stop.borrow().iter().for_each(Doorbell::ring);
    }

    /// Stops a node cleanly, and waits until its process has ended.
    #[track_caller]
    pub fn stop(&self, node: u32) {
        self.ask_to_stop(node);
        self.run_until(|| !self.is_running(node));
    }

    /// Ends a node's process as SIGKILL does.
    pub fn kill(&self, node: u32) {
        tracing::info!("node {node} is killed");
        self.machine(node).process.stop.take();
        self.host(node).kill();
    }

    /// Cuts a node's power. Its peers hear nothing until it starts again.
    pub fn cut_power(&self, node: u32) {
        tracing::info!("node {node} loses power");
        self.machine(node).process.stop.take();
        self.host(node).cut_power();
    }

    /// Kills a node if it runs, and empties its disk.
    pub fn wipe(&self, node: u32) {
        if self.is_running(node) {
            self.kill(node);
        }
        tracing::info!("node {node} is wiped");
        self.host(node).wipe_disk();
    }

    /// Kills a node if it runs, and starts it again.
    pub fn restart(&self, node: u32) {
        if self.is_running(node) {
            self.kill(node);
        }
        self.start(node);
    }

    /// Lets the loop of one shard run only for a part of the time.
    pub fn throttle_shard(&self, node: u32, shard: u16, throttle: Throttle) {
        self.machine(node).process.cores.throttle(shard, throttle);
    }

    /// The file and the position of every copy of `text` on a node's disk.
    pub fn find_on_disk(&self, node: u32, text: &str) -> Vec<(PathBuf, u64)> {
        let mut found = Vec::new();
        for path in self.host(node).files() {
            let bytes = self.host(node).read_file(&path).expect("a listed file exists");
            found.extend(memchr::memmem::find_iter(&bytes, text).map(|at| (path.clone(), at as u64)));
        }
        found
    }

    fn machine(&self, node: u32) -> &Machine {
        &self.machines[node as usize - 1]
    }
}

async fn serve(io: &SimIo, config: Config, stop: Doorbell, process: &Rc<Process>) {
    let id = config.node;
    let (node, seats) = match Node::open(io, config).await {
        Ok(opened) => opened,
        Err(error) => return process.fail(error),
    };
    let (running, all_ended) = (Rc::new(Cell::new(seats.len())), Doorbell::new());
    for (shard, seat) in (0..).zip(seats) {
        let (run, running, all_ended) = (seat.run(io.clone()), running.clone(), all_ended.clone());
        let (process, clock) = (process.clone(), io.clone());
        io.spawn(labelled(format!("node {id}/{shard}").into(), async move {
            process.cores.run(shard, &clock, Box::pin(run)).await.unwrap_or_else(|error| process.fail(error));
            if running.replace(running.get() - 1) == 1 {
                all_ended.ring();
            }
        }));
    }
    if until(stop.wait(), all_ended.wait()).await.is_none() {
        node.stop();
        all_ended.wait().await;
    }
}

impl Process {
    fn fail(&self, error: NodeError) {
        tracing::error!("{error}");
        self.errors.borrow_mut().push(error);
    }
}

//! A cluster and its clients, and running them in virtual time.

mod application;
mod cores;
mod membership;
mod nodes;
mod queries;
mod users;

use std::cell::Cell;
use std::fmt::Debug;
use std::rc::Rc;
use std::time::Duration;

use corelog_node::Tuning;
use corelog_runtime::sim::{Host, Simulation};

pub use self::application::Application;
pub use self::nodes::DATA_DIR;
use self::nodes::Machine;
pub use self::users::{password_of, privileges};
use crate::{Job, branches, millis, secs, trace, within};

/// How long anything may take unless a test sets another limit.
const PATIENCE: Duration = Duration::from_secs(120);

/// How often this thread's latest world has reached one of the [`branches`].
pub fn branch_count(branch: &str) -> u64 {
    branches().get(branch).copied().unwrap_or(0)
}

/// Simulated nodes, numbered from 1, and the hosts of their clients. Time passes only inside its methods.
///
/// ```
/// use corelog_tests::World;
///
/// let world = World::three_nodes(7);
/// world.create_topic("orders", 1);
/// world.produce("orders", 0, &["paid"]);
/// world.cut_power(world.leader_of("orders", 0));
/// assert_eq!(world.values("orders", 0), ["paid"]);
/// ```
pub struct World {
    sim: Rc<Simulation>,
    machines: Vec<Machine>,
    /// Where the world's own questions come from.
    observer: Application,
    applications: Cell<u16>,
}

impl World {
    /// A ready cluster of one node with two shards.
    pub fn one_node(seed: u64) -> Self {
        Self::running(seed, &[2], Self::tuning())
    }

    /// A ready cluster of three nodes, with two, one and three shards.
    pub fn three_nodes(seed: u64) -> Self {
        Self::running(seed, &[2, 1, 3], Self::tuning())
    }

    /// A ready cluster with one node for each shard count.
    pub fn running(seed: u64, shards: &[u16], tuning: Tuning) -> Self {
        let world = Self::stopped(seed, shards, tuning);
        world.start_all();
        world
    }

    /// The founders of a cluster, with empty disks and not yet started.
    pub fn stopped(seed: u64, shards: &[u16], tuning: Tuning) -> Self {
        let sim = Rc::new(Simulation::new(seed));
        trace::follow(&sim);
        let founders = shards.len() as u32;
        let machine = |(node, &shards)| Machine::new(&sim, node, shards, nodes::founded_by(founders), tuning.clone());
        let machines: Vec<_> = (1..).zip(shards).map(machine).collect();
        let observer = Application::new(&sim, 0, machines.iter().map(Machine::address).collect());
        Self { sim, machines, observer, applications: Cell::new(0) }
    }

    /// The product's times, with files of 1 MiB. Balancing is off, so that leaders stay where a story puts them.
    pub fn tuning() -> Tuning {
        let mut tuning = Tuning { balance: false, ..Tuning::default() };
        tuning.store.file_size = 1 << 20;
        tuning.store.checkpoint_bytes = 1 << 20;
        tuning
    }

    /// The clock, the network and the counts of what has happened.
    pub fn sim(&self) -> &Simulation {
        &self.sim
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.sim.now()
    }

    /// A new host for clients, which faults can be aimed at.
    pub fn add_application(&self) -> Application {
        self.applications.set(self.applications.get() + 1);
        Application::new(&self.sim, self.applications.get(), self.machines.iter().map(Machine::address).collect())
    }

    /// Runs until `future` is done. Panics if that takes two minutes.
    #[track_caller]
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.run_within(PATIENCE, future).expect("the future is done within two minutes of virtual time")
    }

    /// Like [`World::run`], for a future that must succeed.
    #[track_caller]
    pub fn ok<T, E: Debug>(&self, future: impl Future<Output = Result<T, E>>) -> T {
        self.run(future).expect("the step succeeds")
    }

    /// Runs until `future` is done, or drops it after `limit`.
    pub fn run_within<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        self.sim.block_on(within(&self.observer.io(), limit, future))
    }

    /// Lets `duration` pass.
    pub fn run_for(&self, duration: Duration) {
        self.sim.run_for(duration);
    }

    /// Runs until `condition` holds, which is checked after every step. Panics if that takes two minutes.
    #[track_caller]
    pub fn run_until(&self, condition: impl FnMut() -> bool) {
        assert!(self.sim.run_until(condition, PATIENCE), "the condition does not hold after {PATIENCE:?}");
    }

    /// Like [`World::run_until`], for a condition that has to ask the cluster. Panics after twenty seconds.
    #[track_caller]
    pub fn eventually(&self, mut condition: impl FnMut() -> bool) {
        let deadline = self.now() + secs(20);
        while !condition() {
            assert!(self.now() < deadline, "the condition does not come to hold: {:?}", branches());
            self.run_for(millis(20));
        }
    }

    /// Lets `duration` pass, in which no disk may be written.
    #[track_caller]
    pub fn assert_idle_for(&self, duration: Duration) {
        let writes = self.sim.stats().disk_writes;
        self.run_for(duration);
        assert_eq!(self.sim.stats().disk_writes, writes, "an idle cluster writes nothing");
    }

    /// Starts a task on a host that no fault touches.
    pub fn spawn<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> Job<T> {
        self.observer.spawn(task)
    }

    /// Runs until a task has returned.
    #[track_caller]
    pub fn join<T: 'static>(&self, job: Job<T>) -> T {
        self.run_until(|| job.is_done());
        job.into_output().expect("the job is done")
    }

    /// Blocks both directions between two hosts, until [`Simulation::heal`].
    pub fn separate(&self, a: &Host, b: &Host) {
        self.sim.block(a, b);
        self.sim.block(b, a);
    }

    /// Separates a node from the other nodes. Clients still reach it.
    pub fn isolate(&self, node: u32) {
        tracing::info!("node {node} is isolated");
        self.nodes().filter(|other| *other != node).for_each(|other| self.separate(self.host(node), self.host(other)));
    }
}

//! The simulation's faults, and its determinism.

mod disk;
mod network;
mod processes;

use std::time::Duration;

use corelog_runtime::sim::{Host, Simulation};

const SECOND: Duration = Duration::from_secs(1);

fn two_hosts(seed: u64) -> (Simulation, Host, Host) {
    let sim = Simulation::new(seed);
    let (a, b) = (sim.add_host([10, 0, 0, 1].into()), sim.add_host([10, 0, 0, 2].into()));
    (sim, a, b)
}

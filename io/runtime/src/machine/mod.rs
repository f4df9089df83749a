//! The share of the machine that the process may use, and keeping a thread to a part of it.

mod allocator;
mod cgroup;
mod pinning;
mod topology;

use std::path::Path;
use std::time::Duration;
use std::{io, thread};

pub use self::allocator::{Prefault, fit_allocator};
pub(crate) use self::pinning::unpin_thread;
pub use self::pinning::{allowed_cpus, pin_thread};
pub use self::topology::NumaNode;

/// Lets other threads that are waiting for this thread's CPU run.
///
/// A low priority is not enough: Linux may leave a thread running until its next tick, while the kernel's workers wait
/// to finish a write. A yield would forfeit this thread's share of a busy CPU, and the shortest sleep does not.
pub fn give_way() {
    thread::sleep(Duration::from_nanos(1));
}

/// The CPUs and the memory that this process may use.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Allowance {
    /// The process's CPU set. The first N make the best N shards: each physical core comes before any sibling.
    pub cpus: Vec<usize>,
    /// How many CPUs the process can keep busy: all, or as many whole ones as its CPU quota allows. At least 1.
    pub cores: usize,
    /// The machine's memory in bytes, or the limit of the process's cgroups where that is lower.
    pub memory: u64,
    /// The lowest CPU quota among its cgroups, in CPUs.
    pub cpu_quota: Option<f64>,
    /// The machine's memory in bytes.
    pub physical_memory: u64,
    /// The NUMA nodes that hold any of `cpus`. Empty if the kernel tells of none.
    pub numa_nodes: Vec<NumaNode>,
}

impl Allowance {
    /// Asks the kernel. A cgroup or a part of sysfs that cannot be read sets no limit.
    pub fn detect() -> io::Result<Self> {
        let system = rustix::system::sysinfo();
        #[allow(clippy::useless_conversion, reason = "the field has 32 bits on some targets")]
        let physical_memory = u64::from(system.totalram).saturating_mul(system.mem_unit.into());
        Ok(Self::under(Path::new("/"), allowed_cpus()?, physical_memory))
    }

    /// Reads `proc` and `sys` below `root`.
    fn under(root: &Path, allowed: Vec<usize>, physical_memory: u64) -> Self {
        let limits = cgroup::limits(root);
        // Rounded down, since a quota that runs out stops every shard for the rest of its period.
        let paid_for = limits.cpus.map_or(usize::MAX, |quota| quota as usize);
        Self {
            cores: allowed.len().min(paid_for).max(1),
            memory: physical_memory.min(limits.memory.unwrap_or(u64::MAX)),
            cpu_quota: limits.cpus,
            physical_memory,
            numa_nodes: topology::numa_nodes(root, &allowed),
            cpus: topology::cores_first(root, &allowed),
        }
    }
}

#[cfg(test)]
mod tests;

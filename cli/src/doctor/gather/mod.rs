//! Looking at the machine, without changing it.

mod disk;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use corelog_runtime::{Allowance, check_io_uring};
use rustix::process::{Resource, getrlimit};

pub use self::disk::disk;
use super::facts::Machine;

pub fn machine(allowance: Allowance) -> Machine {
    let governor = |cpu| setting(format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor"));
    let governors: BTreeSet<_> = allowance.cpus.iter().filter_map(governor).collect();
    Machine {
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        io_uring: check_io_uring(),
        io_uring_disabled: setting("/proc/sys/kernel/io_uring_disabled").and_then(|value| value.parse().ok()),
        locked_memory: getrlimit(Resource::Memlock).current,
        open_files: getrlimit(Resource::Nofile).maximum,
        governors: governors.into_iter().collect(),
        cpus: allowance.cpus,
        cores: allowance.cores,
        cpu_quota: allowance.cpu_quota,
        memory: allowance.memory,
        physical_memory: allowance.physical_memory,
        numa_nodes: allowance.numa_nodes.into_iter().map(|node| (node.id, node.cpus)).collect(),
    }
}

fn setting(file: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned())
}

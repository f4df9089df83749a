//! The kernel, the limits, the CPUs and the memory.

use bytesize::ByteSize;

use super::Finding;
use crate::doctor::facts::Machine;
use crate::terminal::{self, counted};

/// From this version on, a completion does not interrupt a busy shard.
const GOOD_KERNEL: (u32, u32) = (5, 19);

/// Some kernels count a shard's rings as locked memory. glommio wants this much for the process in any case.
const LOCKED_A_SHARD: u64 = 512 << 10;

/// What an idle node of one shard holds open.
const FEWEST_FILES: u64 = 24;
const AMPLE_FILES: u64 = 65_536;

const MEMORY_A_SHARD: u64 = 256 << 20;

pub fn machine(machine: &Machine) -> Vec<Finding> {
    [kernel, io_uring, locked_memory, open_files, cpus, governor, memory, numa].map(|check| check(machine)).into()
}

fn kernel(machine: &Machine) -> Finding {
    let finding = Finding::new("kernel", format!("Linux {}", machine.kernel));
    let mut numbers = machine.kernel.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    let (major, minor) = GOOD_KERNEL;
    match numbers.next().flatten().zip(numbers.next().flatten()) {
        Some(version) if version >= GOOD_KERNEL => finding,
        _ => finding.warn(format!("run Linux {major}.{minor} or later, whose io_uring is faster")),
    }
}

fn io_uring(machine: &Machine) -> Finding {
    let Err(error) = &machine.io_uring else { return Finding::new("io_uring", "available") };
    let remedy = match (machine.io_uring_disabled, error.kind()) {
        (Some(1), _) => "join the group in kernel.io_uring_group, or run `sysctl kernel.io_uring_disabled=0`",
        (Some(2..), _) => "run `sysctl kernel.io_uring_disabled=0`",
        (_, std::io::ErrorKind::OutOfMemory) => "raise the limit of locked memory",
        _ => "use a kernel with io_uring, and allow its three system calls in any seccomp profile",
    };
    Finding::new("io_uring", format!("{error}; monoio falls back to the slower epoll, and glommio cannot run"))
        .warn(remedy)
}

fn locked_memory(machine: &Machine) -> Finding {
    let Some(limit) = machine.locked_memory else { return Finding::new("locked_memory", "unlimited") };
    let finding = Finding::new("locked_memory", ByteSize(limit).to_string());
    let wanted = LOCKED_A_SHARD * machine.cores as u64;
    if limit >= wanted {
        return finding;
    }
    let kib = wanted >> 10;
    finding.warn(format!("allow {kib} KiB for io_uring: `ulimit -l {kib}`, or LimitMEMLOCK={kib}K in the unit"))
}

fn open_files(machine: &Machine) -> Finding {
    let Some(limit) = machine.open_files else { return Finding::new("open_files", "unlimited") };
    let finding = Finding::new("open_files", format!("at most {limit}"));
    let remedy = format!("raise the hard limit: LimitNOFILE={AMPLE_FILES} in the unit, or nofile in limits.conf");
    match limit {
        ..FEWEST_FILES => finding.fail(remedy),
        FEWEST_FILES..AMPLE_FILES => finding.warn(format!("each connection takes one, so {remedy}")),
        AMPLE_FILES.. => finding,
    }
}

fn cpus(machine: &Machine) -> Finding {
    let quota = machine.cpu_quota.map_or("no cgroup quota".to_owned(), |cpus| format!("a cgroup quota of {cpus:.2}"));
    let shards = counted(machine.cores as u64, "shard");
    let finding = Finding::new("cpus", format!("CPUs {}, {quota}: room for {shards}", ranges(&machine.cpus)));
    if machine.cpu_quota.is_some_and(|quota| quota < 1.0) {
        return finding.warn("give the cgroup a whole CPU or more; a shard stalls each time its quota runs out");
    }
    finding
}

fn governor(machine: &Machine) -> Finding {
    if machine.governors.is_empty() {
        return Finding::new("cpu_governor", "none: this kernel does not set the CPUs' frequency");
    }
    let finding = Finding::new("cpu_governor", machine.governors.join(", "));
    if machine.governors == ["performance"] {
        return finding;
    }
    finding.warn("run `cpupower frequency-set -g performance`; a core that has slowed down answers late")
}

fn memory(machine: &Machine) -> Finding {
    let (allowed, physical) = (ByteSize(machine.memory), ByteSize(machine.physical_memory));
    let found = match allowed < physical {
        true => format!("a cgroup limit of {allowed}, of {physical}"),
        false => format!("{physical}, no lower cgroup limit"),
    };
    let finding = Finding::new("memory", found);
    if machine.memory >= MEMORY_A_SHARD * machine.cores as u64 {
        return finding;
    }
    finding.warn(format!("allow {} for each shard, or start the node with fewer --shards", ByteSize(MEMORY_A_SHARD)))
}

fn numa(machine: &Machine) -> Finding {
    let nodes = machine.numa_nodes.iter().map(|(id, cpus)| format!("node {id} has CPUs {}", ranges(cpus)));
    let nodes: Vec<_> = nodes.collect();
    Finding::new("numa", if nodes.is_empty() { "the kernel tells of no nodes".to_owned() } else { nodes.join("; ") })
}

/// As `taskset` takes them: `0-3,8`.
fn ranges(cpus: &[usize]) -> String {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    terminal::ranges(&cpus)
}

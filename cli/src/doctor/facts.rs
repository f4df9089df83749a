//! What was seen, without a verdict. A limit of `None` is no limit.

use std::io;
use std::time::Duration;

pub struct Machine {
    /// As `uname -r` prints it.
    pub kernel: String,
    pub io_uring: io::Result<()>,
    /// The value of `kernel.io_uring_disabled`, where the kernel has it.
    pub io_uring_disabled: Option<u8>,
    pub locked_memory: Option<u64>,
    /// The hard limit, to which a node raises its own.
    pub open_files: Option<u64>,
    /// The distinct frequency governors of `cpus`.
    pub governors: Vec<String>,
    pub cpus: Vec<usize>,
    pub cores: usize,
    pub cpu_quota: Option<f64>,
    pub memory: u64,
    pub physical_memory: u64,
    /// The number of each NUMA node, and those of `cpus` that it holds.
    pub numa_nodes: Vec<(usize, Vec<usize>)>,
}

/// The file system of the data directory, or of the nearest directory above it that exists.
pub struct Disk {
    pub directory_exists: bool,
    pub mount: Option<Mount>,
    pub free_bytes: u64,
    pub drive: Option<Drive>,
    pub probe: io::Result<WriteProbe>,
}

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub point: String,
    pub kind: String,
    pub options: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Drive {
    pub name: String,
    /// Whether the kernel takes its cache to be volatile, and so sends it flushes.
    pub write_back: bool,
    pub rotational: bool,
}

/// Durable writes of one sector, one at a time.
pub struct WriteProbe {
    /// Whether they bypassed the page cache.
    pub direct: bool,
    pub writes: usize,
    pub median: Duration,
    pub slowest: Duration,
}

//! The machine that the suite runs on, and what its disk allows.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;
use std::{fmt, thread};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::SuiteOptions;
use super::usage::field;
use crate::{DiskOptions, Error, Result, disk};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    cores: usize,
    processor: String,
    memory_bytes: u64,
    kernel: String,
}

impl Machine {
    pub fn describe() -> Self {
        let [processors, memory] =
            ["/proc/cpuinfo", "/proc/meminfo"].map(|it| fs::read_to_string(it).unwrap_or_default());
        let model =
            processors.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
        let system = rustix::system::uname();
        Self {
            cores: thread::available_parallelism().map_or(1, Into::into),
            processor: model.map_or_else(|| system.machine().to_string_lossy().into_owned(), str::to_owned),
            memory_bytes: field(&memory, "MemTotal:").unwrap_or(0) << 10,
            kernel: system.release().to_string_lossy().into_owned(),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cores, processor, memory_bytes, kernel } = self;
        write!(f, "{cores} cores ({processor}), {} of memory, Linux {kernel}", ByteSize(*memory_bytes))
    }
}

/// The disk's durable writes. Each figure is the better of those over fresh and over written blocks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct DiskLimit {
    /// Of 1 MiB blocks at depth 4.
    pub mib_per_s: f64,
    /// The median of 4 KiB blocks at depth 1.
    pub write_us: u64,
}

impl DiskLimit {
    pub async fn measure(dir: &Path, options: &SuiteOptions) -> Result<Self> {
        let cases = probe(dir, options, disk).await?.cases;
        let (large, small) = cases.split_at(2);
        Ok(Self {
            mib_per_s: large.iter().map(|case| case.report.mib_per_s).fold(0.0, f64::max),
            write_us: small.iter().map(|case| case.report.latency_us.p50).min().unwrap_or(0),
        })
    }
}

/// Runs a measurement of the disk on a thread of its own, once the disk has finished with what was deleted before.
pub(super) async fn probe<T: Send + 'static>(
    dir: &Path,
    options: &SuiteOptions,
    measure: impl FnOnce(&DiskOptions) -> Result<T> + Send + 'static,
) -> Result<T> {
    let duration = (options.duration() / 10).min(Duration::from_secs(3));
    let options = DiskOptions { dir: dir.to_owned(), size: ByteSize(options.bytes(1 << 30)), duration };
    let task = tokio::task::spawn_blocking(move || {
        // Committing the directory also commits the deletions in it.
        let flush = || File::open(&options.dir).and_then(|dir| dir.sync_all()).map_err(Error::doing("flush the disk"));
        flush()?;
        let measured = measure(&options)?;
        flush().map(|()| measured)
    });
    task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// The reads that the block device under `dir` has completed, for all processes. `None` if there is no such device.
pub(super) fn device_reads(dir: &Path) -> Option<u64> {
    let device = rustix::fs::stat(dir).ok()?.st_dev;
    let path = format!("/sys/dev/block/{}:{}/stat", rustix::fs::major(device), rustix::fs::minor(device));
    fs::read_to_string(path).ok()?.split_whitespace().next()?.parse().ok()
}

pub(super) fn free_space(dir: &Path) -> Result<u64> {
    let space =
        rustix::fs::statvfs(dir).map_err(Error::doing(format_args!("find the free space of {}", dir.display())))?;
    Ok(space.f_bavail * space.f_frsize)
}

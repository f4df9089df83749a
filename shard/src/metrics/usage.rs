//! What only the operating system knows.

use std::time::Duration;

/// What the process has used. A shard cannot ask the system, so whoever starts the node supplies it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// When the process started, since the Unix epoch.
    pub started: Duration,
    /// The processor time of all its threads.
    pub cpu: Duration,
    /// That of the calling thread.
    pub thread_cpu: Duration,
    /// Its resident memory.
    pub resident_bytes: u64,
    /// Its open file descriptors, if the kernel counts them.
    pub open_files: Option<u64>,
    /// Their limit.
    pub max_files: Option<u64>,
    /// The lines of its log that the rate limit has held back.
    pub log_lines_suppressed: u64,
    /// Those for which the log's queue had no room.
    pub log_lines_dropped: u64,
}

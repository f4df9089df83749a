//! What the process has used, for the node's metrics.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use corelog_node::Usage;
use rustix::process::{Resource, getrlimit};

// Fields of /proc/PID/stat, numbered as in proc(5).
const USER_TIME: usize = 14;
const SYSTEM_TIME: usize = 15;
const START_TIME: usize = 22;
const RESIDENT_PAGES: usize = 24;

/// Read once, because it moves with the clock and a moving start looks like a restart.
static BOOTED: LazyLock<Duration> = LazyLock::new(|| {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    Duration::from_secs(stat.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok()).unwrap_or(0))
});

/// Shards call it, so it reads only what the kernel has at hand. What cannot be read is zero.
pub fn read() -> Usage {
    let [process, thread] =
        ["/proc/self/stat", "/proc/thread-self/stat"].map(|path| fs::read_to_string(path).unwrap_or_default());
    let cpu = |stat: &str| ticks(field(stat, USER_TIME) + field(stat, SYSTEM_TIME));
    let mut usage = Usage::default();
    usage.started = *BOOTED + ticks(field(&process, START_TIME));
    (usage.cpu, usage.thread_cpu) = (cpu(&process), cpu(&thread));
    usage.resident_bytes = field(&process, RESIDENT_PAGES) * rustix::param::page_size() as u64;
    // Since Linux 6.2 the folder's size is its count. Listing it would take long with many connections.
    usage.open_files = fs::metadata("/proc/self/fd").ok().map(|folder| folder.len()).filter(|count| *count > 0);
    usage.max_files = getrlimit(Resource::Nofile).current;
    let losses = super::logging::losses();
    (usage.log_lines_suppressed, usage.log_lines_dropped) = (losses.suppressed, losses.dropped);
    usage
}

/// The second field is a name in brackets, which may itself hold spaces and brackets.
fn field(stat: &str, number: usize) -> u64 {
    let rest = stat.rsplit_once(')').map_or("", |(_, rest)| rest);
    rest.split_whitespace().nth(number - 3).and_then(|field| field.parse().ok()).unwrap_or(0)
}

fn ticks(count: u64) -> Duration {
    Duration::from_millis(count * 1000 / rustix::param::clock_ticks_per_second())
}

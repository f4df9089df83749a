//! Room for the node's open files and connections.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// They take 512 KiB of the kernel's memory.
const PREPARED: u64 = 1 << 16;

/// Raises the limit of open files as far as it goes, and returns it.
pub fn raise_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, the node shares out the limit that it has.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Has the kernel grow its table of open files now.
///
/// Each later doubling of that table would stop the shard that accepts for tens of milliseconds, while the kernel waits
/// for the other threads to let go of the old one.
pub fn make_room() {
    let highest = getrlimit(Resource::Nofile).current.unwrap_or(PREPARED).clamp(1, PREPARED) - 1;
    // The table never shrinks. If this fails, it grows when it must.
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest as i32);
}

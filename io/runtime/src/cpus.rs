//! Which CPUs the process may use, and pinning a thread to one.

use std::io;
use std::sync::OnceLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs allowed before any thread was pinned. A pinned thread, and each that it starts, would see only one.
fn allowed() -> io::Result<&'static CpuSet> {
    static ALLOWED: OnceLock<rustix::io::Result<CpuSet>> = OnceLock::new();
    ALLOWED.get_or_init(|| sched_getaffinity(None)).as_ref().map_err(|errno| (*errno).into())
}

/// The CPUs that the process may run on, in ascending order. [`pin_thread`] does not change the answer.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = allowed()?;
    Ok((0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect())
}

/// Keeps the calling thread on `cpu`, which must be one of [`allowed_cpus`].
pub fn pin_thread(cpu: usize) -> io::Result<()> {
    let allowed = allowed_cpus()?;
    if !allowed.contains(&cpu) {
        let message = format!("this process may not run on CPU {cpu}; choose among {allowed:?}");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(None, &only)?)
}

/// Lets the calling thread run on every allowed CPU.
pub(crate) fn unpin_thread() -> io::Result<()> {
    Ok(sched_setaffinity(None, allowed()?)?)
}

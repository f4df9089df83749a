//! Which CPUs the process may use, and pinning a thread and its memory to one.

#![allow(unsafe_code)]

use std::path::Path;
use std::sync::OnceLock;
use std::{io, ptr};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::topology::numa_nodes;

const MPOL_DEFAULT: libc::c_int = 0;
const MPOL_PREFERRED: libc::c_int = 1;

/// The most NUMA nodes that Linux can have.
const MOST_NODES: usize = 1024;
const WORD: usize = libc::c_ulong::BITS as usize;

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
///
/// Pages that the thread is first to touch then come from that CPU's NUMA node while it has any, so call this before
/// allocating much. A memory policy that the process was started with, as by `numactl`, stays in force.
pub fn pin_thread(cpu: usize) -> io::Result<()> {
    let allowed = allowed_cpus()?;
    if !allowed.contains(&cpu) {
        let message = format!("this process may not run on CPU {cpu}; choose among {allowed:?}");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)?;
    if may_choose_policy()
        && let [node] = &numa_nodes(Path::new("/"), &[cpu])[..]
    {
        // A seccomp profile or a cpuset may refuse. The default policy also favours the thread's own node.
        let _ = prefer(Some(node.id));
    }
    Ok(())
}

/// Undoes [`pin_thread`], which a new thread inherits.
pub(crate) fn unpin_thread() -> io::Result<()> {
    sched_setaffinity(None, allowed()?)?;
    if may_choose_policy() { prefer(None) } else { Ok(()) }
}

/// Whether the process had no memory policy before any thread was pinned.
fn may_choose_policy() -> bool {
    static HAD_NONE: OnceLock<bool> = OnceLock::new();
    *HAD_NONE.get_or_init(|| policy().is_ok_and(|mode| mode == MPOL_DEFAULT))
}

/// The mode of the calling thread's memory policy.
fn policy() -> io::Result<libc::c_int> {
    let mut mode: libc::c_int = 0;
    let null = ptr::null_mut::<libc::c_ulong>();
    // SAFETY: the kernel writes one integer to `mode`, and nothing through the null pointers.
    let status = unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, null, 0usize, null, 0usize) };
    if status == 0 { Ok(mode) } else { Err(io::Error::last_os_error()) }
}

/// Has the calling thread take new pages from `node`, or from wherever it runs.
fn prefer(node: Option<usize>) -> io::Result<()> {
    let mut mask: [libc::c_ulong; _] = [0; MOST_NODES / WORD];
    if let Some(node) = node {
        *mask.get_mut(node / WORD).ok_or(io::ErrorKind::InvalidInput)? = 1 << (node % WORD);
    }
    let mode = if node.is_some() { MPOL_PREFERRED } else { MPOL_DEFAULT };
    // SAFETY: the kernel reads one bit fewer than it is told, which is all of `mask`.
    let status = unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), MOST_NODES + 1) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pinning_sets_a_memory_policy_wherever_it_may_and_unpinning_clears_it() {
        let pinned = std::thread::spawn(|| {
            let (before, cpu) = (policy().ok(), allowed_cpus().unwrap()[0]);
            let possible = before == Some(MPOL_DEFAULT) && !numa_nodes(Path::new("/"), &[cpu]).is_empty();
            pin_thread(cpu).unwrap();
            assert_eq!(policy().ok(), if possible { Some(MPOL_PREFERRED) } else { before });
            unpin_thread().unwrap();
            assert_eq!(policy().ok(), before);
        });
        pinned.join().unwrap();
    }
}

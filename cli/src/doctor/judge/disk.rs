//! The data directory, its file system and its drive.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;

use super::Finding;
use crate::doctor::facts::{Disk, Drive, Mount, WriteProbe};

/// No drive takes a write this quickly.
const FASTEST_DRIVE: Duration = Duration::from_micros(8);
/// Flash takes longer than this to program a page, so a quicker flush has left the data in a cache.
const FASTEST_FLASH: Duration = Duration::from_micros(100);
/// Half a turn at 15,000 rpm.
const FASTEST_PLATTER: Duration = Duration::from_millis(2);
const SLOW_FLUSH: Duration = Duration::from_millis(5);
const STALL: Duration = Duration::from_millis(500);

pub fn disk(data_dir: &Path, disk: &io::Result<Disk>, shards: usize) -> Vec<Finding> {
    let disk = match disk {
        Ok(disk) => disk,
        Err(error) => return vec![unusable(data_dir, error)],
    };
    let state = if disk.directory_exists { "is writable" } else { "does not exist yet, and can be created" };
    let directory = match &disk.probe {
        Ok(_) => Finding::new("data_dir", format!("{} {state}", data_dir.display())),
        Err(error) => unusable(data_dir, error),
    };
    let mut findings = vec![directory, file_system(disk.mount.as_ref()), free_space(disk.free_bytes, shards)];
    if let Ok(probe) = &disk.probe {
        findings.extend([direct_io(probe), flush(probe, disk.drive.as_ref())]);
    }
    findings.push(write_cache(disk.drive.as_ref()));
    findings
}

fn unusable(data_dir: &Path, error: &io::Error) -> Finding {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "run this as the node's user, or create the directory and give it to this one",
        ErrorKind::ReadOnlyFilesystem => "mount the file system for writing, or choose another --data-dir",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, or choose another --data-dir",
        _ if corelog_runtime::is_out_of_descriptors(error) => "raise the limit of open files",
        _ => "give --data-dir a directory on a working disk",
    };
    Finding::new("data_dir", format!("cannot write to {}: {error}", data_dir.display())).fail(remedy)
}

fn file_system(mount: Option<&Mount>) -> Finding {
    const MOVE: &str = "put the data directory on a local disk with ext4 or XFS";
    let Some(Mount { point, kind, options }) = mount else {
        return Finding::new("file_system", "unknown").warn("mount /proc, and run this again");
    };
    let finding = |note: &str| Finding::new("file_system", format!("{kind} at {point}{note}"));
    let skips_flushes =
        |option: &&String| ["nobarrier", "barrier=0", "volatile", "fsync=volatile"].contains(&&***option);
    if let Some(option) = options.iter().find(skips_flushes) {
        let remedy = format!("mount it without {option}");
        return finding(&format!(", with {option}: flushes do not reach the drive")).fail(remedy);
    }
    match kind.split('.').next().unwrap_or(kind) {
        "ext4" | "xfs" => finding(""),
        "tmpfs" | "ramfs" | "devtmpfs" | "rootfs" => finding(", in memory: a reboot loses every record").fail(MOVE),
        "nfs" | "nfs4" | "cifs" | "smb3" | "9p" | "ceph" | "virtiofs" | "fuse" | "fuseblk" => {
            finding(": flushes and locks are only as good as its server").warn(MOVE)
        }
        "overlay" => finding(": a container's own layer is deleted with it").warn(MOVE),
        _ => finding(": it may be slow at direct writes, or unable to reserve space").warn(MOVE),
    }
}

fn free_space(free: u64, shards: usize) -> Finding {
    let store = corelog_store::Config::default();
    let wanted = (2 * store.file_size + store.reserve_bytes) * shards as u64;
    let finding = Finding::new("free_space", ByteSize(free).to_string());
    if free >= wanted {
        return finding;
    }
    finding.warn(format!("keep at least {} free; a node with a full disk refuses records", ByteSize(wanted)))
}

fn direct_io(probe: &WriteProbe) -> Finding {
    if probe.direct {
        return Finding::new("direct_io", "O_DIRECT works");
    }
    Finding::new("direct_io", "O_DIRECT is refused; buffered writes are as durable, but slower")
        .warn("use ext4 without data=journal, or XFS")
}

fn flush(probe: &WriteProbe, drive: Option<&Drive>) -> Finding {
    let WriteProbe { writes, median, slowest, .. } = *probe;
    let found = format!("median {median:.1?}, slowest {slowest:.1?}, of {writes} durable writes of 4 KiB");
    let finding = Finding::new("flush_latency", found);
    let fastest = match drive {
        Some(Drive { rotational: true, .. }) => FASTEST_PLATTER,
        Some(Drive { write_back: true, .. }) => FASTEST_FLASH,
        _ => FASTEST_DRIVE,
    };
    if median < fastest {
        finding.warn("this is too fast for the medium: make sure that a battery or capacitors protect every cache")
    } else if median > SLOW_FLUSH {
        finding.warn("every acknowledgement waits this long: use an SSD with power-loss protection")
    } else if slowest > STALL {
        finding.warn("the disk stalls: keep other work off it, and check its health")
    } else {
        finding
    }
}

fn write_cache(drive: Option<&Drive>) -> Finding {
    let found = match drive {
        Some(Drive { name, write_back: true, .. }) => format!("{name} has a volatile cache, which each write flushes"),
        Some(Drive { name, .. }) => format!("{name} declares no volatile cache, so the kernel sends it no flushes"),
        None => "unknown: sysfs names no drive for this file system".to_owned(),
    };
    Finding::new("write_cache", found)
}

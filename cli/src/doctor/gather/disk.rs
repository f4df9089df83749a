//! The file system and the drive under a data directory.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{self, Path};
use std::time::{Duration, Instant};

use corelog_runtime::{AlignedBuf, SECTOR};
use rustix::fs::{OFlags, fcntl_setfl, major, minor, statvfs};
use rustix::io::Errno;

use super::setting;
use crate::doctor::facts::{Disk, Drive, Mount, WriteProbe};

/// The probe is small, since a node may be using the disk.
const MOST_WRITES: usize = 128;
const LONGEST_TRIAL: Duration = Duration::from_secs(2);

pub fn disk(data_dir: &Path) -> io::Result<Disk> {
    let wanted = path::absolute(data_dir)?;
    let missing = |path: &Path| fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let nearest = wanted.ancestors().find(|path| !missing(path)).ok_or(ErrorKind::NotFound)?;
    let directory = fs::canonicalize(nearest)?;
    let (metadata, usage) = (fs::metadata(&directory)?, statvfs(&directory)?);
    if !metadata.is_dir() {
        return Err(Errno::NOTDIR.into());
    }
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let device = format!("/sys/dev/block/{}:{}", major(metadata.dev()), minor(metadata.dev()));
    Ok(Disk {
        directory_exists: nearest == wanted,
        mount: mount_of(&directory, &String::from_utf8_lossy(&mounts)),
        free_bytes: usage.f_bavail.saturating_mul(usage.f_frsize),
        drive: drive(Path::new(&device)),
        probe: probe(&directory),
    })
}

/// The deepest mount above `directory`, and of several in one place the last.
fn mount_of(directory: &Path, mountinfo: &str) -> Option<Mount> {
    let mounts = mountinfo.lines().filter_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut file_system = file_system.split(' ');
        Some(Mount {
            point: mount.split(' ').nth(4)?.replace(r"\040", " ").replace(r"\134", r"\"),
            kind: file_system.next()?.to_owned(),
            options: file_system.nth(1)?.split(',').map(str::to_owned).collect(),
        })
    });
    mounts.filter(|mount| directory.starts_with(&mount.point)).max_by_key(|mount| mount.point.len())
}

fn drive(device: &Path) -> Option<Drive> {
    let mut device = fs::canonicalize(device).ok()?;
    if device.join("partition").exists() {
        device.pop();
    }
    let name = device.file_name()?.to_string_lossy().into_owned();
    Some(Drive {
        write_back: setting(device.join("queue/write_cache"))? == "write back",
        // A virtio disk says that it rotates, whatever is behind it.
        rotational: setting(device.join("queue/rotational"))? == "1" && !name.starts_with("vd"),
        name,
    })
}

/// Writes to a file without a name, which the kernel removes even if this process is killed.
fn probe(directory: &Path) -> io::Result<WriteProbe> {
    let file = tempfile::tempfile_in(directory)?;
    let direct = match fcntl_setfl(&file, OFlags::DIRECT) {
        Err(Errno::INVAL) => false,
        set => set.map(|()| true)?,
    };
    // Filled first, so that the writes that are timed change no metadata.
    file.write_all_at(&AlignedBuf::zeroed(MOST_WRITES * SECTOR), 0)?;
    file.sync_all()?;
    let mut sector = AlignedBuf::zeroed(SECTOR);
    sector.fill(0xa5);
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || (times.len() < MOST_WRITES && began.elapsed() < LONGEST_TRIAL) {
        let start = Instant::now();
        file.write_all_at(&sector, (times.len() * SECTOR) as u64)?;
        file.sync_data()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(WriteProbe { direct, writes: times.len(), median: times[times.len() / 2], slowest: times[times.len() - 1] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_on_the_deepest_and_latest_mount_above_it() {
        let mountinfo = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                         2 1 0:9 / /my\\040data rw shared:1 - tmpfs none rw\n\
                         3 2 8:2 / /my\\040data rw - xfs /dev/sda2 rw,noquota\n\
                         junk - junk\n";
        let mount = |path| mount_of(Path::new(path), mountinfo).unwrap();
        let options = vec!["rw".to_owned(), "noquota".to_owned()];
        assert_eq!(mount("/my data/node"), Mount { point: "/my data".to_owned(), kind: "xfs".to_owned(), options });
        assert_eq!(mount("/my database").kind, "ext4");
    }

    #[test]
    fn a_partition_has_the_cache_of_its_drive() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in
            [("queue/write_cache", "write back\n"), ("queue/rotational", "1\n"), ("sda1/partition", "1")]
        {
            let file = root.path().join("sda").join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let expected = Drive { name: "sda".to_owned(), write_back: true, rotational: true };
        assert_eq!(drive(&root.path().join("sda/sda1")), Some(expected));
        assert_eq!(drive(root.path()), None);
    }
}

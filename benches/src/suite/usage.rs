//! What a process has used, as the kernel tells it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use crate::{Error, Result};

/// Over all threads, since the process started.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: f64,
    pub peak_resident_bytes: f64,
    pub written_bytes: f64,
    pub page_faults: f64,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        let read = || {
            let [stat, status, io] = ["stat", "status", "io"].map(|it| fs::read_to_string(format!("/proc/{pid}/{it}")));
            Self::parse(&stat?, &status?, &io?).ok_or_else(|| io::Error::other("it has ended, or a field is missing"))
        };
        read().map_err(Error::doing(format_args!("read the usage of process {pid} from /proc")))
    }

    fn parse(stat: &str, status: &str, io: &str) -> Option<Self> {
        // The name in brackets may hold anything. Minor faults are the 8th field after it, and the times the 12th and 13th.
        let number = |place| stat.rsplit_once(')')?.1.split_whitespace().nth(place)?.parse::<f64>().ok();
        Some(Self {
            cpu_seconds: (number(11)? + number(12)?) / rustix::param::clock_ticks_per_second() as f64,
            resident_bytes: (field(status, "VmRSS:")? << 10) as f64,
            peak_resident_bytes: (field(status, "VmHWM:")? << 10) as f64,
            written_bytes: field(io, "write_bytes:")? as f64,
            page_faults: number(7)?,
        })
    }
}

/// The number on the line that starts with `name`.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The space that the files below `path` take. One that goes away meanwhile takes none.
pub(super) fn disk_bytes(path: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_bytes(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.blocks() * 512),
    };
    fs::read_dir(path).into_iter().flatten().flatten().map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_are_found_whatever_the_process_is_called() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 150 50 9 9 20 0";
        let io = "cancelled_write_bytes: 1\nwrite_bytes: 4096\n";
        let usage = Usage::parse(stat, "VmHWM:\t 3 kB\nVmRSS:\t 2 kB\n", io).unwrap();

        assert_eq!(usage.cpu_seconds * rustix::param::clock_ticks_per_second() as f64, 200.0);
        assert_eq!(usage.page_faults, 90.0);
        assert_eq!((usage.resident_bytes, usage.peak_resident_bytes, usage.written_bytes), (2048.0, 3072.0, 4096.0));
    }
}

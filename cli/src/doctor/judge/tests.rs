//! A good machine with one thing changed at a time.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use super::Status::{Fail, Warn};
use super::{Finding, Status};
use crate::doctor::facts::{Disk, Drive, Machine, Mount, WriteProbe};

fn machine(change: impl FnOnce(&mut Machine)) -> Vec<Finding> {
    let mut machine = Machine {
        kernel: "6.1.0-18-amd64".to_owned(),
        io_uring: Ok(()),
        io_uring_disabled: Some(0),
        locked_memory: Some(8 << 20),
        open_files: Some(524_288),
        governors: vec!["performance".to_owned()],
        cpus: vec![0, 2, 8, 1],
        cores: 4,
        cpu_quota: None,
        memory: 16 << 30,
        physical_memory: 16 << 30,
        numa_nodes: vec![(0, vec![0, 1, 2]), (1, vec![8])],
    };
    change(&mut machine);
    super::machine(&machine)
}

fn disk(change: impl FnOnce(&mut Disk)) -> Vec<Finding> {
    let mut disk = Disk {
        directory_exists: true,
        mount: mount("ext4", "rw"),
        free_bytes: 100 << 30,
        drive: drive(true, false),
        probe: probe(500, 900),
    };
    change(&mut disk);
    super::disk(Path::new("/data/node"), &Ok(disk), 4)
}

fn mount(kind: &str, option: &str) -> Option<Mount> {
    Some(Mount { point: "/data".to_owned(), kind: kind.to_owned(), options: vec![option.to_owned()] })
}

fn drive(write_back: bool, rotational: bool) -> Option<Drive> {
    Some(Drive { name: "sda".to_owned(), write_back, rotational })
}

fn probe(median: u64, slowest: u64) -> io::Result<WriteProbe> {
    let [median, slowest] = [median, slowest].map(Duration::from_micros);
    Ok(WriteProbe { direct: true, writes: 9, median, slowest })
}

#[track_caller]
fn passes(findings: &[Finding]) {
    assert!(findings.iter().all(|it| it.status == Status::Ok && it.remedy.is_none()), "{findings:#?}");
}

#[track_caller]
fn only(findings: Vec<Finding>, status: Status, check: &str, remedy: &str) {
    let (named, rest): (Vec<_>, Vec<_>) = findings.into_iter().partition(|finding| finding.check == check);
    passes(&rest);
    assert!(named[0].status == status && named[0].remedy.as_ref().unwrap().contains(remedy), "{named:#?}");
}

#[test]
fn a_good_machine_needs_no_change() {
    passes(&machine(|_| ()));
    passes(&machine(|it| (it.locked_memory, it.open_files, it.governors) = (None, None, Vec::new())));
    passes(&disk(|_| ()));
    passes(&disk(|it| (it.directory_exists, it.mount, it.drive) = (false, mount("xfs", "rw"), None)));
}

#[test]
fn the_cpu_set_the_cgroup_and_the_numa_layout_are_told() {
    let findings = machine(|it| (it.cores, it.cpu_quota, it.memory) = (2, Some(2.5), 1 << 30));
    let found = |check| findings.iter().find(|finding| finding.check == check).unwrap().found.as_str();
    passes(&findings);
    assert_eq!(found("cpus"), "CPUs 0-2,8, a cgroup quota of 2.50: room for 2 shards");
    assert_eq!(found("memory"), "a cgroup limit of 1.0 GiB, of 16.0 GiB");
    assert_eq!(found("numa"), "node 0 has CPUs 0-2; node 1 has CPUs 8");
}

#[test]
fn what_only_slows_a_node_is_a_warning() {
    for kernel in ["5.4.0", "4.20", "", "mystery"] {
        only(machine(|it| it.kernel = kernel.to_owned()), Warn, "kernel", "5.19");
    }
    only(machine(|it| it.locked_memory = Some(64 << 10)), Warn, "locked_memory", "ulimit -l 2048");
    only(machine(|it| it.open_files = Some(1024)), Warn, "open_files", "LimitNOFILE");
    only(machine(|it| it.governors.push("powersave".to_owned())), Warn, "cpu_governor", "-g performance");
    only(machine(|it| it.cpu_quota = Some(0.5)), Warn, "cpus", "a whole CPU");
    only(machine(|it| it.memory = 512 << 20), Warn, "memory", "--shards");
    only(disk(|it| it.free_bytes = 1 << 30), Warn, "free_space", "2.1 GiB");
    only(disk(|it| it.probe.as_mut().unwrap().direct = false), Warn, "direct_io", "XFS");
    for kind in ["nfs4", "fuse.sshfs", "overlay", "btrfs"] {
        only(disk(|it| it.mount = mount(kind, "rw")), Warn, "file_system", "ext4");
    }
}

#[test]
fn the_remedy_for_io_uring_follows_the_cause() {
    for (disabled, error, remedy) in [
        (Some(2), ErrorKind::PermissionDenied, "io_uring_disabled=0"),
        (Some(1), ErrorKind::PermissionDenied, "io_uring_group"),
        (Some(0), ErrorKind::PermissionDenied, "seccomp"),
        (None, ErrorKind::OutOfMemory, "locked memory"),
    ] {
        only(
            machine(|it| (it.io_uring_disabled, it.io_uring) = (disabled, Err(error.into()))),
            Warn,
            "io_uring",
            remedy,
        );
    }
}

#[test]
fn what_stops_a_node_or_loses_records_is_a_failure() {
    only(machine(|it| it.open_files = Some(12)), Fail, "open_files", "LimitNOFILE");
    only(disk(|it| it.mount = mount("tmpfs", "rw")), Fail, "file_system", "local disk");
    only(disk(|it| it.mount = mount("ext4", "nobarrier")), Fail, "file_system", "without nobarrier");
    only(disk(|it| it.probe = Err(ErrorKind::PermissionDenied.into())), Fail, "data_dir", "node's user");
    only(disk(|it| it.probe = Err(ErrorKind::StorageFull.into())), Fail, "data_dir", "free some space");
    only(super::disk(Path::new("/x"), &Err(ErrorKind::NotADirectory.into()), 1), Fail, "data_dir", "a directory");
}

#[test]
fn a_flush_is_judged_by_what_the_drive_could_do() {
    let flushing = |drive, median, slowest| disk(|it| (it.drive, it.probe) = (drive, probe(median, slowest)));
    passes(&flushing(drive(false, false), 20, 90));
    only(flushing(drive(true, false), 20, 90), Warn, "flush_latency", "too fast");
    only(flushing(drive(false, true), 500, 900), Warn, "flush_latency", "too fast");
    only(flushing(None, 2, 9), Warn, "flush_latency", "too fast");
    only(flushing(drive(true, true), 9000, 20_000), Warn, "flush_latency", "SSD");
    only(flushing(None, 500, 900_000), Warn, "flush_latency", "stalls");
}

//! Machines made of files in a temporary folder.

use std::fs;

use super::*;

const GIB: u64 = 1 << 30;
const UNIFIED: &str = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 no rw\n";

/// What a process with these CPUs is allowed on a machine with 64 GiB and these files.
fn allowance(cpus: impl IntoIterator<Item = usize>, files: &[(impl AsRef<Path>, &str)]) -> Allowance {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Allowance::under(root.path(), cpus.into_iter().collect(), 64 * GIB)
}

fn limits(files: &[(&str, &str)]) -> (usize, u64) {
    let allowance = allowance(0..8, files);
    assert_eq!(allowance.cpus.len(), 8);
    (allowance.cores, allowance.memory)
}

#[test]
fn without_proc_and_sys_the_whole_machine_is_allowed() {
    assert_eq!(limits(&[]), (8, 64 * GIB));
}

#[test]
fn the_lowest_limit_among_nested_cgroups_counts() {
    let files = [
        ("proc/self/mountinfo", UNIFIED),
        ("proc/self/cgroup", "0::/a.slice/b:c.slice/corelog.service\n"),
        ("sys/fs/cgroup/a.slice/cpu.max", "175000 50000\n"),
        ("sys/fs/cgroup/a.slice/memory.max", "8589934592\n"),
        ("sys/fs/cgroup/a.slice/b:c.slice/cpu.max", "max 100000\n"),
        ("sys/fs/cgroup/a.slice/b:c.slice/memory.high", "4294967296\n"),
        ("sys/fs/cgroup/a.slice/b:c.slice/corelog.service/cpu.max", "600000 100000\n"),
        ("sys/fs/cgroup/a.slice/b:c.slice/corelog.service/memory.max", "max\n"),
        ("sys/fs/cgroup/other.slice/memory.max", "4096\n"),
    ];
    assert_eq!(limits(&files), (3, 4 * GIB));
}

#[test]
fn a_container_finds_its_limits_at_the_top_and_always_has_one_core() {
    let container = |cgroup| {
        limits(&[
            ("proc/self/mountinfo", UNIFIED),
            ("proc/self/cgroup", cgroup),
            ("sys/fs/cgroup/cpu.max", "25000 100000\n"),
            ("sys/fs/cgroup/memory.max", "1073741824\n"),
        ])
    };
    assert_eq!(container("0::/\n"), (1, GIB));
    assert_eq!(container("0::/../outside\n"), (8, 64 * GIB));
}

#[test]
fn version_1_has_a_hierarchy_for_each_controller() {
    let mounts = "31 22 0:27 /docker/x /my\\040cgroups/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                  32 22 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
                  33 22 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
    let files = [
        ("proc/self/mountinfo", mounts),
        ("proc/self/cgroup", "5:cpuset:/small\n4:memory:/m\n2:cpu,cpuacct:/docker/x/job\n0::/small\n"),
        ("my cgroups/cpu/cpu.cfs_quota_us", "200000\n"),
        ("my cgroups/cpu/cpu.cfs_period_us", "100000\n"),
        ("my cgroups/cpu/job/cpu.cfs_quota_us", "-1\n"),
        ("my cgroups/cpu/job/cpu.cfs_period_us", "100000\n"),
        ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ("sys/fs/cgroup/memory/small/memory.limit_in_bytes", "4096\n"),
        ("sys/fs/cgroup/memory/m/memory.limit_in_bytes", "3221225472\n"),
        ("sys/fs/cgroup/memory/m/memory.stat", "cache 0\nhierarchical_memory_limit 2147483648\n"),
    ];
    assert_eq!(limits(&files), (2, 2 * GIB));
    assert_eq!(limits(&files[..9]), (2, 3 * GIB));
}

#[test]
fn a_limit_that_is_garbled_or_above_the_machine_changes_nothing() {
    let mounts = format!("junk\n - cgroup\n1 - cgroup2\n{UNIFIED}");
    for (cpu, memory) in [("9900000 100000", "999999999999"), ("100000 0", "-5"), ("100000", ""), ("\0", "1 GiB")] {
        let files = [
            ("proc/self/mountinfo", mounts.as_str()),
            ("proc/self/cgroup", "junk\n0::/\n"),
            ("sys/fs/cgroup/cpu.max", cpu),
            ("sys/fs/cgroup/memory.max", memory),
        ];
        assert_eq!(limits(&files), (8, 64 * GIB));
    }
}

#[test]
fn physical_cores_come_before_their_siblings() {
    let order = |allowed: &[usize], siblings: [&str; 6]| {
        let path = |cpu| format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        allowance(allowed.to_vec(), &(0..).map(path).zip(siblings).collect::<Vec<_>>()).cpus
    };
    let adjacent = ["0-1\n", "0-1\n", "2-3\n", "2-3\n", "4-5\n", "4-5\n"];
    assert_eq!(order(&[0, 1, 2, 3, 4, 5], adjacent), [0, 2, 4, 1, 3, 5]);
    assert_eq!(order(&[1, 2, 3, 5], adjacent), [1, 2, 5, 3]);
    assert_eq!(order(&[0, 3, 4, 5], ["0,3", "1,4", "2,5", "0,3", "1,4", "2,5"]), [0, 4, 5, 3]);
}

#[test]
fn numa_nodes_hold_only_allowed_cpus() {
    let files = [
        ("sys/devices/system/node/node10/cpulist", "2-3,6-7\n"),
        ("sys/devices/system/node/node2/cpulist", "0-1,4-5\n"),
        ("sys/devices/system/node/node3/cpulist", "\n"),
        ("sys/devices/system/node/online", "2-3,10\n"),
    ];
    let expected = [NumaNode { id: 2, cpus: vec![1, 4] }, NumaNode { id: 10, cpus: vec![2, 3] }];
    assert_eq!(allowance(1..5, &files).numa_nodes, expected);
}

#[test]
fn this_machine_agrees_with_the_standard_library() {
    let allowance = Allowance::detect().unwrap();
    assert_eq!(allowance.cores, std::thread::available_parallelism().unwrap().get());
    assert!(allowance.memory > 0 && allowance.memory <= allowance.physical_memory);
}

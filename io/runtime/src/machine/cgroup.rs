//! The limits of the process's cgroups, of version 1 or 2.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The lowest limits from the process's own cgroup up to the highest one that it can see.
pub(super) struct Limits {
    pub cpus: Option<f64>,
    pub memory: Option<u64>,
}

pub(super) fn limits(root: &Path) -> Limits {
    let (memberships, mounts) = (text(root, "proc/self/cgroup"), text(root, "proc/self/mountinfo"));
    let mut directories = Vec::new();
    for mount in mounts.lines().filter_map(Mount::parse) {
        for own in memberships.lines().filter_map(|membership| mount.place_of(membership)) {
            let top = root.join(mount.point.trim_start_matches('/'));
            directories.extend(own.ancestors().map(|cgroup| top.join(cgroup)));
        }
    }
    Limits {
        cpus: directories.iter().filter_map(|directory| cpu_quota(directory)).min_by(f64::total_cmp),
        memory: directories.iter().filter_map(|directory| memory_limit(directory)).min(),
    }
}

/// A mounted hierarchy of cgroups.
struct Mount<'a> {
    /// The cgroup that appears at `point`. A container often sees only its own.
    top: String,
    point: String,
    /// The options that name the controllers of version 1. Version 2 has one hierarchy for all.
    controllers: Option<&'a str>,
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut file_system = file_system.split(' ');
        let controllers = match file_system.next()? {
            "cgroup2" => None,
            "cgroup" => Some(file_system.nth(1)?),
            _ => return None,
        };
        let mut paths = mount.split(' ').skip(3).map(unescape);
        Some(Self { top: paths.next()?, point: paths.next()?, controllers })
    }

    /// Where below the mount point the cgroup in a line of `/proc/self/cgroup` is, if it is there at all.
    fn place_of(&self, membership: &str) -> Option<PathBuf> {
        let (controllers, cgroup) = membership.split_once(':')?.1.split_once(':')?;
        let same_hierarchy = match self.controllers {
            None => controllers.is_empty(),
            Some(mounted) => controllers.split(',').all(|name| mounted.split(',').any(|option| option == name)),
        };
        let place = Path::new(cgroup).strip_prefix(&self.top).ok()?;
        // A cgroup outside the process's cgroup namespace starts with `..`.
        let inside = place.components().all(|part| matches!(part, Component::Normal(_)));
        (same_hierarchy && inside).then(|| place.to_owned())
    }
}

fn unescape(path: &str) -> String {
    path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\")
}

/// No quota is `max` in version 2 and -1 in version 1, neither of which parses.
fn cpu_quota(cgroup: &Path) -> Option<f64> {
    let fields = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"].map(|name| text(cgroup, name)).join(" ");
    let mut numbers = fields.split_whitespace().map(|number| number.parse::<u64>().ok().filter(|number| *number > 0));
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}

/// Above `memory.high` the kernel stalls the process, so that counts as a limit too.
fn memory_limit(cgroup: &Path) -> Option<u64> {
    let own = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| text(cgroup, name));
    // Version 1 also tells the limit of ancestors that are not mounted.
    let statistics = text(cgroup, "memory.stat");
    let inherited = statistics.lines().filter_map(|line| line.strip_prefix("hierarchical_memory_limit "));
    own.iter().map(String::as_str).chain(inherited).filter_map(|bytes| bytes.trim().parse().ok()).min()
}

/// Empty if it cannot be read. The name of an unrelated mount need not be UTF-8.
fn text(directory: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(directory.join(name)).unwrap_or_default()).into_owned()
}

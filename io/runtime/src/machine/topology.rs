//! Which CPUs share a physical core, and which a NUMA node.

use std::fs;
use std::path::Path;

/// A NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NumaNode {
    /// The kernel's number for it.
    pub id: usize,
    /// Its CPUs that the process may use, in ascending order.
    pub cpus: Vec<usize>,
}

/// The ascending CPUs in `allowed`, reordered: one of each physical core, then a second of each, and so on.
pub(super) fn cores_first(root: &Path, allowed: &[usize]) -> Vec<usize> {
    let mut cpus = allowed.to_vec();
    cpus.sort_by_cached_key(|cpu| {
        let siblings = root.join(format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        listed(&siblings, allowed).iter().filter(|sibling| *sibling < cpu).count()
    });
    cpus
}

/// The nodes that hold any CPU in `allowed`.
pub(super) fn numa_nodes(root: &Path, allowed: &[usize]) -> Vec<NumaNode> {
    let entries = fs::read_dir(root.join("sys/devices/system/node")).into_iter().flatten().flatten();
    let nodes = entries.filter_map(|entry| {
        let id = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        Some(NumaNode { id, cpus: listed(&entry.path().join("cpulist"), allowed) })
    });
    let mut nodes: Vec<_> = nodes.filter(|node| !node.cpus.is_empty()).collect();
    nodes.sort_by_key(|node| node.id);
    nodes
}

/// The CPUs of `allowed` that are in a list such as `0-3,8`.
fn listed(file: &Path, allowed: &[usize]) -> Vec<usize> {
    let list = fs::read_to_string(file).unwrap_or_default();
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    });
    let ranges: Vec<_> = ranges.collect();
    allowed.iter().copied().filter(|cpu| ranges.iter().any(|range| range.contains(cpu))).collect()
}

//! Looking at the disks of a cluster, and damaging them.

use std::path::PathBuf;

use corelog_store::{LogReport, Report, inspect};

use super::fixture::*;

impl CrashCluster {
    pub fn files(&self, node: u32, ending: &str) -> Vec<PathBuf> {
        let mut files = self.host(node).files();
        files.retain(|path| path.to_string_lossy().ends_with(ending));
        files
    }

    /// Where a node's log files have `text`.
    pub fn places(&self, node: u32, text: &str) -> Vec<(PathBuf, u64)> {
        let mut places = self.find_on_disk(node, text);
        places.retain(|(path, _)| path.extension().is_some_and(|kind| kind == "log"));
        places
    }

    pub fn holds(&self, node: u32, text: &str) -> bool {
        !self.places(node, text).is_empty()
    }

    /// Flips a bit of `text` on a node's disk. It waits for a mark first, or the damage would pass for a torn write.
    #[track_caller]
    pub fn rot(&self, node: u32, text: &str) {
        self.run_for(millis(200));
        let places = self.places(node, text);
        assert!(!places.is_empty(), "node {node} does not hold `{text}`");
        places.into_iter().for_each(|(path, position)| self.host(node).flip_bit(path, position));
    }

    /// The stores of a node that does not run.
    pub fn inspect(&self, node: u32) -> Vec<Report> {
        assert!(!self.is_running(node), "node {node} is using its stores");
        let logs = self.files(node, ".log");
        let mut stores: Vec<_> = logs.iter().filter_map(|path| path.parent()).collect();
        stores.dedup();
        stores.retain(|store| store.starts_with(&self.config(node).data_dir));
        stores.into_iter().map(|store| self.run(inspect(self.host(node).io(), store))).collect()
    }

    pub fn is_sound(&self, node: u32) -> bool {
        self.inspect(node).iter().all(Report::is_sound)
    }

    /// Its replica of a consensus group.
    #[track_caller]
    pub fn log_of(&self, node: u32, group: u64) -> LogReport {
        let mut logs = self.inspect(node).into_iter().flat_map(|report| report.logs);
        logs.find(|log| log.id.group == group).expect("the node has a replica")
    }

    /// Its replica of the first partition.
    #[track_caller]
    pub fn log(&self, node: u32) -> LogReport {
        self.log_of(node, self.group.0)
    }

    /// The first and the end offset of each damaged range in that replica.
    #[track_caller]
    pub fn damage(&self, node: u32) -> Vec<(u64, u64)> {
        self.log(node).damage.iter().map(|damage| (damage.offsets.start, damage.offsets.end)).collect()
    }

    /// Stops a node, and finds every record from `start` on intact on its disk.
    #[track_caller]
    pub fn assert_whole_from(&self, node: u32, start: u64) {
        self.run_for(secs(3));
        assert!(self.is_running(node), "node {node} has stopped: {:?}", self.take_errors(node));
        self.stop(node);
        assert!(self.is_sound(node), "{:?}", self.inspect(node));
        let log = self.log(node);
        assert_eq!((log.offsets, log.lost_entries), (start..self.written(), 0));
    }
}

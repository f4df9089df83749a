//! What is on the disk of a stopped node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use corelog_node::Node;
use corelog_runtime::sim::SimIo;
use corelog_runtime::{Doorbell, Io};
use corelog_store::{Entry, LogId, RecoveredLog, Store};
use corelog_tests::{DATA_DIR, read_entries};

use super::fixture::*;

pub type Files = BTreeMap<PathBuf, Vec<u8>>;
pub type Logs = BTreeMap<LogId, (RecoveredLog, Vec<Entry>)>;

impl OfflineCluster {
    pub fn back_up(&self, node: u32) -> Files {
        let host = self.host(node);
        host.files().into_iter().map(|path| (path.clone(), host.read_file(path).unwrap())).collect()
    }

    pub fn restore(&self, node: u32, files: &Files) {
        let (host, io) = (self.host(node), self.host(node).io());
        host.wipe_disk();
        for (path, bytes) in files {
            let folder = path.parent().unwrap();
            self.ok(async { io.create_dir(folder).await.and(io.create(path).await).and(io.sync_dir(folder).await) });
            host.overwrite_file(path, 0, bytes).unwrap();
        }
    }

    /// Damages the only entry that holds this text on a stopped node.
    pub fn rot(&self, node: u32, value: &str) {
        let (path, position) = self.find_on_disk(node, value).remove(0);
        self.host(node).flip_bit(path, position);
    }

    /// The shard count that the node would start with, and every log that it would find.
    pub fn logs(&self, node: u32) -> (u16, Logs) {
        let (io, config, mut logs) = (self.host(node).io(), self.config(node), Logs::new());
        let shards = self.ok(Node::open(&io, config.clone())).1.len() as u16;
        for shard in 0..shards {
            let (dir, bell) = (Path::new(DATA_DIR).join(format!("shard-{shard}")), Doorbell::new());
            let (mut store, found) = self.ok(Store::open(io.clone(), &dir, config.tuning.store.clone(), bell.clone()));
            for log in found {
                let entries = self.ok(read_entries(&mut store, &bell, &log));
                assert!(logs.insert(log.id, (log, entries)).is_none(), "a log is on two shards");
            }
        }
        self.host(node).kill();
        (shards, logs)
    }

    /// Runs an offline command on a node's machine, whose power is cut during the disk operations that start after
    /// `steps` others in a row. Returns whether the command had ended by then.
    pub fn interrupt<F>(&self, node: u32, steps: u32, command: impl FnOnce(SimIo) -> F) -> bool
    where
        F: Future<Output = ()>,
    {
        const STEP: Duration = Duration::from_millis(1);
        self.sim().set_disk_latency(STEP..=STEP);
        let mut running = Box::pin(command(self.host(node).io()));
        let ended = self.run_within(STEP * steps + STEP / 2, &mut running).is_some();
        // Every other time only the process dies, which leaves names that a later power cut can still undo.
        if steps.is_multiple_of(2) {
            self.cut_power(node)
        } else {
            self.kill(node)
        }
        ended
    }
}

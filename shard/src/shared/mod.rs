//! What the shards of one node share. A produce or a fetch only reads flags and the configuration here.

mod format;
mod leaders;
mod membership;
mod rollback;
mod slow_nodes;

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU16, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use corelog_protocol::{DirectoryId, Timestamp};
use corelog_runtime::{Doorbell, Io};

use self::format::FormatSwitch;
pub(crate) use self::leaders::{Announcement, LeaderTable, Process, Reach, SharedLeaders};
pub use self::membership::{ClusterMembership, Incarnation};
pub(crate) use self::rollback::{ObservedRun, ShardProgress};
pub use self::rollback::{ProgressRecord, Rollback, RollbackDetector, RunId};
pub use self::slow_nodes::SlowCause;
pub(crate) use self::slow_nodes::{Delays, SlowNodeBoard, SlowNodes};
use crate::NodeError;
use crate::config::Config;
use crate::metrics::MetricsBoard;

/// The state that every shard of a node can reach.
pub struct NodeShared {
    /// What the node was started with.
    pub config: Config,
    /// The id of its data directory.
    pub directory: DirectoryId,
    /// Its shard count.
    pub shards: u16,
    /// Random, and new each time the process starts.
    pub boot: u64,
    /// Whether the directory was already part of a cluster when the process started.
    pub is_restart: bool,
    /// Set once the directory is a member of a cluster, and may act as one.
    pub membership: OnceLock<ClusterMembership>,
    /// The format that the node writes in.
    pub switch: FormatSwitch,
    /// How far this directory and those of the peers have got.
    pub progress: RollbackDetector,
    /// How many shards have started all their replicas.
    pub recovered: AtomicU16,
    /// Whether every shard has recovered, and the metadata leader is known.
    pub ready: AtomicBool,
    /// How many heartbeats each shard's loop has made.
    pub beats: Box<[AtomicU64]>,
    /// Each wakes one shard's loop.
    pub bells: Box<[Doorbell]>,
    /// Where the shards leave their metrics for a scrape.
    pub board: MetricsBoard,
    /// The milliseconds by which the cluster's time is ahead of this machine's wall clock.
    pub(crate) clock_correction: AtomicI64,
    /// Who leads each partition, and which nodes are alive.
    pub(crate) leaders: SharedLeaders,
    /// The shards' delays, and which nodes are slow.
    pub(crate) slow_nodes: SlowNodeBoard,
    stopping: AtomicBool,
    /// Why a task outside the loops has stopped the node.
    failure: Mutex<Option<NodeError>>,
}

impl NodeShared {
    /// The state at the start of a process. `format` and `progress` are those that the directory has recorded.
    pub fn new(
        config: Config,
        (directory, shards, format): (DirectoryId, u16, u16),
        progress: Option<ProgressRecord>,
        is_restart: bool,
        boot: u64,
    ) -> Self {
        Self {
            config,
            directory,
            shards,
            boot,
            is_restart,
            membership: OnceLock::new(),
            switch: FormatSwitch::new(format),
            progress: RollbackDetector::new(directory, shards, progress),
            recovered: AtomicU16::new(0),
            ready: AtomicBool::new(false),
            beats: (0..shards).map(|_| AtomicU64::new(0)).collect(),
            bells: (0..shards).map(|_| Doorbell::new()).collect(),
            board: MetricsBoard::new(shards),
            clock_correction: AtomicI64::new(0),
            leaders: SharedLeaders::default(),
            slow_nodes: SlowNodeBoard::default(),
            stopping: AtomicBool::new(false),
            failure: Mutex::new(None),
        }
    }

    /// Asks every shard to stop.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
        self.ring_shards();
    }

    /// Stops the node. The first reason is the one that it gives.
    pub fn fail(&self, error: NodeError) {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        self.stop();
    }

    /// The reason that was given to [`NodeShared::fail`], once.
    pub fn take_failure(&self) -> Option<NodeError> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Whether the node has been asked to stop, or has failed.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }

    /// The directory's membership, for a shard whose loop has started.
    pub fn membership(&self) -> &ClusterMembership {
        self.membership.get().expect("the shards start once the node is a member of its cluster")
    }

    /// Why the cluster holds this node to be slow, if it does.
    pub fn slow_cause(&self) -> Option<SlowCause> {
        self.slow_nodes.cause(self.config.node)
    }

    pub(crate) fn process(&self) -> Process {
        Process { node: self.config.node, boot: self.boot }
    }

    /// Wakes every shard's loop.
    pub fn ring_shards(&self) {
        self.bells.iter().for_each(Doorbell::ring);
    }

    /// The format to write in. It may lag behind the metadata's.
    pub fn format(&self) -> u16 {
        self.switch.recorded()
    }

    /// Notes that the cluster has switched to `format`. That stops a node which lacks it.
    pub fn adopt_format(&self, format: u16) {
        let newest = self.config.tuning.formats.newest;
        if format > newest { self.fail(NodeError::Outdated { format, newest }) } else { self.switch.request(format) }
    }

    /// The time by which tokens expire, for tasks outside the loop.
    pub fn cluster_time(&self, io: &impl Io) -> Timestamp {
        Timestamp((io.wall_clock().as_millis() as i64).saturating_add(self.clock_correction.load(Ordering::Relaxed)))
    }
}

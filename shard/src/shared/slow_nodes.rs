//! Each shard's delays on their way to shard 0, and the slow nodes on their way back.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use corelog_protocol::{NodeId, ShardId};
use serde::{Deserialize, Serialize};

/// What makes a node slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SlowCause {
    /// A shard has to wait for its processor.
    Cpu,
    /// Writes take long.
    Disk,
}

impl SlowCause {
    /// The processor comes first, since a process that is stopped also hears late of its writes.
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Disk];

    /// Its name in logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Disk => "disk",
        }
    }
}

/// The nodes that should lead nothing. They are a minority.
pub(crate) type SlowNodes = BTreeMap<NodeId, SlowCause>;

/// The recent median delays of a shard, or of a node's worst shards. `None` while there is too little to go by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Delays {
    /// How late the loop runs, beyond what its own work explains.
    pub cpu_wait_ms: Option<u32>,
    /// How long a block takes to become durable.
    pub write_ms: Option<u32>,
}

impl Delays {
    pub fn of(self, cause: SlowCause) -> Option<u32> {
        match cause {
            SlowCause::Cpu => self.cpu_wait_ms,
            SlowCause::Disk => self.write_ms,
        }
    }

    fn worst(self, other: Self) -> Self {
        Self { cpu_wait_ms: self.cpu_wait_ms.max(other.cpu_wait_ms), write_ms: self.write_ms.max(other.write_ms) }
    }
}

/// A round reads only the version. The lock is taken at heartbeats, and when that has changed.
#[derive(Default)]
pub(crate) struct SlowNodeBoard {
    state: Mutex<State>,
    version: AtomicU64,
}

#[derive(Default)]
struct State {
    delays: BTreeMap<ShardId, Delays>,
    slow: SlowNodes,
}

impl SlowNodeBoard {
    pub fn post_delays(&self, shard: ShardId, delays: Delays) {
        self.state().delays.insert(shard, delays);
    }

    /// A producer waits for the slowest of its partitions, so a node is as slow as its slowest shard.
    pub fn node_delays(&self) -> Delays {
        self.state().delays.values().copied().fold(Delays::default(), Delays::worst)
    }

    pub fn publish(&self, slow: SlowNodes) {
        self.state().slow = slow;
        self.version.fetch_add(1, Ordering::Release);
    }

    /// The slow nodes, if they were published after the version `seen`. Advances `seen`.
    pub fn changed_since(&self, seen: &mut u64) -> Option<SlowNodes> {
        let version = self.version.load(Ordering::Acquire);
        (std::mem::replace(seen, version) != version).then(|| self.state().slow.clone())
    }

    pub fn cause(&self, node: NodeId) -> Option<SlowCause> {
        self.state().slow.get(&node).copied()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

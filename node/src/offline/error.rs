//! Why an offline change was not made.

use std::path::PathBuf;

use corelog_protocol::limits::REPLICAS_PER_SHARD;
use corelog_protocol::{ConsensusGroupId, NodeId, ShardId};
use corelog_shard::NodeError;
use corelog_store::{ReadError, StoreError};

/// Why an offline change was not made, or not finished.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum OfflineError {
    #[error("{} has no identity file; name the --data-dir of a node", .0.display())]
    NoNode(PathBuf),
    #[error("{} has never been part of a cluster, so it holds no data; start the node with an empty one", .0.display())]
    NoCluster(PathBuf),
    #[error("{} is prepared for a rebuild; start the survivors first, and stop this one again once it is ready", .0.display())]
    AwaitsRebuild(PathBuf),
    #[error("a node cannot have {0} shards; ask for 1 to {most}", most = corelog_metadata::limits::SHARDS_PER_NODE)]
    ShardCount(u16),
    #[error("shard {shard} would hold {replicas} replicas, and the limit is {REPLICAS_PER_SHARD}; ask for more shards")]
    Crowded { shard: ShardId, replicas: usize },
    #[error(
        "a second copy of the data needs about {} MiB, and the disk has {} MiB free; free some space, or move the directory to a larger disk",
        needed.div_ceil(1 << 20), free >> 20
    )]
    NoSpace { needed: u64, free: u64 },
    #[error(
        "the disk has filled up during the copy, and the node keeps its shards; free some space, and run this again"
    )]
    FilledUp,
    #[error(
        "the metadata that this node knows to be committed does not tell where consensus group {0} belongs, which a crash can cause; start the node, stop it once it is ready, and run this again"
    )]
    Unplaced(ConsensusGroupId),
    #[error(
        "consensus group {group} cannot be read ({source}); start the node, which repairs it from its peers, or give the records up with `corelog topic accept-loss`, and run this again"
    )]
    Unreadable { group: ConsensusGroupId, source: ReadError },
    #[error("this is the directory of node {0}; list it among the survivors, or run this on one of those")]
    NotASurvivor(NodeId),
    #[error("this node knows no node {0}; check the id, or give its peer address as {0}=HOST:PORT")]
    UnknownSurvivor(NodeId),
    #[error(transparent)]
    Node(#[from] NodeError),
}

impl From<StoreError> for OfflineError {
    fn from(error: StoreError) -> Self {
        Self::Node(error.into())
    }
}

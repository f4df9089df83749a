//! Deleting the logs that a rebuild has stranded.
//!
//! Their creation was in metadata that is lost, so no command of the cluster can name them. They may hold the only copy
//! of their records, so no node deletes them by itself.

use std::path::Path;

use corelog_protocol::{ConsensusGroupId, ReplicaId, ShardId};
use corelog_runtime::Io;
use corelog_shard::config::Tuning;
use corelog_store::LogId;

use crate::offline::{OfflineError, Replay, StoppedNode};

/// The stranded logs of a stopped node. No node can start on its directory while this lives.
pub struct Stranded<'a, I: Io> {
    node: StoppedNode<'a, I>,
    logs: Vec<(ShardId, LogId)>,
}

impl<'a, I: Io> Stranded<'a, I> {
    /// Finds them by the metadata that the node knows to be committed.
    pub async fn find(io: &'a I, dir: &'a Path, tuning: &'a Tuning) -> Result<Self, OfflineError> {
        let node = StoppedNode::lock(io, dir, tuning).await?;
        if node.identity.pending.is_some() {
            return Err(OfflineError::AwaitsRebuild(dir.to_owned()));
        }
        let membership = node.identity.membership.as_ref().ok_or_else(|| OfflineError::NoCluster(dir.to_owned()))?;
        let first = node.open(ShardId(0)).await?;
        let metadata = Replay::start(&first, membership)?.metadata;
        let is_stranded =
            |log: &LogId| metadata.view().topics.is_stranded(ConsensusGroupId(log.group), ReplicaId(log.replica));
        let (mut first, mut logs) = (Some(first), Vec::new());
        for shard in node.shards() {
            let open = match first.take() {
                Some(first) => first,
                None => node.open(shard).await?,
            };
            logs.extend(open.logs.iter().map(|log| log.id).filter(is_stranded).map(|log| (shard, log)));
            open.close().await?;
        }
        Ok(Self { node, logs })
    }

    /// The consensus group of each.
    pub fn groups(&self) -> Vec<ConsensusGroupId> {
        let mut groups = Vec::from_iter(self.logs.iter().map(|(_, log)| ConsensusGroupId(log.group)));
        groups.sort();
        groups
    }

    /// Deletes them. The node frees their space once it runs again.
    pub async fn discard(self) -> Result<(), OfflineError> {
        for logs in self.logs.chunk_by(|a, b| a.0 == b.0) {
            let mut open = self.node.open(logs[0].0).await?;
            logs.iter().for_each(|(_, log)| open.store.remove(*log));
            let staged = open.store.staged();
            open.work_until(|open| open.store.durable() >= staged).await?;
            open.close().await?;
        }
        Ok(())
    }
}

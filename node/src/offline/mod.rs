//! What rebuild, reshard and the discarding of stranded logs share: access to the directory of a stopped node.

mod error;
mod metadata;
pub(crate) mod stores;

use std::path::Path;

use corelog_protocol::ShardId;
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::config::Tuning;
use corelog_shard::raft::record_doubts;
use corelog_store::Store;

pub use self::error::OfflineError;
pub(crate) use self::metadata::Replay;
pub(crate) use self::stores::OpenStore;
use crate::data_dir::{Identity, layout};

/// A data directory that no node can start on while this lives.
pub(crate) struct StoppedNode<'a, I: Io> {
    pub io: &'a I,
    pub dir: &'a Path,
    pub tuning: &'a Tuning,
    pub identity: Identity,
    pub _lock: I::Lock,
}

impl<'a, I: Io> StoppedNode<'a, I> {
    pub async fn lock(io: &'a I, dir: &'a Path, tuning: &'a Tuning) -> Result<Self, OfflineError> {
        let lock = layout::lock(io, dir)?;
        let identity = Identity::read(io, dir, tuning.formats).await?;
        let mut identity = identity.ok_or_else(|| OfflineError::NoNode(dir.to_owned()))?;
        layout::finish_reshard(io, dir, &mut identity).await?;
        Ok(Self { io, dir, tuning, identity, _lock: lock })
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<I> {
        (0..self.identity.shards).map(ShardId)
    }

    pub async fn open(&self, shard: ShardId) -> Result<OpenStore<I>, NodeError> {
        open_shard(self.io, self.dir, shard, &self.identity, self.tuning).await
    }
}

/// Opens the store of a node that has a cluster.
pub(crate) async fn open_shard<I: Io>(
    io: &I,
    dir: &Path,
    shard: ShardId,
    identity: &Identity,
    tuning: &Tuning,
) -> Result<OpenStore<I>, NodeError> {
    let path = layout::shard_dir(dir, shard);
    if !Store::exists(io, &path).await? {
        return Err(NodeError::missing_store(path));
    }
    let mut open = OpenStore::open(io, &path, stores::low_memory_config(tuning, identity.shards)).await?;
    record_doubts(&mut open.store, &mut open.logs, identity.format);
    Ok(open)
}

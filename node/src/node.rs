//! The handle on a node: opening its data directory, watching it, and stopping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use corelog_protocol::{DirectoryId, ShardId};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::config::Config;
use corelog_shard::event_loop::NodeHandles;
use corelog_shard::metrics::Usage;
use corelog_shard::shared::NodeShared;

use crate::data_dir::{Identity, layout, progress};
use crate::inner::{NodeInner, random_id};
use crate::runner::ShardRunner;

/// A handle on a node. Keep it until every [`ShardRunner`] has returned, since it holds the lock on the data directory.
pub struct Node<I: Io> {
    shared: Arc<NodeInner<I>>,
    _lock: I::Lock,
}

impl<I: Io> Node<I> {
    /// Locks the data directory, creating it if need be, and yields one runner for each shard.
    pub async fn open(io: &I, config: Config) -> Result<(Self, Vec<ShardRunner<I>>), NodeError> {
        let dir = &config.data_dir;
        io.create_dir(dir).await.map_err(NodeError::directory("create", dir))?;
        let lock = layout::lock(io, dir)?;
        let identity = match Identity::read(io, dir, config.tuning.formats).await? {
            Some(mut identity) => {
                check(&identity, &config)?;
                layout::finish_reshard(io, dir, &mut identity).await?;
                identity
            }
            None => create(io, &config).await?,
        };
        let progress = progress::for_start(io, dir, &identity).await?;
        // A member must never be heard to say that it is waiting, or the others could found the cluster again.
        let membership = identity.membership.clone().filter(|_| identity.pending.is_none());
        let (directory, is_restart) =
            ((identity.directory, identity.shards, identity.format), identity.membership.is_some());
        let shared = NodeShared::new(config, directory, progress, is_restart, io.random());
        membership.into_iter().for_each(|membership| _ = shared.membership.set(membership));
        let shared = Arc::new(NodeInner { handles: NodeHandles::new(shared), identity, opened: AtomicU16::new(0) });
        let runners = (0..shared.shards).map(ShardId).map(|shard| ShardRunner { shard, shared: shared.clone() });
        Ok((Self { shared: shared.clone(), _lock: lock }, runners.collect()))
    }

    /// Whether every shard has recovered, and the metadata leader is known.
    pub fn is_ready(&self) -> bool {
        self.shared.ready.load(Ordering::Acquire)
    }

    /// Whether its ports are bound and every shard has replayed its store. That needs no other node, so one that has
    /// to meet the other survivors of its cluster first counts as started.
    pub fn has_started(&self) -> bool {
        let Identity { shards, pending, .. } = self.shared.identity;
        self.shared.opened.load(Ordering::Acquire) == shards || pending.is_some()
    }

    /// Whether it has been asked to stop, or a shard has failed.
    pub fn is_stopping(&self) -> bool {
        self.shared.is_stopping()
    }

    /// A number for each shard that rises with each heartbeat of its loop. It is 0 until the loop has started.
    pub fn pulse(&self) -> Vec<u64> {
        self.shared.beats.iter().map(|beats| beats.load(Ordering::Relaxed)).collect()
    }

    /// Tells the node how to learn what its process has used, for its metrics. Only the first call counts.
    pub fn report_usage(&self, probe: fn() -> Usage) {
        self.shared.board.probe.get_or_init(|| probe);
    }

    /// Asks the shards to write a checkpoint and return. Any thread may call it.
    pub fn stop(&self) {
        self.shared.stop();
    }
}

fn check(identity: &Identity, config: &Config) -> Result<(), NodeError> {
    let path = config.data_dir.clone();
    if identity.node != config.node {
        return Err(NodeError::OtherNode { path, owner: identity.node, asked: config.node });
    }
    match config.shards {
        Some(asked) if asked != identity.shards => {
            Err(NodeError::OtherShardCount { path, has: identity.shards, asked })
        }
        _ => Ok(()),
    }
}

async fn create<I: Io>(io: &I, config: &Config) -> Result<Identity, NodeError> {
    let dir = &config.data_dir;
    let names = io.list(dir).await.map_err(NodeError::directory("list", dir))?;
    if names.iter().any(|name| name.starts_with(layout::SHARD_PREFIX)) {
        return Err(NodeError::Incomplete { path: dir.clone(), fault: "holds shards, but has lost its identity file" });
    }
    let shards = config.shards.unwrap_or(config.default_shards).max(1);
    let (format, directory) = (config.tuning.formats.oldest, DirectoryId(random_id(io)));
    let identity = Identity { format, node: config.node, directory, shards, membership: None, pending: None };
    identity.write(io, dir).await?;
    Ok(identity)
}

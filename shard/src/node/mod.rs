//! A node: its data directory, and the little that its shards share.

pub(crate) mod claim;
pub(crate) mod format;
mod formation;
pub(crate) mod identity;
pub(crate) mod layout;
pub(crate) mod progress;
pub(crate) mod sealed;
mod seat;

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use corelog_protocol::messages::Registration;
use corelog_protocol::{DirectoryId, ShardId};
use corelog_runtime::Io;

use self::claim::Claims;
use self::format::Switch;
use self::identity::{ClusterSeat, Identity};
use self::layout::SHARD_PREFIX;
use self::progress::{Progress, ProgressFile};
use crate::login::Sentry;
use crate::mail::Mailbox;
use crate::metrics::Board;
use crate::quotas::Accounts;
use crate::{Config, NodeError};

pub use seat::Seat;

/// A handle on a node. Keep it until every seat has returned, since it holds the lock on the data directory.
pub struct Node<I: Io> {
    commons: Arc<Commons<I>>,
    _lock: I::Lock,
}

/// Everything that the shards of a node share. Only the mailboxes are used while it serves.
pub(crate) struct Commons<I: Io> {
    pub config: Config,
    /// Random, and new each time the process starts.
    pub boot: u64,
    pub mailboxes: Arc<[Mailbox<I>]>,
    /// As it was when the node started.
    pub identity: Identity,
    /// Set once the directory has its place in a cluster, and may act on it.
    pub seated: OnceLock<ClusterSeat>,
    switch: Switch,
    pub progress: Progress,
    pub claims: Claims,
    /// How many shards have opened their store.
    opened: AtomicU16,
    /// How many have started all their replicas.
    pub recovered: AtomicU16,
    /// Whether every shard has recovered, and the metadata leader is known.
    pub ready: AtomicBool,
    /// How many heartbeats each shard's loop has made.
    pub beats: Box<[AtomicU64]>,
    pub board: Board,
    pub sentry: Sentry,
    pub accounts: Accounts,
    stopping: AtomicBool,
    /// Why a task outside the loops has stopped the node.
    verdict: Mutex<Option<NodeError>>,
}

impl<I: Io> Node<I> {
    /// Claims the data directory, creating it if need be, and yields one seat for each shard.
    pub async fn open(io: &I, config: Config) -> Result<(Self, Vec<Seat<I>>), NodeError> {
        let dir = &config.data_dir;
        io.create_dir(dir).await.map_err(NodeError::directory("create", dir))?;
        let lock = layout::lock(io, dir)?;
        let identity = match Identity::read(io, dir, config.tuning.formats).await? {
            Some(mut identity) => {
                check(&identity, &config)?;
                layout::settle(io, dir, &mut identity).await?;
                identity
            }
            None => create(io, &config).await?,
        };
        let progress = ProgressFile::for_start(io, dir, &identity).await?;
        // A member must never be heard to say that it is waiting, or the others could found the cluster again.
        let seat = identity.seat.clone().filter(|_| identity.pending.is_none());
        let commons = Arc::new(Commons {
            seated: seat.map_or_else(OnceLock::new, OnceLock::from),
            switch: Switch::new(identity.format),
            progress: Progress::new(identity.directory, identity.shards, progress),
            claims: Claims::default(),
            boot: io.random(),
            mailboxes: (0..identity.shards).map(|_| Mailbox::new()).collect(),
            opened: AtomicU16::new(0),
            recovered: AtomicU16::new(0),
            ready: AtomicBool::new(false),
            beats: (0..identity.shards).map(|_| AtomicU64::new(0)).collect(),
            board: Board::new(identity.shards),
            sentry: Sentry::default(),
            accounts: Accounts::default(),
            stopping: AtomicBool::new(false),
            verdict: Mutex::new(None),
            identity,
            config,
        });
        let seats = (0..commons.identity.shards).map(|shard| Seat::new(ShardId(shard), commons.clone())).collect();
        Ok((Self { commons, _lock: lock }, seats))
    }

    /// Whether every shard has recovered, and the metadata leader is known.
    pub fn is_ready(&self) -> bool {
        self.commons.ready.load(Ordering::Acquire)
    }

    /// Whether its ports are bound and every shard has replayed its store. That needs no other node, so one that has
    /// to meet the other survivors of its cluster first counts as started.
    pub fn has_started(&self) -> bool {
        let Identity { shards, pending, .. } = self.commons.identity;
        self.commons.opened.load(Ordering::Acquire) == shards || pending.is_some()
    }

    /// Whether it has been asked to stop, or a shard has failed.
    pub fn is_stopping(&self) -> bool {
        self.commons.is_stopping()
    }

    /// A number for each shard that rises with each heartbeat of its loop. It is 0 until the loop has started.
    pub fn pulse(&self) -> Vec<u64> {
        self.commons.beats.iter().map(|beats| beats.load(Ordering::Relaxed)).collect()
    }

    /// Tells the node how to learn what its process has used, for its metrics. Only the first call counts.
    pub fn report_usage(&self, probe: fn() -> crate::Usage) {
        self.commons.board.probe.get_or_init(|| probe);
    }

    /// Asks the seats to write a checkpoint and return. Any thread may call it.
    pub fn stop(&self) {
        self.commons.stop();
    }
}

impl<I: Io> Commons<I> {
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
        self.ring_shards();
    }

    /// Stops the node. The first reason is the one that it gives.
    pub fn fail(&self, error: NodeError) {
        if let Ok(mut verdict) = self.verdict.lock() {
            verdict.get_or_insert(error);
        }
        self.stop();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }

    /// The directory's place in its cluster, for a shard whose loop has started.
    pub fn seat(&self) -> &ClusterSeat {
        self.seated.get().expect("the shards start once the node has its seat")
    }

    fn seated_identity(&self, seat: ClusterSeat) -> Identity {
        Identity { seat: Some(seat), pending: None, ..self.identity.clone() }
    }

    fn ring_shards(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.bell.ring());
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
    if names.iter().any(|name| name.starts_with(SHARD_PREFIX)) {
        return Err(NodeError::Incomplete { path: dir.clone(), fault: "holds shards, but has lost its identity file" });
    }
    let shards = config.shards.unwrap_or(config.default_shards).max(1);
    let (format, directory) = (config.tuning.formats.oldest, DirectoryId(random_id(io)));
    let identity = Identity { format, node: config.node, directory, shards, seat: None, pending: None };
    identity.write(io, dir).await?;
    Ok(identity)
}

fn registration(config: &Config, identity: &Identity) -> Registration {
    let Identity { node: id, directory, shards, .. } = *identity;
    Registration {
        id,
        directory,
        shards,
        address: config.address(),
        peer_address: config.peer_address(),
        kafka_address: config.kafka_address(),
        rack: config.rack.clone(),
        formats: config.tuning.formats,
    }
}

fn random_id<I: Io>(io: &I) -> u128 {
    u128::from(io.random()) << 64 | u128::from(io.random())
}

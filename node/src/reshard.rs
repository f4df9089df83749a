//! Changing a directory's shard count.
//!
//! Every log is copied into staged stores beside the present ones. One write of the identity file then decides the
//! change. Before it, whoever next opens the directory removes the staged stores, and after it, the former ones.

use std::collections::BTreeMap;
use std::path::Path;

use corelog_consensus::HardState;
use corelog_metadata::View;
use corelog_metadata::limits::SHARDS_PER_NODE;
use corelog_protocol::limits::REPLICAS_PER_SHARD;
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{ConsensusGroupId, ReplicaId, ShardId, Slot};
use corelog_runtime::{File, Io};
use corelog_shard::NodeError;
use corelog_shard::config::Tuning;
use corelog_shard::raft::log_id;
use corelog_shard::shared::ClusterMembership;
use corelog_store::{Config, LogId, RecoveredLog};

use crate::data_dir::{Identity, PendingChange, layout, progress};
use crate::offline::{OfflineError, OpenStore, Replay, StoppedNode, stores};

/// The most that may wait for the disk.
const BACKLOG_BYTES: usize = 16 << 20;

/// How far a copy has come. Each log counts as one step, and so does each of its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReshardProgress {
    /// The steps that are done.
    pub done: u64,
    /// All of them.
    pub total: u64,
    /// The bytes of the entries that are copied.
    pub bytes: u64,
}

/// What [`reshard`] has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resharded {
    /// The former count. If it is the one that was asked for, nothing was copied.
    pub from: u16,
    /// The logs that were copied.
    pub logs: usize,
}

/// A log, and the shard that has it now.
type Source = (ShardId, RecoveredLog);

/// Gives the directory of a stopped node another shard count.
///
/// After an error or a crash it has either count and all that it held, and another call finishes the change.
pub async fn reshard<I: Io>(
    io: &I,
    dir: &Path,
    shards: u16,
    tuning: &Tuning,
    report: impl FnMut(ReshardProgress),
) -> Result<Resharded, OfflineError> {
    if !(1..=SHARDS_PER_NODE).contains(&shards) {
        return Err(OfflineError::ShardCount(shards));
    }
    let mut node = StoppedNode::lock(io, dir, tuning).await?;
    let from = node.identity.shards;
    if from == shards {
        return Ok(Resharded { from, logs: 0 });
    }
    if node.identity.pending.is_some() {
        return Err(OfflineError::AwaitsRebuild(dir.to_owned()));
    }
    let membership = node.identity.membership.clone().ok_or_else(|| OfflineError::NoCluster(dir.to_owned()))?;
    check_space(&node, shards).await?;
    let logs = match stage(&node, &membership, shards, report).await {
        Ok(logs) => logs,
        Err(error) => {
            // If this fails too, the next start tries again.
            let _ = layout::finish_reshard(io, dir, &mut node.identity).await;
            return Err(error);
        }
    };
    let mut identity = Identity { shards, pending: Some(PendingChange::ClearShards), ..node.identity.clone() };
    identity.write(io, dir).await?;
    layout::finish_reshard(io, dir, &mut identity).await?;
    Ok(Resharded { from, logs })
}

/// Files are allocated ahead of their contents, in the present stores and in the staged ones.
async fn check_space<I: Io>(node: &StoppedNode<'_, I>, shards: u16) -> Result<(), OfflineError> {
    let (io, mut bytes) = (node.io, 0);
    for folder in node.shards().map(|shard| layout::shard_dir(node.dir, shard)) {
        // A store that is missing is reported when it is opened.
        let names = io.list(&folder).await.unwrap_or_default();
        for name in names.iter().filter(|name| name.starts_with(|first: char| first.is_ascii_digit())) {
            let path = folder.join(name);
            let size = async { io.open_read_only(&path).await?.size().await };
            bytes += size.await.map_err(NodeError::directory("measure", &path))?;
        }
    }
    let ahead = bytes.min(u64::from(shards) * 2 * node.tuning.store.file_size);
    let needed = bytes + ahead + (u64::from(shards) << 20);
    let free = io.free_space(node.dir).await.map_err(NodeError::directory("measure", node.dir))?;
    if free < needed { Err(OfflineError::NoSpace { needed, free }) } else { Ok(()) }
}

/// Fills the staged stores, one after another, and returns how many logs they hold.
async fn stage<I: Io>(
    node: &StoppedNode<'_, I>,
    membership: &ClusterMembership,
    shards: u16,
    mut report: impl FnMut(ReshardProgress),
) -> Result<usize, OfflineError> {
    let mut sources = Vec::new();
    for shard in node.shards() {
        sources.push(node.open(shard).await?);
    }
    // The staged stores count their blocks anew, so the present ones have to say how far the last run got.
    if let Some(mut file) = progress::read(node.io, node.dir, &node.identity).await? {
        file.close_run(node.dir, &Vec::from_iter(sources.iter().map(|source| source.store.last_block())))?;
        progress::write(&file, node.io, node.dir).await?;
    }
    let shares = share_out(&mut sources, membership, shards).await?;
    let logs = || shares.iter().flatten().map(|(_, log)| log);
    let mut progress =
        ReshardProgress { done: 0, total: logs().map(|log| 1 + log.last_index - log.base.index).sum(), bytes: 0 };
    let mut advance = |steps, bytes| {
        (progress.done, progress.bytes) = (progress.done + steps, progress.bytes + bytes);
        report(progress);
    };
    // The node takes its reserves when it starts, out of the space that the former stores give back.
    let config = Config { reserve_bytes: 0, ..stores::low_memory_config(node.tuning, 1) };
    for (shard, share) in (0..).map(ShardId).zip(&shares) {
        let mut target = OpenStore::open(node.io, &layout::staged_dir(node.dir, shard), config.clone()).await?;
        if node.identity.format >= FORMAT_2 {
            target.store.keep_manifest();
        }
        for (from, log) in share {
            copy(log, &mut sources[usize::from(from.0)], &mut target, &mut advance).await?;
        }
        target.store.checkpoint();
        write_until(&mut target, |target| target.store.is_established() && target.store.is_idle()).await?;
    }
    for source in sources {
        source.close().await?;
    }
    Ok(logs().count())
}

/// The logs of each new shard. Only replicas that a committed operation has removed are left out.
async fn share_out<I: Io>(
    sources: &mut [OpenStore<I>],
    membership: &ClusterMembership,
    shards: u16,
) -> Result<Vec<Vec<Source>>, OfflineError> {
    let (former, mut replay) = (sources.len() as u16, Replay::start(&sources[0], membership)?);
    let mut unplaced = BTreeMap::new();
    for (shard, source) in (0..).map(ShardId).zip(sources.iter()) {
        let kept =
            source.logs.iter().filter(|log| !replay.metadata.view().topics.is_retired(ReplicaId(log.id.replica)));
        unplaced.extend(kept.map(|log| ((log.id, shard), log.clone())));
    }
    let mut shares = vec![Vec::new(); shards.into()];
    // A log that never runs again can lie on any shard.
    let is_stranded = |id: LogId| replay.metadata.view().topics.is_stranded(group_of(id), ReplicaId(id.replica));
    for ((_, from), log) in unplaced.extract_if(.., |&(id, _), _| is_stranded(id)) {
        shares[usize::from(from.0 % shards)].push((from, log));
    }
    let mut place = |view: &View| {
        unplaced.retain(|&(id, from), log| {
            let slot = match group_of(id) {
                ConsensusGroupId::METADATA => Some(Slot::METADATA),
                group => view.locate(group).map(|(topic, number)| topic.partitions[number as usize].slot),
            };
            let Some(slot) = slot.filter(|slot| slot.shard(former) == from) else { return true };
            shares[usize::from(slot.shard(shards).0)].push((from, log.clone()));
            false
        });
    };
    place(replay.metadata.view());
    // Beyond the snapshot, a crash can leave an entry that was never committed in place of the one that made a log.
    if is_sole_voter(&sources[0], membership) {
        replay.finish(&mut sources[0], membership, &mut place).await?;
    }
    if let Some(source) = replay.unreadable {
        return Err(OfflineError::Unreadable { group: ConsensusGroupId::METADATA, source });
    }
    // On a wrong shard its replica would start again, empty, and could vote twice.
    if let Some(&(id, _)) = unplaced.keys().next() {
        return Err(OfflineError::Unplaced(group_of(id)));
    }
    for (shard, share) in (0..).map(ShardId).zip(&shares) {
        let replicas = share.iter().filter(|(_, log)| group_of(log.id) != ConsensusGroupId::METADATA).count();
        if replicas > REPLICAS_PER_SHARD as usize {
            return Err(OfflineError::Crowded { shard, replicas });
        }
    }
    Ok(shares)
}

/// Whether nobody can overrule this node's metadata log.
fn is_sole_voter<I: Io>(first: &OpenStore<I>, membership: &ClusterMembership) -> bool {
    let log = first.logs.iter().find(|log| log.id == log_id(ConsensusGroupId::METADATA, membership.metadata_replica));
    let state = log.and_then(|log| HardState::decode(&log.state).ok());
    state
        .is_some_and(|state| state.membership().voters.iter().all(|voter| voter.replica == membership.metadata_replica))
}

async fn copy<I: Io>(
    log: &RecoveredLog,
    source: &mut OpenStore<I>,
    target: &mut OpenStore<I>,
    advance: &mut impl FnMut(u64, u64),
) -> Result<(), OfflineError> {
    let (group, mut next) = (group_of(log.id), log.base.index + 1);
    target.store.set_state(log.id, log.state.clone());
    if let Some(snapshot) = &log.snapshot {
        target.store.install(log.id, log.base, snapshot.clone());
    }
    advance(1, 0);
    loop {
        write_until(target, |target| target.store.backlog() < BACKLOG_BYTES).await?;
        if next > log.last_index {
            return Ok(());
        }
        let read = source.read(log.id, next, log.last_index).await?;
        let entries = read.map_err(|source| OfflineError::Unreadable { group, source })?;
        let (count, bytes) = (entries.len() as u64, entries.iter().map(|entry| entry.payload.len() as u64).sum());
        assert!(count > 0, "a read within the log of group {group} has found nothing");
        for entry in entries {
            if !target.store.accepts(log.id, &entry) {
                return Err(NodeError::unusable(group, format!("the offsets fall at entry {}", entry.index)).into());
            }
            target.store.append(log.id, entry);
        }
        next += count;
        advance(count, bytes);
    }
}

async fn write_until<I: Io>(
    target: &mut OpenStore<I>,
    done: impl Fn(&OpenStore<I>) -> bool,
) -> Result<(), OfflineError> {
    target.work_until(|target| done(target) || !target.store.has_room()).await?;
    if target.store.has_room() { Ok(()) } else { Err(OfflineError::FilledUp) }
}

fn group_of(log: LogId) -> ConsensusGroupId {
    ConsensusGroupId(log.group)
}

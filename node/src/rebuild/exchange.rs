//! The second half of a rebuild: prepared survivors exchange their reports when they start, and apply the plan.

use std::time::Duration;

use corelog_protocol::{ErrorCode, NodeId, ServerError, ShardId};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::config::Formation;
use corelog_shard::peer::{PeerFrame, PeerHello, SurvivorReply, dial};
use corelog_shard::shared::{ClusterMembership, Incarnation};

use super::plan::{EntryAction, LogChange, RebuildPlan};
use super::report::{REPORT_BYTES, SurvivorReport};
use crate::data_dir::Identity;
use crate::inner::{Attempt, LocalNode, NodeInner};
use crate::offline::open_shard;

/// How long a report may take to arrive.
const TIMEOUT: Duration = Duration::from_secs(10);
const UNPREPARED: &str = "it is not prepared for this rebuild; stop it, and run the same `corelog rebuild` there";

/// This node's answer to another survivor.
pub(crate) async fn own_report<I: Io>(io: &I, shared: &NodeInner<I>) -> Result<SurvivorReply, ServerError> {
    let refusal = |text: String| ServerError::new(ErrorCode::Unavailable, text);
    let found = SurvivorReport::read(io, &shared.config.data_dir).await.map_err(|error| refusal(error.to_string()))?;
    let report = found.ok_or_else(|| refusal(UNPREPARED.to_owned()))?;
    Ok(SurvivorReply {
        serving: shared.membership.get().map(|membership| membership.incarnation),
        report: report.encode(),
    })
}

/// One attempt to collect all reports and apply the plan.
pub(crate) async fn attempt<I: Io>(local: &LocalNode<I>) -> Attempt {
    let (io, shared, dir) = (&local.io, &local.shared, &local.config.data_dir);
    let former = shared.identity.membership.as_ref().expect("only a member is prepared for a rebuild");
    let mine = SurvivorReport::read(io, dir)
        .await?
        .ok_or_else(|| NodeError::Rebuild("its testimony file is missing; run `corelog rebuild` again".into()))?;

    let (mut reports, mut serving, mut missing) = (Vec::new(), Vec::new(), Vec::new());
    for (&node, address) in &mine.survivors {
        let heard =
            if node == mine.node { Ok((mine.clone(), None)) } else { fetch_report(local, former, node, address).await };
        match heard {
            Ok((theirs, incarnation)) if theirs.node == node && theirs.names_the_same_survivors(&mine) => {
                reports.push(theirs);
                serving.extend(incarnation.map(|incarnation| (node, incarnation)));
            }
            Ok(_) => missing.push(format!("survivor {node}: {UNPREPARED}")),
            Err(error) => missing.push(format!("survivor {node}: {}", error.message.escape_debug())),
        }
    }
    if !missing.is_empty() {
        return Ok(Err(missing.join("; ")));
    }
    let plan = RebuildPlan::new(mine.node, &reports).map_err(NodeError::Rebuild)?;
    // The logs of a node that serves have moved on from its report. That is right only if it has followed this plan.
    if let Some((node, _)) = serving.iter().find(|(_, incarnation)| *incarnation != plan.incarnation) {
        return Ok(Err(format!("survivor {node}: {UNPREPARED}")));
    }
    if plan.format > local.me.formats.newest {
        return Err(NodeError::Outdated { format: plan.format, newest: local.me.formats.newest });
    }
    if plan.format > shared.format() {
        shared.record_identity(io, Identity { format: plan.format, ..shared.identity.clone() }).await?;
    }
    if !apply_changes(io, shared, plan.changes).await? {
        return Ok(Err("the node is stopping".into()));
    }
    tracing::warn!(
        "the cluster is rebuilt; lost nodes: {}, partitions that may lack records: {}, that start empty: {}, \
         that the metadata does not know: {}",
        plan.losses.nodes.len(),
        plan.losses.at_risk.values().map(Vec::len).sum::<usize>(),
        plan.losses.emptied.values().map(Vec::len).sum::<usize>(),
        plan.losses.stranded.len(),
    );
    Ok(Ok(ClusterMembership {
        bootstrap: former.bootstrap.clone(),
        metadata_replica: plan.metadata_replica,
        incarnation: plan.incarnation,
    }))
}

/// A survivor's report, and its incarnation if it serves. An address on the command line is tried first.
async fn fetch_report<I: Io>(
    local: &LocalNode<I>,
    membership: &ClusterMembership,
    node: NodeId,
    address: &str,
) -> Result<(SurvivorReport, Option<Incarnation>), ServerError> {
    let ask = async |address: &str| {
        let hello = PeerHello::GetReport { cluster: membership.bootstrap.cluster, to: node };
        let mut handshake = dial::connect(&local.io, &local.config, address, &hello, TIMEOUT).await?;
        handshake.set_limit(REPORT_BYTES);
        let SurvivorReply { serving, report } = SurvivorReply::read(dial::receive(&mut handshake).await?)?;
        let unread = |error| ServerError::new(ErrorCode::Malformed, format!("its testimony cannot be read: {error}"));
        Ok((SurvivorReport::decode(&report).map_err(unread)?, serving))
    };
    if let Formation::Bootstrap(listed) = &local.config.formation
        && let Some((_, listed)) = listed.iter().find(|(id, listed)| *id == node && listed != address)
        && let Ok(heard) = ask(listed).await
    {
        return Ok(heard);
    }
    ask(address).await
}

/// False if the node is stopped first, which it may be while a full disk keeps it waiting.
async fn apply_changes<I: Io>(io: &I, shared: &NodeInner<I>, mut changes: Vec<LogChange>) -> Result<bool, NodeError> {
    let (config, shards) = (&shared.config, shared.identity.shards);
    for shard in (0..shards).map(ShardId) {
        let mut open = open_shard(io, &config.data_dir, shard, &shared.identity, &config.tuning).await?;
        for LogChange { log, state, entries, .. } in changes.extract_if(.., |change| change.slot.shard(shards) == shard)
        {
            if matches!(entries, EntryAction::Discard) {
                open.store.remove(log);
            }
            open.store.set_state(log, state.encode());
            match entries {
                EntryAction::KeepThrough(index) => open.store.truncate(log, index + 1),
                EntryAction::Replace(base, snapshot) => open.store.install(log, base, snapshot),
                EntryAction::Discard => {}
            }
        }
        let staged = open.store.staged();
        open.work_until(|open| open.store.durable() >= staged || shared.is_stopping()).await?;
        if shared.is_stopping() {
            return Ok(false);
        }
        open.close().await?;
    }
    Ok(true)
}

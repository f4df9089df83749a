//! What prepared survivors do when they start.

use std::time::Duration;

use corelog_protocol::{ErrorCode, NodeId, ServerError, ShardId};
use corelog_runtime::Io;

use super::plan::{Entries, Order, Plan};
use super::testimony::{TESTIMONY_BYTES, Testimony};
use crate::links::{Greeting, Statement, dial};
use crate::net::Door;
use crate::node::Commons;
use crate::node::identity::{ClusterSeat, Era, Identity};
use crate::offline::open_shard;
use crate::{Formation, NodeError};

/// How long a testimony may take to arrive.
const TIMEOUT: Duration = Duration::from_secs(10);
const UNPREPARED: &str = "it is not prepared for this rebuild; stop it, and run the same `corelog rebuild` there";

/// This node's answer to another survivor.
pub(crate) async fn testify<I: Io>(io: &I, commons: &Commons<I>) -> Result<Statement, ServerError> {
    let refusal = |text: String| ServerError::new(ErrorCode::Unavailable, text);
    let found = Testimony::read(io, &commons.config.data_dir).await.map_err(|error| refusal(error.to_string()))?;
    let testimony = found.ok_or_else(|| refusal(UNPREPARED.to_owned()))?;
    Ok(Statement { serving: commons.seated.get().map(|seat| seat.era), testimony: testimony.encode() })
}

/// One attempt to meet the survivors and carry out the plan. The inner error says what the node is waiting for.
pub(crate) async fn attempt<I: Io>(door: &Door<I>) -> Result<Result<ClusterSeat, String>, NodeError> {
    let (io, commons, dir) = (&door.io, &door.commons, &door.config.data_dir);
    let former = commons.identity.seat.as_ref().expect("only a member is prepared for a rebuild");
    let mine = Testimony::read(io, dir)
        .await?
        .ok_or_else(|| NodeError::Rebuild("its testimony file is missing; run `corelog rebuild` again".into()))?;

    let (mut testimonies, mut serving, mut missing) = (Vec::new(), Vec::new(), Vec::new());
    for (&node, address) in &mine.survivors {
        let heard = if node == mine.node { Ok((mine.clone(), None)) } else { hear(door, former, node, address).await };
        match heard {
            Ok((theirs, era)) if theirs.node == node && theirs.names_the_same_survivors(&mine) => {
                testimonies.push(theirs);
                serving.extend(era.map(|era| (node, era)));
            }
            Ok(_) => missing.push(format!("survivor {node}: {UNPREPARED}")),
            Err(error) => missing.push(format!("survivor {node}: {}", error.message.escape_debug())),
        }
    }
    if !missing.is_empty() {
        return Ok(Err(missing.join("; ")));
    }
    let plan = Plan::new(mine.node, &testimonies).map_err(NodeError::Rebuild)?;
    // The logs of a node that serves have moved on from its testimony. That is right only if it has followed this plan.
    if let Some((node, _)) = serving.iter().find(|(_, era)| *era != plan.era) {
        return Ok(Err(format!("survivor {node}: {UNPREPARED}")));
    }
    if plan.format > door.me.formats.newest {
        return Err(NodeError::Outdated { format: plan.format, newest: door.me.formats.newest });
    }
    if plan.format > commons.format() {
        commons.record_identity(io, Identity { format: plan.format, ..commons.identity.clone() }).await?;
    }
    if !carry_out(io, commons, plan.orders).await? {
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
    Ok(Ok(ClusterSeat { charter: former.charter.clone(), metadata_replica: plan.metadata_replica, era: plan.era }))
}

/// A survivor's testimony, and its era if it serves. An address on the command line is tried first.
async fn hear<I: Io>(
    door: &Door<I>,
    seat: &ClusterSeat,
    node: NodeId,
    address: &str,
) -> Result<(Testimony, Option<Era>), ServerError> {
    let ask = async |address: &str| {
        let greeting = Greeting::Testify { cluster: seat.charter.cluster, to: node };
        let mut handshake = dial::greet(&door.io, &door.config, address, &greeting, TIMEOUT).await?;
        handshake.set_limit(TESTIMONY_BYTES);
        let Statement { serving, testimony } = Statement::read(dial::answer(&mut handshake).await?)?;
        let unread = |error| ServerError::new(ErrorCode::Malformed, format!("its testimony cannot be read: {error}"));
        Ok((Testimony::decode(&testimony).map_err(unread)?, serving))
    };
    if let Formation::Bootstrap(listed) = &door.config.formation
        && let Some((_, listed)) = listed.iter().find(|(id, listed)| *id == node && listed != address)
        && let Ok(heard) = ask(listed).await
    {
        return Ok(heard);
    }
    ask(address).await
}

/// False if the node is stopped first, which it may be while a full disk keeps it waiting.
async fn carry_out<I: Io>(io: &I, commons: &Commons<I>, mut orders: Vec<Order>) -> Result<bool, NodeError> {
    let (config, shards) = (&commons.config, commons.identity.shards);
    for shard in (0..shards).map(ShardId) {
        let mut open = open_shard(io, &config.data_dir, shard, &commons.identity, &config.tuning).await?;
        for Order { log, state, entries, .. } in orders.extract_if(.., |order| order.slot.shard(shards) == shard) {
            if matches!(entries, Entries::Discard) {
                open.store.remove(log);
            }
            open.store.set_state(log, state.encode());
            match entries {
                Entries::KeepThrough(index) => open.store.truncate(log, index + 1),
                Entries::Replace(base, snapshot) => open.store.install(log, base, snapshot),
                Entries::Discard => {}
            }
        }
        let staged = open.store.staged();
        open.work_until(|open| open.store.durable() >= staged || commons.is_stopping()).await?;
        if commons.is_stopping() {
            return Ok(false);
        }
        open.close().await?;
    }
    Ok(true)
}

//! Claims and commits of consumer groups. A request that changes nothing is answered like a read, without an entry.

use corelog_metadata::View;
use corelog_partition::{Command, KIND_COMMAND};
use corelog_protocol::messages::{Claim, Commit, Part};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, ErrorCode, ServerError};
use corelog_runtime::Io;

use super::replica::PartitionReplica;
use super::replicas::Replicas;
use super::replies::{PendingRead, Waiter};
use crate::context::{Origin, ShardContext};
use crate::raft::{Space, WriteKind};

pub(super) fn claim<I: Io>(
    replicas: &mut Replicas,
    origin: Origin,
    claim: Claim,
    view: &View,
    ctx: &mut ShardContext<I>,
) {
    let consumer_group = claim.consumer_group;
    for (&Part { group, ask: epoch }, part) in claim.partitions.iter().zip(replicas.replies.claim.open(origin, &claim))
    {
        let checked = replicas.led(group, view).and_then(|led| {
            if view.check_grant(consumer_group, led.topic, led.number, epoch)?.member != claim.member {
                let text = format!("epoch {epoch} was granted to another member; sync with the consumer group");
                return Err(ServerError::new(ErrorCode::Fenced, text));
            }
            Ok(Command::Claim { consumer_group, epoch })
        });
        store_cursor(replicas, group, consumer_group, checked, Waiter::Claim(part, consumer_group), ctx);
    }
}

pub(super) fn commit<I: Io>(
    replicas: &mut Replicas,
    origin: Origin,
    commit: Commit,
    view: &View,
    ctx: &mut ShardContext<I>,
) {
    let consumer_group = commit.consumer_group;
    for (&Part { group, ask: at }, part) in commit.partitions.iter().zip(replicas.replies.commit.open(origin, &commit))
    {
        // The fence in the log decides. This also stops a former owner whose successor has not claimed yet.
        let checked =
            replicas.led(group, view).and_then(|led| view.check_grant(consumer_group, led.topic, led.number, at.epoch));
        let command = checked.map(|_| Command::Commit { consumer_group, at });
        store_cursor(replicas, group, consumer_group, command, Waiter::Commit(part), ctx);
    }
}

/// Takes a claim or a commit for a partition that was just found to be served here, or passes the refusal on.
fn store_cursor<I: Io>(
    replicas: &mut Replicas,
    group: ConsensusGroupId,
    consumer_group: ConsumerGroupId,
    command: Result<Command, ServerError>,
    waiter: Waiter,
    ctx: &mut ShardContext<I>,
) {
    let command = match command {
        Ok(command) => command,
        Err(error) => return replicas.replies.resolve(waiter, Err(error), &mut ctx.answers),
    };
    let hosted = replicas.groups.get_mut(group).expect("it serves");
    let space = hosted.space(WriteKind::Commits, ctx);
    let leader = hosted.machine.leader.as_mut().expect("it serves");
    if let Some(outcome) = leader.commits.answer(&hosted.machine.state, hosted.applied, command) {
        tracing::debug!(target: "branch", "a claim or commit changes nothing");
        replicas.confirm(group, PendingRead::Outcome(waiter, outcome), ctx);
    } else if space != Space::Enough {
        let refusal = replicas.refuse_for_space(group, WriteKind::Commits, space, ctx);
        replicas.replies.resolve(waiter, Err(refusal), &mut ctx.answers);
    } else {
        leader.commits.record(consumer_group, hosted.raft.last().next());
        replicas.propose(group, KIND_COMMAND, command.encode(), waiter, ctx);
    }
}

/// Logs the removal of the offsets of consumer groups that the metadata has deleted.
pub(super) fn forget_deleted_consumer_groups<I: Io>(
    replicas: &mut Replicas,
    group: ConsensusGroupId,
    view: &View,
    ctx: &mut ShardContext<I>,
) {
    let Some(hosted) = replicas.groups.get_mut(group) else { return };
    let PartitionReplica { state, leader: Some(leader), .. } = &mut hosted.machine else { return };
    let seen = std::mem::replace(&mut leader.deletions_seen, view.consumer_groups.deleted_count());
    let deletions @ 1.. = view.consumer_groups.deleted_count().saturating_sub(seen) else { return };
    // Walk the shorter list: the recent deletions, or this partition's consumer groups.
    let recent =
        view.consumer_groups.deleted_since(seen).filter(|_| state.consumer_groups().nth(deletions as usize).is_some());
    let stored: Vec<_> = match recent {
        Some(recent) => recent.map(|deleted| deleted.id).filter(|id| state.knows_consumer_group(*id)).collect(),
        None => state.consumer_groups().collect(),
    };
    // A claim that is logged but not yet applied must be forgotten too.
    let claiming = leader.waiters.iter().filter_map(|(_, waiter)| match waiter {
        Waiter::Claim(_, consumer_group) => Some(*consumer_group),
        _ => None,
    });
    let deleted: Vec<_> =
        stored.into_iter().chain(claiming).filter(|id| view.consumer_groups.is_deleted(*id)).collect();
    deleted.iter().for_each(|consumer_group| leader.commits.forget(*consumer_group));
    for consumer_group in deleted {
        let command = Command::Forget { consumer_group }.encode();
        // If it is refused, this leader is on its way out, and the next one looks again.
        replicas.groups.step(group, ctx, |raft, cx| raft.propose(KIND_COMMAND, command, cx));
    }
}

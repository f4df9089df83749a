//! Claims and commits of consumer groups. A request that changes nothing is answered like a read, without an entry.

use corelog_partition::{Command, KIND_COMMAND};
use corelog_protocol::messages::{Claim, Commit, CommittedOffset, Part, StoreOffsets};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, ErrorCode, ServerError};
use corelog_runtime::Io;

use super::replica::PartitionReplica;
use super::replicas::Scope;
use super::replies::{PendingRead, Waiter};
use crate::context::Origin;
use crate::raft::{Space, WriteKind};

pub(super) fn claim<I: Io>(origin: Origin, claim: Claim, scope: &mut Scope<I>) {
    let (consumer_group, view) = (claim.consumer_group, scope.view);
    let parts = scope.replicas.replies.claim.open(origin, &claim);
    for (&Part { group, ask: epoch }, part) in claim.partitions.iter().zip(parts) {
        let checked = scope.served(group).and_then(|served| {
            if view.check_grant(consumer_group, served.topic, served.number, epoch)?.member != claim.member {
                let text = format!("epoch {epoch} was granted to another member; sync with the consumer group");
                return Err(ServerError::new(ErrorCode::Fenced, text));
            }
            Ok(Command::Claim { consumer_group, epoch })
        });
        store_cursor(group, consumer_group, checked, Waiter::Claim(part, consumer_group), scope);
    }
}

pub(super) fn commit<I: Io>(origin: Origin, commit: Commit, scope: &mut Scope<I>) {
    let (consumer_group, view) = (commit.consumer_group, scope.view);
    let parts = scope.replicas.replies.commit.open(origin, &commit);
    for (&Part { group, ask: at }, part) in commit.partitions.iter().zip(parts) {
        // The fence in the log decides. This also stops a former owner whose successor has not claimed yet.
        let checked = scope
            .served(group)
            .and_then(|served| view.check_grant(consumer_group, served.topic, served.number, at.epoch));
        let command = checked.map(|_| Command::Commit { consumer_group, at });
        store_cursor(group, consumer_group, command, Waiter::Commit(part), scope);
    }
}

pub(super) fn store<I: Io>(origin: Origin, store: StoreOffsets, scope: &mut Scope<I>) {
    let (consumer_group, view) = (store.consumer_group, scope.view);
    let parts = scope.replicas.replies.store.open(origin, &store);
    for (Part { group, ask: at }, part) in store.partitions.into_iter().zip(parts) {
        let command = scope.served(group).and_then(|served| {
            view.check_grant(consumer_group, served.topic, served.number, at.epoch)?;
            // Applying checks this too, but the entry would be in the log by then.
            at.committed.as_ref().map_or(Ok(()), CommittedOffset::check)?;
            Ok(Command::Store { consumer_group, at })
        });
        store_cursor(group, consumer_group, command, Waiter::Store(part, consumer_group), scope);
    }
}

/// Takes a claim or a commit for a partition that was just found to be served here, or passes the refusal on.
fn store_cursor<I: Io>(
    group: ConsensusGroupId,
    consumer_group: ConsumerGroupId,
    command: Result<Command, ServerError>,
    waiter: Waiter,
    scope: &mut Scope<I>,
) {
    let command = match command {
        Ok(command) => command,
        Err(error) => return scope.refuse(waiter, error),
    };
    let hosted = scope.replicas.groups.get_mut(group).expect("it serves");
    let space = hosted.space(WriteKind::Commits, scope.ctx);
    let leader = hosted.machine.leader.as_mut().expect("it serves");
    let known = leader.commits.answer(&hosted.machine.state, hosted.applied, consumer_group, &command);
    // A follower may have served records that the leader has yet to apply.
    let is_premature =
        |error: &ServerError| error.code == ErrorCode::OffsetAhead && hosted.applied < hosted.raft.commit();
    if let Some(outcome) = known.filter(|outcome| !outcome.as_ref().is_err_and(is_premature)) {
        tracing::debug!(target: "branch", "a claim or commit changes nothing");
        scope.confirm(group, PendingRead::Outcome(waiter, outcome));
    } else if space != Space::Enough {
        let refusal = scope.refuse_for_space(group, WriteKind::Commits, space);
        scope.refuse(waiter, refusal);
    } else {
        leader.commits.record(consumer_group, hosted.raft.last().next());
        scope.propose(group, KIND_COMMAND, command.encode(), waiter);
    }
}

/// Logs the removal of the offsets of consumer groups that the metadata has deleted.
pub(super) fn forget_deleted_consumer_groups<I: Io>(group: ConsensusGroupId, scope: &mut Scope<I>) {
    let Some(hosted) = scope.replicas.groups.get_mut(group) else { return };
    let PartitionReplica { state, leader: Some(leader), .. } = &mut hosted.machine else { return };
    let all = &scope.view.consumer_groups;
    let seen = std::mem::replace(&mut leader.deletions_seen, all.deleted_count());
    let deletions @ 1.. = all.deleted_count().saturating_sub(seen) else { return };
    // Walk the shorter list: the recent deletions, or this partition's consumer groups.
    let recent = all.deleted_since(seen).filter(|_| state.consumer_groups().nth(deletions as usize).is_some());
    let stored: Vec<_> = match recent {
        Some(recent) => recent.map(|deleted| deleted.id).filter(|id| state.knows_consumer_group(*id)).collect(),
        None => state.consumer_groups().collect(),
    };
    // A claim that is logged but not yet applied must be forgotten too.
    let claiming = leader.waiters.iter().filter_map(|(_, waiter)| match waiter {
        Waiter::Claim(_, consumer_group) | Waiter::Store(_, consumer_group) => Some(*consumer_group),
        _ => None,
    });
    let deleted: Vec<_> = stored.into_iter().chain(claiming).filter(|id| all.is_deleted(*id)).collect();
    deleted.iter().for_each(|consumer_group| leader.commits.forget(*consumer_group));
    for consumer_group in deleted {
        let command = Command::Forget { consumer_group }.encode();
        // If it is refused, this leader is on its way out, and the next one looks again.
        scope.replicas.groups.step(group, scope.ctx, |raft, cx| raft.propose(KIND_COMMAND, command, cx));
    }
}

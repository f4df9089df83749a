//! Giving up entries of which no replica has a good copy.
//!
//! The leader writes placeholders for them at once, since a follower that is behind them could commit nothing
//! otherwise. It then logs the decision, so that any later leader which lacks the placeholders writes them again. The
//! other replicas get them as a repair.

use std::collections::BTreeMap;

use corelog_partition::{Chunk, Command, KIND_COMMAND};
use corelog_protocol::messages::{AcceptLoss, Losses, Part};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, Offset, ServerError, Term};
use corelog_runtime::Io;
use corelog_store::Damage;

use super::replicas::{Replicas, Scope};
use super::replies::ReplyPart;
use crate::context::Origin;

/// Serves `AcceptLoss`.
#[derive(Default)]
pub(super) struct LossAcceptor {
    acceptances: BTreeMap<ConsensusGroupId, Acceptance>,
}

/// Losses that a leader has accepted, until the decision is committed.
struct Acceptance {
    term: Term,
    ranges: Vec<Damage>,
    /// How many of `ranges` are logged, and the last of those entries.
    logged: (usize, Index),
    parts: Vec<ReplyPart>,
}

impl LossAcceptor {
    /// A leader whose damage keeps it from serving must take this too, since nothing else gets it going again.
    pub fn accept_loss<I: Io>(&mut self, origin: Origin, call: AcceptLoss, scope: &mut Scope<I>) {
        for (&Part { group, .. }, part) in call.partitions.iter().zip(scope.replicas.replies.loss.open(origin, &call)) {
            let lost = scope.replicas.groups.lost(group, scope.ctx);
            let outcome = if !may_give_up(scope.replicas, group) {
                scope.served(group).map(|_| Losses { ranges: Vec::new() })
            } else if call.dry_run || (lost.is_empty() && !self.acceptances.contains_key(&group)) {
                Ok(losses(&lost, group, scope.replicas))
            } else if !scope.ctx.has_format_2() {
                let text = "a loss is accepted through the log, which needs format 2; finish the upgrade of all nodes";
                Err(ServerError::new(ErrorCode::UnsupportedVersion, text))
            } else {
                self.give_up(group, lost, Some(part), scope);
                continue;
            };
            scope.replicas.replies.loss.put(part, outcome, &mut scope.ctx.answers);
        }
    }

    fn give_up<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        lost: Vec<Damage>,
        part: Option<ReplyPart>,
        scope: &mut Scope<I>,
    ) {
        let hosted = scope.replicas.groups.get(group).expect("it leads");
        let term = hosted.raft.term();
        let new = || Acceptance { term, ranges: Vec::new(), logged: (0, Index(0)), parts: Vec::new() };
        let acceptance = self.acceptances.entry(group).or_insert_with(new);
        for range in lost {
            tracing::warn!("consensus group {group} gives up offsets {:?}, as an operator has asked", range.offsets);
            scope.ctx.store.accept_loss(hosted.log(), range.first_index, range.last_index);
            acceptance.ranges.push(range);
        }
        acceptance.parts.extend(part);
        self.log_acceptance(group, scope);
        scope.replicas.groups.touch(group);
    }

    fn log_acceptance<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        while let Some(acceptance) = self.acceptances.get_mut(&group)
            && let Some(range) = acceptance.ranges.get(acceptance.logged.0)
            && let Some(hosted) = scope.replicas.groups.get_mut(group).filter(|hosted| hosted.serves())
            && let Some(leader) = hosted.machine.leader.as_mut().filter(|leader| leader.term == acceptance.term)
        {
            // A placeholder may claim the offsets of entries that were truncated. No record may then get those.
            let end = leader.batches.raise(&hosted.machine.state, Offset(range.offsets.end));
            let command = Command::AcceptLoss { first: Index(range.first_index), last: Index(range.last_index), end };
            let proposed = scope.replicas.groups.step(group, scope.ctx, |raft, cx| {
                // The lost entries may have changed the members, and a replica that is behind them must learn that.
                raft.restate_membership(cx);
                raft.propose(KIND_COMMAND, command.encode(), cx)
            });
            let index = proposed.and_then(Result::ok).expect("a serving leader takes proposals");
            acceptance.logged = (acceptance.logged.0 + 1, index);
        }
    }

    /// Logs and answers what is pending. Call it whenever the partition is processed, and when its replica is removed.
    pub fn advance<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        if !self.acceptances.contains_key(&group) {
            return self.repeat_acceptance(group, scope);
        }
        self.log_acceptance(group, scope);
        let Acceptance { term, ranges, logged, .. } = &self.acceptances[&group];
        let leading = scope.replicas.groups.get(group).filter(|it| it.raft.is_leader() && it.raft.term() == *term);
        let outcome = match leading {
            Some(hosted) if logged.0 < ranges.len() || hosted.applied < logged.1 => return,
            Some(_) => Ok(losses(ranges, group, scope.replicas)),
            None => {
                let text = "the partition lost its leader while the loss was being accepted; accept it again";
                Err(ServerError::new(ErrorCode::OutcomeUnknown, text))
            }
        };
        for part in self.acceptances.remove(&group).into_iter().flat_map(|acceptance| acceptance.parts) {
            scope.replicas.replies.loss.put(part, outcome.clone(), &mut scope.ctx.answers);
        }
    }

    /// Carries out a logged decision whose placeholders went with a crash or a disk.
    fn repeat_acceptance<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        let Some(state) = scope.replicas.groups.get(group).map(|hosted| &hosted.machine.state) else { return };
        if !state.has_accepted_losses() || !may_give_up(scope.replicas, group) {
            return;
        }
        let mut lost = scope.replicas.groups.lost(group, scope.ctx);
        lost.retain(|range| state.is_given_up(Index(range.first_index)..=Index(range.last_index)));
        if !lost.is_empty() {
            tracing::debug!(target: "branch", "an accepted loss is carried out again");
            self.give_up(group, lost, None, scope);
        }
    }
}

/// True on a leader, except during a handover: records could then be logged between the placeholders and the decision.
fn may_give_up(replicas: &Replicas, group: ConsensusGroupId) -> bool {
    let leading = replicas.groups.get(group).filter(|hosted| hosted.raft.is_leader());
    leading.is_some_and(|hosted| hosted.serves() || hosted.machine.leader.is_none())
}

/// The store knows no offsets of chunks, so the history tells those.
fn losses(damage: &[Damage], group: ConsensusGroupId, replicas: &Replicas) -> Losses {
    let history = replicas.groups.get(group).and_then(|hosted| hosted.machine.state.history());
    let mut ranges = Vec::new();
    for range in damage {
        let is_hit = |chunk: &&Chunk| (range.first_index..=range.last_index).contains(&chunk.index.0);
        let before = ranges.len();
        ranges.extend(history.iter().flat_map(|it| &it.chunks).filter(is_hit).map(|chunk| (chunk.start, chunk.end)));
        if !range.offsets.is_empty() || ranges.len() == before {
            ranges.push((Offset(range.offsets.start), Offset(range.offsets.end)));
        }
    }
    Losses { ranges }
}

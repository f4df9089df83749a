//! What a partition's leader does to make its group match the placement: its members, and who leads.

use std::time::Duration;

use corelog_consensus::{Member, Replica};
use corelog_metadata::Partition;
use corelog_protocol::messages::{DescribeReplicas, Done, ElectPreferred, Outcomes, ReplicaReport};
use corelog_protocol::{ConsensusGroupId, DeadlineQueue, ErrorCode, Reply, Revision, ServerError};
use corelog_runtime::Io;

use super::finished_moves::FinishedMoves;
use super::replica::HostedPartition;
use super::replicas::Scope;
use crate::context::Origin;
use crate::raft::{HostedReplica, LeadershipPolicy, WriteKind};

/// How long the preferred leader must have kept up before it gets its partition back. A node that comes and goes
/// would otherwise take the leadership down with it each time.
const RETURN_DELAY: Duration = Duration::from_secs(2);
/// The partitions that are given back in one round.
const RETURN_SLICE: usize = 128;

/// Brings the groups that this shard leads in line with the placement.
#[derive(Default)]
pub(crate) struct PlacementEnforcer {
    /// The last placement revision that no crash can undo. Deleting a replica and changing members wait for it.
    pub settled: Revision,
    pub finished_moves: FinishedMoves,
    /// Whether leaderships go back to the preferred replicas.
    balance: bool,
    /// When each leadership goes back, if the preferred replica keeps up until then.
    returns: DeadlineQueue<ConsensusGroupId>,
}

impl PlacementEnforcer {
    pub(super) fn new(balance: bool) -> Self {
        Self { balance, ..Self::default() }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.returns.next()
    }

    /// Forgets a group that this shard no longer leads.
    pub(super) fn cancel(&mut self, group: ConsensusGroupId) {
        self.returns.remove(&group);
    }

    /// The last step of processing a group that serves. It may start a handover, after which nothing can be proposed.
    pub(super) fn enforce<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        let is_due = scope.replicas.leader_mut(group).is_some_and(|leader| leader.placement_due);
        let Some(partition) = is_due.then(|| scope.view.partition(group)).flatten() else { return };
        let members_match = self.enforce_members(partition, scope);
        let is_done = self.enforce_leadership(partition, scope) && members_match;
        if let Some(leader) = scope.replicas.leader_mut(group) {
            leader.placement_due = !is_done;
        }
        if !is_done {
            scope.replicas.groups.await_room(group, scope.ctx);
        }
    }

    /// Takes the next step towards the placement's members. True if there is nothing left to do.
    fn enforce_members<I: Io>(&mut self, partition: &Partition, scope: &mut Scope<I>) -> bool {
        let Partition { group, revised, .. } = *partition;
        let Some(HostedReplica { raft, .. }) = scope.replicas.groups.get(group) else { return true };
        let wanted = || partition.members().map(|replica| Member { replica: replica.id, node: replica.node });
        let (members, commit) = (raft.membership(), raft.commit());
        let matches = raft.committed_revision() >= revised
            && members.members().count() == wanted().count()
            && wanted().all(|member| members.voters.contains(&member));
        if is_move_finished(raft, partition) {
            self.finished_moves.note(group, revised);
        }
        // A change that is not yet committed must still be reported.
        let is_done = matches && members == raft.committed_membership();
        match wanted().find(|member| Some(member.node) == partition.joiner()) {
            Some(newcomer) => scope.replicas.groups.move_throttle().begin(group, newcomer, commit),
            None => scope.replicas.groups.move_throttle().end(group),
        }
        if !matches && revised <= self.settled {
            let mut target: Vec<_> = wanted().collect();
            target.sort_by_key(|member| member.node != partition.preferred());
            scope.replicas.groups.step(group, scope.ctx, |raft, cx| raft.reconfigure_as_of(revised, &target, &[], cx));
        }
        is_done
    }

    /// Starts or schedules a handover if another replica should lead. True if this replica should.
    fn enforce_leadership<I: Io>(&mut self, partition: &Partition, scope: &mut Scope<I>) -> bool {
        let (group, stopping) = (partition.group, scope.replicas.groups.policy == LeadershipPolicy::Resign);
        let Some(hosted) = scope.replicas.groups.get(group) else { return true };
        let (ctx, is_leaving) = (&*scope.ctx, stopping || !scope.view.nodes.is_active(scope.replicas.me));
        if is_leaving || ctx.is_slow(scope.replicas.me) {
            let fitness = |voter: &Member| fitness(hosted, voter, scope);
            // The hash spreads a node's partitions over the others.
            let rank = |voter: &Member| {
                let spread = (group.0 ^ voter.replica.0 << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                (fitness(voter), !ctx.is_slow(voter.node), voter.node == partition.preferred(), spread)
            };
            let fit = hosted.raft.successors().filter(|voter| stopping || fitness(voter) == (true, true));
            if let Some(successor) = fit.filter(|it| is_leaving || hosted.is_relieved_by(*it, ctx)).max_by_key(rank) {
                scope.replicas.groups.transfer(group, successor, scope.ctx);
            }
            return false;
        }
        if !self.balance || partition.preferred() == scope.replicas.me {
            return true;
        }
        if preferred_successor(hosted, partition, scope).is_some() {
            self.returns.set_earlier(group, scope.ctx.now + RETURN_DELAY);
        } else {
            self.cancel(group);
        }
        false
    }

    pub(super) fn return_leaderships<I: Io>(&mut self, scope: &mut Scope<I>) {
        for _ in 0..RETURN_SLICE {
            let Some(group) = self.returns.pop_due(scope.ctx.now) else { break };
            if let Some(hosted) = scope.replicas.groups.get(group)
                && let Some(partition) = scope.view.partition(group)
                && let Some(successor) = preferred_successor(hosted, partition, scope)
            {
                tracing::debug!(target: "branch", "leadership returns");
                scope.replicas.groups.transfer(group, successor, scope.ctx);
            }
        }
    }
}

/// Starts the handovers that an operator has asked for, without the delay that the leaders' own have.
pub(super) fn elect_preferred<I: Io>(origin: Origin, call: ElectPreferred, scope: &mut Scope<I>) {
    let mut elect = |group| {
        scope.served(group)?;
        let (hosted, partition) = scope.replicas.groups.get(group).zip(scope.view.partition(group)).expect("it serves");
        let node = partition.preferred();
        if node == scope.replicas.me {
            return Ok(Done {});
        }
        let Some(successor) = preferred_successor(hosted, partition, scope) else {
            let text = format!("node {node} is down, behind, slow, full or draining; ask again once it is in sync");
            return Err(ServerError::new(ErrorCode::PreferredUnavailable, text));
        };
        scope.replicas.groups.transfer(group, successor, scope.ctx);
        Err(ServerError::new(ErrorCode::Unavailable, format!("node {node} is taking over; retry shortly")))
    };
    let partitions = call.partitions.iter().map(|part| elect(part.group)).collect();
    scope.ctx.answers.push(origin, Ok(Reply::ElectPreferred(Outcomes { partitions })));
}

pub(super) fn describe_replicas<I: Io>(origin: Origin, call: DescribeReplicas, scope: &mut Scope<I>) {
    let report = |group| match scope.replicas.groups.get(group) {
        Some(hosted) => Ok(ReplicaReport { bytes: scope.ctx.store.record_bytes(hosted.log()) }),
        None => Err(ServerError::new(ErrorCode::NotLeader, "the partition has no replica here; ask one of its nodes")),
    };
    let partitions = call.partitions.iter().map(|part| report(part.group)).collect();
    scope.ctx.answers.push(origin, Ok(Reply::DescribeReplicas(Outcomes { partitions })));
}

/// Whether the group has committed members that complete the move, and that no leader will take back.
fn is_move_finished(raft: &Replica, partition: &Partition) -> bool {
    let members = raft.committed_membership();
    let mut joiner = partition.replicas.iter().filter(|replica| Some(replica.node) == partition.joiner());
    partition.moving.is_some()
        && raft.committed_revision() == partition.revised
        && members.members().all(|member| Some(member.node) != partition.leaver())
        && joiner.all(|replica| members.is_voter(replica.id))
}

/// The preferred leader, if it could take over now.
fn preferred_successor<I: Io>(hosted: &HostedPartition, partition: &Partition, scope: &Scope<I>) -> Option<Member> {
    let preferred = hosted.raft.successors().find(|voter| voter.node == partition.preferred());
    preferred.filter(|voter| fitness(hosted, voter, scope) == (true, true) && !scope.ctx.is_slow(voter.node))
}

/// Whether a voter's node is active, and whether its disk is known to have room.
fn fitness<I: Io>(hosted: &HostedPartition, voter: &Member, scope: &Scope<I>) -> (bool, bool) {
    (scope.view.nodes.is_active(voter.node), hosted.has_room_for(WriteKind::Records, *voter, scope.ctx) == Some(true))
}

//! What a partition's leader does to make its group match the placement: its members, and who leads.

use std::collections::VecDeque;
use std::time::Duration;

use corelog_consensus::{Member, Replica};
use corelog_metadata::{Partition, View};
use corelog_protocol::ConsensusGroupId;
use corelog_runtime::Io;

use super::{PartitionReplica, Partitions};
use crate::groups::{Hosted, Stance};
use crate::ports::Ports;

/// How long the preferred leader must have kept up before it gets its partition back. A node that comes and goes
/// would otherwise take the leadership down with it each time.
const RETURN_DELAY: Duration = Duration::from_secs(2);
/// The partitions that are given back in one round.
const RETURN_SLICE: usize = 128;

/// The partitions that wait to be given back to their preferred leaders, in order.
pub(super) struct Returns {
    enabled: bool,
    queue: VecDeque<(Duration, ConsensusGroupId)>,
}

impl Returns {
    pub fn new(enabled: bool) -> Self {
        Self { enabled, queue: VecDeque::new() }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.queue.front().map(|(at, _)| *at)
    }
}

impl Partitions {
    /// The last step of settling a group that serves. It may start a handover, after which nothing can be proposed.
    pub(super) fn steer<I: Io>(&mut self, group: ConsensusGroupId, view: &View, ports: &mut Ports<I>) {
        let office = self.groups.get(group).and_then(|hosted| hosted.machine.office.as_ref());
        let Some(partition) = office.filter(|office| office.steering).and_then(|_| view.partition(group)) else {
            return;
        };
        let settled = self.steer_members(partition, ports) & self.steer_leadership(partition, view, ports);
        if let Some(office) = self.groups.get_mut(group).and_then(|hosted| hosted.machine.office.as_mut()) {
            office.steering = !settled;
        }
        if !settled {
            self.groups.await_room(group, ports);
        }
    }

    /// True if there is nothing left to do.
    fn steer_members<I: Io>(&mut self, partition: &Partition, ports: &mut Ports<I>) -> bool {
        let Partition { group, revised, .. } = *partition;
        let Some(Hosted { raft, .. }) = self.groups.get(group) else { return true };
        let wanted = || partition.members().map(|replica| Member { replica: replica.id, node: replica.node });
        let (members, commit) = (raft.membership(), raft.commit());
        let in_place = raft.committed_revision() >= revised
            && members.members().count() == wanted().count()
            && wanted().all(|member| members.voters.contains(&member));
        if has_arrived(raft, partition) {
            self.arrivals.note(group, revised);
        }
        // A change that is not yet committed must still be reported.
        let settled = in_place && members == raft.committed_membership();
        match wanted().find(|member| Some(member.node) == partition.joiner()) {
            Some(newcomer) => self.groups.pacing.begin(group, newcomer, commit),
            None => self.groups.pacing.end(group),
        }
        if !in_place && revised <= self.settled {
            let mut target: Vec<_> = wanted().collect();
            target.sort_by_key(|member| member.node != partition.preferred());
            self.groups.step(group, ports, |raft, cx| raft.steer_as_of(revised, &target, &[], cx));
        }
        settled
    }

    /// True if this replica may go on leading.
    fn steer_leadership<I: Io>(&mut self, partition: &Partition, view: &View, ports: &mut Ports<I>) -> bool {
        let (group, stopping) = (partition.group, self.groups.stance == Stance::Stopping);
        let Some(hosted) = self.groups.get_mut(group) else { return true };
        if stopping || !view.is_active(self.me) {
            let fitness = |voter: &Member| (view.is_active(voter.node), hosted.has_room(*voter, ports) == Some(true));
            // The hash spreads a node's partitions over the others.
            let liking = |voter: &Member| {
                let spread = (group.0 ^ voter.replica.0 << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                (fitness(voter), voter.node == partition.preferred(), spread)
            };
            let fit = hosted.raft.successors().filter(|voter| stopping || fitness(voter) == (true, true));
            if let Some(successor) = fit.max_by_key(liking) {
                self.groups.step(group, ports, |raft, cx| raft.transfer(successor.replica, cx));
            }
            return false;
        }
        if !self.returns.enabled || partition.preferred() == self.me {
            return true;
        }
        let is_ready = heir(hosted, partition, view, ports).is_some();
        let Some(office) = &mut hosted.machine.office else { return true };
        if is_ready != office.return_at.is_some() {
            office.return_at = is_ready.then_some(ports.now + RETURN_DELAY);
            self.returns.queue.extend(office.return_at.map(|at| (at, group)));
        }
        false
    }

    pub(super) fn return_leaderships<I: Io>(&mut self, view: &View, ports: &mut Ports<I>) {
        for _ in 0..RETURN_SLICE {
            let Some((at, group)) = self.returns.queue.pop_front_if(|(at, _)| *at <= ports.now) else { break };
            let (Some(hosted), Some(partition)) = (self.groups.get_mut(group), view.partition(group)) else { continue };
            if hosted.machine.office.as_mut().is_some_and(|office| office.return_at.take_if(|due| *due == at).is_some())
                && let Some(heir) = heir(hosted, partition, view, ports)
            {
                tracing::debug!(target: "branch", "leadership returns");
                self.groups.step(group, ports, |raft, cx| raft.transfer(heir.replica, cx));
            }
        }
    }

    /// If this shard leads the group, has another replica take over. It is picked at random, as any may be unfit too.
    pub fn hand_over<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) {
        let Some(Hosted { raft, .. }) = self.groups.get(group) else { return };
        let others: Vec<_> = raft.successors().collect();
        if let Some(successor) = others.get(ports.random as usize % others.len().max(1)) {
            tracing::debug!(target: "branch", "a leader without metadata hands over");
            self.groups.step(group, ports, |raft, cx| raft.transfer(successor.replica, cx));
        }
    }
}

/// Whether the group has committed members that complete the move, and that no leader will take back.
fn has_arrived(raft: &Replica, partition: &Partition) -> bool {
    let members = raft.committed_membership();
    let mut joiner = partition.replicas.iter().filter(|replica| Some(replica.node) == partition.joiner());
    partition.moving.is_some()
        && raft.committed_revision() == partition.revised
        && members.members().all(|member| Some(member.node) != partition.leaver())
        && joiner.all(|replica| members.is_voter(replica.id))
}

/// The preferred leader, if it could take over now.
fn heir<I: Io>(
    hosted: &Hosted<PartitionReplica>,
    partition: &Partition,
    view: &View,
    ports: &Ports<I>,
) -> Option<Member> {
    let preferred = hosted.raft.successors().find(|voter| voter.node == partition.preferred());
    preferred.filter(|voter| view.is_active(voter.node) && hosted.has_room(*voter, ports) == Some(true))
}

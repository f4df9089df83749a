//! Comparing the running checksums of a group's replicas, when a link resumes and in the sweep.
//!
//! Two checksums can be compared only at one index, so the replica that is behind keeps the other's until it gets
//! there. A difference opens a dispute on both sides. A replica in dispute serves nothing, and asks every voter. The
//! dispute ends when a majority agrees with it. If no majority can, its node stops.

use std::collections::{BTreeMap, BTreeSet};

use corelog_consensus::Member;
use corelog_protocol::{ConsensusGroupId, Index, LogChecksum, ReplicaId};
use corelog_runtime::Io;
use corelog_store::{Entry, KIND_LOST};

use super::replica::{HostedReplica, StateMachine};
use crate::NodeError;
use crate::context::ShardContext;
use crate::peer::{ChecksumAt, Comparison, RepairMessage};

/// Two busy replicas may never be at one index. They give up after this many exchanges, until the next comparison.
const REPLIES: u8 = 4;
/// The start of a batch holds its offset and the checksum of all the rest.
const BATCH_PREFIX: usize = 64;

/// The checksum after `entry`. Replicas that have applied a lost entry rightly differ from replicas that get its
/// placeholder, so a placeholder restarts the checksum.
pub(super) fn extended(checksum: Option<LogChecksum>, entry: &Entry) -> LogChecksum {
    if entry.kind == KIND_LOST {
        return LogChecksum::after(Index(entry.index));
    }
    let covered = if entry.records.is_some() { BATCH_PREFIX.min(entry.payload.len()) } else { entry.payload.len() };
    checksum.unwrap_or_else(|| LogChecksum::after(Index(entry.index).previous())).extended(&[
        &entry.term.to_le_bytes(),
        &entry.logged_at.to_le_bytes(),
        &[entry.kind],
        &entry.payload[..covered],
    ])
}

#[derive(Default)]
pub(super) struct ChecksumExchange {
    /// The peers' checksums at indexes that are not yet applied here. Each peer has at most one.
    waiting: BTreeMap<ConsensusGroupId, Vec<(Member, ChecksumAt)>>,
    disputes: BTreeMap<ConsensusGroupId, Dispute>,
}

#[derive(Default)]
struct Dispute {
    agreeing: BTreeSet<ReplicaId>,
    differing: BTreeSet<ReplicaId>,
}

impl ChecksumExchange {
    /// Where applying must pause for a comparison.
    pub fn next_stop(&self, group: ConsensusGroupId) -> Option<Index> {
        self.waiting.get(&group)?.iter().map(|(_, theirs)| theirs.index).min()
    }

    pub fn disputed(&self) -> impl Iterator<Item = ConsensusGroupId> {
        self.disputes.keys().copied()
    }

    pub fn forget(&mut self, group: ConsensusGroupId) {
        self.waiting.remove(&group);
        self.disputes.remove(&group);
    }

    /// Makes the comparisons that are due. Call it whenever the group is processed.
    pub fn compare_due<I: Io, M: StateMachine>(
        &mut self,
        group: ConsensusGroupId,
        hosted: &mut HostedReplica<M>,
        ctx: &mut ShardContext<I>,
    ) {
        if self.next_stop(group).is_some_and(|index| index <= hosted.applied) {
            for (peer, theirs) in self.waiting.remove(&group).unwrap_or_default() {
                self.compare(group, hosted, peer, theirs, ctx);
            }
        }
        // Once the replica has applied an entry of the present term, the checksum covers all earlier ones.
        if hosted.comparison_due
            && hosted.raft.term_at(hosted.applied) == Some(hosted.raft.term())
            && let Some(leader) = hosted.raft.leader()
        {
            hosted.comparison_due = false;
            if leader != hosted.raft.me() {
                send_checksum(group, hosted, leader, false, REPLIES, ctx);
            }
        }
    }

    /// Asks the voters that have not answered in a dispute. Call it once a heartbeat.
    pub fn ask_voters<I: Io, M: StateMachine>(
        &self,
        group: ConsensusGroupId,
        hosted: &mut HostedReplica<M>,
        ctx: &mut ShardContext<I>,
    ) {
        let Some(Dispute { agreeing, differing }) = self.disputes.get(&group) else { return };
        for voter in hosted.raft.membership().voters.clone() {
            if voter != hosted.raft.me() && !agreeing.contains(&voter.replica) && !differing.contains(&voter.replica) {
                send_checksum(group, hosted, voter, true, REPLIES, ctx);
            }
        }
    }

    pub fn handle<I: Io, M: StateMachine>(
        &mut self,
        group: ConsensusGroupId,
        hosted: &mut HostedReplica<M>,
        peer: Member,
        message: Comparison,
        ctx: &mut ShardContext<I>,
    ) {
        match message {
            _ if !hosted.raft.membership().contains(peer.replica) => {}
            Comparison::Checksum(theirs) => self.compare(group, hosted, peer, theirs, ctx),
            Comparison::Outcome { agrees } => self.conclude(group, hosted, peer, agrees, ctx),
        }
    }

    fn compare<I: Io, M: StateMachine>(
        &mut self,
        group: ConsensusGroupId,
        hosted: &mut HostedReplica<M>,
        peer: Member,
        theirs: ChecksumAt,
        ctx: &mut ShardContext<I>,
    ) {
        if theirs.index > hosted.applied {
            let waiting = self.waiting.entry(group).or_default();
            waiting.retain(|(other, _)| other.node != peer.node);
            return waiting.push((peer, theirs));
        }
        let is_level = theirs.index == hosted.applied;
        let ours = hosted.machine.log_checksum();
        match *ours {
            Some(ours) if is_level && ours.origin == theirs.checksum.origin => {
                tracing::debug!(target: "branch", "checksums compared");
                let agrees = ours == theirs.checksum;
                if theirs.wants_outcome || !agrees {
                    hosted.send(group, peer, RepairMessage::Compare(Comparison::Outcome { agrees }), ctx);
                }
                self.conclude(group, hosted, peer, agrees, ctx);
            }
            // They cover different entries. All replicas come to use the one that covers the most.
            _ if is_level && ours.is_none_or(|ours| ours.origin > theirs.checksum.origin) => {
                *ours = Some(theirs.checksum);
            }
            _ if theirs.replies > 0 => {
                send_checksum(group, hosted, peer, theirs.wants_outcome, REPLIES.min(theirs.replies) - 1, ctx);
            }
            _ => {}
        }
    }

    fn conclude<I: Io, M: StateMachine>(
        &mut self,
        group: ConsensusGroupId,
        hosted: &mut HostedReplica<M>,
        peer: Member,
        agrees: bool,
        ctx: &mut ShardContext<I>,
    ) {
        if agrees && !hosted.is_disputed {
            return;
        }
        let Dispute { agreeing, differing } = self.disputes.entry(group).or_default();
        if agrees {
            agreeing.insert(peer.replica);
        } else if differing.insert(peer.replica) {
            tracing::error!("in consensus group {group}, node {} has applied other entries than this node", peer.node);
        }
        agreeing.insert(hosted.raft.me().replica);
        let voters = &hosted.raft.membership().voters;
        let count = |side: &BTreeSet<_>| voters.iter().filter(|voter| side.contains(&voter.replica)).count();
        hosted.is_disputed = 2 * count(agreeing) <= voters.len();
        if !hosted.is_disputed {
            self.disputes.remove(&group);
        } else if 2 * count(differing) >= voters.len() {
            ctx.fail(NodeError::Diverged { group, fault: "has applied entries that no majority agrees with" });
        }
    }
}

fn send_checksum<I: Io, M: StateMachine>(
    group: ConsensusGroupId,
    hosted: &mut HostedReplica<M>,
    peer: Member,
    wants_outcome: bool,
    replies: u8,
    ctx: &mut ShardContext<I>,
) {
    // A replica has a checksum only in format 2, so the peer can read this.
    if let Some(checksum) = *hosted.machine.log_checksum() {
        let ours = ChecksumAt { index: hosted.applied, checksum, wants_outcome, replies };
        hosted.send(group, peer, RepairMessage::Compare(Comparison::Checksum(ours)), ctx);
    }
}

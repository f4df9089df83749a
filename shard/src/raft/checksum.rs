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
    pub fn compare_due<I: Io, M: StateMachine>(&mut self, hosted: &mut HostedReplica<M>, ctx: &mut ShardContext<I>) {
        let group = hosted.group;
        if self.next_stop(group).is_some_and(|index| index <= hosted.applied) {
            for (peer, theirs) in self.waiting.remove(&group).unwrap_or_default() {
                self.compare(theirs, &mut Pair { hosted, peer, ctx });
            }
        }
        // Once the replica has applied an entry of the present term, the checksum covers all earlier ones.
        if hosted.comparison_due
            && hosted.raft.term_at(hosted.applied) == Some(hosted.raft.term())
            && let Some(leader) = hosted.raft.leader()
        {
            hosted.comparison_due = false;
            if leader != hosted.raft.me() {
                Pair { hosted, peer: leader, ctx }.send_checksum(false, REPLIES);
            }
        }
    }

    /// Asks the voters that have not answered in a dispute. Call it once a heartbeat.
    pub fn ask_voters<I: Io, M: StateMachine>(&self, hosted: &mut HostedReplica<M>, ctx: &mut ShardContext<I>) {
        let Some(Dispute { agreeing, differing }) = self.disputes.get(&hosted.group) else { return };
        for voter in hosted.raft.membership().voters.clone() {
            if voter != hosted.raft.me() && !agreeing.contains(&voter.replica) && !differing.contains(&voter.replica) {
                Pair { hosted, peer: voter, ctx }.send_checksum(true, REPLIES);
            }
        }
    }

    pub fn handle<I: Io, M: StateMachine>(&mut self, message: Comparison, pair: &mut Pair<I, M>) {
        match message {
            _ if !pair.hosted.raft.membership().contains(pair.peer.replica) => {}
            Comparison::Checksum(theirs) => self.compare(theirs, pair),
            Comparison::Outcome { agrees } => self.conclude(agrees, pair),
        }
    }

    fn compare<I: Io, M: StateMachine>(&mut self, theirs: ChecksumAt, pair: &mut Pair<I, M>) {
        if theirs.index > pair.hosted.applied {
            let waiting = self.waiting.entry(pair.hosted.group).or_default();
            waiting.retain(|(other, _)| other.node != pair.peer.node);
            return waiting.push((pair.peer, theirs));
        }
        let is_level = theirs.index == pair.hosted.applied;
        let ours = pair.hosted.machine.log_checksum();
        match *ours {
            Some(ours) if is_level && ours.origin == theirs.checksum.origin => {
                tracing::debug!(target: "branch", "checksums compared");
                let agrees = ours == theirs.checksum;
                if theirs.wants_outcome || !agrees {
                    pair.send(Comparison::Outcome { agrees });
                }
                self.conclude(agrees, pair);
            }
            // They cover different entries. All replicas come to use the one that covers the most.
            _ if is_level && ours.is_none_or(|ours| ours.origin > theirs.checksum.origin) => {
                *ours = Some(theirs.checksum);
            }
            _ if theirs.replies > 0 => pair.send_checksum(theirs.wants_outcome, REPLIES.min(theirs.replies) - 1),
            _ => {}
        }
    }

    fn conclude<I: Io, M: StateMachine>(&mut self, agrees: bool, pair: &mut Pair<I, M>) {
        if agrees && !pair.hosted.is_disputed {
            return;
        }
        let (group, peer) = (pair.hosted.group, pair.peer);
        let Dispute { agreeing, differing } = self.disputes.entry(group).or_default();
        if agrees {
            agreeing.insert(peer.replica);
        } else if differing.insert(peer.replica) {
            tracing::error!("in consensus group {group}, node {} has applied other entries than this node", peer.node);
        }
        agreeing.insert(pair.hosted.raft.me().replica);
        let voters = &pair.hosted.raft.membership().voters;
        let count = |side: &BTreeSet<_>| voters.iter().filter(|voter| side.contains(&voter.replica)).count();
        pair.hosted.is_disputed = 2 * count(agreeing) <= voters.len();
        if !pair.hosted.is_disputed {
            self.disputes.remove(&group);
        } else if 2 * count(differing) >= voters.len() {
            pair.ctx.fail(NodeError::Diverged { group, fault: "has applied entries that no majority agrees with" });
        }
    }
}

/// A replica, and the peer that it compares its checksum with.
pub(super) struct Pair<'a, I: Io, M> {
    pub hosted: &'a mut HostedReplica<M>,
    pub peer: Member,
    pub ctx: &'a mut ShardContext<I>,
}

impl<I: Io, M: StateMachine> Pair<'_, I, M> {
    fn send_checksum(&mut self, wants_outcome: bool, replies: u8) {
        // A replica has a checksum only in format 2, so the peer can read this.
        if let Some(checksum) = *self.hosted.machine.log_checksum() {
            let ours = ChecksumAt { index: self.hosted.applied, checksum, wants_outcome, replies };
            self.send(Comparison::Checksum(ours));
        }
    }

    fn send(&mut self, message: Comparison) {
        self.hosted.send(self.peer, RepairMessage::Compare(message), self.ctx);
    }
}

//! Limiting how fast moves copy the records that their partitions already had.
//!
//! What is written after a move began is not held back. Otherwise a partition that takes records faster than the limit
//! could never finish its move.

use std::collections::BTreeMap;

use corelog_consensus::Member;
use corelog_protocol::{ConsensusGroupId, Index};

use super::group_queue::GroupQueue;

/// A message is not cut smaller than this, however many moves share the allowance.
const LEAST_BYTES: usize = 16 << 10;

/// A token bucket that all moves of a shard share, refilled at each heartbeat.
#[derive(Default)]
pub(crate) struct MoveThrottle {
    /// Each group's newcomer, and the last entry of its backlog.
    backlogs: BTreeMap<ConsensusGroupId, (Member, Index)>,
    /// What may be sent until the next heartbeat. A large batch leaves a debt.
    allowance: i64,
    granted: i64,
    waiting: GroupQueue,
}

impl MoveThrottle {
    /// Limits what `newcomer` gets of the entries up to `last`, unless it is limited already.
    pub fn begin(&mut self, group: ConsensusGroupId, newcomer: Member, last: Index) {
        if self.backlogs.get(&group).is_none_or(|(known, _)| *known != newcomer) {
            self.backlogs.insert(group, (newcomer, last));
        }
    }

    pub fn end(&mut self, group: ConsensusGroupId) {
        self.backlogs.remove(&group);
    }

    /// Whether some of the last allowance has been used.
    pub fn is_in_use(&self) -> bool {
        self.allowance < self.granted
    }

    /// How many bytes may go to a follower now. With none, the group waits for the next allowance.
    pub(super) fn room(&mut self, group: ConsensusGroupId, to: Member, from: Index) -> usize {
        if !self.covers(group, to, from) {
            return usize::MAX;
        }
        if self.allowance <= 0 {
            self.waiting.push(group);
            return 0;
        }
        (self.allowance as usize / self.backlogs.len()).max(LEAST_BYTES)
    }

    pub(super) fn charge(&mut self, group: ConsensusGroupId, to: Member, entries: &[corelog_store::Entry]) {
        if entries.first().is_some_and(|first| self.covers(group, to, Index(first.index))) {
            self.allowance -= entries.iter().map(|entry| entry.payload.len() as i64).sum::<i64>();
        }
    }

    fn covers(&self, group: ConsensusGroupId, to: Member, from: Index) -> bool {
        self.backlogs.get(&group).is_some_and(|&(newcomer, last)| newcomer == to && from <= last)
    }

    /// Grants the bytes that moves may copy until the next heartbeat, and returns the groups that can go on.
    pub(super) fn grant(&mut self, bytes: u64) -> Vec<ConsensusGroupId> {
        self.granted = i64::try_from(bytes).unwrap_or(i64::MAX).max(1);
        self.allowance = self.allowance.min(0) + self.granted;
        self.waiting.take(if self.allowance > 0 { usize::MAX } else { 0 }).collect()
    }
}

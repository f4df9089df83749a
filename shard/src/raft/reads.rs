//! The reads of a replica's log that wait for the disk, or have failed and wait for a repair.

use std::collections::BTreeMap;
use std::ops::Bound;

use corelog_consensus::Member;
use corelog_protocol::ConsensusGroupId;
use corelog_store::{LogId, ReadId};

use crate::peer::RepairRequest;

/// Why entries are read from the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadPurpose {
    Apply,
    Follower(Member),
    /// A member whose own copy is damaged.
    Repair(Member, RepairRequest),
}

#[derive(Default)]
pub(super) struct LogReads {
    pub pending: BTreeMap<ReadId, (LogId, ReadPurpose)>,
    pub failed: BTreeMap<ConsensusGroupId, Vec<ReadPurpose>>,
    /// The cursor of the retries in `failed`.
    retried: Option<ConsensusGroupId>,
    /// Entries that the disk has brought for a state machine, until their group is processed.
    pub fetched: BTreeMap<ConsensusGroupId, Vec<corelog_store::Entry>>,
}

impl LogReads {
    /// The next groups whose failed reads are to be tried again, round-robin.
    pub fn next_retries(&mut self, most: usize) -> Vec<ConsensusGroupId> {
        let from = self.retried.map_or(Bound::Unbounded, Bound::Excluded);
        let groups: Vec<_> = self.failed.range((from, Bound::Unbounded)).take(most).map(|(group, _)| *group).collect();
        self.retried = groups.get(most - 1).copied();
        groups
    }

    pub fn forget(&mut self, group: ConsensusGroupId) {
        self.fetched.remove(&group);
        self.failed.remove(&group);
    }
}

//! A queue of consensus groups.

use std::collections::{BTreeSet, VecDeque};

use corelog_protocol::ConsensusGroupId;

/// Groups that wait their turn, each at most once.
#[derive(Default)]
pub(super) struct GroupQueue {
    order: VecDeque<ConsensusGroupId>,
    members: BTreeSet<ConsensusGroupId>,
}

impl GroupQueue {
    pub fn push(&mut self, group: ConsensusGroupId) {
        if self.members.insert(group) {
            self.order.push_back(group);
        }
    }

    pub fn take(&mut self, most: usize) -> impl Iterator<Item = ConsensusGroupId> {
        self.order.drain(..self.order.len().min(most)).inspect(|group| _ = self.members.remove(group))
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

//! Making room at the limit of groups.
//!
//! A group's age is counted by a clock in the log, which the leader advances for each hour of its steady time. So no
//! leap of a wall clock makes a group old, and neither does a time in which the cluster was down. The clock starts at
//! the switch to format 2, where all groups count as just used.

use corelog_protocol::ConsumerGroupId;

use super::Group;
use crate::limits::{CONSUMER_GROUPS, EVICTION_HOURS};
use crate::{DeletedGroup, View};

impl View {
    /// Whether a group without members is not yet old enough to be evicted.
    pub(crate) fn has_ageing_groups(&self) -> bool {
        self.groups.unused().next_back().is_some_and(|(hours, _)| hours <= EVICTION_HOURS)
    }

    pub(super) fn has_room_for_a_group(&self) -> bool {
        self.groups.count() < CONSUMER_GROUPS || self.evictable().is_some()
    }

    /// Adds a group under the next id. There must be room for one.
    pub(super) fn insert_new_group(&mut self, group: Group) -> ConsumerGroupId {
        if let Some(id) = self.evictable().filter(|_| self.groups.count() >= CONSUMER_GROUPS) {
            self.remove_group(id, true);
        }
        let id = ConsumerGroupId(self.counters.consumer_group.take());
        self.stream_of(&group.name).consumer_groups += 1;
        self.groups.insert_used(group.with_id(id));
        id
    }

    pub(super) fn remove_group(&mut self, id: ConsumerGroupId, evicted: bool) -> Group {
        let group = self.groups.remove(id);
        self.stream_of(&group.name).consumer_groups -= 1;
        let (topics, evicted) = (group.topics().collect(), evicted.then(|| group.name.clone()));
        self.note_deletion(DeletedGroup { id, topics, evicted });
        group
    }

    fn evictable(&self) -> Option<ConsumerGroupId> {
        self.groups.unused().next().filter(|(hours, _)| *hours > EVICTION_HOURS).map(|(_, id)| id)
    }
}

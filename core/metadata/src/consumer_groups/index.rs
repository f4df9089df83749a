//! The consumer groups, by id, by name and by topic, and eviction at the limit of groups.
//!
//! A group's age is counted by a clock in the log, which the leader advances for each hour of its monotonic time. So
//! neither a jump of a wall clock nor downtime makes a group old. The clock starts at the switch to format 2, where all
//! groups count as just used.

use corelog_protocol::{ConsumerGroupId, QualifiedName, Revision, TopicId};
use rpds::RedBlackTreeSetSync;

use super::edit::Edit;
use super::unread::UnreadTopics;
use super::{ConsumerGroup, GroupSettings};
use crate::counters::Counter;
use crate::journal::{Journal, Unstored};
use crate::limits::{CONSUMER_GROUPS, EVICTION_HOURS};
use crate::streams::{StreamCounts, Streams};
use crate::{Change, Map, Result};

/// A consumer group that is gone.
#[derive(Clone, Debug)]
pub struct DeletedGroup {
    /// Its id.
    pub id: ConsumerGroupId,
    /// The topics in which it may have had offsets at the end.
    pub topics: Vec<TopicId>,
    /// Its name, if it was evicted to make room for another.
    pub evicted: Option<QualifiedName>,
}

/// The consumer groups of the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConsumerGroups {
    by_id: Map<ConsumerGroupId, ConsumerGroup>,
    by_name: Map<QualifiedName, ConsumerGroupId>,
    readers: RedBlackTreeSetSync<(TopicId, ConsumerGroupId)>,
    pub(crate) unread: UnreadTopics,
    /// The groups without members, by their last use.
    unused: RedBlackTreeSetSync<(u32, ConsumerGroupId)>,
    /// By name, since a group need not exist to have settings. None are the defaults.
    pub(super) settings: Map<QualifiedName, GroupSettings>,
    /// The hours that the log has counted.
    pub(crate) clock: u32,
    pub(crate) footprint: usize,
    pub(crate) ids: Counter,
    pub(crate) member_ids: Counter,
    pub(crate) per_stream: StreamCounts,
    /// What the present command has done to members.
    pub(crate) changes: Unstored<Vec<Change>>,
    /// The recent deletions, by [`Self::deleted_count`].
    journal: Unstored<Journal<DeletedGroup>>,
}

impl ConsumerGroups {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &ConsumerGroup> {
        self.by_id.values()
    }

    pub(crate) fn count(&self) -> usize {
        self.by_id.size()
    }

    pub(crate) fn get(&self, id: ConsumerGroupId) -> Option<&ConsumerGroup> {
        self.by_id.get(&id)
    }

    /// A group that an index refers to.
    pub(crate) fn known(&self, id: ConsumerGroupId) -> &ConsumerGroup {
        self.get(id).expect("nothing refers to a deleted group")
    }

    pub(crate) fn names(&self) -> &Map<QualifiedName, ConsumerGroupId> {
        &self.by_name
    }

    pub(crate) fn named(&self, name: &QualifiedName) -> Option<&ConsumerGroup> {
        self.by_name.get(name).map(|id| self.known(*id))
    }

    /// The group with this name, or why there is none.
    pub(crate) fn find(&self, streams: &Streams, name: &QualifiedName) -> Result<&ConsumerGroup> {
        streams.check_group(name)?;
        let Some(group) = self.named(name) else {
            refuse!(ConsumerGroupNotFound, "consumer group `{name}` does not exist; check the name, or create it");
        };
        Ok(group)
    }

    pub(crate) fn known_mut(&mut self, id: ConsumerGroupId) -> &mut ConsumerGroup {
        self.by_id.get_mut(&id).expect("nothing refers to a deleted group")
    }

    pub(super) fn edit(&mut self, id: ConsumerGroupId, now: Revision, work: impl FnOnce(&mut Edit<'_>)) {
        let (clock, group) = (self.clock, self.by_id.get_mut(&id).expect("nothing refers to a deleted group"));
        let (before, had_members) = (group.footprint(), group.has_members());
        Edit::run(group, now, &mut self.changes.0, work);
        let (after, has_members, last_used) = (group.footprint(), group.has_members(), group.last_used);
        if had_members != has_members {
            group.last_used = clock;
            self.unused.remove_mut(&(last_used, id));
            if !has_members {
                self.unused.insert_mut((clock, id));
            }
        }
        self.footprint = self.footprint - before + after;
    }

    /// The groups without members, the longest unused first, each with the hours that the clock has counted since.
    pub(super) fn unused(&self) -> impl DoubleEndedIterator<Item = (u32, ConsumerGroupId)> {
        self.unused.iter().map(|(last_used, id)| (self.clock - last_used, *id))
    }

    pub(super) fn insert_used(&mut self, mut group: ConsumerGroup) {
        group.last_used = self.clock;
        self.insert(group);
    }

    /// How many groups with members read the topic.
    pub(crate) fn active_readers(&self, topic: TopicId) -> usize {
        self.all_readers(topic).into_iter().filter(|id| !self.known(*id).members.is_empty()).count()
    }

    pub(super) fn all_readers(&self, topic: TopicId) -> Vec<ConsumerGroupId> {
        self.readers(topic, ConsumerGroupId(0)).collect()
    }

    /// The consumer groups that read a topic, by id, from `first` on.
    pub(super) fn readers(&self, topic: TopicId, first: ConsumerGroupId) -> impl Iterator<Item = ConsumerGroupId> {
        self.readers.range((topic, first)..=(topic, ConsumerGroupId(u64::MAX))).map(|(_, group)| *group)
    }

    pub(super) fn insert(&mut self, group: ConsumerGroup) {
        group.topics().for_each(|topic| self.readers.insert_mut((topic, group.id)));
        if !group.has_members() {
            self.unused.insert_mut((group.last_used, group.id));
        }
        self.footprint += group.footprint();
        self.by_name.insert_mut(group.name.clone(), group.id);
        self.by_id.insert_mut(group.id, group);
    }

    pub(super) fn remove(&mut self, id: ConsumerGroupId) -> ConsumerGroup {
        let group = self.known(id).clone();
        self.unread.watch(&group);
        for topic in group.topics() {
            self.readers.remove_mut(&(topic, id));
        }
        self.unused.remove_mut(&(group.last_used, id));
        self.footprint -= group.footprint();
        self.by_name.remove_mut(&group.name);
        self.by_id.remove_mut(&id);
        group
    }

    pub(crate) fn resize_topic(&mut self, topic: TopicId, partitions: u32, now: Revision) {
        for id in self.all_readers(topic) {
            self.edit(id, now, |edit| {
                edit.resize(topic, partitions);
                edit.rebalance();
            });
        }
    }

    pub(crate) fn drop_topic(&mut self, topic: TopicId, now: Revision) {
        self.unread.drop_topic(topic);
        for id in self.all_readers(topic) {
            self.readers.remove_mut(&(topic, id));
            self.edit(id, now, |edit| {
                edit.drop_topic(topic);
                edit.unpin();
                edit.rebalance();
            });
        }
    }

    /// Whether a group without members is not yet old enough to be evicted.
    pub(crate) fn has_ageing(&self) -> bool {
        self.unused().next_back().is_some_and(|(hours, _)| hours <= EVICTION_HOURS)
    }

    pub(super) fn has_room_for_one(&self) -> bool {
        self.count() < CONSUMER_GROUPS || self.evictable().is_some()
    }

    /// Adds a group under the next id. There must be room for one.
    pub(super) fn insert_new(&mut self, group: ConsumerGroup) -> ConsumerGroupId {
        if let Some(id) = self.evictable().filter(|_| self.count() >= CONSUMER_GROUPS) {
            self.delete_by_id(id, true);
        }
        let id = ConsumerGroupId(self.ids.take());
        self.per_stream.add(&group.name.stream, 1);
        self.insert_used(ConsumerGroup { id, ..group });
        id
    }

    pub(super) fn delete_by_id(&mut self, id: ConsumerGroupId, evicted: bool) -> ConsumerGroup {
        let group = self.remove(id);
        self.per_stream.add(&group.name.stream, -1);
        let topics = group.topics().chain(self.unread.drop_group(id)).collect();
        let evicted = evicted.then(|| group.name.clone());
        self.journal.0.push(self.deleted_count(), DeletedGroup { id, topics, evicted });
        group
    }

    fn evictable(&self) -> Option<ConsumerGroupId> {
        self.unused().next().filter(|(hours, _)| *hours > EVICTION_HOURS).map(|(_, id)| id)
    }

    /// The groups that were deleted after [`Self::deleted_count`] was `count`, unless that is too long ago.
    pub fn deleted_since(&self, count: u64) -> Option<impl Iterator<Item = &DeletedGroup>> {
        self.journal.0.since(count)
    }

    pub(crate) fn reset_journal(&mut self) {
        self.journal.0 = Journal::after(self.deleted_count());
    }
}

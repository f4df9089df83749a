//! The consumer groups, by id, by name and by topic.

use corelog_protocol::{ConsumerGroupId, QualifiedName, Revision, TopicId};
use rpds::RedBlackTreeSetSync;

use super::Group;
use super::edit::Edit;
use crate::{Change, Map};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Groups {
    by_id: Map<ConsumerGroupId, Group>,
    by_name: Map<QualifiedName, ConsumerGroupId>,
    readers: RedBlackTreeSetSync<(TopicId, ConsumerGroupId)>,
    /// The groups without members, by their last use.
    unused: RedBlackTreeSetSync<(u32, ConsumerGroupId)>,
    /// The hours that the log has counted.
    pub clock: u32,
    pub footprint: usize,
}

impl Groups {
    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.by_id.values()
    }

    pub fn count(&self) -> usize {
        self.by_id.size()
    }

    pub fn get(&self, id: ConsumerGroupId) -> Option<&Group> {
        self.by_id.get(&id)
    }

    /// A group that an index refers to.
    pub fn known(&self, id: ConsumerGroupId) -> &Group {
        self.get(id).expect("nothing refers to a deleted group")
    }

    pub fn names(&self) -> &Map<QualifiedName, ConsumerGroupId> {
        &self.by_name
    }

    pub fn named(&self, name: &QualifiedName) -> Option<&Group> {
        self.by_name.get(name).map(|id| self.known(*id))
    }

    pub fn known_mut(&mut self, id: ConsumerGroupId) -> &mut Group {
        self.by_id.get_mut(&id).expect("nothing refers to a deleted group")
    }

    pub(super) fn edit(
        &mut self,
        id: ConsumerGroupId,
        now: Revision,
        changes: &mut Vec<Change>,
        work: impl FnOnce(&mut Edit<'_>),
    ) {
        let (clock, group) = (self.clock, self.known_mut(id));
        let (before, had_members) = (group.footprint(), group.has_members());
        Edit::run(group, now, changes, work);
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

    pub(super) fn insert_used(&mut self, mut group: Group) {
        group.last_used = self.clock;
        self.insert(group);
    }

    /// How many groups have seats for the topic's partitions.
    pub fn active_readers(&self, topic: TopicId) -> usize {
        self.readers(topic).into_iter().filter(|id| !self.known(*id).members.is_empty()).count()
    }

    pub(super) fn readers(&self, topic: TopicId) -> Vec<ConsumerGroupId> {
        self.readers_from(topic, ConsumerGroupId(0)).collect()
    }

    pub(super) fn readers_from(&self, topic: TopicId, first: ConsumerGroupId) -> impl Iterator<Item = ConsumerGroupId> {
        self.readers.range((topic, first)..=(topic, ConsumerGroupId(u64::MAX))).map(|(_, group)| *group)
    }

    pub(super) fn insert(&mut self, group: Group) {
        group.topics().for_each(|topic| self.readers.insert_mut((topic, group.id)));
        if !group.has_members() {
            self.unused.insert_mut((group.last_used, group.id));
        }
        self.footprint += group.footprint();
        self.by_name.insert_mut(group.name.clone(), group.id);
        self.by_id.insert_mut(group.id, group);
    }

    pub(super) fn remove(&mut self, id: ConsumerGroupId) -> Group {
        let group = self.known(id).clone();
        for topic in group.topics() {
            self.readers.remove_mut(&(topic, id));
        }
        self.unused.remove_mut(&(group.last_used, id));
        self.footprint -= group.footprint();
        self.by_name.remove_mut(&group.name);
        self.by_id.remove_mut(&id);
        group
    }

    pub fn resize_topic(&mut self, topic: TopicId, partitions: u32, now: Revision, changes: &mut Vec<Change>) {
        for id in self.readers(topic) {
            self.edit(id, now, changes, |edit| {
                edit.resize(topic, partitions);
                edit.rebalance();
            });
        }
    }

    pub fn drop_topic(&mut self, topic: TopicId, now: Revision, changes: &mut Vec<Change>) {
        for id in self.readers(topic) {
            self.readers.remove_mut(&(topic, id));
            self.edit(id, now, changes, |edit| {
                edit.drop_topic(topic);
                edit.unpin();
                edit.rebalance();
            });
        }
    }
}

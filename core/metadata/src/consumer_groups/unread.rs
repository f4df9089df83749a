//! The topics in which a consumer group may have offsets, although they are not among its own topics.
//!
//! A topic becomes unread when it leaves a group, or when a member commits it without reading it. It stays so until its
//! offsets are deleted or the group takes it on again. Meanwhile one epoch holds all its partitions. That epoch is a
//! revision, so it is above the topic's earlier grants and below its later ones.

use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{ConsumerGroupId, Epoch, Revision, TopicId};
use rpds::RedBlackTreeSetSync;

use super::{ConsumerGroup, ConsumerGroups, Context};
use crate::counters::topic_id;
use crate::journal::Unstored;
use crate::limits::{UNREAD_TOPICS, UNREAD_TOPICS_PER_GROUP};
use crate::snapshot::{Soundness, require};
use crate::{Map, Result, View};

/// Each group's id, and for each of its topics the low half of the id, the epoch and whether it is being deleted.
pub(crate) type UnreadImage = Vec<(u64, Vec<(u64, u64, bool)>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct UnreadTopic {
    pub epoch: Epoch,
    /// Whether all its offsets are being deleted. A commit then needs a new epoch, which keeps the topic listed.
    pub deleting: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct UnreadTopics {
    by_group: Map<ConsumerGroupId, Map<TopicId, UnreadTopic>>,
    by_topic: RedBlackTreeSetSync<(TopicId, ConsumerGroupId)>,
    /// The groups whose topics the present command may have changed, with those that they had.
    changing: Unstored<Vec<(ConsumerGroupId, Vec<TopicId>)>>,
}

impl UnreadTopic {
    pub fn since(now: Revision) -> Self {
        Self { epoch: Epoch(now.0), deleting: false }
    }
}

impl UnreadTopics {
    pub(super) fn get(&self, group: ConsumerGroupId, topic: TopicId) -> Option<UnreadTopic> {
        self.by_group.get(&group)?.get(&topic).copied()
    }

    pub(super) fn topics(&self, group: ConsumerGroupId) -> impl Iterator<Item = TopicId> {
        self.by_group.get(&group).into_iter().flat_map(|topics| topics.keys().copied())
    }

    /// By id, from `first` on.
    fn groups(&self, topic: TopicId, first: ConsumerGroupId) -> impl Iterator<Item = ConsumerGroupId> {
        self.by_topic.range((topic, first)..=(topic, ConsumerGroupId(u64::MAX))).map(|(_, group)| *group)
    }

    /// Refuses these topics, each named once, if they would pass a limit.
    pub(super) fn check_room(&self, group: ConsumerGroupId, topics: &[TopicId]) -> Result<()> {
        let added = topics.iter().filter(|topic| self.get(group, **topic).is_none()).count();
        let own = self.by_group.get(&group).map_or(0, |topics| topics.size());
        if own + added > UNREAD_TOPICS_PER_GROUP || self.by_topic.size() + added > UNREAD_TOPICS {
            refuse!(
                LimitExceeded,
                "a consumer group may have offsets in {UNREAD_TOPICS_PER_GROUP} topics that it does not read, and all \
                 groups in {UNREAD_TOPICS}; delete some of those offsets"
            );
        }
        Ok(())
    }

    pub(super) fn put(&mut self, group: ConsumerGroupId, topic: TopicId, state: UnreadTopic) {
        let topics = self.by_group.get(&group).cloned().unwrap_or_default();
        self.by_group.insert_mut(group, topics.insert(topic, state));
        self.by_topic.insert_mut((topic, group));
    }

    pub(super) fn remove(&mut self, group: ConsumerGroupId, topic: TopicId) {
        let Some(topics) = self.by_group.get_mut(&group) else { return };
        topics.remove_mut(&topic);
        if topics.is_empty() {
            self.by_group.remove_mut(&group);
        }
        self.by_topic.remove_mut(&(topic, group));
    }

    /// Returns the topics that it had.
    pub(super) fn drop_group(&mut self, group: ConsumerGroupId) -> Vec<TopicId> {
        let topics: Vec<_> = self.topics(group).collect();
        topics.iter().for_each(|topic| self.remove(group, *topic));
        topics
    }

    pub(super) fn drop_topic(&mut self, topic: TopicId) {
        let groups: Vec<_> = self.groups(topic, ConsumerGroupId(0)).collect();
        groups.into_iter().for_each(|group| self.remove(group, topic));
    }

    /// Call it before a group's topics change, and [`settle`] at the end of the command.
    pub(super) fn watch(&mut self, group: &ConsumerGroup) {
        self.changing.0.push((group.id, group.topics().collect()));
    }

    /// Gives every topic a new epoch, since entries that were lost may have raised the fences.
    pub fn renew(&mut self, now: Revision) {
        self.by_topic.clone().iter().for_each(|(topic, group)| self.put(*group, *topic, UnreadTopic::since(now)));
    }

    pub fn image(&self) -> UnreadImage {
        let topic = |(id, state): (&TopicId, &UnreadTopic)| (id.0 as u64, state.epoch.0, state.deleting);
        self.by_group.iter().map(|(group, topics)| (group.0, topics.iter().map(topic).collect())).collect()
    }
}

impl ConsumerGroups {
    /// The groups that may have offsets in a topic, by id, from `first` on. Each comes with whether it reads the topic.
    pub fn offset_holders(
        &self,
        topic: TopicId,
        first: ConsumerGroupId,
    ) -> impl Iterator<Item = (ConsumerGroupId, bool)> {
        let mut readers = self.readers(topic, first).peekable();
        let mut others = self.unread.groups(topic, first).peekable();
        std::iter::from_fn(move || {
            let reader = readers.next_if(|reader| others.peek().is_none_or(|other| reader < other));
            reader.map(|id| (id, true)).or_else(|| others.next().map(|id| (id, false)))
        })
    }
}

/// Lists the topics that a command has taken from groups, and unlists those that it has given them.
///
/// A leave cannot be refused. So at the limit a topic goes unlisted, and its offsets can be read only by its name.
pub(crate) fn settle((groups, ctx): (&mut ConsumerGroups, Context)) {
    for (id, before) in std::mem::take(&mut groups.unread.changing.0) {
        let Some(group) = groups.get(id).filter(|_| ctx.format >= FORMAT_2) else { continue };
        let has_left = |topic: &TopicId| !group.topics.contains_key(topic) && ctx.topics.get(*topic).is_some();
        let left: Vec<_> = before.into_iter().filter(has_left).collect();
        let taken: Vec<_> = group.topics().filter(|topic| groups.unread.get(id, *topic).is_some()).collect();
        let unread = &mut groups.unread;
        taken.into_iter().for_each(|topic| unread.remove(id, topic));
        for topic in left {
            if unread.get(id, topic).is_none() && unread.check_room(id, &[topic]).is_ok() {
                unread.put(id, topic, UnreadTopic::since(ctx.revision));
            }
        }
    }
}

/// Adds what [`UnreadTopics::image`] gave to a view whose topics and groups have been restored.
pub(crate) fn restore(view: &mut View, image: UnreadImage) -> Soundness {
    for (group, topics) in image {
        let (group, groups) = (ConsumerGroupId(group), &mut view.consumer_groups);
        for (number, epoch, deleting) in topics {
            let topic = topic_id(view.cluster, number);
            let is_sound = groups.get(group).is_some_and(|group| !group.topics.contains_key(&topic))
                && view.topics.get(topic).is_some()
                && epoch <= view.revision.0
                && groups.unread.check_room(group, &[topic]).is_ok();
            require(is_sound, "a group's unread topic is wrong")?;
            groups.unread.put(group, topic, UnreadTopic { epoch: Epoch(epoch), deleting });
        }
    }
    Ok(())
}

//! How a group takes on the topics that Kafka's clients assign or commit. They name none in advance.

use std::collections::BTreeSet;

use corelog_protocol::{ConsumerGroupId, QualifiedName, TopicId};

use super::Group;
use super::operations::check_partition_total;
use crate::limits::{PARTITIONS_PER_GROUP, TOPICS_PER_GROUP};
use crate::{Result, View};

/// The id of a group that is yet to be stored.
pub(super) const UNSTORED: ConsumerGroupId = ConsumerGroupId(0);

impl View {
    /// A copy of the group, or a new one, that also has those of these topics that exist.
    ///
    /// Where they would not fit, it sheds all others. Their offsets stay in their partitions.
    pub(super) fn group_with_topics(
        &self,
        name: &QualifiedName,
        topics: impl Iterator<Item = TopicId>,
    ) -> Result<Group> {
        let mut group = match self.groups.named(name) {
            Some(group) => group.clone(),
            None => self.check_group_name_is_free(name).map(|()| Group::new(UNSTORED, name.clone(), &[]))?,
        };
        let wanted: BTreeSet<_> = topics.filter(|topic| self.topic(*topic).is_some()).collect();
        for topic in &wanted {
            group.seats.entry(*topic).or_default();
        }
        if group.seats.len() > TOPICS_PER_GROUP || self.partitions_of(group.topics()) > PARTITIONS_PER_GROUP {
            group.seats.retain(|topic, _| wanted.contains(topic));
        }
        if group.seats.len() > TOPICS_PER_GROUP {
            refuse!(
                LimitExceeded,
                "consumer group `{name}` would read over {TOPICS_PER_GROUP} topics; use more groups"
            );
        }
        check_partition_total(name, self.partitions_of(group.topics()))?;
        Ok(group)
    }

    /// The same while its generation lasts, so it sheds only topics that nobody is assigned.
    pub(super) fn group_with_more_topics(&self, name: &QualifiedName, topics: &[TopicId]) -> Result<Group> {
        let members = self.generation(name).into_iter().flat_map(|generation| &generation.record.members);
        let assigned = members.flat_map(|member| &member.partitions).map(|(topic, _)| *topic);
        self.group_with_topics(name, assigned.chain(topics.iter().copied()))
    }

    /// Puts a copy from [`View::group_with_topics`] in the place of its original, if there is room.
    pub(super) fn store_group(&mut self, group: Group) -> Result<ConsumerGroupId> {
        let before = self.groups.get(group.id).map_or(0, Group::footprint);
        self.check_room(group.footprint().saturating_sub(before))?;
        if group.id == UNSTORED {
            return Ok(self.insert_new_group(group));
        }
        let id = self.groups.remove(group.id).id;
        self.groups.insert_used(group);
        Ok(id)
    }
}

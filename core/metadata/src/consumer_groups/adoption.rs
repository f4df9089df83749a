//! Adding to a group the topics that Kafka's clients assign or commit, since those clients declare none in advance.

use std::collections::BTreeSet;

use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{ConsumerGroupId, QualifiedName, TopicId};

use super::{ConsumerGroup, ConsumerGroups, Context, size};
use crate::{Result, footprint};

/// The id of a group that is yet to be stored.
pub(super) const UNSTORED: ConsumerGroupId = ConsumerGroupId(0);

/// A copy of the group, or a new one, that also has those of these topics that exist.
///
/// If that would pass a limit, the group drops its other topics. Their offsets stay in their partitions.
pub(super) fn with_topics(
    groups: &ConsumerGroups,
    ctx: Context,
    name: &QualifiedName,
    topics: impl Iterator<Item = TopicId>,
) -> Result<ConsumerGroup> {
    let new = || {
        let mut group = ConsumerGroup::new(UNSTORED, name.clone(), &[]);
        // Kafka shows a group that has only commits as a classic one of no kind.
        group.former.kind = (ctx.format >= FORMAT_2).then(String::new);
        groups.check_name_is_free(ctx, name).map(|()| group)
    };
    let mut group = groups.named(name).cloned().map_or_else(new, Ok)?;
    let wanted: BTreeSet<_> = topics.filter(|topic| ctx.topics.get(*topic).is_some()).collect();
    for topic in &wanted {
        group.topics.entry(*topic).or_default();
    }
    if size::check_topics(ctx, name, group.topics()).is_err() {
        group.topics.retain(|topic, _| wanted.contains(topic));
        size::check_topics(ctx, name, group.topics())?;
    }
    Ok(group)
}

/// Like [`with_topics`], but keeps the topics that the present generation has assigned.
pub(super) fn with_more_topics(
    groups: &ConsumerGroups,
    ctx: Context,
    name: &QualifiedName,
    topics: &[TopicId],
) -> Result<ConsumerGroup> {
    let members = groups.generation(name).into_iter().flat_map(|generation| &generation.record.members);
    let assigned = members.flat_map(|member| &member.partitions).map(|(topic, _)| *topic);
    with_topics(groups, ctx, name, assigned.chain(topics.iter().copied()))
}

/// Puts a copy from [`with_topics`] in the place of its original, if there is room.
pub(super) fn store(groups: &mut ConsumerGroups, ctx: Context, group: ConsumerGroup) -> Result<ConsumerGroupId> {
    let before = groups.get(group.id).map_or(0, ConsumerGroup::footprint);
    footprint::check_room(ctx.topics, groups, group.footprint().saturating_sub(before))?;
    if group.id == UNSTORED {
        return Ok(groups.insert_new(group));
    }
    let id = groups.remove(group.id).id;
    groups.insert_used(group);
    Ok(id)
}

//! The metadata's part in deleting a consumer group's offsets of one topic. The caller deletes them at the partitions.

use corelog_protocol::messages::{BeginOffsetDeletion, Done, FinishOffsetDeletion, ResetGranted};
use corelog_protocol::{ConsumerGroupId, Epoch, TopicId};

use super::unread::UnreadTopic;
use super::{ConsumerGroup, ConsumerGroups, Context, layouts};
use crate::{Result, Topic};

/// Returns the group and the topic.
pub(crate) fn check(
    groups: &ConsumerGroups,
    ctx: Context,
    request: &BeginOffsetDeletion,
) -> Result<(ConsumerGroupId, TopicId)> {
    let (group, name) = (groups.find(ctx.streams, &request.name)?, &request.name);
    if group.classic.as_ref().is_some_and(|generation| generation.record.kind != layouts::CONSUMER) {
        refuse!(NotEmpty, "the members of group `{name}` do not say what they read; stop them first");
    }
    let topic = ctx.topics.find(ctx.streams, &request.topic)?;
    if is_subscribed(group, topic) {
        refuse!(TopicSubscribed, "a member of consumer group `{name}` reads topic `{}`; stop it first", topic.name);
    }
    groups.unread.check_room(group.id, &[topic.id])?;
    Ok((group.id, topic.id))
}

pub(crate) fn begin(groups: &mut ConsumerGroups, ctx: Context, request: &BeginOffsetDeletion) -> Result<ResetGranted> {
    let ((id, topic), epoch) = (check(groups, ctx, request)?, Epoch(ctx.revision.0));
    let group = groups.known(id);
    if group.topics.contains_key(&topic) && !group.members.is_empty() {
        // Its last reader has gone, and no heartbeat has had the group drop it yet.
        groups.edit_subscriptions(ctx, id, |_| ());
    }
    let mut group = groups.remove(id);
    if request.whole {
        group.topics.remove(&topic);
    }
    // The group's own epoch must not stay below the fences, also for when it takes the topic on again.
    if group.members.is_empty() {
        group.reset = Some(epoch);
    }
    if !group.topics.contains_key(&topic) {
        groups.unread.put(id, topic, UnreadTopic { epoch, deleting: request.whole });
    }
    groups.insert_used(group);
    Ok(ResetGranted { group: id, epoch })
}

pub(crate) fn finish(groups: &mut ConsumerGroups, ctx: Context, request: &FinishOffsetDeletion) -> Result<Done> {
    let (group, topic) =
        (groups.find(ctx.streams, &request.name)?.id, ctx.topics.find(ctx.streams, &request.topic)?.id);
    if groups.unread.get(group, topic) == Some(UnreadTopic { epoch: request.epoch, deleting: true }) {
        groups.unread.remove(group, topic);
    }
    Ok(Done {})
}

/// A classic member whose subscription does not parse may read anything.
fn is_subscribed(group: &ConsumerGroup, topic: &Topic) -> bool {
    let names_it = |metadata: &[u8]| {
        let subscription = layouts::subscription(metadata);
        topic.name.stream == group.name.stream && subscription.is_none_or(|it| it.contains(topic.name.name.as_str()))
    };
    let mut classic = group.classic.iter().flat_map(|generation| &generation.record.members);
    classic.any(|member| names_it(&member.metadata) || member.partitions.iter().any(|(id, _)| *id == topic.id))
        || (group.topics.contains_key(&topic.id) && group.members().any(|member| member.uses(topic.id)))
}

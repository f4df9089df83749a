//! How many replicas a topic's partitions are to have.

use corelog_protocol::TopicId;
use corelog_protocol::messages::{Done, SetReplicas};

use super::operations::no_room;
use super::{Context, Topic, Topics};
use crate::{Result, footprint};

pub(crate) const DEFAULT_REPLICAS: usize = 3;

pub(crate) fn check_replicas(topics: &Topics, ctx: Context, request: &SetReplicas) -> Result<TopicId> {
    let topic = topics.find(ctx.streams, &request.name)?;
    topic.settings.check_replicas(request.replicas)?;
    if !(1..=topic.replicas).contains(&request.replicas) {
        ctx.nodes.check_replica_count(request.replicas)?;
        check_room_to_widen(topics, ctx, topic, request.replicas)?;
    }
    Ok(topic.id)
}

pub(crate) fn set_replicas(topics: &mut Topics, ctx: Context, request: &SetReplicas) -> Result<Done> {
    let id = check_replicas(topics, ctx, request)?;
    set_count(topics, ctx, id, request.replicas, false);
    topics.update(id, ctx.revision, |topic| {
        for partition in &mut topic.partitions {
            partition.pin.take_if(|pin| pin.nodes.len() != usize::from(request.replicas));
        }
    });
    Ok(Done {})
}

/// Call it whenever more nodes may take replicas. The number never falls by itself.
pub(crate) fn grow_default_replicas(topics: &mut Topics, ctx: Context) {
    let replicas = ctx.nodes.default_replicas();
    for id in topics.short_of(replicas) {
        if check_room_to_widen(topics, ctx, topics.known(id), replicas).is_ok() {
            set_count(topics, ctx, id, replicas, true);
        }
    }
}

fn check_room_to_widen(topics: &Topics, ctx: Context, topic: &Topic, replicas: u8) -> Result<()> {
    let room: u64 = ctx.nodes.active().map(|node| topics.loads().0[&node].room()).sum();
    if room < topic.partitions.len() as u64 * u64::from(replicas - topic.replicas) {
        return Err(no_room());
    }
    let each = footprint::partition(replicas).saturating_sub(footprint::partition(topic.widest));
    footprint::check_room(topics, ctx.consumer_groups, topic.partitions.len() * each)
}

fn set_count(topics: &mut Topics, ctx: Context, id: TopicId, replicas: u8, by_default: bool) {
    topics.update(id, ctx.revision, |topic| {
        (topic.replicas, topic.by_default, topic.widest) = (replicas, by_default, topic.widest.max(replicas));
        topic.changed = ctx.revision;
    });
}

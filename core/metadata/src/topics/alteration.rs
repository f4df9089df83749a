//! Changing a topic's settings.

use corelog_protocol::TopicId;
use corelog_protocol::messages::{AlterTopic, Done, SetRetention};

use super::{Context, DEFAULT_REPLICAS, Settings, Topics};
use crate::{Result, footprint};

/// A topic and its new settings.
pub(crate) type Alteration = (TopicId, Settings);

pub(crate) fn of_settings(topics: &Topics, ctx: Context, request: &AlterTopic) -> Result<Alteration> {
    let topic = topics.find(ctx.streams, &request.name)?;
    let settings = topic.settings.changed(request.replace, &request.changes)?;
    check_promises(&settings, topic.replicas, topic.by_default)?;
    let mut pins = topic.partitions.iter().filter_map(|partition| partition.pin.as_ref());
    pins.try_for_each(|pin| settings.check_replicas(pin.nodes.len() as u8))?;
    let growth = footprint::settings(&settings).saturating_sub(footprint::settings(&topic.settings));
    footprint::check_room(topics, ctx.consumer_groups, growth).map(|()| (topic.id, settings))
}

pub(crate) fn of_retention(topics: &Topics, ctx: Context, request: &SetRetention) -> Result<Alteration> {
    let topic = topics.find(ctx.streams, &request.name)?;
    Ok((topic.id, topic.settings.with_retention(request.age, request.bytes)?))
}

pub(crate) fn apply(topics: &mut Topics, ctx: Context, (id, settings): Alteration) -> Done {
    topics.update(id, ctx.revision, |topic| topic.settings = settings);
    Done {}
}

/// A topic with the default number of replicas must keep its promises also once nodes have joined.
pub(super) fn check_promises(settings: &Settings, replicas: u8, by_default: bool) -> Result<()> {
    settings.check_replicas(if by_default { replicas.max(DEFAULT_REPLICAS as u8) } else { replicas })
}

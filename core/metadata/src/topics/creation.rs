//! Planning new topics and partitions. The checks alone cost what the request names, however many partitions it asks for.

use corelog_protocol::messages::{
    AddPartitions, AddPartitionsWithAssignments, CreateTopic, CreateTopicWithAssignments, DeclareTopic,
    DeclareTopicWithAssignments,
};
use corelog_protocol::{NodeId, QualifiedName};

use super::alteration::check_promises;
use super::operations::no_room;
use super::placement::{self, Wanted};
use super::{Context, Settings, Topics};
use crate::counters::topic_id;
use crate::{Result, footprint};

/// Returns the topic's replicas and its settings.
pub(crate) fn check_topic(topics: &Topics, ctx: Context, request: &DeclareTopic) -> Result<(u8, Settings)> {
    let DeclareTopic { topic: CreateTopic { name, partitions, replicas, retention, .. }, settings, nodes } = request;
    let settings = Settings::new(*retention, settings)?;
    let listed = nodes.first().map(|first| u8::try_from(first.len()).unwrap_or(u8::MAX));
    let chosen = replicas.or(listed);
    let wanted = Wanted { count: *partitions, replicas: chosen.unwrap_or(ctx.nodes.default_replicas()), nodes };
    if listed.is_some() {
        check_nodes(ctx, wanted)?;
    }
    ctx.nodes.check_replica_count(wanted.replicas)?;
    check_new(topics, ctx, name, *partitions as usize, (wanted.replicas, chosen.is_none()), &settings)?;
    if placement::has_room(topics, ctx.nodes, wanted) { Ok((wanted.replicas, settings)) } else { Err(no_room()) }
}

/// What is checked again when the topic is created. `by_default` is as in [`Topic`](super::Topic).
pub(super) fn check_new(
    topics: &Topics,
    ctx: Context,
    name: &QualifiedName,
    partitions: usize,
    (replicas, by_default): (u8, bool),
    settings: &Settings,
) -> Result<()> {
    topics.check_new(ctx, name, partitions, replicas)?;
    check_promises(settings, replicas, by_default)?;
    let bytes = footprint::topic(name, partitions, replicas) + footprint::settings(settings);
    footprint::check_room(topics, ctx.consumer_groups, bytes)
}

pub(crate) fn plan_topic(topics: &Topics, ctx: Context, request: DeclareTopic) -> Result<DeclareTopicWithAssignments> {
    let (replicas, settings) = check_topic(topics, ctx, &request)?;
    let DeclareTopic { topic: CreateTopic { write, name, partitions, replicas: chosen, .. }, nodes, .. } = request;
    let wanted = Wanted { count: partitions, replicas, nodes: &nodes };
    let partitions = placement::place(topics, ctx.nodes, &[], wanted).ok_or_else(no_room)?;
    let id = topic_id(ctx.cluster, topics.counters.topic.given() + 1);
    let (by_default, retention) = (chosen.is_none() && nodes.is_empty(), settings.limits);
    let topic = CreateTopicWithAssignments { write, name, id, replicas, by_default, retention, partitions };
    Ok(DeclareTopicWithAssignments { topic, settings: settings.others.pairs(), by_hand: !nodes.is_empty() })
}

/// `nodes` are those of each new partition, unless the cluster is to choose them.
pub(crate) fn check_growth<'a>(
    topics: &Topics,
    ctx: Context,
    request: &AddPartitions,
    nodes: Option<&'a [Vec<NodeId>]>,
) -> Result<Wanted<'a>> {
    let topic = topics.find(ctx.streams, &request.name)?;
    topics.check_growth(ctx, topic, request.total as usize)?;
    let count = request.total - topic.partitions.len() as u32;
    let wanted = Wanted { count, replicas: topic.replicas, nodes: nodes.unwrap_or_default() };
    if nodes.is_some() {
        check_nodes(ctx, wanted)?;
    }
    if placement::has_room(topics, ctx.nodes, wanted) { Ok(wanted) } else { Err(no_room()) }
}

pub(crate) fn plan_growth(
    topics: &Topics,
    ctx: Context,
    request: &AddPartitions,
    nodes: Option<&[Vec<NodeId>]>,
) -> Result<AddPartitionsWithAssignments> {
    let (wanted, topic) = (check_growth(topics, ctx, request, nodes)?, topics.find(ctx.streams, &request.name)?);
    let partitions = placement::place(topics, ctx.nodes, &topic.partitions, wanted).ok_or_else(no_room)?;
    let first = topic.partitions.len() as u32;
    Ok(AddPartitionsWithAssignments { write: request.write, topic: topic.id, first, partitions })
}

fn check_nodes(ctx: Context, Wanted { count, replicas, nodes }: Wanted) -> Result<()> {
    if nodes.len() != count as usize {
        refuse!(InvalidAssignment, "{count} partitions are new, but {} have nodes; name those of each", nodes.len());
    }
    for listed in nodes {
        if listed.is_empty() || listed.len() != usize::from(replicas) {
            let (has, wanted) = (listed.len(), replicas.max(1));
            refuse!(InvalidAssignment, "a partition has {has} nodes; name {wanted} for each, one for each replica");
        }
        for (position, node) in listed.iter().enumerate() {
            if !ctx.nodes.is_active(*node) {
                refuse!(InvalidAssignment, "node {node} is not an active node of the cluster; name one that is");
            }
            if listed[..position].contains(node) {
                refuse!(InvalidAssignment, "a partition has node {node} twice; name another node for each replica");
            }
        }
    }
    Ok(())
}

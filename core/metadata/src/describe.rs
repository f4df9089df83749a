//! Listings and descriptions.

use std::ops::Bound;

use corelog_protocol::messages::{
    ClusterDescription, ConsumerGroupDescription, ConsumerGroupSummary, DescribeTopic, Listing, MemberDescription,
    NodeDescription, Ownership, SettingDescription, SettingsDescription, StreamSummary, TopicDescription, TopicSummary,
};
use corelog_protocol::{NodeId, QualifiedName, UserId};

use crate::access::visibility::{hide_partitions, hide_topics, visible_names, visible_streams};
use crate::consumer_groups::ConsumerGroup;
use crate::limits::NAMES_PER_PAGE;
use crate::settings::{Definition, TOPIC_SETTINGS};
use crate::{Map, Member, Node, Partition, Resource, Result, Settings, Topic, View};

pub(crate) fn describe_cluster(view: &View, metadata_leader: NodeId) -> ClusterDescription {
    let (partitions, moving) = (view.topics.partition_count(), view.topics.move_count() as u64);
    ClusterDescription { metadata_leader, nodes: describe_nodes(view), partitions, moving }
}

/// A stream's counts include only the topics and consumer groups that the user sees.
pub(crate) fn list_streams(view: &View, user: UserId, after: Option<String>) -> Listing<StreamSummary> {
    let View { access, streams, topics, consumer_groups: groups, .. } = view;
    let summaries = visible_streams(access, streams, user, after).map(|(name, id)| {
        let (topics, consumer_groups) = if access.sees_all_in(user, name) {
            (topics.per_stream.get(name), groups.per_stream.get(name))
        } else {
            let start = || Some(QualifiedName { stream: name.clone(), name: String::new() });
            let topics = visible_names(access, user, |it| Resource::Topic(it), topics.names(), start()).map(|it| it.0);
            let groups = visible_names(access, user, |it| Resource::Group(it), groups.names(), start()).map(|it| it.0);
            let is_inside = |it: &&QualifiedName| it.stream == *name;
            (topics.take_while(is_inside).count() as u32, groups.take_while(is_inside).count() as u32)
        };
        StreamSummary { id: *id, name: name.clone(), topics, consumer_groups }
    });
    page(summaries, |_| 1)
}

pub(crate) fn list_topics(view: &View, user: UserId, after: Option<QualifiedName>) -> Listing<TopicSummary> {
    let names = visible_names(&view.access, user, |it| Resource::Topic(it), view.topics.names(), after);
    page(names.map(|(_, id)| summarise_topic(view.topics.known(*id))), |_| 1)
}

pub(crate) fn list_groups(view: &View, user: UserId, after: Option<QualifiedName>) -> Listing<ConsumerGroupSummary> {
    let names = visible_names(&view.access, user, |it| Resource::Group(it), view.consumer_groups.names(), after);
    let groups = names.map(|(_, id)| view.consumer_groups.known(*id));
    let mut listing = page(groups.map(|group| summarise_group(view, group)), |summary| 1 + summary.topics.len());
    listing.items.iter_mut().for_each(|summary| hide_topics(&view.access, user, &mut summary.topics));
    listing
}

pub(crate) fn describe_topic(view: &View, request: &DescribeTopic) -> Result<TopicDescription> {
    let topic = view.topic_named(&request.name)?;
    let placements = || topic.partitions.iter().map(Partition::placement).collect();
    Ok(TopicDescription {
        summary: summarise_topic(topic),
        changed: topic.changed,
        partitions: (topic.changed != request.known).then(placements),
        nodes: describe_nodes(view),
    })
}

pub(crate) fn describe_settings(topic: &Topic) -> SettingsDescription {
    let describe = |definition: &Definition| {
        let own = topic.settings.declared(definition.name);
        let (name, declared) = (definition.name.to_owned(), own.is_some());
        Some(SettingDescription { name, value: own.or(Settings::default_of(definition, topic.replicas))?, declared })
    };
    SettingsDescription { settings: TOPIC_SETTINGS.iter().filter_map(describe).collect() }
}

pub(crate) fn describe_group(view: &View, user: UserId, name: &QualifiedName) -> Result<ConsumerGroupDescription> {
    let group = view.consumer_groups.find(&view.streams, name)?;
    let member =
        |it: &Member| (MemberDescription { id: it.id, instance: it.instance.clone(), kafka: it.kafka() }, it.origin());
    let mut members: Vec<_> = group.members().map(member).collect();
    members.extend(group.classic.iter().flat_map(|generation| generation.describe_members()));
    members.sort_by_key(|(member, _)| member.id);
    let (members, mut origins): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    if origins.iter().all(|origin| *origin == Default::default()) {
        origins.clear();
    }
    let partitions = |topic| {
        let ownership = |(number, partition): (u32, &Partition)| {
            let (owner, target) = group.owner_and_target(topic, number);
            Ownership { placement: partition.placement(), owner, target }
        };
        (0..).zip(&view.topics.known(topic).partitions).map(ownership).collect()
    };
    let (summary, partitions) = (summarise_group(view, group), group.topics().map(partitions).collect());
    let mut description = ConsumerGroupDescription { summary, members, partitions, origins, rebalancing: Vec::new() };
    hide_partitions(&view.access, user, &mut description);
    Ok(description)
}

fn summarise_group(view: &View, group: &ConsumerGroup) -> ConsumerGroupSummary {
    ConsumerGroupSummary {
        id: group.id,
        name: group.name.clone(),
        generation: group.generation,
        members: group.size() as u32,
        topics: group.topics().map(|id| (id, view.topics.known(id).name.clone())).collect(),
        protocol: group.protocol(),
        state: group.state(),
    }
}

fn describe_nodes(view: &View) -> Vec<NodeDescription> {
    let describe = |Node { registration: node, state, .. }: &Node| NodeDescription {
        id: node.id,
        address: node.address.clone(),
        kafka_address: node.kafka_address.clone(),
        shards: node.shards,
        rack: node.rack.clone(),
        replicas: view.topics.loads().0[&node.id].total.replicas.into(),
        state: *state,
    };
    view.nodes().map(describe).collect()
}

fn summarise_topic(topic: &Topic) -> TopicSummary {
    let (partitions, retention) = (topic.partitions.len() as u32, topic.settings.retention());
    TopicSummary { id: topic.id, name: topic.name.clone(), partitions, replicas: topic.replicas, retention }
}

pub(crate) fn following<K: Ord, V>(map: &Map<K, V>, after: Option<K>) -> impl Iterator<Item = (&K, &V)> {
    map.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
}

pub(crate) fn page<T>(all: impl Iterator<Item = T>, names_in: impl Fn(&T) -> usize) -> Listing<T> {
    let (mut items, mut names) = (Vec::new(), 0);
    for item in all {
        names += names_in(&item);
        if names > NAMES_PER_PAGE && !items.is_empty() {
            return Listing { items, more: true };
        }
        items.push(item);
    }
    Listing { items, more: false }
}

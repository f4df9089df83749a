//! Listings and descriptions.

use std::ops::Bound;

use corelog_protocol::messages::{
    ClusterDescription, ConsumerGroupDescription, ConsumerGroupSummary, DescribeTopic, Listing, MemberDescription,
    NodeDescription, Ownership, StreamSummary, TopicDescription, TopicSummary,
};
use corelog_protocol::{NodeId, QualifiedName, UserId};

use crate::groups::Group;
use crate::limits::NAMES_PER_PAGE;
use crate::{Map, Member, Node, Partition, Result, Topic, View};

impl View {
    pub(crate) fn describe_cluster(&self, metadata_leader: NodeId) -> ClusterDescription {
        let (partitions, moving) = (self.topics.partitions(), self.topics.move_count() as u64);
        ClusterDescription { metadata_leader, nodes: self.describe_nodes(), partitions, moving }
    }

    pub(crate) fn list_streams(&self, user: UserId, after: Option<String>) -> Listing<StreamSummary> {
        let summaries = self.visible_streams(user, after).map(|(name, stream)| StreamSummary {
            id: stream.id,
            name: name.clone(),
            topics: stream.topics,
            consumer_groups: stream.consumer_groups,
        });
        page(summaries, |_| 1)
    }

    pub(crate) fn list_topics(&self, user: UserId, after: Option<QualifiedName>) -> Listing<TopicSummary> {
        page(self.visible_topics(user, after).map(|(_, id)| summarise_topic(self.topics.known(*id))), |_| 1)
    }

    pub(crate) fn list_groups(&self, user: UserId, after: Option<QualifiedName>) -> Listing<ConsumerGroupSummary> {
        let groups = self.visible_groups(user, after).map(|(_, id)| self.groups.known(*id));
        let mut listing = page(groups.map(|group| self.summarise_group(group)), |summary| 1 + summary.topics.len());
        listing.items.iter_mut().for_each(|summary| self.hide_topics(user, &mut summary.topics));
        listing
    }

    pub(crate) fn describe_topic(&self, request: &DescribeTopic) -> Result<TopicDescription> {
        let topic = self.topic_named(&request.name)?;
        let placements = || topic.partitions.iter().map(Partition::placement).collect();
        Ok(TopicDescription {
            summary: summarise_topic(topic),
            changed: topic.changed,
            partitions: (topic.changed != request.known).then(placements),
            nodes: self.describe_nodes(),
        })
    }

    pub(crate) fn describe_group(&self, name: &QualifiedName) -> Result<ConsumerGroupDescription> {
        let group = self.group_named(name)?;
        let member = |member: &Member| MemberDescription {
            id: member.id,
            instance: member.instance.clone(),
            kafka: member.kafka(),
        };
        let mut members: Vec<_> = group.members().map(member).collect();
        members.extend(group.classic.iter().flat_map(|generation| generation.describe_members()));
        members.sort_by_key(|member| member.id);
        let partitions = |topic| {
            let ownership = |(number, partition): (u32, &Partition)| {
                let (owner, target) = group.ownership(topic, number);
                Ownership { placement: partition.placement(), owner, target }
            };
            (0..).zip(&self.topics.known(topic).partitions).map(ownership).collect()
        };
        Ok(ConsumerGroupDescription {
            summary: self.summarise_group(group),
            members,
            partitions: group.topics().map(partitions).collect(),
        })
    }

    fn summarise_group(&self, group: &Group) -> ConsumerGroupSummary {
        ConsumerGroupSummary {
            id: group.id,
            name: group.name.clone(),
            generation: group.generation,
            members: group.size() as u32,
            topics: group.topics().map(|id| (id, self.topics.known(id).name.clone())).collect(),
            protocol: group.protocol(),
            state: group.state(),
        }
    }

    fn describe_nodes(&self) -> Vec<NodeDescription> {
        let describe = |Node { registration: node, state, .. }: &Node| NodeDescription {
            id: node.id,
            address: node.address.clone(),
            kafka_address: node.kafka_address.clone(),
            shards: node.shards,
            rack: node.rack.clone(),
            replicas: self.topics.loads().0[&node.id].total.replicas.into(),
            state: *state,
        };
        self.nodes().map(describe).collect()
    }
}

fn summarise_topic(topic: &Topic) -> TopicSummary {
    let partitions = topic.partitions.len() as u32;
    TopicSummary {
        id: topic.id,
        name: topic.name.clone(),
        partitions,
        replicas: topic.replicas,
        retention: topic.settings.retention(),
    }
}

pub(crate) fn following<K: Ord, V>(map: &Map<K, V>, after: Option<K>) -> impl Iterator<Item = (&K, &V)> {
    map.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
}

pub(crate) fn page<T>(all: impl Iterator<Item = T>, names_in: impl Fn(&T) -> usize) -> Listing<T> {
    let (mut items, mut names) = (Vec::new(), 0);
    for item in all {
        names += names_in(&item);
        if names > NAMES_PER_PAGE {
            return Listing { items, more: true };
        }
        items.push(item);
    }
    Listing { items, more: false }
}

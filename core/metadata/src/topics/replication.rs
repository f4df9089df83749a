//! How many replicas a topic's partitions are to have.

use std::sync::Arc;

use corelog_protocol::TopicId;
use corelog_protocol::messages::{Done, SetReplicas};

use super::Topic;
use super::operations::no_room;
use crate::limits::REPLICAS_PER_PARTITION;
use crate::{Result, View, footprint};

pub(super) const DEFAULT_REPLICAS: usize = 3;

impl View {
    /// The replicas of a new topic that asks for no number.
    pub fn default_replicas(&self) -> u8 {
        self.active_nodes().count().min(DEFAULT_REPLICAS) as u8
    }

    /// Refuses a number of replicas that the cluster cannot give a partition.
    pub fn check_replica_count(&self, replicas: u8) -> Result<()> {
        if replicas > REPLICAS_PER_PARTITION {
            refuse!(LimitExceeded, "{replicas} replicas pass the limit of {REPLICAS_PER_PARTITION}; ask for fewer");
        }
        let (nodes, active) = (self.nodes.len(), self.active_nodes().count());
        if !(1..=nodes).contains(&replicas.into()) {
            refuse!(
                InvalidArgument,
                "a partition needs at least 1 replica and a node for each, so {replicas} replicas do not fit this \
                 cluster of {nodes}; ask for another number, or add nodes"
            );
        }
        if usize::from(replicas) > active {
            refuse!(
                InvalidArgument,
                "{replicas} replicas need as many nodes, and all but {active} are draining or being removed; ask for \
                 fewer, or resume or add a node"
            );
        }
        Ok(())
    }

    pub(crate) fn check_replicas(&self, request: &SetReplicas) -> Result<TopicId> {
        let topic = self.topic_named(&request.name)?;
        if !(1..=topic.replicas).contains(&request.replicas) {
            self.check_replica_count(request.replicas)?;
            self.check_room_to_widen(topic, request.replicas)?;
        }
        Ok(topic.id)
    }

    pub(crate) fn set_replicas(&mut self, request: &SetReplicas) -> Result<Done> {
        let id = self.check_replicas(request)?;
        self.aim_at(id, request.replicas, false);
        Ok(Done {})
    }

    /// Call it whenever more nodes may take replicas. The number never falls by itself.
    pub(crate) fn grow_default_replicas(&mut self) {
        let replicas = self.default_replicas();
        for id in self.topics.short_of(replicas) {
            if self.check_room_to_widen(self.topics.known(id), replicas).is_ok() {
                self.aim_at(id, replicas, true);
            }
        }
    }

    fn check_room_to_widen(&self, topic: &Topic, replicas: u8) -> Result<()> {
        let room: u64 = self.active_nodes().map(|node| self.topics.loads().0[&node].room()).sum();
        if room < topic.partitions.len() as u64 * u64::from(replicas - topic.replicas) {
            return Err(no_room());
        }
        let each = footprint::partition(replicas).saturating_sub(footprint::partition(topic.widest));
        self.check_room(topic.partitions.len() * each)
    }

    fn aim_at(&mut self, id: TopicId, replicas: u8, by_default: bool) {
        let mut topic = Arc::unwrap_or_clone(self.topics.remove(id));
        (topic.replicas, topic.by_default, topic.widest) = (replicas, by_default, topic.widest.max(replicas));
        topic.changed = self.revision;
        self.topics.insert(Arc::new(topic));
        self.placement_revision = self.revision;
    }
}

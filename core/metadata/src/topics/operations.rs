//! Creating, growing, shrinking and deleting topics.

use std::sync::Arc;

use corelog_protocol::limits::{PARTITIONS_PER_TOPIC, REPLICAS_PER_SHARD};
use corelog_protocol::messages::{
    AddPartitions, AddPartitionsWithAssignments, Assignment, CreateTopic, CreateTopicWithAssignments, Done,
    RemovePartitions, TopicChanged,
};
use corelog_protocol::{ErrorCode, QualifiedName, ServerError, TopicId};

use super::{Partition, Settings, Topic, placement};
use crate::counters::{Counters, topic_id};
use crate::{Change, Result, View, footprint};

impl View {
    /// The topic with this name, or why there is none.
    pub fn topic_named(&self, name: &QualifiedName) -> Result<&Arc<Topic>> {
        self.check_qualified(name)?;
        let Some(id) = self.topics.names().get(name) else {
            refuse!(TopicNotFound, "topic `{name}` does not exist; check the name, or create the topic");
        };
        Ok(self.topics.known(*id))
    }

    pub(crate) fn plan_topic(&self, request: CreateTopic) -> Result<CreateTopicWithAssignments> {
        let CreateTopic { write, name, partitions, replicas, retention } = request;
        Settings::from(retention).check()?;
        let (by_default, replicas) = (replicas.is_none(), replicas.unwrap_or(self.default_replicas()));
        self.check_replica_count(replicas)?;
        self.check_new_topic(&name, partitions as usize, replicas)?;
        let partitions = placement::place(self, &[], partitions, replicas).ok_or_else(no_room)?;
        let id = topic_id(self.cluster, self.counters.topic.given() + 1);
        Ok(CreateTopicWithAssignments { write, name, id, replicas, by_default, retention, partitions })
    }

    pub(crate) fn create_topic(&mut self, request: CreateTopicWithAssignments) -> Result<TopicChanged> {
        let CreateTopicWithAssignments { name, id, replicas, by_default, retention, partitions, .. } = request;
        self.check_replica_count(replicas)?;
        self.check_new_topic(&name, partitions.len(), replicas)?;
        let (partitions, mut counters) = self.accept(partitions, replicas)?;
        if id != topic_id(self.cluster, counters.topic.take()) {
            return Err(stale_plan());
        }
        let reply = TopicChanged { id, partitions: partitions.len() as u32 };
        self.counters = counters;
        self.placement_revision = self.revision;
        let (widest, settings, changed) = (replicas, retention.into(), self.revision);
        self.insert_topic(Arc::new(Topic { id, name, replicas, by_default, widest, settings, changed, partitions }));
        Ok(reply)
    }

    pub(crate) fn insert_topic(&mut self, topic: Arc<Topic>) {
        self.stream_of(&topic.name).topics += 1;
        self.topics.insert(topic);
    }

    pub(crate) fn delete_topic(&mut self, name: &QualifiedName, changes: &mut Vec<Change>) -> Result<Done> {
        let id = self.topic_named(name)?.id;
        let topic = self.topics.remove(id);
        self.retire(&topic.partitions);
        self.stream_of(name).topics -= 1;
        self.placement_revision = self.revision;
        self.groups.drop_topic(id, self.revision, changes);
        Ok(Done {})
    }

    pub(crate) fn plan_growth(&self, request: &AddPartitions) -> Result<AddPartitionsWithAssignments> {
        let topic = self.topic_named(&request.name)?;
        self.check_growth(topic, request.total as usize)?;
        let first = topic.partitions.len() as u32;
        let partitions = placement::place(self, &topic.partitions, request.total - first, topic.replicas);
        let partitions = partitions.ok_or_else(no_room)?;
        Ok(AddPartitionsWithAssignments { write: request.write, topic: topic.id, first, partitions })
    }

    pub(crate) fn grow_topic(
        &mut self,
        request: AddPartitionsWithAssignments,
        changes: &mut Vec<Change>,
    ) -> Result<TopicChanged> {
        let Some(topic) = self.topic(request.topic) else {
            refuse!(TopicNotFound, "the topic was deleted while partitions were being added; create it again");
        };
        if topic.partitions.len() != request.first as usize {
            return Err(stale_plan());
        }
        self.check_growth(topic, topic.partitions.len() + request.partitions.len())?;
        let (added, counters) = self.accept(request.partitions, topic.replicas)?;
        self.counters = counters;
        Ok(self.resize(request.topic, changes, |partitions| partitions.extend(added)))
    }

    pub(crate) fn check_shrinking(&self, request: &RemovePartitions) -> Result<&Arc<Topic>> {
        let RemovePartitions { name, total, .. } = request;
        let topic = self.topic_named(name)?;
        let present = topic.partitions.len();
        if *total == 0 {
            refuse!(InvalidArgument, "topic `{name}` must keep at least 1 partition; delete the topic instead");
        }
        if *total as usize >= present {
            refuse!(Conflict, "topic `{name}` has only {present} partitions; to remove some, ask for fewer than that");
        }
        Ok(topic)
    }

    pub(crate) fn shrink_topic(
        &mut self,
        request: &RemovePartitions,
        changes: &mut Vec<Change>,
    ) -> Result<TopicChanged> {
        let id = self.check_shrinking(request)?.id;
        let mut removed = Vec::new();
        let reply = self.resize(id, changes, |partitions| removed = partitions.split_off(request.total as usize));
        self.retire(&removed);
        Ok(reply)
    }

    /// Refuses a topic that could not be created, short of placing its replicas.
    pub fn check_new_topic(&self, name: &QualifiedName, partitions: usize, replicas: u8) -> Result<()> {
        self.check_qualified(name)?;
        check_partition_count(partitions)?;
        if self.topics.names().contains_key(name) {
            refuse!(AlreadyExists, "topic `{name}` already exists; use it, or choose another name");
        }
        self.check_room(footprint::topic(name, partitions, replicas))
    }

    /// Refuses a total that the topic could not grow to, short of placing the new replicas.
    pub fn check_growth(&self, topic: &Topic, total: usize) -> Result<()> {
        let (name, present) = (&topic.name, topic.partitions.len());
        check_partition_count(total)?;
        if total <= present {
            refuse!(Conflict, "topic `{name}` already has {present} partitions; to add some, ask for more than that");
        }
        self.check_replica_count(topic.replicas)?;
        self.check_readers_have_room(topic.id, total - present)?;
        let seats = self.groups.active_readers(topic.id) * footprint::SEAT;
        self.check_room((total - present) * (footprint::partition(topic.widest) + seats))
    }

    /// Checks a plan against the present state. Returns its partitions, and the counters that follow its ids.
    fn accept(&self, assignments: Vec<Assignment>, replicas: u8) -> Result<(Vec<Partition>, Counters)> {
        let partitions: Vec<_> = assignments.into_iter().map(Partition::assigned).collect();
        let mut counters = self.counters;
        let current = partitions.iter().all(|partition| {
            partition.replicas.len() == usize::from(replicas)
                && self.is_well_placed(partition)
                && partition.nodes().all(|node| self.is_active(node))
                && partition.group.0 == counters.consensus_group.take()
                && partition.replicas.iter().all(|replica| replica.id.0 == counters.replica.take())
        });
        if !current {
            return Err(stale_plan());
        }
        let mut loads = self.topics.loads().clone();
        loads.add(&partitions);
        if loads.are_within_limit() { Ok((partitions, counters)) } else { Err(no_room()) }
    }

    fn resize(
        &mut self,
        id: TopicId,
        changes: &mut Vec<Change>,
        edit: impl FnOnce(&mut Vec<Partition>),
    ) -> TopicChanged {
        let mut topic = Arc::unwrap_or_clone(self.topics.remove(id));
        edit(&mut topic.partitions);
        topic.partitions.shrink_to_fit();
        topic.changed = self.revision;
        let partitions = topic.partitions.len() as u32;
        self.topics.insert(Arc::new(topic));
        self.placement_revision = self.revision;
        self.groups.resize_topic(id, partitions, self.revision, changes);
        TopicChanged { id, partitions }
    }

    fn retire(&mut self, partitions: &[Partition]) {
        self.retired.extend(partitions.iter().flat_map(|partition| &partition.replicas).map(|replica| replica.id));
    }
}

fn check_partition_count(count: usize) -> Result<()> {
    if count == 0 {
        refuse!(InvalidArgument, "a topic cannot have 0 partitions; ask for at least 1");
    }
    if count > PARTITIONS_PER_TOPIC as usize {
        refuse!(LimitExceeded, "{count} partitions pass the limit of 100,000 a topic; ask for fewer");
    }
    Ok(())
}

pub(super) fn no_room() -> ServerError {
    let (thousands, units) = (REPLICAS_PER_SHARD / 1000, REPLICAS_PER_SHARD % 1000);
    let fault = format!("the partitions would pass the limit of {thousands},{units:03} replicas a shard");
    ServerError::new(ErrorCode::LimitExceeded, format!("{fault}; ask for fewer, delete a topic, or add nodes"))
}

fn stale_plan() -> ServerError {
    ServerError::new(ErrorCode::Unavailable, "the cluster changed while the partitions were being placed; retry")
}

//! Creating, growing, shrinking and deleting topics.

use std::sync::Arc;

use corelog_protocol::limits::{PARTITIONS_PER_TOPIC, REPLICAS_PER_SHARD};
use corelog_protocol::messages::{
    AddPartitionsWithAssignments, Assignment, CreateTopicWithAssignments, RemovePartitions, TopicChanged,
};
use corelog_protocol::{ErrorCode, QualifiedName, ServerError, TopicId};

use super::{Context, Partition, Settings, Topic, Topics, creation, pins};
use crate::counters::{TopicCounters, topic_id};
use crate::{Result, footprint};

impl Topics {
    pub(crate) fn create(
        &mut self,
        ctx: Context,
        request: CreateTopicWithAssignments,
        settings: &[(String, String)],
        by_hand: bool,
    ) -> Result<TopicChanged> {
        let CreateTopicWithAssignments { name, id, replicas, by_default, retention, partitions, .. } = request;
        let settings = Settings::new(retention, settings)?;
        ctx.nodes.check_replica_count(replicas)?;
        creation::check_new(self, ctx, &name, partitions.len(), (replicas, by_default), &settings)?;
        let (mut partitions, mut counters) = self.accept(ctx, partitions, replicas)?;
        if by_hand {
            let bytes = footprint::topic(&name, partitions.len(), replicas) + footprint::settings(&settings);
            pins::pin_new(self, ctx, &mut partitions, bytes)?;
        }
        if id != topic_id(ctx.cluster, counters.topic.take()) {
            return Err(stale_plan());
        }
        let reply = TopicChanged { id, partitions: partitions.len() as u32 };
        self.counters = counters;
        self.placement_revision = ctx.revision;
        let (widest, changed) = (replicas, ctx.revision);
        self.add(Arc::new(Topic { id, name, replicas, by_default, widest, settings, changed, partitions }));
        Ok(reply)
    }

    pub(crate) fn delete(&mut self, ctx: Context, name: &QualifiedName) -> Result<TopicId> {
        let id = self.find(ctx.streams, name)?.id;
        let topic = self.remove(id);
        self.retire(&topic.partitions);
        self.per_stream.add(&name.stream, -1);
        self.placement_revision = ctx.revision;
        Ok(id)
    }

    pub(crate) fn grow(
        &mut self,
        ctx: Context,
        request: AddPartitionsWithAssignments,
        by_hand: bool,
    ) -> Result<TopicChanged> {
        let Some(topic) = self.get(request.topic) else {
            refuse!(TopicNotFound, "the topic was deleted while partitions were being added; create it again");
        };
        if topic.partitions.len() != request.first as usize {
            return Err(stale_plan());
        }
        self.check_growth(ctx, topic, topic.partitions.len() + request.partitions.len())?;
        let (mut added, counters) = self.accept(ctx, request.partitions, topic.replicas)?;
        if by_hand {
            let bytes = added.len() * bytes_of_partition(ctx, topic);
            pins::pin_new(self, ctx, &mut added, bytes)?;
        }
        self.counters = counters;
        Ok(self.resize(ctx, request.topic, |partitions| partitions.extend(added)))
    }

    pub(crate) fn check_shrinking(&self, ctx: Context, request: &RemovePartitions) -> Result<&Arc<Topic>> {
        let RemovePartitions { name, total, .. } = request;
        let topic = self.find(ctx.streams, name)?;
        let present = topic.partitions.len();
        if *total == 0 {
            refuse!(InvalidArgument, "topic `{name}` must keep at least 1 partition; delete the topic instead");
        }
        if *total as usize >= present {
            refuse!(Conflict, "topic `{name}` has only {present} partitions; to remove some, ask for fewer than that");
        }
        Ok(topic)
    }

    pub(crate) fn shrink(&mut self, ctx: Context, request: &RemovePartitions) -> Result<TopicChanged> {
        let id = self.check_shrinking(ctx, request)?.id;
        let mut removed = Vec::new();
        let reply = self.resize(ctx, id, |partitions| removed = partitions.split_off(request.total as usize));
        self.retire(&removed);
        Ok(reply)
    }

    pub(crate) fn check_new(&self, ctx: Context, name: &QualifiedName, partitions: usize, replicas: u8) -> Result<()> {
        ctx.streams.check_qualified(name)?;
        check_partition_count(partitions)?;
        if self.names().contains_key(name) {
            refuse!(AlreadyExists, "topic `{name}` already exists; use it, or choose another name");
        }
        footprint::check_room(self, ctx.consumer_groups, footprint::topic(name, partitions, replicas))
    }

    pub(crate) fn check_growth(&self, ctx: Context, topic: &Topic, total: usize) -> Result<()> {
        let (name, present) = (&topic.name, topic.partitions.len());
        check_partition_count(total)?;
        if total <= present {
            refuse!(Conflict, "topic `{name}` already has {present} partitions; to add some, ask for more than that");
        }
        ctx.nodes.check_replica_count(topic.replicas)?;
        ctx.consumer_groups.check_readers_have_room(self, topic.id, total - present)?;
        footprint::check_room(self, ctx.consumer_groups, (total - present) * bytes_of_partition(ctx, topic))
    }

    /// Checks a plan against the present state. Returns its partitions, and the counters that follow its ids.
    fn accept(&self, ctx: Context, plan: Vec<Assignment>, replicas: u8) -> Result<(Vec<Partition>, TopicCounters)> {
        let partitions: Vec<_> = plan.into_iter().map(Partition::assigned).collect();
        let mut counters = self.counters;
        let current = partitions.iter().all(|partition| {
            partition.replicas.len() == usize::from(replicas)
                && self.is_well_placed(ctx, partition)
                && partition.nodes().all(|node| ctx.nodes.is_active(node))
                && partition.group.0 == counters.consensus_group.take()
                && partition.replicas.iter().all(|replica| replica.id.0 == counters.replica.take())
        });
        if !current {
            return Err(stale_plan());
        }
        let mut loads = self.loads().clone();
        loads.add(&partitions);
        if loads.are_within_limit() { Ok((partitions, counters)) } else { Err(no_room()) }
    }

    fn resize(&mut self, ctx: Context, id: TopicId, edit: impl FnOnce(&mut Vec<Partition>)) -> TopicChanged {
        self.update(id, ctx.revision, |topic| {
            edit(&mut topic.partitions);
            topic.partitions.shrink_to_fit();
            topic.changed = ctx.revision;
            TopicChanged { id, partitions: topic.partitions.len() as u32 }
        })
    }

    fn retire(&mut self, partitions: &[Partition]) {
        self.retired.extend(partitions.iter().flat_map(|partition| &partition.replicas).map(|replica| replica.id));
    }
}

/// What one more partition adds to the footprint.
fn bytes_of_partition(ctx: Context, topic: &Topic) -> usize {
    footprint::partition(topic.widest) + ctx.consumer_groups.active_readers(topic.id) * footprint::OWNERSHIP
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

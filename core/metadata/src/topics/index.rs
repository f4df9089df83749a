//! The topics, by id, by name and by consensus group.

use std::collections::BTreeSet;
use std::slice;
use std::sync::Arc;

use corelog_protocol::{ConsensusGroupId, NodeId, QualifiedName, ReplicaId, Revision, TopicId};

use super::load::{Load, Loads};
use super::replication::DEFAULT_REPLICAS;
use super::{Partition, Topic};
use crate::counters::TopicCounters;
use crate::journal::{Journal, KEPT, Unstored};
use crate::retired::Retired;
use crate::streams::{StreamCounts, Streams};
use crate::{Map, Result};

/// The topics, and where their replicas are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topics {
    by_id: Map<TopicId, Arc<Topic>>,
    by_name: Map<QualifiedName, TopicId>,
    /// The first partition of each run whose consensus groups have consecutive ids.
    runs: Map<ConsensusGroupId, (TopicId, u32)>,
    /// The partitions that are moving a replica.
    moving: Map<ConsensusGroupId, ()>,
    /// The topics that get more replicas as nodes join, by how many they have.
    short: Map<(u8, TopicId), ()>,
    /// The topics that the present command has changed.
    changed: Unstored<Vec<TopicId>>,
    /// The topics that each recent command has changed, by revision.
    journal: Unstored<Journal<Vec<TopicId>>>,
    rearranged: Unstored<Revision>,
    pub(crate) placement_revision: Revision,
    pub(crate) counters: TopicCounters,
    pub(crate) retired: Retired,
    pub(crate) per_stream: StreamCounts,
    loads: Arc<Loads>,
    partitions: u64,
    pub(crate) footprint: usize,
}

impl Topics {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_id.values()
    }

    /// The topics that are newer than the one with this id, the oldest first.
    pub(crate) fn newer_than(&self, id: Option<TopicId>) -> impl Iterator<Item = &Arc<Topic>> {
        crate::describe::following(&self.by_id, id).map(|(_, topic)| topic)
    }

    pub(crate) fn get(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// A topic that an index or a consumer group refers to.
    pub(crate) fn known(&self, id: TopicId) -> &Arc<Topic> {
        self.get(id).expect("nothing refers to a deleted topic")
    }

    /// The topic with this name, or why there is none.
    pub(crate) fn find(&self, streams: &Streams, name: &QualifiedName) -> Result<&Arc<Topic>> {
        streams.check_qualified(name)?;
        let Some(id) = self.by_name.get(name) else {
            refuse!(TopicNotFound, "topic `{name}` does not exist; check the name, or create the topic");
        };
        Ok(self.known(*id))
    }

    pub(crate) fn names(&self) -> &Map<QualifiedName, TopicId> {
        &self.by_name
    }

    pub(crate) fn loads(&self) -> &Loads {
        &self.loads
    }

    /// The partitions of all topics.
    pub fn partition_count(&self) -> u64 {
        self.partitions
    }

    pub(crate) fn partition_total(&self, topics: impl Iterator<Item = TopicId>) -> usize {
        topics.map(|topic| self.known(topic).partitions.len()).sum()
    }

    pub(crate) fn partitions_on(&self, node: NodeId) -> impl Iterator<Item = (&Topic, usize, &Partition)> {
        let all = self.iter().flat_map(|topic| {
            topic.partitions.iter().enumerate().map(move |(number, partition)| (topic.as_ref(), number, partition))
        });
        all.filter(move |(_, _, partition)| partition.nodes().any(|other| other == node))
    }

    /// Whether a node of the cluster has no replica of the partition, and room for one.
    pub(crate) fn can_take(&self, node: NodeId, partition: &Partition) -> bool {
        partition.position_of(node).is_none() && self.loads().0[&node].has_room_in(partition.slot)
    }

    /// Whether a committed operation has removed this replica. Only then may its data be deleted.
    pub fn is_retired(&self, replica: ReplicaId) -> bool {
        self.retired.contains(replica)
    }

    /// Whether a partition has been deleted, as opposed to being newer than this state.
    pub fn is_deleted(&self, group: ConsensusGroupId) -> bool {
        self.counters.consensus_group.has_given(group.0) && self.locate(group).is_none()
    }

    /// Whether a rebuild has gone back to before this replica was made. It never runs again, and is never retired.
    pub fn is_stranded(&self, group: ConsensusGroupId, replica: ReplicaId) -> bool {
        self.counters.replica.has_given(replica.0) && self.has_no_trace_of(group, replica)
    }

    /// Whether this is a partition's replica that is neither placed nor retired.
    pub fn has_no_trace_of(&self, group: ConsensusGroupId, replica: ReplicaId) -> bool {
        let is_placed = self.partition(group).is_some_and(|it| it.replicas.iter().any(|placed| placed.id == replica));
        group != ConsensusGroupId::METADATA && !is_placed && !self.is_retired(replica)
    }

    pub(crate) fn locate(&self, group: ConsensusGroupId) -> Option<(&Arc<Topic>, u32)> {
        let (start, &(topic, first)) = self.runs.range(..=group).next_back()?;
        let number = first.checked_add(u32::try_from(group.0 - start.0).ok()?)?;
        let topic = self.known(topic);
        (topic.partitions.get(number as usize)?.group == group).then_some((topic, number))
    }

    pub(crate) fn add_node(&mut self, node: NodeId, shards: u16) {
        Arc::make_mut(&mut self.loads).0.insert(node, Load::new(shards));
    }

    pub(crate) fn remove_node(&mut self, node: NodeId) {
        Arc::make_mut(&mut self.loads).0.remove(&node);
    }

    /// The topic with this id or the next higher one, and all that follow it.
    pub(crate) fn iter_from(&self, first: TopicId) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_id.range(first..).map(|(_, topic)| topic)
    }

    /// Changes with the nodes, the moves and the numbers of replicas, but not when partitions merely come and go.
    pub fn rearrangement_revision(&self) -> Revision {
        self.rearranged.0
    }

    /// The topics that may differ from `older`, which was the state at `revision`.
    pub(crate) fn changed_since(&self, older: &Self, revision: Revision) -> BTreeSet<TopicId> {
        if let Some(changes) = self.journal.0.since(revision.0) {
            return changes.flatten().copied().collect();
        }
        let changed = self.iter().filter(|topic| older.get(topic.id).is_none_or(|it| !Arc::ptr_eq(it, topic)));
        changed.chain(older.iter().filter(|topic| self.get(topic.id).is_none())).map(|topic| topic.id).collect()
    }

    /// Ends the command at `now`, and enters its changes in the journal.
    pub(crate) fn finish_command(&mut self, now: Revision, rearranges: bool) {
        let mut changed = std::mem::take(&mut self.changed.0);
        changed.dedup();
        if rearranges && self.placement_revision == now {
            self.rearranged.0 = now;
        }
        match changed.len() {
            0 => {}
            1..=KEPT => self.journal.0.push(now.0, changed),
            _ => self.journal.0 = Journal::after(now.0),
        }
    }

    pub(crate) fn reset_journal(&mut self, now: Revision) {
        (self.changed.0, self.journal.0, self.rearranged.0) = (Vec::new(), Journal::after(now.0), now);
    }

    /// The topics that have the default number of replicas, and fewer than these, the oldest first.
    pub(crate) fn short_of(&self, replicas: u8) -> Vec<TopicId> {
        let mut ids: Vec<_> = self.short.range(..(replicas, TopicId(0))).map(|((_, id), ())| *id).collect();
        ids.sort_unstable();
        ids
    }

    /// How many replicas are moving to another node.
    pub fn move_count(&self) -> usize {
        self.moving.size()
    }

    pub(crate) fn moving(&self) -> impl Iterator<Item = &Partition> {
        self.moving.keys().filter_map(|group| self.partition(*group))
    }

    pub(crate) fn partition(&self, group: ConsensusGroupId) -> Option<&Partition> {
        self.locate(group).map(|(topic, number)| &topic.partitions[number as usize])
    }

    /// Changes the replicas of a partition that exists.
    pub(crate) fn edit<T>(&mut self, group: ConsensusGroupId, now: Revision, f: impl FnOnce(&mut Partition) -> T) -> T {
        let (id, number) = self.locate(group).map(|(topic, number)| (topic.id, number)).expect("it exists");
        let topic = Arc::make_mut(self.by_id.get_mut(&id).expect("the topic was just found"));
        topic.changed = now;
        self.changed.0.push(id);
        let (partition, loads) = (&mut topic.partitions[number as usize], Arc::make_mut(&mut self.loads));
        loads.subtract(slice::from_ref(partition));
        partition.keep_founders();
        let outcome = f(partition);
        loads.add(slice::from_ref(partition));
        match partition.moving {
            Some(_) => self.moving.insert_mut(group, ()),
            None => _ = self.moving.remove_mut(&group),
        }
        outcome
    }

    /// Adds a topic that is new to its stream.
    pub(crate) fn add(&mut self, topic: Arc<Topic>) {
        self.per_stream.add(&topic.name.stream, 1);
        self.insert(topic);
    }

    /// Changes a topic, and brings the indexes and the loads up to date.
    pub(crate) fn update<T>(&mut self, id: TopicId, now: Revision, change: impl FnOnce(&mut Topic) -> T) -> T {
        let mut topic = self.remove(id);
        let outcome = change(Arc::make_mut(&mut topic));
        self.insert(topic);
        self.placement_revision = now;
        outcome
    }

    pub(crate) fn insert(&mut self, topic: Arc<Topic>) {
        for (group, number) in runs(&topic) {
            self.runs.insert_mut(group, (topic.id, number));
        }
        for partition in topic.partitions.iter().filter(|partition| partition.moving.is_some()) {
            self.moving.insert_mut(partition.group, ());
        }
        Arc::make_mut(&mut self.loads).add(&topic.partitions);
        self.footprint += topic.footprint();
        self.partitions += topic.partitions.len() as u64;
        if topic.by_default && usize::from(topic.replicas) < DEFAULT_REPLICAS {
            self.short.insert_mut((topic.replicas, topic.id), ());
        }
        self.changed.0.push(topic.id);
        self.by_name.insert_mut(topic.name.clone(), topic.id);
        self.by_id.insert_mut(topic.id, topic);
    }

    pub(crate) fn remove(&mut self, id: TopicId) -> Arc<Topic> {
        let topic = self.known(id).clone();
        for (group, _) in runs(&topic) {
            self.runs.remove_mut(&group);
        }
        for partition in topic.partitions.iter().filter(|partition| partition.moving.is_some()) {
            self.moving.remove_mut(&partition.group);
        }
        Arc::make_mut(&mut self.loads).subtract(&topic.partitions);
        self.footprint -= topic.footprint();
        self.partitions -= topic.partitions.len() as u64;
        self.short.remove_mut(&(topic.replicas, id));
        self.changed.0.push(id);
        self.by_name.remove_mut(&topic.name);
        self.by_id.remove_mut(&id);
        topic
    }

    pub(crate) fn load_if_resharded(&self, node: NodeId, shards: u16) -> Load {
        let mut load = Load::new(shards);
        for partition in self.iter().flat_map(|topic| &topic.partitions) {
            if let Some(position) = partition.position_of(node) {
                load.add(partition.slot, position == 0);
            }
        }
        load
    }

    pub(crate) fn reshard(&mut self, node: NodeId, shards: u16) {
        let load = self.load_if_resharded(node, shards);
        Arc::make_mut(&mut self.loads).0.insert(node, load);
    }

    /// Gives every replica on a node with a new data directory a new id. Returns the former ids.
    pub(crate) fn renew_replicas(&mut self, node: NodeId, now: Revision) -> Vec<ReplicaId> {
        let affected = self.iter().filter(|topic| topic.partitions.iter().any(|p| p.position_of(node).is_some()));
        let mut former = Vec::new();
        for id in affected.map(|topic| topic.id).collect::<Vec<_>>() {
            let topic = Arc::make_mut(self.by_id.get_mut(&id).expect("the topic was just listed"));
            topic.changed = now;
            self.changed.0.push(id);
            for partition in &mut topic.partitions {
                if let Some(position) = partition.position_of(node) {
                    former.push(partition.renew(position, ReplicaId(self.counters.replica.take()), now));
                }
            }
        }
        former
    }
}

fn runs(topic: &Topic) -> impl Iterator<Item = (ConsensusGroupId, u32)> {
    topic.partitions.chunk_by(|a, b| a.group.0 + 1 == b.group.0).scan(0, |next, run| {
        let first = *next;
        *next += run.len() as u32;
        Some((run[0].group, first))
    })
}

//! The topics, by id, by name and by consensus group.

use std::slice;
use std::sync::Arc;

use corelog_protocol::{ConsensusGroupId, NodeId, QualifiedName, ReplicaId, Revision, TopicId};

use super::load::{Load, Loads};
use super::replication::DEFAULT_REPLICAS;
use super::{Partition, Topic};
use crate::counters::Counter;
use crate::recent::Unstored;
use crate::{Map, footprint};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Topics {
    by_id: Map<TopicId, Arc<Topic>>,
    by_name: Map<QualifiedName, TopicId>,
    /// The first partition of each run whose consensus groups have consecutive ids.
    runs: Map<ConsensusGroupId, (TopicId, u32)>,
    /// The partitions that are moving a replica.
    moving: Map<ConsensusGroupId, ()>,
    /// The topics that get more replicas as nodes join, by how many they have.
    short: Map<(u8, TopicId), ()>,
    /// Those that the present command has changed.
    changed: Unstored<Vec<TopicId>>,
    loads: Arc<Loads>,
    partitions: u64,
    pub footprint: usize,
}

impl Topics {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_id.values()
    }

    pub fn get(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// A topic that an index or a consumer group refers to.
    pub fn known(&self, id: TopicId) -> &Arc<Topic> {
        self.get(id).expect("nothing refers to a deleted topic")
    }

    pub fn names(&self) -> &Map<QualifiedName, TopicId> {
        &self.by_name
    }

    pub fn loads(&self) -> &Loads {
        &self.loads
    }

    pub fn partitions(&self) -> u64 {
        self.partitions
    }

    pub fn locate(&self, group: ConsensusGroupId) -> Option<(&Arc<Topic>, u32)> {
        let (start, &(topic, first)) = self.runs.range(..=group).next_back()?;
        let number = first.checked_add(u32::try_from(group.0 - start.0).ok()?)?;
        let topic = self.known(topic);
        (topic.partitions.get(number as usize)?.group == group).then_some((topic, number))
    }

    pub fn add_node(&mut self, node: NodeId, shards: u16) {
        Arc::make_mut(&mut self.loads).0.insert(node, Load::new(shards));
    }

    pub fn remove_node(&mut self, node: NodeId) {
        Arc::make_mut(&mut self.loads).0.remove(&node);
    }

    /// The topic with this id or the next higher one, and all that follow it.
    pub fn iter_from(&self, first: TopicId) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_id.range(first..).map(|(_, topic)| topic)
    }

    pub fn take_changed(&mut self) -> Vec<TopicId> {
        let mut changed = std::mem::take(&mut self.changed.0);
        changed.dedup();
        changed
    }

    /// The topics that have the default number of replicas, and fewer than these, the oldest first.
    pub fn short_of(&self, replicas: u8) -> Vec<TopicId> {
        let mut ids: Vec<_> = self.short.range(..(replicas, TopicId(0))).map(|((_, id), ())| *id).collect();
        ids.sort_unstable();
        ids
    }

    pub fn move_count(&self) -> usize {
        self.moving.size()
    }

    pub fn moving(&self) -> impl Iterator<Item = &Partition> {
        self.moving.keys().filter_map(|group| self.partition(*group))
    }

    pub fn partition(&self, group: ConsensusGroupId) -> Option<&Partition> {
        self.locate(group).map(|(topic, number)| &topic.partitions[number as usize])
    }

    /// Changes the replicas of a partition that exists.
    pub fn edit<T>(&mut self, group: ConsensusGroupId, now: Revision, edit: impl FnOnce(&mut Partition) -> T) -> T {
        let (id, number) = self.locate(group).map(|(topic, number)| (topic.id, number)).expect("it exists");
        let topic = Arc::make_mut(self.by_id.get_mut(&id).expect("the topic was just found"));
        topic.changed = now;
        self.changed.0.push(id);
        let (partition, loads) = (&mut topic.partitions[number as usize], Arc::make_mut(&mut self.loads));
        loads.subtract(slice::from_ref(partition));
        partition.keep_founders();
        let outcome = edit(partition);
        loads.add(slice::from_ref(partition));
        match partition.moving {
            Some(_) => self.moving.insert_mut(group, ()),
            None => _ = self.moving.remove_mut(&group),
        }
        outcome
    }

    pub fn insert(&mut self, topic: Arc<Topic>) {
        for (group, number) in runs(&topic) {
            self.runs.insert_mut(group, (topic.id, number));
        }
        for partition in topic.partitions.iter().filter(|partition| partition.moving.is_some()) {
            self.moving.insert_mut(partition.group, ());
        }
        Arc::make_mut(&mut self.loads).add(&topic.partitions);
        self.footprint += footprint::topic(&topic.name, topic.partitions.len(), topic.widest);
        self.partitions += topic.partitions.len() as u64;
        if topic.by_default && usize::from(topic.replicas) < DEFAULT_REPLICAS {
            self.short.insert_mut((topic.replicas, topic.id), ());
        }
        self.changed.0.push(topic.id);
        self.by_name.insert_mut(topic.name.clone(), topic.id);
        self.by_id.insert_mut(topic.id, topic);
    }

    pub fn remove(&mut self, id: TopicId) -> Arc<Topic> {
        let topic = self.known(id).clone();
        for (group, _) in runs(&topic) {
            self.runs.remove_mut(&group);
        }
        for partition in topic.partitions.iter().filter(|partition| partition.moving.is_some()) {
            self.moving.remove_mut(&partition.group);
        }
        Arc::make_mut(&mut self.loads).subtract(&topic.partitions);
        self.footprint -= footprint::topic(&topic.name, topic.partitions.len(), topic.widest);
        self.partitions -= topic.partitions.len() as u64;
        self.short.remove_mut(&(topic.replicas, id));
        self.changed.0.push(id);
        self.by_name.remove_mut(&topic.name);
        self.by_id.remove_mut(&id);
        topic
    }

    pub fn load_if_resharded(&self, node: NodeId, shards: u16) -> Load {
        let mut load = Load::new(shards);
        for partition in self.iter().flat_map(|topic| &topic.partitions) {
            if let Some(position) = partition.position_of(node) {
                load.add(partition.slot, position == 0);
            }
        }
        load
    }

    pub fn reshard(&mut self, node: NodeId, shards: u16) {
        let load = self.load_if_resharded(node, shards);
        Arc::make_mut(&mut self.loads).0.insert(node, load);
    }

    /// Gives every replica on a node with a new data directory a new id. Returns the former ids.
    pub fn renew_replicas(&mut self, node: NodeId, now: Revision, ids: &mut Counter) -> Vec<ReplicaId> {
        let affected = self.iter().filter(|topic| topic.partitions.iter().any(|p| p.position_of(node).is_some()));
        let mut former = Vec::new();
        for id in affected.map(|topic| topic.id).collect::<Vec<_>>() {
            let topic = Arc::make_mut(self.by_id.get_mut(&id).expect("the topic was just listed"));
            topic.changed = now;
            self.changed.0.push(id);
            for partition in &mut topic.partitions {
                if let Some(position) = partition.position_of(node) {
                    former.push(partition.renew(position, ReplicaId(ids.take()), now));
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

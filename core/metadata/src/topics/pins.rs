//! Partitions that an operator has placed by hand.
//!
//! A pin says where a partition's replicas belong, and the planner makes the moves. It yields to a drain until the
//! node is resumed, and ends when one of its nodes is removed or its topic gets another number of replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use corelog_protocol::messages::{Done, Pins, Reassign, Reassignment};
use corelog_protocol::{NodeId, Revision, TopicId};

use super::operations::no_room;
use super::{Context, Partition, Topic, Topics};
use crate::limits::REPLICAS_PER_PARTITION;
use crate::snapshot::{Soundness, require};
use crate::{Nodes, Result, footprint};

/// The pins of a snapshot, by consensus group: the nodes, and the former ones.
pub(crate) type StoredPins = BTreeMap<u64, (Vec<u32>, Option<Vec<u32>>)>;

/// Where a partition's replicas belong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    /// The first is the preferred leader.
    pub nodes: Box<[NodeId]>,
    /// Until the replicas have arrived, where a cancellation takes them back to.
    former: Option<Box<[NodeId]>>,
}

impl Topic {
    /// The copies that one of its partitions is to have.
    pub fn replicas_of(&self, partition: &Partition) -> usize {
        partition.pin.as_ref().map_or(self.replicas.into(), |pin| pin.nodes.len())
    }

    pub(crate) fn pins(&self) -> Pins {
        let numbered = (0..).zip(&self.partitions);
        Pins { partitions: numbered.filter_map(|(at, it)| Some((at, it.pin.as_ref()?.nodes.to_vec()))).collect() }
    }
}

impl Partition {
    /// While it is being reassigned or moves a replica, the nodes that it will have, the preferred leader first.
    pub fn destination(&self) -> Option<Vec<NodeId>> {
        if let Some(pin) = self.pin.as_ref().filter(|pin| pin.former.is_some()) {
            return Some(pin.nodes.to_vec());
        }
        let mut moved = self.moving.map(|_| self.clone())?;
        moved.finish_move();
        Some(moved.nodes().collect())
    }

    fn pin_in_place(&mut self) {
        self.pin = Some(Box::new(Pin { nodes: self.nodes().collect(), former: None }));
    }

    /// If the replicas are on the pinned nodes, puts them in the pin's order and ends the reassignment.
    pub(super) fn settle_pin(&mut self) {
        let Some(pin) = self.pin.as_ref().filter(|pin| self.moving.is_none() && pin.nodes.len() == self.replicas.len())
        else {
            return;
        };
        let replica = |node: &NodeId| self.position_of(*node).map(|position| self.replicas[position]);
        if let Some(ordered) = pin.nodes.iter().map(replica).collect() {
            self.keep_founders();
            self.replicas = ordered;
            self.pin_in_place();
        }
    }

    /// Where a cancellation takes the replicas. One that only leaves is not called back.
    fn origin(&self) -> Box<[NodeId]> {
        match self.pin.as_ref().and_then(|pin| pin.former.clone()) {
            Some(former) => former,
            None if self.joiner().is_some() => self.settled_nodes().collect(),
            None => self.members().map(|replica| replica.node).collect(),
        }
    }
}

/// Pins new partitions to the nodes that they are created on. Without their pins they add `bytes` to the footprint.
pub(super) fn pin_new(topics: &Topics, ctx: Context, partitions: &mut [Partition], bytes: usize) -> Result<()> {
    partitions.iter_mut().for_each(Partition::pin_in_place);
    footprint::check_room(topics, ctx.consumer_groups, bytes + partitions.len() * footprint::PIN)
}

/// The pin that a partition gets, or why it cannot be reassigned.
pub(crate) fn plan(
    topics: &Topics,
    cluster: &Nodes,
    topic: &Topic,
    number: u32,
    wish: &Reassignment,
) -> Result<Option<Pin>> {
    let Some(partition) = topic.partitions.get(number as usize) else {
        refuse!(PartitionNotFound, "topic `{}` has no partition {number}; check its partitions", topic.name);
    };
    let nodes = match wish {
        Reassignment::Unpin => return Ok(None),
        Reassignment::To(nodes) => nodes.as_slice().into(),
        Reassignment::Cancel if partition.destination().is_some() => partition.origin(),
        Reassignment::Cancel => {
            refuse!(NoReassignment, "partition {number} of topic `{}` is not moving; check its number", topic.name)
        }
    };
    check_nodes(cluster, &nodes)?;
    topic.settings.check_replicas(nodes.len() as u8)?;
    if let Some(node) = nodes.iter().find(|node| !cluster.is_active(**node)) {
        refuse!(InvalidAssignment, "node {node} is draining or being removed; resume it, or choose other nodes");
    }
    if !nodes.iter().all(|node| partition.position_of(*node).is_some() || topics.can_take(*node, partition)) {
        return Err(no_room());
    }
    Ok(Some(Pin { nodes, former: Some(partition.origin()) }))
}

fn check_nodes(cluster: &Nodes, nodes: &[NodeId]) -> Result<()> {
    if !(1..=usize::from(REPLICAS_PER_PARTITION)).contains(&nodes.len()) {
        refuse!(
            InvalidAssignment,
            "a partition cannot have {} replicas; name 1 to {REPLICAS_PER_PARTITION}",
            nodes.len()
        );
    }
    for (position, node) in nodes.iter().enumerate() {
        cluster.find(*node)?;
        if nodes[..position].contains(node) {
            refuse!(InvalidAssignment, "node {node} is named twice for one partition; name it once");
        }
    }
    Ok(())
}

/// The topic, the most replicas that any of its partitions has had or is to have, and each partition's new pin.
pub(crate) fn check(topics: &Topics, ctx: Context, request: &Reassign) -> Result<(TopicId, u8, Vec<Option<Pin>>)> {
    let topic = topics.find(ctx.streams, &request.name)?;
    let (mut named, mut pins, mut added) = (BTreeSet::new(), Vec::new(), 0);
    for (number, wish) in &request.partitions {
        if !named.insert(number) {
            refuse!(InvalidArgument, "partition {number} is named twice; name it once");
        }
        let pin = plan(topics, ctx.nodes, topic, *number, wish)?;
        added += footprint::PIN * usize::from(pin.is_some() && topic.partitions[*number as usize].pin.is_none());
        pins.push(pin);
    }
    let widest = pins.iter().flatten().map(|pin| pin.nodes.len() as u8).fold(topic.widest, u8::max);
    added += topic.partitions.len() * (footprint::partition(widest) - footprint::partition(topic.widest));
    footprint::check_room(topics, ctx.consumer_groups, added)?;
    Ok((topic.id, widest, pins))
}

pub(crate) fn reassign(topics: &mut Topics, ctx: Context, request: &Reassign) -> Result<Done> {
    let (id, widest, pins) = check(topics, ctx, request)?;
    topics.update(id, ctx.revision, |topic| {
        for ((number, _), pin) in request.partitions.iter().zip(pins) {
            let partition = &mut topic.partitions[*number as usize];
            partition.pin = pin.map(Box::new);
            partition.settle_pin();
        }
        (topic.widest, topic.changed) = (widest, ctx.revision);
        // This is how Kafka's tools change a topic's number of replicas.
        let mut counts = topic.partitions.iter().map(|it| it.pin.as_ref().map(|pin| pin.nodes.len() as u8));
        if let Some(count) = counts.next().flatten().filter(|first| counts.all(|count| count == Some(*first))) {
            (topic.replicas, topic.by_default) = (count, false);
        }
    });
    Ok(Done {})
}

/// Ends the pins that name a node which has left the cluster.
pub(crate) fn forget_node(topics: &mut Topics, node: NodeId, now: Revision) {
    let names_it = |pin: &Pin| pin.nodes.contains(&node) || pin.former.as_ref().is_some_and(|it| it.contains(&node));
    let is_hit = |partition: &Partition| partition.pin.as_deref().is_some_and(names_it);
    let hit: Vec<_> = topics.iter().filter(|topic| topic.partitions.iter().any(is_hit)).map(|topic| topic.id).collect();
    for id in hit {
        topics.update(id, now, |topic| {
            for partition in topic.partitions.iter_mut().filter(|partition| is_hit(partition)) {
                match &mut partition.pin {
                    // Only the way back is gone.
                    Some(pin) if !pin.nodes.contains(&node) => pin.former = Some(pin.nodes.clone()),
                    pin => *pin = None,
                }
            }
            topic.changed = now;
        });
    }
}

pub(crate) fn store(topics: &Topics) -> StoredPins {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect::<Vec<_>>();
    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let pins = partitions.filter_map(|partition| Some((partition.group.0, partition.pin.as_ref()?)));
    pins.map(|(group, pin)| (group, (ids(&pin.nodes), pin.former.as_deref().map(ids)))).collect()
}

pub(crate) fn load(mut pins: StoredPins, topics: &mut [Arc<Topic>]) -> Soundness {
    let ids = |nodes: Vec<u32>| nodes.into_iter().map(NodeId).collect::<Box<[_]>>();
    for partition in topics.iter_mut().flat_map(|topic| &mut Arc::make_mut(topic).partitions) {
        let stored = pins.remove(&partition.group.0);
        partition.pin = stored.map(|(nodes, former)| Box::new(Pin { nodes: ids(nodes), former: former.map(ids) }));
    }
    require(pins.is_empty(), "it pins an unknown partition")
}

impl Pin {
    /// Whether commands could have led to this pin of a snapshot.
    pub(super) fn is_sound(&self, cluster: &Nodes, topic: &Topic) -> bool {
        let mut lists = [&self.nodes].into_iter().chain(&self.former);
        self.nodes.len() <= topic.widest.into() && lists.all(|nodes| check_nodes(cluster, nodes).is_ok())
    }
}

//! Draining, resuming and removing nodes.

use std::sync::Arc;

use corelog_protocol::messages::{Done, NodeHoldings, NodeState, SetNodeState};
use corelog_protocol::{NodeId, Revision};

use crate::limits::NODES;
use crate::topics::pins;
use crate::{Health, Nodes, Partition, Result, Topic, Topics};

impl Nodes {
    pub(crate) fn emptied(&self, topics: &Topics) -> impl Iterator<Item = NodeId> {
        let leaving = self.iter().filter(|node| node.state == NodeState::Removing).map(|node| node.registration.id);
        leaving.filter(|node| topics.loads().0[node].total.replicas == 0)
    }

    pub(crate) fn check_state(&self, topics: &Topics, request: &SetNodeState) -> Result<()> {
        let SetNodeState { node: id, state, .. } = *request;
        let present = self.find(id)?.state;
        if state == present || state == NodeState::Active {
            return Ok(());
        }
        if present == NodeState::Removing {
            refuse!(Conflict, "node {id} is being removed; resume it first if it is to stay");
        }
        let others = self.active().filter(|node| *node != id).count();
        if others == 0 {
            refuse!(Unsafe, "node {id} is the only node that takes replicas; add or resume another first");
        }
        if state == NodeState::Removing
            && let Some(Topic { name, replicas, .. }) =
                topics.iter().map(Arc::as_ref).find(|topic| usize::from(topic.replicas) > others)
        {
            refuse!(
                Unsafe,
                "topic `{name}` has {replicas} replicas, and without node {id} there are nodes for only {others}; add \
                 or resume a node, or lower the topic's replicas first"
            );
        }
        Ok(())
    }

    /// Refuses to drain or remove a node that the cluster cannot do without, because others are down.
    pub fn check_departure(&self, topics: &Topics, request: &SetNodeState, health: &Health) -> Result<()> {
        let SetNodeState { node, state, .. } = *request;
        match state {
            _ if self.get(node).is_none_or(|node| node.state == state) => Ok(()),
            NodeState::Active => Ok(()),
            NodeState::Draining => self.check_drain(topics, node, health),
            NodeState::Removing => self.check_removal(topics, node, health),
        }
    }

    /// A node is drained so that it can be stopped. Groups of one or two never survive that, and are exempt.
    fn check_drain(&self, topics: &Topics, node: NodeId, health: &Health) -> Result<()> {
        let mut stopped = health.clone();
        stopped.0.remove(&node);
        let needs_it = |members: &[NodeId]| {
            members.len() > 2
                && health.has_majority(members.iter().copied())
                && !stopped.has_majority(members.iter().copied())
        };
        let voters = self.voters_without(None);
        if needs_it(&voters) {
            let remedy = remedy(&voters, health);
            refuse!(Unsafe, "without node {node} the metadata group would have no majority; {remedy}");
        }
        for (topic, number, partition) in topics.partitions_on(node) {
            let members: Vec<_> = partition.nodes().collect();
            if needs_it(&members) && !self.has_spare(topics, partition, health) {
                let (name, remedy) = (&topic.name, remedy(&members, health));
                refuse!(
                    Unsafe,
                    "without node {node}, partition {number} of topic `{name}` would have no majority; {remedy}"
                );
            }
        }
        Ok(())
    }

    fn check_removal(&self, topics: &Topics, node: NodeId, health: &Health) -> Result<()> {
        let voters = self.voters_without(Some(node));
        if !health.has_majority(voters.iter().copied()) {
            let remedy = remedy(&voters, health);
            refuse!(Unsafe, "without node {node} the metadata group would have no majority; {remedy}");
        }
        // The leaving node keeps its vote until its successor has caught up.
        let present = self.voters_without(None);
        if let Some(heir) = voters.iter().find(|voter| !present.contains(voter) && !health.is_up(**voter)) {
            refuse!(
                Unsafe,
                "node {heir} would gain the vote of node {node} in the metadata group, but is down; first bring back \
                 or remove node {heir}"
            );
        }
        for (topic, number, partition) in topics.partitions_on(node) {
            let (name, members) = (&topic.name, partition.settled_nodes().collect::<Vec<_>>());
            if members == [node] && !health.is_up(node) {
                refuse!(
                    Unsafe,
                    "node {node} is down, and has the only copy of partition {number} of topic `{name}`; start it, or \
                     delete the topic"
                );
            }
            if !health.has_majority(members.iter().copied()) {
                let remedy = remedy(&members, health);
                refuse!(
                    Unsafe,
                    "partition {number} of topic `{name}` has no majority, so its replica cannot leave node {node}; \
                     {remedy}, or delete the topic"
                );
            }
            if !self.can_leave(topics, node, topic, partition, health) {
                refuse!(
                    Unsafe,
                    "no node that is up could take partition {number} of topic `{name}` from node {node}; start the \
                     nodes that are down, or add one"
                );
            }
        }
        Ok(())
    }

    /// What a node still holds, and how much of that has nowhere to go. `leader` is the node that answers.
    pub fn holdings(&self, topics: &Topics, node: NodeId, leader: NodeId, health: &Health) -> Result<NodeHoldings> {
        let could_lead = |other: NodeId| other != node && self.is_active(other) && health.is_up(other);
        let leads_metadata = leader == node && self.voters_without(None).into_iter().any(could_lead);
        let state = self.find(node)?.state;
        let mut holdings = NodeHoldings { state, replicas: 0, moving: 0, stranded: 0, sole: 0, leads_metadata };
        for (topic, _, partition) in topics.partitions_on(node) {
            holdings.replicas += 1;
            if !self.can_leave(topics, node, topic, partition, health) {
                holdings.stranded += 1;
                // Either end of a move may hold only a part of the log.
                let mut whole = partition.settled_nodes().filter(|other| Some(*other) != partition.leaver());
                holdings.sole += u64::from(!whole.any(could_lead));
            } else if partition.leaver() == Some(node) {
                holdings.moving += 1;
            }
        }
        Ok(holdings)
    }

    /// Whether the partition can reach its number of replicas without this node.
    fn can_leave(&self, topics: &Topics, node: NodeId, topic: &Topic, partition: &Partition, health: &Health) -> bool {
        let enough_stay = partition.nodes().filter(|other| self.is_active(*other) && *other != node).count()
            >= topic.replicas_of(partition);
        health.has_majority(partition.settled_nodes())
            && (partition.leaver() == Some(node) || enough_stay || self.has_spare(topics, partition, health))
    }

    fn has_spare(&self, topics: &Topics, partition: &Partition, health: &Health) -> bool {
        self.active().any(|node| health.of(node) == crate::Condition::Up && topics.can_take(node, partition))
    }

    /// Drops a node that is being removed and holds no replica any more.
    pub(crate) fn forget(&mut self, topics: &mut Topics, now: Revision, id: NodeId) -> Result<Done> {
        if !self.emptied(topics).any(|node| node == id) {
            refuse!(Conflict, "node {id} is not ready to be forgotten; remove it first");
        }
        let nodes = Arc::make_mut(&mut self.by_id);
        let gone = nodes.remove(&id).expect("the node was just found");
        nodes.values_mut().for_each(|node| node.rank -= u32::from(node.rank > gone.rank));
        self.settings.forget(id);
        pins::forget_node(topics, id, now);
        topics.remove_node(id);
        topics.retired.extend([gone.metadata_replica]);
        topics.placement_revision = now;
        let removed = Arc::make_mut(&mut self.removed);
        removed.insert(0, (id, gone.registration.directory));
        removed.truncate(NODES);
        self.raise_format();
        Ok(Done {})
    }
}

fn remedy(members: &[NodeId], health: &Health) -> String {
    let down: Vec<_> = members.iter().filter(|node| !health.is_up(**node)).map(|node| format!("node {node}")).collect();
    format!("first bring back {}", down.join(" or "))
}

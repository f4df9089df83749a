//! Draining, resuming and removing nodes.

use std::sync::Arc;

use corelog_protocol::messages::{Done, NodeHoldings, NodeState, SetNodeState};
use corelog_protocol::{DirectoryId, NodeId};

use crate::limits::{METADATA_VOTERS, NODES};
use crate::{Health, Node, Partition, Result, Topic, View};

impl View {
    /// Whether the node is in the cluster, and is neither draining nor being removed.
    pub fn is_active(&self, node: NodeId) -> bool {
        self.node(node).is_some_and(|node| node.state == NodeState::Active)
    }

    /// Whether this data directory is that of a node which has been removed.
    pub fn has_removed(&self, directory: DirectoryId) -> bool {
        self.removed.iter().any(|(_, removed)| *removed == directory)
    }

    /// The nodes that have been removed, and whose ids no other has taken since.
    pub fn removed_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.removed.iter().map(|(node, _)| *node).filter(|node| !self.nodes.contains_key(node))
    }

    /// The nodes that are being removed, and hold no partition any more.
    pub fn emptied_nodes(&self) -> impl Iterator<Item = NodeId> {
        let leaving = self.nodes().filter(|node| node.state == NodeState::Removing).map(|node| node.registration.id);
        leaving.filter(|node| self.topics.loads().0[node].total.replicas == 0)
    }

    pub(crate) fn active_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|node| node.state == NodeState::Active).map(|node| node.registration.id)
    }

    /// The nodes that are not being removed.
    pub(crate) fn staying_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|node| node.state != NodeState::Removing)
    }

    /// The nodes that vote in the metadata group if `leaver` is removed too.
    pub(crate) fn voters_without(&self, leaver: Option<NodeId>) -> Vec<NodeId> {
        let mut nodes: Vec<_> = self.staying_nodes().filter(|node| Some(node.registration.id) != leaver).collect();
        nodes.sort_by_key(|node| node.rank);
        nodes.iter().take(METADATA_VOTERS).map(|node| node.registration.id).collect()
    }

    fn node_numbered(&self, id: NodeId) -> Result<&Node> {
        let Some(node) = self.node(id) else {
            refuse!(NodeNotFound, "the cluster has no node {id}; check the id against the cluster's status");
        };
        Ok(node)
    }

    pub(crate) fn check_node_state(&self, &SetNodeState { node: id, state, .. }: &SetNodeState) -> Result<()> {
        let present = self.node_numbered(id)?.state;
        if state == present || state == NodeState::Active {
            return Ok(());
        }
        if present == NodeState::Removing {
            refuse!(Conflict, "node {id} is being removed; resume it first if it is to stay");
        }
        let others = self.active_nodes().filter(|node| *node != id).count();
        if others == 0 {
            refuse!(Unsafe, "node {id} is the only node that takes replicas; add or resume another first");
        }
        if state == NodeState::Removing
            && let Some(Topic { name, replicas, .. }) =
                self.topics().map(Arc::as_ref).find(|topic| usize::from(topic.replicas) > others)
        {
            refuse!(
                Unsafe,
                "topic `{name}` has {replicas} replicas, and without node {id} there are nodes for only {others}; add \
                 or resume a node, or lower the topic's replicas first"
            );
        }
        Ok(())
    }

    pub(crate) fn set_node_state(&mut self, request: &SetNodeState) -> Result<Done> {
        self.check_node_state(request)?;
        Arc::make_mut(&mut self.nodes).get_mut(&request.node).expect("the node was just checked").state = request.state;
        self.placement_revision = self.revision;
        self.grow_default_replicas();
        Ok(Done {})
    }

    /// Refuses to drain or remove a node that the cluster cannot do without, because others are down.
    pub fn check_departure(&self, &SetNodeState { node, state, .. }: &SetNodeState, health: &Health) -> Result<()> {
        match state {
            _ if self.node(node).is_none_or(|node| node.state == state) => Ok(()),
            NodeState::Active => Ok(()),
            NodeState::Draining => self.check_drain(node, health),
            NodeState::Removing => self.check_removal(node, health),
        }
    }

    /// A node is drained so that it can be stopped. A group of one or two never survives that, and is no reason.
    fn check_drain(&self, node: NodeId, health: &Health) -> Result<()> {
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
        for (topic, number, partition) in self.partitions_on(node) {
            let members: Vec<_> = partition.nodes().collect();
            if needs_it(&members) && !self.has_spare(partition, health) {
                let (name, remedy) = (&topic.name, remedy(&members, health));
                refuse!(
                    Unsafe,
                    "without node {node}, partition {number} of topic `{name}` would have no majority; {remedy}"
                );
            }
        }
        Ok(())
    }

    fn check_removal(&self, node: NodeId, health: &Health) -> Result<()> {
        let voters = self.voters_without(Some(node));
        if !health.has_majority(voters.iter().copied()) {
            let remedy = remedy(&voters, health);
            refuse!(Unsafe, "without node {node} the metadata group would have no majority; {remedy}");
        }
        // The leaver keeps its vote until its heir has caught up.
        let present = self.voters_without(None);
        if let Some(heir) = voters.iter().find(|voter| !present.contains(voter) && !health.is_up(**voter)) {
            refuse!(
                Unsafe,
                "node {heir} would gain the vote of node {node} in the metadata group, but is down; first bring back \
                 or remove node {heir}"
            );
        }
        for (topic, number, partition) in self.partitions_on(node) {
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
            if !self.can_leave(node, topic, partition, health) {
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
    pub fn describe_node(&self, node: NodeId, leader: NodeId, health: &Health) -> Result<NodeHoldings> {
        let could_lead = |other: NodeId| other != node && self.is_active(other) && health.is_up(other);
        let leads_metadata = leader == node && self.voters_without(None).into_iter().any(could_lead);
        let state = self.node_numbered(node)?.state;
        let mut holdings = NodeHoldings { state, replicas: 0, moving: 0, stranded: 0, sole: 0, leads_metadata };
        for (topic, _, partition) in self.partitions_on(node) {
            holdings.replicas += 1;
            if !self.can_leave(node, topic, partition, health) {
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

    pub(crate) fn forget_node(&mut self, id: NodeId) -> Result<Done> {
        if !self.emptied_nodes().any(|node| node == id) {
            refuse!(Conflict, "node {id} is not ready to be forgotten; remove it first");
        }
        let nodes = Arc::make_mut(&mut self.nodes);
        let gone = nodes.remove(&id).expect("the node was just found");
        nodes.values_mut().for_each(|node| node.rank -= u32::from(node.rank > gone.rank));
        self.topics.remove_node(id);
        self.retired.extend([gone.metadata_replica]);
        let removed = Arc::make_mut(&mut self.removed);
        removed.insert(0, (id, gone.registration.directory));
        removed.truncate(NODES);
        self.placement_revision = self.revision;
        self.raise_format();
        Ok(Done {})
    }

    fn partitions_on(&self, node: NodeId) -> impl Iterator<Item = (&Topic, usize, &Partition)> {
        let all = self.topics().flat_map(|topic| {
            topic.partitions.iter().enumerate().map(move |(number, partition)| (topic.as_ref(), number, partition))
        });
        all.filter(move |(_, _, partition)| partition.nodes().any(|other| other == node))
    }

    /// Whether the partition can reach its number of replicas without this node.
    fn can_leave(&self, node: NodeId, topic: &Topic, partition: &Partition, health: &Health) -> bool {
        let enough_stay = partition.nodes().filter(|other| self.is_active(*other) && *other != node).count()
            >= usize::from(topic.replicas);
        health.has_majority(partition.settled_nodes())
            && (partition.leaver() == Some(node) || enough_stay || self.has_spare(partition, health))
    }

    fn has_spare(&self, partition: &Partition, health: &Health) -> bool {
        self.active_nodes().any(|node| health.of(node) == crate::Condition::Up && self.can_take(node, partition))
    }
}

fn remedy(members: &[NodeId], health: &Health) -> String {
    let down: Vec<_> = members.iter().filter(|node| !health.is_up(**node)).map(|node| format!("node {node}")).collect();
    format!("first bring back {}", down.join(" or "))
}

//! Which replica of a partition moves next, and where to.

use corelog_protocol::NodeId;
use corelog_protocol::messages::{Move, NodeState};

use super::projection::Projection;
use crate::{Condition, Partition, Topic};

impl Projection<'_> {
    pub fn next_move(&self, topic: &Topic, partition: &Partition) -> Option<Move> {
        // Without a majority the group could not change its members, and the move would only block others.
        if !self.health.has_majority(partition.nodes()) {
            return None;
        }
        if let Some(pinned) = self.pinned_nodes(partition) {
            return self.move_towards(pinned, partition);
        }
        let (has, wants) = (partition.replicas.len(), topic.replicas_of(partition));
        if has < wants {
            return self.best_target(partition, None).map(|to| Move { from: None, to: Some(to) });
        }
        if has > wants {
            return Some(Move { from: Some(self.most_dispensable(partition)), to: None });
        }
        let departing = partition.nodes().filter(|node| !self.view.nodes.is_active(*node));
        if let Some(from) = departing.max_by_key(|node| (self.is_removing(*node), !self.health.is_up(*node))) {
            return self.best_target(partition, Some(from)).map(|to| Move { from: Some(from), to: Some(to) });
        }
        let may_even = self.balance && partition.pin.is_none();
        self.evening_move(partition).filter(|_| may_even && partition.nodes().all(|node| self.health.is_up(node)))
    }

    /// The replica that should leave in place of the one that the move has chosen.
    pub fn diversion(&self, partition: &Partition) -> Option<NodeId> {
        let is_unfit = |&node: &NodeId| {
            !self.view.nodes.is_active(node)
                || self.health.of(node) == Condition::Lost
                || self.timeouts.is_backed_off(node)
                || self.pinned_nodes(partition).is_some_and(|pinned| !pinned.contains(&node))
        };
        partition.joiner().filter(is_unfit).or_else(|| self.blocker(partition))
    }

    /// A dead member that has no vote yet would keep the move from ending, and so its own removal. Only the partition's
    /// leader knows who votes, so several dead members that are being removed take turns.
    fn blocker(&self, partition: &Partition) -> Option<NodeId> {
        let blocks = |node: &NodeId| self.is_removing(*node) && !self.health.is_up(*node);
        let Some(leaver) = partition.leaver() else { return partition.nodes().find(blocks) };
        let may_stay = self.health.is_up(leaver) && !self.timeouts.is_backed_off(leaver);
        let has_had_its_turn = blocks(&leaver) && self.timeouts.is_overdue(partition);
        let later = partition.nodes().skip_while(|node| *node != leaver).skip(1);
        let earlier = partition.nodes().take_while(|node| *node != leaver);
        later.chain(earlier).find(blocks).filter(|_| may_stay || has_had_its_turn)
    }

    fn best_target(&self, partition: &Partition, from: Option<NodeId>) -> Option<NodeId> {
        let key = |node: &NodeId| {
            let load = &self.loads[node];
            (self.rack_mates(partition, *node, from), load.replicas, load.of_topic)
        };
        self.targets(partition).min_by_key(key)
    }

    fn most_dispensable(&self, partition: &Partition) -> NodeId {
        let key = |&node: &NodeId| {
            let (load, mates) = (&self.loads[&node], self.rack_mates(partition, node, Some(node)));
            let unfit = (!self.health.is_up(node), self.is_removing(node), !self.view.nodes.is_active(node));
            (unfit, mates, node != partition.preferred(), load.replicas)
        };
        partition.nodes().max_by_key(key).expect("a partition has a replica")
    }

    /// A move that spreads the partition over more racks, or else evens out the nodes and keeps the topic as even.
    fn evening_move(&self, partition: &Partition) -> Option<Move> {
        let pairs = self.targets(partition).flat_map(|to| partition.nodes().map(move |from| (from, to)));
        let gains = pairs.filter_map(|(from, to)| {
            let [here, there] = [from, to].map(|node| self.rack_mates(partition, node, Some(from)));
            let (source, target) = (&self.loads[&from], &self.loads[&to]);
            let gap = source.replicas - target.replicas;
            let is_gain = here > there || (here == there && gap > 1 && source.of_topic > target.of_topic);
            is_gain.then(|| ((here - there, gap), Move { from: Some(from), to: Some(to) }))
        });
        gains.max_by_key(|(gain, _)| *gain).map(|(_, moving)| moving)
    }

    fn targets(&self, partition: &Partition) -> impl Iterator<Item = NodeId> {
        self.loads.keys().copied().filter(|node| self.can_receive(*node, partition))
    }

    pub fn can_receive(&self, node: NodeId, partition: &Partition) -> bool {
        self.loads[&node].is_open && !self.timeouts.is_backed_off(node) && self.view.topics.can_take(node, partition)
    }

    /// The replicas in the rack of `node`, not counting that on `leaver`.
    fn rack_mates(&self, partition: &Partition, node: NodeId, leaver: Option<NodeId>) -> usize {
        let rack = self.loads[&node].rack;
        partition.nodes().filter(|other| Some(*other) != leaver && self.loads[other].rack == rack).count()
    }

    fn is_removing(&self, node: NodeId) -> bool {
        self.view.node(node).is_some_and(|node| node.state == NodeState::Removing)
    }
}

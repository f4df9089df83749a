//! The moves that take a partition to the nodes which it is pinned to.

use corelog_protocol::NodeId;
use corelog_protocol::messages::Move;

use super::projection::Projection;
use crate::Partition;

impl Projection<'_> {
    /// The nodes that a partition is pinned to, unless a drain or a removal would have to wait for them.
    pub fn pinned_nodes<'p>(&self, partition: &'p Partition) -> Option<&'p [NodeId]> {
        let (nodes, is_active) = (&partition.pin.as_ref()?.nodes[..], |node| self.view.nodes.is_active(node));
        let is_ready = |node: &NodeId| partition.position_of(*node).is_some() || self.can_receive(*node, partition);
        let holds_up_nobody = partition.nodes().all(is_active) || nodes.iter().all(is_ready);
        (nodes.iter().copied().all(is_active) && holds_up_nobody).then_some(nodes)
    }

    /// The partition gets fewer replicas only once it has all that are to stay.
    pub fn move_towards(&self, pinned: &[NodeId], partition: &Partition) -> Option<Move> {
        let mut missing = pinned.iter().copied().filter(|node| partition.position_of(*node).is_none()).peekable();
        let to = match missing.peek() {
            Some(_) => Some(missing.find(|node| self.can_receive(*node, partition))?),
            None => None,
        };
        let surplus = partition.nodes().filter(|node| !pinned.contains(node));
        let from = surplus.max_by_key(|node| (!self.health.is_up(*node), *node != partition.preferred()));
        let from = from.filter(|_| partition.replicas.len() >= pinned.len());
        let members = partition.nodes().filter(|node| Some(*node) != from).chain(to);
        (from != to && self.health.has_majority(members)).then_some(Move { from, to })
    }
}

//! What the metadata leader sees of the nodes. It guides plans, and never the applying of a command.

use std::collections::BTreeMap;

use corelog_protocol::NodeId;

/// How one node seems to the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It is connected.
    Up,
    /// It is connected, but its disk takes no more records.
    Full,
    /// It is connected, but much slower than the others.
    Slow,
    /// It is not connected.
    Down,
    /// It has been down for so long that a move does not wait for it.
    Lost,
}

/// The condition of each node. One that is missing counts as down.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health(pub BTreeMap<NodeId, Condition>);

impl Health {
    pub(crate) fn of(&self, node: NodeId) -> Condition {
        self.0.get(&node).copied().unwrap_or(Condition::Down)
    }

    pub(crate) fn is_up(&self, node: NodeId) -> bool {
        matches!(self.of(node), Condition::Up | Condition::Full | Condition::Slow)
    }

    /// Whether more than half of these nodes are up.
    pub(crate) fn has_majority(&self, nodes: impl Iterator<Item = NodeId>) -> bool {
        nodes.map(|node| if self.is_up(node) { 1 } else { -1 }).sum::<i32>() > 0
    }
}

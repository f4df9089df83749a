//! Draining, resuming and removing nodes.

use corelog_protocol::messages::{self, DescribeNode, SetNodeState};
use corelog_protocol::{ErrorCode, NodeId};

use crate::{Client, Result};

/// What the operator wants of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// The node takes its share of replicas and leaders.
    Active,
    /// The node gives up what other nodes can take, and takes nothing new.
    Draining,
    /// The node gives up everything, and is then forgotten.
    Removing,
}

/// How far a node has come in giving up its work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeProgress {
    /// What is wanted of it.
    pub state: NodeState,
    /// The partition replicas on it.
    pub replicas: u64,
    /// The replicas that are moving away now.
    pub moving: u64,
    /// The replicas that stay, because no other node can take them at the moment.
    pub stranded: u64,
    /// The partitions that it leads.
    pub leaders: u64,
    /// The stranded replicas whose partitions no other node could lead either. A drain waits for them.
    pub sole: u64,
    /// Whether it leads the metadata group while another node could.
    pub leads_metadata: bool,
}

impl NodeProgress {
    /// Whether it is draining, and has given up all that it can, and no partition depends on it alone.
    pub fn is_drained(&self) -> bool {
        self.state == NodeState::Draining
            && self.replicas == self.stranded
            && self.sole == 0
            && self.leaders == 0
            && !self.leads_metadata
    }
}

impl Client {
    /// Starts to move leaderships and replicas off a node, as far as other nodes can take them. It gets no new ones
    /// until it is resumed. [`Client::node_progress`] tells how far it has come.
    ///
    /// Fails with [`ErrorCode::Unsafe`] if others are down, so that a majority depends on this node.
    pub async fn drain_node(&self, node: u32) -> Result<()> {
        self.set_node_state(node, messages::NodeState::Draining).await
    }

    /// Lets a node take replicas and leaderships again. This also calls off a removal that has not ended.
    pub async fn resume_node(&self, node: u32) -> Result<()> {
        self.set_node_state(node, messages::NodeState::Active).await
    }

    /// Starts to copy a node's replicas to other nodes, whether it runs or not. The cluster then forgets the node, and
    /// refuses its data directory. [`Client::node_progress`] tells how far it has come.
    ///
    /// Fails with [`ErrorCode::Unsafe`] if it would cost a majority, or a copy that no node can replace.
    pub async fn remove_node(&self, node: u32) -> Result<()> {
        self.set_node_state(node, messages::NodeState::Removing).await
    }

    /// What a node still holds and leads, or `None` if the cluster has no such node, as after its removal.
    pub async fn node_progress(&self, node: u32) -> Result<Option<NodeProgress>> {
        let holdings = match self.call(DescribeNode { node: NodeId(node) }).await {
            Err(error) if error.code() == Some(ErrorCode::NodeNotFound) => return Ok(None),
            holdings => holdings?,
        };
        Ok(Some(NodeProgress {
            state: NodeState::of(holdings.state),
            replicas: holdings.replicas,
            moving: holdings.moving,
            stranded: holdings.stranded,
            leaders: self.leaders_on(NodeId(node)).await?,
            sole: holdings.sole,
            leads_metadata: holdings.leads_metadata,
        }))
    }

    async fn set_node_state(&self, node: u32, state: messages::NodeState) -> Result<()> {
        self.write(|write| SetNodeState { write, node: NodeId(node), state }).await.map(drop)
    }
}

impl NodeState {
    pub(super) fn of(state: messages::NodeState) -> Self {
        match state {
            messages::NodeState::Active => Self::Active,
            messages::NodeState::Draining => Self::Draining,
            messages::NodeState::Removing => Self::Removing,
        }
    }
}

//! Messages about draining and removing nodes, and about moving replicas.

use serde::{Deserialize, Serialize};

use super::WriteId;
use crate::{ConsensusGroupId, NodeId, QualifiedName, Revision};

/// What the operator wants of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeState {
    /// It takes its share of replicas and leaders.
    Active,
    /// It gives up what other nodes can take, and takes nothing new.
    Draining,
    /// It gives up everything, and is then forgotten.
    Removing,
}

/// One change to a partition's replicas. A partition makes one move at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Starts a move.
    Start(Move),
    /// Changes the move under way, so that this node's replica is the one to leave. Naming the newcomer abandons it.
    Divert(NodeId),
    /// Makes this node's replica the preferred leader.
    Prefer(NodeId),
}

messages! {
    /// Drains a node, resumes it, or starts to remove it.
    pub struct SetNodeState {
        /// Names this write.
        pub write: WriteId,
        /// The node.
        pub node: NodeId,
        /// What is wanted of it.
        pub state: NodeState,
    }

    /// Asks how far a node has come in giving up its replicas.
    pub struct DescribeNode {
        /// The node.
        pub node: NodeId,
    }

    /// What a node still holds.
    pub struct NodeHoldings {
        /// What is wanted of it.
        pub state: NodeState,
        /// The partition replicas on it.
        pub replicas: u64,
        /// Those of them that are moving away.
        pub moving: u64,
        /// The replicas that no other node could take at the moment.
        pub stranded: u64,
        /// The stranded replicas whose partitions no other node could lead either.
        pub sole: u64,
        /// Whether it leads the metadata group while another voter could.
        pub leads_metadata: bool,
    }

    /// Changes how many copies each partition of a topic has. The moves follow.
    pub struct SetReplicas {
        /// Names this write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
        /// The copies of each partition.
        pub replicas: u8,
    }

    /// A replica that joins a partition, one that leaves it, or both.
    #[derive(Copy)]
    pub struct Move {
        /// The node whose replica leaves.
        pub from: Option<NodeId>,
        /// The node whose replica joins.
        pub to: Option<NodeId>,
    }

    /// What the metadata leader logs to change placements. A step that no longer fits is passed over.
    pub struct Rearrange {
        /// Each partition, and what happens to it.
        pub steps: Vec<(ConsensusGroupId, Step)>,
    }

    /// Sent by the leaders of partitions whose groups have committed the members that a move asks for.
    pub struct FinishMoves {
        /// Each partition, and the revision that asked for those members.
        pub arrived: Vec<(ConsensusGroupId, Revision)>,
    }

    /// What the metadata leader logs once a node that is being removed holds nothing and has no vote.
    pub struct ForgetNode {
        /// The node.
        pub node: NodeId,
    }
}

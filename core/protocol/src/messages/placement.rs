//! Messages about placing replicas and leaders by hand, and about what the nodes hold.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Part, WriteId};
use crate::{Index, NodeId, QualifiedName, Term, Timestamp};

/// What the operator wants of one partition's replicas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reassignment {
    /// Calls off the reassignment or the move under way, and pins the partition to the nodes that it had before.
    Cancel,
    /// Moves the replicas to these nodes, and pins them there. The first is the preferred leader.
    To(Vec<NodeId>),
    /// Leaves the partition to the cluster again.
    Unpin,
}

impl fmt::Display for Reassignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cancel => f.write_str("cancelled"),
            Self::To(nodes) => f.write_str("to").and_then(|()| nodes.iter().try_for_each(|node| write!(f, " {node}"))),
            Self::Unpin => f.write_str("unpinned"),
        }
    }
}

messages! {
    /// Reassigns partitions of one topic: all of them, or none if any is refused. The moves follow.
    pub struct Reassign {
        /// Names this write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
        /// Each partition's number, and what is wanted of it.
        pub partitions: Vec<(u32, Reassignment)>,
    }

    /// Asks which partitions of a topic are pinned.
    pub struct ListPins {
        /// The topic.
        pub name: QualifiedName,
    }

    /// The pinned partitions of a topic.
    pub struct Pins {
        /// Each one's number, and its nodes.
        pub partitions: Vec<(u32, Vec<NodeId>)>,
    }

    /// Has the preferred leaders take over. A partition refuses with a retriable error until its handover has ended.
    pub struct ElectPreferred {
        /// The partitions.
        pub partitions: Vec<Part<()>>,
    }

    /// Asks a node about its own replicas, whether they lead or not.
    pub struct DescribeReplicas {
        /// The partitions.
        pub partitions: Vec<Part<()>>,
    }

    /// What one replica holds.
    pub struct ReplicaReport {
        /// The bytes of its batches.
        pub bytes: u64,
    }

    /// Asks the node at the other end of the connection about its disk.
    pub struct DescribeDisk {}

    /// The file system of a node's data directory.
    pub struct DiskUsage {
        /// The directory's absolute path.
        pub directory: String,
        /// The size of the file system.
        pub total_bytes: u64,
        /// What can still be allocated on it.
        pub usable_bytes: u64,
    }

    /// Asks how the metadata group stands.
    pub struct DescribeQuorum {}

    /// The metadata group, as its leader sees it.
    pub struct Quorum {
        /// The node that answered.
        pub leader: NodeId,
        /// Its term.
        pub term: Term,
        /// The last committed entry.
        pub committed: Index,
        /// When it answered.
        pub at: Timestamp,
        /// Every replica, by node.
        pub replicas: Vec<QuorumReplica>,
    }

    /// One replica of the metadata group.
    pub struct QuorumReplica {
        /// Its node.
        pub node: NodeId,
        /// Whether it votes.
        pub is_voter: bool,
        /// The last entry that it is known to hold.
        pub held: Index,
        /// Whether it is linked to the leader, and caught up or keeping up.
        pub keeps_up: bool,
    }
}

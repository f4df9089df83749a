//! Topics, their partitions, and where the replicas are.

mod index;
mod load;
mod operations;
mod placement;
mod retention;

use corelog_protocol::messages::{Assignment, Placement, Retention};
use corelog_protocol::{ConsensusGroupId, NodeId, QualifiedName, ReplicaId, Revision, Slot, TopicId};
use serde::{Deserialize, Serialize};

pub(crate) use index::Topics;

/// A topic and its partitions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Topic {
    /// Its id.
    pub id: TopicId,
    /// Its name.
    pub name: QualifiedName,
    /// The copies of each partition.
    pub replicas: u8,
    /// Which records it keeps.
    pub retention: Retention,
    /// The revision that last changed its partitions or their replicas.
    pub changed: Revision,
    /// Its partitions, in order.
    pub partitions: Vec<Partition>,
}

/// One partition's consensus group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// Its id.
    pub group: ConsensusGroupId,
    /// Decides its shard on each node.
    pub slot: Slot,
    /// Its replicas. The first is the preferred leader.
    pub replicas: Box<[Replica]>,
    /// The founders, once they differ from the replicas.
    founders: Option<Box<[(NodeId, ReplicaId)]>>,
}

/// One copy of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Replica {
    /// Where it is.
    pub node: NodeId,
    /// Its id.
    pub id: ReplicaId,
    /// Whether it starts as a voter. Any other replica must catch up first.
    pub founding: bool,
}

impl Partition {
    /// The voters that the consensus group started with, also after some have been replaced.
    pub fn founders(&self) -> Vec<(NodeId, ReplicaId)> {
        match &self.founders {
            Some(founders) => founders.to_vec(),
            None => self.replicas.iter().map(|replica| (replica.node, replica.id)).collect(),
        }
    }

    /// What a client is told of it.
    pub fn placement(&self) -> Placement {
        let replicas = self.replicas.iter().map(|replica| replica.node).collect();
        Placement { group: self.group, slot: self.slot, replicas }
    }

    fn assigned(assignment: Assignment) -> Self {
        let replicas = assignment.replicas.iter().map(|&(node, id)| Replica { node, id, founding: true }).collect();
        Self { group: assignment.group, slot: assignment.slot, replicas, founders: None }
    }

    fn position_of(&self, node: NodeId) -> Option<usize> {
        self.replicas.iter().position(|replica| replica.node == node)
    }

    /// Puts a new replica in the place of another, and returns the id of that one.
    fn renew(&mut self, position: usize, id: ReplicaId) -> ReplicaId {
        self.founders = Some(self.founders().into());
        let former = self.replicas[position];
        self.replicas[position] = Replica { id, founding: false, ..former };
        former.id
    }
}

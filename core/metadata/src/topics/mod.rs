//! Topics, their partitions, and where the replicas are.

pub(crate) mod alteration;
pub(crate) mod creation;
mod index;
mod load;
mod moves;
mod operations;
pub(crate) mod pins;
mod placement;
mod planner;
pub(crate) mod replication;
mod settings;

use corelog_protocol::messages::{Assignment, Move, Placement};
use corelog_protocol::{ClusterId, ConsensusGroupId, NodeId, QualifiedName, ReplicaId, Revision, Slot, TopicId};

pub use index::Topics;
pub use pins::Pin;
pub use planner::PlacementPlanner;
pub(crate) use replication::DEFAULT_REPLICAS;
pub use settings::{Compaction, Settings};

use crate::streams::Streams;
use crate::{ConsumerGroups, Nodes, footprint};

/// The other parts of the metadata, as an operation on [`Topics`] reads them.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub revision: Revision,
    pub cluster: ClusterId,
    pub nodes: &'a Nodes,
    pub streams: &'a Streams,
    pub consumer_groups: &'a ConsumerGroups,
}

/// A topic and its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its id.
    pub id: TopicId,
    /// Its name.
    pub name: QualifiedName,
    /// The copies that each partition is to have.
    pub replicas: u8,
    /// Whether nobody chose that number, so that it rises to the default as nodes join.
    pub(crate) by_default: bool,
    /// The highest that `replicas` has ever been.
    pub(crate) widest: u8,
    /// Its retention and other settings.
    pub settings: Settings,
    /// The revision that last changed its partitions or their replicas.
    pub changed: Revision,
    /// Its partitions, in order.
    pub partitions: Vec<Partition>,
}

impl Topic {
    fn footprint(&self) -> usize {
        let additions = footprint::settings(&self.settings) + footprint::pins(self);
        footprint::topic(&self.name, self.partitions.len(), self.widest) + additions
    }
}

/// One partition's consensus group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Its id.
    pub group: ConsensusGroupId,
    /// Decides its shard on each node.
    pub slot: Slot,
    /// Its replicas. The first is the preferred leader.
    pub replicas: Box<[Replica]>,
    /// The move under way. Both its ends are among the replicas.
    pub moving: Option<Move>,
    /// The revision that last changed [`Partition::members`], or 0.
    pub revised: Revision,
    /// Where an operator wants its replicas.
    pub pin: Option<Box<Pin>>,
    /// The founders, once they differ from the replicas.
    pub(crate) founders: Option<Box<[(NodeId, ReplicaId)]>>,
}

/// One copy of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        Placement { group: self.group, slot: self.slot, replicas: self.nodes().collect(), moving: self.moving }
    }

    /// The voters that the consensus group is to have: every replica but one that is leaving.
    pub fn members(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| Some(replica.node) != self.leaver())
    }

    /// The node whose replica is moving away.
    pub fn leaver(&self) -> Option<NodeId> {
        self.moving?.from
    }

    /// The node whose replica is moving in.
    pub fn joiner(&self) -> Option<NodeId> {
        self.moving?.to
    }

    /// The node that is to lead. A replica that moves passes that on to its successor.
    pub fn preferred(&self) -> NodeId {
        let first = self.replicas[0].node;
        if self.leaver() == Some(first) { self.joiner().unwrap_or(self.replicas[1].node) } else { first }
    }

    /// The nodes of its replicas.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().map(|replica| replica.node)
    }

    /// The nodes that had a replica before the move under way.
    pub fn settled_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|node| Some(*node) != self.joiner())
    }

    fn assigned(Assignment { group, slot, replicas }: Assignment) -> Self {
        let replicas = replicas.iter().map(|&(node, id)| Replica { node, id, founding: true }).collect();
        Self { group, slot, replicas, moving: None, revised: Revision(0), pin: None, founders: None }
    }

    fn position_of(&self, node: NodeId) -> Option<usize> {
        self.replicas.iter().position(|replica| replica.node == node)
    }

    /// Call it before the replicas change. A founder that starts late needs the original replicas, in their order.
    fn keep_founders(&mut self) {
        if self.founders.is_none() {
            self.founders = Some(self.founders().into());
        }
    }

    /// Replaces a replica with a new one on the same node, and returns the former id.
    fn renew(&mut self, position: usize, id: ReplicaId, now: Revision) -> ReplicaId {
        self.keep_founders();
        self.revised = now;
        let former = self.replicas[position];
        self.replicas[position] = Replica { id, founding: false, ..former };
        former.id
    }
}

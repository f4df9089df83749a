//! The nodes of the cluster and their data directories.

mod departures;
mod enrolment;
mod health;

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_protocol::messages::{NodeState, Registration};
use corelog_protocol::{ClusterId, DirectoryId, ErrorCode, NodeId, ReplicaId, ServerError};
pub use health::{Condition, Health};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::limits::{ADDRESS_BYTES, METADATA_VOTERS, NODES, REPLICAS_PER_PARTITION, SHARDS_PER_NODE};
use crate::settings::NodeSettings;
use crate::topics::DEFAULT_REPLICAS;

/// What the founders agree on when the cluster forms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootstrapConfig {
    /// The cluster.
    pub cluster: ClusterId,
    /// The founders, sorted by id. Their replicas of the metadata group count from 1.
    pub founders: Vec<Registration>,
}

impl BootstrapConfig {
    /// Refuses a configuration that no cluster can be founded on. Call it on one that came from a socket or a disk.
    pub fn check(&self) -> Result<()> {
        if !(1..=NODES).contains(&self.founders.len()) || !self.founders.is_sorted_by(|a, b| a.id < b.id) {
            refuse!(InvalidArgument, "a cluster needs 1 to {NODES} founders; list each once, in the order of ids");
        }
        self.founders.iter().try_for_each(check_registration)
    }
}

/// A node of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// What the node last reported about itself.
    pub registration: Registration,
    /// Its replica of the metadata group.
    pub metadata_replica: ReplicaId,
    /// Whether the node is active, draining or being removed.
    pub state: NodeState,
    /// How many of the present nodes joined before it.
    pub(crate) rank: u32,
    /// Kept so that a delayed enrolment of a replaced directory cannot retire the replicas of its successor.
    pub(crate) former_directories: Vec<DirectoryId>,
}

/// Replicas of the metadata group, in the order of their nodes' ids.
pub type MetadataReplicas = Vec<(NodeId, ReplicaId)>;

pub(crate) fn check_registration(node: &Registration) -> Result<()> {
    let Registration { id, shards, .. } = node;
    if !(1..=SHARDS_PER_NODE).contains(shards) {
        refuse!(LimitExceeded, "node {id} has {shards} shards; start it with 1 to {SHARDS_PER_NODE}");
    }
    let mut texts = [&node.address, &node.peer_address].into_iter().chain(&node.kafka_address).chain(&node.rack);
    if texts.any(|text| text.len() > ADDRESS_BYTES) {
        refuse!(LimitExceeded, "an address or the rack of node {id} is longer than {ADDRESS_BYTES} bytes; shorten it");
    }
    Ok(())
}

impl Node {
    /// Whether this data directory was the node's until another replaced it.
    pub fn has_replaced(&self, directory: DirectoryId) -> bool {
        self.former_directories.contains(&directory)
    }
}

/// The nodes of the cluster, and the format that they share.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nodes {
    by_id: Arc<BTreeMap<NodeId, Node>>,
    /// The nodes that were removed, the latest first.
    pub(crate) removed: Arc<Vec<(NodeId, DirectoryId)>>,
    /// See [`View::format`](crate::View::format).
    pub(crate) format: u16,
    /// The settings that change while they run.
    pub settings: NodeSettings,
}

impl Nodes {
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.by_id.values()
    }

    pub(crate) fn get(&self, id: NodeId) -> Option<&Node> {
        self.by_id.get(&id)
    }

    /// Whether the node is in the cluster, and is neither draining nor being removed.
    pub fn is_active(&self, node: NodeId) -> bool {
        self.get(node).is_some_and(|node| node.state == NodeState::Active)
    }

    /// Whether this data directory is that of a node which has been removed.
    pub fn has_removed(&self, directory: DirectoryId) -> bool {
        self.removed.iter().any(|(_, removed)| *removed == directory)
    }

    /// The nodes that have been removed, and whose ids no other has taken since.
    pub fn removed_ids(&self) -> impl Iterator<Item = NodeId> {
        self.removed.iter().map(|(node, _)| *node).filter(|node| self.get(*node).is_none())
    }

    pub(crate) fn active(&self) -> impl Iterator<Item = NodeId> {
        self.iter().filter(|node| node.state == NodeState::Active).map(|node| node.registration.id)
    }

    /// The nodes that vote in the metadata group if `leaver` is removed too.
    pub(crate) fn voters_without(&self, leaver: Option<NodeId>) -> Vec<NodeId> {
        let stays = |node: &&Node| node.state != NodeState::Removing && Some(node.registration.id) != leaver;
        let mut nodes: Vec<_> = self.iter().filter(stays).collect();
        nodes.sort_by_key(|node| node.rank);
        nodes.iter().take(METADATA_VOTERS).map(|node| node.registration.id).collect()
    }

    pub(crate) fn find(&self, id: NodeId) -> Result<&Node> {
        let Some(node) = self.get(id) else {
            refuse!(NodeNotFound, "the cluster has no node {id}; check the id against the cluster's status");
        };
        Ok(node)
    }

    /// The voters and the learners that the metadata group is to have. Of the nodes that are not being removed, the
    /// first five to have joined vote.
    pub fn metadata_members(&self) -> (MetadataReplicas, MetadataReplicas) {
        let voters = self.voters_without(None);
        let members = |voting| {
            let nodes = self.iter().filter(|node| voters.contains(&node.registration.id) == voting);
            nodes.map(|node| (node.registration.id, node.metadata_replica)).collect()
        };
        (members(true), members(false))
    }

    /// What a node that has been removed is told when it comes back.
    pub fn removal_notice(node: NodeId) -> ServerError {
        let remedy = "to add its machine again, start it with an empty data directory and --join";
        ServerError::new(ErrorCode::Fenced, format!("node {node} has been removed from the cluster; {remedy}"))
    }

    /// The replicas of a new topic that asks for no number.
    pub fn default_replicas(&self) -> u8 {
        self.active().count().min(DEFAULT_REPLICAS) as u8
    }

    /// Refuses a number of replicas that the cluster cannot give a partition.
    pub fn check_replica_count(&self, replicas: u8) -> Result<()> {
        if replicas > REPLICAS_PER_PARTITION {
            refuse!(LimitExceeded, "{replicas} replicas pass the limit of {REPLICAS_PER_PARTITION}; ask for fewer");
        }
        let (nodes, active) = (self.by_id.len(), self.active().count());
        if !(1..=nodes).contains(&replicas.into()) {
            refuse!(
                InvalidArgument,
                "a partition needs at least 1 replica and a node for each, so {replicas} replicas do not fit this \
                 cluster of {nodes}; ask for another number, or add nodes"
            );
        }
        if usize::from(replicas) > active {
            refuse!(
                InvalidArgument,
                "{replicas} replicas need as many nodes, and all but {active} are draining or being removed; ask for \
                 fewer, or resume or add a node"
            );
        }
        Ok(())
    }

    /// Switches to the newest format that all nodes have. Call it whenever the nodes have changed.
    pub(crate) fn raise_format(&mut self) {
        let shared = self.iter().map(|node| node.registration.formats.newest).min();
        self.format = self.format.max(shared.unwrap_or(0));
    }

    pub(crate) fn set_state(&mut self, id: NodeId, state: NodeState) {
        Arc::make_mut(&mut self.by_id).get_mut(&id).expect("the node exists").state = state;
    }
}

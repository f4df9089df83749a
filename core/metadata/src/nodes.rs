//! The nodes of the cluster and their data directories.

use std::mem;
use std::sync::Arc;

use corelog_protocol::limits::REPLICAS_PER_SHARD;
use corelog_protocol::messages::{EnrollNode, Enrolled, NodeState, Registration};
use corelog_protocol::{ClusterId, DirectoryId, ErrorCode, NodeId, ReplicaId, ServerError};
use serde::{Deserialize, Serialize};

use crate::limits::{ADDRESS_BYTES, NODES, SHARDS_PER_NODE};
use crate::{Result, View};

const FORMER_DIRECTORIES: usize = 64;

/// What the founders agree on when the cluster forms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootstrapConfig {
    /// The cluster.
    pub cluster: ClusterId,
    /// The founders, sorted by id. Their replicas of the metadata group count from 1.
    pub founders: Vec<Registration>,
}

impl BootstrapConfig {
    /// Refuses a charter that no cluster can be founded on. Call it on one that came from a socket or a disk.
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
    /// What it last told about itself.
    pub registration: Registration,
    /// Its replica of the metadata group.
    pub metadata_replica: ReplicaId,
    /// What the operator wants of it.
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

impl View {
    /// The voters and the learners that the metadata group is to have. Of the nodes that are not being removed, the
    /// first five to have joined vote.
    pub fn metadata_members(&self) -> (MetadataReplicas, MetadataReplicas) {
        let voters = self.voters_without(None);
        let members = |voting| {
            let nodes = self.nodes().filter(|node| voters.contains(&node.registration.id) == voting);
            nodes.map(|node| (node.registration.id, node.metadata_replica)).collect()
        };
        (members(true), members(false))
    }

    /// What a node that has been removed is told when it comes back.
    pub fn removal_notice(node: NodeId) -> ServerError {
        let remedy = "to add its machine again, start it with an empty data directory and --join";
        ServerError::new(ErrorCode::Fenced, format!("node {node} has been removed from the cluster; {remedy}"))
    }

    /// The answer, if the enrolment would change nothing.
    pub(crate) fn check_enrolment(&self, request: &EnrollNode) -> Result<Option<Enrolled>> {
        let Registration { id, directory, shards, .. } = request.node;
        check_registration(&request.node)?;
        if self.has_removed(directory) || !(request.fresh || self.nodes.contains_key(&id)) {
            return Err(Self::removal_notice(id));
        }
        self.check_formats(&request.node)?;
        let mut registrations = self.nodes().map(|node| &node.registration);
        if let Some(other) = registrations.find(|other| other.directory == directory && other.id != id) {
            refuse!(Conflict, "the data directory belongs to node {}, not {id}; start it with that id", other.id);
        }
        let Some(node) = self.node(id) else {
            if self.nodes.len() >= NODES {
                refuse!(LimitExceeded, "the cluster has {NODES} nodes, which is the limit; reuse a node's id");
            }
            return Ok(None);
        };
        let known = &node.registration;
        if known.directory != directory && (!request.fresh || node.former_directories.contains(&directory)) {
            refuse!(Conflict, "node {id} has another data directory by now; start it with that one, or an empty one");
        } else if known.shards != shards && !self.topics.load_if_resharded(id, shards).is_within_limit() {
            refuse!(
                LimitExceeded,
                "with {shards} shards, node {id} would pass the limit of {REPLICAS_PER_SHARD} replicas a shard; \
                 start it with {} shards",
                known.shards
            );
        }
        Ok((*known == request.node).then_some(Enrolled { metadata_replica: node.metadata_replica }))
    }

    pub(crate) fn enroll(&mut self, request: EnrollNode) -> Result<Enrolled> {
        if let Some(unchanged) = self.check_enrolment(&request)? {
            return Ok(unchanged);
        }
        self.placement_revision = self.revision;
        let metadata_replica = self.register(request.node);
        self.raise_format();
        self.grow_default_replicas();
        Ok(Enrolled { metadata_replica })
    }

    fn register(&mut self, registration: Registration) -> ReplicaId {
        let Registration { id, directory, shards, .. } = registration;
        let Some(node) = Arc::make_mut(&mut self.nodes).get_mut(&id) else {
            return self.add_node(registration);
        };
        let Registration { directory: former, shards: had, .. } = mem::replace(&mut node.registration, registration);
        if had != shards {
            self.topics.reshard(id, shards);
        }
        if former != directory {
            node.former_directories.insert(0, former);
            node.former_directories.truncate(FORMER_DIRECTORIES);
            let replaced = mem::replace(&mut node.metadata_replica, ReplicaId(self.counters.replica.take()));
            let replicas = self.topics.renew_replicas(id, self.revision, &mut self.counters.replica);
            self.retired.extend(replicas.into_iter().chain([replaced]));
        }
        node.metadata_replica
    }

    pub(crate) fn add_node(&mut self, registration: Registration) -> ReplicaId {
        let metadata_replica = ReplicaId(self.counters.replica.take());
        let rank = self.nodes.len() as u32;
        self.insert_node(Node {
            registration,
            metadata_replica,
            state: NodeState::Active,
            rank,
            former_directories: Vec::new(),
        });
        metadata_replica
    }

    pub(crate) fn insert_node(&mut self, node: Node) {
        self.topics.add_node(node.registration.id, node.registration.shards);
        Arc::make_mut(&mut self.nodes).insert(node.registration.id, node);
    }
}

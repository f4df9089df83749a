//! Nodes that join, and nodes that come back with another address, shard count or data directory.

use std::mem;
use std::sync::Arc;

use corelog_protocol::limits::REPLICAS_PER_SHARD;
use corelog_protocol::messages::{EnrollNode, Enrolled, NodeState, Registration};
use corelog_protocol::{ReplicaId, Revision};

use super::{Node, Nodes, check_registration};
use crate::limits::NODES;
use crate::{Result, Topics};

const FORMER_DIRECTORIES: usize = 64;

impl Nodes {
    /// The answer, if the enrolment would change nothing.
    pub(crate) fn check_enrolment(&self, topics: &Topics, request: &EnrollNode) -> Result<Option<Enrolled>> {
        let Registration { id, directory, shards, .. } = request.node;
        check_registration(&request.node)?;
        if self.has_removed(directory) || !(request.fresh || self.get(id).is_some()) {
            return Err(Self::removal_notice(id));
        }
        self.check_formats(&request.node)?;
        let mut registrations = self.iter().map(|node| &node.registration);
        if let Some(other) = registrations.find(|other| other.directory == directory && other.id != id) {
            refuse!(Conflict, "the data directory belongs to node {}, not {id}; start it with that id", other.id);
        }
        let Some(node) = self.get(id) else {
            if self.by_id.len() >= NODES {
                refuse!(LimitExceeded, "the cluster has {NODES} nodes, which is the limit; reuse a node's id");
            }
            return Ok(None);
        };
        let known = &node.registration;
        if known.directory != directory && (!request.fresh || node.former_directories.contains(&directory)) {
            refuse!(Conflict, "node {id} has another data directory by now; start it with that one, or an empty one");
        } else if known.shards != shards && !topics.load_if_resharded(id, shards).is_within_limit() {
            refuse!(
                LimitExceeded,
                "with {shards} shards, node {id} would pass the limit of {REPLICAS_PER_SHARD} replicas a shard; \
                 start it with {} shards",
                known.shards
            );
        }
        Ok((*known == request.node).then_some(Enrolled { metadata_replica: node.metadata_replica }))
    }

    pub(crate) fn register(&mut self, topics: &mut Topics, now: Revision, registration: Registration) -> ReplicaId {
        let Registration { id, directory, shards, .. } = registration;
        let Some(node) = Arc::make_mut(&mut self.by_id).get_mut(&id) else {
            return self.add(topics, registration);
        };
        let Registration { directory: former, shards: had, .. } = mem::replace(&mut node.registration, registration);
        if had != shards {
            topics.reshard(id, shards);
        }
        if former != directory {
            node.former_directories.insert(0, former);
            node.former_directories.truncate(FORMER_DIRECTORIES);
            let replaced = mem::replace(&mut node.metadata_replica, ReplicaId(topics.counters.replica.take()));
            let replicas = topics.renew_replicas(id, now);
            topics.retired.extend(replicas.into_iter().chain([replaced]));
        }
        node.metadata_replica
    }

    pub(crate) fn add(&mut self, topics: &mut Topics, registration: Registration) -> ReplicaId {
        let metadata_replica = ReplicaId(topics.counters.replica.take());
        let (rank, state, former_directories) = (self.by_id.len() as u32, NodeState::Active, Vec::new());
        self.insert(topics, Node { registration, metadata_replica, state, rank, former_directories });
        metadata_replica
    }

    pub(crate) fn insert(&mut self, topics: &mut Topics, node: Node) {
        topics.add_node(node.registration.id, node.registration.shards);
        Arc::make_mut(&mut self.by_id).insert(node.registration.id, node);
    }

    fn check_formats(&self, node: &Registration) -> Result<()> {
        let (id, formats, format) = (node.id, node.formats, self.format);
        if formats.newest < format {
            refuse!(UnsupportedVersion, "the cluster uses format {format}, which node {id} lacks; upgrade that node");
        }
        if formats.oldest > format {
            refuse!(
                UnsupportedVersion,
                "node {id} no longer reads the cluster's format {format}; run an older release"
            );
        }
        Ok(())
    }
}

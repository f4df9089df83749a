//! The committed metadata, as every shard reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_protocol::{ClusterId, ConsensusGroupId, DirectoryId, NodeId, ReplicaId, Revision, TopicId};

use crate::access::Access;
use crate::counters::Counters;
use crate::groups::Groups;
use crate::recent::{Recent, Unstored};
use crate::retired::Retired;
use crate::streams::Streams;
use crate::topics::Topics;
use crate::{Node, Partition, Topic};

/// The metadata at one revision.
///
/// A clone costs a few reference counts and never changes. Applying a command while clones live copies only the
/// parts that the command touches.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub(crate) revision: Revision,
    pub(crate) placement_revision: Revision,
    pub(crate) cluster: ClusterId,
    pub(crate) format: u16,
    pub(crate) counters: Counters,
    pub(crate) nodes: Arc<BTreeMap<NodeId, Node>>,
    /// The nodes that were removed, the latest first.
    pub(crate) removed: Arc<Vec<(NodeId, DirectoryId)>>,
    pub(crate) retired: Retired,
    pub(crate) streams: Streams,
    pub(crate) topics: Topics,
    pub(crate) groups: Groups,
    pub(crate) access: Access,
    pub(crate) recent: Unstored<Recent>,
}

impl View {
    pub(crate) fn empty(cluster: ClusterId) -> Self {
        Self {
            revision: Revision(0),
            placement_revision: Revision(0),
            cluster,
            format: 0,
            counters: Counters::default(),
            nodes: Arc::default(),
            removed: Arc::default(),
            retired: Retired::default(),
            streams: Streams::default(),
            topics: Topics::default(),
            groups: Groups::default(),
            access: Access::default(),
            recent: Unstored(Recent::starting_at(Revision(0), 0)),
        }
    }

    /// The last entry that has been applied.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The last entry that changed a node, a topic or the place of a replica.
    pub fn placement_revision(&self) -> Revision {
        self.placement_revision
    }

    /// The cluster.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// Every node, by id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values()
    }

    /// The node with this id.
    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// Every topic, the oldest first.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.iter()
    }

    /// The partitions of all topics.
    pub fn partition_count(&self) -> u64 {
        self.topics.partitions()
    }

    /// How many replicas are moving to another node.
    pub fn move_count(&self) -> u64 {
        self.topics.move_count() as u64
    }

    /// The topic with this id.
    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(id)
    }

    /// The topic and the partition that a consensus group holds.
    pub fn locate(&self, group: ConsensusGroupId) -> Option<(&Arc<Topic>, u32)> {
        self.topics.locate(group)
    }

    /// The partition that a consensus group holds.
    pub fn partition(&self, group: ConsensusGroupId) -> Option<&Partition> {
        self.topics.partition(group)
    }

    /// Whether a committed operation has removed this replica. Only then may its data be deleted.
    pub fn is_retired(&self, replica: ReplicaId) -> bool {
        self.retired.contains(replica)
    }
}

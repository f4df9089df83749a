//! What a member tells a founder that has refused its link, so that the founder does not found the cluster again.

use std::sync::atomic::Ordering;

use corelog_metadata::BootstrapConfig;
use corelog_protocol::{ClusterId, NodeId};
use serde::{Deserialize, Serialize};

use crate::shared::NodeShared;

/// A member's statement that the receiver is a founder of its cluster, and still a node of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterNotice {
    /// The sender's cluster.
    pub cluster: ClusterId,
    /// A checksum of the founders' ids, since a hello has no room for them all.
    pub founders: u32,
    /// The receiver.
    pub to: NodeId,
    /// The sender's peer address.
    pub address: String,
    /// Whether the sender knows a metadata leader.
    pub is_serving: bool,
}

impl ClusterNotice {
    /// This node's notice for `to`, if that is a founder.
    pub(super) fn new(to: NodeId, own_address: &str, shared: &NodeShared) -> Option<Self> {
        let bootstrap = &shared.membership().bootstrap;
        bootstrap.founders.iter().any(|founder| founder.id == to).then(|| Self {
            cluster: bootstrap.cluster,
            founders: founders_checksum(bootstrap),
            to,
            address: own_address.to_owned(),
            is_serving: shared.ready.load(Ordering::Acquire),
        })
    }

    /// Whether the sender's cluster was founded by the same node ids.
    pub fn has_founders_of(&self, bootstrap: &BootstrapConfig) -> bool {
        founders_checksum(bootstrap) == self.founders
    }
}

fn founders_checksum(bootstrap: &BootstrapConfig) -> u32 {
    crc_fast::crc32_iscsi(&Vec::from_iter(bootstrap.founders.iter().flat_map(|founder| founder.id.0.to_le_bytes())))
}

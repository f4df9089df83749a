//! Keeping the founders of a cluster that has grown from founding it again, when all have lost their disks.
//!
//! They know only each other. But the nodes that joined later keep dialling them, and say where the cluster is.

use std::sync::{Mutex, OnceLock, PoisonError};

use corelog_protocol::{ClusterId, NodeId};
use corelog_shard::NodeError;
use corelog_shard::peer::ClusterNotice;
use corelog_shard::shared::NodeShared;

/// What a node without a cluster has heard from members of one. It never expires, since they may be stopped for a
/// rebuild.
#[derive(Default)]
pub(crate) struct ClusterNotices {
    caller: OnceLock<(ClusterId, NodeId)>,
    address: Mutex<Option<String>>,
}

impl ClusterNotices {
    /// Notes that a node of `cluster` has asked for a link. Nodes that have not switched to format 2 say no more.
    pub fn note_caller(&self, cluster: ClusterId, node: NodeId) {
        self.caller.get_or_init(|| (cluster, node));
    }

    pub fn caller(&self) -> Option<(ClusterId, NodeId)> {
        self.caller.get().copied()
    }

    /// The peer address in the last notice.
    pub fn address(&self) -> Option<String> {
        self.address.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes a member's notice. A node that has founded the cluster a second time stops.
    pub fn receive(&self, notice: ClusterNotice, shared: &NodeShared) {
        if notice.to != shared.config.node {
            return;
        }
        let Some(membership) = shared.membership.get() else {
            *self.address.lock().unwrap_or_else(PoisonError::into_inner) = Some(notice.address);
            return;
        };
        let bootstrap = &membership.bootstrap;
        let has_founded = bootstrap.founders.iter().any(|founder| founder.directory == shared.directory);
        let is_rival = bootstrap.cluster != notice.cluster && notice.has_founders_of(bootstrap);
        // A forgotten node of a cluster that was given up must not take its successor down.
        if has_founded && is_rival && notice.is_serving {
            let address = notice.address.escape_debug().to_string();
            shared.fail(NodeError::SecondCluster { path: shared.config.data_dir.clone(), address });
        }
    }
}

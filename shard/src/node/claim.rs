//! Keeping the founders of a cluster that has grown from founding it again, when all have lost their disks.
//!
//! They know only each other. But the nodes that joined later keep dialling them, and say where the cluster is.

use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock, PoisonError};

use corelog_metadata::Charter;
use corelog_protocol::{ClusterId, NodeId};
use corelog_runtime::Io;
use serde::{Deserialize, Serialize};

use super::Commons;
use crate::NodeError;

/// A member's word that the receiver is a founder of its cluster, and still a node of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub cluster: ClusterId,
    /// A checksum of the founders' ids, since a greeting has no room for them all.
    pub founders: u32,
    pub to: NodeId,
    /// The sender's peer address.
    pub address: String,
    /// Whether the sender knows a metadata leader.
    pub is_serving: bool,
}

/// What a node without a cluster has heard from members of one. It never expires, since they may be stopped for a
/// rebuild.
#[derive(Default)]
pub(crate) struct Claims {
    caller: OnceLock<(ClusterId, NodeId)>,
    address: Mutex<Option<String>>,
}

impl Claim {
    /// This node's claim on another, if that is a founder.
    pub fn on<I: Io>(to: NodeId, own_address: &str, commons: &Commons<I>) -> Option<Self> {
        let charter = &commons.seat().charter;
        charter.founders.iter().any(|founder| founder.id == to).then(|| Self {
            cluster: charter.cluster,
            founders: founders_checksum(charter),
            to,
            address: own_address.to_owned(),
            is_serving: commons.ready.load(Ordering::Acquire),
        })
    }

    pub fn receive<I: Io>(self, commons: &Commons<I>) {
        if self.to != commons.identity.node {
            return;
        }
        let Some(seat) = commons.seated.get() else {
            *commons.claims.address.lock().unwrap_or_else(PoisonError::into_inner) = Some(self.address);
            return;
        };
        let charter = &seat.charter;
        let has_founded = charter.founders.iter().any(|founder| founder.directory == commons.identity.directory);
        let is_rival = charter.cluster != self.cluster && founders_checksum(charter) == self.founders;
        // A forgotten node of a cluster that was given up must not take its successor down.
        if has_founded && is_rival && self.is_serving {
            let address = self.address.escape_debug().to_string();
            commons.fail(NodeError::SecondCluster { path: commons.config.data_dir.clone(), address });
        }
    }
}

impl Claims {
    /// Notes that a node of `cluster` has asked for a link. Nodes that have not switched to format 2 say no more.
    pub fn note_caller(&self, cluster: ClusterId, node: NodeId) {
        self.caller.get_or_init(|| (cluster, node));
    }

    pub(super) fn caller(&self) -> Option<(ClusterId, NodeId)> {
        self.caller.get().copied()
    }

    /// The peer address in the last claim.
    pub(super) fn address(&self) -> Option<String> {
        self.address.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn founders_checksum(charter: &Charter) -> u32 {
    crc_fast::crc32_iscsi(&Vec::from_iter(charter.founders.iter().flat_map(|founder| founder.id.0.to_le_bytes())))
}

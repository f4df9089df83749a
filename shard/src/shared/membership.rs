//! Which cluster a data directory belongs to. The identity file stores this.

use corelog_metadata::BootstrapConfig;
use corelog_protocol::ReplicaId;
use serde::{Deserialize, Serialize};

/// The cluster of a data directory, and the directory's role in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterMembership {
    /// The cluster's id and its founders.
    pub bootstrap: BootstrapConfig,
    /// This node's replica of the metadata group.
    pub metadata_replica: ReplicaId,
    /// The incarnation that the directory has joined.
    pub incarnation: Incarnation,
}

/// A cluster's life between two rebuilds. Nodes of different incarnations never work together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation {
    /// 0 until a rebuild, which sets it to its time, and always raises it.
    pub number: u32,
    /// Tells apart the incarnations that different survivors have begun.
    pub id: u64,
}

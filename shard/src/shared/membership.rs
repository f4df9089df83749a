//! Which cluster a data directory belongs to. The identity file stores this.

use corelog_metadata::BootstrapConfig;
use corelog_protocol::ReplicaId;
use serde::{Deserialize, Serialize};

/// A directory's place in its cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterMembership {
    pub bootstrap: BootstrapConfig,
    pub metadata_replica: ReplicaId,
    pub incarnation: Incarnation,
}

/// A cluster's life between two rebuilds. Nodes of different eras never work together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation {
    /// 0 until a rebuild, which sets it to its time, and always raises it.
    pub number: u32,
    /// Tells apart the eras that different survivors have begun.
    pub id: u64,
}

//! What the threads and tasks of one node hold in common.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;

use corelog_metadata::Metadata;
use corelog_protocol::messages::Registration;
use corelog_protocol::{ErrorCode, NodeId, ServerError};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::config::{Config, Formation};
use corelog_shard::context::ClusterWatch;
use corelog_shard::event_loop::NodeHandles;
use corelog_shard::shared::{ClusterMembership, NodeShared};

use crate::data_dir::Identity;
use crate::notices::ClusterNotices;

/// The shards' shared state, with what only start-up and the listeners need beside it.
pub(crate) struct NodeInner<I: Io> {
    pub handles: NodeHandles<I>,
    /// As it was when the node started.
    pub identity: Identity,
    /// How many shards have opened their store.
    pub opened: AtomicU16,
}

impl<I: Io> Deref for NodeInner<I> {
    type Target = NodeShared;

    fn deref(&self) -> &NodeShared {
        &self.handles.shared
    }
}

impl<I: Io> NodeInner<I> {
    /// The identity of this directory as a member, with no offline change pending.
    pub fn member_identity(&self, membership: ClusterMembership) -> Identity {
        Identity { membership: Some(membership), pending: None, ..self.identity.clone() }
    }

    /// Writes a new membership into the identity file, with the format that its cluster was founded in. So a cluster of
    /// new nodes never logs an entry in an older one.
    pub(super) async fn record_membership(&self, io: &I, membership: ClusterMembership) -> Result<(), NodeError> {
        let founded = Metadata::found(&membership.bootstrap).view().format();
        let format = founded.min(self.config.tuning.formats.newest).max(self.format());
        self.record_identity(io, Identity { format, ..self.member_identity(membership) }).await
    }

    /// Replaces the identity file before the shards have started, and takes on its format.
    pub async fn record_identity(&self, io: &I, identity: Identity) -> Result<(), NodeError> {
        identity.write(io, &self.config.data_dir).await?;
        self.switch.note_recorded(identity.format);
        Ok(())
    }
}

/// The outcome of one attempt to become a member. The inner error says what the node is waiting for.
pub(crate) type Attempt = Result<Result<ClusterMembership, String>, NodeError>;

/// This node as its tasks on shard 0 know it, once its ports are bound.
pub(crate) struct LocalNode<I: Io> {
    pub io: I,
    /// With the ports that were really bound.
    pub config: Config,
    pub me: Registration,
    pub shared: Arc<NodeInner<I>>,
    pub cluster: ClusterWatch,
    pub notices: ClusterNotices,
}

impl<I: Io> LocalNode<I> {
    /// The nodes that this one was told to found a cluster with.
    pub fn founders(&self) -> Vec<NodeId> {
        let mut founders = match &self.config.formation {
            Formation::Bootstrap(founders) => founders.iter().map(|(id, _)| *id).collect(),
            Formation::Alone => vec![self.me.id],
            Formation::Join(_) => Vec::new(),
        };
        founders.sort();
        founders
    }

    /// The refusal of a node that is not yet a member.
    pub fn no_membership(&self) -> ServerError {
        let state = match self.shared.identity.membership {
            Some(_) => "waits to rebuild its cluster; run `corelog rebuild` on the other survivors, and start them",
            None => "is not yet part of a cluster; start the other founders",
        };
        ServerError::new(ErrorCode::Unavailable, format!("node {} {state}", self.me.id))
    }
}

pub(crate) fn random_id<I: Io>(io: &I) -> u128 {
    u128::from(io.random()) << 64 | u128::from(io.random())
}

//! What each shard of a node is given a handle to.

use std::rc::Rc;
use std::sync::Arc;

use corelog_runtime::Io;

use crate::auth::{LoginLimiter, Logins, QuotaTable};
use crate::context::{ClusterWatch, Mailbox};
use crate::shared::NodeShared;

/// The node's shared state, with the parts that belong to channels and to authentication.
pub struct NodeHandles<I: Io> {
    /// The configuration, the flags and the node's membership.
    pub shared: Arc<NodeShared>,
    /// One for each shard.
    pub mailboxes: Arc<[Mailbox<I>]>,
    /// The node's limits on logins.
    pub limiter: LoginLimiter,
    pub(super) quotas: QuotaTable,
}

impl<I: Io> NodeHandles<I> {
    /// For a node that has yet to start its shards.
    pub fn new(shared: NodeShared) -> Self {
        let mailboxes = shared.bells.iter().cloned().map(Mailbox::new).collect();
        Self { shared: Arc::new(shared), mailboxes, limiter: LoginLimiter::default(), quotas: QuotaTable::default() }
    }

    /// Logins for the tasks of the shard that `cluster` belongs to.
    pub fn logins(&self, io: I, cluster: ClusterWatch) -> Rc<Logins<I>> {
        Logins::new(io, self.shared.clone(), cluster, self.limiter.clone())
    }
}

//! What the handshakes of all ports share, and handing a socket to its shard.

use std::cell::Cell;
use std::rc::Rc;

use corelog_net::Handshake;
use corelog_protocol::{ErrorCode, ServerError, ShardId};
use corelog_runtime::Io;
use corelog_shard::auth::Logins;
use corelog_shard::context::{ConnectionKind, ShardChannels};

use crate::exporter::Exporter;
use crate::inner::LocalNode;

/// What the handshakes of one node share.
pub(crate) struct Handshaker<I: Io> {
    pub(super) node: Rc<LocalNode<I>>,
    pub(super) logins: Rc<Logins<I>>,
    pub(super) exporter: Rc<Exporter>,
    channels: ShardChannels<I>,
    next_shard: Cell<u16>,
}

impl<I: Io> Handshaker<I> {
    pub fn new(node: Rc<LocalNode<I>>, channels: ShardChannels<I>) -> Rc<Self> {
        let logins = node.shared.handles.logins(node.io.clone(), node.cluster.clone());
        Rc::new(Self { exporter: Exporter::new(node.me.shards), node, logins, channels, next_shard: Cell::new(0) })
    }

    /// The Kafka protocol has its own handshake, which the connection's shard sees to.
    pub(super) fn accept_kafka(&self, handshake: Handshake<I>) {
        if self.node.shared.membership.get().is_some() {
            self.hand_over(handshake, self.shard_in_turn(), ConnectionKind::Kafka);
        }
    }

    pub(super) fn shard_in_turn(&self) -> ShardId {
        ShardId(self.next_shard.replace((self.next_shard.get() + 1) % self.node.me.shards))
    }

    pub(super) fn check_shard(&self, shard: ShardId) -> Result<ShardId, ServerError> {
        if shard.0 < self.node.me.shards {
            return Ok(shard);
        }
        let fault =
            format!("node {} has {} shards, so there is no shard {shard}", self.node.me.id, self.node.me.shards);
        Err(ServerError::new(ErrorCode::InvalidArgument, format!("{fault}; ask for the cluster's nodes again")))
    }

    pub(super) fn hand_over(&self, handshake: Handshake<I>, shard: ShardId, kind: ConnectionKind) {
        let (stream, reader) = handshake.finish();
        match stream.detach(&self.node.io) {
            Ok(socket) => self.channels.send_socket(shard, socket, reader, kind),
            Err(error) => tracing::warn!("cannot hand a socket to its shard: {error}; check the limit on open files"),
        }
    }

    /// A node that has a secret and no root password cannot tell until it has caught up with its cluster.
    pub(super) fn needs_login(&self) -> Result<bool, ServerError> {
        let (security, known) = (&self.node.config.security, self.node.cluster.latest());
        if security.root.is_some() || known.is_some_and(|view| view.access.requires_login()) {
            Ok(true)
        } else if security.cluster_secret.is_none() || self.node.cluster.current().is_some() {
            Ok(false)
        } else {
            let text = format!("node {} has not yet caught up with its cluster; retry shortly", self.node.me.id);
            Err(ServerError::new(ErrorCode::Unavailable, text))
        }
    }
}

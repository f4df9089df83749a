//! Greeting sockets on shard 0, and handing each to the shard that it asks for.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use corelog_protocol::frame::Frame;
use corelog_protocol::messages::{Formats, Registration};
use corelog_protocol::{ClusterId, ErrorCode, NodeId, Operation, Reply, Revision, ServerError, ShardId};
use corelog_runtime::Io;

use super::Handshake;
use crate::config::Formation;
use crate::links::{Endpoint, Greeting, Standing, Statement, Versions};
use crate::login::Logins;
use crate::mail::{Mail, Post, Visitor};
use crate::node::Commons;
use crate::node::identity::Era;
use crate::offline::rebuild;
use crate::{Config, NodeError, security};

/// What the handshakes of one node share.
pub(crate) struct Door<I: Io> {
    pub io: I,
    pub config: Config,
    pub me: Registration,
    pub commons: Arc<Commons<I>>,
    pub(super) post: Post<I>,
    pub(super) logins: Rc<Logins<I>>,
    next_shard: Cell<u16>,
}

impl<I: Io> Door<I> {
    pub fn new(io: I, config: Config, me: Registration, commons: Arc<Commons<I>>, post: Post<I>) -> Rc<Self> {
        let published = post.clone();
        let logins = Logins::new(io.clone(), Rc::new(move || published.current_view()), commons.sentry.clone());
        let door = Rc::new(Self { io, config, me, commons, post, logins, next_shard: Cell::new(0) });
        if door.config.security.tls.is_some() || door.config.security.cluster_secret.is_some() {
            door.io.spawn(security::warn_daily(door.clone()));
        }
        door
    }

    /// The Kafka protocol has its own handshake, which the connection's shard sees to.
    pub(super) fn greet_kafka(&self, handshake: Handshake<I>) {
        if self.commons.seated.get().is_some() {
            self.hand_over(handshake, self.shard_in_turn(), Visitor::Kafka);
        }
    }

    pub(super) fn shard_in_turn(&self) -> ShardId {
        ShardId(self.next_shard.replace((self.next_shard.get() + 1) % self.me.shards))
    }

    /// Serves a node that has proved its membership.
    pub(super) async fn greet_peer(&self, handshake: Handshake<I>, first: Frame) {
        let outcome = match Greeting::read(first) {
            Ok(Greeting::Meet) => match self.standing() {
                Ok(standing) => return drop(handshake.send(|out| standing.write(out)).await),
                Err(error) => Err(error),
            },
            Ok(Greeting::Apply { cluster, era }) => {
                self.check_cluster(cluster, era).map(|()| (ShardId(0), Visitor::Applicant))
            }
            Ok(Greeting::Link { cluster, era, versions, from, to }) if to.node == self.me.id => self
                .check_cluster(cluster, era)
                .inspect_err(|_| self.commons.claims.note_caller(cluster, from.endpoint.node))
                .and_then(|()| self.check_versions(from.endpoint.node, versions))
                .and_then(|()| Ok((self.check_shard(to.shard)?, Visitor::Peer(from)))),
            Ok(Greeting::Claim(claim)) => return claim.receive(&self.commons),
            Ok(Greeting::Testify { cluster, to }) if to == self.me.id => match self.testify(cluster).await {
                Ok(statement) => return drop(handshake.send(|out| statement.write(out)).await),
                Err(error) => Err(error),
            },
            Ok(Greeting::Link { to: Endpoint { node: to, .. }, .. } | Greeting::Testify { to, .. }) => {
                let text = format!("this is node {}, not node {to}; check the peer addresses", self.me.id);
                Err(ServerError::new(ErrorCode::InvalidArgument, text))
            }
            Err(error) => Err(error),
        };
        match outcome {
            Ok((shard, visitor)) => self.hand_over(handshake, shard, visitor),
            Err(error) => refuse(&handshake, 0, error).await,
        }
    }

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

    fn standing(&self) -> Result<Standing, ServerError> {
        match self.commons.seated.get() {
            Some(seat) => Ok(Standing::Member(seat.charter.clone(), seat.era)),
            // It must not help to found a cluster.
            None if self.commons.identity.seat.is_some() => Err(self.unseated()),
            None => Ok(Standing::Waiting { node: self.me.clone(), founders: self.founders() }),
        }
    }

    async fn testify(&self, cluster: ClusterId) -> Result<Statement, ServerError> {
        if self
            .commons
            .seated
            .get()
            .or(self.commons.identity.seat.as_ref())
            .is_none_or(|seat| seat.charter.cluster != cluster)
        {
            let text = format!("node {} is not part of cluster {cluster}; check addresses and directories", self.me.id);
            return Err(ServerError::new(ErrorCode::InvalidArgument, text));
        }
        rebuild::testify(&self.io, &self.commons).await
    }

    pub(super) fn unseated(&self) -> ServerError {
        let state = match self.commons.identity.seat {
            Some(_) => "waits to rebuild its cluster; run `corelog rebuild` on the other survivors, and start them",
            None => "is not yet part of a cluster; start the other founders",
        };
        ServerError::new(ErrorCode::Unavailable, format!("node {} {state}", self.me.id))
    }

    /// Whichever side a rebuild has left behind stops.
    fn check_cluster(&self, cluster: ClusterId, era: Era) -> Result<(), ServerError> {
        let seat = self.commons.seated.get().ok_or_else(|| self.unseated())?;
        let (me, ours) = (self.me.id, seat.charter.cluster);
        let (code, text) = if cluster != ours {
            let fault = format!("node {me} belongs to cluster {ours}, not {cluster}");
            (ErrorCode::InvalidArgument, format!("{fault}; check addresses and directories"))
        } else if era == seat.era {
            return Ok(());
        } else if era.number < seat.era.number {
            let fault = "the cluster has been rebuilt without this data directory";
            (ErrorCode::Fenced, format!("{fault}; set it aside, and start the node with an empty one"))
        } else if era.number > seat.era.number {
            self.commons.fail(NodeError::LeftBehind(self.config.data_dir.clone()));
            (ErrorCode::Unavailable, format!("node {me} was lost before the cluster was rebuilt, and is stopping"))
        } else {
            let fault = format!("node {me} has rebuilt the cluster with other survivors");
            (ErrorCode::InvalidArgument, format!("{fault}; keep one of the two, and empty the other's directories"))
        };
        Err(ServerError::new(code, text))
    }

    /// Each side is in a format that its release has. If the ranges do not overlap, the older side stops.
    fn check_versions(&self, caller: NodeId, Versions { format, formats }: Versions) -> Result<(), ServerError> {
        self.commons.adopt_format(format);
        let format = format.max(self.commons.format());
        let (code, older, Formats { oldest, newest }) = if formats.newest < format {
            (ErrorCode::Fenced, caller, formats)
        } else if self.me.formats.newest < format {
            (ErrorCode::UnsupportedVersion, self.me.id, self.me.formats)
        } else {
            return Ok(());
        };
        let text = format!(
            "the cluster has switched to format {format}, and node {older} has formats {oldest} to {newest}; upgrade it"
        );
        tracing::warn!("there is no link with node {caller}: {text}");
        Err(ServerError::new(code, text))
    }

    pub(super) fn check_shard(&self, shard: ShardId) -> Result<ShardId, ServerError> {
        if shard.0 < self.me.shards {
            return Ok(shard);
        }
        let fault = format!("node {} has {} shards, so there is no shard {shard}", self.me.id, self.me.shards);
        Err(ServerError::new(ErrorCode::InvalidArgument, format!("{fault}; ask for the cluster's nodes again")))
    }

    pub(super) fn hand_over(&self, handshake: Handshake<I>, shard: ShardId, visitor: Visitor) {
        let (stream, reader) = handshake.finish();
        match stream.detach(&self.io) {
            Ok(socket) => {
                self.post.send(shard, Mail::Socket { socket, reader, visitor });
                self.post.bell().ring();
            }
            Err(error) => tracing::warn!("cannot hand a socket to its shard: {error}; check the limit on open files"),
        }
    }
}

pub(crate) async fn refuse<I: Io>(handshake: &Handshake<I>, id: u64, error: ServerError) {
    // If this does not arrive, the other side is gone and there is nobody to tell.
    let _ = handshake.send(|out| Reply::write(Err(error), Operation::Hello as u16, id, Revision(0), out)).await;
}

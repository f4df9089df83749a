//! Accepting sockets on shard 0, and handing each to the shard that it asks for.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::Charter;
use corelog_protocol::frame::{Frame, VERSION};
use corelog_protocol::messages::Registration;
use corelog_protocol::{ErrorCode, Operation, Reply, Request, Revision, ServerError, ShardId};
use corelog_runtime::{Io, Listener};

use super::Handshake;
use crate::Config;
use crate::config::Formation;
use crate::links::{Greeting, Standing};
use crate::mail::{Mail, Post, Visitor};

/// All that a stranger can make us hold.
const GREETING_BYTES: usize = 1 << 10;
/// Keeps a lack of descriptors from turning the accept loop into a spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What the handshakes of one node share.
pub(crate) struct Door<I: Io> {
    pub io: I,
    pub config: Config,
    pub me: Registration,
    /// Set once this node is a member of a cluster.
    pub charter: OnceCell<Charter>,
    post: Post<I>,
    next_shard: Cell<u16>,
}

impl<I: Io> Door<I> {
    pub fn new(io: I, config: Config, me: Registration, post: Post<I>) -> Rc<Self> {
        Rc::new(Self { io, config, me, charter: OnceCell::new(), post, next_shard: Cell::new(0) })
    }

    /// Runs `greet` for each socket, as a task of its own.
    pub fn accept<F>(self: &Rc<Self>, listener: I::Listener, greet: impl Fn(Rc<Self>, Handshake<I>) -> F + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        let door = self.clone();
        self.io.spawn(async move {
            let (io, tuning, greeting) = (&door.io, &door.config.tuning, Rc::new(()));
            loop {
                match listener.accept().await {
                    Ok(_) if Rc::strong_count(&greeting) > tuning.connections => {}
                    Ok(stream) => {
                        let handshake = Handshake::new(io, stream, GREETING_BYTES, tuning.handshake_timeout);
                        let (task, counted) = (greet(door.clone(), handshake), greeting.clone());
                        io.spawn(async move {
                            task.await;
                            drop(counted);
                        });
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}; check the limit on open files");
                        io.sleep_until(io.now() + ACCEPT_PAUSE).await;
                    }
                }
            }
        });
    }

    pub async fn greet_client(self: Rc<Self>, mut handshake: Handshake<I>) {
        let timeout = self.config.tuning.handshake_timeout;
        let text = format!("the handshake took longer than {timeout:?}; send Hello right after connecting");
        let (id, outcome) = match handshake.receive_or_tell(ServerError::new(ErrorCode::LimitExceeded, text)).await {
            Ok(None) => return,
            Ok(Some(frame)) => (frame.header.request, self.read_hello(frame)),
            Err(error) => (0, Err(error)),
        };
        match outcome {
            Ok(shard) => self.hand_over(handshake, shard, Visitor::Client { hello: id }),
            Err(error) => refuse(&handshake, id, error).await,
        }
    }

    fn read_hello(&self, frame: Frame) -> Result<ShardId, ServerError> {
        let Request::Hello(hello) = Request::read(frame)? else {
            return Err(ServerError::new(
                ErrorCode::Malformed,
                "the connection has had no handshake; send Hello first",
            ));
        };
        if !(hello.min_version..=hello.max_version).contains(&VERSION) {
            let fault = format!("the client speaks protocol versions {} to {}", hello.min_version, hello.max_version);
            let text = format!("{fault}, but this node speaks version {VERSION}; upgrade the older side");
            return Err(ServerError::new(ErrorCode::UnsupportedVersion, text));
        }
        if self.charter.get().is_none() {
            let text = format!("node {} is not yet part of a cluster; start the other founders", self.me.id);
            return Err(ServerError::new(ErrorCode::Unavailable, text));
        }
        let in_turn = || ShardId(self.next_shard.replace((self.next_shard.get() + 1) % self.me.shards));
        self.check_shard(hello.shard.unwrap_or_else(in_turn))
    }

    pub async fn greet_peer(self: Rc<Self>, mut handshake: Handshake<I>) {
        let greeting = match handshake.receive().await {
            Ok(None) => return,
            Ok(Some(frame)) => Greeting::read(frame),
            Err(error) => Err(error),
        };
        let outcome = match greeting {
            Ok(Greeting::Meet) => {
                let _ = handshake.send(|out| self.standing().write(out)).await;
                return;
            }
            Ok(Greeting::Apply { cluster }) => self.check_cluster(cluster).map(|()| (ShardId(0), Visitor::Applicant)),
            Ok(Greeting::Link { cluster, from, to }) if to.node == self.me.id => {
                self.check_cluster(cluster).and_then(|()| Ok((self.check_shard(to.shard)?, Visitor::Peer(from))))
            }
            Ok(Greeting::Link { to, .. }) => {
                let text = format!("this is node {}, not node {}; check the peer addresses", self.me.id, to.node);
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
    pub fn founders(&self) -> Vec<corelog_protocol::NodeId> {
        let mut founders = match &self.config.formation {
            Formation::Bootstrap(founders) => founders.iter().map(|(id, _)| *id).collect(),
            Formation::Alone => vec![self.me.id],
            Formation::Join(_) => Vec::new(),
        };
        founders.sort();
        founders
    }

    fn standing(&self) -> Standing {
        match self.charter.get() {
            Some(charter) => Standing::Member(charter.clone()),
            None => Standing::Waiting { node: self.me.clone(), founders: self.founders() },
        }
    }

    fn check_cluster(&self, theirs: corelog_protocol::ClusterId) -> Result<(), ServerError> {
        match self.charter.get().map(|charter| charter.cluster) {
            Some(ours) if ours == theirs => Ok(()),
            Some(ours) => {
                let fault = format!("node {} belongs to cluster {ours}, not {theirs}", self.me.id);
                Err(ServerError::new(ErrorCode::InvalidArgument, format!("{fault}; check addresses and directories")))
            }
            None => Err(ServerError::new(ErrorCode::Unavailable, "the node is not yet part of a cluster; retry")),
        }
    }

    fn check_shard(&self, shard: ShardId) -> Result<ShardId, ServerError> {
        if shard.0 < self.me.shards {
            return Ok(shard);
        }
        let fault = format!("node {} has {} shards, so there is no shard {shard}", self.me.id, self.me.shards);
        Err(ServerError::new(ErrorCode::InvalidArgument, format!("{fault}; ask for the cluster's nodes again")))
    }

    fn hand_over(&self, handshake: Handshake<I>, shard: ShardId, visitor: Visitor) {
        let (stream, reader) = handshake.finish();
        match self.io.detach(stream) {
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

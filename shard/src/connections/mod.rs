//! Client connections: who has one, which requests are admitted, and what each user may hold of the shard.

mod admission;
mod connection;
mod kafka;
mod local;
mod registry;
mod revocation;
mod tenant;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use corelog_net::{FramedConnection, MaybeTlsStream};
use corelog_protocol::frame::{FrameReader, VERSION_2};
use corelog_protocol::{DeadlineQueue, Principal, Reply, Revision, Timestamp, UserId, limits};
use corelog_runtime::Io;

use self::connection::{Connection, Transport};
pub(crate) use self::kafka::KafkaHost;
pub(crate) use self::registry::ConnectionRegistry;
use self::tenant::Tenant;
use crate::config::Budgets;
use crate::context::login_revision;
use crate::metrics::{AuthCounters, QueueUsage, RequestStats};

/// One connection's unanswered requests and unread replies. At this, its socket is paused.
const CONNECTION_BYTES: usize = 32 << 20;

/// A client's login, the id of its handshake's last request, its protocol version, and the reply to that request.
type Greeting = (Principal, u64, u8, Reply);

pub(crate) struct Connections<I: Io> {
    io: I,
    pub requests: RequestStats,
    pub auth_counters: AuthCounters,
    pub registry: ConnectionRegistry,
    connections: BTreeMap<u64, Connection<I>>,
    /// The connection whose turn it is, and how many more requests it may send in it.
    turn: Option<(u64, usize)>,
    /// Each user's connections that have a produce waiting for room.
    paused: BTreeMap<UserId, (Rc<Tenant>, BTreeSet<u64>)>,
    /// Connections whose next request waits for its user's quota, by when it may pass.
    throttled: DeadlineQueue<u64>,
    /// While the disk hangs no room will come, so clients are sent elsewhere instead of being kept waiting.
    pub disk_hangs: bool,
    /// Whether the node is slow, and so hands its partitions over.
    pub is_slow: bool,
    producing: usize,
    budgets: Budgets,
    stall_timeout: Duration,
    /// The revisions of the last view that was current.
    revision: Revision,
    access_revision: Option<Revision>,
    /// No login can have ended before this, unless the users change.
    review_at: Timestamp,
    /// The last connection whose login has been looked at.
    reviewed: u64,
}

impl<I: Io> Connections<I> {
    pub fn new(io: I, registry: ConnectionRegistry, budgets: Budgets, stall_timeout: Duration) -> Self {
        Self {
            io,
            requests: RequestStats::default(),
            auth_counters: AuthCounters::default(),
            registry,
            connections: BTreeMap::new(),
            turn: None,
            paused: BTreeMap::new(),
            throttled: DeadlineQueue::default(),
            disk_hangs: false,
            is_slow: false,
            producing: 0,
            budgets,
            stall_timeout,
            revision: Revision(0),
            access_revision: None,
            review_at: revocation::AT_ONCE,
            reviewed: 0,
        }
    }

    /// Adopts a socket. The request that ends a client's handshake is answered with `welcome`, unless a connection
    /// limit is reached. A socket without `welcome` is that of an enrolling node.
    pub fn adopt(&mut self, stream: MaybeTlsStream<I>, mut reader: FrameReader, welcome: Option<Greeting>) {
        reader.set_limit(limits::FRAME_BYTES);
        let (permit, refusal) = match welcome.as_ref().map(|(principal, ..)| self.registry.permit(*principal)) {
            Some(Ok(permit)) => (permit, None),
            other => (self.registry.spare_permit(), other.and_then(Result::err)),
        };
        let framed = FramedConnection::open(&self.io, stream, reader, self.registry.flow_control(&permit));
        let is_node = welcome.is_none();
        if let Some((_, id, version, welcome)) = welcome {
            let (operation, is_refused) = (welcome.operation() as u16, refusal.is_some());
            let answer = refusal.map_or(Ok(welcome), Err);
            self.requests.count(operation, answer.as_ref(), Duration::ZERO);
            // A client that has logged in goes on to other nodes, which must know its user too.
            framed.send(|out| {
                out.set_tagged_fields(version >= VERSION_2);
                Reply::write(answer, operation, id, login_revision(permit.principal), out);
            });
            if is_refused {
                framed.finish();
            }
        }
        self.insert(Connection::new(Transport::Socket(framed), permit, is_node));
    }

    pub fn count(&self) -> usize {
        self.connections.len()
    }

    /// The memory that clients hold, beside each budget. `backlog` is what the disk has yet to write.
    pub fn queues(&self, backlog: usize) -> Vec<QueueUsage> {
        let queue = |name, bytes: usize, limit: usize| QueueUsage { name, bytes: bytes as u64, limit: limit as u64 };
        vec![
            queue("frames", self.registry.buffers().receive.bytes(), self.budgets.frames),
            queue("produce", self.producing.max(backlog), self.budgets.produce),
            queue("requests", self.registry.requests().taken.get(), self.budgets.requests),
            queue("replies", self.registry.buffers().unsent(), self.budgets.replies),
        ]
    }

    /// Whether a produce waits for room.
    pub fn has_paused(&self) -> bool {
        !self.paused.is_empty()
    }

    /// When a quota next lets a request pass.
    pub fn deadline(&self) -> Option<Duration> {
        self.throttled.next()
    }

    /// Disconnects clients that hold memory and make no progress.
    pub fn drop_stalled(&mut self, now: Duration) {
        self.connections.retain(|_, client| client.check_stalls(self.stall_timeout, self.budgets.replies, now));
        self.throttled.retain(|id| self.connections.contains_key(id));
        self.registry.tidy();
    }

    fn adopt_local(&mut self) {
        while let Some((permit, local)) = self.registry.take_opened() {
            self.insert(Connection::new(Transport::Local(local), permit, false));
        }
        while let Some((id, principal)) = self.registry.take_renewed() {
            self.connections.get_mut(&id).into_iter().for_each(|client| client.permit.principal = principal);
            self.review_at = principal.expires().map_or(self.review_at, |expires| self.review_at.min(expires));
        }
    }

    fn insert(&mut self, client: Connection<I>) {
        self.connections.insert(client.permit.id, client);
    }
}

impl<I: Io> Drop for Connections<I> {
    fn drop(&mut self) {
        self.registry.close();
    }
}

//! Connections, the requests on them, and timers. A request is tried once here; retrying is up to its caller.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use corelog_protocol::frame::{Header, VERSION, VERSION_2};
use corelog_protocol::messages::{ClusterDescription, DescribeCluster, Hello, TopicDescription};
use corelog_protocol::{ClusterId, Reply, Request, Revision};

use super::connection::{Connection, Endpoint, Pending, TrafficClass};
use super::liveness::Health;
use super::routes::Routes;
use super::{Action, BufferPool, ConnectionId, Engine, Waiter};
use crate::{Credentials, Error, ErrorKind, Result};

/// The least time between two lookups of the nodes' addresses.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);
/// How long the list of nodes is trusted once the metadata has changed.
const NODES_TRUSTED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Transport {
    pub routes: Routes,
    pub connections: BTreeMap<ConnectionId, Connection>,
    pub endpoints: BTreeMap<Endpoint, ConnectionId>,
    pub health: BTreeMap<Arc<str>, Health>,
    pub buffers: BufferPool,
    pub timers: BTreeMap<(Duration, u64), Waker>,
    /// When deadlines, silent connections and unused buffers are next looked at.
    pub sweep_at: Option<Duration>,
    /// Whether the last sweep was put off. That happens only once in a row, so deadlines still pass.
    pub sweep_deferred: bool,
    /// The highest revision of any answer.
    pub seen: Revision,
    pub stopped: bool,
    pub credentials: Option<Credentials>,
    pub cluster: Option<ClusterId>,
    lookup_at: Duration,
    /// The revision of the list of nodes, and when it came.
    nodes_known: (Revision, Duration),
    last_id: u64,
    /// What the driver's timer is set to.
    armed: Option<Duration>,
    actions: VecDeque<Action>,
    driver: Waiter,
}

impl Transport {
    pub fn new(routes: Routes, credentials: Option<Credentials>) -> Self {
        Self { routes, credentials, ..Self::default() }
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
        self.driver.wake();
    }

    /// Makes sure that the driver calls back no later than `time`.
    pub fn wake_by(&mut self, time: Duration) {
        if self.armed.is_none_or(|armed| time < armed) {
            self.armed = Some(time);
            self.act(Action::WakeAt(time));
        }
    }

    pub fn poll_action(&mut self, cx: &Context<'_>) -> Poll<Action> {
        self.driver.register(cx);
        self.actions.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    /// Queues a request, and tells where, unless it has failed at once.
    pub fn send(&mut self, endpoint: Endpoint, pending: Pending) -> Option<(ConnectionId, u64)> {
        if self.stopped {
            pending.fail(&Error::closed());
            return None;
        }
        let now = pending.started;
        let ready = self.endpoints.get(&endpoint).is_some_and(|id| self.connections[id].ready);
        // Nobody waits for a node that was down when last tried: a replica elsewhere may have taken over.
        if !ready && let Some(error) = self.check_down(&endpoint, now) {
            pending.fail(&error);
            self.look_up_nodes(now);
            return None;
        }
        let (request, seen) = (self.next_id(), self.seen);
        let (id, connection) = self.open(endpoint, now);
        connection.submit(request, pending, seen);
        Some((id, request))
    }

    /// The connection to an endpoint, which is opened if there is none.
    pub fn open(&mut self, endpoint: Endpoint, now: Duration) -> (ConnectionId, &mut Connection) {
        self.keep_sweeping(now);
        let id = self.endpoints.get(&endpoint).copied().unwrap_or_else(|| {
            let id = ConnectionId(self.next_id());
            self.act(Action::Connect { id, address: endpoint.address.clone() });
            self.endpoints.insert(endpoint.clone(), id);
            id
        });
        (id, self.connections.entry(id).or_insert_with(|| Connection::new(endpoint, now)))
    }

    /// Sends a request whose answer nobody waits for.
    pub fn post(&mut self, id: ConnectionId, request: impl Into<Request>) {
        let number = self.next_id();
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.write(request.into(), number, self.seen);
        }
    }

    /// Asks for the nodes' addresses, in case one is new or has moved.
    pub fn look_up_nodes(&mut self, now: Duration) {
        let usable = |connection: &Connection| connection.ready && connection.endpoint.class == TrafficClass::Control;
        if now >= self.lookup_at
            && let Some((&id, _)) = self.connections.iter().find(|(_, connection)| usable(connection))
        {
            self.lookup_at = now + LOOKUP_INTERVAL;
            self.post(id, DescribeCluster {});
        }
    }

    /// Starts the handshake, or pings once that is done.
    pub fn say_hello(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get(&id) {
            self.post(id, Hello { min_version: VERSION, max_version: VERSION_2, shard: connection.endpoint.shard });
        }
    }

    pub fn handle_answer(&mut self, engine: &Engine, id: ConnectionId, head: Header, answer: Result<Reply>) {
        let now = engine.clock.now();
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.hear(now);
        if !connection.ready || head.request == 0 {
            return match answer {
                Ok(reply) if !connection.ready => self.shake_hands(engine, id, reply, head.revision, now),
                Ok(_) => self.handle_closed(id, "the node answered a request that was not sent", now),
                Err(error) if error.bars_entry() => self.handle_refused(id, &error, now),
                Err(error) if connection.is_logging_in() => self.put_off_login(id, &error.to_string(), now),
                Err(error) => self.handle_closed(id, &error.with_unknown(false).to_string(), now),
            };
        }
        self.seen = self.seen.max(head.revision);
        if let Ok(
            Reply::DescribeCluster(ClusterDescription { nodes, .. })
            | Reply::DescribeTopic(TopicDescription { nodes, .. }),
        ) = &answer
        {
            self.routes.learn(nodes);
            self.nodes_known = (self.seen, now);
        }
        if let Ok(Reply::DeleteTopic(_)) = answer {
            self.routes.forget_leaders();
        }
        if let Some(pending) = connection.pending.remove(&head.request) {
            let _ = pending.reply.send(answer);
        }
        // A member of a group asks for no description, and would be lost once the nodes that it knows have gone.
        if self.seen > self.nodes_known.0 && now >= self.nodes_known.1 + NODES_TRUSTED {
            self.look_up_nodes(now);
        }
    }

    /// Ends a login that the node cannot decide now. It is up, so it is worth waiting for, and its other connections
    /// may be well.
    pub fn put_off_login(&mut self, id: ConnectionId, reason: &str, now: Duration) {
        let Some(connection) = self.connections.get(&id) else { return };
        let address = connection.endpoint.address.clone();
        self.close_where(&unreachable(&address, reason), |other, _| other == id);
        self.health.insert(address, Health::down(reason, false, now));
    }

    /// Ends a connection, and fails its requests for good.
    pub fn handle_refused(&mut self, id: ConnectionId, error: &Error, now: Duration) {
        let Some(connection) = self.connections.get(&id) else { return };
        self.health.insert(connection.endpoint.address.clone(), Health::barred(error, now));
        self.close_where(error, |other, _| other == id);
    }

    pub fn handle_closed(&mut self, id: ConnectionId, reason: &str, now: Duration) {
        let Some(connection) = self.connections.get(&id) else { return };
        let error = unreachable(&connection.endpoint.address, reason);
        if !connection.ready {
            self.health.insert(connection.endpoint.address.clone(), Health::down(reason, true, now));
        }
        self.close_where(&error, |other, _| other == id);
    }

    pub fn close_where(&mut self, error: &Error, doomed: impl Fn(ConnectionId, &Endpoint) -> bool) {
        let closed = self.connections.extract_if(.., |id, connection| doomed(*id, &connection.endpoint));
        for (id, connection) in closed.collect::<Vec<_>>() {
            self.endpoints.remove(&connection.endpoint);
            connection.pending.into_values().for_each(|pending| pending.fail(error));
            self.act(Action::Close(id));
        }
    }

    pub fn handle_timeout(&mut self, now: Duration) {
        self.armed = None;
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
        if let Some(due) = self.sweep_at.take_if(|at| *at <= now) {
            self.sweep(due, now);
        }
        if let Some(next) = self.timers.keys().next().map(|(at, _)| *at).into_iter().chain(self.sweep_at).min() {
            self.wake_by(next);
        }
    }

    pub fn stop(&mut self) -> VecDeque<Action> {
        self.stopped = true;
        self.close_where(&Error::closed(), |_, _| true);
        mem::take(&mut self.timers).into_values().for_each(Waker::wake);
        mem::take(&mut self.actions)
    }
}

pub(super) fn unreachable(address: &str, reason: &str) -> Error {
    let remedy = "check that the node is running and can be reached";
    Error::new(ErrorKind::Unreachable, format!("cannot reach {address}: {reason}; {remedy}"))
}

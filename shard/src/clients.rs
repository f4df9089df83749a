//! Client connections: which requests are taken in, and how much each client may have under way.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use corelog_protocol::frame::{Frame, FrameReader, Header};
use corelog_protocol::{ErrorCode, Operation, Permission, Plane, Principal, Reply, Request, Revision, ServerError, limits};
use corelog_runtime::{Doorbell, Io};

use crate::budgets::Budgets;
use crate::call::{Call, Origin, is_read};
use crate::config::Tuning;
use crate::metrics::{Queue, Requests};
use crate::net::{Channel, Pipe, Switchboard};

/// One connection's unanswered requests and unread replies. At this, its socket is paused.
const CONNECTION_BYTES: usize = 32 << 20;
/// Charged for each request beyond its frame, for the state that it takes on the way and for a small reply.
const REQUEST_OVERHEAD: usize = 2 << 10;
/// Charged for each partition that a request names, for its entry, its waiter and its outcome.
const PARTITION_OVERHEAD: usize = 256;
/// Reserved for a reply that describes metadata, before its request is forwarded.
const DESCRIPTION_BYTES: usize = 256 << 10;
/// How many frames one connection may send before the others get their turn.
const TURN: usize = 32;
/// When frames or replies have used up their budget, a client that has stalled for this long is disconnected.
const CROWDED_STALL: Duration = Duration::from_secs(2);

/// A request that has been taken in, and what was charged for it.
#[derive(Debug)]
pub(crate) struct Admitted {
    connection: u64,
    id: u64,
    operation: u16,
    charge: usize,
    at: Duration,
}

pub(crate) struct Clients<I: Io> {
    clock: I,
    pub requests: Requests,
    connections: BTreeMap<u64, Connection<I>>,
    next_id: u64,
    board: Rc<Switchboard<u64>>,
    /// The connection whose turn it is, and how many more frames it may send in it.
    turn: Option<(u64, usize)>,
    /// Connections that have a produce waiting for room.
    held: BTreeSet<u64>,
    /// While it does, no room will come, so clients are sent elsewhere instead of being kept waiting.
    pub disk_hangs: bool,
    producing: usize,
    requesting: usize,
    budgets: Budgets,
    limit: usize,
    stall_timeout: Duration,
}

struct Connection<I: Io> {
    pipe: Pipe<I, u64>,
    principal: Principal,
    /// It came to the peer port, and may enrol.
    is_node: bool,
    charged: usize,
    reading: Stall,
    writing: Stall,
}

/// How much the requests other than produces have taken of their budget.
#[derive(Clone, Copy)]
enum Load {
    Light,
    Crowded,
    Full,
}

/// Since when a counter has stood still although it should move.
#[derive(Default)]
struct Stall(Option<(u64, Duration)>);

impl Stall {
    fn observe(&mut self, should_move: bool, counter: u64, now: Duration) -> Duration {
        self.0 = should_move.then(|| self.0.filter(|(seen, _)| *seen == counter).unwrap_or((counter, now)));
        self.0.map_or(Duration::ZERO, |(_, since)| now - since)
    }
}

impl<I: Io> Clients<I> {
    pub fn new(clock: I, bell: Doorbell, tuning: &Tuning, budgets: Budgets) -> Self {
        Self {
            clock,
            requests: Requests::default(),
            connections: BTreeMap::new(),
            next_id: 0,
            board: Switchboard::new(bell, budgets.frames),
            turn: None,
            held: BTreeSet::new(),
            disk_hangs: false,
            producing: 0,
            requesting: 0,
            limit: budgets.connections,
            budgets,
            stall_timeout: tuning.stall_timeout,
        }
    }

    /// Adopts a socket. A client's hello is answered with `welcome`; a socket without one is a node's.
    pub fn adopt(&mut self, io: &I, stream: Channel<I>, mut reader: FrameReader, welcome: Option<(Principal, u64, Reply)>) {
        reader.set_limit(limits::FRAME_BYTES);
        self.next_id += 1;
        let pipe = Pipe::open(io, stream, reader, self.next_id, &self.board);
        let is_node = welcome.is_none();
        let principal = welcome.as_ref().map_or(Principal::NODE, |(principal, ..)| *principal);
        if let Some((_, id, welcome)) = welcome {
            let operation = welcome.operation() as u16;
            let full = self.connections.len() >= self.limit;
            let text = || {
                format!(
                    "the shard has its limit of {} connections; close or share some, or give it more memory",
                    self.limit
                )
            };
            let answer = if full { Err(ServerError::new(ErrorCode::LimitExceeded, text())) } else { Ok(welcome) };
            self.requests.count(operation, answer.as_ref(), Duration::ZERO);
            pipe.send(|out| Reply::write(answer, operation, id, Revision(0), out));
            if full {
                pipe.finish();
            }
        }
        let (reading, writing) = Default::default();
        self.connections.insert(self.next_id, Connection { pipe, principal, is_node, charged: 0, reading, writing });
    }

    /// The next request for which there is room. `backlog` is what the disk has yet to write.
    pub fn next_call(&mut self, backlog: usize) -> Option<Call> {
        let may_produce = self.disk_hangs || self.producing.max(backlog) < self.budgets.produce;
        if may_produce {
            mem::take(&mut self.held).iter().filter_map(|id| self.connections.get(id)).for_each(|c| c.pipe.relist());
        }
        loop {
            let (id, left) = self.turn.take().or_else(|| Some((self.board.next_ready()?, TURN)))?;
            let Some(frame) = self.next_frame(id, left, may_produce) else { continue };
            // One produce is a whole turn, or a client that pipelines would take all the room that frees up.
            let is_large = frame.size() > REQUEST_OVERHEAD * TURN;
            self.turn = Some((id, if is_large { 0 } else { left - 1 }));
            if let Some(call) = self.admit(id, frame, backlog) {
                return Some(call);
            }
        }
    }

    fn next_frame(&mut self, id: u64, left: usize, may_produce: bool) -> Option<Frame> {
        let Connection { pipe, charged, .. } = self.connections.get(&id)?;
        if left == TURN {
            pipe.attend();
        }
        match (pipe.peek(), pipe.ended()) {
            _ if pipe.is_closed() => drop(self.connections.remove(&id)),
            _ if pipe.is_finishing() => {}
            (None, None) => {}
            // A client that has closed only its own direction still gets its answers.
            (None, Some(None)) if *charged > 0 => pipe.want_room(),
            (None, Some(None)) => pipe.finish(),
            (None, Some(Some(fault))) => {
                pipe.send(|out| Reply::write(Err(fault), 0, 0, Revision(0), out));
                pipe.finish();
            }
            (Some(_), _) if left == 0 => pipe.relist(),
            (Some(_), _) if charged + pipe.unsent() >= CONNECTION_BYTES => pipe.want_room(),
            (Some(header), _) if is_produce(header.operation) && !may_produce => drop(self.held.insert(id)),
            (Some(_), _) => return pipe.receive(),
        }
        None
    }

    /// Charges a request to its connection. One that is refused is answered at once.
    fn admit(&mut self, connection: u64, frame: Frame, backlog: usize) -> Option<Call> {
        let Header { request: id, operation, revision: seen, .. } = frame.header;
        let load = if self.requesting / 2 >= self.budgets.requests
            || backlog / 2 >= self.budgets.produce.max(limits::FRAME_BYTES)
        {
            Load::Full
        } else if self.requesting >= self.budgets.requests {
            Load::Crowded
        } else {
            Load::Light
        };
        let client = self.connections.get_mut(&connection)?;
        let size = frame.size();
        let request = check(&frame, client.is_node, load, self.disk_hangs).and_then(|()| Request::read(frame));
        let request = match request {
            Ok(request) => request,
            Err(error) => {
                self.requests.count(operation, Err(&error), Duration::ZERO);
                client.pipe.send(|out| Reply::write(Err(error), operation, id, Revision(0), out));
                return None;
            }
        };
        let describes = request.operation().plane() == Plane::Metadata && is_read(request.operation());
        let overhead = if describes { DESCRIPTION_BYTES } else { REQUEST_OVERHEAD };
        let charge = size + overhead + request.groups().len() * PARTITION_OVERHEAD;
        client.charged += charge;
        let principal = client.principal;
        *self.account(operation) += charge;
        let admitted = Admitted { connection, id, operation, charge, at: self.clock.now() };
        Some(Call { origin: Origin::Client(admitted), principal, at: None, seen, request })
    }

    pub fn answer(&mut self, admitted: Admitted, mut result: Result<Reply, ServerError>, revision: Revision) {
        let Admitted { connection, id, operation, charge, at } = admitted;
        *self.account(operation) -= charge;
        let Some(client) = self.connections.get_mut(&connection) else { return };
        client.charged -= charge;
        // Waiting fetches are not charged for their replies, so that many fit on a connection. They are bounded here.
        let unsent = client.pipe.unsent();
        let crowded = unsent >= CONNECTION_BYTES || (unsent > 0 && self.board.unsent() >= self.budgets.replies);
        if crowded && result.as_ref().is_ok_and(|reply| is_read(reply.operation())) {
            let text = "too many replies are waiting to be read; read them, then ask again";
            result = Err(ServerError::new(ErrorCode::Overloaded, text));
        }
        self.requests.count(operation, result.as_ref(), self.clock.now().saturating_sub(at));
        client.pipe.send(|out| Reply::write(result, operation, id, revision, out));
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    /// The memory that clients hold, beside each budget. `backlog` is what the disk has yet to write.
    pub fn queues(&self, backlog: usize) -> Vec<Queue> {
        let queue = |name, bytes: usize, limit: usize| Queue { name, bytes: bytes as u64, limit: limit as u64 };
        vec![
            queue("frames", self.board.received(), self.budgets.frames),
            queue("produce", self.producing.max(backlog), self.budgets.produce),
            queue("requests", self.requesting, self.budgets.requests),
            queue("replies", self.board.unsent(), self.budgets.replies),
        ]
    }

    /// Whether a produce waits for room.
    pub fn has_paused(&self) -> bool {
        !self.held.is_empty()
    }

    /// Disconnects clients that hold memory and make no progress.
    pub fn drop_stalled(&mut self, now: Duration) {
        let patience = |crowded| if crowded { CROWDED_STALL } else { self.stall_timeout };
        let is_crowded = self.board.is_crowded();
        let read_limit = patience(is_crowded);
        let write_limit = patience(self.board.unsent() >= self.budgets.replies);
        self.connections.retain(|_, Connection { pipe, reading, writing, .. }| {
            // A trickle would keep everybody else waiting for as long as it liked.
            let progress = if is_crowded { pipe.strides() } else { pipe.reads() };
            if reading.observe(pipe.is_mid_frame(), progress, now) >= read_limit {
                // It has until the next check to take the reason.
                if pipe.is_finishing() {
                    return false;
                }
                let text = format!("a frame was left unfinished for {read_limit:?}; connect again and send it whole");
                let error = ServerError::new(ErrorCode::LimitExceeded, text);
                pipe.send(|out| Reply::write(Err(error), 0, 0, Revision(0), out));
                pipe.finish();
            }
            writing.observe(pipe.unsent() > 0, pipe.writes(), now) < write_limit
        });
    }

    fn account(&mut self, operation: u16) -> &mut usize {
        if is_produce(operation) { &mut self.producing } else { &mut self.requesting }
    }
}

fn is_produce(operation: u16) -> bool {
    operation == Operation::Produce as u16
}

/// What can be refused from the header alone, before memory is taken for the body.
fn check(frame: &Frame, is_node: bool, load: Load, disk_hangs: bool) -> Result<(), ServerError> {
    let operation = Operation::from_code(frame.header.operation)?;
    let allowed =
        if is_node { operation == Operation::EnrollNode } else { operation.permission() != Permission::Internal };
    if !allowed {
        let text = format!("{operation:?} may not be sent on this port; use the operations that the client offers");
        return Err(ServerError::new(ErrorCode::InternalOperation, text));
    }
    if frame.control().len() > limits::REQUEST_CONTROL_BYTES {
        let fault = format!("the request is {} bytes without its batches", frame.control().len());
        return Err(ServerError::new(ErrorCode::LimitExceeded, format!("{fault}, but the limit is 1 MiB; split it")));
    }
    let refused = match load {
        Load::Light => false,
        // Commits still pass: refusing them would let a crowd of readers hold up a handoff.
        Load::Crowded => is_read(operation),
        // A member has one heartbeat waiting at most, and produces are held back by their own budget.
        Load::Full => !matches!(operation, Operation::SyncConsumerGroup | Operation::Produce),
    };
    if disk_hangs && (refused || operation == Operation::Produce) {
        return Err(ServerError::new(ErrorCode::Unavailable, "this node's disk does not answer; ask another replica"));
    }
    if refused {
        return Err(ServerError::new(ErrorCode::Overloaded, "the shard has too many requests waiting; retry shortly"));
    }
    Ok(())
}

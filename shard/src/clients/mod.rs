//! Client connections: who has one, which requests are taken in, and what each user may hold of the shard.

mod admission;
mod connection;
mod desk;
mod line;
mod logins;
mod tenant;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use corelog_protocol::frame::{FrameReader, VERSION_2};
use corelog_protocol::{Principal, Reply, Revision, Timestamp, UserId, limits};
use corelog_runtime::{Doorbell, Io};

pub(crate) use self::admission::Admitted;
use self::connection::{Connection, Wire};
pub(crate) use self::desk::Desk;
pub(crate) use self::line::{HeldRequest, Line};
pub(crate) use self::logins::since;
use self::tenant::Tenant;
use crate::budgets::Budgets;
use crate::config::Tuning;
use crate::metrics::{Guard, Queue, Requests};
use crate::net::{Channel, Pipe, Switchboard};
use crate::quotas::Accounts;

/// One connection's unanswered requests and unread replies. At this, its socket is paused.
const CONNECTION_BYTES: usize = 32 << 20;

pub(crate) struct Clients<I: Io> {
    clock: I,
    pub requests: Requests,
    pub guard: Guard,
    desk: Desk,
    connections: BTreeMap<u64, Connection<I>>,
    board: Rc<Switchboard<u64>>,
    /// The connection whose turn it is, and how many more requests it may send in it.
    turn: Option<(u64, usize)>,
    /// Each user's connections that have a produce waiting for room.
    held: BTreeMap<UserId, (Rc<Tenant>, BTreeSet<u64>)>,
    /// Connections whose next request waits for its user's quota, by when it may pass.
    throttled: BTreeSet<(Duration, u64)>,
    /// While it does, no room will come, so clients are sent elsewhere instead of being kept waiting.
    pub disk_hangs: bool,
    producing: usize,
    budgets: Budgets,
    stall_timeout: Duration,
    /// Those of the last view that was current.
    revision: Revision,
    access_revision: Option<Revision>,
    /// No login can have ended before this, unless the users change.
    review_at: Timestamp,
    /// The last connection whose login has been looked at.
    reviewed: u64,
}

impl<I: Io> Clients<I> {
    pub fn new(clock: I, bell: Doorbell, tuning: &Tuning, budgets: Budgets, accounts: Accounts) -> Self {
        let board = Switchboard::new(bell, budgets.frames);
        Self {
            clock,
            requests: Requests::default(),
            guard: Guard::default(),
            desk: Desk::new(board.clone(), accounts, &budgets),
            connections: BTreeMap::new(),
            board,
            turn: None,
            held: BTreeMap::new(),
            throttled: BTreeSet::new(),
            disk_hangs: false,
            producing: 0,
            budgets,
            stall_timeout: tuning.stall_timeout,
            revision: Revision(0),
            access_revision: None,
            review_at: logins::AT_ONCE,
            reviewed: 0,
        }
    }

    pub fn desk(&self) -> &Desk {
        &self.desk
    }

    /// Adopts a socket. The request that ends a client's handshake is answered with `welcome`, if there is a place
    /// for the client. A socket without one is a node's.
    pub fn adopt(
        &mut self,
        io: &I,
        stream: Channel<I>,
        mut reader: FrameReader,
        welcome: Option<(Principal, u64, u8, Reply)>,
    ) {
        reader.set_limit(limits::FRAME_BYTES);
        let (place, refusal) = match welcome.as_ref().map(|(principal, ..)| self.desk.place(*principal)) {
            Some(Ok(place)) => (place, None),
            other => (self.desk.spare_place(), other.and_then(Result::err)),
        };
        let pipe = Pipe::open(io, stream, reader, place.id, &place.tenant.board);
        let is_node = welcome.is_none();
        if let Some((_, id, version, welcome)) = welcome {
            let (operation, is_refused) = (welcome.operation() as u16, refusal.is_some());
            let answer = refusal.map_or(Ok(welcome), Err);
            self.requests.count(operation, answer.as_ref(), Duration::ZERO);
            // A client that has logged in goes on to other nodes, which must know its user too.
            pipe.send(|out| {
                out.set_tagged_fields(version >= VERSION_2);
                Reply::write(answer, operation, id, since(place.principal), out);
            });
            if is_refused {
                pipe.finish();
            }
        }
        self.insert(Connection::new(Wire::Socket(pipe), place, is_node));
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    /// The memory that clients hold, beside each budget. `backlog` is what the disk has yet to write.
    pub fn queues(&self, backlog: usize) -> Vec<Queue> {
        let queue = |name, bytes: usize, limit: usize| Queue { name, bytes: bytes as u64, limit: limit as u64 };
        vec![
            queue("frames", self.board.intake.bytes(), self.budgets.frames),
            queue("produce", self.producing.max(backlog), self.budgets.produce),
            queue("requests", self.desk.requests().taken.get(), self.budgets.requests),
            queue("replies", self.board.unsent(), self.budgets.replies),
        ]
    }

    /// Whether a produce waits for room.
    pub fn has_paused(&self) -> bool {
        !self.held.is_empty()
    }

    /// When a quota next lets a request pass.
    pub fn deadline(&self) -> Option<Duration> {
        self.throttled.first().map(|(due, _)| *due)
    }

    /// Disconnects clients that hold memory and make no progress.
    pub fn drop_stalled(&mut self, now: Duration) {
        self.connections.retain(|_, client| client.check_stalls(self.stall_timeout, self.budgets.replies, now));
        self.throttled.retain(|(_, id)| self.connections.contains_key(id));
        self.desk.tidy();
    }

    fn take_up_lines(&mut self) {
        while let Some((place, line)) = self.desk.take_opened() {
            self.insert(Connection::new(Wire::Line(line), place, false));
        }
    }

    fn insert(&mut self, client: Connection<I>) {
        self.connections.insert(client.place.id, client);
    }
}

impl<I: Io> Drop for Clients<I> {
    fn drop(&mut self) {
        self.desk.close();
    }
}

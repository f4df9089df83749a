//! Admission control: which requests are taken, and how much each client may have under way, and sending its answers.

use std::time::Duration;

use corelog_protocol::frame::Header;
use corelog_protocol::{ErrorCode, Flag, Operation, Permission, Plane, Reply, Request, Revision, ServerError, limits};
use corelog_runtime::Io;

use super::connection::{Connection, Transport};
use super::local::{Queued, fetched_bytes};
use super::tenant::Tenant;
use super::{CONNECTION_BYTES, Connections};
use crate::auth::CountedConnection;
use crate::context::{Admitted, Call, Origin, is_read, login_revision};

/// Charged for each request beyond its frame, for the state that it takes on the way and for a small reply.
const REQUEST_OVERHEAD: usize = 2 << 10;
/// Charged for each partition that a request names, for its entry, its waiter and its outcome.
const PARTITION_OVERHEAD: usize = 256;
/// Reserved for a reply that describes metadata, before its request is forwarded.
const DESCRIPTION_BYTES: usize = 256 << 10;
/// How many requests one connection may send before the others get their turn.
const TURN: usize = 32;

/// How much the requests other than produces have taken of their budget.
#[derive(Clone, Copy)]
enum Congestion {
    Light,
    Congested,
    Full,
}

impl<I: Io> Connections<I> {
    /// The next request for which there is room. `backlog` is what the disk has yet to write.
    pub fn next_call(&mut self, backlog: usize, now: Duration) -> Option<Call> {
        self.adopt_local();
        self.resume(backlog, now);
        loop {
            let (id, left) = self.turn.take().or_else(|| Some((self.registry.next_ready()?, TURN)))?;
            let Some(size) = self.next_size(id, left, backlog, now) else { continue };
            // A request over 64 KiB ends the turn, or a client that pipelines would take all the room that frees up.
            self.turn = Some((id, if size > REQUEST_OVERHEAD * TURN { 0 } else { left - 1 }));
            if let Some(call) = self.take_request(id, size, backlog) {
                return Some(call);
            }
        }
    }

    /// Whether produces are refused instead of waiting for room. A slow node's backlog is that of a follower and may
    /// never shrink, so its clients would not get to hear of their partitions' new leaders.
    fn is_shedding(&self, backlog: usize) -> bool {
        self.disk_hangs || (self.is_slow && backlog >= self.budgets.produce)
    }

    /// Marks the connections ready whose wait for room, or for their quota, is over.
    fn resume(&mut self, backlog: usize, now: Duration) {
        let (total, budget, sheds) = (self.producing.max(backlog), self.budgets.produce, self.is_shedding(backlog));
        let mark_ready =
            |id: u64| self.connections.get(&id).into_iter().for_each(|client| client.transport.flow().mark_ready());
        let has_room = |tenant: &Tenant| sheds || tenant.pressure(total, &tenant.producing) < budget;
        for (_, (_, paused)) in self.paused.extract_if(.., |_, (tenant, _)| has_room(tenant)) {
            paused.into_iter().for_each(mark_ready);
        }
        while let Some(id) = self.throttled.pop_due(now) {
            mark_ready(id);
        }
    }

    /// The size of the connection's next request, if that may be taken now.
    fn next_size(&mut self, id: u64, left: usize, backlog: usize, now: Duration) -> Option<usize> {
        let sheds = self.is_shedding(backlog);
        let client = self.connections.get_mut(&id)?;
        let Connection { transport, permit, charged, due, revoked, .. } = client;
        if left == TURN {
            transport.flow().clear_ready();
        }
        if transport.flow().is_closed() {
            self.connections.remove(&id);
            return None;
        }
        if transport.is_ending() || revoked.is_some() {
            return None;
        }
        let Some((operation, size)) = transport.peek() else {
            let Transport::Socket(framed) = &*transport else { return None };
            match framed.ended()? {
                // A client that has closed only its own direction still gets its answers. Most likely it is gone,
                // and its waiting fetch must not keep the user from connecting again.
                None if *charged > 0 => {
                    permit.counted.iter_mut().for_each(CountedConnection::linger);
                    framed.want_room();
                }
                None => framed.finish(),
                Some(fault) => transport.end(fault),
            }
            return None;
        };
        let (tenant, produces) = (&permit.tenant, is_produce(operation));
        match &*transport {
            _ if left == 0 => transport.flow().mark_ready(),
            Transport::Socket(framed) if *charged + framed.unsent() >= CONNECTION_BYTES => framed.want_room(),
            // A Kafka connection's unwritten replies may wait for this very call, so they only stop its reader.
            Transport::Local(_) if *charged >= CONNECTION_BYTES => {}
            _ => {
                if let Some(limiter) = tenant.limiter(operation).filter(|_| due.is_none()) {
                    // A fetch is charged when it is answered.
                    let at = *due.insert(limiter.charge(if produces { size } else { 0 }, now));
                    tenant.review_debt(now);
                    if at > now {
                        self.throttled.set(id, at);
                        let delays =
                            if produces { &mut self.auth_counters.produces } else { &mut self.auth_counters.fetches };
                        delays.count(at - now);
                    }
                }
                if due.is_some_and(|due| due > now) {
                    return None;
                }
                let pressure = tenant.pressure(self.producing.max(backlog), &tenant.producing);
                if !produces || sheds || pressure < self.budgets.produce {
                    if due.take().is_some() {
                        self.throttled.remove(&id);
                    }
                    return Some(size);
                }
                self.paused.entry(tenant.user).or_insert_with(|| (tenant.clone(), Default::default())).1.insert(id);
            }
        }
        None
    }

    /// Takes a request and charges it to its connection. One that is refused is answered at once.
    fn take_request(&mut self, connection: u64, size: usize, backlog: usize) -> Option<Call> {
        let sheds = self.is_shedding(backlog);
        let client = self.connections.get_mut(&connection)?;
        let (principal, tenant) = (client.permit.principal, client.permit.tenant.clone());
        let congestion = if tenant.request_pressure() / 2 >= self.budgets.requests
            || backlog / 2 >= self.budgets.produce.max(limits::FRAME_BYTES)
        {
            Congestion::Full
        } else if tenant.is_congested() {
            Congestion::Congested
        } else {
            Congestion::Light
        };
        let check = |operation, control| check(operation, control, client.is_node, congestion, sheds);
        let (id, operation, seen, at, request) = match &client.transport {
            Transport::Socket(framed) => {
                let frame = framed.receive()?;
                let Header { request: id, operation, revision: seen, .. } = frame.header;
                (id, operation, seen, None, check(operation, frame.control().len()).and_then(|()| Request::read(frame)))
            }
            Transport::Local(local) => {
                let (Queued { id, at, request, control, .. }, seen) = local.receive()?;
                let operation = request.operation() as u16;
                // Its task reads the shard's view, so it has seen as much as that.
                (id, operation, seen.max(self.revision), at, check(operation, control).map(|()| request))
            }
        };
        let mut request = match request {
            Ok(request) => request,
            Err(error) => {
                self.requests.count(operation, Err(&error), Duration::ZERO);
                client.transport.answer(Err(error), operation, id, Revision(0));
                return None;
            }
        };
        if let Request::Fetch(fetch) = &mut request
            && let Some(most) = tenant.quota.as_ref().and_then(|quota| quota.fetch_bytes())
        {
            fetch.max_bytes = fetch.max_bytes.min(most);
        }
        let describes = request.operation().plane() == Plane::Metadata && is_read(request.operation());
        let overhead = if describes { DESCRIPTION_BYTES } else { REQUEST_OVERHEAD };
        let metadata = if let Request::ReadOffsets(_) = request { limits::OFFSET_METADATA_BYTES } else { 0 };
        let charge = size + overhead + request.groups().len() * (PARTITION_OVERHEAD + metadata);
        client.charged += charge;
        client.revoking_requests += usize::from(ends_logins(operation));
        self.charge(&tenant, operation, 0, charge);
        let admitted = Admitted { connection, user: tenant.user, id, operation, charge, at: self.io.now() };
        // Whoever serves it must know of the login.
        let seen = seen.max(login_revision(principal));
        Some(Call { origin: Origin::Client(admitted), principal, at, seen, request })
    }

    pub fn answer(&mut self, admitted: Admitted, mut result: Result<Reply, ServerError>, revision: Revision) {
        let Admitted { connection, user, id, operation, charge, at } = admitted;
        let tenant = self.registry.tenant(user);
        self.charge(&tenant, operation, charge, 0);
        let Some(client) = self.connections.get_mut(&connection) else { return };
        if matches!(client.transport, Transport::Local(_)) && client.charged >= CONNECTION_BYTES {
            client.transport.flow().mark_ready();
        }
        client.charged -= charge;
        client.revoking_requests -= usize::from(ends_logins(operation));
        // Waiting fetches are not charged for their replies, so that many fit on a connection. They are bounded here.
        let unsent = client.transport.unsent();
        let holds_some = unsent > 0 || tenant.buffers.own_unsent() > 0;
        let congested =
            unsent >= CONNECTION_BYTES || (holds_some && tenant.buffers.reply_pressure() >= self.budgets.replies);
        if congested && result.as_ref().is_ok_and(|reply| is_read(reply.operation())) {
            let text = "too many replies are waiting to be read; read them, then ask again";
            result = Err(ServerError::new(ErrorCode::Overloaded, text));
        }
        let now = self.io.now();
        if let (Ok(reply @ (Reply::Fetch(_) | Reply::Get(_))), Some(limiter)) = (&result, tenant.limiter(operation)) {
            limiter.charge(fetched_bytes(reply), now);
        }
        self.requests.count(operation, result.as_ref(), now.saturating_sub(at));
        client.transport.answer(result, operation, id, revision);
        if let Some((reason, _)) = client.revoked.take_if(|_| client.revoking_requests == 0) {
            client.transport.end(reason);
        }
    }

    /// Notes that a request, which held `before` bytes of its budget, now holds `after`.
    fn charge(&mut self, tenant: &Tenant, operation: u16, before: usize, after: usize) {
        if is_produce(operation) {
            self.producing = self.producing + after - before;
            tenant.producing.update(|own| own + after - before);
        } else {
            tenant.move_requesting(before, after);
        }
    }
}

fn is_produce(operation: u16) -> bool {
    Operation::from_code(operation).is_ok_and(Operation::writes_records)
}

fn ends_logins(operation: u16) -> bool {
    Operation::from_code(operation).is_ok_and(|operation| operation.has(Flag::EndsLogins))
}

/// What can be refused from the header alone, before memory is taken for the body.
fn check(
    operation: u16,
    control: usize,
    is_node: bool,
    congestion: Congestion,
    sheds: bool,
) -> Result<(), ServerError> {
    let operation = Operation::from_code(operation)?;
    let allowed =
        if is_node { operation == Operation::EnrollNode } else { operation.permission() != Permission::Internal };
    if !allowed {
        let text = format!("{operation:?} may not be sent on this port; use the operations that the client offers");
        return Err(ServerError::new(ErrorCode::InternalOperation, text));
    }
    if control > limits::REQUEST_CONTROL_BYTES {
        let fault = format!("the request is {control} bytes without its batches");
        return Err(ServerError::new(ErrorCode::LimitExceeded, format!("{fault}, but the limit is 1 MiB; split it")));
    }
    let refused = match congestion {
        Congestion::Light => false,
        // Commits still pass: refusing them would let many readers hold up a handoff.
        Congestion::Congested => is_read(operation),
        // Produces are held back by their own budget.
        Congestion::Full => !operation.has(Flag::Heartbeat) && !operation.writes_records(),
    };
    if sheds && (refused || operation.writes_records()) {
        return Err(ServerError::new(ErrorCode::Unavailable, "this node's disk does not keep up; ask another replica"));
    }
    if refused {
        return Err(ServerError::new(ErrorCode::Overloaded, "the shard has too many requests waiting; retry shortly"));
    }
    Ok(())
}

//! Keeping connections in step with their users: their quotas, and whether their logins still hold.

use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::{ErrorCode, Operation, Principal, Proof, Revision, ServerError, Timestamp};
use corelog_runtime::Io;

use super::Clients;
use super::connection::Wire;
use crate::gate::Gate;

/// How long a connection that may have ended its own login stays for the answer that tells it so.
const GRACE: Duration = Duration::from_millis(500);
/// As a time for the next review, it is always due.
pub(super) const AT_ONCE: Timestamp = Timestamp(i64::MIN);

impl<I: Io> Clients<I> {
    /// Takes on a view that is current.
    pub fn follow(&mut self, view: &View) {
        let limit = self.desk.limit();
        self.desk.set_view(view);
        if self.desk.limit() < limit {
            self.shed_connections();
        }
        self.revision = view.revision();
        if self.access_revision.replace(view.access_revision()) == Some(view.access_revision()) {
            return;
        }
        self.review_at = AT_ONCE;
        let changed = self.desk.follow_users(view);
        for (id, client) in &mut self.connections {
            if let Some(due) = client.due.take_if(|_| changed.contains(&client.place.principal.user)) {
                self.throttled.remove(&(due, *id));
                client.wire.relist();
            }
        }
    }

    /// Ends the newest connections that are beyond the limit, which falls when more nodes need links.
    fn shed_connections(&self) {
        let open = self.connections.values().filter(|client| !client.is_node && !client.wire.is_ending());
        open.skip(self.desk.limit()).for_each(|client| {
            let text = "the node needs this connection's file descriptor for its links; raise its limit on open files";
            client.wire.end(ServerError::new(ErrorCode::Overloaded, text));
        });
    }

    /// Ends the Kafka connections. Their tasks answer some requests from the view, which the gate never sees.
    pub fn end_lines(&self, reason: &ServerError) {
        let lines = self.connections.values().filter(|client| matches!(client.wire, Wire::Line(_)));
        lines.for_each(|client| client.wire.end(reason.clone()));
    }

    /// Ends the connections whose login has been revoked or has expired. It looks only when one may have.
    pub fn review_logins(&mut self, gate: &Gate, view: &View, now: Duration, wall: Timestamp) {
        self.take_up_lines();
        if wall >= self.review_at {
            (self.review_at, self.reviewed) = (Timestamp(i64::MAX), 0);
        }
        for (id, client) in self.connections.range_mut(self.reviewed + 1..) {
            self.reviewed = *id;
            if client.is_node || client.wire.is_ending() {
                continue;
            }
            let principal = client.place.principal;
            if client.leaving.is_none()
                && let Err(reason) = gate.check_login(principal, view, wall)
            {
                self.guard.logins_ended += 1;
                client.leaving = Some((reason, now + GRACE));
            }
            if let Some((reason, _)) = client.leaving.take_if(|(_, until)| client.changing == 0 || *until <= now) {
                client.wire.end(reason);
            } else if let Some(at) = client.leaving.as_ref().map(|_| AT_ONCE).or(principal.expires()) {
                self.review_at = self.review_at.min(at);
            }
        }
    }
}

/// The revision from which a view knows of a login's password or token.
pub(crate) fn since(principal: Principal) -> Revision {
    match principal.proof {
        Proof::Node => Revision(0),
        Proof::Password { since } | Proof::Token { since, .. } => since,
    }
}

pub(super) fn ends_logins(operation: u16) -> bool {
    use Operation::*;
    [SetPassword, DeleteToken, DeleteUser, AlterUser].iter().any(|known| *known as u16 == operation)
}

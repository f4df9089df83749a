//! Applying changes of the metadata to open connections: revoked and expired logins, new quotas and lower limits.

use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::{ErrorCode, ServerError, Timestamp};
use corelog_runtime::Io;

use super::Connections;
use super::connection::Transport;
use crate::auth::Authorizer;

/// How long a connection that may have ended its own login stays for the answer that tells it so.
const GRACE: Duration = Duration::from_millis(500);
/// As a time for the next review, it is always due.
pub(super) const AT_ONCE: Timestamp = Timestamp(i64::MIN);

impl<I: Io> Connections<I> {
    /// Takes on a view that is current.
    pub fn follow(&mut self, view: &View) {
        let limit = self.registry.limit();
        self.registry.set_view(view);
        if self.registry.limit() < limit {
            self.shed_connections();
        }
        self.revision = view.revision();
        if self.access_revision.replace(view.access.revision()) == Some(view.access.revision()) {
            return;
        }
        self.review_at = AT_ONCE;
        let changed = self.registry.follow_users(view);
        for (id, client) in &mut self.connections {
            if client.due.take_if(|_| changed.contains(&client.permit.principal.user)).is_some() {
                self.throttled.remove(id);
                client.transport.flow().mark_ready();
            }
        }
    }

    /// Ends the newest connections that are beyond the limit, which falls when more nodes need links.
    fn shed_connections(&self) {
        let open = self.connections.values().filter(|client| !client.is_node && !client.transport.is_ending());
        open.skip(self.registry.limit()).for_each(|client| {
            let text = "the node needs this connection's file descriptor for its links; raise its limit on open files";
            client.transport.end(ServerError::new(ErrorCode::Overloaded, text));
        });
    }

    /// Ends the Kafka connections. Their tasks answer some requests from the view, without the authorizer.
    pub fn close_local(&self, reason: &ServerError) {
        let locals = self.connections.values().filter(|client| matches!(client.transport, Transport::Local(_)));
        locals.for_each(|client| client.transport.end(reason.clone()));
    }

    /// Ends the connections whose login has been revoked or has expired. It scans only when a login may have ended.
    pub fn review_logins(&mut self, authorizer: &Authorizer, view: &View, now: Duration, wall: Timestamp) {
        self.adopt_local();
        if wall >= self.review_at {
            (self.review_at, self.reviewed) = (Timestamp(i64::MAX), 0);
        }
        for (id, client) in self.connections.range_mut(self.reviewed + 1..) {
            self.reviewed = *id;
            if client.is_node || client.transport.is_ending() {
                continue;
            }
            let principal = client.permit.principal;
            if client.revoked.is_none()
                && let Err(reason) = authorizer.check_login(principal, view, wall)
            {
                self.auth_counters.logins_ended += 1;
                client.revoked = Some((reason, now + GRACE));
            }
            if let Some((reason, _)) =
                client.revoked.take_if(|(_, until)| client.revoking_requests == 0 || *until <= now)
            {
                client.transport.end(reason);
            } else if let Some(at) = client.revoked.as_ref().map(|_| AT_ONCE).or(principal.expires()) {
                self.review_at = self.review_at.min(at);
            }
        }
    }
}

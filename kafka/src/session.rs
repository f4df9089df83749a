//! How long a connection's login lasts, as in KIP-368.

use std::cell::Cell;
use std::time::Duration;

/// The state of a connection's login, which its host and its requests share.
#[derive(Default)]
pub struct Session {
    expires: Cell<Option<Duration>>,
    pub(crate) owes_reply: Cell<bool>,
}

impl Session {
    /// The client has logged in, for the first time or again.
    pub fn begin(&self, now: Duration, lifetime: Option<Duration>) {
        self.expires.set(lifetime.map(|lifetime| now.saturating_add(lifetime)));
    }

    /// Whether a request that may end this very login has not had its reply yet.
    ///
    /// The host then lets the connection go on until it has. Otherwise a client that changes its own password would
    /// retry with the old one, and report a failure. No further request starts in the poll in which this turns false.
    pub fn owes_reply(&self) -> bool {
        self.owes_reply.get()
    }

    /// From when the client may send nothing but a new login. As in Kafka, one without such a time cannot log in again.
    pub(crate) fn expires(&self) -> Option<Duration> {
        self.expires.get()
    }
}

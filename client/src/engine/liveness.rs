//! Noticing that a node has frozen, and that it is back.
//!
//! A connection that has requests and is silent gets a ping. The ping travels on the shard's control connection,
//! because a healthy node stops reading the others when it is overloaded. The ping is a second `Hello`, which costs the
//! shard the same however many replicas it has.

use std::sync::Arc;
use std::time::Duration;

use super::ConnectionId;
use super::connection::{Connection, Endpoint, TrafficClass};
use super::handshake::Awaited;
use super::transport::{Transport, unreachable};
use crate::{Error, ErrorKind};

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// The silence after which a ping is sent.
const QUIET: Duration = Duration::from_millis(500);
/// The least time that a ping or a handshake may take.
const PATIENCE: Duration = Duration::from_millis(900);
/// The most. A node that counts as down gets all of it, so one that is merely slow is found to be up again.
const LONG_PATIENCE: Duration = Duration::from_secs(10);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(20);
/// The least time that a step of a login may take, since a node is slow to refuse one on purpose.
const LOGIN_PATIENCE: Duration = Duration::from_secs(3);
/// How long a refusal stands for the next ones, so that a busy client is no flood of failed logins.
const BARRED_FOR: Duration = Duration::from_secs(1);

/// What is known of the node at an address.
pub(super) enum Health {
    Up {
        /// How long its last handshake took.
        handshake: Duration,
    },
    Down {
        reason: Arc<str>,
        /// Whether it turned the connection down, as opposed to saying nothing.
        refused: bool,
        retry_at: Duration,
    },
    /// The node answers, but this client cannot get in.
    Barred { error: Error, until: Duration },
}

impl Health {
    pub fn down(reason: &str, refused: bool, now: Duration) -> Self {
        Self::Down { reason: reason.into(), refused, retry_at: now + RECONNECT_INTERVAL }
    }

    pub fn barred(error: &Error, now: Duration) -> Self {
        Self::Barred { error: error.clone(), until: now + BARRED_FOR }
    }
}

impl Transport {
    /// Why the endpoint's node counts as down, if it does. Asking starts a new attempt to reach it.
    pub fn check_down(&mut self, endpoint: &Endpoint, now: Duration) -> Option<Error> {
        let Health::Down { reason, retry_at, .. } = self.health.get(&endpoint.address)? else {
            return self.bar(&endpoint.address, now).cloned();
        };
        let error = unreachable(&endpoint.address, reason);
        if now >= *retry_at {
            self.open(endpoint.clone(), now);
        }
        Some(error)
    }

    fn bar(&self, address: &str, now: Duration) -> Option<&Error> {
        match self.health.get(address)? {
            Health::Barred { error, until } if now < *until => Some(error),
            _ => None,
        }
    }

    /// An error that names every seed, if each has refused its last connection.
    pub fn seeds_refusing(&self) -> Option<Error> {
        let refusal = |address: &Arc<str>| match self.health.get(address) {
            Some(Health::Down { reason, refused: true, .. }) => Some(format!("{address}: {reason}")),
            _ => None,
        };
        let refusals = self.routes.seeds().iter().map(refusal).collect::<Option<Vec<_>>>()?.join(", nor to ");
        // A reason that the other side has given comes with its own remedy.
        let remedy =
            if refusals.contains("; ") { "" } else { "; check the address, or start a node with `corelog serve`" };
        Some(Error::new(ErrorKind::Unreachable, format!("cannot connect to {refusals}{remedy}")))
    }

    pub fn keep_sweeping(&mut self, now: Duration) {
        if self.sweep_at.is_none() {
            self.sweep_at = Some(now + SWEEP_INTERVAL);
            self.wake_by(now + SWEEP_INTERVAL);
        }
    }

    pub fn sweep(&mut self, due: Duration, now: Duration) {
        // It is this process that has been away, and answers may be waiting in its sockets. They get one interval.
        if now >= due + QUIET && !std::mem::replace(&mut self.sweep_deferred, true) {
            return self.keep_sweeping(now);
        }
        self.sweep_deferred = false;
        for id in self.connections.keys().copied().collect::<Vec<_>>() {
            self.expire_requests(id, now);
            self.check_silence(id, now);
        }
        let waits = |connection: &Connection| {
            !connection.ready || connection.pinged.is_some() || !connection.pending.is_empty()
        };
        if self.buffers.trim(now) || self.connections.values().any(waits) {
            self.keep_sweeping(now);
        }
    }

    fn expire_requests(&mut self, id: ConnectionId, now: Duration) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let expired: Vec<_> = connection.pending.extract_if(.., |_, pending| pending.deadline <= now).collect();
        let Some((_, oldest)) = expired.first() else { return };
        // Pings say nothing about a bulk socket itself, which may be the only one that is broken.
        let stuck = connection.endpoint.class != TrafficClass::Control && connection.heard <= oldest.started;
        let address = &connection.endpoint.address;
        let remedy = "check the cluster's health, or allow a longer timeout";
        let error = Error::new(ErrorKind::TimedOut, format!("{address} has not answered; {remedy}"));
        expired.into_iter().for_each(|(_, pending)| pending.fail(&error));
        if stuck {
            self.close_where(&error, |other, _| other == id);
        }
    }

    fn check_silence(&mut self, id: ConnectionId, now: Duration) {
        let Some(connection) = self.connections.get(&id) else { return };
        let address = connection.endpoint.address.clone();
        let reason = "it does not answer";
        if connection.is_logging_in() {
            let patience = self.patience(&address).max(LOGIN_PATIENCE);
            if !matches!(connection.awaited, Awaited::Hash) && now >= connection.busy_since + patience {
                self.put_off_login(id, reason, now);
            }
        } else if let Some(asked) = if connection.ready { connection.pinged } else { Some(connection.opened) } {
            if now >= asked + self.patience(&address) {
                self.close_where(&unreachable(&address, reason), |_, endpoint| endpoint.address == address);
                self.health.insert(address, Health::down(reason, false, now));
            }
        } else if !connection.pending.is_empty()
            && now >= connection.heard.max(connection.busy_since) + QUIET
            && self.bar(&address, now).is_none()
        {
            let (control_id, control) =
                self.open(Endpoint { class: TrafficClass::Control, ..connection.endpoint.clone() }, now);
            if control.ready && control.pinged.is_none() && now >= control.heard + QUIET {
                control.pinged = Some(now);
                self.say_hello(control_id);
            }
        }
    }

    fn patience(&self, address: &str) -> Duration {
        match self.health.get(address) {
            None | Some(Health::Barred { .. }) => PATIENCE,
            Some(Health::Up { handshake }) => (*handshake * 2).clamp(PATIENCE, LONG_PATIENCE),
            Some(Health::Down { .. }) => LONG_PATIENCE,
        }
    }
}

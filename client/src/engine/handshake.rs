//! From an open socket to one that takes requests: the greeting, and the login if the node asks for one.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::credentials::{ClientChallenged, ClientProved, ClientStart};
use corelog_protocol::messages::{Login, LoginReply, LoginStep, Welcome};
use corelog_protocol::{ClusterId, ErrorCode, Reply, Revision, ServerError};

use super::liveness::Health;
use super::transport::Transport;
use super::{Action, ConnectionId, Engine};
use crate::credentials::{Password, Proof};
use crate::{Error, ErrorKind};

/// What a connection's handshake waits for.
pub(super) enum Awaited {
    Welcome,
    Challenge(ClientStart, Arc<Password>),
    /// The client's own hash of the password, so the node's silence means nothing.
    Hash,
    /// After a password, it must come with the node's own proof.
    Acceptance(Option<ClientProved>),
}

impl Transport {
    /// Takes a reply on a connection that is not ready.
    pub fn shake_hands(&mut self, engine: &Engine, id: ConnectionId, reply: Reply, revision: Revision, now: Duration) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        match (mem::replace(&mut connection.awaited, Awaited::Hash), reply) {
            (Awaited::Welcome, Reply::Hello(welcome)) => self.handle_welcome(id, &welcome, now),
            (Awaited::Challenge(start, password), Reply::Login(LoginReply::Challenge(challenge))) => {
                match start.read_challenge(&challenge) {
                    Ok(challenged) if !self.stopped => {
                        self.act(Action::Spawn(Box::pin(prove(engine.clone(), id, challenged, password))));
                    }
                    Ok(_) => {}
                    Err(fault) => self.distrust(id, &fault, now),
                }
            }
            (Awaited::Acceptance(proved), Reply::Login(LoginReply::Accepted { signature, .. })) => {
                match proved.map_or(Ok(()), |proved| proved.verify(signature.as_deref().unwrap_or_default())) {
                    Ok(()) => {
                        // Later logins name it, so a node that does not know the user yet catches up first.
                        self.seen = self.seen.max(revision);
                        self.admit(id);
                    }
                    Err(fault) => self.distrust(id, &fault, now),
                }
            }
            _ => self.handle_closed(id, "the node answered a request that was not sent", now),
        }
    }

    fn handle_welcome(&mut self, id: ConnectionId, welcome: &Welcome, now: Duration) {
        // Ids of partitions and producers mean something else in another cluster.
        if welcome.cluster != ClusterId::default() && *self.cluster.get_or_insert(welcome.cluster) != welcome.cluster {
            return self.handle_closed(id, "it belongs to another cluster than the one first connected to", now);
        }
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.greeted_in = now - connection.opened;
        connection.set_version(welcome.version);
        match self.credentials.as_ref().map(|credentials| credentials.0.clone()) {
            _ if !welcome.needs_login => self.admit(id),
            Some(Proof::Token(token)) => self.log_in(id, LoginStep::Token(token), Awaited::Acceptance(None), now),
            Some(Proof::Password(password)) => {
                let (start, first) = ClientStart::new(&password.user);
                self.log_in(id, LoginStep::ScramFirst(first), Awaited::Challenge(start, password), now);
            }
            None => {
                let message = "the cluster requires a login; give a user and its password, or a token";
                self.handle_refused(id, &Error::coded(ErrorCode::LoginRequired, message), now);
            }
        }
    }

    fn log_in(&mut self, id: ConnectionId, step: LoginStep, awaited: Awaited, now: Duration) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        (connection.awaited, connection.busy_since) = (awaited, now);
        self.post(id, Login { step });
    }

    fn admit(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.welcome(self.seen);
        self.health.insert(connection.endpoint.address.clone(), Health::Up { handshake: connection.greeted_in });
    }

    /// Ends a connection whose node has not kept to its side of a login.
    fn distrust(&mut self, id: ConnectionId, fault: &ServerError, now: Duration) {
        let Some(connection) = self.connections.get(&id) else { return };
        let message = format!("cannot trust {}: {}", connection.endpoint.address, fault.message);
        self.handle_refused(id, &Error::new(ErrorKind::Unauthenticated, message), now);
    }
}

async fn prove(engine: Engine, id: ConnectionId, challenged: ClientChallenged, password: Arc<Password>) {
    // It fails only when the runtime stops, which ends the connection too.
    if let Ok(hash) = password.hashed(challenged.salting()).await {
        let ((proved, message), now) = (challenged.prove(&hash), engine.clock.now());
        engine.lock().log_in(id, LoginStep::ScramFinal(message), Awaited::Acceptance(Some(proved)), now);
    }
}

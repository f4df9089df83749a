//! Logins, for every port: SCRAM, tokens and plain passwords, checked against the metadata.
//!
//! Nothing here touches a socket. A port feeds a [`LoginAttempt`] what its client sends, and closes on an error.

mod attempt;
mod audit;
mod hashing;
mod throttle;

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use corelog_protocol::Principal;
use corelog_protocol::messages::LoginReply;
use corelog_runtime::Io;

pub use self::attempt::LoginAttempt;
use crate::context::ClusterWatch;
use crate::shared::NodeShared;

/// What the logins of one shard share.
pub struct Logins<I: Io> {
    pub(crate) io: I,
    pub(crate) shared: Arc<NodeShared>,
    pub(crate) cluster: ClusterWatch,
    limiter: LoginLimiter,
}

/// What the logins of one node share, so that more shards do not mean more guesses. No request takes its lock.
#[derive(Clone, Default)]
pub struct LoginLimiter {
    records: Arc<Mutex<Records>>,
}

#[derive(Default)]
struct Records {
    throttle: throttle::Throttle,
    hashing: hashing::Hashing,
    failures: audit::Failures,
    accepted: u64,
    refused: u64,
}

/// How a login goes on.
#[derive(Debug)]
pub enum LoginStatus {
    /// SCRAM's first message from the server. The client must answer it.
    Challenge(String),
    /// The login is complete.
    Accepted(Accepted),
}

/// A login that has succeeded.
#[derive(Debug)]
pub struct Accepted {
    /// The user, and the password or token that it has used.
    pub principal: Principal,
    pub(crate) user: String,
    pub(crate) home: String,
    /// After SCRAM, the node's final message.
    pub(crate) signature: Option<String>,
}

impl<I: Io> Logins<I> {
    /// Logins are checked only against a current view, since an older one may hold a revoked secret.
    pub(crate) fn new(io: I, shared: Arc<NodeShared>, cluster: ClusterWatch, limiter: LoginLimiter) -> Rc<Self> {
        Rc::new(Self { io, shared, cluster, limiter })
    }

    /// One connection's login. `port` names where it came in, for the log.
    pub fn begin(self: &Rc<Self>, address: Option<IpAddr>, port: &'static str) -> LoginAttempt<I> {
        LoginAttempt::new(self.clone(), audit::LoginSource { address, port })
    }
}

impl LoginLimiter {
    /// The logins that were accepted since the node started, and those that were refused.
    pub fn totals(&self) -> (u64, u64) {
        let records = self.records();
        (records.accepted, records.refused)
    }

    fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Accepted {
    /// What a native client is told.
    pub fn reply(self) -> LoginReply {
        LoginReply::Accepted { user: self.user, home: self.home, signature: self.signature }
    }
}

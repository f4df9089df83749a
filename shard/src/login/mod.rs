//! Logins, for every port: SCRAM, tokens and plain passwords, checked against the metadata.
//!
//! Nothing here touches a socket. A port feeds an [`Attempt`] what its client sends, and closes on an error.

mod attempt;
mod audit;
mod hashing;
mod throttle;

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use attempt::Attempt;
use corelog_metadata::View;
use corelog_protocol::Principal;
use corelog_protocol::messages::LoginReply;
use corelog_runtime::Io;

/// What the logins of one shard share.
pub(crate) struct Logins<I: Io> {
    io: I,
    view: Rc<dyn Fn() -> Option<View>>,
    sentry: Sentry,
}

/// What the logins of one node share, so that more shards do not mean more guesses. No request takes its lock.
#[derive(Clone, Default)]
pub(crate) struct Sentry(Arc<Mutex<Records>>);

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
pub(crate) enum Progress {
    Challenge(String),
    Accepted(Accepted),
}

/// A login that has succeeded.
#[derive(Debug)]
pub(crate) struct Accepted {
    pub principal: Principal,
    pub user: String,
    pub home: String,
    /// After SCRAM, the node's final message.
    pub signature: Option<String>,
}

impl<I: Io> Logins<I> {
    /// `view` gives `None` until the node has caught up with the cluster. An older view may hold a revoked secret.
    pub fn new(io: I, view: Rc<dyn Fn() -> Option<View>>, sentry: Sentry) -> Rc<Self> {
        Rc::new(Self { io, view, sentry })
    }

    /// One connection's login. `port` names where it came in, for the log.
    pub fn begin(self: &Rc<Self>, address: Option<IpAddr>, port: &'static str) -> Attempt<I> {
        Attempt::new(self.clone(), audit::Caller { address, port })
    }
}

impl Sentry {
    /// The logins that were accepted since the node started, and those that were refused.
    pub fn totals(&self) -> (u64, u64) {
        let records = self.records();
        (records.accepted, records.refused)
    }

    fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Accepted {
    /// What a native client is told.
    pub fn reply(self) -> LoginReply {
        LoginReply::Accepted { user: self.user, home: self.home, signature: self.signature }
    }
}

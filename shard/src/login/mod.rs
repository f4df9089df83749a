//! Logins, for every port: SCRAM, tokens and plain passwords, checked against the metadata.
//!
//! Nothing here touches a socket. A port feeds an [`Attempt`] what its client sends, and closes on an error.

mod attempt;
mod audit;
mod hashing;
mod throttle;

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use attempt::Attempt;
use corelog_metadata::View;
use corelog_protocol::messages::LoginReply;
use corelog_protocol::{Principal, Timestamp};
use corelog_runtime::Io;

use crate::gate::Lease;

type LeasedView = Rc<dyn Fn() -> Option<(View, Lease)>>;

/// What the logins of one shard share.
pub(crate) struct Logins<I: Io> {
    io: I,
    view: LeasedView,
    sentry: Sentry,
}

/// What the logins of one node share, so that more shards do not mean more guesses. No request takes its lock.
#[derive(Clone, Default)]
pub(crate) struct Sentry {
    records: Arc<Mutex<Records>>,
    /// The milliseconds by which the cluster's time is ahead of this machine's wall clock.
    clock_correction: Arc<AtomicI64>,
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
    pub fn new(io: I, view: LeasedView, sentry: Sentry) -> Rc<Self> {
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

    /// The time by which tokens expire, for tasks outside the loop.
    pub fn cluster_time(&self, io: &impl Io) -> Timestamp {
        Timestamp((io.wall_clock().as_millis() as i64).saturating_add(self.clock_correction.load(Ordering::Relaxed)))
    }

    pub fn set_clock_correction(&self, millis: i64) {
        self.clock_correction.store(millis, Ordering::Relaxed);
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

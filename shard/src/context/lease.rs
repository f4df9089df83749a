//! How long a node may go by the users and permissions that it knows.
//!
//! A node that is cut off hears of no revocation. So it keeps asking the metadata leader, which confirms with a
//! majority that it still leads, and the node serves logins only for a fixed time after it last asked with success.
//! That time is measured on the node's own steady clock.

use std::time::Duration;

use corelog_protocol::{ErrorCode, Revision, ServerError};

/// How long a lease lasts. It is far longer than an election.
const TERM: Duration = Duration::from_secs(10);

/// A time at which the node's view lacked no change of a user, a token or a permission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AuthLease(pub(crate) Duration);

impl AuthLease {
    /// For a node that has no logins, or no peer that could revoke one.
    pub const UNLIMITED: Self = Self(Duration::MAX);

    pub fn holds(self, now: Duration) -> bool {
        now.saturating_sub(self.0) < TERM
    }

    /// Whether it is time to hand partitions over, so that their clients meet no refusal.
    pub fn is_ending(self, now: Duration) -> bool {
        now.saturating_sub(self.0) >= TERM / 2
    }

    /// Whether the view has every change that was made before `time`.
    pub fn covers(self, time: Duration) -> bool {
        time <= self.0
    }

    pub fn refusal() -> ServerError {
        let fault = "this node cannot confirm logins, since it has lost touch with the metadata leader";
        ServerError::new(ErrorCode::Unavailable, format!("{fault}; use another node, or bring a majority back"))
    }
}

/// The leader's confirmation that a view at `revision` has every change from before `asked_at`.
#[derive(Clone, Copy)]
pub(crate) struct LeaseGrant {
    pub asked_at: Duration,
    pub revision: Revision,
}

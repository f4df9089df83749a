//! How long a node may go by the users and permissions that it knows.
//!
//! A node that is cut off hears of no revocation. So it keeps asking the metadata leader, which confirms with a
//! majority that it still leads, and the node serves logins only for a fixed time after it last asked with success.
//! That time is measured on the node's own steady clock.

use std::time::Duration;

use corelog_protocol::{ConsensusGroupId, ErrorCode, Revision, ServerError};

/// Far longer than an election.
const TERM: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_millis(500);
/// The pause between two attempts to hand all partitions over, and how many are handed over in one round.
const WITHDRAWAL_PAUSE: Duration = Duration::from_secs(2);
const WITHDRAWAL_SLICE: usize = 256;

/// A time at which the node's view lacked no change of a user, a token or a permission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lease(Duration);

impl Lease {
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

/// The leader's word that a view of this revision lacks no change from before that time.
#[derive(Clone, Copy)]
pub(crate) struct Confirmation {
    pub asked_at: Duration,
    pub revision: Revision,
}

/// Keeps the lease of one shard's view.
#[derive(Default)]
pub(crate) struct LeaseHolder {
    confirmed_at: Duration,
    is_needed: bool,
    /// One that the view has yet to reach.
    awaited: Option<Confirmation>,
    has_lapsed: bool,
}

impl LeaseHolder {
    pub fn lease(&self) -> Lease {
        if self.is_needed { Lease(self.confirmed_at) } else { Lease::UNLIMITED }
    }

    /// Called each round, with the revision of a view that needs a lease. The first term begins when one does, since
    /// the node has then just applied its own enrolment or the entry that made the lease necessary.
    ///
    /// True if the lease has just run out.
    pub fn follow(&mut self, revision: Option<Revision>, news: Option<Confirmation>, now: Duration) -> bool {
        // A replica that always lags would never reach the latest.
        self.awaited = self.awaited.or(news);
        self.is_needed = revision.is_some();
        match revision {
            None => (self.confirmed_at, self.awaited) = (now, None),
            Some(revision) => {
                let reached = self.awaited.take_if(|awaited| awaited.revision <= revision);
                self.confirmed_at = reached.map_or(self.confirmed_at, |it| it.asked_at.max(self.confirmed_at));
            }
        }
        let had_lapsed = std::mem::replace(&mut self.has_lapsed, !Lease(self.confirmed_at).holds(now));
        self.has_lapsed && !had_lapsed
    }
}

/// Asks the leader for the whole node, on shard 0.
#[derive(Default)]
pub(crate) struct LeaseRenewal {
    due: Duration,
    /// When the question that is under way was asked.
    asked_at: Option<Duration>,
}

impl LeaseRenewal {
    /// True if a question is to be asked now. The loop comes round for its heartbeat, so this needs no timer.
    pub fn begin(&mut self, now: Duration) -> bool {
        let is_due = self.asked_at.is_none() && now >= self.due;
        if is_due {
            (self.asked_at, self.due) = (Some(now), now + RENEWAL);
        }
        is_due
    }

    /// Takes the revision that the leader has answered with, or `None` if it has not.
    pub fn finish(&mut self, revision: Option<Revision>) -> Option<Confirmation> {
        self.asked_at.take().zip(revision).map(|(asked_at, revision)| Confirmation { asked_at, revision })
    }
}

/// The partitions that a shard hands over because its lease is ending.
#[derive(Default)]
pub(crate) struct Withdrawal {
    groups: Vec<ConsensusGroupId>,
    again_at: Duration,
}

impl Withdrawal {
    /// Those for this round, of the ones that the shard leads. It tries again for as long as the lease is not renewed.
    pub fn next_slice(
        &mut self,
        lease: Lease,
        led: impl Iterator<Item = ConsensusGroupId>,
        now: Duration,
    ) -> Vec<ConsensusGroupId> {
        if !lease.is_ending(now) {
            self.groups.clear();
        } else if self.groups.is_empty() && now >= self.again_at {
            (self.groups, self.again_at) = (led.collect(), now + WITHDRAWAL_PAUSE);
        }
        self.groups.split_off(self.groups.len().saturating_sub(WITHDRAWAL_SLICE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the lease runs out, with a confirmation and a view's revision for each second.
    fn lapses(leader: impl Fn(u64) -> u64, own: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut holder = LeaseHolder::default();
        let mut step = |second| {
            let now = Duration::from_secs(second);
            let confirmation = Confirmation { asked_at: now, revision: Revision(leader(second)) };
            holder.follow(Some(Revision(own(second))), Some(confirmation), now)
        };
        (0..60).filter(|second| step(*second)).collect()
    }

    #[test]
    fn a_replica_that_stands_still_before_a_revocation_loses_its_lease_although_the_leader_answers() {
        assert_eq!(lapses(|second| 1 + u64::from(second > 20), |_| 1), [30]);
    }

    #[test]
    fn a_replica_that_is_always_a_little_behind_keeps_its_lease() {
        assert_eq!(lapses(|second| second, |second| second.saturating_sub(2)), []);
    }
}

//! Renewing a node's lease on logins, and handing partitions over when it ends.

use std::time::Duration;

use corelog_protocol::{ConsensusGroupId, Revision};

use crate::context::{AuthLease, LeaseGrant};

const RENEWAL: Duration = Duration::from_millis(500);
/// The pause between two attempts to hand all partitions over, and how many are handed over in one round.
const HANDOVER_PAUSE: Duration = Duration::from_secs(2);
const HANDOVER_SLICE: usize = 256;

/// Keeps the lease of one shard's view.
#[derive(Default)]
pub(crate) struct LeaseHolder {
    confirmed_at: Duration,
    is_needed: bool,
    /// A grant whose revision the view has yet to reach.
    awaited: Option<LeaseGrant>,
    has_lapsed: bool,
}

impl LeaseHolder {
    pub fn lease(&self) -> AuthLease {
        if self.is_needed { AuthLease(self.confirmed_at) } else { AuthLease::UNLIMITED }
    }

    /// Called each round, with the revision of a view that needs a lease. The first term begins when one does, since
    /// the node has then just applied its own enrolment or the entry that made the lease necessary.
    ///
    /// True if the lease has just run out.
    pub fn follow(&mut self, revision: Option<Revision>, grant: Option<LeaseGrant>, now: Duration) -> bool {
        // Keep the older grant: a replica that always lags would never reach the latest.
        self.awaited = self.awaited.or(grant);
        self.is_needed = revision.is_some();
        match revision {
            None => (self.confirmed_at, self.awaited) = (now, None),
            Some(revision) => {
                let reached = self.awaited.take_if(|awaited| awaited.revision <= revision);
                self.confirmed_at = reached.map_or(self.confirmed_at, |it| it.asked_at.max(self.confirmed_at));
            }
        }
        let had_lapsed = std::mem::replace(&mut self.has_lapsed, !AuthLease(self.confirmed_at).holds(now));
        self.has_lapsed && !had_lapsed
    }
}

/// Asks the leader for the whole node, on shard 0.
#[derive(Default)]
pub(crate) struct LeaseRenewal {
    due: Duration,
    /// When the request in flight was sent.
    asked_at: Option<Duration>,
}

impl LeaseRenewal {
    /// True if a request is to be sent now. The loop comes round for its heartbeat, so this needs no timer.
    pub fn begin(&mut self, now: Duration) -> bool {
        let is_due = self.asked_at.is_none() && now >= self.due;
        if is_due {
            (self.asked_at, self.due) = (Some(now), now + RENEWAL);
        }
        is_due
    }

    /// Takes the revision that the leader has answered with, or `None` if it has not.
    pub fn finish(&mut self, revision: Option<Revision>) -> Option<LeaseGrant> {
        self.asked_at.take().zip(revision).map(|(asked_at, revision)| LeaseGrant { asked_at, revision })
    }
}

/// The partitions that a shard hands over because its lease is ending.
#[derive(Default)]
pub(crate) struct LeaseHandover {
    groups: Vec<ConsensusGroupId>,
    again_at: Duration,
}

impl LeaseHandover {
    /// The groups among `led` to hand over in this round. It tries again for as long as the lease is not renewed.
    pub fn next_slice(
        &mut self,
        lease: AuthLease,
        led: impl Iterator<Item = ConsensusGroupId>,
        now: Duration,
    ) -> Vec<ConsensusGroupId> {
        if !lease.is_ending(now) {
            self.groups.clear();
        } else if self.groups.is_empty() && now >= self.again_at {
            (self.groups, self.again_at) = (led.collect(), now + HANDOVER_PAUSE);
        }
        self.groups.split_off(self.groups.len().saturating_sub(HANDOVER_SLICE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the lease runs out, with a grant and a view's revision for each second.
    fn lapses(leader: impl Fn(u64) -> u64, own: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut holder = LeaseHolder::default();
        let mut step = |second| {
            let now = Duration::from_secs(second);
            let grant = LeaseGrant { asked_at: now, revision: Revision(leader(second)) };
            holder.follow(Some(Revision(own(second))), Some(grant), now)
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

//! What each user has taken of the whole node: bytes and connections.
//!
//! The shards share a user's [`UserQuota`] and change it with atomic operations. The lock is taken only for a user's
//! first connection to a shard, and when the users change.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use corelog_protocol::UserId;

/// A user that has been idle may run this far ahead of its rate.
const BURST: Duration = Duration::from_secs(1);

/// However many connections a user has, its fetches are not cut to less than this, unless its rate is less.
const LEAST_FETCH_BYTES: u64 = 64 << 10;

/// The quotas of all users. An entry outlives its user's connections, so that connecting again clears no debt.
#[derive(Clone, Default)]
pub(crate) struct QuotaTable(Arc<Mutex<BTreeMap<UserId, Arc<UserQuota>>>>);

#[derive(Default)]
pub(crate) struct UserQuota {
    pub produce: RateLimiter,
    pub consume: RateLimiter,
    connections: AtomicU32,
    /// Connections that their clients have closed, and that still wait for an answer.
    lingering: AtomicU32,
}

/// Counts as one of a user's connections until it is dropped.
pub(crate) struct CountedConnection {
    quota: Arc<UserQuota>,
    limit: u32,
    lingers: bool,
}

/// A limit on bytes per second: GCRA, with one atomic timestamp up to which the charged bytes are paid for.
#[derive(Default)]
pub(crate) struct RateLimiter {
    /// In bytes a second. 0 is no limit.
    rate: AtomicU64,
    paid_nanos: AtomicU64,
}

impl QuotaTable {
    pub fn of(&self, user: UserId) -> Arc<UserQuota> {
        self.lock().entry(user).or_default().clone()
    }

    pub fn retain(&self, exists: impl Fn(UserId) -> bool) {
        self.lock().retain(|user, quota| exists(*user) || Arc::strong_count(quota) > 1);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<UserId, Arc<UserQuota>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl UserQuota {
    /// The most that one fetch may ask for. If every connection gets that at once, they then wait about a second.
    pub fn fetch_bytes(&self) -> Option<u32> {
        let (rate, connections) = (self.consume.rate()?, self.connections.load(Relaxed).max(1));
        u32::try_from((rate / u64::from(connections)).max(LEAST_FETCH_BYTES).min(rate)).ok()
    }

    /// `None` if the user has `limit` connections already.
    pub fn connect(self: &Arc<Self>, limit: u32) -> Option<CountedConnection> {
        count_within(&self.connections, limit).then(|| CountedConnection { quota: self.clone(), limit, lingers: false })
    }
}

impl CountedConnection {
    /// Stops counting against the user's limit, unless `limit` connections already linger.
    pub fn linger(&mut self) {
        if !self.lingers && count_within(&self.quota.lingering, self.limit) {
            self.lingers = true;
            self.quota.connections.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for CountedConnection {
    fn drop(&mut self) {
        let count = if self.lingers { &self.quota.lingering } else { &self.quota.connections };
        count.fetch_sub(1, Relaxed);
    }
}

impl RateLimiter {
    /// A new rate clears the debt, or a user whose rate was far too low would go on waiting after it is raised.
    pub fn set_rate(&self, rate: Option<u64>) {
        let rate = rate.map_or(0, |rate| rate.max(1));
        if self.rate.swap(rate, Relaxed) != rate {
            self.paid_nanos.store(0, Relaxed);
        }
    }

    pub fn rate(&self) -> Option<u64> {
        Some(self.rate.load(Relaxed)).filter(|rate| *rate > 0)
    }

    /// Whether bytes that were charged now would have to wait.
    pub fn is_in_debt(&self, now: Duration) -> bool {
        self.rate().is_some() && !self.debt(now).is_zero()
    }

    /// For how long they would.
    pub fn debt(&self, now: Duration) -> Duration {
        Duration::from_nanos(self.paid_nanos.load(Relaxed)).saturating_sub(now + BURST)
    }

    /// Charges `bytes`, and returns from when they may be used: once all that was charged before is paid for. So
    /// the shards are served in the order in which they ask, and no request is too large ever to pass.
    pub fn charge(&self, bytes: usize, now: Duration) -> Duration {
        let Some(rate) = self.rate() else { return now };
        let nanos = |nanos: u128| u64::try_from(nanos).unwrap_or(u64::MAX);
        let (cost, floor) = (nanos(bytes as u128 * 1_000_000_000 / u128::from(rate)), nanos(now.as_nanos()));
        let paid = self.paid_nanos.fetch_update(Relaxed, Relaxed, |paid| Some(paid.max(floor).saturating_add(cost)));
        Duration::from_nanos(paid.unwrap_or_else(|paid| paid)).saturating_sub(BURST).max(now)
    }
}

fn count_within(count: &AtomicU32, limit: u32) -> bool {
    count.fetch_update(Relaxed, Relaxed, |count| (count < limit).then(|| count + 1)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_each_charge_waits_for_those_before_it() {
        let (limiter, at) = (RateLimiter::default(), Duration::from_secs);
        limiter.set_rate(Some(100));
        let starts = [100, 300, 100, 100].map(|bytes| limiter.charge(bytes, at(10)));
        assert_eq!(starts, [at(10), at(10), at(13), at(14)]);
        // Idling saves up no more than the burst.
        assert_eq!([200, 100].map(|bytes| limiter.charge(bytes, at(99))), [at(99), at(100)]);
    }

    #[test]
    fn the_connections_of_a_user_share_a_seconds_worth_of_fetches() {
        let quota = Arc::new(UserQuota::default());
        assert_eq!(quota.fetch_bytes(), None);
        quota.consume.set_rate(Some(4 << 20));
        let mut open: Vec<_> = (0..1000).map(|_| quota.connect(u32::MAX)).collect();
        assert_eq!(quota.fetch_bytes(), Some(64 << 10));
        open.truncate(4);
        assert_eq!(quota.fetch_bytes(), Some(1 << 20));
    }

    #[test]
    fn only_another_rate_clears_the_debt() {
        let (limiter, now) = (RateLimiter::default(), Duration::from_secs(1));
        limiter.set_rate(Some(1));
        limiter.charge(usize::MAX, now);
        limiter.set_rate(Some(1));
        assert!(limiter.charge(1, now) > Duration::from_secs(1 << 30));
        limiter.set_rate(Some(2));
        assert_eq!(limiter.charge(1, now), now);
    }
}

//! A processor that is there only for a part of the time.

use std::time::Duration;

/// Runs for `run` at the start of every `period`, as under a cgroup's quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// How long it runs at a time.
    pub run: Duration,
    /// The time from one start to the next.
    pub period: Duration,
}

impl Throttle {
    /// When it runs again, if it is stopped at `now`.
    pub fn stopped_until(self, now: Duration) -> Option<Duration> {
        let phase = Duration::from_nanos((now.as_nanos() % self.period.as_nanos()) as u64);
        (phase >= self.run).then(|| now - phase + self.period)
    }
}

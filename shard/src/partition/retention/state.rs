//! What one partition's leader knows about the expiry of its records.

use std::time::Duration;

use corelog_protocol::messages::Retention;
use corelog_protocol::{Index, Offset, Revision, Timestamp};

use super::control_entries::ControlEntries;

/// Deadlines are rounded up to a tenth of the age, within these bounds. So one trim covers many batches, and one disk
/// write many trims.
const SHORTEST_STEP: Duration = Duration::from_millis(100);

const LONGEST_STEP: Duration = Duration::from_secs(60);

/// How long a partition may stay a little over its size, and how long a failed search or a node that was cut off waits.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

/// A partition that is over its size by more than `size / SLACK_DIVISOR` is trimmed at once.
const SLACK_DIVISOR: u64 = 8;

/// What a leader knows about the expiry of its records.
#[derive(Default)]
pub(in crate::partition) struct RetentionState {
    pub retention: Retention,
    /// The placement that `retention` was read from.
    pub placement: Revision,

    /// No batch that is left expires before this.
    pub young_until: Duration,
    /// Set while the oldest batch was logged by a clock that is ahead of this node's: when that was noticed, and the
    /// partition's end then. Those batches are at least that old, so a wrong clock cannot keep them for ever.
    pub first_seen: Option<(Duration, Cut)>,
    /// The end at which the partition was last cut to its size.
    pub fitted: Option<Offset>,
    pub control: ControlEntries,
    /// Whether control entries have filled another share since then.
    pub recount: bool,
    pub searching: bool,
    /// The index of the last trim that was proposed.
    pub logged: Index,
    /// No search starts before this, after one has failed.
    pub not_before: Duration,
}

/// A new start, and the last entry before it.
pub(super) type Cut = (Offset, Index);

impl RetentionState {
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.retention.age.unwrap_or(u64::MAX))
    }

    pub fn step(&self) -> Duration {
        (self.age() / 10).clamp(SHORTEST_STEP, LONGEST_STEP)
    }

    pub fn due_by_age(&self) -> Option<Duration> {
        self.retention.age.map(|_| self.young_until)
    }

    pub fn due_by_size(&self, end: Offset, bytes: impl FnOnce() -> u64, now: Duration) -> Option<Duration> {
        if self.recount {
            return Some(Duration::ZERO);
        }
        let limit = self.retention.bytes.filter(|_| self.fitted != Some(end))?;
        let excess = (bytes() + self.control.bytes_after(Index(0))).checked_sub(limit).filter(|excess| *excess > 0)?;
        Some(if excess > limit / SLACK_DIVISOR { Duration::ZERO } else { next_step(now, PAUSE) })
    }

    /// Where the partition starts, given its first batch that is young enough and when that was logged.
    pub fn cut_by_age(&mut self, kept: Option<(Cut, Timestamp)>, end: Cut, now: Duration, cutoff: Timestamp) -> Cut {
        let age = self.age();
        let wall = Timestamp(cutoff.0.saturating_add_unsigned(age.as_millis() as u64));
        self.young_until = Duration::ZERO;
        let Some((cut, logged_at)) = kept else {
            self.first_seen = None;
            return end;
        };
        self.first_seen.take_if(|(_, (seen_end, _))| *seen_end <= cut.0);
        if let Some((_, seen)) = self.first_seen.take_if(|(at, _)| *at + age <= now) {
            return seen;
        }
        if logged_at > wall {
            self.first_seen.get_or_insert((now, end));
        }
        let by_log = Duration::from_millis(wall.0.saturating_sub(logged_at.0).try_into().unwrap_or(0));
        let lived = self.first_seen.map_or(by_log, |(at, _)| by_log.max(now - at));
        self.young_until = next_step(now + age.saturating_sub(lived), self.step());
        cut
    }
}

/// The first multiple of `step` after `time`.
pub(super) fn next_step(time: Duration, step: Duration) -> Duration {
    time + step - Duration::from_nanos((time.as_nanos() % step.as_nanos()) as u64)
}

//! When a round of reclaiming or an erasure is due.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use corelog_runtime::Doorbell;

use crate::Config;

/// Less waste than this is never worth a round before its time.
pub(crate) const LEAST_WASTE: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct ReclaimSchedule {
    /// Wakes the reclaimer when a deadline has moved closer.
    pub wake: Doorbell,
    /// An estimate of the bytes of the live extents.
    pub live_bytes: Cell<u64>,
    /// The bytes that come back once a checkpoint is durable.
    pub freeing: Cell<u64>,
    /// Whether rewrites have fallen so far behind that they rank equal with the log's writes.
    pub is_lagging: Cell<bool>,
    /// How many times something has been deleted.
    pub deletions: Cell<u64>,
    /// Whether a file could not be opened since the round began.
    hindered: Cell<bool>,
    /// Since when a round has been wanted.
    pub since: Cell<Option<Duration>>,
    /// The time of the first deletion that no erasure has begun after.
    unerased_since: Cell<Option<Duration>>,
    /// About how many bytes have been deleted, or written as padding, since the last round began.
    pub waste: Cell<u64>,
    /// The waste that is worth a round at once.
    pub enough: Cell<u64>,
    /// What the log has written since the last round began, less half of what that round has freed.
    debt: Cell<u64>,
    pub scan_time: Cell<Duration>,
}

impl ReclaimSchedule {
    /// Notes a deletion of about `bytes` of extents.
    pub fn count_deletion(&self, bytes: u64, now: Duration) {
        self.deletions.update(|count| count + 1);
        self.live_bytes.update(|live| live.saturating_sub(bytes));
        self.want_round(now);
        self.erase_later(now);
        self.add_waste(bytes);
    }

    /// Restarts the counts at the beginning of a round.
    pub fn reset(&self) {
        self.waste.set(0);
        self.debt.set(0);
        self.hindered.set(false);
    }

    pub fn count_block(&self, extent_bytes: u64, padding: u64) {
        self.live_bytes.update(|live| live.saturating_add(extent_bytes));
        self.debt.update(|debt| debt.saturating_add(extent_bytes + padding));
        self.add_waste(padding);
    }

    /// Notes that the log has left a file early. That is as good a reason for a round as the waste of a whole one.
    pub fn count_padded_file(&self, config: &Config, now: Duration) {
        self.want_round(now);
        self.add_waste(config.file_size / 2);
    }

    /// Only half counts, so that a backlog of dead files shrinks as fast as the log grows.
    pub fn count_freed(&self, bytes: u64) {
        self.debt.update(|debt| debt.saturating_sub(bytes / 2));
    }

    /// Whether the log has written a whole file more than reclaiming has made up for.
    pub fn is_outrun(&self, config: &Config) -> bool {
        self.debt.get() >= config.file_size.max(LEAST_WASTE)
    }

    /// Whether so much has been written and deleted that a long rewrite or erasure must yield to a new round.
    pub fn is_pressing(&self, config: &Config) -> bool {
        self.is_outrun(config) && self.waste.get() >= self.enough.get().max(config.file_size.saturating_mul(2))
    }

    pub fn want_round(&self, now: Duration) {
        self.start(&self.since, now);
    }

    pub fn erase_later(&self, now: Duration) {
        self.start(&self.unerased_since, now);
    }

    /// Returns what was read. If the file could not be opened for a transient reason, schedules another attempt.
    pub fn retry_if_hindered<T>(&self, now: Duration, read: io::Result<Option<T>>) -> Option<T> {
        if read.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            self.hindered.set(true);
            self.want_round(now);
            self.erase_later(now);
        }
        read.ok()?
    }

    pub fn was_hindered(&self) -> bool {
        self.hindered.get()
    }

    /// An erasure starts after `erase_within / 3`, which leaves the rest for the work and for a second try.
    pub fn erasure_due(&self, config: &Config) -> Option<Duration> {
        self.unerased_since.get()?.checked_add(config.erase_within / 3)
    }

    pub fn begin_erasure(&self) {
        self.unerased_since.set(None);
    }

    pub fn add_waste(&self, bytes: u64) {
        let before = self.waste.replace(self.waste.get().saturating_add(bytes));
        if before < self.enough.get() && self.waste.get() >= self.enough.get() {
            self.wake.ring();
        }
    }

    fn start(&self, timer: &Cell<Option<Duration>>, now: Duration) {
        if timer.get().is_none() {
            timer.set(Some(now));
            self.wake.ring();
        }
    }
}

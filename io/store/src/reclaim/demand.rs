//! When a round of reclaiming or an erasure is due.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use corelog_runtime::{Doorbell, Io};

use super::census::Census;
use crate::Config;
use crate::shared::Shared;

/// Less waste than this is never worth a round before its time.
const LEAST_WASTE: u64 = 1 << 20;
/// The same on a full disk.
const LEAST_WASTE_WHEN_FULL: u64 = 64 << 10;
/// How long deletions are gathered while the disk is full.
const FULL_DELAY: Duration = Duration::from_millis(100);
/// Checkpoints that only a timer brings about write no more than this in a second.
const CHECKPOINT_RATE: u64 = 256 << 10;
/// The timer waits at least this many times as long as a census takes.
const CENSUS_EASE: u32 = 50;

#[derive(Default)]
pub(crate) struct Demand {
    /// Wakes the task when a time here has come closer.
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
    since: Cell<Option<Duration>>,
    /// The time of the first deletion that no erasure has begun after.
    unerased_since: Cell<Option<Duration>>,
    /// About how many bytes have been deleted, or written as padding, since the last round began.
    waste: Cell<u64>,
    /// The waste that is worth a round at once.
    enough: Cell<u64>,
    /// What the log has written since the last round began, less half of what that round has freed.
    debt: Cell<u64>,
    census_time: Cell<Duration>,
}

/// Takes note of what the logs have lost since the last call.
pub(crate) fn note_deletions<I: Io>(shared: &Shared<I>) {
    let Some(bytes) = shared.logs.borrow_mut().dropped.take() else { return };
    let (demand, now) = (&shared.demand, shared.disk.io.now());
    demand.deletions.update(|count| count + 1);
    demand.live_bytes.update(|live| live.saturating_sub(bytes));
    demand.want_round(now);
    demand.erase_later(now);
    demand.add_waste(bytes);
}

impl Demand {
    pub fn count_block(&self, extent_bytes: u64, padding: u64) {
        self.live_bytes.update(|live| live.saturating_add(extent_bytes));
        self.debt.update(|debt| debt.saturating_add(extent_bytes + padding));
        self.add_waste(padding);
    }

    /// Only half counts, so that a backlog of dead files shrinks as fast as the log grows.
    pub(super) fn count_freed(&self, bytes: u64) {
        self.debt.update(|debt| debt.saturating_sub(bytes / 2));
    }

    /// Whether the log is a file ahead of the freeing.
    pub(super) fn is_outrun(&self, config: &Config) -> bool {
        self.debt.get() >= config.file_size.max(LEAST_WASTE)
    }

    /// Whether so much has been written and deleted during some long work that it must make way for a round.
    pub(super) fn is_pressing(&self, config: &Config) -> bool {
        self.is_outrun(config) && self.waste.get() >= self.enough.get().max(config.file_size.saturating_mul(2))
    }

    pub fn want_round(&self, now: Duration) {
        self.start(&self.since, now);
    }

    /// Returns whether an earlier process has left files, which a first round then looks at.
    pub(super) fn open<I: Io>(&self, shared: &Shared<I>) -> bool {
        self.set_enough(shared);
        let inherited = !shared.disk.live_files().is_empty();
        if inherited {
            self.want_round(shared.disk.io.now());
        }
        inherited
    }

    pub(super) fn erase_later(&self, now: Duration) {
        self.start(&self.unerased_since, now);
    }

    /// Passes on what was read. If its file could not be opened for a reason that may pass, the work is tried again.
    pub(super) fn retry_if_hindered<T>(&self, now: Duration, read: io::Result<Option<T>>) -> Option<T> {
        if read.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            self.hindered.set(true);
            self.want_round(now);
            self.erase_later(now);
        }
        read.ok()?
    }

    pub(super) fn was_hindered(&self) -> bool {
        self.hindered.get()
    }

    /// Two thirds of the time are left for the work, and for a second try.
    pub(super) fn erasure_due(&self, config: &Config) -> Option<Duration> {
        self.unerased_since.get()?.checked_add(config.erase_within / 3)
    }

    pub(super) fn begin_erasure(&self) {
        self.unerased_since.set(None);
    }

    pub(super) fn round_due<I: Io>(&self, shared: &Shared<I>) -> Option<Duration> {
        if self.waste.get() >= self.enough.get() { Some(Duration::ZERO) } else { self.timer(shared) }
    }

    /// Returns whether the timer has run out. If not, it runs on.
    pub(super) fn begin_round<I: Io>(&self, shared: &Shared<I>) -> bool {
        let overdue = self.timer(shared).is_some_and(|due| due <= shared.disk.io.now());
        if overdue {
            self.since.set(None);
        }
        self.waste.set(0);
        self.debt.set(0);
        self.hindered.set(false);
        overdue
    }

    pub(super) fn end_round<I: Io>(&self, shared: &Shared<I>, census: &Census, again: bool, later: bool) {
        self.census_time.set(census.time);
        self.set_enough(shared);
        if again {
            self.add_waste(u64::MAX);
        }
        if later {
            self.want_round(shared.disk.io.now());
        }
    }

    fn timer<I: Io>(&self, shared: &Shared<I>) -> Option<Duration> {
        let delay = if shared.space.has_room() {
            let saving = Duration::from_millis(shared.upkeep.borrow().checkpoint_cost() / (CHECKPOINT_RATE / 1000));
            shared
                .config
                .reclaim_after
                .max(saving.max(self.census_time.get() * CENSUS_EASE).min(Duration::from_secs(600)))
        } else {
            FULL_DELAY.min(shared.config.reclaim_after)
        };
        self.since.get()?.checked_add(delay)
    }

    /// A round costs a census and a checkpoint, so it must have more to gain the larger those are.
    fn set_enough<I: Io>(&self, shared: &Shared<I>) {
        let worthwhile = (shared.config.file_size / 2).max(shared.disk.live_len() / 32);
        let worthwhile = worthwhile.max(shared.upkeep.borrow().worthwhile_bytes());
        let enough = worthwhile.min(shared.disk.last_free.get() / 8).max(LEAST_WASTE);
        // Votes and commits are mostly padding, which must come back long before it has used up the reserve.
        let bearable = if shared.space.has_room() { u64::MAX } else { shared.config.reserve_bytes / 8 };
        self.enough.set(enough.min(bearable.max(LEAST_WASTE_WHEN_FULL)));
    }

    fn add_waste(&self, bytes: u64) {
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

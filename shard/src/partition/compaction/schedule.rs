//! When a leader's next pass is due.

use std::time::Duration;

use corelog_metadata::{Compaction, View};
use corelog_partition::Partition;
use corelog_protocol::messages::Retention;
use corelog_protocol::{ConsensusGroupId, Index, Offset, Revision, ServerError, Timestamp};
use corelog_runtime::Io;
use corelog_store::Store;

use super::{Limits, PAUSE};
use crate::context::ShardContext;
use crate::partition::replica::HostedPartition;
use crate::raft::{Space, WriteKind};

/// With this many chunks' worth of dirty bytes, a pass does not wait for the back-off.
const EAGER_CHUNKS: u64 = 64;
/// The dirty ratio on a full disk, where any gain counts.
const RATIO_WHEN_FULL: f64 = 1.0 / 16.0;
/// Retention trims all the time, and erasing what it has trimmed means rewriting the history. So a larger history than
/// this is rewritten for that as much less often.
const ERASED_BYTES: f64 = (256 << 20) as f64;
/// The clock tells no shorter age.
const SHORTEST_AGE: Duration = Duration::from_millis(100);

/// What a topic's settings say about passes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::partition) struct Policy {
    pub compaction: Option<Compaction>,
    has_retention: bool,
}

impl Policy {
    pub fn of(group: ConsensusGroupId, view: &View) -> Self {
        view.locate(group).map_or_else(Self::default, |(topic, _)| Self {
            compaction: topic.settings.compaction(),
            has_retention: topic.settings.retention() != Retention::default(),
        })
    }
}

/// The requests for a pass in one term.
#[derive(Default)]
pub(in crate::partition) struct Requests {
    made: u64,
    served: u64,
    failure: Option<Box<ServerError>>,
}

impl Requests {
    pub fn add(&mut self) -> u64 {
        self.made += 1;
        self.made
    }

    pub fn last(&self) -> u64 {
        self.made
    }

    pub fn knows(&self, number: u64) -> bool {
        (1..=self.made).contains(&number)
    }

    pub fn is_open(&self) -> bool {
        self.served < self.made
    }

    pub fn outcome(&self, number: u64) -> Option<Result<(), ServerError>> {
        (number <= self.served).then(|| self.failure.clone().map_or(Ok(()), |error| Err(*error)))
    }

    pub fn finish(&mut self, through: u64, outcome: Result<(), ServerError>) {
        if through > self.served {
            (self.served, self.failure) = (through, outcome.err().map(Box::new));
        }
    }
}

/// How much a partition has to clean.
pub(super) struct Backlog {
    pub clean_bytes: u64,
    pub dirty_bytes: u64,
    pub dirty_records: u64,
    pub is_full: bool,
}

impl Backlog {
    pub fn of<I: Io>(hosted: &HostedPartition, ctx: &ShardContext<I>) -> Self {
        let state = &hosted.machine.state;
        Self {
            clean_bytes: state.history_bytes_from(state.start()) - state.history_bytes_from(state.clean_end()),
            dirty_bytes: dirty_bytes(hosted, &ctx.store),
            dirty_records: state.records_from(state.clean_end()),
            is_full: hosted.space(WriteKind::Records, ctx) != Space::Enough,
        }
    }

    /// Whether cleaning `dirty` bytes is worth rewriting `others` too.
    pub fn meets_ratio(&self, compaction: &Compaction, dirty: f64, others: f64) -> bool {
        let ratio = if self.is_full { compaction.dirty_ratio.min(RATIO_WHEN_FULL) } else { compaction.dirty_ratio };
        dirty >= ratio * (dirty + others)
    }
}

/// The bytes of the records that no pass has cleaned.
pub(in crate::partition) fn dirty_bytes<I: Io>(hosted: &HostedPartition, store: &Store<I>) -> u64 {
    let state = &hosted.machine.state;
    state.history_bytes_from(state.clean_end()) + store.record_bytes(hosted.log())
}

/// What a leader knows about its next pass.
#[derive(Default)]
pub(in crate::partition) struct PassSchedule {
    pub policy: Policy,
    /// The placement that `policy` was read from.
    placement: Revision,
    pub requests: Requests,
    /// Since when the dirty ratio has been met, and since when the log has held waste.
    dirty_since: Option<Duration>,
    waste_since: Option<Duration>,
    /// A review has found that too few records will be old enough before this.
    pub(super) young_until: Duration,
    /// A review has found that no dirty record reaches the longest lag before this.
    pub(super) within_lag_until: Duration,
    pub(super) not_before: Duration,
    /// The partition's end with its last entry, and the end of the tombstones that passes have kept.
    pub(super) records: Ripening<(Offset, Index)>,
    pub(super) tombstones: Ripening<Offset>,
    /// The passes in a row that have failed after writing chunks.
    pub(super) wasted_passes: u32,
    /// The last chunk or switch that this leader has logged.
    pub(super) last_proposed: Index,
}

/// Tells by the steady clock how far a partition is old enough, in case a wall clock that was ahead has stamped it.
#[derive(Clone, Copy, Default)]
pub(super) struct Ripening<T> {
    pub ripe: T,
    /// A later place, and when it will be old enough.
    next: Option<(Duration, T)>,
}

impl<T: Copy> Ripening<T> {
    /// Takes the latest place. Returns when another will have the age.
    pub fn advance(&mut self, latest: T, age: Duration, now: Duration) -> Duration {
        self.ripe = self.next.take_if(|(at, _)| *at <= now).map_or(self.ripe, |(_, place)| place);
        self.next.get_or_insert((now.saturating_add(age), latest)).0
    }
}

impl PassSchedule {
    /// Takes up the topic's settings. True if they have changed.
    pub(super) fn follow(&mut self, group: ConsensusGroupId, view: &View) -> bool {
        if std::mem::replace(&mut self.placement, view.placement_revision()) == view.placement_revision() {
            return false;
        }
        let has_changed = std::mem::replace(&mut self.policy, Policy::of(group, view)) != self.policy;
        if has_changed {
            self.start_over();
            self.tombstones = Ripening::default();
        }
        has_changed
    }

    pub(super) fn start_over(&mut self) {
        *self = Self {
            policy: self.policy,
            placement: self.placement,
            last_proposed: self.last_proposed,
            tombstones: self.tombstones,
            requests: std::mem::take(&mut self.requests),
            ..Self::default()
        };
    }

    /// When the partition is next worth a review.
    pub(super) fn due<I: Io>(
        &mut self,
        state: &Partition,
        backlog: &Backlog,
        limits: &Limits,
        ctx: &ShardContext<I>,
    ) -> Option<Duration> {
        let now = ctx.now;
        self.waste_since = state.has_waste().then(|| self.waste_since.unwrap_or(now));
        let mut due = vec![self.waste_due(state, limits), self.tombstones_due(state, ctx)];
        if let Some(compaction) = self.policy.compaction {
            let is_dirty = backlog.dirty_records > 0;
            let is_worth = backlog.meets_ratio(&compaction, backlog.dirty_bytes as f64, backlog.clean_bytes as f64);
            self.dirty_since = (is_dirty && is_worth).then(|| self.dirty_since.unwrap_or(now));
            let is_urgent = backlog.is_full || backlog.dirty_bytes >= EAGER_CHUNKS * limits.chunk_bytes as u64;
            let by_ratio = self.dirty_since.map(|since| if is_urgent { now } else { since + limits.backoff });
            let by_lag = compaction.max_lag.filter(|_| is_dirty).map(|_| self.within_lag_until);
            due.extend([by_ratio.map(|at| at.max(self.young_until)), by_lag, self.requests.is_open().then_some(now)]);
        }
        due.into_iter().flatten().min().map(|due| due.max(self.not_before).max(now))
    }

    /// When a pass has to drop the log's waste.
    pub(super) fn waste_due(&self, state: &Partition, limits: &Limits) -> Option<Duration> {
        let size = if self.policy.has_retention { state.history_bytes_from(state.start()) as f64 } else { 0.0 };
        let wait = (limits.erase_within / 4).as_secs_f64() * (size / ERASED_BYTES).max(1.0);
        let since = self.waste_since.filter(|_| state.has_waste())?;
        Some(since.saturating_add(Duration::try_from_secs_f64(wait).unwrap_or(Duration::MAX)))
    }

    /// When a pass has to drop tombstones. It waits for those that expire soon after, so that one pass takes many.
    pub(super) fn tombstones_due<I: Io>(&mut self, state: &Partition, ctx: &ShardContext<I>) -> Option<Duration> {
        let (retention, kept) = (self.policy.compaction?.tombstone_retention, &state.history()?.tombstones);
        let latest = self.tombstones.advance(kept.last()?.end, retention.saturating_mul(2).max(4 * PAUSE), ctx.now);
        if kept.first()?.end <= self.tombstones.ripe {
            return Some(ctx.now);
        }
        let patience = i64::try_from(retention.as_millis() / 2).unwrap_or(i64::MAX);
        let since = kept.last()?.since.0.min(kept.first()?.since.0.saturating_add(patience));
        Some(time_of_age(Timestamp(since), retention, ctx).min(latest))
    }
}

/// Whatever was logged at this time or earlier has this age. `None` while the clock cannot tell.
pub(super) fn cutoff<I: Io>(age: Duration, ctx: &ShardContext<I>) -> Option<Timestamp> {
    ctx.clock.cutoff(age.max(SHORTEST_AGE))
}

/// When what was logged at `time` will have this age, or sooner if the clock has to be asked again.
pub(super) fn time_of_age<I: Io>(time: Timestamp, age: Duration, ctx: &ShardContext<I>) -> Duration {
    let wait = cutoff(age, ctx).map(|cutoff| Duration::from_millis(time.0.saturating_sub(cutoff.0).max(0) as u64));
    let leap = ctx.clock.next_leap(age.max(SHORTEST_AGE)).map(|at| at.max(ctx.now + PAUSE));
    let times = [wait.map(|wait| ctx.now.saturating_add(wait)), leap];
    times.into_iter().flatten().min().unwrap_or(ctx.now + PAUSE)
}

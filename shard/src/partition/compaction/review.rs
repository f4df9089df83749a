//! Finding how much of a partition is old enough to clean, and whether that calls for a pass.

use std::time::Duration;

use corelog_partition::PassOptions;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, Offset, ServerError, Timestamp};
use corelog_runtime::Io;
use corelog_store::ReadError;

use super::schedule::{Backlog, Policy, cutoff, time_of_age};
use super::{Ending, Limits, PAUSE};
use crate::partition::reader::{self, Query, ReadSlot, Seek};
use crate::partition::replicas::Scope;

/// A review that has found too few old records is repeated after a tenth of the lag at the earliest, and at least this
/// often.
const LONGEST_STEP: Duration = Duration::from_secs(60);

pub(super) struct Review {
    group: ConsensusGroupId,
    /// The partition's end and last applied entry when the review began.
    end: Option<(Offset, Index)>,
    first_young: Search,
    first_dirty: Search,
}

pub(super) enum Verdict {
    Run(PassOptions),
    End(Ending),
}

/// A batch's first offset, the entry before it, and when it was logged.
type Located = (Offset, Index, Timestamp);

#[derive(Default)]
enum Search {
    #[default]
    Unasked,
    Reading(ReadSlot),
    Done(Result<Option<Located>, ReadError>),
}

impl Search {
    /// Finds nothing if nothing is sought.
    fn poll<I: Io>(
        &mut self,
        (group, through): (ConsensusGroupId, Index),
        seek: Option<Seek>,
        scope: &mut Scope<I>,
    ) -> Option<Result<Option<Located>, ReadError>> {
        if let Self::Unasked = self {
            let Some(seek) = seek else { return Some(Ok(None)) };
            *self = Self::Reading(reader::read_into_slot(Query { group, seek, through, max_bytes: None }, scope));
        }
        if let Self::Reading(slot) = self {
            let first = slot.take()?.map(|entries| reader::sources(entries).into_iter().next());
            *self = Self::Done(first.map(|it| it.map(|it| (it.offsets.start, it.index.previous(), it.logged_at))));
        }
        if let Self::Done(found) = self { Some(found.clone()) } else { None }
    }
}

impl Review {
    pub fn new(group: ConsensusGroupId) -> Self {
        Self { group, end: None, first_young: Search::Unasked, first_dirty: Search::Unasked }
    }

    /// `None` while it waits for the disk.
    pub fn advance<I: Io>(&mut self, policy: Policy, limits: &Limits, scope: &mut Scope<I>) -> Option<Verdict> {
        let (group, compaction) = (self.group, policy.compaction);
        let hosted = scope.replicas.groups.get(group).expect("it leads");
        let (clean_end, end) = (hosted.machine.state.clean_end(), (hosted.machine.state.end(), hosted.applied));
        let end = *self.end.get_or_insert(end);
        // An abandoned pass may still switch the history, under the marks of a new one.
        let is_settled = hosted.machine.leader.as_ref().is_some_and(|it| it.compaction.last_proposed <= end.1);
        if !hosted.serves()
            || !is_settled
            || scope.ctx.store.exact_record_bytes(hosted.log()).is_none()
            || !scope.ctx.has_format_2()
        {
            return Some(Verdict::End(Ending::Partial));
        }
        // While the clock cannot tell ages, every record counts as young.
        let young = |lag| Timestamp(cutoff(lag, scope.ctx).map_or(i64::MIN, |cutoff| cutoff.0.saturating_add(1)));
        let young = compaction.map(|it| it.min_lag).filter(|lag| !lag.is_zero()).map(young).map(Seek::Logged);
        let first_young = self.first_young.poll((group, end.1), young, scope)?;
        let dirty = compaction.and_then(|it| it.max_lag).map(|_| Seek::Offset(clean_end));
        let first_dirty = self.first_dirty.poll((group, end.1), dirty, scope)?;
        let (Ok(first_young), Ok(first_dirty)) = (first_young, first_dirty) else {
            return Some(Verdict::End(Ending::Partial));
        };

        let (hosted, ctx) = (scope.replicas.groups.get_mut(group).expect("it leads"), &*scope.ctx);
        let backlog = Backlog::of(hosted, ctx);
        let (state, schedule) =
            (&hosted.machine.state, &mut hosted.machine.leader.as_mut().expect("it leads").compaction);
        let dues = [schedule.waste_due(state, limits), schedule.tombstones_due(state, ctx)];
        let mut is_due = dues.into_iter().flatten().any(|due| due <= ctx.now);
        let mut cut = (Offset(0), Index(0));
        if let Some(compaction) = compaction {
            let ripens_at = schedule.records.advance(end, compaction.min_lag, ctx.now);
            // Within the history, a former end may lie inside a batch.
            let is_in_log = |(offset, _): &(Offset, Index)| state.history().is_none_or(|it| it.end <= *offset);
            let ripe = Some(schedule.records.ripe).filter(is_in_log).unwrap_or_default();
            cut = first_young.map_or(end, |(offset, before, _)| (offset, before)).max(ripe);
            let old_records = backlog.dirty_records.saturating_sub(state.records_from(cut.0));
            let old = backlog.dirty_bytes as f64 * old_records as f64 / backlog.dirty_records.max(1) as f64;
            let copied = if cut.0 < state.last_chunk().1 { backlog.dirty_bytes as f64 - old } else { 0.0 };
            let is_worth = backlog.meets_ratio(&compaction, old, backlog.clean_bytes as f64 + copied);
            let overdue = compaction.max_lag.zip(first_dirty).map(|(lag, (.., time))| time_of_age(time, lag, ctx));
            is_due |=
                old_records > 0 && (is_worth || schedule.requests.is_open() || overdue.is_some_and(|at| at <= ctx.now));

            let soonest = ctx.now + (compaction.min_lag / 10).clamp(PAUSE, LONGEST_STEP);
            let ripe = first_young.map(|(.., time)| time_of_age(time, compaction.min_lag, ctx).min(ripens_at));
            schedule.young_until = ripe.map_or(ctx.now + PAUSE, |ripe| ripe.max(soonest));
            schedule.within_lag_until = overdue.unwrap_or_default().max(ctx.now + PAUSE);
        }
        let expired_before = schedule.tombstones.ripe;
        if !is_due {
            return Some(Verdict::End(Ending::Complete));
        }
        // A pass would fail there, and all that it had written by then would be waste.
        if !ctx.store.damage(hosted.log()).is_empty() {
            let (code, text) = match scope.replicas.groups.lost(group, ctx).is_empty() {
                true => (ErrorCode::Unavailable, "the log is damaged here, and waits for another replica's copy"),
                false => (ErrorCode::Damaged, "the log is damaged on every replica; see `corelog topic accept-loss`"),
            };
            return Some(Verdict::End(Ending::Failed(ServerError::new(code, text))));
        }
        Some(Verdict::Run(PassOptions {
            clean_end: cut.0,
            through: cut.1,
            tombstone_cutoff: compaction.and_then(|it| cutoff(it.tombstone_retention, ctx)),
            expired_before,
            now: ctx.clock.time(),
            bytes: backlog.clean_bytes + backlog.dirty_bytes,
            chunk_bytes: limits.chunk_bytes,
            memory: limits.memory,
            seed: ctx.io.random(),
        }))
    }
}

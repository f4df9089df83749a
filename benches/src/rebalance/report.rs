//! The figures of the rebalance workload.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::ledger::Window;
use crate::stats::median;

/// What joins and leaves cost.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RebalanceReport {
    /// The partitions of the topic.
    pub partitions: u32,
    /// The members before each join.
    pub members: u32,
    /// The time between two records of a partition. No gap is shorter.
    pub interval_ms: f64,
    /// Records delivered.
    pub records: u64,
    /// Records delivered a second, while the runs lasted.
    pub records_per_s: f64,
    /// Deliveries that repeated or skipped a record.
    pub errors: u64,
    /// The first of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_error: Option<String>,
    /// The medians of `joins`.
    pub join: Handoff,
    /// The medians of `leaves`.
    pub leave: Handoff,
    /// Each join.
    pub joins: Vec<Handoff>,
    /// Each leave.
    pub leaves: Vec<Handoff>,
}

/// What one join or leave cost.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Handoff {
    /// The partitions that changed their owner.
    pub moved: u64,
    /// From the call until every moved partition had delivered at its new owner.
    pub resume_ms: f64,
    /// The longest time between two deliveries of a partition that stayed.
    pub gap_ms: f64,
    /// The same, in an equally long window without a rebalance.
    pub baseline_gap_ms: f64,
}

impl Handoff {
    pub(super) fn new(change: &Window, quiet: &Window) -> Self {
        Self {
            moved: change.moved,
            resume_ms: millis(change.resumed),
            gap_ms: millis(change.gap),
            baseline_gap_ms: millis(quiet.gap),
        }
    }

    pub(super) fn median(runs: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> f64| median(runs.iter().map(figure).collect());
        Self {
            moved: median(|run| run.moved as f64) as u64,
            resume_ms: median(|run| run.resume_ms),
            gap_ms: median(|run| run.gap_ms),
            baseline_gap_ms: median(|run| run.baseline_gap_ms),
        }
    }
}

pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

impl fmt::Display for RebalanceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partitions, members, interval_ms, records, records_per_s, errors, .. } = self;
        writeln!(f, "{partitions} partitions, {members} members, a record every {interval_ms} ms on each partition")?;
        writeln!(f, "{records} records at {records_per_s:.0} a second, {errors} repeated or skipped\n")?;
        write!(f, "MEDIAN OF {:<3}  MOVED  ALL DELIVER AGAIN  LONGEST GAP  GAP WITHOUT REBALANCE", self.joins.len())?;
        for (change, Handoff { moved, resume_ms, gap_ms, baseline_gap_ms }) in
            [("join", self.join), ("leave", self.leave)]
        {
            write!(
                f,
                "\n{change:<13}  {moved:>5}  {resume_ms:>14.1} ms  {gap_ms:>8.1} ms  {baseline_gap_ms:>18.1} ms"
            )?;
        }
        Ok(())
    }
}

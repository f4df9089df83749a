//! Telling the metadata leader which groups have committed the members that their moves ask for.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::messages::FinishMoves;
use corelog_protocol::{ConsensusGroupId, Revision};

use crate::context::{Call, Origin};

/// The least time between two reports, so that many moves share one metadata entry.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct FinishedMoves {
    unreported: BTreeMap<ConsensusGroupId, Revision>,
    /// The report that is under way.
    reporting: Vec<(ConsensusGroupId, Revision)>,
    due: Duration,
}

impl FinishedMoves {
    pub(super) fn note(&mut self, group: ConsensusGroupId, revised: Revision) {
        self.unreported.insert(group, revised);
    }

    pub fn deadline(&self) -> Option<Duration> {
        (self.reporting.is_empty() && !self.unreported.is_empty()).then_some(self.due)
    }

    /// `seen` keeps a deposed leader, which may not know the moves, from taking the report for a stale one.
    pub fn next_call(&mut self, seen: Revision, now: Duration) -> Option<Call> {
        self.deadline().filter(|at| *at <= now)?;
        self.reporting.extend(std::mem::take(&mut self.unreported));
        Some(Call::own(Origin::FinishedMoves, seen, FinishMoves { arrived: self.reporting.clone() }.into()))
    }

    pub fn handle_answer(&mut self, taken: bool, now: Duration) {
        for (group, revised) in self.reporting.drain(..).filter(|_| !taken) {
            self.unreported.entry(group).or_insert(revised);
        }
        self.due = now + PAUSE;
    }
}

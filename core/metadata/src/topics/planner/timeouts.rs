//! How long the planner waits for moves that do not end.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::{NodeId, Revision};

use crate::{Condition, Health, Partition, View};

/// The moves to a node whose disk has been full for this long are abandoned.
const FULL_FOR: Duration = Duration::from_secs(30);
/// The node then gets no move for this long. The same moves would refill the room that abandoning them frees.
const BACKOFF: Duration = Duration::from_secs(300);
/// A move is overdue once it has lasted through one whole period.
const PERIOD: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub(super) struct MoveTimeouts {
    full_since: BTreeMap<NodeId, Duration>,
    backoff_until: BTreeMap<NodeId, Duration>,
    period_ends: Duration,
    /// The revision at which this period began.
    recent: Revision,
    /// The revision at which the period before it began.
    old: Revision,
}

impl MoveTimeouts {
    /// True if the time that has passed may call for new steps.
    pub fn advance(&mut self, view: &View, health: &Health, now: Duration) -> bool {
        let backed_off = self.backoff_until.len();
        self.backoff_until.retain(|_, until| now < *until);
        let mut has_changed = self.backoff_until.len() != backed_off;

        let is_full = |node: &NodeId| health.of(*node) == Condition::Full;
        self.full_since.retain(|node, _| is_full(node));
        for node in health.0.keys().copied().filter(is_full) {
            let since = *self.full_since.entry(node).or_insert(now);
            if now >= since + FULL_FOR
                && !self.is_backed_off(node)
                && view.topics.moving().any(|it| it.joiner() == Some(node))
            {
                self.backoff_until.insert(node, now + BACKOFF);
                has_changed = true;
            }
        }

        if now >= self.period_ends {
            (self.old, self.recent, self.period_ends) = (self.recent, view.revision(), now + PERIOD);
            has_changed |= view.topics.move_count() > 0;
        }
        has_changed
    }

    /// Whether no replica is to move to this node, because earlier ones have found its disk full.
    pub fn is_backed_off(&self, node: NodeId) -> bool {
        self.backoff_until.contains_key(&node)
    }

    /// Whether the partition's move has asked for the same members for long.
    pub fn is_overdue(&self, partition: &Partition) -> bool {
        partition.revised <= self.old
    }
}

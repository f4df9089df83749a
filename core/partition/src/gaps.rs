//! The offsets that a partition has passed over, because they may have been given to records that it no longer has.

use std::ops::Range;

use corelog_protocol::Offset;
use serde::{Deserialize, Serialize};

/// In order. No two touch, and none is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gaps(Vec<Range<Offset>>);

impl Gaps {
    /// Adds a gap, and joins it with those that it touches.
    pub fn insert(&mut self, gap: Range<Offset>) {
        let touched = self.0.partition_point(|it| it.end < gap.start)..self.0.partition_point(|it| it.start <= gap.end);
        let join = |all: Range<Offset>, it: &Range<Offset>| all.start.min(it.start)..all.end.max(it.end);
        let joined = self.0[touched.clone()].iter().fold(gap, join);
        self.0.splice(touched, [joined]);
    }

    /// The gap that holds `offset`, or else the first after it.
    pub fn at_or_after(&self, offset: Offset) -> Option<&Range<Offset>> {
        self.0.get(self.0.partition_point(|gap| gap.end <= offset))
    }

    /// How many offsets from `from` on lie in gaps.
    pub fn count_from(&self, from: Offset) -> u64 {
        self.0.iter().map(|gap| gap.end.0.saturating_sub(gap.start.max(from).0)).sum()
    }

    /// Forgets the offsets outside `kept`.
    pub fn clip(&mut self, kept: Range<Offset>) {
        self.0.retain_mut(|gap| {
            *gap = gap.start.max(kept.start)..gap.end.min(kept.end);
            !gap.is_empty()
        });
    }

    /// Whether the gaps are in order and lie within `bounds`.
    pub fn is_sound(&self, bounds: Range<Offset>) -> bool {
        self.0.iter().all(|gap| bounds.start <= gap.start && gap.start < gap.end && gap.end <= bounds.end)
            && self.0.is_sorted_by(|earlier, later| earlier.end < later.start)
    }
}

//! The replicas that committed operations have removed.

use std::ops::Range;
use std::sync::Arc;

use corelog_protocol::ReplicaId;
use serde::{Deserialize, Serialize};

use crate::counters::Counter;

/// Ascending ranges that do not touch. A topic's replica ids are consecutive, so deleting it adds one range at most.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Retired(Arc<Vec<Range<u64>>>);

impl Retired {
    pub fn contains(&self, replica: ReplicaId) -> bool {
        let position = self.0.partition_point(|range| range.end <= replica.0);
        self.0.get(position).is_some_and(|range| range.contains(&replica.0))
    }

    pub fn extend(&mut self, replicas: impl IntoIterator<Item = ReplicaId>) {
        let added = replicas.into_iter().map(|id| id.0..id.0 + 1);
        let mut ranges: Vec<_> = self.0.iter().cloned().chain(added).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let touches = next.start <= merged.end;
            if touches {
                merged.end = merged.end.max(next.end);
            }
            touches
        });
        ranges.shrink_to_fit();
        self.0 = Arc::new(ranges);
    }

    /// How many replicas it holds, or `None` unless the ranges are in order and hold only ids that were given out.
    pub fn checked_len(&self, ids: Counter) -> Option<u64> {
        let sound = self.0.iter().all(|r| r.start < r.end && ids.has_given(r.start) && ids.has_given(r.end - 1))
            && self.0.is_sorted_by(|earlier, later| earlier.end < later.start);
        sound.then(|| self.0.iter().map(|range| range.end - range.start).sum())
    }
}

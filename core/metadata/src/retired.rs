//! The replicas that committed operations have removed.

use corelog_protocol::ReplicaId;

use crate::Map;
use crate::counters::Counter;

/// The end of each range by its start. No two touch. A topic's replica ids are consecutive, so deleting it adds one
/// range at most.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Retired(Map<u64, u64>);

impl Retired {
    /// `None` unless the ranges are in order and hold only ids that were given out.
    pub fn from_ranges(ranges: &[(u64, u64)], ids: Counter) -> Option<Self> {
        let sound = ranges.iter().all(|&(start, end)| start < end && ids.has_given(start) && ids.has_given(end - 1))
            && ranges.is_sorted_by(|earlier, later| earlier.1 < later.0);
        sound.then(|| Self(ranges.iter().copied().collect()))
    }

    pub fn ranges(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|(start, end)| (*start, *end))
    }

    pub fn contains(&self, replica: ReplicaId) -> bool {
        self.0.range(..=replica.0).next_back().is_some_and(|(_, end)| replica.0 < *end)
    }

    /// None of the replicas may be retired already.
    pub fn extend(&mut self, replicas: impl IntoIterator<Item = ReplicaId>) {
        let mut ids: Vec<_> = replicas.into_iter().map(|id| id.0).collect();
        ids.sort_unstable();
        for run in ids.chunk_by(|a, b| a + 1 == *b) {
            let (start, end) = (run[0], run[0] + run.len() as u64);
            let before = self.0.range(..start).next_back().filter(|(_, until)| **until == start);
            let (start, until) = (before.map_or(start, |(from, _)| *from), self.0.get(&end).copied());
            self.0.remove_mut(&end);
            self.0.insert_mut(start, until.unwrap_or(end));
        }
    }
}

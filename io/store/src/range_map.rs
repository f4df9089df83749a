//! Values attached to ranges of a log's indexes.

/// The indexes from `first` through `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval<T> {
    pub first: u64,
    pub last: u64,
    pub value: T,
}

/// Intervals in order, which do not overlap. Each log has such a map, which is nearly always empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RangeMap<T>(Box<[Interval<T>]>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<T: Copy> RangeMap<T> {
    /// `None` if the runs are out of order or overlap.
    pub fn sorted(runs: Vec<Interval<T>>) -> Option<Self> {
        let sound =
            runs.iter().all(|run| run.first <= run.last) && runs.is_sorted_by(|one, next| one.last < next.first);
        sound.then_some(Self(runs.into()))
    }

    pub fn all(&self) -> &[Interval<T>] {
        &self.0
    }

    pub fn values_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut T> {
        self.0.iter_mut().map(|run| &mut run.value)
    }

    /// The runs that hold any index from `first` through `last`.
    pub fn overlapping(&self, first: u64, last: u64) -> &[Interval<T>] {
        if first > last { &[] } else { &self.0[self.places(first, last)] }
    }

    /// The run that holds `index`, or else the whole gap that does.
    pub fn at(&self, index: u64) -> Interval<Option<&T>> {
        let (before, rest) = self.0.split_at(self.0.partition_point(|run| run.last < index));
        match rest.first() {
            Some(run) if run.first <= index => Interval { first: run.first, last: run.last, value: Some(&run.value) },
            next => Interval {
                first: before.last().map_or(0, |run| run.last + 1),
                last: next.map_or(u64::MAX, |run| run.first - 1),
                value: None,
            },
        }
    }

    /// The runs and the gaps that make up `first..=last`, cut to that range.
    pub fn pieces(&self, first: u64, last: u64) -> impl Iterator<Item = Interval<Option<&T>>> {
        let from = move |first| (first <= last).then(|| Interval { first, ..self.at(first) });
        let pieces = std::iter::successors(from(first), move |piece| from(piece.last.checked_add(1)?));
        pieces.map(move |piece| Interval { last: piece.last.min(last), ..piece })
    }

    /// Attaches `value` to a range, in place of what was there.
    pub fn put(&mut self, first: u64, last: u64, value: T) {
        self.replace(first, last, Some(Interval { first, last, value }));
    }

    /// Attaches `value` to the parts of a range that have none, and returns whether there were any.
    pub fn fill(&mut self, first: u64, last: u64, value: T) -> bool {
        let gaps = self.pieces(first, last).filter(|piece| piece.value.is_none());
        let gaps: Vec<_> = gaps.map(|gap| (gap.first, gap.last)).collect();
        gaps.iter().for_each(|&(first, last)| self.put(first, last, value));
        !gaps.is_empty()
    }

    pub fn remove(&mut self, first: u64, last: u64) {
        self.replace(first, last, None);
    }

    fn replace(&mut self, first: u64, last: u64, new: Option<Interval<T>>) {
        let places = self.places(first, last);
        let hit = &self.0[places.clone()];
        let before = hit.first().filter(|run| run.first < first).map(|run| Interval { last: first - 1, ..*run });
        let after = hit.last().filter(|run| run.last > last).map(|run| Interval { first: last + 1, ..*run });
        let mut runs = std::mem::take(&mut self.0).into_vec();
        runs.splice(places, [before, new, after].into_iter().flatten());
        self.0 = runs.into();
    }

    fn places(&self, first: u64, last: u64) -> std::ops::Range<usize> {
        self.0.partition_point(|run| run.last < first)..self.0.partition_point(|run| run.first <= last)
    }
}

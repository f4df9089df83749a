//! Durations, counted in fixed buckets.

use std::time::Duration;

use corelog_store::Latencies;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Histogram {
    /// The last counts all that are above the last bound.
    pub counts: [u64; Latencies::BOUNDS.len() + 1],
    pub sum: Duration,
}

impl Histogram {
    /// The store's, so that requests can be laid beside disk writes.
    pub const BOUNDS: [Duration; Latencies::BOUNDS.len()] = Latencies::BOUNDS;

    pub fn record(&mut self, time: Duration) {
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < time)] += 1;
        self.sum += time;
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_last_takes_the_rest() {
        let ([first, .., last], step) = (Histogram::BOUNDS, Duration::from_nanos(1));
        let mut histogram = Histogram::default();
        [Duration::ZERO, first, first + step, last, last + step].into_iter().for_each(|time| histogram.record(time));
        assert!(matches!(histogram.counts, [2, 1, 0, .., 0, 1, 1]));
        assert_eq!((histogram.count(), histogram.sum), (5, 2 * (first + last + step)));
    }
}

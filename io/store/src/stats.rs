//! What the store counts.

use std::time::Duration;

/// Counts since the store was opened, and the state of its disk space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Passes that the scrub has finished.
    pub scrub_passes: u64,
    /// The bytes that it has verified.
    pub scrubbed_bytes: u64,
    /// Sectors rewritten from the other copy of a header, a directory or a page.
    pub mended_sectors: u64,
    /// Entries reported in [`Event::Damaged`](crate::Event::Damaged).
    pub damaged_entries: u64,
    /// Entries reported in [`Event::Repaired`](crate::Event::Repaired).
    pub repaired_entries: u64,
    /// Entries offered for a repair that did not match the damaged ones.
    pub refused_entries: u64,
    /// Damaged entries replaced by placeholders.
    pub lost_entries: u64,
    /// Times that only the reserve was left.
    pub times_full: u64,
    /// What is left of the reserve.
    pub reserve_bytes: u64,
    /// Writes of any kind.
    pub writes: u64,
    /// Their bytes.
    pub written_bytes: u64,
    /// The part of `written_bytes` that rewrites wrote.
    pub rewritten_bytes: u64,
    /// The part of `written_bytes` that erased deleted entries.
    pub erased_bytes: u64,
    /// How long each block of the log took to write.
    pub write_latency: Latencies,
    /// Checkpoints that were finished.
    pub checkpoints: u64,
    /// Spare files that became log files again.
    pub recycled_files: u64,
    /// Files without live entries that were given back to the file system.
    pub removed_files: u64,
    /// The bytes of all files, with the spare bytes and without the reserve.
    pub disk_bytes: u64,
    /// The bytes of spare files, and of log files that are allocated and not yet written.
    pub spare_bytes: u64,
    /// The bytes of the extents that logs still need. Between two rounds of reclaiming it is an estimate.
    pub live_bytes: u64,
    /// What was free on the file system when the store last looked.
    pub free_bytes: u64,
    /// Requests to the disk for entries and index pages. The scrub's and recovery's scans are not counted.
    pub disk_reads: u64,
    /// Their bytes.
    pub read_bytes: u64,
    /// Reads that were answered from memory.
    pub cache_hits: u64,
    /// Reads that were left pending.
    pub cache_misses: u64,
}

impl Stats {
    pub(crate) fn count_write(&mut self, len: usize) {
        self.writes += 1;
        self.written_bytes += len as u64;
    }

    pub(crate) fn count_read(&mut self, len: usize) {
        self.disk_reads += 1;
        self.read_bytes += len as u64;
    }
}

/// A histogram of durations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latencies {
    /// How many were at most each of [`Latencies::BOUNDS`] and above the one before. The last counts all longer ones.
    pub buckets: [u64; BOUNDS + 1],
    /// Their sum.
    pub total: Duration,
}

const BOUNDS: usize = 14;

impl Latencies {
    /// The upper bounds of the buckets.
    pub const BOUNDS: [Duration; BOUNDS] = [
        Duration::from_micros(100),
        Duration::from_micros(250),
        Duration::from_micros(500),
        Duration::from_millis(1),
        Duration::from_micros(2500),
        Duration::from_millis(5),
        Duration::from_millis(10),
        Duration::from_millis(25),
        Duration::from_millis(50),
        Duration::from_millis(100),
        Duration::from_millis(250),
        Duration::from_millis(500),
        Duration::from_secs(1),
        Duration::from_millis(2500),
    ];

    /// Adds the counts of another histogram.
    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(count, more)| *count += more);
        self.total = self.total.saturating_add(other.total);
    }

    /// How many durations it has counted.
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Counts one duration.
    pub fn record(&mut self, duration: Duration) {
        self.buckets[Self::BOUNDS.partition_point(|bound| *bound < duration)] += 1;
        self.total = self.total.saturating_add(duration);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_last_takes_the_rest() {
        let ([first, .., last], step) = (Latencies::BOUNDS, Duration::from_nanos(1));
        let mut latencies = Latencies::default();
        [Duration::ZERO, first, first + step, last, last + step].into_iter().for_each(|time| latencies.record(time));
        assert!(matches!(latencies.buckets, [2, 1, 0, .., 0, 1, 1]));
        assert_eq!((latencies.count(), latencies.total), (5, 2 * (first + last + step)));
    }
}

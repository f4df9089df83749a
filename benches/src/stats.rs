//! Counting what a workload does. Each worker has its own `Stats`, which are added up at the end.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::report::MIB;
use crate::timeline::Timeline;
use crate::{Error, Latency, Percentile, Report};

const PERCENTILES: [f64; 16] =
    [0.0, 25.0, 50.0, 75.0, 90.0, 95.0, 98.0, 99.0, 99.5, 99.8, 99.9, 99.95, 99.98, 99.99, 99.995, 99.999];

/// The running totals of a `Stats` and all its forks.
#[derive(Default)]
pub(crate) struct Gauge {
    pub records: AtomicU64,
    pub bytes: AtomicU64,
    pub errors: AtomicU64,
}

/// One worker's counts, or the sum of several.
pub(crate) struct Stats {
    pub start: Instant,
    /// What completes in this time is measured.
    pub window: Range<Instant>,
    pub gauge: Arc<Gauge>,
    pub records: u64,
    pub verified: u64,
    pub unsent: u64,
    errors: BTreeMap<String, u64>,
    first_error: Option<String>,
    measured_records: u64,
    measured_bytes: u64,
    latency: Histogram<u64>,
    timeline: Timeline,
}

impl Stats {
    pub fn new(start: Instant, warm_up: Duration, duration: Duration) -> Self {
        Self {
            start,
            window: start + warm_up..start + duration,
            gauge: Arc::default(),
            records: 0,
            verified: 0,
            unsent: 0,
            errors: BTreeMap::new(),
            first_error: None,
            measured_records: 0,
            measured_bytes: 0,
            latency: Histogram::new(3).expect("three significant digits are allowed"),
            timeline: Timeline::new(),
        }
    }

    /// Empty counts for a worker.
    pub fn fork(&self) -> Self {
        let empty = Self::new(self.start, Duration::ZERO, Duration::ZERO);
        Self { window: self.window.clone(), gauge: self.gauge.clone(), ..empty }
    }

    pub fn count(&mut self, now: Instant, records: u64, bytes: u64) {
        self.records += records;
        self.gauge.records.fetch_add(records, Ordering::Relaxed);
        self.gauge.bytes.fetch_add(bytes, Ordering::Relaxed);
        if now < self.window.end {
            let slice = self.timeline.at(now - self.start);
            slice.records += records;
            slice.bytes += bytes;
        }
        if self.window.contains(&now) {
            self.measured_records += records;
            self.measured_bytes += bytes;
        }
    }

    /// Notes a latency. One that ends after the window counts too, or the worst stall could go unseen.
    pub fn time(&mut self, due: Instant, now: Instant) {
        let micros = now.saturating_duration_since(due).as_micros() as u64;
        let slice = self.timeline.at(now.min(self.window.end) - self.start);
        slice.slowest_us = slice.slowest_us.max(micros);
        if now >= self.window.start {
            self.latency.record(micros).expect("the histogram grows as needed");
        }
    }

    pub fn fail(&mut self, kind: &str, records: u64, error: impl Display) {
        *self.errors.entry(kind.to_owned()).or_default() += records;
        self.gauge.errors.fetch_add(records, Ordering::Relaxed);
        self.first_error.get_or_insert_with(|| error.to_string());
    }

    pub fn refuse(&mut self, records: u64, error: &Error) {
        self.fail(&error.kind(), records, error);
    }

    pub fn add(&mut self, mut other: Self) {
        self.records += other.records;
        self.measured_records += other.measured_records;
        self.measured_bytes += other.measured_bytes;
        self.latency.add(&other.latency).expect("the histogram grows as needed");
        self.timeline.add(std::mem::replace(&mut other.timeline, Timeline::new()));
        self.add_findings(other);
    }

    /// Adds what `other` found right or wrong, but not its rates and latencies.
    pub fn add_findings(&mut self, other: Self) {
        self.verified += other.verified;
        self.unsent += other.unsent;
        other.errors.into_iter().for_each(|(kind, records)| *self.errors.entry(kind).or_default() += records);
        self.first_error = self.first_error.take().or(other.first_error);
    }

    /// The report of work that ended at `end`, which may be before the window does.
    pub fn report(self, end: Instant) -> Report {
        let end = end.min(self.window.end);
        let seconds = end.saturating_duration_since(self.window.start).max(Duration::from_micros(1)).as_secs_f64();
        let at = |percentile| self.latency.value_at_percentile(percentile);
        // A percentile with less than one sample beyond it would only repeat the longest.
        let known = |percentile: &f64| self.latency.len() as f64 * (100.0 - percentile) >= 100.0;
        let point = |percentile| Percentile { percentile, latency_us: at(percentile) };
        Report {
            records: self.records,
            errors: self.errors.values().sum(),
            records_per_s: self.measured_records as f64 / seconds,
            mib_per_s: self.measured_bytes as f64 / MIB / seconds,
            latency_us: Latency { p50: at(50.0), p99: at(99.0), p999: at(99.9), max: self.latency.max() },
            seconds,
            warm_up_seconds: (self.window.start - self.start).as_secs_f64(),
            verified: self.verified,
            unsent: self.unsent,
            percentiles: PERCENTILES.into_iter().filter(known).map(point).collect(),
            timeline: self.timeline.samples(end.saturating_duration_since(self.start)),
            errors_by_kind: self.errors,
            first_error: self.first_error,
            command: String::new(),
        }
    }
}

/// Not a number if there are no values.
pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use corelog_protocol::{ErrorCode, ServerError};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_warm_up_counts_as_records_but_not_as_rate_or_latency() {
        let start = Instant::now();
        let at = |seconds| start + SECOND * seconds;
        let mut stats = Stats::new(start, SECOND * 10, SECOND * 12);

        stats.count(at(9), 7, 1 << 30);
        stats.time(at(0), at(9));
        stats.count(at(11), 100, 4 << 20);
        stats.time(at(11) - Duration::from_micros(500), at(11));
        let report = stats.report(at(13));

        assert_eq!((report.records, report.records_per_s, report.mib_per_s), (107, 50.0, 2.0));
        assert_eq!(report.latency_us.max, 500);
    }

    #[test]
    fn percentiles_come_from_the_samples_of_all_workers_and_errors_keep_their_kinds() {
        let mut total = Stats::new(Instant::now(), Duration::ZERO, SECOND);
        for (samples, micros) in [(980, 100), (20, 2000)] {
            let mut worker = total.fork();
            (0..samples).for_each(|_| worker.time(total.start, total.start + Duration::from_micros(micros)));
            worker.refuse(samples, &Error::Client(ServerError::new(ErrorCode::DiskFull, "full").into()));
            total.add(worker);
        }
        let report = total.report(Instant::now());

        assert_eq!((report.latency_us.p50, report.latency_us.p99), (100, 2000));
        assert_eq!((report.errors, report.kinds()), (1000, "1,000 disk_full".to_owned()));
    }
}

//! Counting what a workload did, and reporting it.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

/// What a workload achieved.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Records acknowledged or received, warm-up included.
    pub records: u64,
    /// Records that failed, warm-up included.
    pub errors: u64,
    /// Records a second, after the warm-up.
    pub records_per_s: f64,
    /// Payload a second, after the warm-up.
    pub mib_per_s: f64,
    /// The latency of a batch, after the warm-up.
    pub latency_us: Latency,
    /// The time over which the rates were measured.
    pub seconds: f64,
    /// What went wrong first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_error: Option<String>,
}

/// Percentiles of latency, in microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    pub p50: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The longest.
    pub max: u64,
}

/// One worker's counts, or the sum of several.
pub(crate) struct Tally {
    window: Range<Instant>,
    pub records: u64,
    errors: u64,
    first_error: Option<String>,
    measured_records: u64,
    measured_bytes: u64,
    latency: Histogram<u64>,
}

impl Tally {
    /// An empty tally that measures what completes within `window`.
    pub fn new(window: Range<Instant>) -> Self {
        let latency = Histogram::new(3).expect("three significant digits are allowed");
        Self { window, records: 0, errors: 0, first_error: None, measured_records: 0, measured_bytes: 0, latency }
    }

    pub fn count(&mut self, now: Instant, records: u64, bytes: u64) {
        self.records += records;
        if self.window.contains(&now) {
            self.measured_records += records;
            self.measured_bytes += bytes;
        }
    }

    /// Notes a latency. One that ends after the window counts too, or the worst stall could go unseen.
    pub fn time(&mut self, due: Instant, now: Instant) {
        if now >= self.window.start {
            let micros = now.saturating_duration_since(due).as_micros() as u64;
            self.latency.record(micros).expect("the histogram grows as needed");
        }
    }

    pub fn fail(&mut self, records: u64, error: impl fmt::Display) {
        self.errors += records;
        self.first_error.get_or_insert_with(|| error.to_string());
    }

    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.measured_records += other.measured_records;
        self.measured_bytes += other.measured_bytes;
        self.latency.add(&other.latency).expect("the histogram grows as needed");
        self.add_errors(other);
    }

    pub fn add_errors(&mut self, other: Self) {
        self.errors += other.errors;
        self.first_error = self.first_error.take().or(other.first_error);
    }

    /// The report of work that ended at `end`, which may be before the window does.
    pub fn report(self, end: Instant) -> Report {
        let measured = end.min(self.window.end).saturating_duration_since(self.window.start);
        let seconds = measured.max(Duration::from_micros(1)).as_secs_f64();
        let at = |quantile| self.latency.value_at_quantile(quantile);
        Report {
            records: self.records,
            errors: self.errors,
            records_per_s: self.measured_records as f64 / seconds,
            mib_per_s: self.measured_bytes as f64 / f64::from(1 << 20) / seconds,
            latency_us: Latency { p50: at(0.5), p99: at(0.99), p999: at(0.999), max: self.latency.max() },
            seconds,
            first_error: self.first_error,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, errors, records_per_s, mib_per_s, latency_us, seconds, .. } = self;
        writeln!(f, "records     {records}, and {errors} errors")?;
        writeln!(f, "throughput  {records_per_s:.0} records/s, {mib_per_s:.1} MiB/s, over {seconds:.1} s")?;
        write!(f, "latency     {latency_us}")
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99, p999, max] = [self.p50, self.p99, self.p999, self.max].map(|micros| micros as f64 / 1000.0);
        write!(f, "p50 {p50:.3} ms, p99 {p99:.3} ms, p99.9 {p999:.3} ms, max {max:.3} ms")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_counts_as_records_but_not_as_rate_or_latency() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut tally = Tally::new(at(10)..at(12));

        tally.count(at(9), 7, 1 << 30);
        tally.time(at(0), at(9));
        tally.count(at(11), 100, 4 << 20);
        tally.time(at(11) - Duration::from_micros(500), at(11));
        let report = tally.report(at(13));

        assert_eq!((report.records, report.records_per_s, report.mib_per_s), (107, 50.0, 2.0));
        assert_eq!(report.latency_us.max, 500);
    }
}

//! The figures of one run.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{number, table};

pub(crate) const MIB: f64 = (1 << 20) as f64;

/// What a workload achieved.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Records acknowledged or received, warm-up included.
    pub records: u64,
    /// Records that failed, or that the check found fault with, warm-up included.
    pub errors: u64,
    /// Records a second, after the warm-up.
    pub records_per_s: f64,
    /// Payload a second, after the warm-up.
    pub mib_per_s: f64,
    /// The latency of a batch, after the warm-up.
    pub latency_us: Latency,
    /// The time over which the rates were measured.
    #[serde(default)]
    pub seconds: f64,
    /// The time before that.
    #[serde(default)]
    pub warm_up_seconds: f64,
    /// Records that were read, and held the bytes that were sent.
    #[serde(default)]
    pub verified: u64,
    /// Records that the schedule asked for, and that were still waiting for their turn at the end.
    #[serde(default)]
    pub unsent: u64,
    /// The parts of `errors`.
    #[serde(default)]
    pub errors_by_kind: BTreeMap<String, u64>,
    /// What went wrong first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_error: Option<String>,
    /// The command that makes the same load.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub command: String,
    /// The distribution of latency, as far as there are samples for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub percentiles: Vec<Percentile>,
    /// The run in equal slices of time, warm-up included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Sample>,
}

/// Percentiles of latency, in microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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

/// A point of the distribution of latency.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Percentile {
    /// The share of batches, in percent.
    pub percentile: f64,
    /// The latency that they stayed within.
    pub latency_us: u64,
}

/// A slice of a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// When it ended, from the start of the run.
    pub seconds: f64,
    /// Records a second.
    pub records_per_s: f64,
    /// Payload a second.
    pub mib_per_s: f64,
    /// The slowest batch that ended in it.
    pub max_latency_us: u64,
}

impl Report {
    /// The errors by kind, as in `250 disk_full, 10 lost`.
    pub(crate) fn kinds(&self) -> String {
        let part = |(kind, records): (&String, &u64)| format!("{} {kind}", number(*records as f64));
        self.errors_by_kind.iter().map(part).collect::<Vec<_>>().join(", ")
    }

    /// Says so if more than a hundredth of the schedule was never sent.
    pub(crate) fn shortfall(&self) -> Option<String> {
        let unsent = number(self.unsent as f64);
        (self.unsent > self.records / 100).then(|| format!("--rate was not reached: {unsent} records were never sent"))
    }
}

impl Latency {
    /// Each figure's name, and its value in milliseconds.
    pub(crate) fn millis(&self) -> [(&'static str, f64); 4] {
        let Self { p50, p99, p999, max } = *self;
        [("p50", p50), ("p99", p99), ("p99.9", p999), ("max", max)].map(|(name, us)| (name, us as f64 / 1000.0))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [records, errors, verified] = [self.records, self.errors, self.verified].map(|count| number(count as f64));
        let [rate, mib, seconds] = [self.records_per_s, self.mib_per_s, self.seconds].map(number);
        let rows = [
            Some(("records", format!("{records}, of which {verified} were read and verified"))),
            Some(("errors", if self.errors == 0 { errors } else { format!("{errors}: {}", self.kinds()) })),
            Some(("throughput", format!("{rate} records/s, {mib} MiB/s, over {seconds} s"))),
            Some(("latency", self.latency_us.to_string())),
            self.shortfall().map(|shortfall| ("schedule", shortfall)),
        ];
        f.write_str(&table(rows.into_iter().flatten().map(|(name, value)| [name.to_owned(), value]), &[]))
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.millis().map(|(name, millis)| format!("{name} {} ms", number(millis))).join(", "))
    }
}

//! Corelog's load generator, which `corelog bench` runs.
//!
//! The workloads drive a cluster through the public client, or with the feature `kafka` through librdkafka, and need a
//! Tokio runtime. Each takes a future that interrupts it, so that it can remove its temporary topic first.
//! [`suite()`] starts clusters of its own. [`disk()`] and [`compare()`] need no cluster and no Tokio.

mod bare;
mod check;
mod compare;
mod consume;
mod corpus;
mod disk;
mod end_to_end;
mod error;
mod figure;
mod group;
mod html;
#[cfg(feature = "kafka")]
mod kafka;
mod load;
mod pacer;
mod payload;
mod produce;
mod progress;
mod provenance;
mod rebalance;
mod report;
mod sink;
mod source;
mod stats;
mod suite;
mod target;
mod text;
mod timeline;

pub use compare::{Comparison, compare};
pub use consume::consume;
pub use corpus::Corpus;
pub use disk::{DiskCase, DiskOptions, DiskReport, disk};
pub use end_to_end::end_to_end;
pub use error::Error;
pub use load::{LoadOptions, codecs};
pub use produce::produce;
pub use provenance::{Attributed, Provenance};
pub use rebalance::{Handoff, RebalanceOptions, RebalanceReport, rebalance};
pub use report::{Latency, Percentile, Report, Sample};
pub use suite::{SuiteOptions, SuiteReport, suite};
pub use target::{Target, TlsFiles};

type Result<T = (), E = Error> = std::result::Result<T, E>;

//! What a shard counts.
//!
//! A shard counts in plain fields of its own. When a scrape asks through the [`MetricsBoard`], each shard scans its
//! replicas, a slice a round, and submits a [`ShardSample`]. The node's exporter joins the samples into a page.

mod board;
mod counters;
mod sample;
mod top_k;
mod usage;

pub use self::board::{MetricsBoard, SAMPLE_INTERVAL};
pub use self::counters::{AuthCounters, Delays, OperationStats, RequestStats, ShardCounters};
pub use self::sample::{Lag, PartitionStats, QueueUsage, ShardSample, TopicCount};
pub use self::top_k::TopK;
pub use self::usage::Usage;

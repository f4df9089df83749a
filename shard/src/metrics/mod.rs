//! What a shard counts.
//!
//! A shard counts in plain fields of its own. When a scrape asks through the [`MetricsBoard`], each shard scans its
//! replicas, a slice a round, and hands in a [`ShardSample`]. The node's exporter joins the samples into a page.

mod board;
mod counters;
mod sample;
mod top_k;
mod usage;

pub use self::board::MetricsBoard;
pub use self::board::SAMPLE_INTERVAL;
pub use self::counters::AuthCounters;
pub use self::counters::Delays;
pub use self::counters::OperationStats;
pub use self::counters::RequestStats;
pub use self::counters::ShardCounters;
pub use self::sample::PartitionStats;
pub use self::sample::QueueUsage;
pub use self::sample::TopicCount;
pub use self::sample::{Lag, ShardSample};
pub use self::top_k::TopK;
pub use self::usage::Usage;

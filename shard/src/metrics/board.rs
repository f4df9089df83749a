//! Where a scrape asks the shards for their samples, and where they leave them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use corelog_protocol::ShardId;
use corelog_runtime::Doorbell;
use crossbeam_queue::ArrayQueue;

use super::sample::ShardSample;
use super::usage::Usage;

/// The least pause between two scrapes, and between two samples of a shard. It bounds the cost of frequent requests.
pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// Where shards leave their samples for a scrape.
pub struct MetricsBoard {
    /// Asks the operating system what the process has used.
    pub probe: OnceLock<fn() -> Usage>,
    /// The elections that all shards have won.
    pub elections: AtomicU64,
    /// The ticket of the latest scrape. Shards only read it.
    asked: AtomicU64,
    samples: Box<[ArrayQueue<Arc<ShardSample>>]>,
    /// Rings when a shard has submitted a sample.
    pub arrived: Doorbell,
}

impl MetricsBoard {
    pub(crate) fn new(shards: u16) -> Self {
        Self {
            probe: OnceLock::new(),
            elections: AtomicU64::new(0),
            asked: AtomicU64::new(0),
            samples: (0..shards).map(|_| ArrayQueue::new(1)).collect(),
            arrived: Doorbell::new(),
        }
    }

    /// The ticket of the latest scrape, or 0.
    pub fn asked(&self) -> u64 {
        self.asked.load(Ordering::Acquire)
    }

    pub(crate) fn submit(&self, shard: ShardId, sample: Arc<ShardSample>) {
        self.samples[usize::from(shard.0)].force_push(sample);
        self.arrived.ring();
    }

    /// `None` if no probe is set.
    pub fn usage(&self) -> Option<Usage> {
        self.probe.get().map(|probe| probe())
    }

    /// Asks every shard for a new sample, and returns the ticket that those will carry.
    pub fn ask(&self) -> u64 {
        self.asked.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// The sample that each shard has submitted since the last call, if any.
    pub fn take_samples(&self) -> impl Iterator<Item = Option<Arc<ShardSample>>> {
        self.samples.iter().map(ArrayQueue::pop)
    }
}

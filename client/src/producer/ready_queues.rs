//! The partitions whose open batches wait for their shard, first come, first served.
//!
//! A request takes only the front of its shard's queue. So with many partitions each batch grows for a whole round of
//! the queue, and an answer costs no walk over the partitions.

use std::collections::{BTreeMap, VecDeque};

use crate::engine::Route;

/// While a shard has this many requests, batches for it that can still grow are left to grow.
const REQUESTS_PER_SHARD: usize = 5;

#[derive(Default)]
struct ReadyQueue {
    partitions: VecDeque<u32>,
    /// The shard's unanswered requests.
    requests: usize,
}

#[derive(Default)]
pub(super) struct ReadyQueues {
    queues: BTreeMap<Route, ReadyQueue>,
    /// By partition.
    is_queued: Vec<bool>,
}

impl ReadyQueues {
    /// Queues a partition, unless it is queued already.
    pub fn push(&mut self, partition: u32, route: impl FnOnce() -> Route) {
        if self.is_queued.len() <= partition as usize {
            self.is_queued.resize(partition as usize + 1, false);
        }
        if !std::mem::replace(&mut self.is_queued[partition as usize], true) {
            self.queues.entry(route()).or_default().partitions.push_back(partition);
        }
    }

    pub fn pop(&mut self, route: Route) -> Option<u32> {
        let partition = self.queues.get_mut(&route)?.partitions.pop_front()?;
        self.is_queued[partition as usize] = false;
        Some(partition)
    }

    /// The shards that have queued partitions, and room for a request.
    pub fn due(&self) -> impl Iterator<Item = Route> {
        let is_due = |queue: &ReadyQueue| !queue.partitions.is_empty() && queue.requests < REQUESTS_PER_SHARD;
        self.queues.iter().filter(move |(_, queue)| is_due(queue)).map(|(route, _)| *route)
    }

    /// Whether an open batch for this shard would wait for an answer anyway.
    pub fn must_wait(&self, route: Route) -> bool {
        self.queues.get(&route).is_some_and(|queue| queue.requests >= REQUESTS_PER_SHARD)
    }

    /// Takes the shard of each unanswered request.
    pub fn count_requests(&mut self, routes: impl Iterator<Item = Route>) {
        self.queues.values_mut().for_each(|queue| queue.requests = 0);
        routes.for_each(|route| self.queues.entry(route).or_default().requests += 1);
    }
}

//! The counters of one shard. Counting takes no lock and allocates nothing.

use std::time::Duration;

use corelog_protocol::messages::Traffic;
use corelog_protocol::{ErrorCode, Operation, Reply, ServerError};
use corelog_store::Latencies;

/// Error codes from this one on share a counter.
const LAST_CODE: u16 = 159;

/// What the parts of a shard count as they work.
#[derive(Clone, Default)]
pub struct ShardCounters {
    /// The records and bytes that leaders have appended, and that replicas have served.
    pub traffic: Traffic,
    /// The elections that replicas on this shard have won.
    pub elections: u64,
    /// Records that leaders have deleted before a consumer group had committed them, once for each group.
    pub skipped_records: u64,
    /// The time spent in rounds.
    pub busy: Duration,
    /// What leaders have compacted.
    pub compaction: CompactionCounters,
    /// The memory that the indexes for lookups by key take now.
    pub key_index_bytes: u64,
}

/// The work of compaction passes.
#[derive(Clone, Copy, Default)]
pub struct CompactionCounters {
    /// Those that have ended with a switch.
    pub passes: u64,
    /// Those that have met what no retry will cure by itself.
    pub failures: u64,
    /// The batches that they have read.
    pub read_bytes: u64,
    /// The chunks that they have written.
    pub written_bytes: u64,
}

/// What the logins and quotas of users have cost their requests.
#[derive(Clone, Copy, Default)]
pub struct AuthCounters {
    /// Connections that were closed because their login was revoked or had expired.
    pub logins_ended: u64,
    /// Throttled produces.
    pub produces: Delays,
    /// Throttled fetches.
    pub fetches: Delays,
}

/// The requests that a quota has held back.
#[derive(Clone, Copy, Default)]
pub struct Delays {
    /// Their number.
    pub requests: u64,
    /// The sum of their delays.
    pub time: Duration,
}

impl Delays {
    pub(crate) fn count(&mut self, delay: Duration) {
        (self.requests, self.time) = (self.requests + 1, self.time.saturating_add(delay));
    }
}

/// The answers to clients: a row for each operation in the table's order, and a last one for unknown operations.
#[derive(Clone)]
pub struct RequestStats(Box<[OperationStats]>);

/// The answers to one operation.
#[derive(Clone)]
pub struct OperationStats {
    /// The time from admission to answer.
    pub latency: Latencies,
    errors: [u64; LAST_CODE as usize + 1],
}

impl Default for RequestStats {
    fn default() -> Self {
        let none = OperationStats { latency: Latencies::default(), errors: [0; _] };
        Self(vec![none; Operation::ALL.len() + 1].into())
    }
}

impl RequestStats {
    /// Counts one answer, with an error for each partition that it refuses.
    pub fn count(&mut self, operation: u16, result: Result<&Reply, &ServerError>, took: Duration) {
        let known = Operation::ALL.iter().position(|known| *known as u16 == operation);
        let row = &mut self.0[known.unwrap_or(Operation::ALL.len())];
        row.latency.record(took);
        match result {
            Err(error) => row.count_error(error),
            Ok(reply) => reply.for_each_refusal(|_, error| row.count_error(error)),
        }
    }

    /// Adds another shard's counts.
    pub fn add(&mut self, other: &Self) {
        for (row, more) in self.0.iter_mut().zip(&other.0) {
            row.latency.add(&more.latency);
            row.errors.iter_mut().zip(&more.errors).for_each(|(count, more)| *count += more);
        }
    }

    pub(crate) fn answered(&self) -> u64 {
        self.0.iter().map(|row| row.latency.count()).sum()
    }

    pub(crate) fn errors(&self) -> u64 {
        self.0.iter().flat_map(|row| &row.errors).sum()
    }

    /// Each operation's counts. `None` stands for unknown operations.
    pub fn rows(&self) -> impl Iterator<Item = (Option<Operation>, &OperationStats)> {
        Operation::ALL.iter().copied().map(Some).chain([None]).zip(&self.0)
    }
}

impl OperationStats {
    /// The codes that have occurred.
    pub fn errors(&self) -> impl Iterator<Item = (ErrorCode, u64)> {
        (0..).map(ErrorCode::from).zip(self.errors).filter(|(_, count)| *count > 0)
    }

    fn count_error(&mut self, error: &ServerError) {
        self.errors[usize::from(u16::from(error.code).min(LAST_CODE))] += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use corelog_protocol::{Plane, ShardId};

    use super::*;

    #[test]
    fn the_refusals_of_every_operation_on_partitions_are_counted() {
        for &operation in Operation::ALL.iter().filter(|operation| operation.plane() == Plane::Partition) {
            let refused = BTreeMap::from([(ShardId(0), Err(ServerError::new(ErrorCode::NotLeader, "")))]);
            let reply = Reply::gather(operation, &[ShardId(0); 2], refused).unwrap();
            let mut requests = RequestStats::default();
            requests.count(operation as u16, Ok(&reply), Duration::ZERO);
            assert_eq!((requests.answered(), requests.errors()), (1, 2), "{operation:?}");
        }
    }

    #[test]
    fn every_known_code_has_its_own_counter() {
        assert!((LAST_CODE..=u16::MAX).all(|code| ErrorCode::from(code) == ErrorCode::Other(code)));
    }
}

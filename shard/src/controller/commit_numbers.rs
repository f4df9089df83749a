//! Numbering the commits of Kafka's clients.
//!
//! A number is above every earlier one of its consumer group and partitions. While a client keeps committing the same
//! partitions it rises by exactly one, which lets a partition answer a commit of an unchanged offset without logging
//! it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use corelog_protocol::messages::PrepareCommit;
use corelog_protocol::{ConsensusGroupId, Term};

/// A commit's number has the term above this many bits. That lasts four million terms, each of a decade at 10,000
/// commits a second.
const COMMIT_BITS: u32 = 42;
/// Bounds the memory. Starting afresh costs each partition one logged commit.
const MOST_PARTITIONS: usize = 1 << 19;

pub(super) struct CommitNumbers {
    /// The last number, by a hash of the consumer group and the partition. A collision only makes numbers skip.
    last: BTreeMap<u64, u64>,
    /// No number that `last` lacks is higher.
    floor: u64,
}

impl CommitNumbers {
    pub fn new(term: Term) -> Self {
        Self { last: BTreeMap::new(), floor: u64::from(term.0) << COMMIT_BITS }
    }

    pub fn next(&mut self, commit: &PrepareCommit) -> u64 {
        if self.last.len() >= MOST_PARTITIONS {
            self.floor = std::mem::take(&mut self.last).into_values().fold(self.floor, u64::max);
        }
        let mut of_group = DefaultHasher::new();
        commit.name.hash(&mut of_group);
        let key = |partition: &ConsensusGroupId| {
            let mut hasher = of_group.clone();
            partition.hash(&mut hasher);
            hasher.finish()
        };
        let keys: Vec<_> = commit.partitions.iter().map(key).collect();
        let number = 1 + keys.iter().filter_map(|key| self.last.get(key).copied()).fold(self.floor, u64::max);
        self.last.extend(keys.into_iter().map(|key| (key, number)));
        number
    }
}

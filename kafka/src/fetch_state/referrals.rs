//! The consumer's referrals to followers. A leader cannot tell that a follower which keeps up fails to serve, or that the
//! consumer cannot reach it. But such a consumer keeps coming back with the same offset.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::{ConsensusGroupId, Offset};

use crate::broker::Reservation;

/// How often a consumer is referred at one offset.
const TRIES: u8 = 3;
/// How long the leader then serves it. librdkafka complains of a replica that changes sooner.
const HOLD_TIME: Duration = Duration::from_secs(60);
/// About what one partition takes in the map.
const ENTRY_BYTES: usize = 64;

pub(crate) struct Referrals {
    partitions: BTreeMap<ConsensusGroupId, Referral>,
    memory: Box<dyn Reservation>,
}

enum Referral {
    Tried { offset: Offset, times: u8 },
    HeldUntil(Duration),
}

impl Referrals {
    pub fn new(memory: Box<dyn Reservation>) -> Self {
        Self { partitions: BTreeMap::new(), memory }
    }

    /// Whether the leader is to serve the partition itself for now.
    pub fn is_held(&self, group: ConsensusGroupId, now: Duration) -> bool {
        matches!(self.partitions.get(&group), Some(Referral::HeldUntil(until)) if now < *until)
    }

    /// Counts a referral. False if the consumer is not to be told of it, since it has led nowhere or cannot be counted.
    pub fn admit(&mut self, group: ConsensusGroupId, offset: Offset, now: Duration) -> bool {
        let times = match self.partitions.get(&group) {
            Some(Referral::Tried { offset: last, times }) if *last == offset => *times,
            None if !self.memory.resize((self.partitions.len() + 1) * ENTRY_BYTES) => return false,
            _ => 0,
        };
        let tried = (times < TRIES).then_some(Referral::Tried { offset, times: times + 1 });
        self.partitions.insert(group, tried.unwrap_or(Referral::HeldUntil(now + HOLD_TIME)));
        times < TRIES
    }
}

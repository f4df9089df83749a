//! Letting an idempotent producer go on in a partition that does not know it: its topic was created again, or it has
//! been silent for long.
//!
//! Kafka takes any sequence from such a producer, so a batch can overtake an earlier one that was refused. Here a batch
//! is taken only if it is its producer's oldest open one. A client retries from its oldest batch on, so that is true of a
//! batch whose sequence goes back.

use std::collections::BTreeMap;

use corelog_protocol::batch::ProducerStamp;
use corelog_protocol::{ConsensusGroupId, ProducerId};

/// At this many, all entries are dropped. That costs their producers one more retry.
const ENTRIES: usize = 1024;
/// Sequences wrap after 31 bits. One lies behind another if it is less than half of that away.
const SEQUENCE_MASK: u32 = i32::MAX as u32;

/// What one connection knows of the batches that may be sent again. It is empty while none is refused.
#[derive(Default)]
pub(crate) struct Resumption {
    /// The latest batch of each producer and partition, from a refusal until a success. `None` stands for partitions
    /// that were not found.
    latest: BTreeMap<(ProducerId, Option<ConsensusGroupId>), ProducerStamp>,
    /// Whether a refusal may be missing from `latest`.
    has_forgotten: bool,
    /// The idempotent batches that have no outcome yet.
    in_flight: usize,
}

impl Resumption {
    /// Notes a batch that goes to its leader, and tells whether it is the oldest open one. Only if the node `is_alone`
    /// can that be known at a first try: otherwise an earlier batch may be on its way to a former leader.
    pub fn send(&mut self, group: ConsensusGroupId, stamp: ProducerStamp, is_alone: impl FnOnce() -> bool) -> bool {
        self.in_flight += 1;
        let Some(latest) = self.latest.get_mut(&(stamp.id, Some(group))) else {
            let may_follow_another =
                self.in_flight > 1 || self.has_forgotten || self.latest.contains_key(&(stamp.id, None));
            return !may_follow_another && is_alone();
        };
        let latest = std::mem::replace(latest, stamp);
        latest.epoch == stamp.epoch && latest.sequence.wrapping_sub(stamp.sequence) & SEQUENCE_MASK <= SEQUENCE_MASK / 2
    }

    /// Notes the outcome of a batch that was sent. Call it in the order of the batches.
    pub fn land(&mut self, group: ConsensusGroupId, stamp: ProducerStamp, is_stored: bool) {
        self.in_flight -= 1;
        if is_stored {
            self.latest.remove(&(stamp.id, Some(group)));
        } else if !self.latest.contains_key(&(stamp.id, Some(group))) {
            self.insert(Some(group), stamp);
        }
    }

    /// Notes a batch that is refused without being sent, because its partition is not found.
    pub fn miss(&mut self, stamp: ProducerStamp) {
        self.insert(None, stamp);
    }

    /// For a batch that will come again, and whose producer is not known.
    pub fn forget(&mut self) {
        self.latest.clear();
        self.has_forgotten = true;
    }

    fn insert(&mut self, group: Option<ConsensusGroupId>, stamp: ProducerStamp) {
        if self.latest.len() >= ENTRIES {
            self.forget();
        }
        self.latest.insert((stamp.id, group), stamp);
    }
}

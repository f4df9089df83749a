//! The last results of each producer, by which a retried batch is recognised.

use std::collections::BTreeMap;

use corelog_protocol::batch::{BatchHeader, ProducerStamp, sequence_after};
use corelog_protocol::limits::PRODUCER_WINDOW;
use corelog_protocol::{ErrorCode, Offset, ProducerId, ServerError, Timestamp};
use serde::{Deserialize, Serialize};

const HOUR_MS: i64 = 60 * 60 * 1000;
/// A producer is forgotten after this many silent hours. Hours are counted one by one as they pass in the log, so a
/// clock that leaps a year ahead costs a single one.
const SILENT_HOURS: u32 = 24;
/// Bounds a partition's memory. Beyond it, the producers silent for longest are forgotten early.
const MAX_PRODUCERS: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers {
    by_id: BTreeMap<ProducerId, Producer>,
    hour: u32,
    hour_began: Timestamp,
    /// The times that leaders gave the remembered batches, by offset. Only a topic with append times has any.
    #[serde(skip)]
    pub append_times: BTreeMap<Offset, Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producer {
    epoch: u16,
    last_hour: u32,
    /// Newest last. A slot of no records is unused.
    recent: [Stored; PRODUCER_WINDOW],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Stored {
    sequence: u32,
    records: u32,
    offset: Offset,
}

impl Producers {
    pub fn get(&self, id: ProducerId) -> Option<&Producer> {
        self.by_id.get(&id)
    }

    pub fn record(&mut self, stamp: ProducerStamp, batch: &BatchHeader, logged_at: Timestamp) {
        self.pass_time(logged_at);
        let producer = self.by_id.entry(stamp.id).or_default();
        if !self.append_times.is_empty() {
            let displaced = if stamp.epoch == producer.epoch { &producer.recent[..1] } else { &producer.recent };
            forget_times(&mut self.append_times, displaced);
        }
        self.append_times.extend(batch.has_append_time.then_some((batch.base_offset, batch.max_timestamp)));
        producer.record(stamp, batch.records, batch.base_offset);
        producer.last_hour = self.hour;
        if self.by_id.len() > MAX_PRODUCERS {
            self.forget_oldest();
        }
    }

    fn pass_time(&mut self, now: Timestamp) {
        if now.0.saturating_sub(self.hour_began.0) >= HOUR_MS {
            self.hour = self.hour.wrapping_add(1);
            self.hour_began = now;
            let hour = self.hour;
            self.forget(|producer| hour.wrapping_sub(producer.last_hour) > SILENT_HOURS);
        } else if self.hour_began.0.saturating_sub(now.0) >= SILENT_HOURS as i64 * HOUR_MS {
            // The hour began on a clock that was far ahead, and would never end.
            self.hour_began = now;
        }
    }

    fn forget_oldest(&mut self) {
        let mut offsets: Vec<_> = self.by_id.values().map(Producer::last_offset).collect();
        let (_, &mut cutoff, _) = offsets.select_nth_unstable(MAX_PRODUCERS / 8);
        self.forget(|producer| producer.last_offset() < cutoff);
    }

    fn forget(&mut self, is_due: impl Fn(&Producer) -> bool) {
        for (_, producer) in self.by_id.extract_if(.., |_, producer| is_due(producer)) {
            forget_times(&mut self.append_times, &producer.recent);
        }
    }
}

fn forget_times(times: &mut BTreeMap<Offset, Timestamp>, batches: &[Stored]) {
    batches.iter().filter(|batch| batch.records > 0).for_each(|batch| _ = times.remove(&batch.offset));
}

impl Producer {
    /// Whether the partition remembers any batch of it.
    pub fn is_known(&self) -> bool {
        self.last().records > 0
    }

    pub fn last_offset(&self) -> Offset {
        self.last().offset
    }

    /// The first offset of the batch if it is a duplicate, and `None` if it is the next one.
    pub fn check(&self, stamp: ProducerStamp, records: u32) -> Result<Option<Offset>, ServerError> {
        if stamp.epoch < self.epoch {
            let fault = format!("producer {} has moved on from epoch {} to {}", stamp.id, stamp.epoch, self.epoch);
            return Err(ServerError::new(ErrorCode::ProducerFenced, format!("{fault}; send under the latest epoch")));
        }
        let mut expected = 0;
        if stamp.epoch == self.epoch {
            let same = |stored: &&Stored| stored.sequence == stamp.sequence && stored.records == records;
            if let Some(stored) = self.recent.iter().rfind(same) {
                return Ok(Some(stored.offset));
            }
            expected = sequence_after(self.last().sequence, self.last().records);
        }
        if stamp.sequence != expected {
            let code = if self.is_known() { ErrorCode::OutOfOrderSequence } else { ErrorCode::UnknownProducer };
            let fault = format!("producer {} sent sequence {}, but {expected} is next", stamp.id, stamp.sequence);
            return Err(ServerError::new(code, format!("{fault}; send batches in order")));
        }
        Ok(None)
    }

    pub fn record(&mut self, stamp: ProducerStamp, records: u32, offset: Offset) {
        if stamp.epoch != self.epoch {
            *self = Self { epoch: stamp.epoch, ..Self::default() };
        }
        self.recent.rotate_left(1);
        self.recent[PRODUCER_WINDOW - 1] = Stored { sequence: stamp.sequence, records, offset };
    }

    fn last(&self) -> &Stored {
        &self.recent[PRODUCER_WINDOW - 1]
    }
}

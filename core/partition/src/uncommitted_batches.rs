//! Assigning offsets and detecting duplicates on a leader, whose log runs ahead of the committed state.

use std::collections::BTreeMap;

use corelog_protocol::batch::{BatchHeader, ProducerStamp};
use corelog_protocol::{ErrorCode, Offset, ProducerId, ServerError};

use crate::Partition;
use crate::producers::Producer;

/// The batches that a leader has logged in its term and not yet applied. Drop it when the term ends.
///
/// A leader serves only after it has applied an entry of its own term, so no older batch can be missing here.
#[derive(Debug, Default)]
pub struct UncommittedBatches {
    end: Offset,
    producers: BTreeMap<ProducerId, Producer>,
}

/// What to do with a batch that passes the sequence check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Log it at this offset.
    Next(Offset),
    /// It is in the log at this offset. Say so once that is committed.
    Duplicate(Offset),
}

impl UncommittedBatches {
    /// Checks a batch against the log with its uncommitted tail.
    pub fn check(&self, committed: &Partition, batch: &BatchHeader) -> Result<Admission, ServerError> {
        let check = |stamp: ProducerStamp| {
            let producer = self.producer(committed, stamp.id);
            if batch.is_marked_oldest() && !producer.is_known() {
                return Ok(None);
            }
            producer.check(stamp, batch.records).map_err(|error| explain_gap(error, &producer, committed))
        };
        let first = batch.producer.map_or(Ok(None), check)?;
        Ok(first.map_or(Admission::Next(self.end.max(committed.end())), Admission::Duplicate))
    }

    /// Checks a batch that is to be stored only at `offset`. That keeps it in order, so its sequence need only tell it
    /// from the producer's other batches.
    pub fn check_at(
        &self,
        committed: &Partition,
        batch: &BatchHeader,
        offset: Offset,
    ) -> Result<Admission, ServerError> {
        let stored = match batch.producer.map(|stamp| self.producer(committed, stamp.id).check(stamp, batch.records)) {
            Some(Err(error)) if error.code == ErrorCode::ProducerFenced => return Err(error),
            checked => checked.and_then(|checked| checked.ok()?),
        };
        match self.end.max(committed.end()) {
            _ if stored == Some(offset) => Ok(Admission::Duplicate(offset)),
            end if end == offset => Ok(Admission::Next(offset)),
            end => {
                let text =
                    format!("the partition ends at offset {end}, not {offset}; read what is new, and decide again");
                Err(ServerError::new(ErrorCode::OffsetMismatch, text))
            }
        }
    }

    /// Counts a batch as logged, at the offset that [`UncommittedBatches::check`] has just given it.
    pub fn record(&mut self, committed: &Partition, batch: &BatchHeader) {
        let offset = self.end.max(committed.end());
        if let Some(stamp) = batch.producer {
            let mut producer = self.producer(committed, stamp.id);
            producer.record(stamp, batch.records, offset);
            self.producers.insert(stamp.id, producer);
        }
        self.end = Offset(offset.0 + u64::from(batch.records));
    }

    /// Gives no later batch an offset below `floor`, and returns the next offset. Log the same for the replicas.
    pub fn raise(&mut self, committed: &Partition, floor: Offset) -> Offset {
        self.end = self.end.max(committed.end()).max(floor);
        self.end
    }

    fn producer(&self, committed: &Partition, id: ProducerId) -> Producer {
        self.producers.get(&id).or_else(|| committed.producers.get(id)).copied().unwrap_or_default()
    }

    /// Forgets the producers whose every batch `committed` holds.
    pub fn settle(&mut self, committed: &Partition) {
        self.producers.retain(|_, producer| producer.last_offset() >= committed.end());
    }
}

/// A producer whose last batches lay in a gap is ahead of what the partition knows. It must start a new sequence:
/// taking its next batch on trust could let that overtake one that was refused.
fn explain_gap(error: ServerError, producer: &Producer, committed: &Partition) -> ServerError {
    match (error.code, committed.gaps.at_or_after(producer.last_offset())) {
        (ErrorCode::OutOfOrderSequence | ErrorCode::UnknownProducer, Some(gap)) => {
            let cause = format!("earlier batches may be lost with offsets {} to before {}", gap.start, gap.end);
            ServerError::new(error.code, format!("{error}. If they were in order, {cause}; start a new sequence"))
        }
        _ => error,
    }
}

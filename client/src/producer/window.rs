//! One partition's batches from sealing to outcome: their sequences, their order, and their retries.
//!
//! After any failure nothing more is sent until every try has ended. Then all open batches go again, oldest first,
//! under the stamps that they had. A batch that fails for good may leave a gap in the sequence. Only the leader knows
//! whether it does, so the next batch is simply sent: if it is refused as out of order, the epoch is raised.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use corelog_protocol::batch::{ProducerStamp, seal, sequence_after};
use corelog_protocol::messages::Placement;
use corelog_protocol::{ErrorCode, ProducerId};

use super::Ack;
use super::buffer::PendingBatch;
use crate::calls::Backoff;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// Batches that have their outcome.
pub(super) type Settled = Vec<(PendingBatch, Result<Ack>)>;

#[derive(Clone, Copy, PartialEq)]
enum SendState {
    Due,
    /// `first` if no earlier batch was open when it was sent.
    Flying {
        first: bool,
    },
}

struct Sealed {
    pending: PendingBatch,
    bytes: Bytes,
    /// Counts the partition's batches.
    place: u64,
    state: SendState,
    /// Whether a try may have been written. Such a batch never gets another stamp, or it could be stored twice.
    unknown: bool,
}

pub(super) struct Window {
    pub name: TopicPartition,
    pub placement: Arc<Placement>,
    next: ProducerStamp,
    next_place: u64,
    open: VecDeque<Sealed>,
    /// The batches that have left the buffer, and are yet to be admitted.
    reserved: usize,
    /// Whether a batch waits in the buffer for room here.
    pub is_awaited: bool,
    /// After a failure, when to send again.
    resume_at: Option<Duration>,
    /// Whether the leader expects another sequence than that of the oldest open batch.
    broken: bool,
    /// Whether any batch may have been written under the present epoch.
    epoch_used: bool,
    backoff: Backoff,
    obstacle: Option<Error>,
}

impl Window {
    pub fn new(name: TopicPartition, placement: Arc<Placement>, id: ProducerId) -> Self {
        Self {
            name,
            placement,
            next: ProducerStamp { id, epoch: 0, sequence: 0 },
            next_place: 0,
            open: VecDeque::new(),
            reserved: 0,
            is_awaited: false,
            resume_at: None,
            broken: false,
            epoch_used: false,
            backoff: Backoff::default(),
            obstacle: None,
        }
    }

    /// How many more batches fit. Answered ones behind the oldest open one count, for they push its result out of
    /// the leader's memory.
    pub fn room(&self, size: usize) -> usize {
        let admitted = self.open.front().map_or(0, |oldest| (self.next_place - oldest.place) as usize);
        size.saturating_sub(admitted + self.reserved)
    }

    /// Keeps room for a batch while it is encoded.
    pub fn reserve(&mut self) {
        self.reserved += 1;
    }

    /// The partition's number, once, if the batch that waits for room now has it.
    pub fn take_unblocked(&mut self, size: usize) -> Option<u32> {
        (self.room(size) > 0 && mem::take(&mut self.is_awaited)).then_some(self.name.partition)
    }

    /// Takes a batch that room was reserved for.
    pub fn admit(&mut self, pending: PendingBatch, batch: BytesMut) {
        self.reserved -= 1;
        let bytes = self.stamp(batch, pending.records);
        self.open.push_back(Sealed { pending, bytes, place: self.next_place, state: SendState::Due, unknown: false });
        self.next_place += 1;
    }

    /// When it has something to do that no answer will prompt.
    pub fn wake_at(&self) -> Option<Duration> {
        let expiry = self.open.iter().find(|batch| batch.state == SendState::Due)?.pending.deadline;
        Some(self.resume_at.filter(|_| !self.is_flying()).map_or(expiry, |resume| resume.min(expiry)))
    }

    /// Hands `send` the batches that are to go out now, in order.
    pub fn launch(&mut self, now: Duration, settled: &mut Settled, mut send: impl FnMut(&PendingBatch, Bytes)) {
        self.expire(now, settled);
        if self.resume_at.is_some_and(|resume| now < resume || self.is_flying()) {
            return;
        }
        self.resume_at = None;
        if mem::take(&mut self.broken) {
            self.raise_epoch(settled);
        }
        for (index, batch) in self.open.iter_mut().enumerate().filter(|(_, batch)| batch.state == SendState::Due) {
            batch.state = SendState::Flying { first: index == 0 };
            send(&batch.pending, batch.bytes.clone());
        }
    }

    /// Takes the answer to a try of the batch with this number.
    pub fn land(&mut self, number: u64, answer: Result<u64>, now: Duration, settled: &mut Settled) {
        let index = self.open.iter().position(|batch| batch.pending.number == number).expect("a flying batch is open");
        self.epoch_used |= answer.as_ref().err().is_none_or(Error::outcome_unknown);
        let error = match answer {
            Ok(offset) => {
                (self.backoff, self.obstacle) = (Backoff::default(), None);
                let ack = Ack { partition: self.name.partition, offset };
                return settled.extend(self.open.remove(index).map(|batch| (batch.pending, Ok(ack))));
            }
            Err(error) => error,
        };
        let batch = &mut self.open[index];
        let first = mem::replace(&mut batch.state, SendState::Due) == SendState::Flying { first: true };
        batch.unknown |= error.outcome_unknown();
        self.resume_at.get_or_insert_with(|| now + self.backoff.pause_after(&error));
        if matches!(error.code(), Some(ErrorCode::OutOfOrderSequence | ErrorCode::UnknownProducer)) {
            self.broken |= first;
        } else if !error.is_retriable() {
            settled.extend(self.open.remove(index).map(|batch| fail(&self.name, batch, error)));
        } else if error.kind() != ErrorKind::TimedOut || self.obstacle.is_none() {
            self.obstacle = Some(error);
        }
    }

    fn is_flying(&self) -> bool {
        self.open.iter().any(|batch| batch.state != SendState::Due)
    }

    fn stamp(&mut self, mut batch: BytesMut, records: u32) -> Bytes {
        seal(&mut batch, Some(self.next));
        self.next.sequence = sequence_after(self.next.sequence, records);
        batch.freeze()
    }

    fn expire(&mut self, now: Duration, settled: &mut Settled) {
        let expired = |batch: &Sealed| batch.state == SendState::Due && batch.pending.deadline <= now;
        while let Some(batch) = self.open.iter().position(expired).and_then(|index| self.open.remove(index)) {
            let error = self.obstacle.clone().unwrap_or_else(|| {
                Error::new(ErrorKind::TimedOut, "earlier batches took all its time; send less, or allow more time")
            });
            settled.push(fail(&self.name, batch, error.timed_out()));
        }
    }

    fn raise_epoch(&mut self, settled: &mut Settled) {
        let exhausted = self.epoch_used && self.next.epoch == i16::MAX as u16;
        if !exhausted {
            // An unused epoch starts over. Otherwise a long run of refusals, as from a full disk, would use them all up.
            let epoch = self.next.epoch + u16::from(mem::take(&mut self.epoch_used));
            self.next = ProducerStamp { epoch, sequence: 0, ..self.next };
        }
        for mut batch in mem::take(&mut self.open) {
            if exhausted || batch.unknown {
                let message = if exhausted {
                    "too many batches have failed here; make a new producer"
                } else {
                    "the sequence broke while this batch was in doubt; send it again if a duplicate is acceptable"
                };
                settled.push(fail(&self.name, batch, Error::coded(ErrorCode::OutOfOrderSequence, message)));
            } else {
                batch.bytes = self.stamp(batch.bytes.into(), batch.pending.records);
                self.open.push_back(batch);
            }
        }
    }
}

fn fail(partition: &TopicPartition, batch: Sealed, error: Error) -> (PendingBatch, Result<Ack>) {
    (batch.pending, Err(error.context(partition).with_unknown(batch.unknown)))
}

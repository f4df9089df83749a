//! The records that a producer has accepted, collected into batches by partition.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use corelog_protocol::batch::{BATCH_HEADER_BYTES, BatchBuilder};
use corelog_protocol::{ErrorCode, Timestamp, partition_for_key};

use super::delivery::Outcome;
use super::ready_queues::ReadyQueues;
use super::{Ack, Delivery, ProducerOptions, Record};
use crate::calls::Layout;
use crate::engine::{Handle, Waiter};
use crate::{Error, Result};

/// Records without a key stay with one partition for this fraction of what is buffered. So they take turns one by one
/// when there is little to send, and fill whole batches under load.
const RUN_DIVISOR: usize = 16;
/// A batch takes records for this fraction of the timeout, and has the deadline of its newest. So each record gets the
/// whole timeout, and little more.
const OPEN_DIVISOR: u32 = 60;

/// What is kept of a batch until it has an outcome.
#[derive(Debug)]
pub(super) struct PendingBatch {
    /// Rises with each batch of the producer.
    pub number: u64,
    pub deadline: Duration,
    /// What it counts for in the buffer.
    pub bytes: usize,
    pub records: u32,
}

pub(super) enum Contents {
    /// Still to be compressed.
    Records(BatchBuilder),
    /// Encoded by its sender.
    Finished(BytesMut),
}

/// A batch that takes no more records.
pub(super) struct Unsent {
    pub pending: PendingBatch,
    pub contents: Contents,
}

/// A batch that takes records. With many partitions each record finds it out of the processor's cache, so it is all
/// that a record touches, and fills one pair of cache lines.
#[repr(align(128))]
struct OpenBatch {
    builder: BatchBuilder,
    /// When its first and its newest record were sent.
    first: Timestamp,
    newest: Timestamp,
    outcome: Outcome,
    number: u64,
    /// That of its first record.
    deadline: Duration,
}

/// The batches of a partition that are older than its open one.
#[derive(Default)]
struct Queue {
    batches: VecDeque<Unsent>,
    /// The size of the last that was open. Allocating that much at once spares the next from being copied as it grows.
    last_size: usize,
}

pub(super) struct Buffer {
    pub layout: Arc<Layout>,
    /// The partitions that have got a batch since the task last looked.
    pub fresh: Vec<u32>,
    pub ready: ReadyQueues,
    /// Why no more records are accepted.
    pub closed: Option<Error>,
    /// Whether every handle is gone.
    pub abandoned: bool,
    /// The first failure since the last flush, and how many records have failed.
    failure: Option<(Error, u64)>,
    pub sender: Waiter,
    pub last_number: u64,
    unanswered: BTreeMap<u64, Outcome>,
    next_outcome: Outcome,
    /// Both by partition.
    open: Vec<Option<OpenBatch>>,
    queues: Vec<Queue>,
    options: ProducerOptions,
    /// How long a batch takes records, in milliseconds.
    open_ms: u64,
    bytes: usize,
    records: u64,
    /// The partition for records without a key, and the bytes that it is still to get.
    turn: u32,
    run: usize,
}

impl Buffer {
    pub fn new(layout: Arc<Layout>, options: ProducerOptions, engine: &Handle) -> Self {
        Self {
            open: layout.partitions.iter().map(|_| None).collect(),
            queues: layout.partitions.iter().map(|_| Queue::default()).collect(),
            layout,
            fresh: Vec::new(),
            ready: ReadyQueues::default(),
            closed: None,
            abandoned: false,
            failure: None,
            sender: Waiter::default(),
            last_number: 0,
            unanswered: BTreeMap::new(),
            next_outcome: Outcome::default(),
            options,
            open_ms: (engine.timeout / OPEN_DIVISOR).as_millis() as u64,
            bytes: 0,
            records: 0,
            turn: engine.random() as u32,
            run: 0,
        }
    }

    pub fn partitions(&self) -> u32 {
        self.queues.len() as u32
    }

    /// The last record may overshoot the limit, so a large one is never starved by small ones.
    pub fn has_room(&self) -> bool {
        self.bytes < self.options.buffer_bytes || self.closed.is_some()
    }

    pub fn is_answered_through(&self, number: u64) -> bool {
        self.unanswered.first_key_value().is_none_or(|(oldest, _)| *oldest > number)
    }

    /// `size` is the record's [`Record::size_bound`].
    pub fn push(&mut self, record: &Record, size: usize, now: Timestamp, engine: &Handle) -> Result<Delivery> {
        let partition = match (record.partition, &record.key) {
            (Some(partition), _) => partition,
            (None, Some(key)) => partition_for_key(key, self.partitions()),
            (None, None) => self.spread(size),
        };
        self.check(partition)?;
        // The record has read the wall clock anyway. If that leaps, all that happens is that a new batch begins.
        let fits = |open: &OpenBatch| {
            open.builder.size() + size <= self.options.batch_bytes && now.0.abs_diff(open.first.0) <= self.open_ms
        };
        if !self.open[partition as usize].as_ref().is_some_and(fits) {
            self.open_batch(partition, size, now, engine);
        }
        let OpenBatch { builder, newest, outcome, .. } = self.open[partition as usize].as_mut().expect("it is open");
        let (delivery, before) = (Delivery::new(outcome.clone(), builder.records()), builder.size());
        builder.reserve_in(size, |capacity| engine.buffers.take(capacity));
        record.append_to(builder, now);
        *newest = now.max(*newest);
        self.bytes += builder.size() - before;
        self.records += 1;
        Ok(delivery)
    }

    pub fn push_batch(&mut self, to: Option<u32>, batch: BytesMut, records: u32, engine: &Handle) -> Result<Delivery> {
        let partition = to.unwrap_or_else(|| self.next_turn());
        self.check(partition)?;
        self.close_batch(partition);
        let (number, outcome) = self.begin(partition);
        let pending = PendingBatch { number, deadline: engine.deadline(), bytes: batch.len(), records };
        self.bytes += pending.bytes;
        self.records += u64::from(records);
        self.queues[partition as usize].batches.push_back(Unsent { pending, contents: Contents::Finished(batch) });
        self.sender.wake();
        Ok(Delivery::new(outcome, 0))
    }

    /// A partition's oldest unsent batch. One that could still grow is given only if `even_open`.
    pub fn take(&mut self, partition: u32, even_open: bool) -> Option<Unsent> {
        let closed = self.queues[partition as usize].batches.pop_front();
        closed.or_else(|| even_open.then(|| self.take_open(partition)).flatten())
    }

    /// False also for a partition that is gone.
    pub fn has_unsent(&self, partition: u32) -> bool {
        let queue = self.queues.get(partition as usize);
        queue.is_some_and(|queue| !queue.batches.is_empty() || self.open[partition as usize].is_some())
    }

    pub fn settle(&mut self, pending: PendingBatch, result: Result<Ack>) {
        self.bytes -= pending.bytes;
        self.records -= u64::from(pending.records);
        if let Err(error) = &result {
            self.note_failure(error, pending.records.into());
        }
        if let Some(outcome) = self.unanswered.remove(&pending.number) {
            outcome.set(result);
        }
    }

    /// What has failed since the last call.
    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |(first, records)| Err(first.for_records(records)))
    }

    /// Follows a change of partitions. Batches for one that is gone fail, even if its number is in use again.
    pub fn relayout(&mut self, layout: Arc<Layout>) {
        let old = mem::replace(&mut self.layout, layout);
        for (partition, placement) in (0..).zip(&old.partitions) {
            if self.layout.partitions.get(partition as usize).is_none_or(|new| new.group != placement.group) {
                let message = format!("{} has been removed; send the records again", old.partition(partition));
                self.fail_unsent(partition, &Error::coded(ErrorCode::PartitionNotFound, message));
            }
        }
        self.open.resize_with(self.layout.partitions.len(), || None);
        self.queues.resize_with(self.layout.partitions.len(), Queue::default);
    }

    /// Fails what is unsent, and all that is sent from now on.
    pub fn close(&mut self, error: Error) {
        for partition in 0..self.partitions() {
            self.fail_unsent(partition, &error);
        }
        self.closed.get_or_insert(error);
    }

    /// Ends the batches that were under way when the sender stopped.
    pub fn fail_unanswered(&mut self, error: &Error) {
        for outcome in mem::take(&mut self.unanswered).into_values() {
            outcome.set(Err(error.clone()));
        }
        let records = mem::take(&mut self.records);
        if records > 0 {
            self.note_failure(error, records);
        }
    }

    fn note_failure(&mut self, error: &Error, records: u64) {
        // A flush must not call the records "not written" while any of them may be.
        let (first, before) = self.failure.take().unwrap_or_else(|| (error.clone(), 0));
        let unknown = first.outcome_unknown() || error.outcome_unknown();
        self.failure = Some((first.with_unknown(unknown), before + records));
    }

    fn fail_unsent(&mut self, partition: u32, error: &Error) {
        while let Some(batch) = self.take(partition, true) {
            self.settle(batch.pending, Err(error.clone()));
        }
    }

    fn check(&self, partition: u32) -> Result<()> {
        match &self.closed {
            Some(error) => Err(error.clone()),
            None if partition >= self.partitions() => Err(self.layout.no_such_partition(partition)),
            None => Ok(()),
        }
    }

    /// Begins an open batch, with room for a record of `size`.
    fn open_batch(&mut self, partition: u32, size: usize, now: Timestamp, engine: &Handle) {
        // The answer that a batch must wait for will wake the task anyway.
        if self.close_batch(partition)
            || !self.ready.must_wait(engine.leader(&self.layout.partitions[partition as usize]))
        {
            self.sender.wake();
        }
        let expected = self.queues[partition as usize].last_size.min(self.options.batch_bytes);
        let builder = BatchBuilder::new_in(engine.buffers.take(expected.max(BATCH_HEADER_BYTES + size)));
        self.bytes += builder.size();
        let ((number, outcome), deadline) = (self.begin(partition), engine.deadline());
        self.open[partition as usize] = Some(OpenBatch { builder, first: now, newest: now, outcome, number, deadline });
    }

    /// Queues the partition's open batch, and tells whether there was one.
    fn close_batch(&mut self, partition: u32) -> bool {
        self.take_open(partition).map(|batch| self.queues[partition as usize].batches.push_back(batch)).is_some()
    }

    fn take_open(&mut self, partition: u32) -> Option<Unsent> {
        let OpenBatch { builder, first, newest, number, deadline, .. } = self.open[partition as usize].take()?;
        self.queues[partition as usize].last_size = builder.size();
        let deadline = deadline + Duration::from_millis(newest.0.abs_diff(first.0));
        let pending = PendingBatch { number, deadline, bytes: builder.size(), records: builder.records() };
        Some(Unsent { pending, contents: Contents::Records(builder) })
    }

    /// The number and the outcome of a new batch.
    fn begin(&mut self, partition: u32) -> (u64, Outcome) {
        let outcome = self.next_outcome.take_next();
        self.last_number += 1;
        self.unanswered.insert(self.last_number, outcome.clone());
        self.fresh.push(partition);
        (self.last_number, outcome)
    }

    fn spread(&mut self, size: usize) -> u32 {
        if self.run < size || self.bytes == 0 || self.turn >= self.partitions() {
            self.next_turn();
            self.run = (self.bytes / RUN_DIVISOR).min(self.options.batch_bytes.saturating_sub(BATCH_HEADER_BYTES));
        }
        self.run = self.run.saturating_sub(size);
        self.turn
    }

    fn next_turn(&mut self) -> u32 {
        self.turn = self.turn.wrapping_add(1) % self.partitions();
        self.turn
    }
}

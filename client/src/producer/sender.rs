//! A producer's task: takes batches from the buffer, seals them, and sends those of one shard together.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use corelog_protocol::messages::{Part, Produce};
use corelog_protocol::{ConsensusGroupId, ErrorCode, ProducerId, limits};
use rustc_hash::FxHashMap;

use super::Shared;
use super::buffer::Buffer;
use super::encoder::Encoder;
use super::options::REQUEST_BYTES;
use super::window::{Settled, Window};
use crate::Error;
use crate::calls::TopicWatch;
use crate::engine::{Attempt, Route, Timer, TrafficClass, lock};

/// The most partitions that leave a ready queue at once. A batch costs client and node as much as dozens of small
/// records, so the others had better go on growing.
const TURN_PARTITIONS: usize = 128;

struct InFlight {
    route: Route,
    attempt: Attempt<Produce>,
    /// The partition and the number of each batch.
    batches: Vec<(ConsensusGroupId, u64)>,
}

/// A request being put together.
struct PendingRequest {
    produce: Produce,
    batches: Vec<(ConsensusGroupId, u64)>,
    bytes: usize,
    deadline: Duration,
}

pub(super) struct Sender {
    shared: Arc<Shared>,
    id: ProducerId,
    watch: Option<TopicWatch>,
    encoder: Encoder,
    windows: FxHashMap<ConsensusGroupId, Window>,
    /// The windows that may have something to send.
    stirred: Vec<ConsensusGroupId>,
    flights: Vec<InFlight>,
    settled: Settled,
    /// The partitions whose windows have got room for a batch that waits.
    unblocked: Vec<u32>,
    timer: Timer,
}

impl Sender {
    pub fn new(shared: Arc<Shared>, id: ProducerId, watch: TopicWatch) -> Self {
        Self {
            timer: shared.client.engine.timer(),
            encoder: Encoder::new(shared.compressors.clone()),
            shared,
            id,
            watch: Some(watch),
            windows: FxHashMap::default(),
            stirred: Vec::new(),
            flights: Vec::new(),
            settled: Vec::new(),
            unblocked: Vec::new(),
        }
    }

    pub async fn run(mut self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.shared.client.engine.now();
        self.land(cx, 0, now);
        self.follow_topic(cx);
        self.settle();
        self.take_batches(cx);
        let Ok(encoded) = self.encoder.poll(cx) else { return Poll::Ready(()) };
        for (group, pending, batch) in encoded {
            self.windows.get_mut(&group).expect("windows are kept").admit(pending, batch);
            self.stirred.push(group);
        }
        let polled = self.flights.len();
        self.launch(now);
        // A try that fails at once, or a batch that expires, makes room that nothing else would tell of.
        let has_landed = self.land(cx, polled, now);
        let mut buffer = lock(&self.shared.buffer);
        buffer.ready.count_requests(self.flights.iter().map(|flight| flight.route));
        let has_turns = !self.encoder.is_busy() && buffer.ready.due().next().is_some();
        let is_done = buffer.abandoned && buffer.is_answered_through(u64::MAX);
        drop(buffer);
        if has_turns || has_landed || !self.settled.is_empty() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.timer.wake_at(cx, self.stirred.iter().filter_map(|group| self.windows[group].wake_at()).min());
        if is_done { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Polls the flights from `first` on, and tells whether any has ended.
    fn land(&mut self, cx: &mut Context<'_>, first: usize, now: Duration) -> bool {
        let before = self.flights.len();
        for mut flight in self.flights.split_off(first) {
            let Poll::Ready(outcomes) = flight.attempt.poll_outcomes(cx, flight.batches.len()) else {
                self.flights.push(flight);
                continue;
            };
            for ((group, number), outcome) in flight.batches.into_iter().zip(outcomes) {
                let window = self.windows.get_mut(&group).expect("windows are kept");
                if let Err(error) = &outcome {
                    self.shared.client.engine.redirect(&window.placement, flight.route, error);
                    self.stirred.push(group);
                    if error.code() == Some(ErrorCode::PartitionNotFound) {
                        self.watch.iter_mut().for_each(TopicWatch::hurry);
                    }
                }
                window.land(number, outcome.map(|produced| produced.offset.0), now, &mut self.settled);
                self.unblocked.extend(window.take_unblocked(self.shared.options.in_flight));
            }
        }
        self.flights.len() < before
    }

    fn follow_topic(&mut self, cx: &mut Context<'_>) {
        while let Some(Poll::Ready(change)) = self.watch.as_mut().map(|watch| watch.poll(cx)) {
            match change {
                Ok(layout) => lock(&self.shared.buffer).relayout(layout),
                Err(error) => {
                    self.watch = None;
                    lock(&self.shared.buffer).close(error);
                }
            }
            self.shared.answered.notify_waiters();
        }
    }

    fn settle(&mut self) {
        if !self.settled.is_empty() {
            let mut buffer = lock(&self.shared.buffer);
            self.settled.drain(..).for_each(|(pending, result)| buffer.settle(pending, result));
            drop(buffer);
            self.shared.answered.notify_waiters();
        }
    }

    /// Hands the encoder the batches that cannot grow, and for each shard that has room the first of those that can.
    fn take_batches(&mut self, cx: &Context<'_>) {
        let shared = self.shared.clone();
        let buffer = &mut *lock(&shared.buffer);
        buffer.sender.register(cx);
        buffer.ready.count_requests(self.flights.iter().map(|flight| flight.route));
        let mut partitions = mem::take(&mut self.unblocked);
        partitions.append(&mut buffer.fresh);
        for partition in partitions.drain(..) {
            self.take_from(buffer, partition, false);
        }
        self.unblocked = partitions;
        if self.encoder.is_busy() {
            return;
        }
        for route in Vec::from_iter(buffer.ready.due()) {
            let mut bytes = 0;
            for _ in 0..TURN_PARTITIONS {
                let Some(partition) = (bytes < REQUEST_BYTES).then(|| buffer.ready.pop(route)).flatten() else { break };
                bytes += self.take_from(buffer, partition, true);
            }
        }
    }

    /// Takes what fits the partition's window, and returns its bytes. What is left waits for the window or the shard.
    fn take_from(&mut self, buffer: &mut Buffer, partition: u32, even_open: bool) -> usize {
        if !buffer.has_unsent(partition) {
            return 0;
        }
        let placement = &buffer.layout.partitions[partition as usize];
        let (group, size) = (placement.group, self.shared.options.in_flight);
        let new = || Window::new(buffer.layout.partition(partition), placement.clone(), self.id);
        let (window, mut bytes) = (self.windows.entry(group).or_insert_with(new), 0);
        while window.room(size) > 0
            && let Some(batch) = buffer.take(partition, even_open)
        {
            window.reserve();
            bytes += batch.pending.bytes;
            self.encoder.push(group, batch);
        }
        if buffer.has_unsent(partition) {
            window.is_awaited = window.room(size) == 0;
            if !window.is_awaited {
                buffer.ready.push(partition, || self.shared.client.engine.leader(&window.placement));
            }
        }
        bytes
    }

    fn launch(&mut self, now: Duration) {
        let engine = &self.shared.client.engine;
        let mut loads: BTreeMap<Route, Vec<PendingRequest>> = BTreeMap::new();
        self.stirred.sort_unstable();
        self.stirred.dedup();
        self.stirred.retain(|&group| {
            let window = self.windows.get_mut(&group).expect("windows are kept");
            let loads = loads.entry(engine.leader(&window.placement)).or_default();
            window.launch(now, &mut self.settled, |pending, batch| {
                let load = load_with_room(loads, self.shared.options.request_bytes);
                load.bytes += batch.len();
                load.deadline = load.deadline.min(pending.deadline);
                load.batches.push((group, pending.number));
                load.produce.partitions.push(Part { group, ask: batch.into() });
            });
            self.unblocked.extend(window.take_unblocked(self.shared.options.in_flight));
            window.wake_at().is_some()
        });
        for (route, loads) in loads {
            for PendingRequest { produce, batches, deadline, .. } in loads {
                let attempt = engine.send_to_shard(route, TrafficClass::Produce, produce, deadline);
                self.flights.push(InFlight { route, attempt, batches });
            }
        }
    }
}

fn load_with_room(loads: &mut Vec<PendingRequest>, request_bytes: usize) -> &mut PendingRequest {
    const { assert!(REQUEST_BYTES + limits::BATCH_BYTES + limits::REQUEST_CONTROL_BYTES < limits::FRAME_BYTES) };
    let full =
        |load: &PendingRequest| load.bytes >= request_bytes || load.batches.len() == limits::PARTITIONS_PER_REQUEST;
    if loads.last().is_none_or(full) {
        let produce = Produce { partitions: Vec::new() };
        loads.push(PendingRequest { produce, batches: Vec::new(), bytes: 0, deadline: Duration::MAX });
    }
    loads.last_mut().expect("there is one by now")
}

/// If the runtime drops the task, nobody must be left waiting for it.
impl Drop for Sender {
    fn drop(&mut self) {
        self.settle();
        let mut buffer = lock(&self.shared.buffer);
        buffer.close(Error::closed());
        buffer.fail_unanswered(&Error::closed().with_unknown(true));
        drop(buffer);
        self.shared.answered.notify_waiters();
    }
}

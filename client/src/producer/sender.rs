//! A producer's task: takes batches from the buffer, seals them, and sends those of one shard together.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use corelog_protocol::messages::{Part, Produce};
use corelog_protocol::{ConsensusGroupId, ErrorCode, ProducerId, limits};

use super::Shared;
use super::buffer::{Contents, Unsent};
use super::options::REQUEST_BYTES;
use super::window::{Settled, Window};
use crate::Error;
use crate::calls::TopicWatch;
use crate::engine::{Attempt, Route, Timer, TrafficClass, lock};

/// While a shard has this many requests, batches for it that can still grow are left to grow.
const REQUESTS_PER_SHARD: usize = 5;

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
    windows: BTreeMap<ConsensusGroupId, Window>,
    /// The windows that may have something to send.
    stirred: BTreeSet<ConsensusGroupId>,
    flights: Vec<InFlight>,
    settled: Settled,
    /// Whether a request or a batch has ended, which may let any waiting partition send.
    freed: bool,
    timer: Timer,
}

impl Sender {
    pub fn new(shared: Arc<Shared>, id: ProducerId, watch: TopicWatch) -> Self {
        Self {
            timer: shared.client.engine.timer(),
            shared,
            id,
            watch: Some(watch),
            windows: BTreeMap::new(),
            stirred: BTreeSet::new(),
            flights: Vec::new(),
            settled: Vec::new(),
            freed: false,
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
        for (group, batch) in self.take_batches(cx) {
            self.admit(group, batch);
        }
        let polled = self.flights.len();
        self.launch(now);
        // A try that fails at once, or a batch that expires, makes room that nothing else would tell of.
        self.land(cx, polled, now);
        if self.freed || !self.settled.is_empty() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.timer.wake_at(cx, self.stirred.iter().filter_map(|group| self.windows[group].wake_at()).min());
        let buffer = lock(&self.shared.buffer);
        if buffer.abandoned && buffer.is_answered_through(u64::MAX) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Polls the flights from `first` on.
    fn land(&mut self, cx: &mut Context<'_>, first: usize, now: Duration) {
        for mut flight in self.flights.split_off(first) {
            let Poll::Ready(outcomes) = flight.attempt.poll_outcomes(cx, flight.batches.len()) else {
                self.flights.push(flight);
                continue;
            };
            self.freed = true;
            for ((group, number), outcome) in flight.batches.into_iter().zip(outcomes) {
                let window = self.windows.get_mut(&group).expect("windows are kept");
                if let Err(error) = &outcome {
                    self.shared.client.engine.redirect(&window.placement, flight.route, error);
                    self.stirred.insert(group);
                    if error.code() == Some(ErrorCode::PartitionNotFound) {
                        self.watch.iter_mut().for_each(TopicWatch::hurry);
                    }
                }
                window.land(number, outcome.map(|produced| produced.offset.0), now, &mut self.settled);
            }
        }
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
            self.freed = true;
            let mut buffer = lock(&self.shared.buffer);
            self.settled.drain(..).for_each(|(pending, result)| buffer.settle(pending, result));
            drop(buffer);
            self.shared.answered.notify_waiters();
        }
    }

    fn take_batches(&mut self, cx: &Context<'_>) -> Vec<(ConsensusGroupId, Unsent)> {
        let mut requests: BTreeMap<Route, usize> = BTreeMap::new();
        self.flights.iter().for_each(|flight| *requests.entry(flight.route).or_default() += 1);
        let mut buffer = lock(&self.shared.buffer);
        buffer.sender.register(cx);
        let layout = buffer.layout.clone();
        let mut taken = Vec::new();
        let mut partitions = mem::take(&mut buffer.fresh);
        if mem::take(&mut self.freed) {
            partitions = buffer.waiting.iter().copied().collect();
        }
        partitions.sort_unstable();
        partitions.dedup();
        for partition in partitions {
            let placement = &layout.partitions[partition as usize];
            let new = || Window::new(layout.partition(partition), placement.clone(), self.id);
            let room = self.windows.entry(placement.group).or_insert_with(new).room(self.shared.options.in_flight);
            if room > 0 {
                let route = self.shared.client.engine.leader(placement);
                let idle = requests.get(&route).is_none_or(|requests| *requests < REQUESTS_PER_SHARD);
                taken.extend((0..room).map_while(|_| buffer.take(partition, idle)).map(|it| (placement.group, it)));
            }
        }
        taken
    }

    /// Compresses and checksums, which is why no lock is held.
    fn admit(&mut self, group: ConsensusGroupId, unsent: Unsent) {
        let batch = match unsent.contents {
            Contents::Open { batch, .. } => batch.finish(self.shared.options.compression),
            Contents::Finished(batch) => batch,
        };
        self.windows.get_mut(&group).expect("windows are kept").admit(unsent.pending, batch);
        self.stirred.insert(group);
    }

    fn launch(&mut self, now: Duration) {
        let engine = &self.shared.client.engine;
        let mut loads: BTreeMap<Route, Vec<PendingRequest>> = BTreeMap::new();
        for group in mem::take(&mut self.stirred) {
            let window = self.windows.get_mut(&group).expect("windows are kept");
            let loads = loads.entry(engine.leader(&window.placement)).or_default();
            window.launch(now, &mut self.settled, |pending, batch| {
                let load = load_with_room(loads, self.shared.options.request_bytes);
                load.bytes += batch.len();
                load.deadline = load.deadline.min(pending.deadline);
                load.batches.push((group, pending.number));
                load.produce.partitions.push(Part { group, ask: batch.into() });
            });
            if window.wake_at().is_some() {
                self.stirred.insert(group);
            }
        }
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

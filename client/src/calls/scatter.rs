//! Calls of the partition plane: each partition is retried by itself, and those of one shard share a request.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use corelog_protocol::messages::{Part, PartitionCall, Placement};

use super::Retry;
use crate::engine::{Attempt, Route, Timer, TrafficClass};
use crate::{Client, Error, Result};

/// After this long a try is given up for one at another replica.
const TRY_TIMEOUT: Duration = Duration::from_secs(10);

struct Job<C: PartitionCall, T> {
    tag: T,
    placement: Arc<Placement>,
    ask: C::Ask,
    retry: Retry,
    due: Duration,
}

struct InFlight<C: PartitionCall, T> {
    route: Route,
    attempt: Attempt<C>,
    jobs: Vec<Job<C, T>>,
}

/// Questions to partitions, each under a tag `T` that comes back with its outcome.
pub(crate) struct Scatter<C: PartitionCall, T> {
    client: Client,
    /// The request, without partitions.
    template: C,
    waiting: Vec<Job<C, T>>,
    flights: Vec<InFlight<C, T>>,
    timer: Timer,
}

impl<C: PartitionCall<Ask: Clone>, T> Scatter<C, T> {
    pub fn new(client: &Client, template: C) -> Self {
        let timer = client.engine.timer();
        Self { client: client.clone(), template, waiting: Vec::new(), flights: Vec::new(), timer }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.flights.is_empty()
    }

    /// Adds a question. It goes out at the next poll.
    pub fn push(&mut self, tag: T, placement: Arc<Placement>, ask: C::Ask, deadline: Duration) {
        let retry = Retry::new(C::OPERATION, deadline);
        self.waiting.push(Job { tag, placement, ask, retry, due: Duration::ZERO });
    }

    /// The questions that have ended since the last poll. The task is woken when there may be more.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Vec<(T, Result<C::Outcome>)> {
        let mut ended = Vec::new();
        if self.is_empty() {
            return ended;
        }
        let now = self.client.engine.now();
        self.launch(now);
        for mut flight in std::mem::take(&mut self.flights) {
            let Poll::Ready(outcomes) = flight.attempt.poll_outcomes(cx, flight.jobs.len()) else {
                self.flights.push(flight);
                continue;
            };
            for (mut job, outcome) in flight.jobs.into_iter().zip(outcomes) {
                let Err(error) = outcome else {
                    ended.push((job.tag, outcome));
                    continue;
                };
                self.client.engine.redirect(&job.placement, flight.route, &error);
                match job.retry.after(error, now) {
                    Ok(due) => self.waiting.push(Job { due, ..job }),
                    Err(error) => ended.push((job.tag, Err(error))),
                }
            }
        }
        self.timer.wake_at(cx, self.waiting.iter().map(|job| job.due).min());
        ended
    }

    fn launch(&mut self, now: Duration) {
        let engine = &self.client.engine;
        let mut by_route: BTreeMap<Route, Vec<_>> = BTreeMap::new();
        for job in self.waiting.extract_if(.., |job| job.due <= now) {
            by_route.entry(engine.leader(&job.placement)).or_default().push(job);
        }
        for (route, mut rest) in by_route {
            while !rest.is_empty() {
                let jobs = rest.split_off(rest.len().saturating_sub(C::OPERATION.partition_limit()));
                let mut call = self.template.clone();
                call.parts_mut()
                    .extend(jobs.iter().map(|job| Part { group: job.placement.group, ask: job.ask.clone() }));
                let deadline = jobs.iter().map(|job| job.retry.deadline).fold(now + TRY_TIMEOUT, Duration::min);
                let class = if C::OPERATION.writes_records() { TrafficClass::Produce } else { TrafficClass::Control };
                let attempt = engine.send_to_shard(route, class, call, deadline);
                self.flights.push(InFlight { route, attempt, jobs });
            }
        }
    }
}

impl Client {
    /// Asks each partition its question. The outcomes come in the same order.
    pub(crate) async fn ask_each<C: PartitionCall<Ask: Clone>>(
        &self,
        template: C,
        placements: &[Arc<Placement>],
        ask: impl Fn(usize) -> C::Ask,
        deadline: Duration,
    ) -> Vec<Result<C::Outcome>> {
        let mut scatter = Scatter::new(self, template);
        for (index, placement) in placements.iter().enumerate() {
            scatter.push(index, placement.clone(), ask(index), deadline);
        }
        let mut outcomes = Vec::with_capacity(placements.len());
        poll_fn(|cx| {
            outcomes.extend(scatter.poll(cx));
            if scatter.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        outcomes.sort_unstable_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Like [`Client::ask_each`], for a caller that needs every answer.
    pub(crate) async fn ask_all<C: PartitionCall<Ask: Clone>>(
        &self,
        template: C,
        placements: &[Arc<Placement>],
        ask: impl Fn(usize) -> C::Ask,
        deadline: Duration,
    ) -> Result<Vec<C::Outcome>> {
        self.ask_each(template, placements, ask, deadline).await.into_iter().collect()
    }
}

/// The outcome of a write to several partitions. It counts as not written only if none of them may have taken it.
pub(crate) fn all_written<T>(outcomes: Vec<Result<T>>) -> Result<()> {
    let touched = outcomes.iter().any(|outcome| outcome.as_ref().err().is_none_or(Error::outcome_unknown));
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map_err(|error| error.with_unknown(touched))
}

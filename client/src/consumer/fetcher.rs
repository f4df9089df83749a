//! Keeps the prefetch filled.
//!
//! Each shard normally has one fetch, which names all the partitions that it leads. A partition that turns up while
//! that fetch is parked gets a small one beside it. When either returns, the next takes over from both.
//!
//! Each name costs the node a look-up. So while many partitions have a backlog, a fetch names only as many as can fill
//! it, in turn, and asks about the others now and then.
//!
//! A client with a rack is referred to followers in it. Any failure there takes it back to the leader for a while.

use std::collections::BTreeMap;
use std::mem;
use std::task::{Context, Poll};
use std::time::Duration;

use corelog_protocol::messages::{Fetch, FetchFrom, Fetched, FindOffsets, OffsetSpec, Part};
use corelog_protocol::{ConsumerGroupId, ErrorCode, Offset, limits};

use super::ResetPolicy;
use super::inbox::{Inbox, REST};
use super::partition_state::{FencingToken, Fetching, PartitionState, Phase};
use crate::calls::Scatter;
use crate::engine::{Attempt, Route, Timer, TrafficClass};
use crate::position::to_millis;
use crate::{Client, Error, ErrorKind, Result};

const MAX_WAIT: Duration = Duration::from_secs(1);
const TRY_TIMEOUT: Duration = Duration::from_secs(10);
/// A node stops reading a socket whose parked fetches ask for too much, and replaced ones stay parked for a while.
const FETCH_BYTES: usize = 2 << 20;
/// One that leaves partitions out does not park. It is larger, because choosing them takes a walk over all.
const PARTIAL_FETCH_BYTES: usize = 6 << 20;
const SIDE_FETCH_BYTES: usize = 128 << 10;
/// A fetch is shared out over at least and at most this many partitions, if it names that many. Batches that were
/// written together lie together on the disk, so old records come faster as a little of each of many partitions.
const FEWEST_SHARES: usize = 4;
const MOST_SHARES: usize = 32;
/// A fetch leaves partitions out only if it would name more than this, and names at least as many that are behind.
const FEW_PARTITIONS: usize = 64;
/// For each partition of the consumer, how long one without a backlog may be left out of fetches. Asking about all of
/// them then takes a small part of the node's time, however many there are.
const QUIET_TIME: Duration = Duration::from_micros(20);
/// Before asking again about a partition that is revoking or has damage ahead. A sync ends it early.
const SHORT_PAUSE: Duration = Duration::from_millis(200);
/// How long a partition is read at its leader after a follower has failed to serve it.
const LEADER_TIME: Duration = Duration::from_secs(10);

struct InFlight {
    id: u64,
    route: Route,
    attempt: Attempt<Fetch>,
    tokens: Vec<FencingToken>,
    /// Whether it leaves partitions out. It then names some that are behind, so it does not park.
    is_partial: bool,
}

pub(super) struct Fetcher {
    client: Client,
    consumer_group: Option<ConsumerGroupId>,
    reset: ResetPolicy,
    /// Half of the prefetch is for what has arrived, and half for what is asked for.
    half: usize,
    class: TrafficClass,
    flights: Vec<InFlight>,
    last_flight: u64,
    /// How many partitions got records in the last answer from each shard.
    served: BTreeMap<Route, usize>,
    lookups: Scatter<FindOffsets, FencingToken>,
    timer: Timer,
}

impl Fetcher {
    pub fn new(client: &Client, consumer_group: Option<ConsumerGroupId>, reset: ResetPolicy, prefetch: usize) -> Self {
        Self {
            client: client.clone(),
            consumer_group,
            reset,
            half: prefetch / 2,
            class: client.engine.open_fetch_lane(),
            flights: Vec::new(),
            last_flight: 0,
            served: BTreeMap::new(),
            lookups: Scatter::new(client, FindOffsets { partitions: Vec::new() }),
            timer: client.engine.timer(),
        }
    }

    /// Takes answers and sends fetches. For anything else that an answer calls for, it wakes the inbox's task.
    pub fn fetch(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) {
        inbox.fetcher.register(cx);
        self.land(inbox, cx, 0, now);
        if inbox.closing.is_none() {
            let first_new = self.last_flight + 1;
            self.launch(inbox, now);
            if self.land(inbox, cx, first_new, now) {
                cx.waker().wake_by_ref();
            }
        }
    }

    /// Looks offsets up, and has the task woken when a partition has rested.
    pub fn locate(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) {
        for state in inbox.live().filter(|state| state.retry_at <= now) {
            if let Phase::Unlocated(spec) = state.phase {
                state.phase = Phase::Locating(spec);
                self.lookups.push(state.token(), state.placement.clone(), spec, now + self.client.engine.timeout);
            }
        }
        for (token, found) in self.lookups.poll(cx) {
            let Some(state) = inbox.current(token) else { continue };
            match found.map(|found| found.offset.0) {
                Ok(to) if state.placed => {
                    if matches!(state.phase, Phase::Locating(OffsetSpec::Start)) {
                        (state.gaps.start, state.gaps.has_skipped) = (state.gaps.start.max(to), true);
                    }
                    inbox.reset(token, to);
                }
                Ok(start) => state.start_at(start, self.consumer_group.is_some()),
                Err(error) => {
                    state.rewind();
                    let token = state.token();
                    give_up_or_rest(inbox, token, error, now);
                }
            }
            inbox.application.wake();
        }
        self.timer.wake_at(cx, inbox.partitions.values().map(|state| state.retry_at).filter(|at| *at > now).min());
    }

    fn launch(&mut self, inbox: &mut Inbox, now: Duration) {
        let flying: BTreeMap<u64, Route> = self.flights.iter().map(|flight| (flight.id, flight.route)).collect();
        let mut by_route: BTreeMap<Route, Vec<&mut PartitionState>> = BTreeMap::new();
        let mut buffered: usize = 0;
        for state in inbox.partitions.values_mut() {
            buffered += state.bytes;
            if state.wants_records() && state.retry_at <= now {
                let Fetching { flight, follower, answered_by, .. } = state.fetching;
                let route = flight.map(|id| flying[&id]).or(follower).or(answered_by);
                let route = route.unwrap_or_else(|| self.client.engine.leader(&state.placement));
                by_route.entry(route).or_default().push(state);
            }
        }
        inbox.excess = buffered.checked_sub(self.half + 1);
        if inbox.excess.is_some() {
            return;
        }
        let share = (self.half / by_route.len().max(1)).max(1);
        for (route, states) in by_route {
            if !self.flights.iter().any(|flight| flight.route == route && flight.is_partial) {
                self.launch_at(route, states, share, now);
            }
        }
    }

    fn launch_at(&mut self, route: Route, mut states: Vec<&mut PartitionState>, mut bytes: usize, now: Duration) {
        let free = |state: &&mut PartitionState| state.fetching.flight.is_none();
        let returned = states.iter().any(|state| free(state) && state.fetching.answered_by.is_some());
        if states.iter().all(free) || returned && states.len() <= limits::PARTITIONS_PER_REQUEST {
            if self.flights.extract_if(.., |flight| flight.route == route).count() > 0 {
                states.iter_mut().for_each(|state| state.fetching.flight = None);
            }
        } else {
            states.retain(free);
            bytes = if returned { bytes } else { bytes.min(SIDE_FETCH_BYTES) };
        }
        // Twice as many as last time, so that the number finds its level from either side.
        let most = self.served.get(&route).map_or(0, |served| 2 * served).max(FEW_PARTITIONS);
        let is_partial = narrow(&mut states, most, now);
        bytes = bytes.min(if is_partial { PARTIAL_FETCH_BYTES } else { FETCH_BYTES });
        states.sort_by_key(|state| state.fetching.served);
        for states in states.chunks_mut(limits::PARTITIONS_PER_REQUEST) {
            self.last_flight += 1;
            states.iter_mut().for_each(|state| state.fetching.flight = Some(self.last_flight));
            let part = |state: &&mut PartitionState| Part {
                group: state.placement.group,
                ask: FetchFrom {
                    offset: Offset(state.fetched),
                    epoch: state.epoch,
                    at_leader: now < state.fetching.at_leader_until,
                    ..FetchFrom::default()
                },
            };
            let fetch = Fetch {
                consumer_group: self.consumer_group,
                max_wait_ms: to_millis(MAX_WAIT),
                max_bytes: bytes as u32,
                max_partition_bytes: partition_bytes(states, bytes) as u32,
                partitions: states.iter().map(part).collect(),
                rack: self.client.engine.rack.clone(),
                takes_sparse: true,
            };
            let attempt = self.client.engine.send_to_shard(route, self.class, fetch, now + MAX_WAIT + TRY_TIMEOUT);
            let tokens = states.iter().map(|state| state.token()).collect();
            self.flights.push(InFlight { id: self.last_flight, route, attempt, tokens, is_partial });
        }
    }

    /// Polls the flights from id `first` on, and tells whether any has ended.
    fn land(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, first: u64, now: Duration) -> bool {
        let before = self.flights.len();
        for mut flight in mem::take(&mut self.flights) {
            let polled = (flight.id >= first).then(|| flight.attempt.poll_outcomes(cx, flight.tokens.len()));
            let Some(Poll::Ready(outcomes)) = polled else {
                self.flights.push(flight);
                continue;
            };
            let has_records = |outcome: &&Result<Fetched>| outcome.as_ref().is_ok_and(|it| !it.batches.is_empty());
            self.served.insert(flight.route, outcomes.iter().filter(has_records).count());
            let quiet_until = now + QUIET_TIME * inbox.partitions.len() as u32;
            for (token, outcome) in flight.tokens.into_iter().zip(outcomes) {
                let Some(state) = inbox.current(token) else { continue };
                state.fetching.flight = None;
                let lost_until = outcome.as_ref().ok().and_then(|fetched| fetched.lost_until);
                let start = state.gaps.start;
                let accepted = outcome.and_then(|fetched| accept(state, fetched, flight.id));
                state.fetching.answered_by = accepted.is_ok().then_some(flight.route);
                state.fetching.quiet_until = quiet_until;
                let has_moved = state.gaps.start != start;
                if let Err(error) = accepted {
                    if !self.change_replica(state, flight.route, &error, now) {
                        self.handle_error(inbox, token, error.with_unknown(false), now);
                        inbox.task.wake();
                    }
                } else if let Some(until) = lost_until {
                    self.handle_gap(inbox, token, until.0, now);
                    inbox.task.wake();
                }
                if has_moved {
                    inbox.application.wake();
                }
                inbox.line_up(token.group);
            }
        }
        self.flights.len() < before
    }

    /// Draws the lesson from a failure at `tried`. True if that was a referral or a follower's, and is thus dealt with.
    fn change_replica(&self, state: &mut PartitionState, tried: Route, error: &Error, now: Duration) -> bool {
        let fetching = &mut state.fetching;
        // These are the consumer group's verdicts, which the leader would only repeat.
        let is_verdict = matches!(error.code(), Some(ErrorCode::Revoking | ErrorCode::Fenced));
        if fetching.follower.take_if(|_| !is_verdict).is_some() {
            fetching.at_leader_until = now + LEADER_TIME;
            return true;
        }
        if let (Some(ErrorCode::NearerReplica), Some(hint)) = (error.code(), error.leader()) {
            fetching.follower = Some(self.client.engine.routes(|routes| routes.follow(hint)));
            return true;
        }
        self.client.engine.redirect(&state.placement, tried, error);
        false
    }

    /// The records from the fetched offset up to `to` are lost.
    fn handle_gap(&self, inbox: &mut Inbox, token: FencingToken, to: u64, now: Duration) {
        let Some(state) = inbox.current(token) else { return };
        let from = state.fetched;
        if state.handed < from || to <= from {
            // The records before the gap go to the application first.
            state.retry_at = now + SHORT_PAUSE;
        } else if self.reset == ResetPolicy::Fail {
            let message = format!("the records from offset {from} are lost; seek to offset {to} to go on");
            give_up_or_rest(inbox, token, Error::coded(ErrorCode::Damaged, message), now);
        } else {
            state.wants_earliest = false;
            inbox.reset(token, to);
        }
    }

    fn handle_error(&self, inbox: &mut Inbox, token: FencingToken, error: Error, now: Duration) {
        let Some(state) = inbox.current(token) else { return };
        match (error.code(), self.reset) {
            (Some(ErrorCode::Revoking), _) => state.retry_at = now + SHORT_PAUSE,
            // An application that seeks past the damage on hearing of it would miss the good records before it.
            (Some(ErrorCode::Damaged), _) if state.handed < state.fetched.min(state.end) => {
                state.retry_at = now + SHORT_PAUSE;
            }
            (Some(ErrorCode::OffsetExpired | ErrorCode::OffsetAhead), policy) if policy != ResetPolicy::Fail => {
                state.rewind();
                let spec = if self.reset == ResetPolicy::Latest { OffsetSpec::End } else { OffsetSpec::Start };
                state.phase = Phase::Unlocated(spec);
            }
            _ if error.is_retriable() => {
                state.retry_at = now + state.fetching.backoff.pause_after(&error);
                if now >= *state.fetching.failing_since.get_or_insert(now) + self.client.engine.timeout {
                    state.fetching.failing_since = None;
                    let context = format!("cannot read {}", state.name);
                    inbox.report(error.timed_out().context(context));
                }
            }
            _ => give_up_or_rest(inbox, token, error, now),
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.client.engine.close_lane(self.class);
    }
}

/// Leaves out those of the partitions that are behind and not among the `most` that have waited longest, and those that
/// were just found to have nothing. Tells whether that makes one request that leaves any out.
fn narrow(states: &mut Vec<&mut PartitionState>, most: usize, now: Duration) -> bool {
    let before = states.len();
    if before <= FEW_PARTITIONS {
        return false;
    }
    let turn = |(index, state): (usize, &&mut PartitionState)| {
        state.fetching.is_behind().then_some((state.fetching.served, index))
    };
    let mut turns: Vec<_> = states.iter().enumerate().filter_map(turn).collect();
    let Some(count) = turns.len().min(most).checked_sub(1) else { return false };
    let (last, mut indexes) = (*turns.select_nth_unstable(count).1, 0..);
    states.retain(|state| {
        let (index, fetching) = (indexes.next().expect("they never end"), &state.fetching);
        match fetching.answered_by {
            Some(_) if fetching.behind => (fetching.served, index) <= last,
            Some(_) => now >= fetching.quiet_until,
            None => true,
        }
    });
    // More would be cut into several requests, and one without a backlog would park.
    states.len() < before && states.len() <= limits::PARTITIONS_PER_REQUEST
}

/// The part of a fetch of `bytes` that one partition may take. It has room for several batches like the last.
fn partition_bytes(states: &[&mut PartitionState], bytes: usize) -> usize {
    let behind = || states.iter().filter(|state| state.fetching.behind);
    let batch = behind().map(|state| state.fetching.batch_bytes).max().filter(|batch| *batch > 0).unwrap_or(bytes);
    let shares = behind().count().min(bytes / (4 * batch).max(1)).min(MOST_SHARES);
    bytes.div_ceil(shares.max(states.len().min(FEWEST_SHARES)))
}

fn accept(state: &mut PartitionState, fetched: Fetched, flight: u64) -> Result<()> {
    state.fetching.failing_since = None;
    state.fetching.backoff = Default::default();
    state.gaps.note(&fetched, state.fetched);
    if let Some(largest) = fetched.batches.iter().map(|batch| batch.len()).max() {
        (state.fetching.served, state.fetching.batch_bytes) = (flight, largest);
    }
    fetched.batches.into_iter().try_for_each(|batch| state.accept(batch.into_bytes()))?;
    state.fetching.behind = state.fetched < fetched.end.0;
    Ok(())
}

/// Deals with an error that retrying has not cured: the partition is lost, or else it is reported and tried later.
pub(super) fn give_up_or_rest(inbox: &mut Inbox, token: FencingToken, error: Error, now: Duration) {
    let in_group = inbox.member.is_some();
    let Some(state) = inbox.granted(token) else { return };
    state.retry_at = now + REST;
    let gone = matches!(error.kind(), ErrorKind::Lost | ErrorKind::NotFound);
    // In a group, losing a partition is part of life, and the next sync tells if it is worse than that.
    if !(gone && in_group) {
        let context = format!("cannot read {}", state.name);
        inbox.report(error.clone().context(context));
    }
    if gone {
        inbox.lose(token.group, &error);
    }
}

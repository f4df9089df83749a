//! Fetches: answered from memory, after disk reads, or when records arrive.

mod check;
mod followers;
mod reply;
mod watchers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use corelog_partition::Partition;
use corelog_protocol::messages::{Fetch, FetchFrom, Fetched, Part};
use corelog_protocol::{
    ConsensusGroupId, DeadlineQueue, ErrorCode, Offset, Principal, Request, Revision, ServerError, limits,
};
use corelog_runtime::Io;
use corelog_store::{Entry, Read, ReadId};

use self::check::{Locality, check};
pub(super) use self::followers::FollowerState;
use self::reply::PartialReply;
use self::watchers::Watchers;
use super::reader::{self, Query, Seek};
use super::replicas::Scope;
use super::replies::PendingRead;
use crate::context::{Answers, Call, Origin, ReadOwner, ReadResult, ShareId, WatcherId};

/// A disk read reserves at least this much of a fetch's `max_bytes`, which bounds how many reads one fetch starts.
const MIN_COLD_BYTES: usize = 32 << 10;
/// The store counts its entries' headers too, so a limit that is to be filled exactly is read with this much more.
const HEADER_SLACK: usize = 4 << 10;
/// The partitions that woken fetches may look at in one round.
const WOKEN_PARTITIONS: usize = 32_768;

/// The fetches of one shard that cannot be answered at once.
#[derive(Default)]
pub(crate) struct Fetcher {
    /// The long polls, by id.
    parked: BTreeMap<u64, ParkedFetch>,
    /// The parked fetches that each partition wakes.
    waiting: BTreeSet<(ConsensusGroupId, u64)>,
    pub watchers: Watchers,
    deadlines: DeadlineQueue<u64>,
    /// The parked fetches that are one shard's share of a request.
    shares: BTreeMap<ShareId, u64>,
    woken: VecDeque<u64>,
    /// The fetches that wait for disk reads or a ReadIndex, by id.
    reading: BTreeMap<u64, ReadingFetch>,
    /// The fetch that each disk read is for, and the position in it of the part.
    reads: BTreeMap<ReadId, (u64, usize, Part<FetchFrom>)>,
    /// The bytes reserved by disk reads. From `cold_limit` on, a fetch starts only one read.
    cold_bytes: usize,
    cold_limit: usize,
    next_id: u64,
}

struct ParkedFetch {
    origin: Origin,
    principal: Principal,
    fetch: Fetch,
    deadline: Duration,
    woken: bool,
}

struct ReadingFetch {
    origin: Origin,
    reply: PartialReply,
    missing: usize,
    reserved: usize,
}

impl Fetcher {
    pub fn new(cold_limit: usize) -> Self {
        Self { cold_limit, ..Self::default() }
    }

    pub fn fetch<I: Io>(&mut self, origin: Origin, principal: Principal, fetch: Fetch, scope: &mut Scope<I>) {
        let deadline = scope.ctx.now + Duration::from_millis(fetch.max_wait_ms.into()).min(limits::LONG_POLL);
        self.try_fetch(ParkedFetch { origin, principal, fetch, deadline, woken: false }, scope);
    }

    /// Answers the fetch, starts its disk reads, or parks it.
    fn try_fetch<I: Io>(&mut self, parked: ParkedFetch, scope: &mut Scope<I>) {
        let fetch = &parked.fetch;
        let id = self.next_id;
        self.next_id += 1;
        // A fetch of a single read is answered as soon as that ends, so it holds nothing while it waits.
        let most_reads = if self.cold_bytes < self.cold_limit { usize::MAX } else { 1 };
        let limit = (fetch.max_bytes as usize).clamp(1, limits::FETCH_BYTES);
        let mut reply =
            PartialReply { partitions: Vec::with_capacity(fetch.partitions.len()), bytes: 0, limit, first: None };
        let (mut has_news, mut reserved, mut reads, mut confirmations) = (false, 0, 0, 0);
        let locality = Locality::of(fetch, scope);
        for (position, part) in fetch.partitions.iter().enumerate() {
            tracing::trace!(target: "branch", "a fetch looks at a partition");
            let hosted = match check(fetch, part, locality, scope) {
                Ok(hosted) => hosted,
                Err(error) => {
                    // This error makes a consumer reset its offset, which it may have got from a later leader.
                    if error.code == ErrorCode::OffsetAhead {
                        scope.confirm(part.group, PendingRead::BeyondEnd(id, position, part.ask.offset));
                        confirmations += 1;
                    }
                    reply.partitions.push(Err(error));
                    has_news = true;
                    continue;
                }
            };
            let (state, through) = (&hosted.machine.state, hosted.applied);
            let lost_until = state.gap_at(part.ask.offset).map(|gap| gap.end);
            let fetched = Fetched { lost_until, ..Fetched::empty(state.start(), state.end()) };
            reply.partitions.push(Ok(fetched));
            if lost_until.is_some() {
                has_news = true;
                continue;
            }
            let room = limit.saturating_sub(reply.bytes + reserved);
            if part.ask.offset >= state.end() || room == 0 || reads == most_reads {
                continue;
            }
            has_news = true;
            reply.first.get_or_insert(position);
            let wanted = match part.ask.max_bytes {
                Some(most) => room.min(most as usize) + HEADER_SLACK,
                None => room.min(fetch.max_partition_bytes as usize),
            };
            let query =
                Query { group: part.group, seek: Seek::Offset(part.ask.offset), through, max_bytes: Some(wanted) };
            match reader::read(ReadOwner::Fetch, query, scope) {
                Read::Ready(result) => {
                    let result = result.map_err(|error| scope.unreadable(part.group, error));
                    take(&mut reply, position, part, result, scope);
                }
                Read::Pending(read) => {
                    self.reads.insert(read, (id, position, part.clone()));
                    (reserved, reads) = (reserved + wanted.max(MIN_COLD_BYTES), reads + 1);
                }
            }
        }

        let missing = reads + confirmations;
        if missing > 0 {
            self.cold_bytes += reserved;
            self.reading.insert(id, ReadingFetch { origin: parked.origin, reply, missing, reserved });
        } else if has_news || parked.deadline <= scope.ctx.now {
            reply.answer(parked.origin, &mut scope.ctx.answers);
        } else {
            if locality == Locality::SameRack {
                fetch.partitions.iter().for_each(|part| followers::await_commit(part.group, scope));
            }
            self.park(id, parked);
        }
    }

    pub fn handle_read<I: Io>(&mut self, read: ReadId, result: ReadResult, scope: &mut Scope<I>) {
        let Some((id, position, part)) = self.reads.remove(&read) else { return };
        let (group, offset) = (part.group, part.ask.offset);
        // If the offset was deleted while the read waited, the store has answered from whatever is left.
        let first = result.as_ref().ok().and_then(|entries| entries.first()?.records);
        let missed =
            scope.replicas.groups.get(group).filter(|_| first.is_none_or(|records| records.first_offset > offset.0));
        let result = match missed.map(|hosted| hosted.machine.state.readable(offset)) {
            Some(Err(expired)) if expired.code == ErrorCode::OffsetExpired => Err(expired),
            _ => result.map_err(|error| scope.unreadable(group, error)),
        };
        let reading = self.reading.get_mut(&id).expect("a fetch stays until its last read");
        take(&mut reading.reply, position, &part, result, scope);
        self.finish_part(id, &mut scope.ctx.answers);
    }

    /// Notes that a partition's disk read or confirmation has ended, and answers the fetch if that was the last.
    fn finish_part(&mut self, id: u64, answers: &mut Answers) {
        let reading = self.reading.get_mut(&id).expect("a fetch stays until its last part");
        reading.missing -= 1;
        if reading.missing == 0
            && let Some(ReadingFetch { origin, reply, reserved, .. }) = self.reading.remove(&id)
        {
            self.cold_bytes -= reserved;
            reply.answer(origin, answers);
        }
    }

    /// The leader is confirmed, and has applied all that was committed when the fetch came. The reader may have had the
    /// offset from a follower that applied it sooner.
    pub fn confirm_part(&mut self, id: u64, position: usize, offset: Offset, state: &Partition, answers: &mut Answers) {
        let fetched = Fetched::empty(state.start(), state.end());
        let reading = self.reading.get_mut(&id).expect("a fetch stays until its last part");
        reading.reply.partitions[position] = state.readable(offset).map(|_| fetched);
        self.finish_part(id, answers);
    }

    pub fn fail_part(&mut self, id: u64, position: usize, error: ServerError, answers: &mut Answers) {
        self.reading.get_mut(&id).expect("a fetch stays until its last part").reply.partitions[position] = Err(error);
        self.finish_part(id, answers);
    }

    /// Wakes the fetches that wait on a partition, because it has new records or has lost its leader.
    pub fn wake(&mut self, group: ConsensusGroupId) {
        for (_, id) in self.waiting.range((group, 0)..=(group, u64::MAX)) {
            if self.parked.get_mut(id).is_some_and(|parked| !std::mem::replace(&mut parked.woken, true)) {
                self.woken.push_back(*id);
            }
        }
        while let Some(watcher) = self.watchers.first_of(group) {
            self.watchers.tell(watcher, group);
        }
    }

    /// Has a watcher told when the partition no longer has these offsets, or is no longer served here.
    pub fn watch<I: Io>(
        &mut self,
        watcher: WatcherId,
        group: ConsensusGroupId,
        seen: Range<Offset>,
        scope: &mut Scope<I>,
    ) {
        let is_served = followers::current(group, scope).is_some() || scope.served(group).is_ok();
        let state = scope.replicas.groups.get(group).filter(|_| is_served).map(|hosted| &hosted.machine.state);
        if state.is_some_and(|state| (state.start()..state.end()) == seen) {
            self.watchers.add(watcher, group);
            followers::await_commit(group, scope);
        } else {
            self.watchers.tell(watcher, group);
        }
    }

    /// Looks after those who wait at a replica that does not lead. Call it whenever that is processed.
    pub fn review_follower<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        let is_parked = self.waiting.range((group, 0)..=(group, u64::MAX)).next().is_some();
        if !is_parked && self.watchers.first_of(group).is_none() {
            return;
        }
        match followers::current(group, scope) {
            Some(_) => followers::await_commit(group, scope),
            None => self.wake(group),
        }
    }

    /// The partitions that anybody waits on.
    pub fn awaited(&self) -> BTreeSet<ConsensusGroupId> {
        self.waiting.iter().map(|(group, _)| *group).chain(self.watchers.groups()).collect()
    }

    pub fn deadline(&self) -> Option<Duration> {
        if self.woken.is_empty() { self.deadlines.next() } else { Some(Duration::ZERO) }
    }

    /// Tries the parked fetches again that are woken or due.
    pub fn serve_woken<I: Io>(&mut self, scope: &mut Scope<I>) {
        let mut looked_at = 0;
        while looked_at < WOKEN_PARTITIONS
            && let Some(parked) = self.unpark(scope.ctx.now)
        {
            looked_at += parked.fetch.partitions.len();
            self.try_fetch(ParkedFetch { woken: false, ..parked }, scope);
        }
    }

    /// Ends a parked share's wait, so that it is answered in this round.
    pub fn stop_waiting(&mut self, share: ShareId) {
        if let Some(&id) = self.shares.get(&share) {
            self.parked.get_mut(&id).expect("a share is listed while it waits").deadline = Duration::ZERO;
            self.deadlines.set(id, Duration::ZERO);
        }
    }

    /// Removes the parked fetches that are no longer fully authorized, and returns them to be dispatched again.
    pub fn recall(&mut self, is_allowed: impl Fn(Principal, &Request) -> bool) -> Vec<Call> {
        let is_barred = |ParkedFetch { principal, fetch, .. }: &mut ParkedFetch| {
            let (partitions, rack) = (std::mem::take(&mut fetch.partitions), fetch.rack.take());
            let request = Request::Fetch(Fetch { partitions, rack, ..*fetch });
            let is_barred = !is_allowed(*principal, &request);
            if let Request::Fetch(lent) = request {
                *fetch = lent;
            }
            is_barred
        };
        let barred: Vec<u64> = self.parked.iter_mut().filter_map(|(id, it)| is_barred(it).then_some(*id)).collect();
        self.woken.retain(|id| barred.binary_search(id).is_err());
        let call = |ParkedFetch { origin, principal, fetch, .. }| Call {
            origin,
            principal,
            at: None,
            seen: Revision(0),
            request: fetch.into(),
        };
        barred.into_iter().map(|id| call(self.remove(id))).collect()
    }

    fn park(&mut self, id: u64, parked: ParkedFetch) {
        self.waiting.extend(parked.fetch.partitions.iter().map(|part| (part.group, id)));
        self.deadlines.set(id, parked.deadline);
        self.shares.extend(parked.origin.share().map(|share| (share, id)));
        self.parked.insert(id, parked);
    }

    /// Takes the next fetch that is woken or has waited long enough.
    fn unpark(&mut self, now: Duration) -> Option<ParkedFetch> {
        let id = self.woken.pop_front().or_else(|| self.deadlines.pop_due(now))?;
        Some(self.remove(id))
    }

    fn remove(&mut self, id: u64) -> ParkedFetch {
        let parked = self.parked.remove(&id).expect("woken fetches are taken before those that are due");
        self.deadlines.remove(&id);
        if let Some(share) = parked.origin.share() {
            self.shares.remove(&share);
        }
        for part in &parked.fetch.partitions {
            self.waiting.remove(&(part.group, id));
        }
        parked
    }
}

/// Puts what was read into the reply. Only a leader may tell of records that are deleted, damaged or lost.
fn take<I: Io>(
    reply: &mut PartialReply,
    position: usize,
    part: &Part<FetchFrom>,
    read: Result<Vec<Entry>, ServerError>,
    scope: &mut Scope<I>,
) {
    reply.take(position, part.ask, read);
    let outcome = &mut reply.partitions[position];
    if !outcome.as_ref().is_ok_and(|fetched| fetched.lost_until.is_none())
        && let Err(refusal) = scope.served(part.group)
    {
        *outcome = Err(refusal);
    }
    if let (Ok(fetched), Some(hosted)) = (&mut *outcome, scope.replicas.groups.get(part.group)) {
        fetched.tombstone_horizon = hosted.machine.state.history().map_or(Offset(0), |it| it.tombstone_horizon);
    }
    scope.count_fetched(part.group, outcome);
}

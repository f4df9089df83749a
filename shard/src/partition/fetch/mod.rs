//! Fetches: answered from memory, after disk reads, or when records arrive.

mod reply;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::{Fetch, FetchFrom, Fetched};
use corelog_protocol::{
    ConsensusGroupId, DeadlineQueue, ErrorCode, Offset, Principal, Request, Revision, ServerError, limits,
};
use corelog_runtime::Io;
use corelog_store::{Read, ReadFrom, ReadId};

use self::reply::PartialReply;
use super::replicas::{LedPartition, Scope};
use super::replies::PendingRead;
use crate::context::{Answers, Call, Origin, ReadOwner, ReadResult, ShareId};

/// A disk read reserves at least this much of a fetch's `max_bytes`, which bounds how many reads one fetch starts.
const MIN_COLD_BYTES: usize = 32 << 10;
/// The partitions that woken fetches may look at in one round.
const WOKEN_PARTITIONS: usize = 32_768;

/// The fetches of one shard that cannot be answered at once.
#[derive(Default)]
pub(crate) struct Fetcher {
    /// The long polls, by id.
    parked: BTreeMap<u64, ParkedFetch>,
    /// The parked fetches that each partition wakes.
    watchers: BTreeSet<(ConsensusGroupId, u64)>,
    deadlines: DeadlineQueue<u64>,
    /// The parked fetches that are one shard's share of a request.
    shares: BTreeMap<ShareId, u64>,
    woken: VecDeque<u64>,
    /// The fetches that wait for disk reads or a ReadIndex, by id.
    reading: BTreeMap<u64, ReadingFetch>,
    /// Which partition of which fetch each disk read is for, and from what offset.
    reads: BTreeMap<ReadId, (u64, usize, ConsensusGroupId, Offset)>,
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
        for (position, part) in fetch.partitions.iter().enumerate() {
            let served = scope.replicas.served(part.group, scope.view);
            let served = match served.and_then(|served| check(&served, fetch, part.ask, scope.view).map(|()| served)) {
                Ok(served) => served,
                Err(error) => {
                    // This error makes a consumer reset its offset, which it may have got from a later leader.
                    if error.code == ErrorCode::OffsetAhead {
                        scope.confirm(part.group, PendingRead::BeyondEnd(id, position));
                        confirmations += 1;
                    }
                    reply.partitions.push(Err(error));
                    has_news = true;
                    continue;
                }
            };
            let (state, log, applied) = (&served.hosted.machine.state, served.hosted.log(), served.hosted.applied);
            let lost_until = state.gap_at(part.ask.offset).map(|gap| gap.end);
            let fetched = Fetched { start: state.start(), end: state.end(), batches: Vec::new(), lost_until };
            reply.partitions.push(Ok(fetched));
            if lost_until.is_some() {
                has_news = true;
                continue;
            }
            let room = limit.saturating_sub(reply.bytes + reserved);
            if part.ask.offset == state.end() || room == 0 || reads == most_reads {
                continue;
            }
            has_news = true;
            // Such a fetch only asks to be told when there are records.
            if fetch.max_partition_bytes == 0 {
                continue;
            }
            reply.first.get_or_insert(position);
            let wanted = room.min(fetch.max_partition_bytes as usize);
            match scope.ctx.read(ReadOwner::Fetch, log, ReadFrom::Offset(part.ask.offset.0), applied.0, wanted) {
                Read::Ready(result) => {
                    let result = result.map_err(|error| scope.unreadable(part.group, error));
                    reply.take(position, part.ask.offset, result);
                    scope.count_fetched(part.group, &reply.partitions[position]);
                }
                Read::Pending(read) => {
                    self.reads.insert(read, (id, position, part.group, part.ask.offset));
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
            self.park(id, parked);
        }
    }

    pub fn handle_read<I: Io>(&mut self, read: ReadId, result: ReadResult, scope: &mut Scope<I>) {
        let Some((id, position, group, offset)) = self.reads.remove(&read) else { return };
        // If the offset was deleted while the read waited, the store has answered from whatever is left.
        let first = result.as_ref().ok().and_then(|entries| entries.first()?.records);
        let missed =
            scope.replicas.groups.get(group).filter(|_| first.is_none_or(|records| records.first_offset > offset.0));
        let result = match missed.map(|hosted| hosted.machine.state.readable(offset)) {
            Some(Err(expired)) if expired.code == ErrorCode::OffsetExpired => Err(expired),
            _ => result.map_err(|error| scope.unreadable(group, error)),
        };
        let reading = self.reading.get_mut(&id).expect("a fetch stays until its last read");
        reading.reply.take(position, offset, result);
        scope.count_fetched(group, &self.reading[&id].reply.partitions[position]);
        self.finish_part(id, &mut scope.ctx.answers);
    }

    /// Notes that a partition's disk read or confirmation has ended, and answers the fetch if that was the last.
    pub fn finish_part(&mut self, id: u64, answers: &mut Answers) {
        let reading = self.reading.get_mut(&id).expect("a fetch stays until its last part");
        reading.missing -= 1;
        if reading.missing == 0
            && let Some(ReadingFetch { origin, reply, reserved, .. }) = self.reading.remove(&id)
        {
            self.cold_bytes -= reserved;
            reply.answer(origin, answers);
        }
    }

    pub fn fail_part(&mut self, id: u64, position: usize, error: ServerError, answers: &mut Answers) {
        self.reading.get_mut(&id).expect("a fetch stays until its last part").reply.partitions[position] = Err(error);
        self.finish_part(id, answers);
    }

    /// Wakes the fetches that wait on a partition, because it has new records or has lost its leader.
    pub fn wake(&mut self, group: ConsensusGroupId) {
        for (_, id) in self.watchers.range((group, 0)..=(group, u64::MAX)) {
            if self.parked.get_mut(id).is_some_and(|parked| !std::mem::replace(&mut parked.woken, true)) {
                self.woken.push_back(*id);
            }
        }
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
            let request = Request::Fetch(Fetch { partitions: std::mem::take(&mut fetch.partitions), ..*fetch });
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
        self.watchers.extend(parked.fetch.partitions.iter().map(|part| (part.group, id)));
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
            self.watchers.remove(&(part.group, id));
        }
        parked
    }
}

/// Checks the consumer's grant, and that its offset is readable.
fn check(served: &LedPartition, fetch: &Fetch, from: FetchFrom, view: &View) -> Result<(), ServerError> {
    if let Some(consumer_group) = fetch.consumer_group
        && view.check_grant(consumer_group, served.topic, served.number, from.epoch)?.revoking
    {
        let text = format!("partition {} is being handed to another member; commit and release it", served.number);
        return Err(ServerError::new(ErrorCode::Revoking, text));
    }
    served.hosted.machine.state.readable(from.offset).map(drop)
}

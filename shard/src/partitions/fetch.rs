//! Fetches: answered from memory, after disk reads, or when records arrive.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::{Fetch, FetchFrom, Fetched, Outcomes};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Offset, Principal, Reply, Request, Revision, ServerError, limits};
use corelog_runtime::Io;
use corelog_store::{Entry, From, Read, ReadError, ReadId};

use super::damage::lost_until;
use super::reads::FreshRead;
use super::{Led, Partitions};
use crate::call::{Answers, Call, Origin};
use crate::ports::Ports;

/// A disk read counts as at least this much of a fetch's bytes, which bounds how many one fetch starts.
const MIN_COLD_BYTES: usize = 32 << 10;
/// A batch counts as this much more than its length, which bounds the reply's control body.
const BATCH_OVERHEAD: usize = 8;
/// The partitions that woken fetches may look at in one round.
const WOKEN_PARTITIONS: usize = 32_768;

pub(super) struct Fetches {
    parked: BTreeMap<u64, Parked>,
    watchers: BTreeSet<(ConsensusGroupId, u64)>,
    deadlines: BTreeSet<(Duration, u64)>,
    woken: VecDeque<u64>,
    reading: BTreeMap<u64, Reading>,
    /// Which partition of which fetch each disk read is for, and from what offset.
    reads: BTreeMap<ReadId, (u64, usize, ConsensusGroupId, Offset)>,
    cold_bytes: usize,
    cold_limit: usize,
    next_id: u64,
}

struct Parked {
    origin: Origin,
    principal: Principal,
    fetch: Fetch,
    deadline: Duration,
    woken: bool,
}

struct Reading {
    origin: Origin,
    reply: Filling,
    missing: usize,
    reserved: usize,
}

/// A reply that takes batches until it is full.
struct Filling {
    partitions: Vec<Result<Fetched, ServerError>>,
    bytes: usize,
    limit: usize,
    /// The first partition of the request that has records.
    first: Option<usize>,
}

impl Filling {
    fn take(&mut self, position: usize, offset: Offset, read: Result<Vec<Entry>, ServerError>) {
        let entries = match read {
            Ok(entries) => entries,
            Err(error) => return self.partitions[position] = Err(error),
        };
        let size = |entry: &Entry| entry.payload.len() + BATCH_OVERHEAD;
        // The first partition's first batch comes whatever its size, or a large record could never be read. If it
        // had to wait for the disk, the others make way.
        if self.first == Some(position) && entries.first().is_some_and(|entry| self.bytes + size(entry) > self.limit) {
            self.partitions.iter_mut().flatten().for_each(|fetched| fetched.batches.clear());
            self.bytes = 0;
        }
        let Ok(fetched) = &mut self.partitions[position] else { return };
        // A replica that has passed over lost entries may not know of every gap.
        let begins = entries.first().and_then(|entry| entry.records).map(|records| Offset(records.first_offset));
        fetched.lost_until = entries.first().and_then(lost_until).or(begins.filter(|begins| *begins > offset));
        if fetched.lost_until.is_some() {
            return;
        }
        // The batches stop at a gap, so that the next fetch starts in it and reports it.
        let mut next = None;
        let is_adjacent = |entry: &Entry| {
            let offsets = entry.records.map(|it| (it.first_offset, it.first_offset + u64::from(it.count)));
            offsets.is_some_and(|(first, end)| next.replace(end).is_none_or(|next| next == first))
        };
        for entry in entries.into_iter().take_while(|entry| lost_until(entry).is_none()).take_while(is_adjacent) {
            if self.bytes > 0 && self.bytes + size(&entry) > self.limit {
                break;
            }
            self.bytes += size(&entry);
            fetched.batches.push(entry.payload.into());
        }
    }

    fn answer(self, origin: Origin, answers: &mut Answers) {
        answers.push(origin, Ok(Reply::Fetch(Outcomes { partitions: self.partitions })));
    }
}

impl Fetches {
    pub fn new(cold_limit: usize) -> Self {
        Self {
            parked: BTreeMap::new(),
            watchers: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            woken: VecDeque::new(),
            reading: BTreeMap::new(),
            reads: BTreeMap::new(),
            cold_bytes: 0,
            cold_limit,
            next_id: 0,
        }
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
        if self.woken.is_empty() { self.deadlines.first().map(|(at, _)| *at) } else { Some(Duration::ZERO) }
    }

    /// Notes that a partition's disk read or confirmation has ended, and answers the fetch with its last one.
    pub fn finish_part(&mut self, id: u64, answers: &mut Answers) {
        let reading = self.reading.get_mut(&id).expect("a fetch stays until its last part");
        reading.missing -= 1;
        if reading.missing == 0
            && let Some(Reading { origin, reply, reserved, .. }) = self.reading.remove(&id)
        {
            self.cold_bytes -= reserved;
            reply.answer(origin, answers);
        }
    }

    pub fn fail_part(&mut self, id: u64, position: usize, error: ServerError, answers: &mut Answers) {
        self.reading.get_mut(&id).expect("a fetch stays until its last part").reply.partitions[position] = Err(error);
        self.finish_part(id, answers);
    }

    fn park(&mut self, id: u64, parked: Parked) {
        self.watchers.extend(parked.fetch.partitions.iter().map(|part| (part.group, id)));
        self.deadlines.insert((parked.deadline, id));
        self.parked.insert(id, parked);
    }

    /// Takes the next fetch that is woken or has waited long enough.
    fn unpark(&mut self, now: Duration) -> Option<Parked> {
        let due = || self.deadlines.first().filter(|(at, _)| *at <= now).map(|(_, id)| *id);
        let id = self.woken.pop_front().or_else(due)?;
        Some(self.remove(id))
    }

    fn remove(&mut self, id: u64) -> Parked {
        let parked = self.parked.remove(&id).expect("woken fetches are taken before those that are due");
        self.deadlines.remove(&(parked.deadline, id));
        for part in &parked.fetch.partitions {
            self.watchers.remove(&(part.group, id));
        }
        parked
    }
}

impl Partitions {
    pub(super) fn fetch<I: Io>(
        &mut self,
        origin: Origin,
        principal: Principal,
        fetch: Fetch,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        let deadline = ports.now + Duration::from_millis(fetch.max_wait_ms.into()).min(limits::LONG_POLL);
        self.try_fetch(Parked { origin, principal, fetch, deadline, woken: false }, view, ports);
    }

    /// Takes back the waiting fetches that are no longer allowed in full, as the calls that they came in.
    pub fn recall_fetches(&mut self, is_allowed: impl Fn(Principal, &Request) -> bool) -> Vec<Call> {
        let fetches = &mut self.fetches;
        let is_barred = |Parked { principal, fetch, .. }: &mut Parked| {
            let request = Request::Fetch(Fetch { partitions: std::mem::take(&mut fetch.partitions), ..*fetch });
            let is_barred = !is_allowed(*principal, &request);
            if let Request::Fetch(lent) = request {
                *fetch = lent;
            }
            is_barred
        };
        let barred: Vec<u64> = fetches.parked.iter_mut().filter_map(|(id, it)| is_barred(it).then_some(*id)).collect();
        fetches.woken.retain(|id| barred.binary_search(id).is_err());
        let call = |Parked { origin, principal, fetch, .. }| Call {
            origin,
            principal,
            at: None,
            seen: Revision(0),
            request: fetch.into(),
        };
        barred.into_iter().map(|id| call(fetches.remove(id))).collect()
    }

    pub(super) fn serve_woken_fetches<I: Io>(&mut self, view: &View, ports: &mut Ports<I>) {
        let mut looked_at = 0;
        while looked_at < WOKEN_PARTITIONS
            && let Some(parked) = self.fetches.unpark(ports.now)
        {
            looked_at += parked.fetch.partitions.len();
            self.try_fetch(Parked { woken: false, ..parked }, view, ports);
        }
    }

    pub(super) fn finish_fetch_read<I: Io>(
        &mut self,
        read: ReadId,
        result: Result<Vec<Entry>, ReadError>,
        ports: &mut Ports<I>,
    ) {
        let Some((id, position, group, offset)) = self.fetches.reads.remove(&read) else { return };
        // If the offset was deleted while the read waited, the store has answered from whatever is left.
        let first = result.as_ref().ok().and_then(|entries| entries.first()?.records);
        let missed = self.groups.get(group).filter(|_| first.is_none_or(|records| records.first_offset > offset.0));
        let result = match missed.map(|hosted| hosted.machine.state.readable(offset)) {
            Some(Err(expired)) if expired.code == ErrorCode::OffsetExpired => Err(expired),
            _ => result.map_err(|error| self.unreadable(group, error, ports)),
        };
        let reading = self.fetches.reading.get_mut(&id).expect("a fetch stays until its last read");
        reading.reply.take(position, offset, result);
        self.count_fetched(group, &self.fetches.reading[&id].reply.partitions[position], &mut ports.meters);
        self.fetches.finish_part(id, &mut ports.answers);
    }

    fn try_fetch<I: Io>(&mut self, parked: Parked, view: &View, ports: &mut Ports<I>) {
        let fetch = &parked.fetch;
        let id = self.fetches.next_id;
        self.fetches.next_id += 1;
        // A fetch of a single read is answered as soon as that ends, so it holds nothing while it waits.
        let most_reads = if self.fetches.cold_bytes < self.fetches.cold_limit { usize::MAX } else { 1 };
        let limit = (fetch.max_bytes as usize).clamp(1, limits::FETCH_BYTES);
        let mut reply =
            Filling { partitions: Vec::with_capacity(fetch.partitions.len()), bytes: 0, limit, first: None };
        let (mut has_news, mut reserved, mut reads, mut confirmations) = (false, 0, 0, 0);
        for (position, part) in fetch.partitions.iter().enumerate() {
            let led = match self.led(part.group, view).and_then(|led| check(led, fetch, part.ask, view)) {
                Ok(led) => led,
                Err(error) => {
                    // A reader that is told so starts again elsewhere, but it may have read on at a later leader.
                    if error.code == ErrorCode::OffsetAhead {
                        self.confirm(part.group, FreshRead::BeyondEnd(id, position), ports);
                        confirmations += 1;
                    }
                    reply.partitions.push(Err(error));
                    has_news = true;
                    continue;
                }
            };
            let (state, log, applied) = (&led.hosted.machine.state, led.hosted.log(part.group), led.hosted.applied);
            let lost_until = state.gap_at(part.ask.offset).map(|gap| gap.end);
            reply.partitions.push(Ok(Fetched {
                start: state.start(),
                end: state.end(),
                batches: Vec::new(),
                lost_until,
            }));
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
            match ports.store.read(log, From::Offset(part.ask.offset.0), applied.0, wanted) {
                Read::Ready(result) => {
                    reply.take(
                        position,
                        part.ask.offset,
                        result.map_err(|error| self.unreadable(part.group, error, ports)),
                    );
                    self.count_fetched(part.group, &reply.partitions[position], &mut ports.meters);
                }
                Read::Pending(read) => {
                    self.fetches.reads.insert(read, (id, position, part.group, part.ask.offset));
                    (reserved, reads) = (reserved + wanted.max(MIN_COLD_BYTES), reads + 1);
                }
            }
        }

        let missing = reads + confirmations;
        if missing > 0 {
            self.fetches.cold_bytes += reserved;
            self.fetches.reading.insert(id, Reading { origin: parked.origin, reply, missing, reserved });
        } else if has_news || parked.deadline <= ports.now {
            reply.answer(parked.origin, &mut ports.answers);
        } else {
            self.fetches.park(id, parked);
        }
    }
}

/// Whether the reader may have the partition's records from there on.
fn check<'a>(led: Led<'a>, fetch: &Fetch, from: FetchFrom, view: &View) -> Result<Led<'a>, ServerError> {
    if let Some(consumers) = fetch.consumer_group
        && view.check_grant(consumers, led.topic, led.number, from.epoch)?.revoking
    {
        let text = format!("partition {} is being handed to another member; commit and release it", led.number);
        return Err(ServerError::new(ErrorCode::Revoking, text));
    }
    led.hosted.machine.state.readable(from.offset)?;
    Ok(led)
}

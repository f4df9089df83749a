//! Reading a partition's records, whether they lie in their own entries or in the chunks of its history.
//!
//! Either way the result is one entry for each batch. A batch of the history has the index of the last entry that the
//! history replaces, and a chunk that was given up reads as a placeholder.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;

use bytes::Bytes;
use corelog_partition::{Chunk, ChunkBatch, History, KIND_RECORDS, Source};
use corelog_protocol::{ConsensusGroupId, Index, Offset, Term, Timestamp};
use corelog_runtime::Io;
use corelog_store::{Entry, KIND_LOST, Read, ReadError, ReadFrom, ReadId, Records};

use super::replica::HostedPartition;
use super::replicas::Scope;
use crate::context::{ReadOwner, ReadResult};

/// Which batch a read starts with.
#[derive(Clone, Copy, Debug)]
pub(super) enum Seek {
    /// The one that spans this offset, or else the next.
    Offset(Offset),
    /// The first with a record of this time or later, from this offset and this entry on.
    Time(Timestamp, Offset, Index),
    /// The first that was logged at this time or later.
    Logged(Timestamp),
    /// The first of the newest that have at most so many bytes together.
    Newest(u64),
    /// The first in this entry or a later one. It leaves the history out.
    Entry(Index),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Query {
    pub group: ConsensusGroupId,
    pub seek: Seek,
    /// The last entry that counts.
    pub through: Index,
    /// `None` to locate one batch: it may come without its payload, and damage does not fail that.
    pub max_bytes: Option<usize>,
}

/// The reads that wait for the disk.
#[derive(Default)]
pub(super) struct RecordReads(BTreeMap<ReadId, Waiting>);

struct Waiting {
    /// What its owner knows it by.
    id: ReadId,
    owner: ReadOwner,
    search: Search,
    slot: Option<ReadSlot>,
}

struct Search {
    query: Query,
    /// No batch before this offset is wanted.
    floor: Offset,
    /// The history's `through` when the store was asked. After a switch, the store's answer may lack records.
    version: Index,
    /// The chunks that the store was asked for, if any.
    chunks: Vec<Chunk>,
    /// For [`Seek::Newest`], the bytes that the first of them may add.
    room: u64,
}

/// Where the result of a read turns up, for a service that looks each round.
#[derive(Clone, Default)]
pub(super) struct ReadSlot(Rc<Cell<Option<ReadResult>>>);

impl ReadSlot {
    pub fn take(&self) -> Option<ReadResult> {
        self.0.take()
    }
}

/// Starts a read. If it has to wait, `owner` gets the result under its id.
pub(super) fn read<I: Io>(owner: ReadOwner, query: Query, scope: &mut Scope<I>) -> Read {
    let mut search = Search { query, floor: Offset(0), version: Index(0), chunks: Vec::new(), room: 0 };
    let read = search.run(owner, scope);
    if let Read::Pending(id) = read {
        scope.replicas.reads.0.insert(id, Waiting { id, owner, search, slot: None });
    }
    read
}

/// Starts a read whose result goes to a slot.
pub(super) fn read_into_slot<I: Io>(query: Query, scope: &mut Scope<I>) -> ReadSlot {
    let slot = ReadSlot::default();
    match read(ReadOwner::Slot, query, scope) {
        Read::Ready(result) => slot.0.set(Some(result)),
        Read::Pending(id) => scope.replicas.reads.0.get_mut(&id).expect("it waits").slot = Some(slot.clone()),
    }
    slot
}

/// Reads about `bytes` from an offset on for a walk over the partition, but no part of a chunk without the rest.
pub(super) fn scan<I: Io>(group: ConsensusGroupId, from: Offset, bytes: usize, scope: &mut Scope<I>) -> ReadSlot {
    let hosted = scope.replicas.groups.get(group);
    let chunk = hosted.and_then(|it| it.machine.state.history()?.chunks_from(from).first());
    let (through, bytes) =
        (hosted.map_or(Index(0), |it| it.applied), chunk.map_or(bytes, |it| bytes.max(it.bytes as usize)));
    read_into_slot(Query { group, seek: Seek::Offset(from), through, max_bytes: Some(bytes) }, scope)
}

/// Takes what the store has read. Returns what the read's owner is to be given, unless the search goes on.
pub(super) fn handle_read<I: Io>(
    read: ReadId,
    result: ReadResult,
    scope: &mut Scope<I>,
) -> Option<(ReadId, ReadResult)> {
    let mut waiting = scope.replicas.reads.0.remove(&read).expect("every read of records starts here");
    let step = match scope.replicas.groups.get(waiting.search.query.group) {
        Some(hosted) => waiting.search.take(result, hosted),
        None => Break(Err(ReadError::Changed)),
    };
    let result = match step {
        Break(result) => result,
        Continue(()) => match waiting.search.run(waiting.owner, scope) {
            Read::Ready(result) => result,
            Read::Pending(next) => return scope.replicas.reads.0.insert(next, waiting).and(None),
        },
    };
    let Some(slot) = waiting.slot else { return Some((waiting.id, result)) };
    slot.0.set(Some(result));
    None
}

/// The result of a read, as compaction and the index of keys take it.
pub(super) fn sources(entries: Vec<Entry>) -> Vec<Source> {
    let source = |entry: Entry| {
        let Records { first_offset, count, .. } = entry.records?;
        Some(Source {
            index: Index(entry.index),
            term: Term(entry.term),
            logged_at: Timestamp(entry.logged_at),
            offsets: Offset(first_offset)..Offset(first_offset.saturating_add(count.into())),
            batch: (entry.kind != KIND_LOST).then_some(entry.payload),
        })
    };
    entries.into_iter().filter_map(source).collect()
}

/// Changes with each switch to another history.
pub(super) fn history_version(hosted: &HostedPartition) -> Index {
    hosted.machine.state.history().map_or(Index(0), |history| history.through)
}

impl Search {
    fn run<I: Io>(&mut self, owner: ReadOwner, scope: &mut Scope<I>) -> Read {
        loop {
            let Some(hosted) = scope.replicas.groups.get(self.query.group) else {
                return Read::Ready(Err(ReadError::Changed));
            };
            let (log, state) = (hosted.log(), &hosted.machine.state);
            (self.version, self.floor) = (history_version(hosted), self.floor.max(state.start()));
            self.chunks.clear();
            if let Some(history) = state.history() {
                if let Seek::Newest(bytes) = self.query.seek {
                    let Some(in_log) = scope.ctx.store.exact_record_bytes(log) else {
                        return Read::Ready(Err(ReadError::Unavailable("the log is being measured".to_owned())));
                    };
                    bytes.checked_sub(in_log).into_iter().for_each(|room| self.choose_newest(history, room));
                }
                self.choose(history);
            }
            let read = match (self.chunks.first().zip(self.chunks.last()), self.query.max_bytes) {
                (Some((first, last)), _) => {
                    scope.ctx.read(owner, log, ReadFrom::Index(first.index.0), last.index.0, usize::MAX)
                }
                (None, Some(bytes)) => scope.ctx.read(owner, log, self.in_log(), self.query.through.0, bytes),
                (None, None) => scope.ctx.locate(owner, log, self.in_log(), self.query.through.0),
            };
            let Read::Ready(result) = read else { return read };
            if let Break(result) = self.take(result, hosted) {
                return Read::Ready(result);
            }
        }
    }

    fn in_log(&self) -> ReadFrom {
        match self.query.seek {
            Seek::Offset(offset) => ReadFrom::Offset(offset.0),
            Seek::Time(time, _, index) => ReadFrom::RecordTimeAt(index.0, time.0),
            Seek::Logged(time) => ReadFrom::LoggedTime(time.0),
            Seek::Newest(bytes) => ReadFrom::Newest(bytes),
            Seek::Entry(index) => ReadFrom::RecordsAt(index.0),
        }
    }

    /// Whether offsets up to `end` with these latest times may hold the batch that is sought.
    fn wants(&self, end: Offset, max_time: Timestamp, logged_at: Timestamp) -> bool {
        end > self.floor
            && match self.query.seek {
                Seek::Offset(offset) => end > offset,
                Seek::Time(time, from, _) => end > from && max_time >= time,
                Seek::Logged(time) => logged_at >= time,
                Seek::Newest(_) | Seek::Entry(_) => false,
            }
    }

    /// Chooses the first chunk that may hold the batch, and those right after it in the log that the read has room for.
    fn choose(&mut self, history: &History) {
        let from = if let Seek::Offset(offset) = self.query.seek { self.floor.max(offset) } else { self.floor };
        let chunks = history.chunks_from(from).iter().skip_while(|it| !self.wants(it.end, it.max_time, it.logged_at));
        let (mut chosen, mut bytes) = (Vec::<Chunk>::new(), 0);
        for chunk in chunks {
            bytes += chunk.bytes as usize;
            if chosen.last().is_some_and(|last| last.index.next() != chunk.index || Some(bytes) > self.query.max_bytes)
            {
                break;
            }
            chosen.push(*chunk);
        }
        self.chunks.append(&mut chosen);
    }

    /// Chooses the newest chunk that does not fit `room` with those after it. If all do, it seeks the first offset.
    fn choose_newest(&mut self, history: &History, mut room: u64) {
        for chunk in history.chunks.iter().rev() {
            let Some(left) = room.checked_sub(chunk.bytes.into()) else {
                self.room = room;
                return self.chunks.push(*chunk);
            };
            room = left;
        }
        self.query.seek = Seek::Offset(self.floor);
    }

    fn take(&mut self, read: ReadResult, hosted: &HostedPartition) -> ControlFlow<ReadResult> {
        let history = match (hosted.machine.state.history(), self.chunks.is_empty()) {
            _ if history_version(hosted) != self.version => {
                tracing::debug!(target: "branch", "a read meets a switch of the history");
                self.floor = Offset(0);
                return Continue(());
            }
            (Some(history), false) => history,
            (None, false) => return Continue(()),
            (_, true) => return Break(read),
        };
        let first = self.chunks[0];
        let entries = match read {
            Ok(entries) if !entries.is_empty() => entries,
            // A trim has taken the chunk, or the log of this replica has yet to reach its snapshot.
            Err(ReadError::Compacted { .. }) if first.end <= hosted.machine.state.start() => return Continue(()),
            Ok(_) | Err(ReadError::Compacted { .. }) => return Break(Err(ReadError::Changed)),
            Err(ReadError::Damaged { .. }) => return Break(self.damaged(history, &first)),
            Err(error) => return Break(Err(error)),
        };
        let (mut found, mut bytes) = (Vec::new(), 0);
        for (chunk, entry) in self.chunks.clone().iter().zip(&entries) {
            let batches = match chunk.read(&entry.payload) {
                Some(batches) => batches,
                None if !found.is_empty() => break,
                None if entry.kind == KIND_LOST => return Break(Ok(vec![self.whole(history, chunk, KIND_LOST)])),
                None => return Break(self.damaged(history, chunk)),
            };
            if let Seek::Newest(_) = self.query.seek {
                let mut room = Some(self.room);
                let fitting = batches.iter().rev().take_while(|batch| {
                    room = room.and_then(|room| room.checked_sub(batch.bytes.len() as u64));
                    room.is_some()
                });
                self.query.seek = Seek::Offset(fitting.last().map_or(chunk.end, |batch| batch.header.base_offset));
            }
            for batch in batches {
                if !found.is_empty()
                    || self.wants(batch.header.end_offset(), batch.header.max_timestamp, batch.logged_at)
                {
                    bytes += batch.bytes.len();
                    if !found.is_empty() && Some(bytes) > self.query.max_bytes {
                        return Break(Ok(unshared(found, chunk)));
                    }
                    found.push(entry_of(history, batch));
                }
            }
            self.floor = chunk.end;
        }
        if found.is_empty() { Continue(()) } else { Break(Ok(unshared(found, &first))) }
    }

    fn damaged(&self, history: &History, chunk: &Chunk) -> ReadResult {
        let (index, first_offset, end_offset) = (chunk.index.0, chunk.start.0, chunk.end.0);
        let error = ReadError::Damaged { first_index: index, last_index: index, first_offset, end_offset };
        if self.query.max_bytes.is_none() { Ok(vec![self.whole(history, chunk, 0)]) } else { Err(error) }
    }

    /// One entry without a payload for a chunk that cannot be read.
    fn whole(&self, history: &History, chunk: &Chunk, kind: u8) -> Entry {
        let from = if let Seek::Offset(from) | Seek::Time(_, from, _) = self.query.seek { from } else { Offset(0) };
        let first_offset = chunk.start.max(from).0;
        let count = (chunk.end.0 - first_offset).try_into().unwrap_or(u32::MAX);
        let records = Some(Records { first_offset, count, max_time: chunk.max_time.0 });
        let (index, term) = (history.through.0, history.term_at(chunk.end).0);
        Entry { index, term, kind, logged_at: chunk.logged_at.0, records, payload: Bytes::new() }
    }
}

fn entry_of(history: &History, ChunkBatch { logged_at, header, bytes }: ChunkBatch) -> Entry {
    let records =
        Records { first_offset: header.base_offset.0, count: header.offsets, max_time: header.max_timestamp.0 };
    let (index, term) = (history.through.0, history.term_at(Offset(header.end_offset().0 - 1)).0);
    Entry { index, term, kind: KIND_RECORDS, logged_at: logged_at.0, records: Some(records), payload: bytes }
}

/// Budgets count a batch by its length, so a small part of a chunk must not keep the whole of it in memory.
fn unshared(mut entries: Vec<Entry>, chunk: &Chunk) -> Vec<Entry> {
    if 2 * entries.iter().map(|entry| entry.payload.len()).sum::<usize>() < chunk.bytes as usize {
        entries.iter_mut().for_each(|entry| entry.payload = Bytes::copy_from_slice(&entry.payload));
    }
    entries
}

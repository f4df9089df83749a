//! Searches for one batch of a partition. They take turns, since each may read and decompress a large batch.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use corelog_consensus::Replica;
use corelog_metadata::View;
use corelog_partition::Command;
use corelog_protocol::batch::{self, BatchError};
use corelog_protocol::messages::FoundOffset;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, Offset, ServerError, Term, Timestamp};
use corelog_runtime::Io;
use corelog_store::{Entry, From, Read, ReadError, ReadId};

use super::Partitions;
use super::damage::lost_until;
use super::tally::{Place, Waiter};
use crate::ports::Ports;

const READS: usize = 8;
/// How long a round goes on starting lookups.
const TIME: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Lookups {
    queued: VecDeque<(ConsensusGroupId, Place, Goal)>,
    reading: BTreeMap<ReadId, Lookup>,
}

impl Lookups {
    pub fn push(&mut self, group: ConsensusGroupId, place: Place, goal: Goal) {
        self.queued.push_back((group, place, goal));
    }

    pub fn take(&mut self, read: ReadId) -> Option<Lookup> {
        self.reading.remove(&read)
    }

    pub fn can_start(&self) -> bool {
        !self.queued.is_empty() && self.reading.len() < READS
    }
}

pub(super) struct Lookup {
    group: ConsensusGroupId,
    place: Place,
    goal: Goal,
    /// The partition's end and last applied entry when the search began. Finding nothing means these.
    end: (Offset, Index),
}

#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// When the record at this offset was logged.
    Age(Offset),
    /// The first record of this time or later.
    Time(Timestamp),
    /// The first record of a later term.
    AfterTerm(Term),
    /// The last entry that holds only records before this offset.
    Trim(Offset),
}

impl Partitions {
    pub(super) fn start_lookups<I: Io>(&mut self, view: &View, ports: &mut Ports<I>) {
        let mut until = None;
        while self.lookups.can_start()
            && let now = ports.io.now()
            && now < *until.get_or_insert(now + TIME)
            && let Some((group, place, goal)) = self.lookups.queued.pop_front()
        {
            let hosted = match (self.led(group, view), goal) {
                (Ok(led), _) => led.hosted,
                (Err(error), Goal::Trim(_)) => {
                    self.tallies.trim.put(place, Err(error), &mut ports.answers);
                    continue;
                }
                (Err(error), _) => {
                    self.tallies.find.put(place, Err(error), &mut ports.answers);
                    continue;
                }
            };
            let lookup = Lookup { group, place, goal, end: (hosted.machine.state.end(), hosted.applied) };
            let from = match goal {
                Goal::Age(offset) | Goal::Trim(offset) => From::Offset(offset.0),
                Goal::Time(time) => From::RecordTime(time.0),
                Goal::AfterTerm(term) => From::RecordsAt(first_index_after(&hosted.raft, term).0),
            };
            match ports.store.read(hosted.log(group), from, hosted.applied.0, 0) {
                Read::Ready(result) => self.finish_lookup(lookup, result, view, ports),
                Read::Pending(read) => drop(self.lookups.reading.insert(read, lookup)),
            }
        }
    }

    pub(super) fn finish_lookup<I: Io>(
        &mut self,
        lookup: Lookup,
        read: Result<Vec<Entry>, ReadError>,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        let Lookup { group, place, goal, end: (end, applied) } = lookup;
        // Damage must not keep anyone from deleting records, or from seeing how far behind a group is.
        let (entry, before) = match (read, goal) {
            (Err(ReadError::Damaged { first_index, .. }), Goal::Trim(_) | Goal::Age(_)) => {
                (Ok(None), Index(first_index).previous())
            }
            (read, _) => (
                read.map(|entries| entries.into_iter().next()).map_err(|error| self.unreadable(group, error, ports)),
                applied,
            ),
        };
        // Leadership may have moved during the read.
        let found = self.led(group, view).and_then(|led| Ok((led.hosted.machine.state.start(), entry?)));
        let outcome = match goal {
            Goal::Trim(start) => {
                let through = |entry: Option<Entry>| entry.map_or(before, |entry| Index(entry.index).previous());
                let command = found.map(|(_, entry)| Command::Trim { start, through: through(entry) });
                return self.log_command(group, command, Waiter::Trim(place), ports);
            }
            Goal::Age(offset) => found.map(|(_, entry)| FoundOffset {
                offset,
                logged_at: entry.as_ref().map(logged_at),
                record_time: None,
            }),
            Goal::AfterTerm(_) => found.map(|(start, entry)| {
                let offset = entry.and_then(|entry| entry.records).map_or(end, |records| Offset(records.first_offset));
                FoundOffset { offset: offset.max(start), logged_at: None, record_time: None }
            }),
            Goal::Time(time) => found.and_then(|(start, entry)| match entry {
                Some(entry) => first_record_from(&entry, time, start, self.decompression),
                None => Ok(FoundOffset { offset: end.max(start), logged_at: None, record_time: None }),
            }),
        };
        self.tallies.find.put(place, outcome, &mut ports.answers);
    }
}

/// The first entry of a later term, or the index after the last.
fn first_index_after(raft: &Replica, term: Term) -> Index {
    let (mut low, mut high) = (raft.base().index.next(), raft.last().next());
    while low < high {
        let middle = Index(low.0.midpoint(high.0));
        if raft.term_at(middle) > Some(term) { high = middle } else { low = middle.next() }
    }
    low
}

fn logged_at(entry: &Entry) -> Timestamp {
    Timestamp(entry.logged_at)
}

/// If a trim has cut off the batch's records of that time, the offset after the batch stands in for them.
fn first_record_from(entry: &Entry, time: Timestamp, start: Offset, memory: usize) -> Result<FoundOffset, ServerError> {
    if let Some(end) = lost_until(entry) {
        return Ok(FoundOffset { offset: end.max(start), logged_at: None, record_time: Some(time) });
    }
    let offsets = entry.records.map_or(0..0, |it| it.first_offset..it.first_offset + u64::from(it.count));
    let (offset, record_time) = match batch::find_time(&entry.payload, memory, time, start) {
        Ok(found) => found.unwrap_or((Offset(offsets.end).max(start), time)),
        // A node with more memory has taken it. Starting with its first record skips none.
        Err(BatchError::NeedsMemory(_)) => (Offset(offsets.start).max(start), time),
        Err(error) => return Err(ServerError::new(ErrorCode::Damaged, error)),
    };
    Ok(FoundOffset { offset, logged_at: Some(logged_at(entry)), record_time: Some(record_time) })
}

//! The smallest host: a store, a disk that lags behind it, and a state machine that hashes what it applies.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::{Index, Offset};

use crate::{Doubt, Entry, HardState, Member, Position, Replica, Restored, Snapshot, Ticket, Write};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    pub applied: Index,
    digest: u64,
}

impl Machine {
    pub fn apply(&mut self, entry: &Entry) {
        self.applied = self.applied.next();
        let seed = self.digest ^ u64::from(entry.term.0);
        self.digest = entry.payload.iter().fold(seed, |hash, &byte| hash.wrapping_mul(31) ^ u64::from(byte));
    }

    pub fn snapshot(self) -> Snapshot {
        Snapshot { index: self.applied, data: Bytes::copy_from_slice(&self.digest.to_le_bytes()) }
    }

    pub fn from_snapshot(snapshot: &Snapshot) -> Self {
        Self { applied: snapshot.index, digest: u64::from_le_bytes(snapshot.data[..].try_into().unwrap()) }
    }
}

#[derive(Clone, Default)]
pub struct Store {
    pub state: Option<HardState>,
    pub base: Position,
    pub entries: Vec<Entry>,
    pub machine: Machine,
}

impl Store {
    pub fn last(&self) -> Index {
        Index(self.base.index.0 + self.entries.len() as u64)
    }

    pub fn entry(&self, index: Index) -> Option<&Entry> {
        self.entries.get(index.0.checked_sub(self.base.index.0 + 1)? as usize)
    }

    pub fn holds(&self, index: Index, entry: &Entry) -> bool {
        index <= self.base.index || self.entry(index) == Some(entry)
    }

    pub fn write(&mut self, write: &Write) {
        match write {
            Write::State(state) => self.state = Some(HardState::decode(&state.encode()).unwrap()),
            Write::Append { first, entries } => {
                assert_eq!(*first, self.last().next());
                self.entries.extend_from_slice(entries);
            }
            Write::Truncate { from } => self.entries.truncate((from.0 - self.base.index.0 - 1) as usize),
            Write::Install { base, snapshot } => {
                (self.base, self.machine) = (*base, Machine::from_snapshot(snapshot));
                self.entries.clear();
            }
        }
    }

    pub fn compact(&mut self, base: Position) {
        self.entries.drain(..(base.index.0 - self.base.index.0) as usize);
        self.base = base;
    }

    /// What recovery makes of a last write that it cannot read. Each entry counts as one record, at its index.
    pub fn doubt_last(&mut self, count: usize) {
        let (Some(newest), index) = (self.entries.last(), self.last()) else { return };
        let doubt = Doubt { last: Position { index, term: newest.term }, end_offset: Offset(index.0 + 1) };
        self.entries.truncate(self.entries.len() - count);
        let (kept, state) = (self.last(), self.state.as_mut().unwrap());
        state.drop_tail(kept, index);
        state.add_doubt(doubt);
    }

    pub fn restored(&self) -> Option<Restored> {
        let mut terms: Vec<_> = (self.base.index.0 + 1..).map(Index).zip(self.entries.iter().map(|e| e.term)).collect();
        terms.dedup_by_key(|(_, term)| *term);
        let (base, last, snapshot_index) = (self.base, self.last(), self.machine.applied);
        Some(Restored { state: self.state.clone()?, base, terms, last, snapshot_index })
    }
}

pub enum DiskJob {
    /// The writes of one call.
    Writes(Vec<(Ticket, Write)>),
    Checkpoint(Position, Machine),
}

pub struct Host {
    pub me: Member,
    /// Absent before it is created, while it is crashed, and after it is deleted.
    pub replica: Option<Replica>,
    pub deleted: bool,
    pub memory: Store,
    pub disk: Store,
    pub disk_queue: VecDeque<(Duration, DiskJob)>,
    pub disk_stalled: bool,
}

impl Host {
    pub fn new(me: Member) -> Self {
        let (memory, disk, disk_queue) = Default::default();
        Self { me, replica: None, deleted: false, memory, disk, disk_queue, disk_stalled: false }
    }

    pub fn queue(&mut self, due: Duration, job: DiskJob) {
        let due = self.disk_queue.back().map_or(due, |(before, _)| due.max(*before));
        self.disk_queue.push_back((due, job));
    }

    pub fn disk_due(&self) -> Option<Duration> {
        self.disk_queue.front().filter(|_| !self.disk_stalled).map(|(due, _)| *due)
    }

    pub fn finish_disk_job(&mut self) -> Vec<Ticket> {
        match self.disk_queue.pop_front().expect("a job is queued").1 {
            DiskJob::Writes(writes) => {
                writes.iter().for_each(|(_, write)| self.disk.write(write));
                writes.into_iter().map(|(ticket, _)| ticket).collect()
            }
            DiskJob::Checkpoint(base, machine) => {
                self.disk.compact(base);
                self.disk.machine = machine;
                Vec::new()
            }
        }
    }

    /// Up to `max_entries` entries that fit `max_bytes`, and at least one.
    pub fn read(&self, from: Index, max_bytes: usize, max_entries: usize) -> Vec<Entry> {
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            let first = bytes == 0;
            bytes += entry.payload.len() + 1;
            first || bytes <= max_bytes
        };
        let rest = (from.0..).map_while(|index| self.memory.entry(Index(index)));
        rest.take(max_entries).take_while(fits).cloned().collect()
    }
}

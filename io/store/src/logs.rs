//! Every log in memory: its outline, its share of the cache, and its image for a checkpoint.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;

use bytes::Bytes;

use crate::format::block::Record;
use crate::format::extent;
use crate::outline::Outline;
use crate::row::Row;
use crate::tail::Tail;
use crate::wounds::{Stretch, Wounds};
use crate::{Base, Entry, KIND_LOST, LogId, Snapshot};

const ARRIVAL_COST: usize = size_of::<(LogId, u64)>();
/// Too few to be worth tidying.
const FEW_ARRIVALS: usize = 1024;

pub(crate) struct Log {
    pub outline: Outline,
    pub tail: Tail,
    /// Changes whenever entries are taken back, so that work begun before can tell. Never repeats.
    pub epoch: u64,
    /// The payload of every entry with records that it has had since the opening.
    pub appended_bytes: u64,
    /// The part of that which is known to be gone.
    gone_bytes: u64,
    /// The last capture that has this log's image, or that began before the log existed.
    captured: u64,
}

#[derive(Default)]
pub(crate) struct Logs {
    pub wounds: Wounds,
    /// The logs whose record bytes may count entries that are gone.
    pub unmeasured: BTreeSet<LogId>,
    /// About how many bytes of extents have been deleted since this was taken. `None` if nothing at all was.
    pub dropped: Option<u64>,
    /// Whether a start has moved, or a log has been removed, since the last capture began.
    pub unsaved: bool,
    logs: BTreeMap<LogId, Box<Log>>,
    epochs: u64,
    /// Which block added to which tail, oldest first: the order of eviction.
    arrivals: VecDeque<(LogId, u64)>,
    cached_bytes: usize,
    captures: u64,
    /// Logs as they were when the current capture began, taken just before they changed.
    images: Vec<(LogId, Outline)>,
}

impl Logs {
    pub fn get(&self, id: LogId) -> Option<&Log> {
        self.logs.get(&id).map(|log| &**log)
    }

    pub fn count(&self) -> usize {
        self.logs.len()
    }

    pub fn epoch(&self, id: LogId) -> Option<u64> {
        self.get(id).map(|log| log.epoch)
    }

    /// The logs after `cursor`, in order.
    pub fn after(&self, cursor: Option<LogId>) -> impl Iterator<Item = (LogId, &Log)> {
        self.logs.range(beyond(cursor)).map(|(id, log)| (*id, &**log))
    }

    pub fn insert(&mut self, id: LogId, outline: Outline) {
        let rows = outline.rows.iter().chain(outline.patches.all().iter().map(|patch| &patch.value));
        let appended_bytes = rows.map(|row| row.summary.record_bytes).fold(0, u64::saturating_add);
        let is_cut = |row: &Row| row.truncated || row.first_index <= outline.base.index;
        if outline.rows.iter().any(is_cut) || !outline.patches.all().is_empty() {
            self.unmeasured.insert(id);
        }
        let (tail, epoch, captured) = (Tail::default(), self.next_epoch(), self.captures);
        let log = Log { outline, tail, epoch, appended_bytes, gone_bytes: 0, captured };
        self.logs.insert(id, Box::new(log));
    }

    pub fn set_state(&mut self, id: LogId, state: Bytes) {
        if self.logs.contains_key(&id) {
            self.change(id).outline.state = state;
        } else {
            self.insert(id, Outline { state, ..Outline::default() });
        }
    }

    /// Adds an entry that block `sequence` will hold.
    pub fn append(&mut self, id: LogId, entry: Entry, sequence: u64) {
        if let Some(records) = entry.records {
            self.wounds.bound(id, records.first_offset);
        }
        let log = self.change(id);
        assert_eq!(entry.index, log.outline.last_index + 1, "{id:?} has a gap or an overlap");
        assert!(log.accepts(&entry), "the offsets of {id:?} fall");
        log.outline.extend(entry.index, entry.term);
        log.count(extent::summary(&entry).record_bytes);
        let arrives = log.tail.last_sequence() != Some(sequence);
        self.cached_bytes += log.tail.push(entry, sequence);
        if arrives {
            self.arrive(id, sequence);
        }
    }

    /// Records where a block puts an extent or a patch.
    pub fn place(&mut self, id: LogId, record: &Record) {
        match record {
            Record::Extent(row) => self.change(id).outline.place(*row),
            Record::Patch(row) => self.patch(id, *row),
            _ => {}
        }
        // Entries that were deleted while they were staged reach the disk only now, maybe after their erasure has begun.
        if record.row().zip(self.get(id)).is_some_and(|(row, log)| row.first_index <= log.outline.base.index) {
            self.count_dropped(0);
        }
    }

    /// Notes that `row`, which holds a stretch of a log, is damaged. No record of it reaches `ceiling`.
    pub fn wound(&mut self, (id, first, last): Stretch, row: Row, ceiling: u64) {
        let Some(log) = self.get(id) else { return };
        let (first, last) = (first.max(log.outline.first_index()), last.min(log.outline.last_index));
        let placed = Row::floor(log.outline.rows.iter().filter(|later| later.first_index > last));
        let skipped = ((last + 1).saturating_sub(log.tail_start()) as usize).min(log.tail.len());
        let cached = log.tail.entries(skipped).find_map(|entry| entry.records);
        let ceiling = ceiling.min(placed).min(cached.map_or(u64::MAX, |records| records.first_offset));
        self.wounds.open((id, first, last), row, ceiling);
    }

    /// Whether any entry may still be read from an extent.
    pub fn needs(&self, id: LogId, row: &Row) -> bool {
        let Some(Log { outline, .. }) = self.get(id) else { return false };
        let (mut index, last) = (row.first_index.max(outline.first_index()), row.last_index.min(outline.last_index));
        let wounded = !self.wounds.within(id, index, last).is_empty();
        while index <= last {
            let patch = outline.patches.at(index);
            if patch.value.is_none_or(|patch| (patch.file, patch.position) <= (row.file, row.position)) {
                return true;
            }
            index = patch.last + 1;
        }
        wounded
    }

    /// Adds a patch that recovery found.
    pub fn replay_patch(&mut self, id: LogId, row: Row, intact: bool) {
        self.patch(id, row);
        let log = self.change(id);
        self.cached_bytes -= log.tail.drop_front(|cached| cached.entry.index <= row.last_index);
        self.wounds.forget((id, row.first_index, row.last_index));
        if !intact {
            self.wound((id, row.first_index, row.last_index), row, u64::MAX);
        }
    }

    /// Adds an extent that recovery found in block `sequence`, with its entries unless it is bad.
    pub fn replay_extent(&mut self, id: LogId, row: Row, entries: Option<Vec<Entry>>, sequence: u64) {
        self.wounds.bound(id, Row::floor([&row]));
        let log = self.change(id);
        log.outline.extend(row.last_index, row.term);
        log.outline.place(row);
        log.count(row.summary.record_bytes);
        match entries {
            Some(entries) => {
                self.cached_bytes += entries.into_iter().map(|entry| log.tail.push(entry, sequence)).sum::<usize>();
                self.arrive(id, sequence);
            }
            // A tail has no gaps.
            None => self.cached_bytes -= log.tail.truncate(0),
        }
    }

    pub fn truncate(&mut self, id: LogId, from_index: u64) {
        self.take_back(id, from_index).truncate(from_index);
    }

    pub fn install(&mut self, id: LogId, base: Base, snapshot: Snapshot) {
        self.take_back(id, 0).install(base, snapshot);
        let log = self.change(id);
        log.gone_bytes = log.appended_bytes;
    }

    /// Returns whether there was such a log.
    pub fn remove(&mut self, id: LogId) -> bool {
        if self.logs.contains_key(&id) {
            self.take_back(id, 0);
            // Even a log without entries has a state and a snapshot in the checkpoint.
            self.count_dropped(0);
            self.unsaved = true;
        }
        self.unmeasured.remove(&id);
        self.logs.remove(&id).is_some()
    }

    pub fn set_snapshot(&mut self, id: LogId, snapshot: Snapshot, base: Base) {
        let log = self.change(id);
        assert!(base.index <= log.outline.last_index, "the base of {id:?} passes its last entry");
        assert!(snapshot.index >= base.index.max(log.outline.base.index), "the snapshot of {id:?} is before its base");
        log.outline.snapshot = Some(snapshot);
        if base.index > log.outline.base.index {
            let dropped = log.outline.extent_bytes(0, base.index);
            log.outline.advance(base);
            self.cached_bytes -= log.tail.drop_front(|cached| cached.entry.index <= base.index);
            self.count_dropped(dropped);
            self.unsaved = true;
            self.wounds.forget((id, 0, base.index));
            self.unmeasured.insert(id);
        }
    }

    /// Takes the first unmeasured log from `cursor` on, or else the first of all.
    pub fn next_unmeasured(&mut self, cursor: LogId) -> Option<LogId> {
        let id = *self.unmeasured.range(cursor..).next().or(self.unmeasured.first())?;
        self.unmeasured.take(&id)
    }

    /// Learns that a log had `bytes` of records when it had this epoch and these appended bytes.
    pub fn measured(&mut self, id: LogId, epoch: u64, appended: u64, bytes: u64) {
        if let Some(log) = self.logs.get_mut(&id).filter(|log| log.epoch == epoch) {
            log.gone_bytes = appended.saturating_sub(bytes);
        }
    }

    /// Swaps in rows that were folded at `epoch`, unless entries have been taken back since.
    pub fn replace_rows(&mut self, id: LogId, epoch: u64, folded: Vec<Row>) {
        if self.epoch(id) == Some(epoch) {
            self.change(id).outline.replace_rows(folded);
        }
    }

    /// Points what the patch at `old` still has of a stretch to its copy.
    pub fn move_patch(&mut self, (id, first, last): Stretch, old: &Row, copy: Row) {
        let patches = &mut self.change(id).outline.patches;
        for run in patches.overlapping(first, last).to_vec().iter().filter(|run| run.value == *old) {
            patches.put(run.first.max(first), run.last.min(last), copy);
        }
    }

    /// Drops the oldest entries of blocks through `durable` until the cache is within `limit`.
    pub fn evict(&mut self, limit: usize, durable: u64) {
        while self.cached_bytes > limit
            && let Some((id, sequence)) = self.arrivals.pop_front_if(|arrival| arrival.1 <= durable)
        {
            self.cached_bytes -= ARRIVAL_COST;
            if let Some(log) = self.logs.get_mut(&id) {
                self.cached_bytes -= log.tail.drop_front(|cached| cached.sequence <= sequence);
            }
        }
        // An entry costs several arrivals, so most of these are for entries that have been deleted.
        if self.arrivals.len() >= FEW_ARRIVALS && 2 * ARRIVAL_COST * self.arrivals.len() > self.cached_bytes {
            let count = self.arrivals.len();
            self.arrivals.retain(|(id, sequence)| self.logs.get(id).is_some_and(|log| log.tail.has_block(*sequence)));
            self.cached_bytes -= ARRIVAL_COST * (count - self.arrivals.len());
        }
        if self.arrivals.capacity() > 4 * self.arrivals.len().max(FEW_ARRIVALS) {
            self.arrivals.shrink_to(2 * self.arrivals.len());
        }
    }

    /// From now on, [`Logs::capture`] yields every log as it is at this moment.
    pub fn begin_capture(&mut self) {
        self.captures += 1;
        self.images.clear();
        self.unsaved = false;
    }

    /// The images of up to `count` logs after `cursor` and of those that have changed. `None` once all are taken.
    pub fn capture(&mut self, cursor: &mut Option<LogId>, count: usize) -> Option<Vec<(LogId, Outline)>> {
        let start = *cursor;
        for (id, log) in self.logs.range_mut(beyond(start)).take(count) {
            log.capture(*id, self.captures, &mut self.images);
            *cursor = Some(*id);
        }
        (*cursor != start || !self.images.is_empty()).then(|| std::mem::take(&mut self.images))
    }

    /// The only way to a log that may be changed, so that no change leaks into a checkpoint that began before it.
    fn change(&mut self, id: LogId) -> &mut Log {
        let log = self.logs.get_mut(&id).unwrap_or_else(|| panic!("{id:?} was not created by `set_state`"));
        log.capture(id, self.captures, &mut self.images);
        log
    }

    fn patch(&mut self, id: LogId, row: Row) {
        let log = self.change(id);
        log.outline.patch(row);
        log.count(row.summary.record_bytes);
        self.unmeasured.insert(id);
        self.count_dropped(row.len);
    }

    fn take_back(&mut self, id: LogId, from_index: u64) -> &mut Outline {
        self.unmeasured.insert(id);
        self.wounds.forget((id, from_index, u64::MAX));
        let epoch = self.next_epoch();
        let log = self.change(id);
        log.epoch = epoch;
        let dropped = log.outline.extent_bytes(from_index, u64::MAX);
        let has_entries = log.outline.last_index > log.outline.base.index;
        self.cached_bytes -= log.tail.truncate(from_index);
        if has_entries {
            self.count_dropped(dropped);
        }
        &mut self.change(id).outline
    }

    fn count_dropped(&mut self, bytes: u64) {
        self.dropped = Some(self.dropped.unwrap_or(0).saturating_add(bytes));
    }

    fn arrive(&mut self, id: LogId, sequence: u64) {
        self.arrivals.push_back((id, sequence));
        self.cached_bytes += ARRIVAL_COST;
    }

    fn next_epoch(&mut self) -> u64 {
        self.epochs += 1;
        self.epochs
    }
}

impl Log {
    /// The index of the first entry in the cache, or the one after the last.
    pub fn tail_start(&self) -> u64 {
        self.outline.last_index + 1 - self.tail.len() as u64
    }

    /// At least the payload of its entries with records, and exactly that unless it is yet to be measured.
    pub fn record_bytes(&self) -> u64 {
        self.appended_bytes - self.gone_bytes
    }

    fn count(&mut self, record_bytes: u64) {
        self.appended_bytes = self.appended_bytes.saturating_add(record_bytes);
    }

    fn capture(&mut self, id: LogId, capture: u64, images: &mut Vec<(LogId, Outline)>) {
        if self.captured != capture {
            self.captured = capture;
            images.push((id, self.outline.clone()));
        }
    }
}

fn beyond(cursor: Option<LogId>) -> (Bound<LogId>, Bound<LogId>) {
    (cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

impl Log {
    /// Whether the entry's records can follow those of the log.
    pub fn accepts(&self, entry: &Entry) -> bool {
        // A placeholder from a peer may also cover offsets that this replica has in other entries.
        let is_lost = |entry: &Entry| entry.kind == KIND_LOST;
        entry.records.is_none_or(|records| {
            let rises = records.first_offset >= self.tail.end_offset();
            records.count > 0 && (rises || is_lost(entry) || self.tail.entries(0).any(is_lost))
        })
    }
}

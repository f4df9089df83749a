//! Every log in memory: its metadata, its cached entries, and its copy-on-write image for a checkpoint.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;

use bytes::Bytes;
use corelog_runtime::OrderedMap;

use crate::damage::{DamagedRanges, LogRange};
use crate::entry_cache::EntryCache;
use crate::format::block::Record;
use crate::format::extent;
use crate::index_entry::IndexEntry;
use crate::log_meta::LogMeta;
use crate::{Base, Entry, KIND_LOST, LogId, Snapshot};

const QUEUE_ITEM_COST: usize = size_of::<(LogId, u64)>();
/// A shorter eviction queue is not worth compacting.
const SHORT_QUEUE: usize = 1024;

pub(crate) struct Log {
    pub meta: LogMeta,
    pub cache: EntryCache,
    /// Changes on every truncation, install or removal, so that work begun earlier can detect it. Never repeats.
    pub epoch: u64,
    /// The payload bytes of all entries with records that the log has held since the opening.
    pub appended_bytes: u64,
    /// The part of `appended_bytes` that is known to be deleted.
    gone_bytes: u64,
    /// The last capture that has this log's image, or that began before the log existed.
    captured: u64,
}

#[derive(Default)]
pub(crate) struct Logs {
    pub damage: DamagedRanges,
    /// The logs whose record bytes may count entries that are gone.
    pub unmeasured: BTreeSet<LogId>,
    /// The one of those that is being measured.
    pub measuring: Option<LogId>,
    /// About how many bytes of extents have been deleted since the store last took this count. `None` if nothing was.
    pub dropped: Option<u64>,
    /// Whether a start has moved, or a log has been removed, since the last capture began.
    pub unsaved: bool,
    logs: OrderedMap<LogId, Box<Log>>,
    epochs: u64,
    /// The eviction queue: which block added to which log's cache, oldest first.
    eviction_queue: VecDeque<(LogId, u64)>,
    cached_bytes: usize,
    captures: u64,
    /// Logs as they were when the current capture began, taken just before they changed.
    images: Vec<(LogId, LogMeta)>,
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

    pub fn insert(&mut self, id: LogId, meta: LogMeta) {
        let rows = meta.rows.iter().chain(meta.patches.all().iter().map(|patch| &patch.value));
        let appended_bytes = rows.map(|row| row.summary.record_bytes).fold(0, u64::saturating_add);
        let is_cut = |row: &IndexEntry| row.truncated || row.first_index <= meta.base.index;
        if meta.rows.iter().any(is_cut) || !meta.patches.all().is_empty() {
            self.unmeasured.insert(id);
        }
        let (cache, epoch, captured) = (EntryCache::default(), self.next_epoch(), self.captures);
        let log = Log { meta, cache, epoch, appended_bytes, gone_bytes: 0, captured };
        self.logs.insert(id, Box::new(log));
    }

    pub fn set_state(&mut self, id: LogId, state: Bytes) {
        if self.get(id).is_some() {
            self.change(id).meta.state = state;
        } else {
            self.insert(id, LogMeta { state, ..LogMeta::default() });
        }
    }

    /// Adds an entry that block `sequence` will hold.
    pub fn append(&mut self, id: LogId, entry: Entry, sequence: u64) {
        if let Some(records) = entry.records {
            self.damage.bound(id, records.first_offset);
        }
        let log = self.change(id);
        assert_eq!(entry.index, log.meta.last_index + 1, "{id:?} has a gap or an overlap");
        assert!(log.accepts(&entry), "the offsets of {id:?} fall");
        log.meta.extend(entry.index, entry.term);
        log.count(extent::summary(&entry).record_bytes);
        let is_new_block = log.cache.last_sequence() != Some(sequence);
        self.cached_bytes += log.cache.push(entry, sequence);
        if is_new_block {
            self.enqueue(id, sequence);
        }
    }

    /// Records where a block puts an extent or a patch.
    pub fn add_location(&mut self, id: LogId, record: &Record) {
        match record {
            Record::Extent(row) => self.change(id).meta.add_location(*row),
            Record::Patch(row) => self.patch(id, *row),
            _ => {}
        }
        // Entries deleted while they were staged reach the disk only now, maybe after their erasure has begun.
        if record.row().zip(self.get(id)).is_some_and(|(row, log)| row.first_index <= log.meta.base.index) {
            self.count_dropped(0);
        }
    }

    /// Marks a range of a log as damaged. `row` holds the range, and all its offsets are below `ceiling`.
    pub fn mark_damaged(&mut self, (id, first, last): LogRange, row: IndexEntry, ceiling: u64) {
        let Some(log) = self.get(id) else { return };
        let (first, last) = (first.max(log.meta.first_index()), last.min(log.meta.last_index));
        let placed = IndexEntry::floor(log.meta.rows.iter().filter(|later| later.first_index > last));
        let skipped = ((last + 1).saturating_sub(log.cache_start()) as usize).min(log.cache.len());
        let cached = log.cache.entries(skipped).find_map(|entry| entry.records);
        let ceiling = ceiling.min(placed).min(cached.map_or(u64::MAX, |records| records.first_offset));
        self.damage.open((id, first, last), row, ceiling);
    }

    /// Whether any entry may still be read from an extent.
    pub fn needs(&self, id: LogId, row: &IndexEntry) -> bool {
        let Some(Log { meta, .. }) = self.get(id) else { return false };
        let (first, last) = (row.first_index.max(meta.first_index()), row.last_index.min(meta.last_index));
        let is_later = |patch: &IndexEntry| patch.address() > row.address();
        let is_hidden = meta.patches.pieces(first, last).all(|piece| piece.value.is_some_and(is_later));
        !is_hidden || !self.damage.within(id, first, last).is_empty()
    }

    /// Adds a patch that recovery found.
    pub fn replay_patch(&mut self, id: LogId, row: IndexEntry, intact: bool) {
        self.patch(id, row);
        let log = self.change(id);
        self.cached_bytes -= log.cache.drop_front(|cached| cached.entry.index <= row.last_index);
        self.damage.forget((id, row.first_index, row.last_index));
        if !intact {
            self.mark_damaged((id, row.first_index, row.last_index), row, u64::MAX);
        }
    }

    /// Adds an extent that recovery found in block `sequence`, with its entries unless it is bad.
    pub fn replay_extent(&mut self, id: LogId, row: IndexEntry, entries: Option<Vec<Entry>>, sequence: u64) {
        self.damage.bound(id, IndexEntry::floor([&row]));
        let log = self.change(id);
        log.meta.extend(row.last_index, row.term);
        log.meta.add_location(row);
        log.count(row.summary.record_bytes);
        match entries {
            Some(entries) => {
                self.cached_bytes += entries.into_iter().map(|entry| log.cache.push(entry, sequence)).sum::<usize>();
                self.enqueue(id, sequence);
            }
            // A cache has no gaps.
            None => self.cached_bytes -= log.cache.truncate(0),
        }
    }

    pub fn truncate(&mut self, id: LogId, from_index: u64) {
        self.discard_from(id, from_index).truncate(from_index);
    }

    pub fn install(&mut self, id: LogId, base: Base, snapshot: Snapshot) {
        self.discard_from(id, 0).install(base, snapshot);
        let log = self.change(id);
        log.gone_bytes = log.appended_bytes;
    }

    /// Returns whether there was such a log.
    pub fn remove(&mut self, id: LogId) -> bool {
        if self.get(id).is_some() {
            self.discard_from(id, 0);
            // Even a log without entries has a state and a snapshot in the checkpoint.
            self.count_dropped(0);
            self.unsaved = true;
        }
        self.unmeasured.remove(&id);
        self.logs.remove(&id).is_some()
    }

    pub fn set_snapshot(&mut self, id: LogId, snapshot: Snapshot, base: Base) {
        let log = self.change(id);
        assert!(base.index <= log.meta.last_index, "the base of {id:?} passes its last entry");
        assert!(snapshot.index >= base.index.max(log.meta.base.index), "the snapshot of {id:?} is before its base");
        log.meta.snapshot = Some(snapshot);
        if base.index > log.meta.base.index {
            let dropped = log.meta.extent_bytes(0, base.index);
            log.meta.advance(base);
            self.cached_bytes -= log.cache.drop_front(|cached| cached.entry.index <= base.index);
            self.count_dropped(dropped);
            self.unsaved = true;
            self.damage.forget((id, 0, base.index));
            self.unmeasured.insert(id);
        }
    }

    /// Takes the first unmeasured log from `cursor` on, or else the first of all.
    pub fn next_unmeasured(&mut self, cursor: LogId) -> Option<LogId> {
        let id = *self.unmeasured.range(cursor..).next().or(self.unmeasured.first())?;
        self.measuring = Some(id);
        self.unmeasured.take(&id)
    }

    /// Records that a log had `bytes` of records at this `epoch`, when its `appended_bytes` was `appended`.
    pub fn measured(&mut self, id: LogId, epoch: u64, appended: u64, bytes: u64) {
        self.measuring = None;
        if let Some(log) = self.logs.get_mut(&id).filter(|log| log.epoch == epoch) {
            log.gone_bytes = appended.saturating_sub(bytes);
        }
    }

    /// Swaps in index entries that were folded at `epoch`, unless the log's epoch has changed since.
    pub fn replace_rows(&mut self, id: LogId, epoch: u64, folded: Vec<IndexEntry>) {
        if self.epoch(id) == Some(epoch) {
            self.change(id).meta.replace_rows(folded);
        }
    }

    /// Within a range, points whatever still uses the patch `old` to its copy.
    pub fn move_patch(&mut self, (id, first, last): LogRange, old: &IndexEntry, copy: IndexEntry) {
        let patches = &mut self.change(id).meta.patches;
        for run in patches.overlapping(first, last).to_vec().iter().filter(|run| run.value == *old) {
            patches.put(run.first.max(first), run.last.min(last), copy);
        }
    }

    /// Drops the oldest entries of blocks through `durable` until the cache is within `limit`.
    pub fn evict(&mut self, limit: usize, durable: u64) {
        while self.cached_bytes > limit
            && let Some((id, sequence)) = self.eviction_queue.pop_front_if(|item| item.1 <= durable)
        {
            self.cached_bytes -= QUEUE_ITEM_COST;
            if let Some(log) = self.logs.get_mut(&id) {
                self.cached_bytes -= log.cache.drop_front(|cached| cached.sequence <= sequence);
            }
        }
        // A cached entry costs several queue items, so here most items belong to entries that have been deleted.
        if self.eviction_queue.len() >= SHORT_QUEUE
            && 2 * QUEUE_ITEM_COST * self.eviction_queue.len() > self.cached_bytes
        {
            let count = self.eviction_queue.len();
            self.eviction_queue
                .retain(|(id, sequence)| self.logs.get(id).is_some_and(|log| log.cache.has_block(*sequence)));
            self.cached_bytes -= QUEUE_ITEM_COST * (count - self.eviction_queue.len());
        }
        if self.eviction_queue.capacity() > 4 * self.eviction_queue.len().max(SHORT_QUEUE) {
            self.eviction_queue.shrink_to(2 * self.eviction_queue.len());
        }
    }

    /// From now on, [`Logs::capture`] yields every log as it is at this moment.
    pub fn begin_capture(&mut self) {
        self.captures += 1;
        self.images.clear();
        self.unsaved = false;
    }

    /// The images of up to `count` logs after `cursor` and of those that have changed. `None` once all are taken.
    pub fn capture(&mut self, cursor: &mut Option<LogId>, count: usize) -> Option<Vec<(LogId, LogMeta)>> {
        let start = *cursor;
        for id in Vec::from_iter(self.after(start).take(count).map(|(id, _)| id)) {
            self.change(id);
            *cursor = Some(id);
        }
        (*cursor != start || !self.images.is_empty()).then(|| std::mem::take(&mut self.images))
    }

    /// The only way to a log that may be changed, so that no change leaks into a checkpoint that began before it.
    fn change(&mut self, id: LogId) -> &mut Log {
        let log = self.logs.get_mut(&id).unwrap_or_else(|| panic!("{id:?} was not created by `set_state`"));
        log.capture(id, self.captures, &mut self.images);
        log
    }

    fn patch(&mut self, id: LogId, row: IndexEntry) {
        let log = self.change(id);
        log.meta.patch(row);
        log.count(row.summary.record_bytes);
        self.unmeasured.insert(id);
        self.count_dropped(row.len);
    }

    fn discard_from(&mut self, id: LogId, from_index: u64) -> &mut LogMeta {
        self.unmeasured.insert(id);
        self.damage.forget((id, from_index, u64::MAX));
        let epoch = self.next_epoch();
        let log = self.change(id);
        log.epoch = epoch;
        let dropped = log.meta.extent_bytes(from_index, u64::MAX);
        let has_entries = log.meta.last_index > log.meta.base.index;
        self.cached_bytes -= log.cache.truncate(from_index);
        if has_entries {
            self.count_dropped(dropped);
        }
        &mut self.change(id).meta
    }

    fn count_dropped(&mut self, bytes: u64) {
        self.dropped = Some(self.dropped.unwrap_or(0).saturating_add(bytes));
    }

    fn enqueue(&mut self, id: LogId, sequence: u64) {
        self.eviction_queue.push_back((id, sequence));
        self.cached_bytes += QUEUE_ITEM_COST;
    }

    fn next_epoch(&mut self) -> u64 {
        self.epochs += 1;
        self.epochs
    }
}

impl Log {
    /// The index of the first entry in the cache, or the one after the last.
    pub fn cache_start(&self) -> u64 {
        self.meta.last_index + 1 - self.cache.len() as u64
    }

    /// An upper bound on the payload bytes of the entries with records. It is exact once the log has been measured.
    pub fn record_bytes(&self) -> u64 {
        self.appended_bytes - self.gone_bytes
    }

    fn count(&mut self, record_bytes: u64) {
        self.appended_bytes = self.appended_bytes.saturating_add(record_bytes);
    }

    fn capture(&mut self, id: LogId, capture: u64, images: &mut Vec<(LogId, LogMeta)>) {
        if self.captured != capture {
            self.captured = capture;
            images.push((id, self.meta.clone()));
        }
    }

    /// Whether the entry's records can follow those of the log.
    pub fn accepts(&self, entry: &Entry) -> bool {
        // A placeholder from a peer may also cover offsets that this replica has in other entries.
        let is_lost = |entry: &Entry| entry.kind == KIND_LOST;
        entry.records.is_none_or(|records| {
            let rises = records.first_offset >= self.cache.end_offset();
            records.count > 0 && (rises || is_lost(entry) || self.cache.entries(0).any(is_lost))
        })
    }
}

fn beyond(cursor: Option<LogId>) -> (Bound<LogId>, Bound<LogId>) {
    (cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

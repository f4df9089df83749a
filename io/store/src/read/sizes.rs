//! Adding up the payloads of a log's records, from its end backwards.
//!
//! An index entry knows the sum under it. So only an index entry that is cut by a bound, or in which the limit is
//! reached, is opened.

use std::rc::Rc;

use corelog_runtime::Io;

use super::fetch::fetch_span;
use super::index;
use super::plan::Span;
use crate::format::extent;
use crate::index_entry::IndexEntry;
use crate::logs::Log;
use crate::range_map::Interval;
use crate::read::Reads;
use crate::{Entry, LogId};

/// The logs measured before other tasks get a turn.
const SLICE_LOGS: usize = 64;

/// The newest entries of a log whose records fit within a limit.
pub(super) struct Newest {
    /// No entry before this one fits.
    pub first_index: u64,
    bytes: u64,
    limit: u64,
    /// The index entries still to add, the newest last, each with the indexes that count.
    stack: Vec<Interval<IndexEntry>>,
}

impl Newest {
    /// Adds the entries through `through_index` that are not yet in a block through `durable`.
    pub fn new(log: &Log, durable: u64, through_index: u64, limit: u64) -> Self {
        let meta = &log.meta;
        let mut newest = Self { first_index: meta.first_index(), bytes: 0, limit, stack: Vec::new() };
        let unwritten = log.cache.first_after(durable).unwrap_or(meta.last_index + 1);
        for piece in meta.patches.pieces(meta.first_index(), through_index.min(unwritten - 1)) {
            newest.push(meta.segment(piece.first).value, piece.first, piece.last);
        }
        newest.add(log.cache.entries((unwritten - log.cache_start()) as usize), unwritten, through_index);
        newest
    }

    /// An unreadable extent or node counts as a whole. If the limit is reached in it, all of it is taken to fit.
    pub async fn finish<I: Io>(mut self, reads: &Reads<I>, log: LogId) -> Self {
        while let Some(Interval { first, last, value: row }) = self.stack.pop() {
            let whole = !row.truncated && (first, last) == (row.first_index, row.last_index);
            let sum = self.bytes.saturating_add(row.summary.record_bytes);
            if !row.summary.has_records() || whole && sum <= self.limit {
                self.bytes = sum;
            } else if whole && first == last {
                self.stop(last + 1);
            } else if !self.open(reads, log, &row, first, last).await {
                self.bytes = sum;
                if sum > self.limit {
                    self.stop(first);
                }
            }
        }
        self
    }

    async fn open<I: Io>(&mut self, reads: &Reads<I>, id: LogId, row: &IndexEntry, first: u64, last: u64) -> bool {
        if !row.is_extent() {
            let rows = index::children(reads, id, row).await.ok().flatten();
            return rows.map(|rows| self.push(&rows, first, last)).is_some();
        }
        if let Some(log) = reads.ctx.logs.borrow().get(id).filter(|log| log.cache_start() <= first)
            && last <= log.meta.last_index
        {
            let cached = log.cache.entries((first - log.cache_start()) as usize);
            self.add(cached.take((last + 1 - first) as usize), first, last);
            return true;
        }
        let entries = fetch_span(reads, id, &Span::of(*row)).await.pop().and_then(|fetched| fetched.ok().flatten());
        entries.map(|entries| self.add(entries.iter(), first, last)).is_some()
    }

    fn push(&mut self, rows: &[IndexEntry], first: u64, last: u64) {
        let part = |row: &IndexEntry| Interval {
            first: first.max(row.first_index),
            last: last.min(row.last_index),
            value: *row,
        };
        self.stack.extend(rows.iter().map(part).filter(|part| part.first <= part.last));
    }

    fn add<'a>(&mut self, entries: impl DoubleEndedIterator<Item = &'a Entry>, first: u64, last: u64) {
        for entry in entries.rev().filter(|entry| (first..=last).contains(&entry.index)) {
            self.bytes = self.bytes.saturating_add(extent::summary(entry).record_bytes);
            if self.bytes > self.limit {
                return self.stop(entry.index + 1);
            }
        }
    }

    fn stop(&mut self, first_index: u64) {
        self.first_index = first_index;
        self.stack.clear();
    }
}

/// Starts to correct the record bytes of the logs that have lost entries, unless that is under way.
pub(crate) fn remeasure<I: Io>(reads: &Rc<Reads<I>>) {
    if reads.ctx.logs.borrow().unmeasured.is_empty() || std::mem::replace(&mut reads.state.borrow_mut().measuring, true)
    {
        return;
    }
    reads.ctx.disk.io.spawn(measure(reads.clone()));
}

async fn measure<I: Io>(reads: Rc<Reads<I>>) {
    // Round-robin keeps a log that is trimmed all the time from starving the others.
    let mut cursor = LogId::default();
    for count in 1.. {
        let Some(id) = reads.ctx.logs.borrow_mut().next_unmeasured(cursor).filter(|_| !reads.ctx.is_stopped()) else {
            break;
        };
        cursor = LogId { replica: id.replica.wrapping_add(1), ..id };
        let begin = |log: &Log| (Newest::new(log, reads.durable(), u64::MAX, u64::MAX), log.epoch, log.appended_bytes);
        let Some((newest, epoch, appended)) = reads.ctx.logs.borrow().get(id).map(begin) else { continue };
        let _pin = reads.ctx.disk.pin();
        let bytes = newest.finish(&reads, id).await.bytes;
        reads.ctx.logs.borrow_mut().measured(id, epoch, appended, bytes);
        if count % SLICE_LOGS == 0 {
            reads.ctx.disk.io.yield_now().await;
        }
    }
    reads.state.borrow_mut().measuring = false;
}

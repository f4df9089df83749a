//! One read from the disk: walk the index to make a plan, fetch the extents, verify them. This bypasses the cache.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use corelog_runtime::Io;
use futures_util::future::join_all;

use super::fetch::fetch_span;
use super::index;
use super::plan::ReadPlan;
use super::query::{Batch, Query, Source};
use super::sizes::Newest;
use crate::damage::LogRange;
use crate::index_entry::{IndexEntry, Summary};
use crate::logs::{Log, Logs};
use crate::range_map::Interval;
use crate::read::Reads;
use crate::{Entry, KIND_LOST, ReadError, ReadFrom, Records};

/// The most index entries copied out of a log for one pass.
const PASS_ROWS: usize = 512;

/// What one step of a probe reads.
const PROBE_BYTES: usize = 256 << 10;

/// `epoch` is that of the log when the read was asked for.
pub(super) async fn read<I: Io>(reads: &Reads<I>, query: &Query, epoch: u64) -> Result<Vec<Entry>, ReadError> {
    let _pin = reads.ctx.disk.pin();
    let mut cursor = 0;
    if let ReadFrom::Newest(bytes) = query.from {
        let begin = |log: &Log| Newest::new(log, reads.durable(), query.through_index, bytes);
        let newest = reads.ctx.logs.borrow().get(query.log).map(begin);
        cursor = newest.ok_or(ReadError::Changed)?.finish(reads, query.log).await.first_index;
    }
    // An index entry's summary also counts entries that have been cut off either end, so a pass may find nothing.
    loop {
        let mut pass = {
            let logs = reads.ctx.logs.borrow();
            let log = logs.get(query.log).filter(|log| log.epoch == epoch).ok_or(ReadError::Changed)?;
            match query.locate(log, cursor) {
                Source::Memory(result) => return result,
                Source::Disk { segment, first_index, last_index } => {
                    Pass::new(query, &logs, segment, first_index, last_index)
                }
            }
        };
        match pass.run(reads).await {
            Ok(entries) if entries.is_empty() => cursor = pass.visited + 1,
            Err(ReadError::Changed) => {}
            result => return result,
        }
    }
}

/// Reads the first durable entries of `range` from the disk, whatever is cached, and notes any damage.
/// `None` if there are none.
pub(crate) async fn probe<I: Io>(reads: &Reads<I>, range: LogRange) -> Option<Result<Vec<Entry>, ReadError>> {
    let (id, from, through) = range;
    let _pin = reads.ctx.disk.pin();
    let query =
        Query { log: id, from: ReadFrom::Index(from), through_index: through, max_bytes: PROBE_BYTES, locating: false };
    let mut pass = {
        let logs = reads.ctx.logs.borrow();
        let log = logs.get(id)?;
        let durable = log.cache.first_after(reads.durable()).map_or(log.meta.last_index, |next| next - 1);
        let first_index = from.max(log.meta.first_index());
        let segment = log.meta.segment(first_index);
        let last_index = through.min(durable).min(segment.last);
        (first_index <= last_index).then(|| Pass::new(&query, &logs, segment, first_index, last_index))?
    };
    Some(pass.run(reads).await)
}

struct Pass<'a> {
    query: &'a Query,
    first_index: u64,
    last_index: u64,
    /// The first and last index that no other patch hides. Damage reaches that far, whatever the read wants.
    segment: (u64, u64),
    /// The log's epoch and the generation of repairs when the index entries were copied.
    version: (Option<u64>, u64),
    /// The index entries still to visit, the next one last, each with an offset that its records do not reach.
    stack: Vec<(IndexEntry, u64)>,
    /// Those offsets for the planned extents that were truncated, by first index.
    ceilings: BTreeMap<u64, u64>,
    /// Every entry through this one has been planned or ruled out.
    visited: u64,
    /// The last extent that was planned, or the node that barred the way.
    met: Option<IndexEntry>,
}

impl<'a> Pass<'a> {
    fn new(query: &'a Query, logs: &Logs, segment: Interval<&[IndexEntry]>, first_index: u64, last_index: u64) -> Self {
        let mut pass = Self {
            query,
            first_index,
            last_index,
            segment: (segment.first, segment.last),
            version: (logs.epoch(query.log), logs.damage.generation),
            stack: Vec::new(),
            ceilings: BTreeMap::new(),
            visited: first_index,
            met: None,
        };
        pass.descend(&segment.value[..segment.value.len().min(PASS_ROWS)], u64::MAX, u64::MAX);
        pass
    }

    /// `rows` end at `last_index`, whatever they say.
    fn descend(&mut self, rows: &[IndexEntry], last_index: u64, mut ceiling: u64) {
        for row in rows.iter().rev().filter(|row| row.first_index <= last_index) {
            if row.first_index <= self.last_index && row.last_index >= self.first_index {
                self.stack.push((row.through(last_index), ceiling));
            }
            ceiling = ceiling.min(IndexEntry::floor([row]));
        }
    }

    /// Fails with [`ReadError::Changed`] if it met damage that may no longer be part of the log.
    async fn run<I: Io>(&mut self, reads: &Reads<I>) -> Result<Vec<Entry>, ReadError> {
        let result = match self.plan(reads).await {
            Ok(_) if self.query.locating && self.met.is_some_and(|row| is_one_entry(&row)) => {
                return Ok(self.synthetic_entry());
            }
            Ok(plan) => self.fetch(reads, &plan).await,
            Err(error) => Err(error),
        };
        match result {
            Err(error @ ReadError::Damaged { .. }) if self.query.locating => {
                self.met = self.met.map(|row| IndexEntry { summary: unreadable_part(&row, &error), ..row });
                Ok(self.synthetic_entry())
            }
            result => result,
        }
    }

    /// A synthetic entry without a payload, which covers all the records of `met`.
    fn synthetic_entry(&self) -> Vec<Entry> {
        let Some(IndexEntry { first_index, term, summary, .. }) = self.met else { return Vec::new() };
        let Summary { first_offset, end_offset, max_time, max_logged_at: logged_at, .. } = summary;
        let count = u32::try_from(end_offset.saturating_sub(first_offset)).unwrap_or(u32::MAX);
        let records = (count > 0).then_some(Records { first_offset, count, max_time });
        let (index, kind) = (first_index.max(self.first_index), if summary.lost { KIND_LOST } else { 0 });
        vec![Entry { index, term, kind, logged_at, records, payload: Bytes::new() }]
    }

    async fn plan<I: Io>(&mut self, reads: &Reads<I>) -> Result<ReadPlan, ReadError> {
        let mut plan = ReadPlan::default();
        while !plan.is_full(self.query.max_bytes)
            && let Some((row, ceiling)) = self.stack.pop()
        {
            let started = !plan.spans.is_empty();
            if !self.query.wants(&row.summary, started) {
                self.visited = row.last_index.min(self.last_index);
            } else if row.is_extent() {
                if !plan.has_room_for(&row, self.query.max_bytes) {
                    break;
                }
                self.visited = row.last_index.min(self.last_index);
                self.ceilings.extend(row.truncated.then_some((row.first_index, ceiling)));
                self.met = Some(row);
                plan.push(row);
            } else {
                match index::children(reads, self.query.log, &row).await {
                    Ok(Some(rows)) => {
                        reads.ctx.mark_readable(self.query.log, &row);
                        self.descend(&rows, row.last_index, ceiling);
                    }
                    _ if started => break,
                    failure => {
                        let error = self.unreadable(reads, &row, ceiling, failure.err());
                        if self.query.wants(&unreadable_part(&row, &error), false) {
                            self.met = Some(row);
                            return Err(error);
                        }
                        self.visited = row.last_index.min(self.last_index);
                    }
                }
            }
        }
        Ok(plan)
    }

    async fn fetch<I: Io>(&self, reads: &Reads<I>, plan: &ReadPlan) -> Result<Vec<Entry>, ReadError> {
        let granted = reads.state.borrow_mut().budget.ask(plan.buffer_bytes());
        granted.wait().await;
        let fetched = join_all(plan.spans.iter().map(|span| fetch_span(reads, self.query.log, span))).await;
        reads.state.borrow_mut().budget.release(plan.buffer_bytes());

        let mut batch = Batch::new(self.query);
        for (row, entries) in plan.spans.iter().flat_map(|span| &span.extents).zip(fetched.into_iter().flatten()) {
            match entries {
                Ok(Some(entries)) => {
                    reads.ctx.mark_readable(self.query.log, row);
                    let shown = self.first_index..=self.last_index;
                    if !batch.fill(entries.iter().filter(|entry| shown.contains(&entry.index))) {
                        break;
                    }
                }
                failure => {
                    let ceiling = self.ceilings.get(&row.first_index).copied().unwrap_or(u64::MAX);
                    let error = self.unreadable(reads, row, ceiling, failure.err());
                    // What precedes the damage is served, and the next read fails.
                    if batch.is_started() {
                        break;
                    }
                    if self.query.wants(&unreadable_part(row, &error), false) {
                        return Err(error);
                    }
                }
            }
        }
        Ok(batch.entries)
    }

    fn unreadable<I: Io>(
        &self,
        reads: &Reads<I>,
        row: &IndexEntry,
        ceiling: u64,
        refusal: Option<io::Error>,
    ) -> ReadError {
        if let Some(refusal) = refusal.filter(|refusal| refusal.kind() != io::ErrorKind::NotFound) {
            return ReadError::Unavailable(refusal.to_string());
        }
        let (mut logs, log) = (reads.ctx.logs.borrow_mut(), self.query.log);
        if (logs.epoch(log), logs.damage.generation) != self.version {
            return ReadError::Changed;
        }
        tracing::debug!(target: "branch", "read met damage");
        let reach = (log, row.first_index.max(self.segment.0), row.last_index.min(self.segment.1));
        logs.mark_damaged(reach, *row, ceiling);
        reads.ctx.ring_for_damage(&logs);
        let (first_index, last_index) = (row.first_index.max(self.first_index), row.last_index.min(self.last_index));
        let offsets = unrepaired_offsets(&logs, (log, first_index, last_index));
        let Range { start, end } = offsets.unwrap_or(row.summary.first_offset..row.summary.end_offset);
        ReadError::Damaged { first_index, last_index, first_offset: start, end_offset: end }
    }
}

/// The summary of `row`, with only the offsets that `error` reports as damaged.
fn unreadable_part(row: &IndexEntry, error: &ReadError) -> Summary {
    match *error {
        ReadError::Damaged { first_offset, end_offset, .. } => Summary { first_offset, end_offset, ..row.summary },
        _ => row.summary,
    }
}

/// Whether the index entry says all that there is to locate of an entry.
fn is_one_entry(row: &IndexEntry) -> bool {
    row.is_extent() && row.first_index == row.last_index && !row.truncated && row.summary.has_records()
}

/// The offsets of the damaged range that covers `first..=last`. They shrink as parts of its index entry are repaired.
fn unrepaired_offsets(logs: &Logs, (log, first, last): LogRange) -> Option<Range<u64>> {
    let [range] = logs.damage.within(log, first, last) else { return None };
    let patches = &logs.get(log)?.meta.patches;
    (range.value.is_open() && range.first <= first && last <= range.last)
        .then(|| logs.damage.offsets(log, range, patches))
}

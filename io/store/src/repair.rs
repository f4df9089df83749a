//! Replacing damaged entries by a peer's copies, by those in the cache, or by placeholders.
//!
//! Replacements are appended to the shared log as patches, like any other change. Nothing is overwritten, so a crash
//! cannot harm what shares a sector with the damage.

use std::ops::Range;

use corelog_runtime::{AlignedBuf, Io};

use crate::context::Context;
use crate::damage::DamagedRange;
use crate::format::{extent, lost};
use crate::index_entry::{IndexEntry, Summary};
use crate::range_map::Interval;
use crate::stage::Stage;
use crate::{Entry, KIND_LOST, LogId, MAX_PAYLOAD, Records};

/// The most placeholders in one go, which bounds the memory that a large loss takes.
const PLACEHOLDERS: u64 = 16_384;

/// Stages replacements for one log.
pub(crate) struct Repair<'a, I: Io> {
    pub ctx: &'a Context<I>,
    pub stage: &'a mut Stage,
    pub log: LogId,
    /// The sequence of the block that is being staged.
    pub sequence: u64,
}

impl<I: Io> Repair<'_, I> {
    /// Replaces the damaged entries that are still in the cache.
    pub fn rescue_cached(&mut self) {
        let Some(start) = self.ctx.logs.borrow().get(self.log).map(|log| log.cache_start()) else { return };
        for range in self.open_ranges(start, u64::MAX) {
            let first = range.first.max(start);
            let logs = self.ctx.logs.borrow();
            let cached = logs.get(self.log).into_iter().flat_map(|log| log.cache.entries((first - start) as usize));
            let entries = cached.take_while(|entry| entry.index <= range.last).cloned().collect();
            drop(logs);
            tracing::debug!(target: "branch", "repair from the cache");
            self.replace(entries);
        }
    }

    /// Takes those of `entries` that are damaged here and match what is known of them. Returns how many.
    pub fn offer(&mut self, entries: &[Entry]) -> usize {
        let mut taken = 0;
        for run in entries.chunk_by(|one, next| one.index.checked_add(1) == Some(next.index)) {
            let (first, last) = (run[0].index, run[run.len() - 1].index);
            for range in self.open_ranges(first, last) {
                let offered = &run[(range.first.max(first) - first) as usize..=(range.last.min(last) - first) as usize];
                let (matching, refused) = offered.split_at(self.count_matching(&range, offered));
                if let Some(entry) = refused.first() {
                    tracing::debug!(target: "branch", "repair refused");
                    tracing::warn!(log = ?self.log, entry.index, entry.term, "a peer's entry is not the damaged one");
                    self.ctx.stats.borrow_mut().refused_entries += refused.len() as u64;
                }
                if !matching.is_empty() {
                    tracing::debug!(target: "branch", "repair");
                    self.replace(matching.to_vec());
                    taken += matching.len();
                }
            }
        }
        taken
    }

    /// Replaces the damaged ranges wholly within `first..=last` by placeholders. False if it must be called again.
    pub fn give_up(&mut self, first: u64, last: u64) -> bool {
        let mut allowed = PLACEHOLDERS;
        for range in self.open_ranges(first, last).iter().filter(|range| first <= range.first && range.last <= last) {
            let through = range.last.min(range.first + allowed - 1);
            if allowed > 0 {
                tracing::debug!(target: "branch", "loss accepted");
                tracing::warn!(log = ?self.log, first = range.first, last = through, "entries are given up as lost");
                self.replace(self.placeholders(range, through));
                allowed -= through + 1 - range.first;
            }
            if through < range.last {
                return false;
            }
        }
        true
    }

    fn open_ranges(&self, first: u64, last: u64) -> Vec<Interval<DamagedRange>> {
        let logs = self.ctx.logs.borrow();
        logs.damage.within(self.log, first, last).iter().filter(|range| range.value.is_open()).copied().collect()
    }

    /// How many of the first of `offered`, which lie in `range`, can be the entries that were there.
    fn count_matching(&self, range: &Interval<DamagedRange>, offered: &[Entry]) -> usize {
        let logs = self.ctx.logs.borrow();
        let meta = &logs.get(self.log).expect("only a log that exists has damage").meta;
        let row = &range.value.row;
        let mut next_offset = row.summary.first_offset;
        let matches =
            |entry: &&Entry| entry.term == meta.term(entry.index) && fits(entry, &row.summary, &mut next_offset);
        let count = offered.iter().take_while(matches).count();
        let whole = row.is_extent() && !row.truncated && count as u64 == row.last_index + 1 - row.first_index;
        let real = !row.summary.lost && offered.iter().all(|entry| entry.kind != KIND_LOST);
        match self.ctx.disk.live(row.file) {
            Some(file) if whole && real => {
                let checksum = extent::encode(&mut AlignedBuf::new(), file.salt, self.log, offered);
                if checksum == row.checksum { count } else { 0 }
            }
            _ => count,
        }
    }

    fn placeholders(&self, range: &Interval<DamagedRange>, through: u64) -> Vec<Entry> {
        let logs = self.ctx.logs.borrow();
        let meta = &logs.get(self.log).expect("only a log that exists has damage").meta;
        let (offsets, summary) = (logs.damage.offsets(self.log, range, &meta.patches), range.value.row.summary);
        let placeholder = |index| {
            let records = share(&offsets, range.last - index, summary.max_time);
            let (term, logged_at) = (meta.term(index), summary.max_logged_at);
            Entry { index, term, kind: KIND_LOST, logged_at, records, payload: lost::encode(records) }
        };
        (range.first..=through).map(placeholder).collect()
    }

    fn replace(&mut self, entries: Vec<Entry>) {
        let summary = entries.iter().map(extent::summary).fold(Summary::default(), Summary::merge);
        let (first_index, last_index) = (entries[0].index, entries[entries.len() - 1].index);
        let row = IndexEntry { first_index, last_index, summary, ..IndexEntry::default() };
        self.ctx.logs.borrow_mut().damage.stage(self.log, row, self.sequence);
        let placeholders = entries.iter().filter(|entry| entry.kind == KIND_LOST).count();
        self.ctx.stats.borrow_mut().lost_entries += placeholders as u64;
        self.stage.patch(self.log, entries);
    }
}

/// Whether `entry` can be under an index entry with `summary`, after records that end at `next_offset`.
fn fits(entry: &Entry, summary: &Summary, next_offset: &mut u64) -> bool {
    if entry.kind == KIND_LOST {
        return entry.payload == lost::encode(entry.records)
            && entry.records == Records::of_placeholder(&entry.payload);
    }
    if entry.payload.len() > MAX_PAYLOAD || entry.records.is_some_and(|records| records.count == 0) {
        return false;
    }
    // Placeholders say nothing of how the real entries shared the offsets.
    if summary.lost {
        return true;
    }
    if entry.records.is_none() {
        return summary.bare;
    }
    let own = extent::summary(entry);
    own.first_offset >= std::mem::replace(next_offset, own.end_offset)
        && own.end_offset <= summary.end_offset
        && own.max_logged_at <= summary.max_logged_at
        && own.max_time <= summary.max_time
}

/// The offsets of a placeholder that `later` more follow. The last placeholder takes as many as it can hold, so that a
/// replay that starts among the placeholders still learns where the offsets end.
fn share(offsets: &Range<u64>, later: u64, max_time: i64) -> Option<Records> {
    let end = offsets.end.saturating_sub(later.saturating_mul(u32::MAX.into()));
    let count = u32::try_from(end.saturating_sub(offsets.start)).unwrap_or(u32::MAX);
    (count > 0).then(|| Records { first_offset: end - u64::from(count), count, max_time })
}

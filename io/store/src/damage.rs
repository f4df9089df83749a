//! The ranges of entries that are known to be damaged, and the events that the host has yet to get. None is stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::index_entry::IndexEntry;
use crate::range_map::{Interval, RangeMap};
use crate::{Damage, LogId};

#[derive(Clone, Copy)]
pub(crate) struct DamagedRange {
    /// The extent or node that is damaged. Once a repair is staged, it sums up the replacements.
    pub row: IndexEntry,
    /// Where the records of later entries start. An index entry that was truncated claims offsets beyond it.
    pub ceiling: u64,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Found,
    Announced,
    /// The block with this sequence holds the replacements.
    Staged(u64),
}

impl DamagedRange {
    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Staged(_))
    }
}

/// A log, and the first and last index of a range of its entries.
pub(crate) type LogRange = (LogId, u64, u64);

#[derive(Default)]
pub(crate) struct DamagedRanges {
    logs: BTreeMap<LogId, RangeMap<DamagedRange>>,
    unannounced: BTreeSet<LogId>,
    /// Which block repairs which log, oldest first.
    staged: VecDeque<(u64, LogId)>,
    repaired: VecDeque<LogRange>,
    /// Changes when a repair becomes durable or extents move, so that an earlier read does not report stale damage.
    pub generation: u64,
}

impl DamagedRanges {
    /// The damaged ranges of a log that hold any index from `first` through `last`.
    pub fn within(&self, log: LogId, first: u64, last: u64) -> &[Interval<DamagedRange>] {
        self.logs.get(&log).map_or(&[], |damage| damage.overlapping(first, last))
    }

    /// Records the parts of a range that were not yet known to be damaged.
    pub fn open(&mut self, (log, first, last): LogRange, row: IndexEntry, ceiling: u64) {
        let range = DamagedRange { row, ceiling, state: State::Found };
        if first <= last && self.logs.entry(log).or_default().fill(first, last, range) {
            tracing::error!(?log, first, last, row.file, row.position, "entries are damaged");
            self.unannounced.insert(log);
        }
    }

    /// Drops what is known of entries that are gone or replaced.
    pub fn forget(&mut self, (log, first, last): LogRange) {
        if let Some(damage) = self.logs.get_mut(&log) {
            damage.remove(first, last);
            if damage.all().is_empty() {
                self.logs.remove(&log);
            }
        }
    }

    /// Follows a damaged extent to its copy.
    pub fn relocate(&mut self, log: LogId, old: &IndexEntry, copy: &IndexEntry) {
        let damage = self.logs.get_mut(&log).into_iter().flat_map(RangeMap::values_mut);
        for DamagedRange { row, .. } in damage.filter(|range| range.row.address() == old.address()) {
            (row.file, row.position, row.checksum) = (copy.file, copy.position, copy.checksum);
        }
    }

    /// Lowers the ceilings to `offset`, where the log's next record is.
    pub fn bound(&mut self, log: LogId, offset: u64) {
        if let Some(damage) = self.logs.get_mut(&log) {
            let higher = damage.values_mut().rev().take_while(|range| range.ceiling > offset);
            higher.for_each(|range| range.ceiling = offset);
        }
    }

    /// Notes that block `sequence` will replace the entries of `row`.
    pub fn stage(&mut self, log: LogId, row: IndexEntry, sequence: u64) {
        let range = DamagedRange { row, ceiling: u64::MAX, state: State::Staged(sequence) };
        self.logs.entry(log).or_default().put(row.first_index, row.last_index, range);
        if self.staged.back() != Some(&(sequence, log)) {
            self.staged.push_back((sequence, log));
        }
    }

    /// Closes the damaged ranges whose replacements are in blocks through `durable`.
    pub fn settle(&mut self, durable: u64) {
        while let Some((sequence, log)) = self.staged.pop_front_if(|staged| staged.0 <= durable) {
            self.generation += 1;
            self.close((log, 0, u64::MAX), |range| range.state == State::Staged(sequence));
        }
    }

    /// Clears the damage of `row`, which was read successfully after a transient error.
    pub fn mark_readable(&mut self, log: LogId, row: &IndexEntry) {
        let same = |range: &DamagedRange| range.is_open() && range.row.address() == row.address();
        self.close((log, row.first_index, row.last_index), same);
    }

    fn close(&mut self, (log, first, last): LogRange, healed: impl Fn(&DamagedRange) -> bool) {
        let healed: Vec<_> = self.within(log, first, last).iter().filter(|run| healed(&run.value)).copied().collect();
        for adjacent in healed.chunk_by(|one, next| one.last + 1 == next.first) {
            let log_range = (log, adjacent[0].first, adjacent[adjacent.len() - 1].last);
            self.forget(log_range);
            self.repaired.push_back(log_range);
        }
    }

    /// Whether there may be an event for the host.
    pub fn has_events(&self) -> bool {
        !self.unannounced.is_empty() || !self.repaired.is_empty()
    }

    pub fn next_repaired(&mut self) -> Option<LogRange> {
        self.repaired.pop_front()
    }

    /// The next run of adjacent damaged ranges that has not been reported to the host.
    pub fn next_found(&mut self) -> Option<LogRange> {
        loop {
            let log = *self.unannounced.first()?;
            let found = |run: &&Interval<DamagedRange>| run.value.state == State::Found;
            let mut damage = self.within(log, 0, u64::MAX).iter().filter(found).copied().peekable();
            let mut adjacent: Vec<Interval<DamagedRange>> = Vec::new();
            while let Some(run) = damage.next_if(|run| adjacent.last().is_none_or(|last| last.last + 1 == run.first)) {
                adjacent.push(run);
            }
            if let (Some(first), Some(last), Some(damage)) =
                (adjacent.first(), adjacent.last(), self.logs.get_mut(&log))
            {
                adjacent.iter().for_each(|run| {
                    damage.put(run.first, run.last, DamagedRange { state: State::Announced, ..run.value })
                });
                return Some((log, first.first, last.last));
            }
            self.unannounced.remove(&log);
        }
    }

    /// The offsets of a damaged range: those of its index entry, less the parts that have been replaced.
    pub fn offsets(&self, log: LogId, range: &Interval<DamagedRange>, patches: &RangeMap<IndexEntry>) -> Range<u64> {
        let DamagedRange { row, ceiling, .. } = range.value;
        let replacements = |first, last| {
            let staged = self.within(log, first, last).iter().filter(|run| !run.value.is_open());
            let staged = staged.map(|run| Interval { first: run.first, last: run.last, value: run.value.row });
            patches.overlapping(first, last).iter().copied().chain(staged).filter(|run| run.value.summary.has_records())
        };
        // A replacement that has lost entries at one end no longer knows its offset there.
        let earlier = replacements(row.first_index, range.first - 1);
        let earlier = earlier.filter(|run| run.last < range.first && run.last == run.value.last_index);
        let start = earlier.map(|run| run.value.summary.end_offset).fold(row.summary.first_offset, u64::max);
        let later = replacements(range.last + 1, row.last_index);
        let later = later.filter(|run| run.first > range.last && run.first == run.value.first_index);
        let end = later.map(|run| run.value.summary.first_offset).fold(row.summary.end_offset.min(ceiling), u64::min);
        if start < end { start..end } else { 0..0 }
    }

    /// A log's damaged ranges as the host sees them, with adjacent ones joined.
    pub fn describe(&self, log: LogId, patches: &RangeMap<IndexEntry>) -> Vec<Damage> {
        let joined = |one: &Interval<DamagedRange>, next: &Interval<DamagedRange>| {
            one.last + 1 == next.first && one.value.is_open() == next.value.is_open()
        };
        let describe = |adjacent: &[Interval<DamagedRange>]| {
            let offsets =
                adjacent.iter().map(|range| self.offsets(log, range, patches)).filter(|range| !range.is_empty());
            Damage {
                first_index: adjacent[0].first,
                last_index: adjacent[adjacent.len() - 1].last,
                offsets: offsets.reduce(|all, next| all.start..all.end.max(next.end)).unwrap_or(0..0),
                has_entries_without_records: adjacent.iter().any(|range| range.value.row.summary.bare),
                repairing: !adjacent[0].value.is_open(),
            }
        };
        self.within(log, 0, u64::MAX).chunk_by(joined).map(describe).collect()
    }
}

//! The entries that are known to be damaged, and what the host has yet to hear of them. None of it is stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::row::Row;
use crate::runs::{Run, Runs};
use crate::{Damage, LogId};

#[derive(Clone, Copy)]
pub(crate) struct Wound {
    /// The extent or node that is damaged. Once a repair is staged, it sums up the replacements.
    pub row: Row,
    /// Where the records of later entries start. A row that was truncated claims offsets beyond it.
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

impl Wound {
    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Staged(_))
    }
}

/// A log, and the first and last of some of its indexes.
pub(crate) type Stretch = (LogId, u64, u64);

#[derive(Default)]
pub(crate) struct Wounds {
    logs: BTreeMap<LogId, Runs<Wound>>,
    unannounced: BTreeSet<LogId>,
    /// Which block repairs which log, oldest first.
    staged: VecDeque<(u64, LogId)>,
    repaired: VecDeque<Stretch>,
    /// Changes when a repair becomes durable or extents move, so that a read that began before it does not blame the old place.
    pub generation: u64,
}

impl Wounds {
    /// The wounds of a log that hold any index from `first` through `last`.
    pub fn within(&self, log: LogId, first: u64, last: u64) -> &[Run<Wound>] {
        self.logs.get(&log).map_or(&[], |wounds| wounds.overlapping(first, last))
    }

    /// Notes damage, as far as it is news.
    pub fn open(&mut self, (log, first, last): Stretch, row: Row, ceiling: u64) {
        if first <= last
            && self.logs.entry(log).or_default().fill(first, last, Wound { row, ceiling, state: State::Found })
        {
            tracing::error!(?log, first, last, row.file, row.position, "entries are damaged");
            self.unannounced.insert(log);
        }
    }

    /// Drops what is known of entries that are gone or replaced.
    pub fn forget(&mut self, (log, first, last): Stretch) {
        if let Some(wounds) = self.logs.get_mut(&log) {
            wounds.remove(first, last);
            if wounds.all().is_empty() {
                self.logs.remove(&log);
            }
        }
    }

    /// Follows a damaged extent to its copy.
    pub fn relocate(&mut self, log: LogId, old: &Row, copy: &Row) {
        let wounds = self.logs.get_mut(&log).into_iter().flat_map(Runs::values_mut);
        for Wound { row, .. } in wounds.filter(|wound| (wound.row.file, wound.row.position) == (old.file, old.position))
        {
            (row.file, row.position, row.checksum) = (copy.file, copy.position, copy.checksum);
        }
    }

    /// Learns that the log goes on with a record at `offset`.
    pub fn bound(&mut self, log: LogId, offset: u64) {
        if let Some(wounds) = self.logs.get_mut(&log) {
            let higher = wounds.values_mut().rev().take_while(|wound| wound.ceiling > offset);
            higher.for_each(|wound| wound.ceiling = offset);
        }
    }

    /// Notes that block `sequence` will replace the entries of `row`.
    pub fn stage(&mut self, log: LogId, row: Row, sequence: u64) {
        let wound = Wound { row, ceiling: u64::MAX, state: State::Staged(sequence) };
        self.logs.entry(log).or_default().put(row.first_index, row.last_index, wound);
        if self.staged.back() != Some(&(sequence, log)) {
            self.staged.push_back((sequence, log));
        }
    }

    /// Closes the wounds whose replacements are in blocks through `durable`.
    pub fn settle(&mut self, durable: u64) {
        while let Some((sequence, log)) = self.staged.pop_front_if(|staged| staged.0 <= durable) {
            self.generation += 1;
            self.close((log, 0, u64::MAX), |wound| wound.state == State::Staged(sequence));
        }
    }

    /// Learns that `row` has been read after all, as happens when the disk's refusal passes.
    pub fn acquit(&mut self, log: LogId, row: &Row) {
        let same = |wound: &Wound| wound.is_open() && (wound.row.file, wound.row.position) == (row.file, row.position);
        self.close((log, row.first_index, row.last_index), same);
    }

    fn close(&mut self, (log, first, last): Stretch, healed: impl Fn(&Wound) -> bool) {
        let healed: Vec<_> = self.within(log, first, last).iter().filter(|run| healed(&run.value)).copied().collect();
        for adjacent in healed.chunk_by(|one, next| one.last + 1 == next.first) {
            let stretch = (log, adjacent[0].first, adjacent[adjacent.len() - 1].last);
            self.forget(stretch);
            self.repaired.push_back(stretch);
        }
    }

    /// Whether the host may have something to hear.
    pub fn has_news(&self) -> bool {
        !self.unannounced.is_empty() || !self.repaired.is_empty()
    }

    pub fn next_repaired(&mut self) -> Option<Stretch> {
        self.repaired.pop_front()
    }

    /// Adjacent wounds that the host has not heard of.
    pub fn next_found(&mut self) -> Option<Stretch> {
        loop {
            let log = *self.unannounced.first()?;
            let found = |run: &&Run<Wound>| run.value.state == State::Found;
            let mut wounds = self.within(log, 0, u64::MAX).iter().filter(found).copied().peekable();
            let mut adjacent: Vec<Run<Wound>> = Vec::new();
            while let Some(run) = wounds.next_if(|run| adjacent.last().is_none_or(|last| last.last + 1 == run.first)) {
                adjacent.push(run);
            }
            if let (Some(first), Some(last), Some(wounds)) =
                (adjacent.first(), adjacent.last(), self.logs.get_mut(&log))
            {
                adjacent
                    .iter()
                    .for_each(|run| wounds.put(run.first, run.last, Wound { state: State::Announced, ..run.value }));
                return Some((log, first.first, last.last));
            }
            self.unannounced.remove(&log);
        }
    }

    /// The offsets of a wound: those of its row, less those of the parts of the row that have been replaced.
    pub fn offsets(&self, log: LogId, wound: &Run<Wound>, patches: &Runs<Row>) -> Range<u64> {
        let Wound { row, ceiling, .. } = wound.value;
        let replacements = |first, last| {
            let staged = self.within(log, first, last).iter().filter(|run| !run.value.is_open());
            let staged = staged.map(|run| Run { first: run.first, last: run.last, value: run.value.row });
            patches.overlapping(first, last).iter().copied().chain(staged).filter(|run| run.value.summary.has_records())
        };
        // A replacement that has lost entries at one end no longer knows its offset there.
        let earlier = replacements(row.first_index, wound.first - 1);
        let earlier = earlier.filter(|run| run.last < wound.first && run.last == run.value.last_index);
        let start = earlier.map(|run| run.value.summary.end_offset).fold(row.summary.first_offset, u64::max);
        let later = replacements(wound.last + 1, row.last_index);
        let later = later.filter(|run| run.first > wound.last && run.first == run.value.first_index);
        let end = later.map(|run| run.value.summary.first_offset).fold(row.summary.end_offset.min(ceiling), u64::min);
        if start < end { start..end } else { 0..0 }
    }

    /// A log's wounds as the host sees them, with adjacent ones joined.
    pub fn describe(&self, log: LogId, patches: &Runs<Row>) -> Vec<Damage> {
        let joined = |one: &Run<Wound>, next: &Run<Wound>| {
            one.last + 1 == next.first && one.value.is_open() == next.value.is_open()
        };
        let describe = |adjacent: &[Run<Wound>]| {
            let offsets =
                adjacent.iter().map(|wound| self.offsets(log, wound, patches)).filter(|range| !range.is_empty());
            Damage {
                first_index: adjacent[0].first,
                last_index: adjacent[adjacent.len() - 1].last,
                offsets: offsets.reduce(|all, next| all.start..all.end.max(next.end)).unwrap_or(0..0),
                has_entries_without_records: adjacent.iter().any(|wound| wound.value.row.summary.bare),
                repairing: !adjacent[0].value.is_open(),
            }
        };
        self.within(log, 0, u64::MAX).chunk_by(joined).map(describe).collect()
    }
}

//! A log's metadata, which a checkpoint stores: everything but the log entries.

use bytes::Bytes;

use crate::index_entry::IndexEntry;
use crate::range_map::{Interval, RangeMap};
use crate::{Base, DoubtfulTail, LogId, RecoveredLog, Snapshot};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogMeta {
    pub state: Bytes,
    pub base: Base,
    pub last_index: u64,
    /// The first index and the term of each run of entries after `base`.
    pub terms: Vec<(u64, u32)>,
    /// The index of the log entries that have been submitted to the disk, in order. Levels never rise along it.
    pub rows: Vec<IndexEntry>,
    /// Extents that were written by repairs. They hide what `rows` has for their indexes.
    pub patches: RangeMap<IndexEntry>,
    pub snapshot: Option<Snapshot>,
}

impl LogMeta {
    pub fn first_index(&self) -> u64 {
        self.base.index + 1
    }

    /// Whether the parts agree, as they do when nothing is staged.
    pub fn is_sound(&self) -> bool {
        let fits = |patch: &Interval<IndexEntry>| {
            patch.value.is_extent()
                && patch.first >= patch.value.first_index.max(self.first_index())
                && patch.last <= patch.value.last_index.min(self.last_index)
        };
        if !self.patches.all().iter().all(fits) {
            return false;
        }
        if self.last_index <= self.base.index {
            return self.last_index == self.base.index && self.terms.is_empty() && self.rows.is_empty();
        }
        IndexEntry::cover(&self.rows, self.first_index(), self.last_index)
            && self.rows.last().is_some_and(|row| row.last_index == self.last_index)
            && self.terms.first().is_some_and(|run| run.0 == self.first_index())
            && self.terms.last().is_some_and(|run| run.0 <= self.last_index)
            && self.terms.is_sorted_by(|earlier, later| earlier.0 < later.0)
    }

    /// Adds entries of one term, through `last_index`.
    pub fn extend(&mut self, last_index: u64, term: u32) {
        if self.terms.last().is_none_or(|run| run.1 != term) {
            self.terms.push((self.last_index + 1, term));
        }
        self.last_index = last_index;
    }

    /// Records where an extent went. The base may have passed it while it was staged.
    pub fn add_location(&mut self, row: IndexEntry) {
        if row.last_index > self.base.index {
            // Most logs are small, and a vector's first growth is to four.
            self.rows.reserve_exact(usize::from(self.rows.len() < 4));
            self.rows.push(row);
        }
    }

    /// Records where the replacement of damaged entries went.
    pub fn patch(&mut self, row: IndexEntry) {
        self.patches.put(row.first_index, row.last_index, row);
        self.patches.remove(0, self.base.index);
    }

    /// The range around `index` that is in one patch or between two, with its index entries from `index` on.
    pub fn segment(&self, index: u64) -> Interval<&[IndexEntry]> {
        let Interval { first, last, value } = self.patches.at(index);
        let rows = value.map_or(&self.rows[..], std::slice::from_ref);
        let rows = &rows[..rows.partition_point(|row| row.first_index <= last)];
        Interval { first, last, value: &rows[rows.partition_point(|row| row.last_index < index)..] }
    }

    /// About how many bytes the extents of the entries from `first` through `last` have.
    pub fn extent_bytes(&self, first: u64, last: u64) -> u64 {
        let first = first.max(self.first_index());
        let rows = self.rows[self.rows.partition_point(|row| row.last_index < first)..].iter();
        let share = |row: &IndexEntry| {
            let count = (last.min(row.last_index) + 1).saturating_sub(first.max(row.first_index));
            (u128::from(row.len) * u128::from(count) / u128::from(row.last_index + 1 - row.first_index)) as u64
        };
        rows.take_while(|row| row.first_index <= last).map(share).fold(0, u64::saturating_add)
    }

    /// The term of an entry of the log.
    pub fn term(&self, index: u64) -> u32 {
        self.terms[self.terms.partition_point(|run| run.0 <= index) - 1].1
    }

    pub fn truncate(&mut self, from_index: u64) {
        self.last_index = from_index - 1;
        self.terms.truncate(self.terms.partition_point(|run| run.0 < from_index));
        self.rows.truncate(self.rows.partition_point(|row| row.first_index < from_index));
        if let Some(row) = self.rows.last_mut() {
            *row = row.through(self.last_index);
        }
        self.patches.remove(from_index, u64::MAX);
        self.drop_rows_before_start();
    }

    pub fn install(&mut self, base: Base, snapshot: Snapshot) {
        let state = std::mem::take(&mut self.state);
        *self = Self { state, base, last_index: base.index, snapshot: Some(snapshot), ..Self::default() };
    }

    pub fn advance(&mut self, base: Base) {
        self.base = base;
        self.patches.remove(0, base.index);
        self.drop_rows_before_start();
        if base.index == self.last_index {
            self.terms = Vec::new();
        } else {
            let first_index = self.first_index();
            self.terms.drain(..self.terms.partition_point(|run| run.0 <= first_index) - 1);
            self.terms[0].0 = first_index;
        }
    }

    /// Replaces the index entries that `folded` stands for.
    pub fn replace_rows(&mut self, folded: Vec<IndexEntry>) {
        let through = folded.last().map_or(0, |row| row.last_index);
        self.rows.splice(..self.rows.partition_point(|row| row.last_index <= through), folded);
        self.drop_rows_before_start();
        self.rows.shrink_to_fit();
    }

    fn drop_rows_before_start(&mut self) {
        self.rows.drain(..self.rows.partition_point(|row| row.last_index <= self.base.index));
        if self.rows.len() <= self.rows.capacity() / 4 {
            self.rows.shrink_to(2 * self.rows.len());
        }
    }

    pub fn recovered(&self, id: LogId, doubtful: Option<DoubtfulTail>) -> RecoveredLog {
        RecoveredLog {
            id,
            state: self.state.clone(),
            base: self.base,
            last_index: self.last_index,
            terms: self.terms.clone(),
            snapshot: self.snapshot.clone(),
            doubtful,
        }
    }
}

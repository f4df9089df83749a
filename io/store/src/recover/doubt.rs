//! Doubtful tails: bad extents that no mark covers.
//!
//! One disk cannot tell a torn write from one that rotted after it was acknowledged. So recovery drops such entries,
//! and tells the host that it may have had them.

use std::collections::BTreeMap;

use crate::format::block::Record;
use crate::format::whole_sectors;
use crate::index_entry::IndexEntry;
use crate::logs::Logs;
use crate::scan::ScannedRecord;
use crate::{DoubtfulTail, LogId};

/// The first doubtful extent that each log still has.
#[derive(Default)]
pub(super) struct Doubts(BTreeMap<LogId, IndexEntry>);

/// A log that recovery has truncated.
pub(crate) struct Doubt {
    /// The first extent that was dropped.
    pub extent: IndexEntry,
    pub tail: DoubtfulTail,
}

impl Doubts {
    /// Takes each record that is applied, in order.
    pub fn follow(&mut self, scanned: &ScannedRecord, is_doubtful: bool) {
        let first_index = self.0.get(&scanned.log).map(|extent| extent.first_index);
        match (&scanned.record, first_index) {
            (Record::Extent(row), None) if is_doubtful => drop(self.0.insert(scanned.log, *row)),
            (Record::Remove | Record::Install(..), Some(_)) => drop(self.0.remove(&scanned.log)),
            (Record::Truncate(from), Some(first_index)) if *from <= first_index => drop(self.0.remove(&scanned.log)),
            _ => {}
        }
    }

    /// The file and the sector in which the first doubtful extent starts.
    pub fn first_sector(&self) -> Option<(u32, u64)> {
        self.0.values().map(|extent| (extent.file, whole_sectors(extent.position))).min()
    }

    /// Drops each log's entries from its doubtful extent on.
    pub fn truncate(self, logs: &mut Logs) -> BTreeMap<LogId, Doubt> {
        let truncate = |(id, extent): (LogId, IndexEntry)| {
            tracing::debug!(target: "branch", "doubtful tail cut");
            let meta = &logs.get(id).expect("a removal ends the doubt").meta;
            let dropped = meta.rows.iter().rev().take_while(|row| row.first_index >= extent.first_index);
            let end_offset = dropped.map(|row| row.summary.end_offset).find(|end| *end > 0).unwrap_or(0);
            let last_index = meta.last_index;
            let tail = DoubtfulTail { last_index, last_term: meta.term(last_index), end_offset };
            logs.truncate(id, extent.first_index);
            (id, Doubt { extent, tail })
        };
        self.0.into_iter().map(truncate).collect()
    }
}

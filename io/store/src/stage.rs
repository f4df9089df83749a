//! The changes that the next block will hold.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::format::block::{BlockBuilder, Record};
use crate::format::extent;
use crate::{Base, Entry, LogId, Snapshot};

/// About what a log adds to the two directories of a block.
const LOG_COST: usize = 200;

#[derive(Default)]
pub(crate) struct Stage {
    changes: BTreeMap<LogId, Change>,
    /// Counts what was staged, even if a later change has undone it.
    bytes: usize,
}

/// Any series of changes to one log comes down to these, in this order.
#[derive(Default)]
struct Change {
    remove: bool,
    state: Option<Bytes>,
    install: Option<Box<(Base, Snapshot)>>,
    truncate: Option<u64>,
    entries: Vec<Entry>,
    /// Each is a run of entries in place of damaged ones.
    patches: Vec<Vec<Entry>>,
}

impl Stage {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set_state(&mut self, log: LogId, state: Bytes) {
        self.bytes += 2 * state.len();
        self.change(log).state = Some(state);
    }

    pub fn append(&mut self, log: LogId, entry: Entry) {
        self.bytes += extent::stored_len(&entry);
        self.change(log).entries.push(entry);
    }

    pub fn patch(&mut self, log: LogId, entries: Vec<Entry>) {
        self.bytes += LOG_COST + entries.iter().map(extent::stored_len).sum::<usize>();
        self.change(log).patches.push(entries);
    }

    /// `from_index` is an entry of the log.
    pub fn truncate(&mut self, log: LogId, from_index: u64) {
        let change = self.change(log);
        if change.entries.first().is_none_or(|first| from_index < first.index) {
            change.truncate = Some(from_index);
        }
        for entries in change.patches.iter_mut().chain([&mut change.entries]) {
            entries.truncate(entries.partition_point(|entry| entry.index < from_index));
        }
    }

    pub fn install(&mut self, log: LogId, base: Base, snapshot: Snapshot) {
        self.bytes += 2 * snapshot.data.len();
        let change = self.change(log);
        change.install = Some(Box::new((base, snapshot)));
        change.truncate = None;
        change.entries.clear();
        change.patches.clear();
    }

    pub fn remove(&mut self, log: LogId) {
        *self.change(log) = Change { remove: true, ..Change::default() };
    }

    fn change(&mut self, log: LogId) -> &mut Change {
        self.changes.entry(log).or_insert_with(|| {
            self.bytes += LOG_COST;
            Change::default()
        })
    }

    /// The block, ordered by log.
    pub fn builder(&self) -> BlockBuilder<'_> {
        let mut builder = BlockBuilder::default();
        for (log, change) in &self.changes {
            let records = [
                change.remove.then_some(Record::Remove),
                change.state.clone().map(Record::State),
                change.install.as_deref().map(|(base, snapshot)| Record::Install(*base, snapshot.clone())),
                change.truncate.map(Record::Truncate),
            ];
            records.into_iter().flatten().for_each(|record| builder.record(*log, record));
            builder.entries(*log, &change.entries, Record::Extent);
            change.patches.iter().for_each(|entries| builder.entries(*log, entries, Record::Patch));
        }
        builder
    }
}

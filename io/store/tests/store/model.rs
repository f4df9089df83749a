//! A reference model of the store.

use std::collections::BTreeMap;

use bytes::Bytes;
use corelog_store::{Base, DoubtfulTail, Entry, LogId, ReadFrom, RecoveredLog, Snapshot};

pub type Model = BTreeMap<LogId, ModelLog>;

#[derive(Clone, Debug)]
pub struct ModelLog {
    pub state: Bytes,
    /// Every base and snapshot since the last that is sure to be durable. A crash may go back to any of them.
    pub starts: Vec<(Base, Option<Snapshot>)>,
    /// From the first of `starts`.
    pub entries: Vec<Entry>,
    /// Changes when entries are taken back.
    pub version: u64,
}

impl ModelLog {
    pub fn new(version: u64) -> Self {
        Self { state: Bytes::new(), starts: vec![(Base::default(), None)], entries: Vec::new(), version }
    }

    pub fn base(&self) -> Base {
        self.starts.last().unwrap().0
    }

    pub fn last_index(&self) -> u64 {
        self.starts[0].0.index + self.entries.len() as u64
    }

    pub fn after(&self, index: u64) -> &[Entry] {
        &self.entries[self.entries.partition_point(|entry| entry.index <= index)..]
    }

    /// The payload of the entries with records after `index`.
    pub fn record_bytes(&self, index: u64, through_index: u64) -> u64 {
        let counted = self.after(index).iter().filter(|entry| entry.index <= through_index && entry.records.is_some());
        counted.map(|entry| entry.payload.len() as u64).sum()
    }

    /// What a read without a limit on bytes returns.
    pub fn read(&self, from: ReadFrom, through_index: u64) -> Vec<Entry> {
        let starts = |entry: &Entry| match (from, entry.records) {
            (ReadFrom::Index(index), _) => entry.index >= index,
            (_, None) => false,
            (ReadFrom::RecordsAt(index), Some(_)) => entry.index >= index,
            (ReadFrom::Offset(offset), Some(records)) => records.first_offset + u64::from(records.count) > offset,
            (ReadFrom::RecordTime(time), Some(records)) => records.max_time >= time,
            (ReadFrom::RecordTimeAt(index, time), Some(records)) => entry.index >= index && records.max_time >= time,
            (ReadFrom::LoggedTime(time), Some(_)) => entry.logged_at >= time,
            (ReadFrom::Newest(bytes), Some(_)) => self.record_bytes(entry.index - 1, through_index) <= bytes,
        };
        let entries = self.after(self.base().index).iter().skip_while(|entry| !starts(entry));
        let entries = entries.filter(|entry| matches!(from, ReadFrom::Index(_)) || entry.records.is_some());
        entries.take_while(|entry| entry.index <= through_index).cloned().collect()
    }

    /// Whether a store that had written this log may come back with `log` and `entries`.
    pub fn explains(&self, log: &RecoveredLog, entries: &[Entry]) -> bool {
        let runs = entries.chunk_by(|one, next| one.term == next.term).map(|run| (run[0].index, run[0].term));
        log.state == self.state
            && log.doubtful.map_or(log.last_index, |tail| tail.last_index) == self.last_index()
            && log.doubtful.is_none_or(|tail| self.explains_doubt(log.last_index, tail))
            && self.starts.contains(&(log.base, log.snapshot.clone()))
            && self.after(log.base.index).strip_suffix(self.after(log.last_index)) == Some(entries)
            && runs.eq(log.terms.iter().copied())
    }

    fn explains_doubt(&self, last_kept: u64, tail: DoubtfulTail) -> bool {
        let dropped = self.after(last_kept);
        let records = dropped.iter().rev().find_map(|entry| entry.records);
        // An extent that was truncated still claims the offsets that it had.
        dropped.last().is_some_and(|last| last.term == tail.last_term)
            && records.is_none_or(|last| last.first_offset + u64::from(last.count) <= tail.end_offset)
    }
}

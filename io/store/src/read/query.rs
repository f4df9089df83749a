//! Which entries a read wants, and whether memory has them.

use bytes::Bytes;

use crate::format::extent;
use crate::index_entry::{IndexEntry, Summary};
use crate::logs::Log;
use crate::range_map::Interval;
use crate::{Entry, KIND_LOST, LogId, ReadError, ReadFrom};

#[derive(Clone, Copy)]
pub(crate) struct Query {
    pub log: LogId,
    pub from: ReadFrom,
    pub through_index: u64,
    pub max_bytes: usize,
    /// Only the first entry's metadata is wanted, and not its payload.
    pub locating: bool,
}

pub(super) enum Source<'a> {
    Memory(Result<Vec<Entry>, ReadError>),
    /// The first entry wanted may be among `first_index..=last_index`, which lie in `segment`.
    Disk {
        segment: Interval<&'a [IndexEntry]>,
        first_index: u64,
        last_index: u64,
    },
}

impl Query {
    /// Looks for the first entry wanted, given that none is before `cursor`.
    pub(super) fn locate<'a>(&self, log: &'a Log, cursor: u64) -> Source<'a> {
        let meta = &log.meta;
        let mut first_index = match self.from {
            ReadFrom::Index(index) if index < meta.first_index() => {
                return Source::Memory(Err(ReadError::Compacted { first_index: meta.first_index() }));
            }
            ReadFrom::Index(index) => index.max(cursor),
            ReadFrom::RecordsAt(index) | ReadFrom::RecordTimeAt(index, _) => meta.first_index().max(index).max(cursor),
            _ => meta.first_index().max(cursor),
        };
        if first_index > self.through_index.min(meta.last_index) {
            return Source::Memory(Ok(Vec::new()));
        }
        if let ReadFrom::Offset(offset) = self.from
            && let Some(skipped) = log.cache.seek(offset)
        {
            return self.read_cache(log, skipped);
        }
        let cache_start = log.cache_start();
        if first_index >= cache_start {
            return self.read_cache(log, (first_index - cache_start) as usize);
        }
        // Only entries before the cache are sure to have reached the disk.
        let last_index = self.through_index.min(cache_start - 1);
        while first_index <= last_index {
            let segment = meta.segment(first_index);
            let last_index = last_index.min(segment.last);
            let mut rows = segment.value.iter().take_while(|row| row.first_index <= last_index);
            if let Some(skipped) = rows.position(|row| self.wants(&row.summary, false)) {
                let segment = Interval { value: &segment.value[skipped..], ..segment };
                return Source::Disk { segment, first_index, last_index };
            }
            first_index = last_index + 1;
        }
        self.read_cache(log, 0)
    }

    fn read_cache(&self, log: &Log, skipped: usize) -> Source<'static> {
        let mut batch = Batch::new(self);
        batch.fill(log.cache.entries(skipped));
        Source::Memory(Ok(batch.entries))
    }

    /// Whether entries with these bounds can start the read, or continue it once it has `started`.
    pub(super) fn wants(&self, summary: &Summary, started: bool) -> bool {
        let reached = match self.from {
            ReadFrom::Index(_) => return true,
            ReadFrom::Offset(offset) => summary.end_offset > offset,
            ReadFrom::RecordTime(time) | ReadFrom::RecordTimeAt(_, time) => summary.max_time >= time,
            ReadFrom::LoggedTime(time) => summary.max_logged_at >= time,
            ReadFrom::RecordsAt(_) | ReadFrom::Newest(_) => true,
        };
        summary.has_records() && (started || reached)
    }
}

/// The answer to a query as it is gathered.
pub(super) struct Batch<'a> {
    query: &'a Query,
    pub entries: Vec<Entry>,
    bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self { query, entries: Vec::new(), bytes: 0 }
    }

    pub fn is_started(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Takes those of the next entries that are wanted. Returns false once no later one can be.
    pub fn fill<'e>(&mut self, entries: impl Iterator<Item = &'e Entry>) -> bool {
        for entry in entries {
            if entry.index > self.query.through_index {
                return false;
            }
            if self.query.wants(&extent::summary(entry), self.is_started()) {
                self.bytes += extent::stored_len(entry);
                if self.is_started() && self.bytes > self.query.max_bytes {
                    return false;
                }
                if self.query.locating {
                    let kind = if entry.kind == KIND_LOST { KIND_LOST } else { 0 };
                    self.entries.push(Entry { kind, payload: Bytes::new(), ..*entry });
                    return false;
                }
                self.entries.push(entry.clone());
            }
        }
        true
    }
}

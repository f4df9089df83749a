//! Searching a partition by its records' timestamps, one batch at a time.
//!
//! The store finds the first batch whose largest timestamp reaches a given time. That alone does not answer: the record
//! may have been trimmed or lost, and the search then goes on after its batch. The largest timestamp of all is found by
//! probing such times, starting from that of the last batch, which it usually is.

use std::ops::ControlFlow::{self, Break, Continue};

use corelog_protocol::batch::{self, BatchError};
use corelog_protocol::messages::FoundOffset;
use corelog_protocol::{ErrorCode, Index, Offset, ServerError, Term, Timestamp};
use corelog_store::Entry;

use super::damage::lost_until;
use super::reader::Seek;
use super::replica::HostedPartition;

const EARLIEST: Timestamp = Timestamp(i64::MIN);

#[derive(Clone, Copy)]
pub(super) struct TimeSearch {
    /// The time that is probed, or `None` to look at the last batch.
    time: Option<Timestamp>,
    /// No earlier offset and no earlier entry has a record of that time.
    from: (Offset, Index),
    /// Set while the largest timestamp is being narrowed down.
    bounds: Option<Bounds>,
    /// The partition's end and last applied entry when the search began. Later records do not count.
    end: (Offset, Index),
}

#[derive(Clone, Copy)]
struct Bounds {
    /// A record has this timestamp.
    low: Option<i64>,
    /// None has a larger one.
    high: i64,
    /// Probes alternate between just above `low`, which ends most searches, and the middle, which bounds all of them.
    bisects: bool,
}

impl TimeSearch {
    /// For the first record of this time or later.
    pub fn first_from(time: Timestamp, hosted: &HostedPartition) -> Self {
        Self {
            time: Some(time),
            from: Default::default(),
            bounds: None,
            end: (hosted.machine.state.end(), hosted.applied),
        }
    }

    /// For the first record that has the largest timestamp.
    pub fn largest(hosted: &HostedPartition) -> Self {
        let bounds = Some(Bounds { low: None, high: i64::MAX, bisects: false });
        Self { time: None, bounds, ..Self::first_from(EARLIEST, hosted) }
    }

    /// Where to read one entry, and the last index that counts.
    pub fn next_read(&self) -> (Seek, Index) {
        let last = Seek::Offset(Offset(self.end.0.0.saturating_sub(1)));
        (self.time.map_or(last, |time| Seek::Time(time, self.from.0, self.from.1)), self.end.1)
    }

    /// Takes what that read has found. `start` is the partition's, and `memory` what a codec may keep.
    pub fn advance(
        self,
        entry: Option<Entry>,
        start: Offset,
        memory: usize,
    ) -> Result<ControlFlow<FoundOffset, Self>, ServerError> {
        let time = self.time.unwrap_or(EARLIEST);
        let found = entry.as_ref().map_or(Ok(None), |entry| first_record_from(entry, time, start, memory))?;
        let end = FoundOffset { offset: self.end.0.max(start), ..FoundOffset::default() };
        let bounds = match (entry, found, self.bounds) {
            (Some(entry), None, _) if self.time.is_some() => {
                let end = entry.records.map_or(self.from.0, |it| Offset(it.first_offset + u64::from(it.count)));
                return Ok(Continue(Self { from: (end, Index(entry.index).next()), ..self }));
            }
            (_, found, None) => return Ok(Break(found.unwrap_or(end))),
            (Some(entry), Some(found), Some(bounds)) => {
                let whole = entry.records.filter(|records| records.first_offset >= start.0);
                Bounds { low: whole.map(|records| records.max_time).or(found.record_time.map(|time| time.0)), ..bounds }
            }
            (.., Some(bounds)) if self.time.is_none() => bounds,
            (.., Some(Bounds { low: None, .. })) => return Ok(Break(end)),
            (.., Some(bounds)) => Bounds { high: time.0 - 1, ..bounds },
        };
        let (time, bounds) = match bounds.low {
            None => (EARLIEST.0, Some(bounds)),
            Some(low) if low >= bounds.high => (low, None),
            Some(low) => {
                let probe = if bounds.bisects { (low + 1).midpoint(bounds.high) } else { low + 1 };
                (probe, Some(Bounds { bisects: !bounds.bisects, ..bounds }))
            }
        };
        Ok(Continue(Self { time: Some(Timestamp(time)), from: Default::default(), bounds, ..self }))
    }
}

fn first_record_from(
    entry: &Entry,
    time: Timestamp,
    start: Offset,
    memory: usize,
) -> Result<Option<FoundOffset>, ServerError> {
    let Some(records) = entry.records.filter(|_| lost_until(entry).is_none()) else { return Ok(None) };
    let found = match batch::find_time(&entry.payload, memory, time, start) {
        Ok(found) => found,
        // A node with more memory accepted the batch. Starting with its first record skips none.
        Err(BatchError::NeedsMemory(_)) => Some((Offset(records.first_offset).max(start), time)),
        Err(error) => return Err(ServerError::new(ErrorCode::Damaged, error)),
    };
    let (logged_at, term) = (Some(Timestamp(entry.logged_at)), Some(Term(entry.term)));
    Ok(found.map(|(offset, time)| FoundOffset { offset, logged_at, record_time: Some(time), term }))
}

//! What the committed entries of a partition add up to.

use std::ops::Range;

use bytes::Bytes;
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::Progress;
use corelog_protocol::tagged::write_section;
use corelog_protocol::{ConsumerGroupId, ErrorCode, Index, Offset, ServerError, Timestamp};
use serde::{Deserialize, Serialize};

use crate::cursors::Cursors;
use crate::gaps::Gaps;
use crate::producers::Producers;
use crate::{Command, Unusable};

/// The tag of a snapshot's gaps.
const GAPS: u16 = 1;

/// A partition's committed state. It holds no records: those stay in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    start: Offset,
    end: Offset,
    droppable: Index,
    pub(crate) producers: Producers,
    cursors: Cursors,
    #[serde(skip)]
    pub(crate) gaps: Gaps,
}

impl Partition {
    /// The first offset.
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The offset after the last committed record.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// The last entry that a trim has made needless.
    pub fn droppable(&self) -> Index {
        self.droppable
    }

    /// The committed offsets from `from` on.
    pub fn readable(&self, from: Offset) -> Result<Range<Offset>, ServerError> {
        let Self { start, end, .. } = *self;
        if from < start {
            let fault = format!("offset {from} has been deleted; the partition now starts at {start}");
            return Err(ServerError::new(ErrorCode::OffsetExpired, fault));
        }
        if from > end {
            let fault = format!("offset {from} lies beyond the partition's end; use an offset from {start} to {end}");
            return Err(ServerError::new(ErrorCode::OffsetAhead, fault));
        }
        Ok(from..end)
    }

    /// If `offset` lies in a gap, the offsets of that gap.
    pub fn gap_at(&self, offset: Offset) -> Option<Range<Offset>> {
        self.gaps.at_or_after(offset).filter(|gap| gap.start <= offset).cloned()
    }

    /// How many records there are from `from` on. Gaps do not count.
    pub fn records_from(&self, from: Offset) -> u64 {
        let from = from.clamp(self.start, self.end);
        self.end.0 - from.0 - self.gaps.count_from(from)
    }

    /// How far a consumer group has come.
    pub fn progress(&self, group: ConsumerGroupId) -> Progress {
        Progress { committed: self.cursors.offset(group), start: self.start, end: self.end }
    }

    /// The consumer groups that have claimed the partition.
    pub fn consumer_groups(&self) -> impl Iterator<Item = ConsumerGroupId> {
        self.cursors.groups()
    }

    /// Applies a committed batch. The leader has checked its sequence, so it is never refused.
    pub fn apply_records(&mut self, batch: &[u8], logged_at: Timestamp) -> Result<(), Unusable> {
        let header = BatchHeader::parse(batch).map_err(|error| Unusable(error.to_string()))?;
        if header.base_offset != self.end {
            return Err(Unusable(format!("a batch has offset {}, but {} is next", header.base_offset, self.end)));
        }
        if let Some(stamp) = header.producer {
            self.producers.record(stamp, header.records, header.base_offset, logged_at);
        }
        self.end = header.end_offset();
        Ok(())
    }

    /// Raises the end to `floor`, since the offsets below it may have been given out. Returns the gap that this leaves.
    pub fn apply_floor(&mut self, floor: Offset) -> Result<Option<Range<Offset>>, Unusable> {
        if floor.0 > i64::MAX as u64 {
            return Err(Unusable(format!("an entry raises the partition's end to {floor}, which is no offset")));
        }
        let gap = (self.end < floor).then_some(self.end..floor);
        if let Some(gap) = gap.clone() {
            self.end = floor;
            self.gaps.push(gap);
        }
        Ok(gap)
    }

    /// Goes on after entries that were lost, whose records ended before `end`. Their offsets are never used again.
    pub fn apply_loss(&mut self, end: Offset) {
        self.end = self.end.max(end);
    }

    /// Applies a committed command. A refusal changes nothing, on every replica alike.
    pub fn apply_command(&mut self, command: Command) -> Result<(), ServerError> {
        match command {
            Command::Claim { group, epoch } => self.cursors.claim(group, epoch)?,
            Command::Commit { group, at } => self.cursors.commit(group, at, self.end)?,
            Command::Forget { group } => self.cursors.forget(group),
            Command::Trim { start, through } if start > self.start => {
                self.readable(start)?;
                (self.start, self.droppable) = (start, self.droppable.max(through));
                self.gaps.clip(start..self.end);
            }
            Command::Trim { .. } | Command::Barrier => {}
        }
        Ok(())
    }

    /// All of the state, for a checkpoint or a replica that is far behind.
    pub fn snapshot(&self) -> Bytes {
        let mut bytes = crate::encode(self);
        if !self.gaps.is_empty() {
            write_section(&mut bytes, GAPS, &self.gaps);
        }
        bytes.into()
    }

    /// Reads a snapshot.
    pub fn restore(snapshot: &[u8]) -> Result<Self, Unusable> {
        let state = crate::decode("partition snapshot", snapshot, |state: &mut Self, sections| {
            state.gaps = sections.take(GAPS)?.unwrap_or_default();
            Ok(())
        })?;
        if state.start > state.end || state.end.0 > i64::MAX as u64 {
            return Err(Unusable(format!("a partition snapshot spans offsets {} to {}", state.start, state.end)));
        }
        if !state.gaps.is_sound(state.start..state.end) {
            return Err(Unusable("a partition snapshot has gaps that overlap or lie outside its offsets".into()));
        }
        Ok(state)
    }
}

//! A partition's state, as its committed entries determine it.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::{CommittedOffset, Progress};
use corelog_protocol::tagged::{SectionError, write_section, write_unless_default};
use corelog_protocol::{ConsumerGroupId, ErrorCode, Index, LogChecksum, Offset, ServerError, Timestamp};
use serde::{Deserialize, Serialize};

use crate::cursors::Cursors;
use crate::gaps::Gaps;
use crate::history::Compacted;
use crate::producers::Producers;
use crate::{Command, History, Switch, Unusable};

/// The tags of a snapshot's sections.
const GAPS: u16 = 1;
const ACCEPTED_LOSSES: u16 = 2;
const LOG_CHECKSUM: u16 = 3;
const END_IS_ESTIMATE: u16 = 4;
const COMMIT_DETAILS: u16 = 10;
const APPEND_TIMES: u16 = 18;
const COMPACTED: u16 = 19;

/// A partition's committed state. It holds no records: those stay in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    start: Offset,
    end: Offset,
    droppable: Index,
    pub(crate) producers: Producers,
    pub(crate) cursors: Cursors,
    #[serde(skip)]
    pub(crate) gaps: Gaps,
    /// The first and the last entry of each range that has been given up and is still in the log.
    #[serde(skip)]
    accepted_losses: Vec<(Index, Index)>,
    /// Of the applied entries. The host maintains it, from format 2 on.
    #[serde(skip)]
    pub log_checksum: Option<LogChecksum>,
    /// Whether entries were lost since the last batch. They may have set the end higher or lower than they claim.
    #[serde(skip)]
    end_is_estimate: bool,
    #[serde(skip)]
    compacted: Option<Box<Compacted>>,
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

    /// Notes that the log need not keep this entry, or any before it.
    pub fn release_through(&mut self, index: Index) {
        self.droppable = self.droppable.max(index);
        self.accepted_losses.retain(|(_, last)| *last > self.droppable);
    }

    /// The last entry that the log need not keep.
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

    /// How many records there are from `from` on. Lost and compacted offsets do not count. Within a chunk of the history,
    /// that is an estimate.
    pub fn records_from(&self, from: Offset) -> u64 {
        let from = from.clamp(self.start, self.end);
        let (in_history, from) = match &self.compacted {
            Some(it) => (it.size_from(from).0, it.history.end.clamp(from, self.end)),
            None => (0, from),
        };
        in_history + self.end.0 - from.0 - self.gaps.count_from(from)
    }

    /// The history, which may be empty, if the log holds any chunk.
    pub fn history(&self) -> Option<&History> {
        self.compacted.as_ref().map(|it| &it.history)
    }

    /// The bytes of the history's batches from an offset on, estimated likewise.
    pub fn history_bytes_from(&self, from: Offset) -> u64 {
        self.compacted.as_ref().map_or(0, |it| it.size_from(from.max(self.start)).1)
    }

    /// The first offset that no compaction pass has cleaned.
    pub fn clean_end(&self) -> Offset {
        self.history().map_or(self.start, |history| history.clean_end.clamp(self.start, self.end))
    }

    /// Whether chunks in the log hold records that are deleted, or are left from a pass that did not end.
    pub fn has_waste(&self) -> bool {
        self.compacted.as_ref().is_some_and(|it| it.has_waste)
    }

    /// The last chunk in the log, and the partition's end at that entry.
    pub fn last_chunk(&self) -> (Index, Offset) {
        self.compacted.as_ref().map_or_else(Default::default, |it| it.last_chunk)
    }

    /// The time that its leader gave the batch at `offset`, while a retry of that batch would be recognised.
    pub fn append_time(&self, offset: Offset) -> Option<Timestamp> {
        self.producers.append_times.get(&offset).copied()
    }

    /// How far a consumer group has come.
    pub fn progress(&self, consumer_group: ConsumerGroupId) -> Progress {
        let committed = self.cursors.get(consumer_group).and_then(|cursor| cursor.offset);
        Progress { committed, start: self.start, end: self.end }
    }

    /// All that a consumer group has committed.
    pub fn committed(&self, consumer_group: ConsumerGroupId) -> Option<CommittedOffset> {
        self.cursors.get(consumer_group)?.committed()
    }

    /// Whether any entries that have been given up are still in the log.
    pub fn has_accepted_losses(&self) -> bool {
        !self.accepted_losses.is_empty()
    }

    /// Whether any entry from this one on has been given up.
    pub fn has_given_up_from(&self, first: Index) -> bool {
        self.accepted_losses.iter().any(|(_, last)| *last >= first)
    }

    /// Whether these entries have been given up.
    pub fn is_given_up(&self, entries: RangeInclusive<Index>) -> bool {
        self.accepted_losses.iter().any(|(first, last)| first <= entries.start() && entries.end() <= last)
    }

    /// The consumer groups that have claimed the partition.
    pub fn consumer_groups(&self) -> impl Iterator<Item = ConsumerGroupId> {
        self.cursors.consumer_groups()
    }

    /// Whether the group is among [`Partition::consumer_groups`].
    pub fn knows_consumer_group(&self, consumer_group: ConsumerGroupId) -> bool {
        self.cursors.get(consumer_group).is_some()
    }

    /// Applies a committed batch. The leader has checked its sequence, so it is never refused.
    pub fn apply_records(&mut self, batch: &[u8], logged_at: Timestamp) -> Result<(), Unusable> {
        let header =
            BatchHeader::parse(batch).and_then(BatchHeader::dense).map_err(|error| Unusable(error.to_string()))?;
        if std::mem::take(&mut self.end_is_estimate) && header.base_offset >= self.start {
            self.end = header.base_offset;
            self.gaps.clip(self.start..self.end);
        }
        if header.base_offset != self.end {
            return Err(Unusable(format!("a batch has offset {}, but {} is next", header.base_offset, self.end)));
        }
        if let Some(stamp) = header.producer {
            self.producers.record(stamp, &header, logged_at);
        }
        self.end = header.end_offset();
        Ok(())
    }

    /// Applies a committed chunk. Nobody reads it before a [`Switch`].
    pub fn apply_chunk(&mut self, index: Index) {
        let compacted = self.compacted.get_or_insert_default();
        if compacted.last_chunk.0 == Index(0) {
            compacted.clip(self.start);
        }
        (compacted.last_chunk, compacted.has_waste) = ((index, self.end), true);
    }

    fn apply_switch(&mut self, Switch { start, history, lost, leaves_waste }: Switch) -> Result<(), ServerError> {
        let first = history.chunks_from(self.start).first();
        if !history.is_sound(self.end) || first.is_some_and(|chunk| chunk.index <= self.droppable) {
            return Err(ServerError::new(ErrorCode::Conflict, "the history does not fit the partition; compact again"));
        }
        lost.into_iter().filter(|gap| !gap.is_empty()).for_each(|gap| self.gaps.insert(gap));
        self.gaps.clip(self.start..self.end);
        self.release_through(history.through);
        let compacted = self.compacted.get_or_insert_default();
        // A replica that has passed over lost entries has not seen every chunk.
        if let Some(last) = history.chunks.last().filter(|last| last.index > compacted.last_chunk.0) {
            compacted.last_chunk = (last.index, self.end);
        }
        (compacted.history, compacted.has_waste) = (history, leaves_waste || start < self.start);
        self.clip_history();
        Ok(())
    }

    fn apply_trim(&mut self, start: Offset, mut through: Index) {
        if let Some(compacted) = &mut self.compacted {
            compacted.has_waste |= self.start < compacted.history.end;
            // The leader may have found that entry before a switch.
            if !compacted.history.chunks_from(start).is_empty() {
                through = through.min(compacted.history.through);
            }
        }
        self.start = start;
        self.release_through(through);
        self.gaps.clip(start..self.end);
        self.clip_history();
    }

    fn clip_history(&mut self) {
        self.compacted.iter_mut().for_each(|it| it.clip(self.start));
        self.compacted.take_if(|it| it.last_chunk.0 <= self.droppable && it.history.end <= self.start);
    }

    /// Raises the end to `floor`, since the offsets below it may have been given out. Returns the gap that this leaves.
    pub fn apply_floor(&mut self, floor: Offset) -> Result<Option<Range<Offset>>, Unusable> {
        if floor.0 > i64::MAX as u64 {
            return Err(Unusable(format!("an entry raises the partition's end to {floor}, which is no offset")));
        }
        Ok(self.raise_end(floor))
    }

    fn raise_end(&mut self, floor: Offset) -> Option<Range<Offset>> {
        let gap = (self.end < floor).then_some(self.end..floor)?;
        self.end = floor;
        self.gaps.insert(gap.clone());
        Some(gap)
    }

    /// Goes on after entries that were lost, whose records ended before `end`. Their offsets are never used again.
    pub fn apply_loss(&mut self, end: Offset) {
        (self.end, self.end_is_estimate) = (self.end.max(end), true);
    }

    /// Applies a committed command. A refusal changes nothing, on every replica alike.
    pub fn apply_command(&mut self, command: Command) -> Result<(), ServerError> {
        match command {
            Command::Claim { consumer_group, .. }
            | Command::Commit { consumer_group, .. }
            | Command::Store { consumer_group, .. } => {
                let cursor = self.cursors.after(self.cursors.get(consumer_group), &command, self.end)?;
                self.cursors.put(consumer_group, cursor);
            }
            Command::Forget { consumer_group } => self.cursors.forget(consumer_group),
            Command::Trim { start, through } if start > self.start => {
                self.readable(start)?;
                self.apply_trim(start, through);
            }
            Command::Switch(switch) => self.apply_switch(*switch)?,
            Command::AcceptLoss { first, last, end } => {
                self.raise_end(end.min(Offset(i64::MAX as u64)));
                if !self.is_given_up(first..=last) {
                    self.accepted_losses.push((first, last));
                }
            }
            Command::Trim { .. } | Command::Barrier => {}
        }
        Ok(())
    }

    /// All of the state, for a checkpoint or a replica that is far behind.
    pub fn snapshot(&self) -> Bytes {
        let mut bytes = crate::encode(self);
        write_unless_default(&mut bytes, GAPS, &self.gaps);
        write_unless_default(&mut bytes, ACCEPTED_LOSSES, &self.accepted_losses);
        if let Some(checksum) = &self.log_checksum {
            write_section(&mut bytes, LOG_CHECKSUM, checksum);
            // Only state with a checksum is known to be of format 2.
            if self.end_is_estimate {
                write_section(&mut bytes, END_IS_ESTIMATE, &());
            }
        }
        write_unless_default(&mut bytes, COMMIT_DETAILS, &self.cursors.details());
        write_unless_default(&mut bytes, APPEND_TIMES, &self.producers.append_times);
        write_unless_default(&mut bytes, COMPACTED, &self.compacted);
        bytes.into()
    }

    /// Reads a snapshot.
    pub fn restore(snapshot: &[u8]) -> Result<Self, Unusable> {
        let state = crate::decode("partition snapshot", snapshot, |state: &mut Self, sections| {
            state.gaps = sections.take(GAPS)?.unwrap_or_default();
            state.accepted_losses = sections.take(ACCEPTED_LOSSES)?.unwrap_or_default();
            state.log_checksum = sections.take(LOG_CHECKSUM)?;
            state.end_is_estimate = sections.take::<()>(END_IS_ESTIMATE)?.is_some();
            let details = sections.take(COMMIT_DETAILS)?.unwrap_or_default();
            state.cursors.restore_details(details).ok_or(SectionError::BadSection(COMMIT_DETAILS))?;
            state.producers.append_times = sections.take(APPEND_TIMES)?.unwrap_or_default();
            state.compacted = sections.take(COMPACTED)?.flatten();
            state.compacted.iter_mut().for_each(|it| it.clip(state.start));
            Ok(())
        })?;
        if state.start > state.end || state.end.0 > i64::MAX as u64 {
            return Err(Unusable(format!("a partition snapshot spans offsets {} to {}", state.start, state.end)));
        }
        if !state.gaps.is_sound(state.start..state.end) {
            return Err(Unusable("a partition snapshot has gaps that overlap or lie outside its offsets".into()));
        }
        if state.history().is_some_and(|history| !history.is_sound(Offset(i64::MAX as u64))) {
            return Err(Unusable("a partition snapshot has a history whose chunks are out of order".into()));
        }
        Ok(state)
    }
}

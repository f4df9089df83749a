//! A compaction pass, without its I/O: it is fed a partition's batches, and yields the chunks of a new history.
//!
//! It first *marks* the records that a later one of their key supersedes, and then *rewrites* the others. If the keys do
//! not fit its memory, it marks in several *rounds*, each for a range of their hashes. So it may read the partition many
//! times, but writes it once.

mod key_map;
mod marks;
mod writer;

use std::ops::Range;

use bytes::Bytes;
use corelog_protocol::batch::{self, BatchError, BatchHeader, Compression, StoredRecord};
use corelog_protocol::{Index, Offset, Term, Timestamp};

use self::key_map::KeyMap;
use self::marks::Marks;
use self::writer::HistoryWriter;
use crate::{Chunk, History, KeptTombstones, Partition, Switch};

/// The marks of the clean records, and those of the dirty ones, may each take so many eighths of the memory.
const MARKS_EIGHTHS: usize = 3;
/// Records may grow as they are rewritten, so one feed ends once it has filled so many chunks.
const FED_CHUNKS: usize = 8;
/// A history has at most about this many chunks until they reach [`LARGEST_CHUNK`], so its directory stays small.
const CHUNKS: u64 = 16_384;
const LARGEST_CHUNK: u64 = 4 << 20;
/// A history remembers this many times at which tombstones were first kept, and this many terms.
const TOMBSTONE_TIMES: usize = 64;
const TERMS: usize = 1024;
/// A smaller compressed batch is joined with its neighbours even if all its records stay.
const COPIED_BATCH: usize = 4 << 10;

/// Committed records, as a read of the partition yields them.
#[derive(Clone, Debug)]
pub struct Source {
    /// Their entry. For a batch of the history, its [`History::through`].
    pub index: Index,
    /// The term of that entry.
    pub term: Term,
    /// When it was logged.
    pub logged_at: Timestamp,
    /// The offsets that it spans.
    pub offsets: Range<Offset>,
    /// The batch, or `None` if its records are lost.
    pub batch: Option<Bytes>,
}

/// What a leader decides about a pass.
#[derive(Clone, Copy, Debug)]
pub struct PassOptions {
    /// Records before this offset, at which a batch starts, are old enough to be cleaned.
    pub clean_end: Offset,
    /// An entry up to which no record has that offset or a later one.
    pub through: Index,
    /// Tombstones that were first kept at this time or earlier are dropped.
    pub tombstone_cutoff: Option<Timestamp>,
    /// So are those that a pass has kept below this offset, whatever its clock showed.
    pub expired_before: Offset,
    /// The leader's time.
    pub now: Timestamp,
    /// The bytes of all the partition's records.
    pub bytes: u64,
    /// The size of a chunk in a small history.
    pub chunk_bytes: usize,
    /// For the keys and the marks.
    pub memory: usize,
    /// Keys the hash, so that no producer can choose collisions.
    pub seed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Finds the latest dirty record of each key of this round, and marks the earlier ones.
    MarkDirty,
    /// Marks the clean records of those keys. The last round leaves that to the rewrite.
    MarkClean,
    Rewrite,
    Done,
}

/// One pass over one partition.
pub struct Cleaner {
    phase: Phase,
    /// The next offset that the phase reads.
    cursor: Offset,
    start: Offset,
    /// The records that no pass has cleaned yet, and this one does.
    dirty: Range<Offset>,
    options: PassOptions,
    /// The log can drop its old chunks only with the records before them. So those are copied, even if they are young.
    must_reach: (Index, Offset),
    keys: KeyMap,
    clean_marks: Marks,
    dirty_marks: Marks,
    dirty_marks_memory: usize,
    /// Whether there is room to mark the clean records, which a second round needs.
    may_repeat: bool,
    /// What is rewritten so far, without its chunks.
    history: History,
    /// Its `through` when readers were last switched.
    switched: Index,
    lost: Vec<Range<Offset>>,
    /// The offset after the last dirty tombstone that is kept.
    new_tombstones: Option<Offset>,
    writer: HistoryWriter,
}

impl Cleaner {
    /// Begins a pass over what the partition has applied.
    pub fn new(partition: &Partition, options: PassOptions) -> Self {
        let (start, old) = (partition.start(), partition.history().cloned().unwrap_or_default());
        let dirty_start = partition.clean_end();
        let (index, end) = partition.last_chunk();
        let clean_marks: usize = old.chunks.iter().map(|it| Marks::cost(it.records, it.batches)).sum();
        let (eighth, dirty_records) = (options.memory / 8, partition.records_from(dirty_start));
        let may_repeat = clean_marks <= MARKS_EIGHTHS * eighth;
        let dirty_marks_memory =
            Marks::cost(dirty_records.try_into().unwrap_or(u32::MAX), 1).clamp(eighth, MARKS_EIGHTHS * eighth);
        let keys_memory = options.memory - dirty_marks_memory - if may_repeat { clean_marks } else { 0 };
        let chunk_bytes = (options.bytes / CHUNKS).min(LARGEST_CHUNK).max(options.chunk_bytes as u64) as usize;

        let mut history = History { chunks: Vec::new(), ..old };
        let has_expired =
            |kept: &&KeptTombstones| Some(kept.since) <= options.tombstone_cutoff || kept.end <= options.expired_before;
        while let Some(kept) = history.tombstones.first().filter(has_expired) {
            history.tombstone_horizon = kept.end;
            history.tombstones.remove(0);
        }
        let mut cleaner = Self {
            phase: Phase::MarkDirty,
            cursor: dirty_start,
            start,
            dirty: dirty_start..options.clean_end.max(dirty_start),
            options,
            must_reach: (index, end.max(history.end).clamp(start, partition.end())),
            keys: KeyMap::new(keys_memory, options.seed),
            clean_marks: Marks::default(),
            dirty_marks: Marks::default(),
            dirty_marks_memory,
            may_repeat,
            switched: history.through,
            history,
            lost: Vec::new(),
            new_tombstones: None,
            writer: HistoryWriter::new(start, chunk_bytes, options.now),
        };
        cleaner.next_phase();
        cleaner
    }

    /// The offset to read from next, or `None` once all chunks are out.
    pub fn wanted(&self) -> Option<Offset> {
        (self.phase != Phase::Done).then_some(self.cursor)
    }

    /// Whether [`Cleaner::feed`] may yield chunks.
    pub fn is_writing(&self) -> bool {
        self.phase == Phase::Rewrite
    }

    /// Whether it cleans all that it was asked to. Otherwise its memory has ended it early, and another pass is needed.
    pub fn is_complete(&self) -> bool {
        self.dirty.end >= self.options.clean_end
    }

    /// How far it has come, from 0 to 1. Marking counts as the first half.
    pub fn progress(&self) -> f64 {
        let share =
            |range: Range<Offset>| (self.cursor.0 - range.start.0) as f64 / (range.end.0 - range.start.0) as f64;
        match self.phase {
            Phase::MarkDirty => self.keys.progress(share(self.dirty.clone())) / 2.0,
            Phase::MarkClean => self.keys.progress(1.0) / 2.0,
            Phase::Rewrite => 0.5 + share(self.start..self.end()) / 2.0,
            Phase::Done => 1.0,
        }
    }

    /// Takes what a read from [`Cleaner::wanted`] has found, and returns the chunks that are full. Nothing at all stands
    /// for no more records. After an error the pass is void.
    pub fn feed<'a>(
        &mut self,
        sources: impl IntoIterator<Item = &'a Source>,
    ) -> Result<Vec<(Chunk, Bytes)>, BatchError> {
        let mut sources = sources.into_iter().peekable();
        if sources.peek().is_none() {
            self.pass_over(self.phase_end())?;
        }
        for source in sources {
            if source.offsets.start >= self.phase_end() {
                self.pass_over(self.phase_end())?;
            }
            if self.cursor >= self.phase_end() || self.writer.full_chunks() >= FED_CHUNKS {
                break;
            }
            self.pass_over(source.offsets.start)?;
            match &source.batch {
                _ if source.offsets.end <= self.cursor => {}
                Some(batch) => self.take(source, batch)?,
                None => self.pass_over(source.offsets.end.min(self.phase_end()))?,
            }
        }
        if self.is_writing() && self.cursor >= self.end() {
            self.writer.flush(self.cursor)?;
        }
        self.next_phase();
        Ok(self.writer.take_chunks())
    }

    /// Ends the open chunk, if a [`Cleaner::switch`] to what is rewritten so far would let the log drop entries.
    pub fn pause(&mut self) -> Result<Option<Vec<(Chunk, Bytes)>>, BatchError> {
        if !self.is_writing() || self.history.through <= self.switched {
            return Ok(None);
        }
        self.writer.flush(self.cursor)?;
        Ok(Some(self.writer.take_chunks()))
    }

    /// The command for all `chunks` so far, with their indexes, once the pass is done or has paused.
    pub fn switch(&mut self, chunks: Vec<Chunk>, now: Timestamp) -> Switch {
        let history = &mut self.history;
        (history.end, history.clean_end) = (self.cursor, self.cursor.min(self.dirty.end));
        let leaves_waste = self.cursor < self.must_reach.1;
        if !leaves_waste {
            history.through = history.through.max(self.must_reach.0);
        }
        if self.cursor >= self.options.clean_end {
            history.through = history.through.max(self.options.through);
        }
        if let Some(end) = self.new_tombstones.take() {
            let since = history.tombstones.last().map_or(now, |last| last.since.max(now));
            history.tombstones.push(KeptTombstones { end, since });
        }
        if history.tombstones.len() > TOMBSTONE_TIMES {
            // Its tombstones take the next time. All were kept after the time before it, which bounds their delay even if
            // they have moved before. The first has no such bound, and would never expire if it kept moving.
            let since = |place: usize| history.tombstones[place].since.0;
            let nearest = (1..TOMBSTONE_TIMES).min_by_key(|place| since(place + 1).abs_diff(since(place - 1)));
            history.tombstones.remove(nearest.expect("there are many"));
        }
        self.switched = history.through;
        history.terms.drain(..history.terms.len().saturating_sub(TERMS));
        Switch {
            start: self.start,
            history: History { chunks, ..history.clone() },
            lost: self.lost.clone(),
            leaves_waste,
        }
    }

    fn end(&self) -> Offset {
        self.dirty.end.max(self.must_reach.1)
    }

    fn phase_end(&self) -> Offset {
        match self.phase {
            Phase::MarkDirty => self.dirty.end,
            Phase::MarkClean => self.dirty.start,
            Phase::Rewrite | Phase::Done => self.end(),
        }
    }

    fn next_phase(&mut self) {
        while self.phase != Phase::Done && self.cursor >= self.phase_end() {
            (self.phase, self.cursor) = match self.phase {
                Phase::MarkDirty if self.keys.is_last_round() => (Phase::Rewrite, self.start),
                Phase::MarkDirty => (Phase::MarkClean, self.start),
                Phase::MarkClean => {
                    self.keys.next_round();
                    (Phase::MarkDirty, self.dirty.start)
                }
                Phase::Rewrite | Phase::Done => (Phase::Done, self.cursor),
            };
        }
    }

    /// Moves on to `offset` over records that are lost, or were deleted meanwhile.
    fn pass_over(&mut self, offset: Offset) -> Result<(), BatchError> {
        if offset > self.cursor {
            if self.is_writing() {
                self.writer.skip(self.cursor..offset)?;
                self.lost.push(self.cursor..offset);
            }
            self.cursor = offset;
        }
        Ok(())
    }

    fn take(&mut self, source: &Source, batch: &[u8]) -> Result<(), BatchError> {
        let header = BatchHeader::parse(batch)?;
        match self.phase {
            Phase::MarkDirty => self.mark_dirty(&header, batch)?,
            Phase::MarkClean => {
                let (keys, marks) = (&self.keys, &mut self.clean_marks);
                let mut next = marks.enter(&header);
                batch::for_each_record(batch, |record| {
                    if record.key.is_some_and(|key| keys.contains(key)) {
                        marks.set(next);
                    }
                    next += 1;
                })?;
            }
            Phase::Rewrite | Phase::Done => self.rewrite(source, &header, batch)?,
        }
        self.cursor = source.offsets.end;
        Ok(())
    }

    fn mark_dirty(&mut self, header: &BatchHeader, batch: &[u8]) -> Result<(), BatchError> {
        let (keys, marks, from, may_repeat) = (&mut self.keys, &mut self.dirty_marks, self.cursor, self.may_repeat);
        let mut next = marks.enter(header);
        let mut enter = |keys: &mut KeyMap| {
            keys.enter(|earlier| marks.set(earlier));
            while may_repeat && keys.is_full() && keys.narrow() {}
        };
        batch::for_each_record(batch, |record| {
            if record.offset >= from && record.key.is_some_and(|key| keys.push(key, next)) {
                enter(keys);
            }
            next += 1;
        })?;
        enter(keys);
        // A later pass takes a whole batch as clean or as dirty.
        self.dirty.end = self.dirty.end.max(header.end_offset());
        // What a later round marks must not lie beyond an end that an earlier one has set, so only the first sets one.
        if keys.is_first_round() && (keys.is_full() || marks.is_full(self.dirty_marks_memory)) {
            self.dirty.end = header.end_offset();
        }
        Ok(())
    }

    fn rewrite(&mut self, source: &Source, header: &BatchHeader, batch: &[u8]) -> Result<(), BatchError> {
        let (from, is_clean, is_young) = (self.cursor, self.cursor < self.dirty.start, self.cursor >= self.dirty.end);
        let marks = if is_clean { &self.clean_marks } else { &self.dirty_marks };
        let (first, keys, horizon) = (marks.find(header), &self.keys, self.history.tombstone_horizon);
        let stays = |position: u32, record: &StoredRecord| match record.key {
            _ if record.offset < from => false,
            // A record from before the topic was compacted may have no key. Nothing supersedes it.
            None => true,
            Some(_) if is_young => true,
            Some(key) if is_clean && (keys.contains(key) || record.is_tombstone && record.offset < horizon) => false,
            Some(_) => !first.is_some_and(|first| marks.is_set(first + position)),
        };
        if from == self.dirty.start || from == self.dirty.end {
            // A later pass takes a whole batch as clean or as dirty.
            self.writer.end_batch(from)?;
        }

        let may_copy = header.compression != Compression::None && batch.len() >= COPIED_BATCH;
        let mut copies = may_copy && header.base_offset >= from;
        let mut note_tombstone = |record: &StoredRecord| {
            if record.is_tombstone && record.key.is_some() && !is_clean && !is_young {
                self.new_tombstones = Some(Offset(record.offset.0 + 1));
            }
        };
        if copies {
            let mut positions = 0..;
            batch::for_each_record(batch, |record| {
                copies &= positions.next().is_some_and(|position| stays(position, &record));
                if copies {
                    note_tombstone(&record);
                }
            })?;
        }
        self.writer.begin_source(source, header);
        if copies {
            self.writer.copy(source, batch)?;
        } else {
            let (mut positions, mut written) = (0.., Ok(()));
            batch::for_each_record(batch, |record| {
                if positions.next().is_some_and(|position| stays(position, &record)) && written.is_ok() {
                    note_tombstone(&record);
                    written = self.writer.keep(&record);
                }
            })?;
            written?;
        }

        let history = &mut self.history;
        if source.index > history.through && history.terms.last().is_none_or(|(term, _)| *term < source.term) {
            history.terms.push((source.term, from));
        }
        history.through = history.through.max(source.index);
        Ok(())
    }
}

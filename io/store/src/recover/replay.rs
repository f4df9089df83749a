//! Telling a torn write from corruption, and applying the blocks that count.

use std::collections::VecDeque;

use corelog_runtime::Io;

use super::doubt::Doubts;
use crate::disk::Disk;
use crate::format::block::Record;
use crate::format::checkpoint::{BlockEnd, LiveFile};
use crate::logs::Logs;
use crate::scan::{ScannedBlock, ScannedRecord};
use crate::sector_fix::SectorFix;
use crate::{Result, StoreError};

/// What the disk has of the next block.
#[derive(Clone, Copy)]
enum Condition {
    /// A copy of its directory, and all its extents.
    Whole,
    /// A copy of its directory, which tells the entries that were hit.
    BadExtents,
    /// Nothing that tells what it held.
    Unknown,
}

/// What the disk says of whether the next block was durable.
#[derive(Clone, Copy)]
enum Evidence {
    /// A later block's mark covers it.
    Marked,
    /// Only a file's cut covers it. So an earlier recovery kept it, but may have doubted its extents.
    Kept,
    None,
}

enum Verdict {
    Apply,
    /// It was torn, or it rotted after it was acknowledged, unless a later mark vouches for it.
    Doubt,
    /// The log ends before this block, unless a later mark vouches for it.
    Cut,
    Fail,
}

fn judge(condition: Condition, evidence: Evidence) -> Verdict {
    match (condition, evidence) {
        (Condition::Whole, _) | (Condition::BadExtents, Evidence::Marked) => Verdict::Apply,
        (Condition::BadExtents, Evidence::Kept | Evidence::None) => Verdict::Doubt,
        (Condition::Unknown, Evidence::Marked | Evidence::Kept) => Verdict::Fail,
        (Condition::Unknown, Evidence::None) => Verdict::Cut,
    }
}

pub(super) struct Replay<'a, I: Io> {
    disk: &'a Disk<I>,
    logs: &'a mut Logs,
    cache_bytes: usize,
    /// The end of the last block applied. When the scan is over, this is the cut.
    pub end: BlockEnd,
    /// The total length of the blocks applied.
    pub bytes: u64,
    /// Fixes for bad copies in the blocks applied.
    pub fixes: Vec<SectorFix>,
    /// The highest mark found.
    pub mark: u64,
    /// Whether the last block applied is more than a mark, so that no block that stays vouches for it.
    pub needs_mark: bool,
    pub doubts: Doubts,
    /// The highest cut of any file.
    kept: u64,
    /// Whether every mark has been seen.
    is_scanned: bool,
    /// Blocks that wait for a verdict. Marks trail by the writes in flight, so there are few.
    undecided: VecDeque<ScannedBlock>,
}

impl<'a, I: Io> Replay<'a, I> {
    pub fn new(disk: &'a Disk<I>, logs: &'a mut Logs, start: BlockEnd, cache_bytes: usize) -> Self {
        Self {
            disk,
            logs,
            cache_bytes,
            end: start,
            bytes: 0,
            fixes: Vec::new(),
            mark: start.sequence,
            needs_mark: false,
            doubts: Doubts::default(),
            kept: start.sequence,
            is_scanned: false,
            undecided: VecDeque::new(),
        }
    }

    /// Takes the next block of the scan.
    pub fn offer(&mut self, block: ScannedBlock) -> Result<()> {
        let location = block.header.location;
        let last = self.undecided.back().map_or(self.end.sequence, |last| last.header.location.sequence);
        if location.sequence <= last {
            let what = format!("block {} follows block {last}", location.sequence);
            return Err(StoreError::corrupt(&self.disk.path(block.file.name), what));
        }
        self.undecided.push_back(block);
        self.mark = self.mark.max(location.durable);
        self.decide()
    }

    /// Records that an earlier recovery kept every block through `cut`.
    pub fn keep(&mut self, cut: u64) -> Result<()> {
        self.kept = self.kept.max(cut);
        self.decide()
    }

    /// Ends the scan with the last mark, which is the manifest's.
    pub fn finish(&mut self, mark: u64) -> Result<()> {
        (self.mark, self.is_scanned) = (self.mark.max(mark), true);
        self.decide()
    }

    fn evidence(&self, sequence: u64) -> Evidence {
        match (sequence <= self.mark, sequence <= self.kept) {
            (true, _) => Evidence::Marked,
            (false, true) => Evidence::Kept,
            (false, false) => Evidence::None,
        }
    }

    fn decide(&mut self) -> Result<()> {
        loop {
            let sequence = self.end.sequence + 1;
            let next = self.undecided.front().filter(|block| block.header.location.sequence == sequence);
            match judge(next.map_or(Condition::Unknown, condition), self.evidence(sequence)) {
                Verdict::Doubt if !self.is_scanned => return Ok(()),
                Verdict::Apply | Verdict::Doubt => {
                    let block = self.undecided.pop_front().expect("a block that is not there is never applied");
                    self.apply(block)?;
                }
                Verdict::Cut => return Ok(()),
                Verdict::Fail => {
                    tracing::debug!(target: "branch", "durable block gone");
                    let BlockEnd { file, position, .. } = self.end;
                    let what = format!(
                        "block {sequence}, after byte {position} of file {file}, was durable but both copies of its \
                         directory are gone, or the file was replaced by an older copy"
                    );
                    return Err(StoreError::corrupt(&self.disk.dir, what));
                }
            }
        }
    }

    fn apply(&mut self, block: ScannedBlock) -> Result<()> {
        let ScannedBlock { file, header, records, fixes } = block;
        if !fixes.is_empty() {
            tracing::debug!(target: "branch", "second copy of a directory used");
        }
        self.fixes.extend(fixes);
        let sequence = header.location.sequence;
        let rows = records.iter().flatten().filter_map(|scanned| scanned.record.row());
        let extent_bytes = rows.map(|row| row.len).sum();
        let is_marked = sequence <= self.mark;
        self.needs_mark = records.iter().flatten().next().is_some();
        for scanned in records.into_iter().flatten() {
            let log = scanned.log;
            let is_doubtful = !is_marked && scanned.is_damaged() && matches!(scanned.record, Record::Extent(_));
            self.doubts.follow(&scanned, is_doubtful);
            if scanned.is_damaged() && !is_doubtful {
                tracing::debug!(target: "branch", "corruption found in recovery");
            }
            apply_record(self.logs, scanned, sequence, is_doubtful).ok_or_else(|| {
                StoreError::corrupt(&self.disk.path(file.name), format!("block {sequence} does not continue {log:?}"))
            })?;
        }
        self.end = BlockEnd { sequence, file: file.name.number, position: header.location.position + header.len };
        self.bytes = self.bytes.saturating_add(header.len);
        self.disk.extend_live(LiveFile::new(&file, self.end.position), extent_bytes);
        self.logs.evict(self.cache_bytes, sequence);
        Ok(())
    }
}

fn condition(block: &ScannedBlock) -> Condition {
    match &block.records {
        Some(records) if records.iter().any(ScannedRecord::is_damaged) => Condition::BadExtents,
        Some(_) => Condition::Whole,
        None => Condition::Unknown,
    }
}

/// `None` if the store could not have written the record to a log in this state.
fn apply_record(logs: &mut Logs, scanned: ScannedRecord, sequence: u64, is_doubtful: bool) -> Option<()> {
    let ScannedRecord { log, record, entries } = scanned;
    let bounds = logs.get(log).map(|log| (log.meta.first_index(), log.meta.last_index));
    match (record, bounds) {
        (Record::Remove, _) => drop(logs.remove(log)),
        (Record::State(state), _) => logs.set_state(log, state),
        (Record::Install(base, snapshot), Some(_)) => logs.install(log, base, snapshot),
        (Record::Truncate(from), Some((first, last))) if (first..=last).contains(&from) => logs.truncate(log, from),
        (Record::Extent(row), Some((_, last))) if row.first_index == last + 1 => {
            let is_damaged = entries.is_none() && !is_doubtful;
            logs.replay_extent(log, row, entries, sequence);
            if is_damaged {
                logs.mark_damaged((log, row.first_index, row.last_index), row, u64::MAX);
            }
        }
        (Record::Patch(row), Some((_, last))) if row.last_index <= last => {
            logs.replay_patch(log, row, entries.is_some())
        }
        _ => return None,
    }
    Some(())
}

//! Visiting the index entries that logs still need, log by log and in slices.

use corelog_runtime::Io;

use crate::context::Halt;
use crate::index_entry::IndexEntry;
use crate::range_map::RangeMap;
use crate::read::Reads;
use crate::{LogId, read};

/// The logs and index entries visited before other tasks get a turn.
const SLICE: usize = 1024;

/// An index entry, and the range of it that its log still needs.
#[derive(Clone, Copy)]
pub(super) struct LiveRange {
    pub log: LogId,
    /// The log's epoch when the walk reached it.
    pub epoch: u64,
    pub row: IndexEntry,
    pub first: u64,
    pub last: u64,
    pub is_patch: bool,
    /// Whether some of what the index entry points to may be needed no more.
    pub is_cut: bool,
}

/// Sees each log as it is when the walk reaches it: its patches, then its index entries in order.
pub(super) struct Walk<'a, I: Io> {
    reads: &'a Reads<I>,
    log: Option<LogId>,
    epoch: u64,
    first_index: u64,
    patches: RangeMap<IndexEntry>,
    patches_seen: usize,
    /// The next index entry last.
    stack: Vec<IndexEntry>,
    steps: usize,
}

impl<'a, I: Io> Walk<'a, I> {
    pub fn new(reads: &'a Reads<I>) -> Self {
        let (patches, stack) = (RangeMap::default(), Vec::new());
        Self { reads, log: None, epoch: 0, first_index: 0, patches, patches_seen: 0, stack, steps: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<LiveRange>, Halt> {
        loop {
            self.steps += 1;
            if self.steps.is_multiple_of(SLICE) {
                self.reads.ctx.disk.io.yield_now().await;
            }
            self.reads.ctx.check_running()?;
            if let Some(patch) = self.patches.all().get(self.patches_seen) {
                self.patches_seen += 1;
                return Ok(Some(self.part(patch.value, patch.first, patch.last, true)));
            }
            match self.stack.pop() {
                Some(row) => {
                    let first = row.first_index.max(self.first_index);
                    if self.patches.pieces(first, row.last_index).any(|piece| piece.value.is_none()) {
                        return Ok(Some(self.part(row, first, row.last_index, false)));
                    }
                }
                None if self.next_log() => {}
                None => return Ok(None),
            }
        }
    }

    /// Goes on with the index entries under the node that was just visited. False if they cannot be read.
    pub async fn open(&mut self, node: &LiveRange) -> bool {
        let Some(rows) = children(self.reads, node.log, &node.row).await else {
            // This tells the host, whose repair hides the node.
            read::probe(self.reads, (node.log, node.first, node.last)).await;
            return false;
        };
        self.steps += rows.len().min(SLICE - 1 - self.steps % SLICE);
        self.stack.extend(rows.into_iter().rev());
        true
    }

    fn next_log(&mut self) -> bool {
        let logs = self.reads.ctx.logs.borrow();
        let Some((id, log)) = logs.after(self.log).next() else { return false };
        (self.log, self.epoch, self.first_index) = (Some(id), log.epoch, log.meta.first_index());
        (self.patches, self.patches_seen) = (log.meta.patches.clone(), 0);
        self.stack.extend(log.meta.rows.iter().rev());
        true
    }

    fn part(&self, row: IndexEntry, first: u64, last: u64, is_patch: bool) -> LiveRange {
        let patched = !row.is_extent() && !self.patches.overlapping(first, last).is_empty();
        let is_cut = patched || row.truncated || (first, last) != (row.first_index, row.last_index);
        LiveRange { log: self.log.unwrap_or_default(), epoch: self.epoch, row, first, last, is_patch, is_cut }
    }
}

/// The index entries under a node, without what a truncation has dropped. `None` if they cannot be read.
pub(super) async fn children<I: Io>(reads: &Reads<I>, log: LogId, node: &IndexEntry) -> Option<Vec<IndexEntry>> {
    let read = read::children(reads, log, node).await;
    let rows = reads.ctx.reclaim.retry_if_hindered(reads.ctx.disk.io.now(), read)?;
    let shown = rows.into_iter().filter(|row| row.first_index <= node.last_index);
    Some(shown.map(|row| row.through(node.last_index)).collect())
}

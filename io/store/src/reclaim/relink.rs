//! Pointing a log to the copies of its extents. Nodes never change, so those above a copy are written anew.

use std::collections::BTreeMap;

use corelog_runtime::Io;

use super::walk;
use super::walk::LiveRange;
use crate::LogId;
use crate::format::page::{NODE_ROWS, Pages};
use crate::index_entry::IndexEntry;
use crate::logs::Logs;
use crate::read::Reads;

/// The copies of one log's extents.
pub(super) struct Moves {
    /// The log's epoch when the extents were found.
    epoch: u64,
    /// In order. Each ends where an old extent does, or is followed by one that does.
    rows: Vec<IndexEntry>,
    patches: Vec<(LiveRange, IndexEntry)>,
    /// The old and the new index entry of each damaged extent.
    damaged: Vec<(IndexEntry, IndexEntry)>,
}

impl Moves {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, rows: Vec::new(), patches: Vec::new(), damaged: Vec::new() }
    }

    pub fn add(&mut self, old: &LiveRange, row: IndexEntry, is_damaged: bool) {
        if old.is_patch {
            self.patches.push((*old, row))
        } else {
            self.rows.push(row)
        }
        self.damaged.extend(is_damaged.then_some((old.row, row)));
    }

    /// Swaps in the result of [`rows`], whose nodes must be durable, unless the log's epoch has changed.
    pub fn apply(self, logs: &mut Logs, log: LogId, rows: Vec<IndexEntry>) {
        if logs.epoch(log) != Some(self.epoch) {
            return;
        }
        logs.replace_rows(log, self.epoch, rows);
        self.patches.iter().for_each(|(old, row)| logs.move_patch((log, old.first, old.last), &old.row, *row));
        self.damaged.iter().for_each(|(old, row)| logs.damage.relocate(log, old, row));
        logs.damage.generation += 1;
    }

    fn overlaps(&self, row: &IndexEntry) -> bool {
        let next = self.rows.get(self.rows.partition_point(|copy| copy.last_index < row.first_index));
        next.is_some_and(|copy| copy.first_index <= row.last_index)
    }
}

/// The log's index with the copies linked in, and with no node left in `victims`. New nodes are added to `pages`.
///
/// `None` if the log has changed, or a node above a copy cannot be read.
pub(super) async fn rows<I: Io>(
    reads: &Reads<I>,
    log: LogId,
    moves: &Moves,
    victims: &BTreeMap<u32, u64>,
    pages: &mut Pages,
) -> Option<Vec<IndexEntry>> {
    let (rows, base) = {
        let logs = reads.ctx.logs.borrow();
        let meta = &logs.get(log).filter(|log| log.epoch == moves.epoch)?.meta;
        (meta.rows.clone(), meta.base.index)
    };
    let placed = moves.rows.partition_point(|copy| copy.last_index <= base);
    Relink { reads, log, base, moves, placed, victims, pages }.replace(&rows).await
}

struct Relink<'a, I: Io> {
    reads: &'a Reads<I>,
    log: LogId,
    base: u64,
    moves: &'a Moves,
    /// How many of the copies are already linked, or need not be.
    placed: usize,
    victims: &'a BTreeMap<u32, u64>,
    pages: &'a mut Pages,
}

impl<I: Io> Relink<'_, I> {
    /// A copy takes the place of the first extent that it overlaps, and the others go. So do nodes that this empties.
    async fn replace(&mut self, rows: &[IndexEntry]) -> Option<Vec<IndexEntry>> {
        let (mut replaced, base) = (Vec::new(), self.base);
        for row in rows.iter().filter(|row| row.last_index > base) {
            let is_moved = self.moves.overlaps(row);
            if row.is_extent() && is_moved {
                let unplaced = &self.moves.rows[self.placed..];
                let count = unplaced.partition_point(|copy| copy.first_index <= row.last_index);
                replaced.extend(&unplaced[..count]);
                self.placed += count;
                continue;
            }
            let is_victim = !row.is_extent() && self.victims.contains_key(&row.file);
            let has_victims = row.level > 1 && self.victims.range(row.below.0..=row.below.1).next().is_some();
            let wanted = is_moved || is_victim || has_victims;
            let old = if wanted { walk::children(self.reads, self.log, row).await } else { None };
            let Some(old) = old else {
                replaced.push((!is_moved).then_some(*row)?);
                continue;
            };
            let new = Box::pin(self.replace(&old)).await?;
            if !is_victim && new.iter().eq(old.iter().filter(|row| row.last_index > base)) {
                replaced.push(*row);
            } else {
                replaced.extend(new.chunks(NODE_ROWS).map(|node| self.pages.put_node(self.log, node)));
            }
        }
        Some(replaced)
    }
}

//! Pointing a log to the copies of its extents. Nodes never change, so those above a copy are written anew.

use std::collections::BTreeMap;

use corelog_runtime::Io;

use super::walk;
use super::walk::Part;
use crate::LogId;
use crate::format::page::{NODE_ROWS, Pages};
use crate::logs::Logs;
use crate::parts::Parts;
use crate::row::Row;

/// The copies of one log's extents.
pub(super) struct Moves {
    /// Of the log when the extents were found.
    epoch: u64,
    /// In order. Each ends where an old extent does, or is followed by one that does.
    rows: Vec<Row>,
    patches: Vec<(Part, Row)>,
    /// The old and the new row of each damaged extent.
    damaged: Vec<(Row, Row)>,
}

impl Moves {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, rows: Vec::new(), patches: Vec::new(), damaged: Vec::new() }
    }

    pub fn add(&mut self, old: &Part, row: Row, is_damaged: bool) {
        if old.is_patch {
            self.patches.push((*old, row))
        } else {
            self.rows.push(row)
        }
        self.damaged.extend(is_damaged.then_some((old.row, row)));
    }

    /// Swaps in what [`rows`] gave, whose nodes must be durable, unless entries have been taken back since.
    pub fn apply(self, logs: &mut Logs, log: LogId, rows: Vec<Row>) {
        if logs.epoch(log) != Some(self.epoch) {
            return;
        }
        logs.replace_rows(log, self.epoch, rows);
        self.patches.iter().for_each(|(old, row)| logs.move_patch((log, old.first, old.last), &old.row, *row));
        self.damaged.iter().for_each(|(old, row)| logs.wounds.relocate(log, old, row));
        logs.wounds.generation += 1;
    }

    fn overlaps(&self, row: &Row) -> bool {
        let next = self.rows.get(self.rows.partition_point(|copy| copy.last_index < row.first_index));
        next.is_some_and(|copy| copy.first_index <= row.last_index)
    }
}

/// The log's rows with the copies in place, and with no node left in `victims`. The new nodes are added to `pages`.
///
/// `None` if the log has changed, or a node above a copy cannot be read.
pub(super) async fn rows<I: Io>(
    shared: &Parts<I>,
    log: LogId,
    moves: &Moves,
    victims: &BTreeMap<u32, u64>,
    pages: &mut Pages,
) -> Option<Vec<Row>> {
    let (rows, base) = {
        let logs = shared.ctx.logs.borrow();
        let outline = &logs.get(log).filter(|log| log.epoch == moves.epoch)?.outline;
        (outline.rows.clone(), outline.base.index)
    };
    let placed = moves.rows.partition_point(|copy| copy.last_index <= base);
    Graft { shared, log, base, moves, placed, victims, pages }.replace(&rows).await
}

struct Graft<'a, I: Io> {
    shared: &'a Parts<I>,
    log: LogId,
    base: u64,
    moves: &'a Moves,
    /// How many of the copies have their place, or need none.
    placed: usize,
    victims: &'a BTreeMap<u32, u64>,
    pages: &'a mut Pages,
}

impl<I: Io> Graft<'_, I> {
    /// A copy takes the place of the first extent that it overlaps, and the others go. So do nodes that this empties.
    async fn replace(&mut self, rows: &[Row]) -> Option<Vec<Row>> {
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
            let old = if wanted { walk::children(self.shared, self.log, row).await } else { None };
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

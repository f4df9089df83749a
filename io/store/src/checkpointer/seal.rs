//! Sealing: moving index entries from memory into an index file, ordered by log.
//!
//! A log's index entries work like the digits of a counter. Once it has [`FOLD`] index entries of one level, they are
//! written as a node and replaced by one index entry of the next level. So its memory grows with the logarithm of its
//! length.

use std::rc::Rc;

use corelog_runtime::Io;

use super::{SLICE_BYTES, SLICE_LOGS};
use crate::context::Context;
use crate::disk::Handle;
use crate::format::file::{FileHeader, Kind};
use crate::format::page::{NODE_ROWS, Pages};
use crate::index_entry::IndexEntry;
use crate::space::{Purpose, Space};
use crate::{LogId, Result};

const FOLD: usize = 4;

struct Seal<I: Io> {
    header: FileHeader,
    /// Created only if there is something to write.
    file: Option<Handle<I>>,
    pages: Pages,
    /// Each log's epoch and new index entries. They replace the old ones once their nodes can be read from the disk.
    folded: Vec<(LogId, u64, Vec<IndexEntry>)>,
    cursor: Option<LogId>,
}

/// Without room for the index, the index entries stay in memory.
pub(super) async fn run<I: Io>(space: &Rc<Space<I>>) -> Result<()> {
    seal(space).await.or_else(|error| if error.is_out_of_space() { Ok(()) } else { Err(error) })
}

async fn seal<I: Io>(space: &Rc<Space<I>>) -> Result<()> {
    let header = space.ctx.disk.new_header(Kind::Index)?;
    let pages = Pages::new(header.name.number, header.salt);
    let mut seal = Seal { header, file: None, pages, folded: Vec::new(), cursor: None };
    while !space.ctx.is_stopped() {
        if !seal.fold_slice(&space.ctx) {
            return seal.write(space).await;
        }
        if seal.pages.ready() >= SLICE_BYTES {
            seal.write(space).await?;
        }
        space.ctx.disk.io.yield_now().await;
    }
    Ok(())
}

impl<I: Io> Seal<I> {
    /// Returns false when no log is left.
    fn fold_slice(&mut self, ctx: &Context<I>) -> bool {
        let start = self.cursor;
        for (id, log) in ctx.logs.borrow().after(start).take(SLICE_LOGS) {
            self.cursor = Some(id);
            if let Some(rows) = fold(&mut self.pages, id, &log.meta.rows) {
                self.folded.push((id, log.epoch, rows));
            }
            if self.pages.ready() >= SLICE_BYTES {
                break;
            }
        }
        self.cursor != start
    }

    async fn write(&mut self, space: &Rc<Space<I>>) -> Result<()> {
        if self.folded.is_empty() {
            return Ok(());
        }
        let file = match &self.file {
            Some(file) => file,
            None => {
                tracing::debug!(target: "branch", "seal");
                self.file.insert(space.create(Purpose::Seal, self.header).await?)
            }
        };
        self.pages.close_page();
        let (position, buffer) = self.pages.take();
        let end = space.append(Purpose::Seal, file, position, buffer).await?;
        space.ctx.disk.extend_live(file.live(end), 0);
        let mut logs = space.ctx.logs.borrow_mut();
        self.folded.drain(..).for_each(|(id, epoch, rows)| logs.replace_rows(id, epoch, rows));
        Ok(())
    }
}

/// What replaces `rows` once the nodes added to `pages` are written. `None` if there are too few to fold.
fn fold(pages: &mut Pages, log: LogId, rows: &[IndexEntry]) -> Option<Vec<IndexEntry>> {
    let (nodes, mut extents) = rows.split_at(rows.partition_point(|row| !row.is_extent()));
    if extents.len() < FOLD {
        return None;
    }
    let mut folded = nodes.to_vec();
    // A node ends with a file if it can, so that a liveness scan need not read it.
    while extents.len() >= FOLD {
        let most = extents.len().min(NODE_ROWS);
        let count = (FOLD..most).find(|at| extents[*at].file != extents[at - 1].file).unwrap_or(most);
        folded.push(pages.put_node(log, &extents[..count]));
        extents = &extents[count..];
    }
    let mut level = 1;
    while let Some(higher) = fold_level(pages, log, &folded, level) {
        folded = higher;
        level += 1;
    }
    folded.extend(extents);
    Some(folded)
}

fn fold_level(pages: &mut Pages, log: LogId, rows: &[IndexEntry], level: u8) -> Option<Vec<IndexEntry>> {
    let count = rows.iter().rev().take_while(|row| row.level == level).count();
    let (kept, run) = rows.split_at(rows.len() - count);
    let parents = run.chunks(NODE_ROWS).map(|node| pages.put_node(log, node));
    (count >= FOLD).then(|| kept.iter().copied().chain(parents).collect())
}

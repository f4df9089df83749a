//! Copying the live extents of some files into new ones, log by log, and joining small neighbours.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use corelog_runtime::{AlignedBuf, Io};
use futures_util::future::join_all;

use super::census::Census;
use super::graft::Moves;
use super::output::Output;
use super::policy::Plan;
use super::walk::{Part, Walk};
use super::{Pace, graft};
use crate::context::Halt;
use crate::format::block::{Draft, Place, Record};
use crate::format::extent;
use crate::format::file::Kind;
use crate::format::page::Pages;
use crate::parts::Parts;
use crate::{Entry, LogId, read};

/// What is read together and written as one block. A block of the log may have to wait for that much.
const STEP_BYTES: u64 = 256 << 10;
/// The same at most, once rewrites rank equal with the log's writes.
const LARGE_STEP_BYTES: u64 = 4 << 20;
/// The most extents that are read together.
const STEP_EXTENTS: usize = 64;
/// The rows that are gathered in memory before the logs are pointed to the copies.
const BATCH_ROWS: usize = 4096;
/// The logs whose nodes are built before other tasks get a turn.
const SLICE_LOGS: usize = 32;

enum Content {
    Entries(Vec<Entry>),
    /// An extent that fails its checksum, and the salt of its file.
    Damaged(Bytes, u64),
}

struct Rewrite<'a, I: Io> {
    shared: &'a Rc<Parts<I>>,
    plan: &'a Plan,
    data: Output<I>,
    blocks: u64,
    index: Output<I>,
    pages: Pages,
    unread: Vec<Part>,
    unread_bytes: u64,
    /// Each with the first part that it came from.
    unwritten: Vec<(Part, Content)>,
    unwritten_bytes: u64,
    /// About how much is still to be written.
    expected: u64,
    moves: BTreeMap<LogId, Moves>,
    batch_rows: usize,
    pace: Pace,
}

/// Moves what `plan` names and, if `cut_extents`, what is left of such extents. False if the disk had no room for all,
/// or it has made way for the freeing of files that died meanwhile.
pub(super) async fn run<I: Io>(
    shared: &Rc<Parts<I>>,
    census: &Census,
    plan: &Plan,
    cut_extents: bool,
) -> Result<bool, Halt> {
    let index = Output::new(shared, Kind::Index)?;
    let mut rewrite = Rewrite {
        shared,
        plan,
        data: Output::new(shared, Kind::Rewritten)?,
        blocks: 0,
        pages: Pages::new(index.header.name.number, index.header.salt),
        index,
        unread: Vec::new(),
        unread_bytes: 0,
        unwritten: Vec::new(),
        unwritten_bytes: 0,
        expected: plan.bytes,
        moves: BTreeMap::new(),
        batch_rows: 0,
        pace: Pace::new(&shared.ctx.disk.io, plan.ease),
    };
    let finished = match rewrite.copy(census, cut_extents).await {
        Err(Halt::Failed(error)) if error.is_out_of_space() => false,
        result => result?,
    };
    rewrite.data.close(shared).await?;
    Ok(finished)
}

impl<I: Io> Rewrite<'_, I> {
    async fn copy(&mut self, census: &Census, cut_extents: bool) -> Result<bool, Halt> {
        let (mut walk, victims, mut makes_way) = (Walk::new(self.shared), &self.plan.victims, false);
        let config = &self.shared.ctx.config;
        let large = (config.read_bytes as u64 / 4).clamp(STEP_BYTES, LARGE_STEP_BYTES);
        let step = if self.plan.ease == 0 { large } else { STEP_BYTES };
        while !makes_way && let Some(part @ Part { row, .. }) = walk.next().await? {
            let is_cut = cut_extents && part.is_cut;
            if row.is_extent() {
                if self.is_victim(&part) || is_cut && census.files.get(&row.file).is_some_and(|usage| usage.is_closed) {
                    self.unread.push(part);
                    self.unread_bytes += row.len;
                }
            } else {
                if victims.contains_key(&row.file) {
                    self.moves_of(&part);
                }
                if is_cut || victims.range(row.below.0..=row.below.1).next().is_some() {
                    walk.open(&part).await;
                }
            }
            if self.unread.len() >= STEP_EXTENTS || self.unread_bytes + self.unwritten_bytes >= step {
                self.read().await;
                if self.unwritten_bytes >= step {
                    self.write().await?;
                    // An erasure has a deadline of its own.
                    makes_way = !cut_extents && self.shared.ctx.demand.is_pressing(config);
                }
                self.pace.rest(self.shared).await?;
            }
            if self.batch_rows >= BATCH_ROWS {
                self.graft().await?;
            }
        }
        self.read().await;
        self.write().await?;
        self.graft().await.map(|()| !makes_way)
    }

    fn is_victim(&self, extent: &Part) -> bool {
        self.plan.victims.get(&extent.row.file).is_some_and(|from| extent.row.position >= *from)
    }

    fn moves_of(&mut self, part: &Part) -> &mut Moves {
        self.batch_rows += 1;
        self.moves.entry(part.log).or_insert_with(|| Moves::new(part.epoch))
    }

    async fn read(&mut self) {
        let parts = std::mem::take(&mut self.unread);
        let contents = join_all(parts.iter().map(|part| fetch(self.shared, part))).await;
        self.unread_bytes = 0;
        for (part, content) in parts.into_iter().zip(contents) {
            // Only a copy of entries sheds the deleted ones.
            let Some(content) = content.filter(|it| matches!(it, Content::Entries(_)) || self.is_victim(&part)) else {
                continue;
            };
            self.unwritten_bytes += part.row.len;
            match (self.unwritten.last_mut(), content) {
                (Some((before, Content::Entries(earlier))), Content::Entries(entries))
                    if (before.log, before.last + 1) == (part.log, part.first)
                        && !before.is_patch
                        && !part.is_patch =>
                {
                    earlier.extend(entries);
                    before.last = part.last;
                }
                (_, content) => self.unwritten.push((part, content)),
            }
        }
    }

    async fn write(&mut self) -> Result<(), Halt> {
        let (shared, pieces) = (self.shared, std::mem::take(&mut self.unwritten));
        self.unwritten_bytes = 0;
        if pieces.is_empty() {
            return Ok(());
        }
        if self.data.position >= shared.ctx.config.file_size.max(STEP_BYTES) {
            self.data.close(shared).await?;
            self.data = Output::new(shared, Kind::Rewritten)?;
        }
        let mut draft = Draft::default();
        for (part, content) in &pieces {
            match content {
                Content::Entries(entries) => draft.entries(part.log, entries, Record::Extent),
                Content::Damaged(bytes, salt) => draft.damaged(part.log, part.row, bytes, *salt),
            }
        }
        self.blocks += 1;
        let (header, extent_bytes) = (self.data.header, draft.extent_bytes());
        let place = Place { salt: header.salt, position: self.data.position, sequence: self.blocks, durable: 0 };
        let (mut buffer, mut rows) = (AlignedBuf::new(), Vec::new());
        draft.encode(header.name.number, place, &mut buffer, |_, record| rows.extend(record.row().copied()));
        let len = buffer.len() as u64;
        self.expected = self.expected.saturating_sub(len);
        self.data.write(shared, buffer, extent_bytes, self.expected).await?;
        shared.ctx.stats.borrow_mut().rewritten_bytes += len;
        tracing::debug!(target: "branch", "rewrite");

        let mut rows = rows.into_iter();
        for (part, content) in &pieces {
            for row in rows.by_ref() {
                self.moves_of(part).add(part, row, matches!(content, Content::Damaged(..)));
                if row.last_index >= part.last {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Points the logs to the copies that have been written.
    async fn graft(&mut self) -> Result<(), Halt> {
        let (shared, mut grafted) = (self.shared, Vec::new());
        self.batch_rows = 0;
        let _no_seal = shared.checkpointer.reshaping.lock().await;
        for (log, moves) in std::mem::take(&mut self.moves) {
            let rows = graft::rows(shared, log, &moves, &self.plan.victims, &mut self.pages).await;
            grafted.extend(rows.map(|rows| (log, moves, rows)));
            if self.pages.ready() as u64 >= STEP_BYTES {
                self.write_pages().await?;
            } else if grafted.len().is_multiple_of(SLICE_LOGS) {
                shared.ctx.disk.io.yield_now().await;
            }
        }
        self.pages.close_page();
        self.write_pages().await?;
        let mut logs = shared.ctx.logs.borrow_mut();
        grafted.into_iter().for_each(|(log, moves, rows)| moves.apply(&mut logs, log, rows));
        Ok(())
    }

    async fn write_pages(&mut self) -> Result<(), Halt> {
        let (_, buffer) = self.pages.take();
        if buffer.is_empty() { Ok(()) } else { self.index.write(self.shared, buffer, 0, 0).await }
    }
}

/// `None` if the disk refuses the extent or gives other bytes each time. It may yet come back, so it stays where it is.
async fn fetch<I: Io>(shared: &Parts<I>, part: &Part) -> Option<Content> {
    let (salt, mut first_read) = (shared.ctx.disk.live(part.row.file)?.salt, None);
    for _ in 0..2 {
        let read = read::extent_bytes(&shared.reads, &part.row).await;
        let Some(bytes) = shared.ctx.demand.retry_if_hindered(shared.ctx.disk.io.now(), read) else { continue };
        if let Some(mut entries) = extent::decode(&bytes, salt, part.log, &part.row) {
            shared.ctx.acquit(part.log, &part.row);
            entries.retain(|entry| (part.first..=part.last).contains(&entry.index));
            return Some(Content::Entries(entries));
        }
        if first_read.replace(bytes.clone()).is_some_and(|first| first == bytes) {
            tracing::debug!(target: "branch", "damage moved");
            read::probe(&shared.reads, part.log, part.first, part.last).await;
            return Some(Content::Damaged(bytes, salt));
        }
    }
    read::probe(&shared.reads, part.log, part.first, part.last).await;
    None
}

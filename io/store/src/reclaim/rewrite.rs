//! Copying the live extents of some files into new ones, log by log, and joining small neighbours.

use std::collections::BTreeMap;

use bytes::Bytes;
use corelog_runtime::{AlignedBuf, Io};
use futures_util::future::join_all;

use super::liveness::Liveness;
use super::output::Output;
use super::policy::RewritePlan;
use super::relink::Moves;
use super::walk::{LiveRange, Walk};
use super::{Throttle, relink};
use crate::context::Halt;
use crate::format::block::{BlockBuilder, BlockLocation, Record};
use crate::format::extent;
use crate::format::file::Kind;
use crate::format::page::Pages;
use crate::parts::Parts;
use crate::{Entry, LogId, read};

/// What is read together and written as one block. A block of the log may have to wait for that much.
const STEP_BYTES: u64 = 256 << 10;
/// The largest step, used once rewrites have the same priority as the log's writes.
const LARGE_STEP_BYTES: u64 = 4 << 20;
/// The most extents that are read together.
const STEP_EXTENTS: usize = 64;
/// The index entries that are gathered in memory before the logs are pointed to the copies.
const BATCH_ROWS: usize = 4096;
/// The logs whose nodes are built before other tasks get a turn.
const SLICE_LOGS: usize = 32;

enum Content {
    Entries(Vec<Entry>),
    /// An extent that fails its checksum, and the salt of its file.
    Damaged(Bytes, u64),
}

struct Rewrite<'a, I: Io> {
    parts: &'a Parts<I>,
    plan: &'a RewritePlan,
    data: Output<'a, I>,
    blocks: u64,
    index: Output<'a, I>,
    pages: Pages,
    unread: Vec<LiveRange>,
    unread_bytes: u64,
    /// Each with the first part that it came from.
    unwritten: Vec<(LiveRange, Content)>,
    unwritten_bytes: u64,
    /// About how much is still to be written.
    expected: u64,
    moves: BTreeMap<LogId, Moves>,
    batch_rows: usize,
    throttle: Throttle,
}

/// Returns false if the disk had no room for all, or if the rewrite yielded so that newly dead files can be freed.
pub(super) async fn run<I: Io>(parts: &Parts<I>, liveness: &Liveness, plan: &RewritePlan) -> Result<bool, Halt> {
    let index = Output::new(&parts.space, Kind::Index)?;
    let mut rewrite = Rewrite {
        parts,
        plan,
        data: Output::new(&parts.space, Kind::Rewritten)?,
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
        throttle: Throttle::new(&parts.ctx.disk.io, plan.rest_ratio),
    };
    let finished = match rewrite.copy(liveness).await {
        Err(Halt::Failed(error)) if error.is_out_of_space() => false,
        result => result?,
    };
    rewrite.data.close().await?;
    Ok(finished)
}

impl<I: Io> Rewrite<'_, I> {
    async fn copy(&mut self, liveness: &Liveness) -> Result<bool, Halt> {
        let (mut walk, victims, mut makes_way) = (Walk::new(&self.parts.reads), &self.plan.victims, false);
        let (config, cut_extents) = (&self.parts.ctx.config, self.plan.cut_extents);
        let large = (config.read_bytes as u64 / 4).clamp(STEP_BYTES, LARGE_STEP_BYTES);
        let step = if self.plan.rest_ratio == 0 { large } else { STEP_BYTES };
        while !makes_way && let Some(part @ LiveRange { row, .. }) = walk.next().await? {
            let is_cut = cut_extents && part.is_cut;
            if row.is_extent() {
                if self.is_victim(&part) || is_cut && liveness.files.get(&row.file).is_some_and(|usage| usage.is_closed)
                {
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
                    makes_way = !cut_extents && self.parts.ctx.reclaim.is_pressing(config);
                }
                self.throttle.rest(&self.parts.space).await?;
            }
            if self.batch_rows >= BATCH_ROWS {
                self.relink().await?;
            }
        }
        self.read().await;
        self.write().await?;
        self.relink().await.map(|()| !makes_way)
    }

    fn is_victim(&self, extent: &LiveRange) -> bool {
        self.plan.victims.get(&extent.row.file).is_some_and(|from| extent.row.position >= *from)
    }

    fn moves_of(&mut self, part: &LiveRange) -> &mut Moves {
        self.batch_rows += 1;
        self.moves.entry(part.log).or_insert_with(|| Moves::new(part.epoch))
    }

    async fn read(&mut self) {
        let parts = std::mem::take(&mut self.unread);
        let contents = join_all(parts.iter().map(|part| fetch(self.parts, part))).await;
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
        let (parts, pieces) = (self.parts, std::mem::take(&mut self.unwritten));
        self.unwritten_bytes = 0;
        if pieces.is_empty() {
            return Ok(());
        }
        if self.data.position >= parts.ctx.config.file_size.max(STEP_BYTES) {
            self.data.close().await?;
            self.data = Output::new(&parts.space, Kind::Rewritten)?;
        }
        let mut builder = BlockBuilder::default();
        for (part, content) in &pieces {
            match content {
                Content::Entries(entries) => builder.entries(part.log, entries, Record::Extent),
                Content::Damaged(bytes, salt) => builder.damaged(part.log, part.row, bytes, *salt),
            }
        }
        self.blocks += 1;
        let (header, extent_bytes) = (self.data.header, builder.extent_bytes());
        let location =
            BlockLocation { salt: header.salt, position: self.data.position, sequence: self.blocks, durable: 0 };
        let (mut buffer, mut rows) = (AlignedBuf::new(), Vec::new());
        builder.encode(header.name.number, location, &mut buffer, |_, record| rows.extend(record.row().copied()));
        let len = buffer.len() as u64;
        self.expected = self.expected.saturating_sub(len);
        self.data.write(buffer, extent_bytes, self.expected).await?;
        parts.ctx.stats.borrow_mut().rewritten_bytes += len;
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
    async fn relink(&mut self) -> Result<(), Halt> {
        let (parts, mut relinked) = (self.parts, Vec::new());
        self.batch_rows = 0;
        let _no_seal = parts.checkpointer.index_lock.lock().await;
        for (log, moves) in std::mem::take(&mut self.moves) {
            let rows = relink::rows(&parts.reads, log, &moves, &self.plan.victims, &mut self.pages).await;
            relinked.extend(rows.map(|rows| (log, moves, rows)));
            if self.pages.ready() as u64 >= STEP_BYTES {
                self.write_pages().await?;
            } else if relinked.len().is_multiple_of(SLICE_LOGS) {
                parts.ctx.disk.io.yield_now().await;
            }
        }
        self.pages.close_page();
        self.write_pages().await?;
        let mut logs = parts.ctx.logs.borrow_mut();
        relinked.into_iter().for_each(|(log, moves, rows)| moves.apply(&mut logs, log, rows));
        Ok(())
    }

    async fn write_pages(&mut self) -> Result<(), Halt> {
        let (_, buffer) = self.pages.take();
        if buffer.is_empty() { Ok(()) } else { self.index.write(buffer, 0, 0).await }
    }
}

/// `None` if the disk refuses the extent or gives other bytes each time. It may yet come back, so it stays where it is.
async fn fetch<I: Io>(parts: &Parts<I>, part: &LiveRange) -> Option<Content> {
    let (salt, mut first_read) = (parts.ctx.disk.live(part.row.file)?.salt, None);
    for _ in 0..2 {
        let read = read::extent_bytes(&parts.reads, &part.row).await;
        let Some(bytes) = parts.ctx.reclaim.retry_if_hindered(parts.ctx.disk.io.now(), read) else { continue };
        if let Some(mut entries) = extent::decode(&bytes, salt, part.log, &part.row) {
            parts.ctx.mark_readable(part.log, &part.row);
            entries.retain(|entry| (part.first..=part.last).contains(&entry.index));
            return Some(Content::Entries(entries));
        }
        if first_read.replace(bytes.clone()).is_some_and(|first| first == bytes) {
            tracing::debug!(target: "branch", "damage moved");
            read::probe(&parts.reads, (part.log, part.first, part.last)).await;
            return Some(Content::Damaged(bytes, salt));
        }
    }
    read::probe(&parts.reads, (part.log, part.first, part.last)).await;
    None
}

//! The liveness scan: how much of each file is live. Each scan counts afresh from the index, so no count can drift.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use corelog_runtime::Io;

use super::walk::{LiveRange, Walk};
use crate::context::Halt;
use crate::format::block::EXTENT_OVERHEAD;
use crate::format::checkpoint::LiveFile;
use crate::format::file::Kind;
use crate::format::page;
use crate::parts::Parts;

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub file: LiveFile,
    /// Nothing is written to the file any more, so its dead bytes stay dead.
    pub is_closed: bool,
    /// An unreadable index node may point into the file.
    pub is_pinned: bool,
    /// Whether an extent in the file holds both live and deleted entries.
    pub has_cut: bool,
    pub extents: u64,
    pub extent_bytes: u64,
    node_bytes: u64,
}

impl Usage {
    /// What a copy of all that is live would take.
    pub fn live(&self) -> u64 {
        self.extent_bytes.saturating_add(self.extents * EXTENT_OVERHEAD + self.node_bytes)
    }

    /// Whether the file has a dead extent that was not erased.
    pub fn is_dirty(&self) -> bool {
        self.extent_bytes < self.file.unerased
    }

    /// Whether copying what is live is cheaper than erasing the rest.
    pub fn is_half_dead(&self) -> bool {
        self.is_closed && self.is_dirty() && (1..=self.file.len / 2).contains(&self.live())
    }

    pub fn is_dead(&self) -> bool {
        self.is_closed && !self.is_pinned && self.live() == 0
    }
}

#[derive(Default)]
pub(super) struct Liveness {
    pub files: BTreeMap<u32, Usage>,
    /// How long the scan took.
    pub time: Duration,
}

impl Liveness {
    pub async fn take<I: Io>(parts: &Parts<I>) -> Result<Self, Halt> {
        let mut liveness = Self::list(parts).await;
        let start = parts.ctx.disk.io.now();
        let (mut walk, mut patches) = (Walk::new(&parts.reads), BTreeSet::new());
        while let Some(part @ LiveRange { row, .. }) = walk.next().await? {
            if row.is_extent() {
                let is_new = !part.is_patch || patches.insert(row.address());
                liveness.add(row.file, u64::from(is_new), u64::from(is_new) * row.len, part.is_cut);
                continue;
            }
            if let Some(usage) = liveness.files.get_mut(&row.file) {
                usage.node_bytes += page::node_cost(row.rows);
            }
            // Most nodes have all their extents in one file, and need not be read.
            if row.level == 1 && row.below.0 == row.below.1 && !part.is_cut {
                liveness.add(row.below.0, row.rows.into(), row.len, false);
            } else if !walk.open(&part).await {
                liveness.files.range_mut(row.below.0..=row.below.1).for_each(|(_, usage)| usage.is_pinned = true);
            }
        }
        liveness.time = parts.ctx.disk.io.now() - start;
        let bytes = liveness.files.values().map(|usage| usage.extent_bytes);
        parts.ctx.reclaim.live_bytes.set(bytes.fold(0, u64::saturating_add));
        Ok(liveness)
    }

    async fn list<I: Io>(parts: &Parts<I>) -> Self {
        // A running seal has a file that no index entry points into yet, which would look dead.
        let _no_seal = parts.checkpointer.index_lock.lock().await;
        let written = parts.writer.borrow().durable.file;
        let unused = |file: LiveFile| {
            let is_closed = file.name.kind != Kind::Log || file.name.number < written;
            let usage =
                Usage { file, is_closed, is_pinned: false, has_cut: false, extents: 0, extent_bytes: 0, node_bytes: 0 };
            (file.name.number, usage)
        };
        Self { files: parts.ctx.disk.live_files().into_iter().map(unused).collect(), time: Duration::ZERO }
    }

    fn add(&mut self, file: u32, extents: u64, bytes: u64, is_cut: bool) {
        if let Some(usage) = self.files.get_mut(&file) {
            usage.extents += extents;
            usage.extent_bytes = usage.extent_bytes.saturating_add(bytes);
            usage.has_cut |= is_cut;
        }
    }

    pub fn live(&self, number: u32) -> u64 {
        self.files.get(&number).map_or(0, Usage::live)
    }

    pub fn holds_extents(&self, number: u32) -> bool {
        self.files.get(&number).is_some_and(|usage| usage.extents > 0)
    }

    pub fn dead(&self) -> impl Iterator<Item = LiveFile> {
        self.files.values().filter(|usage| usage.is_dead()).map(|usage| usage.file)
    }

    pub fn closed(&self) -> impl Iterator<Item = u32> {
        self.files.iter().filter(|(_, usage)| usage.is_closed).map(|(number, _)| *number)
    }

    pub fn has_cut_extents(&self) -> bool {
        self.files.values().any(|usage| usage.is_closed && usage.has_cut)
    }

    pub fn holds_deleted(&self) -> bool {
        self.files.values().any(|usage| usage.has_cut || usage.is_dirty())
    }
}

/// Where the live extents of some closed files are, in order. A file is left out if that cannot be known.
pub(super) async fn extents<I: Io>(parts: &Parts<I>, files: &[u32]) -> Result<BTreeMap<u32, Vec<Range<u64>>>, Halt> {
    let mut found: BTreeMap<_, _> = files.iter().map(|number| (*number, Vec::new())).collect();
    let mut walk = Walk::new(&parts.reads);
    while !found.is_empty()
        && let Some(part @ LiveRange { row, .. }) = walk.next().await?
    {
        let below = row.below.0..=row.below.1;
        if row.is_extent() {
            found.entry(row.file).and_modify(|extents| extents.push(row.position..row.position + row.len));
        } else if found.range(below.clone()).next().is_some() && !walk.open(&part).await {
            found.retain(|number, _| !below.contains(number));
        }
    }
    for extents in found.values_mut() {
        extents.sort_unstable_by_key(|extent| extent.start);
        extents.dedup();
        parts.ctx.disk.io.yield_now().await;
    }
    Ok(found)
}

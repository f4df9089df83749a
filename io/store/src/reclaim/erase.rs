//! Getting every deleted entry off the disk, at a cost that follows what was deleted and not what is kept.
//!
//! The log moves on to a fresh file, spare files go, and extents that are deleted in part are rewritten. What is then
//! dead in a file that stays is overwritten with zeros. Directories are left, so the file can still be verified.

use std::ops::Range;

use corelog_runtime::{AlignedBuf, Io, SECTOR};

use super::{Extras, Reclaimer, Throttle, checkpoint, drain, liveness, roll, timing};
use crate::context::Halt;
use crate::format::checkpoint::LiveFile;
use crate::format::file::BODY;
use crate::parts::Parts;
use crate::scan::{Scan, ScannedBlock, Window};

/// The live extents whose places are held in memory at a time, unless one file has more.
const BATCH_EXTENTS: u64 = 64 << 10;
/// The most files between two chances for a round.
const BATCH_FILES: usize = 16;
/// What is read or written at once.
const STEP_BYTES: usize = 256 << 10;

impl<I: Io> Reclaimer<I> {
    /// Erases all that was deleted before the call.
    pub(super) async fn erase(&mut self) -> Result<(), Halt> {
        let parts = &self.parts.clone();
        let (io, reclaim) = (&parts.ctx.disk.io, &parts.ctx.reclaim);
        reclaim.begin_erasure();
        self.stuck.clear();
        parts.ctx.spares.barred.set(true);
        parts.space.remove_spares().await?;
        if !roll::run(parts).await? {
            reclaim.erase_later(io.now());
        }
        let erasing_below = parts.ctx.disk.last_number() + 1;
        let mut extras = Extras { cut_extents: true, erasing_below };
        while self.round(extras).await? && self.liveness.files.range(..erasing_below).any(|(_, it)| it.is_half_dead()) {
            extras.cut_extents = false;
        }
        self.trim_all().await?;

        let dirty = self.liveness.files.values().filter(|it| it.is_closed && it.is_dirty() && !it.is_dead());
        let mut dirty: Vec<_> = dirty.rev().map(|usage| (usage.file.name.number, usage.extents)).collect();
        let any = !dirty.is_empty();
        while !dirty.is_empty() {
            let (mut batch, mut extents) = (Vec::new(), 0);
            while let Some(file) = dirty.pop_if(|_| extents < BATCH_EXTENTS && batch.len() < BATCH_FILES) {
                batch.push(file);
                extents += file.1;
            }
            let left = erase_files(parts, &Vec::from_iter(batch.iter().map(|file| file.0))).await?;
            dirty.extend(batch.into_iter().rev().filter(|file| left.contains(&file.0)));
            if timing::round_due(&parts.space).is_some_and(|due| due <= io.now()) {
                self.round(Extras::default()).await?;
            }
        }
        parts.ctx.spares.barred.set(false);
        tracing::debug!(target: "branch", "erasure");
        // The checkpoint records what was erased, so that the next opening need not search for it.
        if any { checkpoint(parts, 0).await } else { Ok(()) }
    }
}

/// Returns the files that were skipped to yield to a round.
async fn erase_files<I: Io>(parts: &Parts<I>, files: &[u32]) -> Result<Vec<u32>, Halt> {
    let mut live = liveness::extents(parts, files).await?;
    // A crash must not bring back an entry that was dead just now.
    checkpoint(parts, 0).await?;
    parts.ctx.disk.erasures.update(|count| count + 1);
    drain(parts).await?;
    while let Some((number, extents)) = live.pop_first() {
        let Some(file) = parts.ctx.disk.live(number) else { continue };
        if erase_file(parts, file, &extents).await? {
            parts.ctx.disk.amend(number, |file| file.unerased = extents.iter().map(|it| it.end - it.start).sum());
        }
        if parts.ctx.reclaim.is_pressing(&parts.ctx.config) {
            break;
        }
    }
    parts.ctx.disk.erasures.update(|count| count + 1);
    Ok(live.into_keys().collect())
}

/// Zeroes every extent but the `live` ones. False if some had to stay.
async fn erase_file<I: Io>(parts: &Parts<I>, file: LiveFile, live: &[Range<u64>]) -> Result<bool, Halt> {
    let Some(handle) = parts.ctx.disk.reopen(file).await else {
        parts.ctx.reclaim.erase_later(parts.ctx.disk.io.now());
        return Ok(false);
    };
    let mut scan = Scan::new(handle.header, Window::new(&handle, file.len, STEP_BYTES as u64).await?, BODY);
    let (mut throttle, mut unpaid, mut complete) = (Throttle::new(&parts.ctx.disk.io, 1), 0, true);
    while let Some(block) = scan.next().await {
        let (bytes, refused) = scan.bytes(&block).await;
        let (writes, whole) = blank(&block, bytes, refused, live);
        complete &= whole;
        unpaid += bytes.len();
        for (position, buffer) in writes {
            parts.ctx.check_running()?;
            parts.ctx.stats.borrow_mut().erased_bytes += buffer.len() as u64;
            parts.ctx.write(&handle, position, buffer).await?;
            throttle.rest(&parts.space).await?;
        }
        if unpaid >= STEP_BYTES {
            unpaid = 0;
            throttle.rest(&parts.space).await?;
        }
    }
    scan.finish(&parts.ctx.spares);
    Ok(complete)
}

/// The writes that zero the dead extents of a block, and whether they reach all of them.
///
/// Other bytes in those sectors are written as they were read, so a write may be torn anywhere. That needs them to be
/// right: a sector that was refused, or in which a live extent fails its checksum, is left.
fn blank(block: &ScannedBlock, bytes: &[u8], refused: &[u64], live: &[Range<u64>]) -> (Vec<(u64, AlignedBuf)>, bool) {
    let start = block.header.location.position;
    let offset = |position: u64| (position.saturating_sub(start) as usize).min(bytes.len());
    let mut unsafe_sectors = vec![false; bytes.len() / SECTOR];
    for position in refused.iter().filter(|position| (start..start + bytes.len() as u64).contains(*position)) {
        unsafe_sectors[offset(*position) / SECTOR] = true;
    }
    let mut dead = Vec::new();
    for scanned in block.records.iter().flatten() {
        let Some(row) = scanned.record.row() else { continue };
        let place = offset(row.position)..offset(row.position + row.len);
        if live.binary_search_by_key(&row.position, |extent| extent.start).is_err() {
            dead.push(place);
        } else if scanned.is_damaged() {
            unsafe_sectors[place.start / SECTOR..place.end.div_ceil(SECTOR)].fill(true);
        }
    }
    let mut blanked = bytes.to_vec();
    dead.into_iter().for_each(|place| blanked[place].fill(0));

    let (mut writes, mut whole) = (Vec::<(u64, AlignedBuf)>::new(), true);
    for (at, (old, new)) in bytes.chunks(SECTOR).zip(blanked.chunks(SECTOR)).enumerate().filter(|(_, it)| it.0 != it.1)
    {
        let position = start + (at * old.len()) as u64;
        if unsafe_sectors[at] {
            whole = false;
            continue;
        }
        let joins = |(from, run): &(u64, AlignedBuf)| from + run.len() as u64 == position && run.len() < STEP_BYTES;
        match writes.last_mut().filter(|write| joins(write)) {
            Some((_, run)) => run.extend_from_slice(new),
            None => writes.push((position, new.into())),
        }
    }
    (writes, whole)
}

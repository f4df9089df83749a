//! Verifying one file from front to back.

use std::io::ErrorKind;

use corelog_runtime::{Io, SECTOR};

use super::{Mode, Scrubber};
use crate::disk::Handle;
use crate::format::SECTOR_LEN;
use crate::format::checkpoint::LiveFile;
use crate::format::file::{BODY, Kind};
use crate::scan::{Scan, ScannedRecord, Window};
use crate::sector_fix::SectorFix;
use crate::{Finding, Problem, Result, Structure};

const READ_AHEAD: u64 = 512 << 10;

impl<I: Io> Scrubber<'_, I> {
    /// Fails only if a fix cannot be written.
    pub(super) async fn file(&mut self, live: LiveFile) -> Result<()> {
        let disk = &self.parts.ctx.disk;
        if self.is_over(live) {
            return Ok(());
        }
        self.erasures = disk.erasures.get();
        let path = disk.path(live.name);
        let file = disk.open_path(&path).await.inspect_err(|error| match error.kind() {
            ErrorKind::NotFound => self.lose(live, 0, Problem::Missing),
            _ => self.note(live, 0, Problem::Unreadable(error.to_string())),
        });
        let Ok(file) = file else { return Ok(()) };
        let handle = Handle { file, header: disk.header(live), path };
        let window = Window::new(&handle, live.len, READ_AHEAD).await;
        let Some(window) = window.ok().filter(|window| window.size >= BODY) else {
            self.lose(live, 0, Problem::Missing);
            return Ok(());
        };
        self.fix(live, &handle, SectorFix::of_header(&handle).await).await?;
        self.throttle(BODY).await;
        match live.name.kind {
            Kind::Log | Kind::Rewritten => self.blocks(live, &handle, Scan::new(handle.header, window, BODY)).await,
            Kind::Index | Kind::Checkpoint => self.pages(live, &handle, window).await,
        }
    }

    /// Whether the store has stopped, or reclaiming has taken the file or part of it. It may be another file by now.
    fn is_over(&self, live: LiveFile) -> bool {
        self.parts.ctx.is_stopped() || self.parts.ctx.disk.has_shrunk(live)
    }

    async fn blocks(&mut self, live: LiveFile, handle: &Handle<I>, mut scan: Scan<'_, I>) -> Result<()> {
        let mut position = BODY;
        while let Some(block) = scan.next().await {
            if self.is_over(live) {
                return Ok(());
            }
            let (start, end) = (block.header.location.position, block.header.location.position + block.header.len);
            if start != position || block.records.is_none() {
                self.lose(live, position, Problem::BothCopiesBad(Structure::Directory));
                self.avoid(live, if block.records.is_none() { start } else { start - SECTOR_LEN });
            }
            for scanned in block.records.into_iter().flatten() {
                self.scanned(scanned).await;
            }
            self.fix(live, handle, block.fixes).await?;
            self.throttle(end - position).await;
            position = end;
        }
        scan.finish(&self.parts.ctx.spares);
        if position < live.len {
            self.lose(live, position, Problem::BothCopiesBad(Structure::Directory));
            self.avoid(live, live.len - SECTOR_LEN);
        }
        Ok(())
    }

    async fn scanned(&mut self, scanned: ScannedRecord) {
        let Some(row) = scanned.record.row().filter(|_| self.mode == Mode::Scrub) else { return };
        let is_damaged =
            !self.parts.ctx.logs.borrow().damage.within(scanned.log, row.first_index, row.last_index).is_empty();
        // Only a fresh read through the log tells whether the entries are still in this place, and how they are now.
        if scanned.is_damaged() || is_damaged {
            self.entries((scanned.log, row.first_index, row.last_index), |_| {}).await;
        }
    }

    async fn pages(&mut self, live: LiveFile, handle: &Handle<I>, mut window: Window<'_, I>) -> Result<()> {
        for position in (BODY..live.len).step_by(2 * SECTOR) {
            if self.is_over(live) {
                break;
            }
            if position >= window.size {
                self.lose(live, position, Problem::Missing);
                break;
            }
            let copies = window.get(position, 2 * SECTOR_LEN).await;
            match SectorFix::of_page(&handle.header, position, copies) {
                Some((_, fix)) => self.fix(live, handle, Vec::from_iter(fix)).await?,
                None => {
                    self.parts.reads.forget_page(live.name.number, position);
                    self.lose(live, position, Problem::BothCopiesBad(Structure::Page));
                }
            }
            self.throttle(2 * SECTOR_LEN).await;
        }
        Ok(())
    }

    async fn fix(&mut self, live: LiveFile, handle: &Handle<I>, fixes: Vec<SectorFix>) -> Result<()> {
        for fix in fixes {
            // A sector that was read before an erasure would bring deleted entries back. The next pass fixes it.
            let (disk, has_entries) = (&self.parts.ctx.disk, fix.structure == Structure::Directory);
            if self.is_over(live) || has_entries && (disk.erasures.get() != self.erasures || self.erasures % 2 == 1) {
                break;
            }
            let _pin = disk.pin();
            let (position, problem) = (fix.position, Problem::BadCopy(fix.structure));
            if self.mode == Mode::Inspect || !fix.apply(&self.parts.ctx, handle).await? {
                self.note(live, position, problem);
                self.avoid(live, position);
            }
        }
        Ok(())
    }

    /// Handles the loss of a file, a directory or a page.
    fn lose(&mut self, live: LiveFile, position: u64, problem: Problem) {
        let is_replaced = self.parts.ctx.checkpoints.borrow().latest.is_none_or(|latest| latest.file != live);
        if live.name.kind == Kind::Checkpoint && is_replaced || self.is_over(live) {
            return;
        }
        tracing::debug!(target: "branch", "scrub found both copies bad");
        self.must_walk_logs |= live.name.kind != Kind::Checkpoint;
        self.note(live, position, problem);
        self.avoid(live, position);
    }

    /// Asks for a checkpoint if the next recovery would otherwise read the damaged position.
    fn avoid(&self, live: LiveFile, position: u64) {
        self.parts.ctx.checkpoints.borrow_mut().avoid(live, position);
        self.parts.ctx.bell.ring();
    }

    fn note(&mut self, live: LiveFile, position: u64, problem: Problem) {
        let finding = Finding { file: live.name.text(), position, problem };
        match self.mode {
            Mode::Inspect => self.findings.push(finding),
            Mode::Scrub => tracing::warn!(dir = %self.parts.ctx.disk.dir.display(), "{finding}"),
        }
    }
}

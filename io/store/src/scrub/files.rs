//! Verifying one file from front to back.

use std::io::ErrorKind;

use corelog_runtime::{Io, SECTOR};

use super::{Check, Purpose};
use crate::disk::Handle;
use crate::format::SECTOR_LEN;
use crate::format::checkpoint::LiveFile;
use crate::format::file::{BODY, Kind};
use crate::mend::Mend;
use crate::scan::{Line, Scan, Window};
use crate::{Finding, Problem, StoreError, Structure};

const READ_AHEAD: u64 = 512 << 10;

impl<I: Io> Check<'_, I> {
    /// Fails only if a mend cannot be written.
    pub(super) async fn file(&mut self, live: LiveFile) -> Result<(), StoreError> {
        let disk = &self.shared.ctx.disk;
        if self.is_over(live) {
            return Ok(());
        }
        self.erasures = disk.erasures.get();
        let file = disk.open_file(live.name).await.inspect_err(|error| match error.kind() {
            ErrorKind::NotFound => self.lose(live, 0, Problem::Missing),
            _ => self.note(live, 0, Problem::Unreadable(error.to_string())),
        });
        let Ok(file) = file else { return Ok(()) };
        let handle = Handle { file, header: disk.header(live), path: disk.path(live.name) };
        let window = Window::new(&handle, live.len, READ_AHEAD).await;
        let Some(window) = window.ok().filter(|window| window.size >= BODY) else {
            self.lose(live, 0, Problem::Missing);
            return Ok(());
        };
        self.mend(live, &handle, Mend::of_header(&handle).await).await?;
        self.pace(BODY).await;
        match live.name.kind {
            Kind::Log | Kind::Rewritten => self.blocks(live, &handle, Scan::new(handle.header, window, BODY)).await,
            Kind::Index | Kind::Checkpoint => self.pages(live, &handle, window).await,
        }
    }

    /// Whether the store has stopped, or reclaiming has taken the file or part of it. It may be another file by now.
    fn is_over(&self, live: LiveFile) -> bool {
        self.shared.ctx.is_stopped() || self.shared.ctx.disk.has_shrunk(live)
    }

    async fn blocks(&mut self, live: LiveFile, handle: &Handle<I>, mut scan: Scan<'_, I>) -> Result<(), StoreError> {
        let mut position = BODY;
        while let Some(block) = scan.next().await {
            if self.is_over(live) {
                return Ok(());
            }
            let (start, end) = (block.header.place.position, block.header.place.position + block.header.len);
            if start != position || block.lines.is_none() {
                self.lose(live, position, Problem::BothCopiesBad(Structure::Directory));
                self.avoid(live, if block.lines.is_none() { start } else { start - SECTOR_LEN });
            }
            for line in block.lines.into_iter().flatten() {
                self.line(line).await;
            }
            self.mend(live, handle, block.mends).await?;
            self.pace(end - position).await;
            position = end;
        }
        scan.finish(&self.shared.ctx.spares);
        if position < live.len {
            self.lose(live, position, Problem::BothCopiesBad(Structure::Directory));
            self.avoid(live, live.len - SECTOR_LEN);
        }
        Ok(())
    }

    async fn line(&mut self, line: Line) {
        let Some(row) = line.record.row().filter(|_| self.purpose == Purpose::Scrub) else { return };
        let wounded =
            !self.shared.ctx.logs.borrow().wounds.within(line.log, row.first_index, row.last_index).is_empty();
        // Only a fresh read through the log tells whether the entries are still in this place, and how they are now.
        if line.is_damaged() || wounded {
            self.entries((line.log, row.first_index, row.last_index), |_| {}).await;
        }
    }

    async fn pages(&mut self, live: LiveFile, handle: &Handle<I>, mut window: Window<'_, I>) -> Result<(), StoreError> {
        for position in (BODY..live.len).step_by(2 * SECTOR) {
            if self.is_over(live) {
                break;
            }
            if position >= window.size {
                self.lose(live, position, Problem::Missing);
                break;
            }
            let copies = window.get(position, 2 * SECTOR_LEN).await;
            match Mend::of_page(&handle.header, position, copies) {
                Some((_, mend)) => self.mend(live, handle, mend).await?,
                None => {
                    self.shared.reads.forget_page(live.name.number, position);
                    self.lose(live, position, Problem::BothCopiesBad(Structure::Page));
                }
            }
            self.pace(2 * SECTOR_LEN).await;
        }
        Ok(())
    }

    async fn mend(
        &mut self,
        live: LiveFile,
        handle: &Handle<I>,
        mends: impl IntoIterator<Item = Mend>,
    ) -> Result<(), StoreError> {
        for mend in mends {
            // A sector that was read before an erasure would bring deleted entries back. The next pass mends it.
            let (disk, has_entries) = (&self.shared.ctx.disk, mend.structure == Structure::Directory);
            if self.is_over(live) || has_entries && (disk.erasures.get() != self.erasures || self.erasures % 2 == 1) {
                break;
            }
            let _pin = disk.pin();
            let (position, problem) = (mend.position, Problem::BadCopy(mend.structure));
            if self.purpose == Purpose::Inspect || !mend.apply(&self.shared.ctx, handle).await? {
                self.note(live, position, problem);
                self.avoid(live, position);
            }
        }
        Ok(())
    }

    /// Deals with the loss of something that says where entries are.
    fn lose(&mut self, live: LiveFile, position: u64, problem: Problem) {
        let is_replaced = self.shared.ctx.upkeep.borrow().latest.is_none_or(|latest| latest.file != live);
        if live.name.kind == Kind::Checkpoint && is_replaced || self.is_over(live) {
            return;
        }
        tracing::debug!(target: "branch", "scrub found both copies bad");
        self.blind |= live.name.kind != Kind::Checkpoint;
        self.note(live, position, problem);
        self.avoid(live, position);
    }

    /// Asks for a checkpoint, if that spares the next recovery a bad place.
    fn avoid(&self, live: LiveFile, position: u64) {
        self.shared.ctx.upkeep.borrow_mut().avoid(live, position);
        self.shared.ctx.bell.ring();
    }

    fn note(&mut self, live: LiveFile, position: u64, problem: Problem) {
        let finding = Finding { file: live.name.text(), position, problem };
        match self.purpose {
            Purpose::Inspect => self.findings.push(finding),
            Purpose::Scrub => tracing::warn!(dir = %self.shared.ctx.disk.dir.display(), "{finding}"),
        }
    }
}

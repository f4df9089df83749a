//! Making the end of the log final.

use std::rc::Rc;

use corelog_runtime::Io;

use crate::Result;
use crate::disk::Handle;
use crate::format::checkpoint::BlockEnd;
use crate::format::file::{BODY, FileHeader, Kind, Name};
use crate::log_files::FIRST_ALLOCATION;
use crate::parts::Parts;

/// Where recovery ends the log. No block is written until that is recorded, so a second recovery would agree.
pub(crate) struct Cut<I: Io> {
    /// The log files that were scanned.
    pub(super) files: Vec<Handle<I>>,
    /// For each file, the position from which it is blank.
    pub(super) used: Vec<u64>,
    pub(super) end: BlockEnd,
}

impl<I: Io> Cut<I> {
    /// The files that hold the blocks before the cut.
    pub(super) fn kept(&self) -> &[Handle<I>] {
        &self.files[..self.files.partition_point(|file| file.header.name.number <= self.end.file)]
    }

    /// The headers of the log files that recovery reads.
    pub fn headers(&self) -> impl Iterator<Item = FileHeader> {
        self.files.iter().map(|file| file.header)
    }

    /// Where the remains of an unfinished write start, if there are any.
    pub fn torn_tail(&self) -> Option<(Name, u64)> {
        self.files.iter().zip(&self.used).find_map(|(file, used)| {
            let name = file.header.name;
            let start = if name.number == self.end.file { self.end.position } else { BODY };
            (name.number >= self.end.file && *used > start).then_some((name, start))
        })
    }

    /// Records the cut in the header of a fresh file, and lets the writer continue there.
    pub(super) async fn record(self, parts: Rc<Parts<I>>) -> Result<()> {
        let disk = &parts.ctx.disk;
        if let Some((name, position)) = self.torn_tail() {
            tracing::debug!(target: "branch", "torn tail cut");
            tracing::info!(path = %disk.path(name).display(), position, "dropping a write that never finished");
        }
        if disk.free_space().await? < FIRST_ALLOCATION {
            for (file, used) in self.files.iter().zip(&self.used) {
                file.shorten(*used).await?;
            }
        }
        let (kept, void) = self.files.split_at(self.kept().len());
        let fresh = disk.new_header(Kind::Log)?;
        let name = void.first().map_or(fresh.name, |file| file.header.name);
        let header = FileHeader { name, previous: self.end.file, cut: Some(self.end.sequence), ..fresh };
        parts.log_files.start(header).await?;
        // Marks beyond the cut may go only now that the header stands in for them. Last first keeps the chain whole.
        for file in void.iter().skip(1).rev() {
            disk.remove(&file.path).await?;
        }
        if let Some(last) = kept.last() {
            last.shorten(self.end.position).await?;
        }
        parts.log_files.open.borrow_mut().resume();
        parts.ctx.wake.checkpointer.ring();
        Ok(())
    }
}

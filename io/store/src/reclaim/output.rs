//! The files that a rewrite fills.

use std::rc::Rc;

use corelog_runtime::{AlignedBuf, Io};

use crate::context::Halt;
use crate::disk::Handle;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::format::whole_sectors;
use crate::space::{Purpose, Space};

/// The most that is allocated ahead of the writes.
const AHEAD: u64 = 32 << 20;

/// A file that is created by its first write.
pub(super) struct Output<'a, I: Io> {
    space: &'a Rc<Space<I>>,
    pub header: FileHeader,
    pub position: u64,
    handle: Option<Handle<I>>,
    allocated: u64,
}

impl<'a, I: Io> Output<'a, I> {
    pub fn new(space: &'a Rc<Space<I>>, kind: Kind) -> Result<Self, Halt> {
        Ok(Self { space, header: space.ctx.disk.new_header(kind)?, position: BODY, handle: None, allocated: BODY })
    }

    /// Appends `buffer`, which has `extent_bytes`. About `expected` more bytes will follow.
    pub async fn write(&mut self, buffer: AlignedBuf, extent_bytes: u64, expected: u64) -> Result<(), Halt> {
        let space = self.space;
        space.ctx.check_running()?;
        let handle = match &self.handle {
            Some(handle) => handle,
            None => self.handle.insert(space.create(Purpose::Rewrite, self.header).await?),
        };
        let end = self.position + buffer.len() as u64;
        if end > self.allocated {
            let wanted = end + whole_sectors(expected.min(AHEAD));
            self.allocated = space.extend(Purpose::Rewrite, handle, self.allocated, end, wanted).await?;
        }
        space.ctx.check_running()?;
        space.ctx.write(handle, self.position, buffer).await?;
        space.ctx.disk.extend_live(handle.live(end), extent_bytes);
        self.position = end;
        Ok(())
    }

    /// Gives back the space that was allocated and not written.
    pub async fn close(&mut self) -> Result<(), Halt> {
        self.space.ctx.check_running()?;
        match self.handle.take() {
            Some(handle) if self.allocated > self.position => Ok(handle.shorten(self.position).await?),
            _ => Ok(()),
        }
    }
}

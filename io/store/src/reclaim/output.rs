//! The files that a rewrite fills.

use std::rc::Rc;

use corelog_runtime::{AlignedBuf, Io};

use crate::context::Halt;
use crate::disk::Handle;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::format::whole_sectors;
use crate::parts::Parts;
use crate::space::Claim;

/// The most that is allocated ahead of the writes.
const AHEAD: u64 = 32 << 20;

/// A file that is created by its first write.
pub(super) struct Output<I: Io> {
    pub header: FileHeader,
    pub position: u64,
    handle: Option<Handle<I>>,
    allocated: u64,
}

impl<I: Io> Output<I> {
    pub fn new(shared: &Parts<I>, kind: Kind) -> Result<Self, Halt> {
        Ok(Self { header: shared.ctx.disk.new_header(kind)?, position: BODY, handle: None, allocated: BODY })
    }

    /// Appends `buffer`, which has `extent_bytes`. About `expected` more bytes will follow.
    pub async fn write(
        &mut self,
        shared: &Rc<Parts<I>>,
        buffer: AlignedBuf,
        extent_bytes: u64,
        expected: u64,
    ) -> Result<(), Halt> {
        shared.ctx.check_running()?;
        let handle = match &self.handle {
            Some(handle) => handle,
            None => self.handle.insert(shared.space.create(Claim::Rewrite, self.header).await?),
        };
        let end = self.position + buffer.len() as u64;
        if end > self.allocated {
            let wanted = end + whole_sectors(expected.min(AHEAD));
            self.allocated = shared.space.extend(Claim::Rewrite, handle, self.allocated, end, wanted).await?;
        }
        shared.ctx.check_running()?;
        shared.ctx.write(handle, self.position, buffer).await?;
        shared.ctx.disk.extend_live(handle.live(end), extent_bytes);
        self.position = end;
        Ok(())
    }

    /// Gives back what was allocated in vain.
    pub async fn close(&mut self, shared: &Parts<I>) -> Result<(), Halt> {
        shared.ctx.check_running()?;
        match self.handle.take() {
            Some(handle) if self.allocated > self.position => Ok(handle.shorten(self.position).await?),
            _ => Ok(()),
        }
    }
}

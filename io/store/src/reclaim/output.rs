//! The files that a rewrite fills.

use std::rc::Rc;

use corelog_runtime::{AlignedBuf, Io};

use super::{Halt, go_on};
use crate::disk::Handle;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::shared::Shared;
use crate::space::{self, Claim};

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
    pub fn new(shared: &Shared<I>, kind: Kind) -> Result<Self, Halt> {
        Ok(Self { header: shared.disk.new_header(kind)?, position: BODY, handle: None, allocated: BODY })
    }

    /// Appends `buffer`, which has `extent_bytes`. About `expected` more bytes will follow.
    pub async fn write(
        &mut self,
        shared: &Rc<Shared<I>>,
        buffer: AlignedBuf,
        extent_bytes: u64,
        expected: u64,
    ) -> Result<(), Halt> {
        go_on(shared)?;
        let handle = match &self.handle {
            Some(handle) => handle,
            None => self.handle.insert(space::create(shared, Claim::Rewrite, self.header).await?),
        };
        let end = self.position + buffer.len() as u64;
        if end > self.allocated {
            let wanted = end + space::whole_sectors(expected.min(AHEAD));
            self.allocated = space::extend(shared, Claim::Rewrite, handle, self.allocated, end, wanted).await?;
        }
        go_on(shared)?;
        shared.stats.borrow_mut().count_write(buffer.len());
        handle.write(self.position, buffer).await?;
        shared.disk.extend_live(handle.live(end), extent_bytes);
        self.position = end;
        Ok(())
    }

    /// Gives back what was allocated in vain.
    pub async fn close(&mut self, shared: &Shared<I>) -> Result<(), Halt> {
        go_on(shared)?;
        match self.handle.take() {
            Some(handle) if self.allocated > self.position => Ok(handle.shorten(self.position).await?),
            _ => Ok(()),
        }
    }
}

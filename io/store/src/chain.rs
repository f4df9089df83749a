//! The log file being filled and the one after it, both made ready ahead of the writes.

use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use crate::disk::{Disk, Handle};
use crate::format::SECTOR_LEN;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::shared::Shared;
use crate::{Config, StoreError, upkeep};

/// What the first file after an opening starts with, so that an empty store is small.
const FIRST_ALLOCATION: u64 = 256 << 10;

pub(crate) struct Chain<I: Io> {
    current: Rc<Handle<I>>,
    position: u64,
    /// What has been asked of the file system for the current file.
    allocated: u64,
    next: Next<I>,
}

enum Next<I: Io> {
    Unneeded,
    Preparing { awaited_since: Option<Duration> },
    Ready(Handle<I>),
}

impl<I: Io> Chain<I> {
    /// Creates the first file to write to, in place of any of the same name.
    pub async fn start(disk: &Disk<I>, header: FileHeader, config: &Config) -> Result<Self, StoreError> {
        let allocated = FIRST_ALLOCATION.min(full_size(config));
        let current = Rc::new(create(disk, header, allocated).await?);
        Ok(Self { current, position: BODY, allocated, next: Next::Unneeded })
    }

    /// Since when a block has been waiting for the next file.
    pub fn stalled_since(&self) -> Option<Duration> {
        match self.next {
            Next::Preparing { awaited_since } => awaited_since,
            Next::Unneeded | Next::Ready(_) => None,
        }
    }

    /// Takes room for a block, or `None` if it needs the next file and that is not ready.
    pub fn claim(&mut self, shared: &Rc<Shared<I>>, len: u64, now: Duration) -> Option<(Rc<Handle<I>>, u64)> {
        let full_size = full_size(&shared.config);
        if self.position > BODY && self.position + len > full_size {
            self.prepare_next(shared);
            let Next::Ready(next) = std::mem::replace(&mut self.next, Next::Preparing { awaited_since: Some(now) })
            else {
                return None;
            };
            *self = Self { current: Rc::new(next), position: BODY, allocated: full_size, next: Next::Unneeded };
            upkeep::request_seal(shared);
        }
        let position = self.position;
        self.position += len;
        if self.position > full_size / 2 {
            self.prepare_next(shared);
        }
        self.grow(shared, full_size);
        Some((self.current.clone(), position))
    }

    fn grow(&mut self, shared: &Rc<Shared<I>>, full_size: u64) {
        if self.allocated < full_size && self.position > self.allocated / 4 * 3 {
            self.allocated = (2 * self.position).min(full_size);
            let (handle, len) = (self.current.clone(), self.allocated);
            shared.spawn_job(|_| async move {
                handle.preallocate(len).await;
                Ok(())
            });
        }
    }

    fn prepare_next(&mut self, shared: &Rc<Shared<I>>) {
        if !matches!(self.next, Next::Unneeded) {
            return;
        }
        self.next = Next::Preparing { awaited_since: None };
        let previous = self.current.header.name.number;
        shared.spawn_job(|shared| async move {
            let header = FileHeader { previous, ..shared.disk.new_header(Kind::Log)? };
            let next = create(&shared.disk, header, full_size(&shared.config)).await?;
            shared.writer.borrow_mut().chain.next = Next::Ready(next);
            Ok(())
        });
    }
}

async fn create<I: Io>(disk: &Disk<I>, header: FileHeader, len: u64) -> Result<Handle<I>, StoreError> {
    let handle = disk.draft(header).await?;
    handle.preallocate(len).await;
    disk.publish(&handle).await?;
    Ok(handle)
}

fn full_size(config: &Config) -> u64 {
    config.file_size / SECTOR_LEN * SECTOR_LEN
}

//! The log file being filled and the one after it, both made ready ahead of the writes.

use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use crate::disk::Handle;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::shared::Shared;
use crate::space::{self, whole_sectors};
use crate::{StoreError, upkeep};

/// What the first file after an opening starts with, so that an empty store is small.
pub(crate) const FIRST_ALLOCATION: u64 = 256 << 10;

pub(crate) struct Chain<I: Io> {
    /// `None` until the disk has had room for the first file.
    current: Option<Open<I>>,
    next: Next<I>,
    /// Since when a block has had no place.
    stalled_since: Option<Duration>,
    /// Nothing has happened since that block last asked for one.
    blocked: bool,
}

struct Open<I: Io> {
    handle: Rc<Handle<I>>,
    position: u64,
    allocated: u64,
    growth: Growth,
}

#[derive(PartialEq, Eq)]
enum Growth {
    Possible,
    Running,
    /// The disk had nothing to spare, so the file grows only for a block that needs it.
    Refused,
}

enum Next<I: Io> {
    Unneeded,
    Preparing,
    Ready(Open<I>),
}

/// Creates the first file to write to, in place of any of the same name. It is used after [`Chain::resume`].
pub(crate) async fn start<I: Io>(shared: &Rc<Shared<I>>, header: FileHeader) -> Result<(), StoreError> {
    let first = create(shared, header, FIRST_ALLOCATION.min(full_size(shared))).await?;
    shared.writer.borrow_mut().chain.next = Next::Ready(first);
    Ok(())
}

impl<I: Io> Chain<I> {
    pub fn new() -> Self {
        Self { current: None, next: Next::Preparing, stalled_since: None, blocked: false }
    }

    /// Lets blocks into the file that [`start`] made.
    pub fn resume(&mut self) {
        self.advance();
        self.blocked = false;
    }

    pub fn is_started(&self) -> bool {
        self.current.is_some()
    }

    /// Since when a block has been waiting for a file or for space.
    pub fn stalled_since(&self) -> Option<Duration> {
        self.stalled_since
    }

    /// Whether asking for a place is in vain until the bell rings.
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// The headers of the current file and the next.
    pub fn headers(&self) -> impl Iterator<Item = FileHeader> {
        self.files().map(|open| open.handle.header)
    }

    /// The largest block that needs no allocation.
    pub fn allocated_ahead(&self) -> u64 {
        self.files().map(|open| open.allocated - open.position).max().unwrap_or(0)
    }

    fn files(&self) -> impl Iterator<Item = &Open<I>> {
        let next = if let Next::Ready(next) = &self.next { Some(next) } else { None };
        self.current.iter().chain(next)
    }

    /// Takes allocated room for a block, or `None` if there is none yet.
    pub fn claim(&mut self, shared: &Rc<Shared<I>>, len: u64, now: Duration) -> Option<(Rc<Handle<I>>, u64)> {
        let place = self.find_place(shared, len);
        self.blocked = place.is_none();
        self.stalled_since = self.blocked.then(|| self.stalled_since.unwrap_or(now));
        place
    }

    fn find_place(&mut self, shared: &Rc<Shared<I>>, len: u64) -> Option<(Rc<Handle<I>>, u64)> {
        let (full_size, position) = (full_size(shared), self.current.as_ref()?.position);
        if position > BODY && position + len > full_size {
            self.prepare_next(shared);
            if !self.advance() {
                return None;
            }
            upkeep::request_seal(shared);
        }
        let open = self.current.as_mut()?;
        let (position, end) = (open.position, open.position + len);
        if end > open.allocated {
            open.grow(shared, end);
            return None;
        }
        open.position = end;
        if open.allocated < full_size && end > open.allocated / 2 && open.growth == Growth::Possible {
            open.grow(shared, end);
        }
        let handle = open.handle.clone();
        if end > full_size / 2 {
            self.prepare_next(shared);
        }
        Some((handle, position))
    }

    /// Moves on to the next file, if it is ready.
    fn advance(&mut self) -> bool {
        let Next::Ready(next) = std::mem::replace(&mut self.next, Next::Preparing) else { return false };
        (self.current, self.next) = (Some(next), Next::Unneeded);
        true
    }

    fn prepare_next(&mut self, shared: &Rc<Shared<I>>) {
        let (Next::Unneeded, Some(current)) = (&self.next, &self.current) else { return };
        let previous = current.handle.header.name.number;
        self.next = Next::Preparing;
        shared.spawn_job(|shared| async move {
            let header = FileHeader { previous, ..shared.disk.new_header(Kind::Log)? };
            let next = create(&shared, header, full_size(&shared)).await?;
            let chain = &mut shared.writer.borrow_mut().chain;
            (chain.next, chain.blocked) = (Next::Ready(next), false);
            Ok(())
        });
    }
}

impl<I: Io> Open<I> {
    /// Starts to allocate at least `needed` bytes, unless an allocation is running.
    fn grow(&mut self, shared: &Rc<Shared<I>>, needed: u64) {
        if std::mem::replace(&mut self.growth, Growth::Running) == Growth::Running {
            return;
        }
        let (handle, len) = (self.handle.clone(), self.allocated);
        let wanted = (2 * needed.max(len)).min(full_size(shared)).max(needed);
        shared.spawn_job(|shared| async move {
            let allocated = space::extend(&shared, &handle, len, needed, wanted).await?;
            let chain = &mut shared.writer.borrow_mut().chain;
            chain.blocked = false;
            if let Some(open) = chain.current.as_mut().filter(|open| Rc::ptr_eq(&open.handle, &handle)) {
                open.allocated = allocated;
                open.growth = if allocated > len { Growth::Possible } else { Growth::Refused };
            }
            Ok(())
        });
    }
}

async fn create<I: Io>(shared: &Rc<Shared<I>>, header: FileHeader, wanted: u64) -> Result<Open<I>, StoreError> {
    let handle = space::draft(shared, header).await?;
    let allocated = space::extend(shared, &handle, BODY, BODY, wanted).await?;
    space::publish(shared, &handle).await?;
    Ok(Open { handle: Rc::new(handle), position: BODY, allocated, growth: Growth::Possible })
}

fn full_size<I: Io>(shared: &Shared<I>) -> u64 {
    whole_sectors(shared.config.file_size)
}

//! The log file being filled and the one after it, both made ready ahead of the writes.

use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{AlignedBuf, Io};

use crate::disk::Handle;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::primer::Primer;
use crate::reclaim::{Halt, spares, until};
use crate::shared::Shared;
use crate::space::{self, Claim, whole_sectors};
use crate::{StoreError, manifest, upkeep};

/// What the first file after an opening starts with, so that an empty store is small.
pub(crate) const FIRST_ALLOCATION: u64 = 256 << 10;
/// How long [`roll`] waits for the next file.
const ROLL_PATIENCE: Duration = Duration::from_secs(2);
/// For how long after a write more are expected.
const BUSY: Duration = Duration::from_secs(1);

pub(crate) struct Chain<I: Io> {
    /// `None` until the disk has had room for the first file.
    current: Option<Open<I>>,
    next: Next<I>,
    /// Since when a block has had no place.
    stalled_since: Option<Duration>,
    /// Nothing has happened since that block last asked for one.
    blocked: bool,
    /// The next block goes to the next file, which is ready, though this one is not full.
    closing: bool,
}

struct Open<I: Io> {
    handle: Rc<Handle<I>>,
    position: u64,
    allocated: u64,
    growth: Growth,
    /// What is allocated still holds the blocks of the file that it was before.
    stale: bool,
    primer: Primer,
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

/// Moves the log on to a file without stale contents, and waits until a block in it is durable. False if there is no
/// room for that file.
pub(crate) async fn roll<I: Io>(shared: &Rc<Shared<I>>) -> Result<bool, Halt> {
    let (io, writer) = (&shared.disk.io, &shared.writer);
    let current =
        || writer.borrow().chain.current.as_ref().map(|open| (open.handle.clone(), open.position, open.stale));
    let Some((handle, position, stale)) = current() else { return Ok(false) };
    let mut target = handle.header.name.number;
    if position > BODY || stale {
        // An idle store stays small, and a busy one need not wait for its file to grow.
        let is_busy = writer.borrow().has_written_since(io.now().saturating_sub(BUSY));
        let expected = if is_busy { whole_sectors(position.min(shared.disk.last_free.get() / 16)) } else { 0 };
        let wanted = expected.max(FIRST_ALLOCATION).min(full_size(shared));
        let (give_up_at, mut next) = (io.now() + ROLL_PATIENCE, None);
        let take_next = || {
            let chain = &mut writer.borrow_mut().chain;
            chain.prepare_next(shared, wanted);
            next = chain.take_next();
            next.is_some() || io.now() >= give_up_at
        };
        until(shared, take_next).await?;
        let Some(mut next) = next else { return Ok(false) };
        let is_ready = next.clear(shared, wanted).await?;
        target = next.handle.header.name.number;
        let chain = &mut writer.borrow_mut().chain;
        (chain.next, chain.blocked, chain.closing) = (Next::Ready(next), false, is_ready);
        shared.bell.ring();
        if !is_ready {
            return Ok(false);
        }
    }
    writer.borrow_mut().mark_wanted = true;
    shared.bell.ring();
    if let Some((old, ..)) = current().filter(|(old, ..)| old.header.name.number != target) {
        // The new file may need the space that this one has allocated ahead.
        until(shared, || !writer.borrow().chain.closing).await?;
        manifest::shorten(shared, &old, shared.disk.live(old.header.name.number).map_or(BODY, |live| live.len)).await?;
    }
    until(shared, || writer.borrow().durable_end.file >= target).await.map(|()| true)
}

impl<I: Io> Chain<I> {
    pub fn new() -> Self {
        Self { current: None, next: Next::Preparing, stalled_since: None, blocked: false, closing: false }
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

    /// Those files themselves.
    pub fn handles(&self) -> Vec<Rc<Handle<I>>> {
        self.files().map(|open| open.handle.clone()).collect()
    }

    /// The largest block that needs no allocation.
    pub fn allocated_ahead(&self) -> u64 {
        self.files().map(|open| open.allocated - open.position).max().unwrap_or(0)
    }

    /// The bytes of the current file and the next that hold no block.
    pub fn unwritten_bytes(&self) -> u64 {
        self.files().map(|open| open.allocated - open.position).sum()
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
        if self.closing || position > BODY && position + len > full_size {
            self.prepare_next(shared, full_size);
            // A file that is left behind may be recycled, so no zeros may still be on their way to it.
            if self.current.as_ref()?.primer.is_in_the_way(u64::MAX) || !self.advance() {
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
        if open.primer.is_in_the_way(end) {
            return None;
        }
        open.position = end;
        open.prime(shared, position);
        if open.allocated < full_size && end > open.allocated / 2 && open.growth == Growth::Possible {
            open.grow(shared, end);
        }
        let handle = open.handle.clone();
        if end > full_size / 2 {
            self.prepare_next(shared, full_size);
        }
        Some((handle, position))
    }

    /// Moves on to the next file, if it is ready.
    fn advance(&mut self) -> bool {
        let Some(next) = self.take_next() else { return false };
        (self.current, self.next, self.closing) = (Some(next), Next::Unneeded, false);
        true
    }

    fn take_next(&mut self) -> Option<Open<I>> {
        if let Next::Ready(next) = std::mem::replace(&mut self.next, Next::Preparing) { Some(next) } else { None }
    }

    fn prepare_next(&mut self, shared: &Rc<Shared<I>>, wanted: u64) {
        let (Next::Unneeded, Some(current)) = (&self.next, &self.current) else { return };
        let previous = current.handle.header.name.number;
        self.next = Next::Preparing;
        shared.spawn_job(|shared| async move {
            let header = FileHeader { previous, ..shared.disk.new_header(Kind::Log)? };
            let next = create(&shared, header, wanted).await?;
            let chain = &mut shared.writer.borrow_mut().chain;
            (chain.next, chain.blocked) = (Next::Ready(next), false);
            Ok(())
        });
    }
}

impl<I: Io> Open<I> {
    /// Drops the stale contents of a file that has no block yet. Returns whether it then has room for a mark.
    async fn clear(&mut self, shared: &Rc<Shared<I>>, wanted: u64) -> Result<bool, StoreError> {
        if std::mem::take(&mut self.stale) {
            manifest::shorten(shared, &self.handle, BODY).await?;
            self.allocated = BODY;
        }
        match space::extend(shared, Claim::Roll, &self.handle, self.allocated, 2 * BODY, wanted).await {
            Err(error) if error.is_out_of_space() => return Ok(false),
            allocated => self.allocated = allocated?,
        }
        manifest::list(shared, self.handle.header, self.allocated).await?;
        Ok(true)
    }

    /// Starts to write zeros ahead, if the block that was just placed at `position` calls for that.
    fn prime(&mut self, shared: &Rc<Shared<I>>, position: u64) {
        let most = if self.stale || !shared.space.has_room() { 0 } else { whole_sectors(shared.config.prime_bytes) };
        let Some(range) = self.primer.follow(position..self.position, self.allocated, most) else { return };
        let (handle, len) = (self.handle.clone(), (range.end - range.start) as usize);
        shared.stats.borrow_mut().count_write(len);
        shared.spawn_job(|shared| async move {
            handle.write(range.start, AlignedBuf::zeroed(len)).await?;
            let chain = &mut shared.writer.borrow_mut().chain;
            chain.current.iter_mut().for_each(|open| open.primer.finish());
            chain.blocked = false;
            Ok(())
        });
    }

    /// Starts to allocate at least `needed` bytes, unless an allocation is running.
    fn grow(&mut self, shared: &Rc<Shared<I>>, needed: u64) {
        if std::mem::replace(&mut self.growth, Growth::Running) == Growth::Running {
            return;
        }
        let (handle, len) = (self.handle.clone(), self.allocated);
        let wanted = (2 * needed.max(len)).min(full_size(shared)).max(needed);
        shared.spawn_job(|shared| async move {
            let allocated = space::extend(&shared, Claim::Block, &handle, len, needed, wanted).await?;
            // A file that the log has left may be being shortened.
            let is_current = shared.writer.borrow().chain.current.iter().any(|open| Rc::ptr_eq(&open.handle, &handle));
            if is_current {
                manifest::list(&shared, handle.header, allocated).await?;
            }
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
    let header = FileHeader { has_manifest: shared.manifest.is_kept(), ..header };
    let (handle, len) = match spares::recycle(shared, header).await? {
        Some(recycled) => recycled,
        None => (space::draft(shared, Claim::Block, header).await?, BODY),
    };
    let allocated = space::extend(shared, Claim::Block, &handle, len, BODY, wanted).await?;
    space::publish(shared, Claim::Block, &handle).await?;
    manifest::list(shared, handle.header, allocated).await?;
    let stale = handle.header.recycled;
    Ok(Open {
        handle: Rc::new(handle),
        position: BODY,
        allocated,
        growth: Growth::Possible,
        stale,
        primer: Primer::default(),
    })
}

fn full_size<I: Io>(shared: &Shared<I>) -> u64 {
    whole_sectors(shared.config.file_size)
}

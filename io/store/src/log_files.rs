//! Preparing the current and the next log file ahead of the writes.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{AlignedBuf, Io};

use crate::Result;
use crate::context::{Context, Halt};
use crate::disk::Handle;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::format::whole_sectors;
use crate::manifest::Manifest;
use crate::open_files::{Growth, Next, Open, OpenFiles, is_padded};
use crate::prezero::Prezeroer;
use crate::space::{Purpose, Space};

/// The initial size of the first log file after an opening. It is small so that an empty store is small.
pub(crate) const FIRST_ALLOCATION: u64 = 256 << 10;
/// How long [`LogFiles::close_current`] waits for the next file.
const ROLL_TIMEOUT: Duration = Duration::from_secs(2);

/// Hands out positions for blocks, and creates, grows and pre-zeroes log files ahead of them.
pub(crate) struct LogFiles<I: Io> {
    pub ctx: Rc<Context<I>>,
    pub space: Rc<Space<I>>,
    pub manifest: Rc<Manifest<I>>,
    pub open: Rc<RefCell<OpenFiles<I>>>,
}

impl<I: Io> LogFiles<I> {
    /// Creates the first file to write to, in place of any of the same name. It is used after [`OpenFiles::resume`].
    pub async fn start(self: &Rc<Self>, header: FileHeader) -> Result<()> {
        let first = self.create(header, FIRST_ALLOCATION.min(self.full_size())).await?;
        self.open.borrow_mut().next = Next::Ready(first);
        Ok(())
    }

    /// Sends the next block to a new file without stale contents, and returns its number. `None` if it has no room.
    pub async fn close_current(self: &Rc<Self>, wanted: u64) -> Result<Option<u32>, Halt> {
        let io = &self.ctx.disk.io;
        let (give_up_at, mut next) = (io.now() + ROLL_TIMEOUT, None);
        let take_next = || {
            let files = &mut *self.open.borrow_mut();
            self.prepare_next(files, wanted);
            next = files.take_next();
            next.is_some() || io.now() >= give_up_at
        };
        self.ctx.poll_until(take_next).await?;
        let Some(mut next) = next else { return Ok(None) };
        let is_ready = self.clear(&mut next, wanted).await?;
        let (number, files) = (next.handle.header.name.number, &mut *self.open.borrow_mut());
        (files.next, files.blocked, files.closing) = (Next::Ready(next), false, is_ready);
        self.ctx.bell.ring();
        Ok(is_ready.then_some(number))
    }

    /// Reserves the next `len` allocated bytes for a block with so much padding. `None` if the block must wait for a
    /// file or for space.
    pub fn claim(self: &Rc<Self>, len: u64, padding: u64, now: Duration) -> Option<(Rc<Handle<I>>, u64)> {
        let files = &mut *self.open.borrow_mut();
        let place = self.find_position(files, len, padding, now);
        files.blocked = place.is_none();
        files.stalled_since = files.blocked.then(|| files.stalled_since.unwrap_or(now));
        place
    }

    fn find_position(
        self: &Rc<Self>,
        files: &mut OpenFiles<I>,
        len: u64,
        padding: u64,
        now: Duration,
    ) -> Option<(Rc<Handle<I>>, u64)> {
        let open = files.current.as_ref()?;
        let passes = |size| open.position > BODY && open.position + len > size;
        let must_leave = files.closing || passes(self.full_size());
        // A file that the log leaves may be recycled, so no write of zeros to it may still be in flight.
        let can_leave = matches!(files.next, Next::Ready(_)) && !open.prezeroer.blocks(u64::MAX);
        if can_leave && (must_leave || passes(self.planned_size(open))) {
            if !must_leave {
                self.ctx.reclaim.count_padded_file(&self.ctx.config, now);
            }
            files.advance();
            self.ctx.checkpoints.borrow_mut().request_seal();
        } else if must_leave {
            self.prepare_next(files, self.full_size());
            return None;
        }
        let open = files.current.as_mut()?;
        let (position, end) = (open.position, open.position + len);
        if end > open.allocated {
            self.grow(open, end);
            return None;
        }
        if open.prezeroer.blocks(end) {
            return None;
        }
        open.position = end;
        open.padding += padding;
        self.prezero(open, position, now);
        let size = self.planned_size(open);
        if open.allocated < size && end > open.allocated / 2 && open.growth == Growth::Possible {
            self.grow(open, end);
        }
        let handle = open.handle.clone();
        if end > size / 2 {
            self.prepare_next(files, size);
        }
        Some((handle, position))
    }

    /// Where the log will leave a file, if its blocks stay as they are.
    fn planned_size(&self, open: &Open<I>) -> u64 {
        // On a full disk the reclaimer decides when a new file is worth its room.
        let is_short = is_padded(open.position - BODY, open.padding) && self.space.has_room();
        self.full_size().min(if is_short { whole_sectors(self.ctx.config.padded_file_size) } else { u64::MAX })
    }

    fn prepare_next(self: &Rc<Self>, files: &mut OpenFiles<I>, wanted: u64) {
        let (Next::Unneeded, Some(current)) = (&files.next, &files.current) else { return };
        let previous = current.handle.header.name.number;
        files.next = Next::Preparing;
        let this = self.clone();
        self.ctx.spawn_job(async move {
            let header = FileHeader { previous, ..this.ctx.disk.new_header(Kind::Log)? };
            let next = this.create(header, wanted).await?;
            let files = &mut *this.open.borrow_mut();
            (files.next, files.blocked) = (Next::Ready(next), false);
            Ok(())
        });
    }

    /// Drops the stale contents of a file that has no block yet. Returns whether it then has room for a mark.
    async fn clear(self: &Rc<Self>, open: &mut Open<I>, wanted: u64) -> Result<bool> {
        if std::mem::take(&mut open.stale) {
            self.manifest.shorten(&open.handle, BODY).await?;
            open.allocated = BODY;
        }
        match self.space.extend(Purpose::Roll, &open.handle, open.allocated, 2 * BODY, wanted).await {
            Err(error) if error.is_out_of_space() => return Ok(false),
            allocated => open.allocated = allocated?,
        }
        self.manifest.list(open.handle.header, open.allocated).await?;
        Ok(true)
    }

    /// Starts to write zeros ahead, if the block that was just placed at `position` calls for that.
    fn prezero(self: &Rc<Self>, open: &mut Open<I>, position: u64, now: Duration) {
        let most = if open.stale || !self.space.has_room() { 0 } else { whole_sectors(self.ctx.config.prime_bytes) };
        let Some(range) = open.prezeroer.follow(position..open.position, open.allocated, most, now) else { return };
        let (handle, len) = (open.handle.clone(), (range.end - range.start) as usize);
        self.ctx.stats.borrow_mut().count_write(len);
        let this = self.clone();
        self.ctx.spawn_job(async move {
            handle.write(range.start, AlignedBuf::zeroed(len)).await?;
            let files = &mut *this.open.borrow_mut();
            files.current.iter_mut().for_each(|open| open.prezeroer.finish());
            files.blocked = false;
            Ok(())
        });
    }

    /// Starts to allocate at least `needed` bytes, unless an allocation is running.
    fn grow(self: &Rc<Self>, open: &mut Open<I>, needed: u64) {
        if std::mem::replace(&mut open.growth, Growth::Running) == Growth::Running {
            return;
        }
        let (handle, len) = (open.handle.clone(), open.allocated);
        let size = self.planned_size(open);
        let wanted = (2 * needed.max(len)).min(if needed > size { self.full_size() } else { size }).max(needed);
        let this = self.clone();
        self.ctx.spawn_job(async move {
            let allocated = this.space.extend(Purpose::Block, &handle, len, needed, wanted).await?;
            // A file that the log has left may be being shortened.
            let is_current = this.open.borrow().current.iter().any(|open| Rc::ptr_eq(&open.handle, &handle));
            if is_current {
                this.manifest.list(handle.header, allocated).await?;
            }
            let files = &mut *this.open.borrow_mut();
            files.blocked = false;
            if let Some(open) = files.current.as_mut().filter(|open| Rc::ptr_eq(&open.handle, &handle)) {
                open.allocated = allocated;
                open.growth = if allocated > len { Growth::Possible } else { Growth::Refused };
            }
            Ok(())
        });
    }

    async fn create(self: &Rc<Self>, header: FileHeader, wanted: u64) -> Result<Open<I>> {
        let header = FileHeader { has_manifest: self.manifest.is_kept(), ..header };
        let (handle, len) = match self.recycle(header).await? {
            Some(recycled) => recycled,
            None => (self.space.create_temp(Purpose::Block, header).await?, BODY),
        };
        let allocated = self.space.extend(Purpose::Block, &handle, len, BODY, wanted).await?;
        self.space.publish(Purpose::Block, &handle).await?;
        self.manifest.list(handle.header, allocated).await?;
        let (stale, prezeroer) = (handle.header.recycled, Prezeroer::default());
        Ok(Open {
            handle: Rc::new(handle),
            position: BODY,
            allocated,
            padding: 0,
            growth: Growth::Possible,
            stale,
            prezeroer,
        })
    }

    pub fn full_size(&self) -> u64 {
        whole_sectors(self.ctx.config.file_size)
    }

    /// Turns a spare file into the temporary file of a log file, and returns it with its length. `None` if there is
    /// none to use.
    async fn recycle(self: &Rc<Self>, header: FileHeader) -> Result<Option<(Handle<I>, u64)>> {
        let Some(spare) = self.ctx.spares.take() else { return Ok(None) };
        let (disk, header) = (&self.ctx.disk, FileHeader { recycled: true, ..header });
        let (from, temp) = (disk.spare_path(spare.name), disk.temp_path(header.name));
        let Ok(file) = async { disk.io.rename(&from, &temp).await.and(disk.io.open(&temp).await) }.await else {
            return disk.remove(&from).await.map(|()| None);
        };
        let handle = Handle { file, header, path: disk.path(header.name) };
        let len = whole_sectors(handle.size().await?);
        if len < BODY {
            return Ok(None);
        }
        handle.write(0, header.encode()).await?;
        tracing::debug!(target: "branch", "file recycled");
        let mut stats = self.ctx.stats.borrow_mut();
        stats.count_write(BODY as usize);
        stats.recycled_files += 1;
        Ok(Some((handle, len)))
    }
}

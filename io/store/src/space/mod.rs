//! Disk space. Every write goes to space that was allocated before, so a full disk shows here and fails nothing.

mod allocate;
mod levels;
mod reserve;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{Doorbell, File, Io};
use futures_util::lock::Mutex;

use self::levels::ReserveLevels;
use self::reserve::Reserve;
use crate::context::Context;
use crate::format::file::BODY;
use crate::format::whole_sectors;
use crate::open_files::OpenFiles;
use crate::{Result, StoreError};

/// How often the free space is measured.
pub(crate) const RETRY: Duration = Duration::from_millis(250);
/// The least that must be free beside the reserve before there is room again, so that the answer does not flap.
const HEADROOM: u64 = 64 << 10;
/// The bytes of blocks after which the disk monitor is woken early.
const MONITOR_BYTES: u64 = 256 << 10;

/// What space is wanted for, which decides how much of the reserve it may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A block of the log. Only this purpose waits for room: the others fail.
    Block,
    /// The first block of a file that takes the place of a wasteful one.
    Roll,
    /// A checkpoint, with the length that its file will have.
    Checkpoint(u64),
    Seal,
    Rewrite,
}

pub(crate) struct Space<I: Io> {
    pub ctx: Rc<Context<I>>,
    open: Rc<RefCell<OpenFiles<I>>>,
    reserve: Mutex<Reserve<I>>,
    /// Little more than the reserve is left. A task watches for room for as long as this holds.
    full: Cell<bool>,
    /// Allocations that have been refused and have not yet succeeded.
    refused: Cell<usize>,
    /// The last allocation for a checkpoint that the reserve could not cover.
    unmet: Cell<Purpose>,
    /// Rings when the reserve cannot help an allocation.
    pub starved: Doorbell,
    /// The bytes of the blocks since the disk monitor last looked.
    pub unseen: Cell<u64>,
    /// What the host wants free beyond the backlog.
    pub kept_free: Cell<u64>,
}

impl<I: Io> Space<I> {
    pub fn new(ctx: Rc<Context<I>>, open: Rc<RefCell<OpenFiles<I>>>) -> Self {
        let (reserve, unmet) = (Mutex::new(Reserve::new(&ctx.disk)), Cell::new(Purpose::Checkpoint(0)));
        let (full, refused, starved, unseen, kept_free) = Default::default();
        Self { ctx, open, reserve, full, refused, unmet, starved, unseen, kept_free }
    }

    pub fn count_written(&self, len: u64) {
        self.unseen.update(|unseen| unseen + len);
        if self.unseen.get() >= MONITOR_BYTES.max(self.ctx.config.backlog_bytes / 8) {
            self.ctx.wake.monitor.ring();
        }
    }

    /// Whether an allocation is waiting, or drawing on the reserve.
    pub fn is_refused(&self) -> bool {
        self.refused.get() > 0
    }

    pub fn has_room(&self) -> bool {
        !self.full.get()
    }

    pub fn levels(&self) -> ReserveLevels {
        ReserveLevels::of(&self.ctx)
    }

    pub fn has_room_for_commits(&self) -> bool {
        self.has_room() || self.ctx.stats.borrow().reserve_bytes > self.levels().left_by_commits()
    }

    pub fn has_room_for_repairs(&self) -> bool {
        self.has_room() || self.ctx.stats.borrow().reserve_bytes > self.levels().half()
    }

    /// Brings the reserve towards its size at once, before others take what this store has just freed.
    pub async fn refill(self: &Rc<Self>) -> Result<()> {
        let is_whole = self.ctx.stats.borrow().reserve_bytes == self.levels().whole();
        if is_whole { Ok(()) } else { self.assess(0).await }
    }

    /// Waits until a checkpoint that did not fit may do so: there is more room, more to gain, or less to write
    /// than after the `deletions` that it knew of.
    pub async fn await_checkpoint_room(self: &Rc<Self>, deletions: u64) -> Result<()> {
        let io = &self.ctx.disk.io;
        let purpose @ Purpose::Checkpoint(len) = self.unmet.get() else { return Ok(()) };
        self.refused.update(|refused| refused + 1);
        self.refill().await?;
        while !self.ctx.is_stopped()
            && !self.ctx.checkpoints.borrow().is_outdated
            && self.ctx.reclaim.deletions.get() == deletions
        {
            io.sleep_until(io.now() + RETRY).await;
            let free = self.ctx.disk.free_space().await?;
            if free.saturating_add(self.ctx.stats.borrow().reserve_bytes) >= len + BODY + self.levels().left_by(purpose)
            {
                break;
            }
        }
        self.refused.update(|refused| refused - 1);
        Ok(())
    }

    /// Takes over the reserve that is on the disk.
    pub async fn adopt(&self) -> Result<()> {
        let mut reserve = self.reserve.lock().await;
        reserve.adopt(&self.ctx.disk).await?;
        self.ctx.stats.borrow_mut().reserve_bytes = reserve.held;
        Ok(())
    }

    /// Brings the reserve to its size if it can, and finds out whether there is room.
    ///
    /// On a full disk that stores share, the upper half of the reserve is filled only from `unclaimed` bytes, which
    /// were already free at the last measurement. So stores with less reserve come first, and none is drained by the
    /// others.
    pub async fn assess(self: &Rc<Self>, unclaimed: u64) -> Result<()> {
        let levels = self.levels();
        let target = levels.whole();
        let mut reserve = self.reserve.lock().await;
        let (free, held) = (self.ctx.disk.free_space().await?, reserve.held);
        if self.ctx.is_stopped() {
            return Ok(());
        }
        reserve.shrink(target).await?;
        let is_contested = !self.has_room() && self.ctx.config.stores_on_disk > 1;
        let wanted = if is_contested { levels.half().max(held.saturating_add(unclaimed)).min(target) } else { target };
        match reserve.grow(&self.ctx.disk, whole_sectors(wanted.min(held.saturating_add(free)))).await {
            Err(error) if !error.is_out_of_space() => return Err(error),
            _ => self.ctx.stats.borrow_mut().reserve_bytes = reserve.held,
        }
        let left = free.saturating_add(held).saturating_sub(reserve.held);
        let headroom = HEADROOM.max(self.ctx.config.reserve_bytes / 8);
        if reserve.held < target || left < headroom || !self.holds_backlog(left - headroom) || self.refused.get() > 0 {
            self.note_full();
        } else if self.full.replace(false) {
            tracing::debug!(target: "branch", "room returned");
            tracing::info!(dir = %self.ctx.disk.dir.display(), "the disk has room again");
            self.ctx.bell.ring();
        }
        Ok(())
    }

    /// Whether the largest backlog fits without the reserve, if so much of the disk is free.
    pub fn holds_backlog(&self, free: u64) -> bool {
        let (backlog, stores) = (self.ctx.config.backlog_bytes, u64::from(self.ctx.config.stores_on_disk));
        let kept = self.kept_free.get().saturating_mul(stores).min(self.space(free) / 3);
        let Some(free) = free.checked_sub(kept) else { return false };
        let own = u128::from(free) * u128::from(backlog) / u128::from(self.all_backlogs(free).max(1));
        (own as u64).saturating_add(self.open.borrow().allocated_ahead()) >= backlog
    }

    /// The bytes kept free for the backlogs of all stores: `max(backlog, min(backlog * stores, space / 4))`. The cap
    /// lets a small disk still take records.
    fn all_backlogs(&self, free: u64) -> u64 {
        let (backlog, stores) = (self.ctx.config.backlog_bytes, u64::from(self.ctx.config.stores_on_disk));
        backlog.saturating_mul(stores).min(self.space(free) / 4).max(backlog)
    }

    /// What all stores on the disk use or could use, if the others are like this one.
    fn space(&self, free: u64) -> u64 {
        free.saturating_add(self.ctx.disk.live_len().saturating_mul(self.ctx.config.stores_on_disk.into()))
    }

    pub fn note_full(self: &Rc<Self>) {
        if !self.full.replace(true) {
            tracing::debug!(target: "branch", "reserve entered");
            tracing::warn!(dir = %self.ctx.disk.dir.display(), "the disk is full; free some space to store records again");
            self.ctx.stats.borrow_mut().times_full += 1;
            self.ctx.bell.ring();
            let space = self.clone();
            self.ctx.spawn_job(async move { space.remove_spares().await });
            self.ctx.reclaim.want_round(self.ctx.disk.io.now());
            self.ctx.reclaim.wake.ring();
            self.ctx.disk.io.spawn(self.clone().watch(self.ctx.stats.borrow().times_full));
        }
    }

    /// Polls for room until the disk is no longer full, or has become full again since `times_full` was `time`.
    async fn watch(self: Rc<Self>, time: u64) {
        let mut unclaimed = 0;
        loop {
            self.ctx.disk.io.sleep_until(self.ctx.disk.io.now() + RETRY).await;
            if self.ctx.is_stopped() || self.has_room() || self.ctx.stats.borrow().times_full != time {
                return;
            }
            match async { self.assess(unclaimed).await.and(self.ctx.disk.free_space().await) }.await {
                Ok(free) => unclaimed = free,
                Err(error) => return self.ctx.fail(error),
            }
        }
    }

    pub async fn remove_spares(&self) -> Result<()> {
        let ctx = &self.ctx;
        while let Some(file) = ctx.spares.take().filter(|_| !ctx.is_stopped()) {
            ctx.disk.remove(&ctx.disk.spare_path(file.name)).await?;
            ctx.stats.borrow_mut().removed_files += 1;
        }
        Ok(())
    }
}

/// Lengthens a file from `len` to `target` bytes, or leaves it as it was.
async fn grow(file: &impl File, path: &Path, len: u64, target: u64) -> Result<()> {
    let result = file.allocate(target).await.map_err(StoreError::io("allocate space for", path));
    // A refused allocation keeps what it got, which is all that the disk had.
    if result.as_ref().is_err_and(StoreError::is_out_of_space) && file.size().await.is_ok_and(|size| size > len) {
        file.truncate(len).await.map_err(StoreError::io("shorten", path))?;
    }
    result
}

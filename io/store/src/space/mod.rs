//! Disk space. Every write goes to space that was allocated before, so a full disk shows here and fails nothing.

mod levels;
mod patrol;
mod reserve;

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{AlignedBuf, Doorbell, File, Io};
use futures_util::lock::Mutex;

pub(crate) use self::levels::Levels;
pub(crate) use self::patrol::patrol;
use self::reserve::Reserve;
use crate::disk::{Disk, Handle};
use crate::format::SECTOR_LEN;
use crate::format::file::{BODY, FileHeader};
use crate::reclaim::spares;
use crate::shared::Shared;
use crate::{Config, StoreError};

/// How often the free space is looked at.
const RETRY: Duration = Duration::from_millis(250);
/// The least that must be free beside the reserve before there is room again, so that the answer does not flap.
const HEADROOM: u64 = 64 << 10;
/// The least that is written before the patrol looks ahead of its time.
const LOOK_BYTES: u64 = 256 << 10;

/// What space is wanted for, which decides how much of the reserve it may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    /// It waits for room. All others fail.
    Block,
    /// The first block of a file that takes the place of a wasteful one.
    Roll,
    /// One that is then so long.
    Checkpoint(u64),
    Seal,
    Rewrite,
}

pub(crate) struct Space<I: Io> {
    reserve: Mutex<Reserve<I>>,
    /// Little more than the reserve is left. A task watches for room for as long as this holds.
    full: Cell<bool>,
    /// Allocations that have been refused and have not yet succeeded.
    refused: Cell<usize>,
    /// The last claim that the reserve could not cover, among those of checkpoints.
    unmet: Cell<Claim>,
    /// Rings when the reserve cannot help an allocation.
    pub starved: Doorbell,
    /// Wakes the patrol.
    pub look: Doorbell,
    /// The bytes of the blocks since it last looked.
    unseen: Cell<u64>,
}

impl<I: Io> Space<I> {
    pub fn new(disk: &Disk<I>) -> Self {
        let reserve = Mutex::new(Reserve::new(disk));
        Self {
            reserve,
            full: Cell::new(false),
            refused: Cell::new(0),
            unmet: Cell::new(Claim::Checkpoint(0)),
            starved: Doorbell::new(),
            look: Doorbell::new(),
            unseen: Cell::new(0),
        }
    }

    pub fn count_written(&self, len: u64, config: &Config) {
        self.unseen.update(|unseen| unseen + len);
        if self.unseen.get() >= LOOK_BYTES.max(config.backlog_bytes / 8) {
            self.look.ring();
        }
    }

    /// Whether an allocation is waiting, or drawing on the reserve.
    pub fn is_refused(&self) -> bool {
        self.refused.get() > 0
    }

    pub fn has_room(&self) -> bool {
        !self.full.get()
    }
}

pub(crate) fn has_room_for_commits<I: Io>(shared: &Shared<I>) -> bool {
    shared.space.has_room() || shared.stats.borrow().reserve_bytes > Levels::of(shared).left_by_commits()
}

pub(crate) fn has_room_for_repairs<I: Io>(shared: &Shared<I>) -> bool {
    shared.space.has_room() || shared.stats.borrow().reserve_bytes > Levels::of(shared).half()
}

/// Brings the reserve towards its size at once, before others take what this store has just freed.
pub(crate) async fn refill<I: Io>(shared: &Rc<Shared<I>>) -> Result<(), StoreError> {
    let is_whole = shared.stats.borrow().reserve_bytes == Levels::of(shared).whole();
    if is_whole { Ok(()) } else { assess(shared, 0).await }
}

/// Waits until a checkpoint that did not fit may do so: there is more room, more to gain, or less to write
/// than after the `deletions` that it knew of.
pub(crate) async fn await_checkpoint_room<I: Io>(shared: &Rc<Shared<I>>, deletions: u64) -> Result<(), StoreError> {
    let (space, io) = (&shared.space, &shared.disk.io);
    let claim @ Claim::Checkpoint(len) = space.unmet.get() else { return Ok(()) };
    space.refused.update(|refused| refused + 1);
    refill(shared).await?;
    while !shared.is_stopped() && !shared.upkeep.borrow().is_outdated && shared.demand.deletions.get() == deletions {
        io.sleep_until(io.now() + RETRY).await;
        let free = shared.disk.free_space().await?;
        if free.saturating_add(shared.stats.borrow().reserve_bytes) >= len + BODY + Levels::of(shared).left_by(claim) {
            break;
        }
    }
    space.refused.update(|refused| refused - 1);
    Ok(())
}

/// Takes over the reserve that is on the disk.
pub(crate) async fn adopt<I: Io>(shared: &Shared<I>) -> Result<(), StoreError> {
    let mut reserve = shared.space.reserve.lock().await;
    reserve.adopt(&shared.disk).await?;
    shared.stats.borrow_mut().reserve_bytes = reserve.held;
    Ok(())
}

/// Brings the reserve to its size if it can, and finds out whether there is room.
///
/// On a full disk that stores share, the upper half is filled only from `unclaimed` bytes, which were already free at the
/// last look. So those that have less come first, and no store is drained by the others.
pub(crate) async fn assess<I: Io>(shared: &Rc<Shared<I>>, unclaimed: u64) -> Result<(), StoreError> {
    let (space, levels) = (&shared.space, Levels::of(shared));
    let target = levels.whole();
    let mut reserve = space.reserve.lock().await;
    let (free, held) = (shared.disk.free_space().await?, reserve.held);
    if shared.is_stopped() {
        return Ok(());
    }
    reserve.shrink(target).await?;
    let is_contested = !space.has_room() && shared.config.stores_on_disk > 1;
    let wanted = if is_contested { levels.half().max(held.saturating_add(unclaimed)).min(target) } else { target };
    match reserve.grow(&shared.disk, whole_sectors(wanted.min(held.saturating_add(free)))).await {
        Err(error) if !error.is_out_of_space() => return Err(error),
        _ => shared.stats.borrow_mut().reserve_bytes = reserve.held,
    }
    let left = free.saturating_add(held).saturating_sub(reserve.held);
    let headroom = HEADROOM.max(shared.config.reserve_bytes / 8);
    if reserve.held < target || left < headroom || !holds_backlog(shared, left - headroom) || space.refused.get() > 0 {
        note_full(shared);
    } else if space.full.replace(false) {
        tracing::debug!(target: "branch", "room returned");
        tracing::info!(dir = %shared.disk.dir.display(), "the disk has room again");
        shared.bell.ring();
    }
    Ok(())
}

/// Whether the largest backlog fits without the reserve, if so much of the disk is free.
fn holds_backlog<I: Io>(shared: &Shared<I>, free: u64) -> bool {
    let backlog = shared.config.backlog_bytes;
    let own = u128::from(free) * u128::from(backlog) / u128::from(all_backlogs(shared, free).max(1));
    (own as u64).saturating_add(shared.writer.borrow().chain.allocated_ahead()) >= backlog
}

/// What is kept free for the backlogs of all stores on the disk. A small disk must still take records, so beyond one
/// backlog it is at most a quarter of the space that they have.
fn all_backlogs<I: Io>(shared: &Shared<I>, free: u64) -> u64 {
    let (backlog, stores) = (shared.config.backlog_bytes, u64::from(shared.config.stores_on_disk));
    let space = free.saturating_add(shared.disk.live_len().saturating_mul(stores));
    backlog.saturating_mul(stores).min(space / 4).max(backlog)
}

fn note_full<I: Io>(shared: &Rc<Shared<I>>) {
    if !shared.space.full.replace(true) {
        tracing::debug!(target: "branch", "reserve entered");
        tracing::warn!(dir = %shared.disk.dir.display(), "the disk is full; free some space to store records again");
        shared.stats.borrow_mut().times_full += 1;
        shared.bell.ring();
        shared.spawn_job(|shared| async move { spares::remove_all(&shared).await });
        shared.demand.want_round(shared.disk.io.now());
        shared.demand.wake.ring();
        shared.disk.io.spawn(watch(shared.clone(), shared.stats.borrow().times_full));
    }
}

/// Looks for room until the disk's `time`th spell of being full is over.
async fn watch<I: Io>(shared: Rc<Shared<I>>, time: u64) {
    let mut unclaimed = 0;
    loop {
        shared.disk.io.sleep_until(shared.disk.io.now() + RETRY).await;
        if shared.is_stopped() || shared.space.has_room() || shared.stats.borrow().times_full != time {
            return;
        }
        match async { assess(&shared, unclaimed).await.and(shared.disk.free_space().await) }.await {
            Ok(free) => unclaimed = free,
            Err(error) => return shared.fail(error),
        }
    }
}

/// Starts a file, with its header.
pub(crate) async fn draft<I: Io>(
    shared: &Rc<Shared<I>>,
    claim: Claim,
    header: FileHeader,
) -> Result<Handle<I>, StoreError> {
    let handle = insist(shared, claim, SECTOR_LEN, || shared.disk.create_draft(header)).await?;
    append(shared, claim, &handle, 0, header.encode()).await?;
    Ok(handle)
}

/// Gives a draft its real name, durably.
pub(crate) async fn publish<I: Io>(shared: &Rc<Shared<I>>, claim: Claim, draft: &Handle<I>) -> Result<(), StoreError> {
    insist(shared, claim, SECTOR_LEN, || shared.disk.rename_draft(draft)).await?;
    shared.disk.sync().await
}

/// Creates a small file that is not numbered.
pub(crate) async fn allocate<I: Io>(shared: &Rc<Shared<I>>, path: &Path, len: u64) -> Result<I::File, StoreError> {
    let file = insist(shared, Claim::Block, SECTOR_LEN, || shared.disk.create(path)).await?;
    insist(shared, Claim::Block, len, || grow(&file, path, 0, len)).await?;
    Ok(file)
}

/// Renames such a file, durably.
pub(crate) async fn rename<I: Io>(shared: &Rc<Shared<I>>, from: &Path, to: &Path) -> Result<(), StoreError> {
    let rename = || async { shared.disk.io.rename(from, to).await.map_err(StoreError::io("rename", from)) };
    insist(shared, Claim::Block, SECTOR_LEN, rename).await?;
    shared.disk.sync().await
}

/// Starts a file under its real name. It is live from then on, so a census finds it if it is abandoned.
pub(crate) async fn create<I: Io>(
    shared: &Rc<Shared<I>>,
    claim: Claim,
    header: FileHeader,
) -> Result<Handle<I>, StoreError> {
    let created = async {
        let handle = draft(shared, claim, header).await?;
        publish(shared, claim, &handle).await.map(|()| handle)
    };
    let created = created.await;
    match &created {
        Ok(handle) => shared.disk.extend_live(handle.live(BODY), 0),
        Err(_) if shared.is_stopped() => {}
        Err(_) => shared.disk.remove(&shared.disk.draft_path(header.name)).await?,
    }
    created
}

/// Writes at the end of a file, which is at `position`, and returns the new end.
pub(crate) async fn append<I: Io>(
    shared: &Rc<Shared<I>>,
    claim: Claim,
    handle: &Handle<I>,
    position: u64,
    buffer: AlignedBuf,
) -> Result<u64, StoreError> {
    let end = position + buffer.len() as u64;
    insist(shared, claim, end - position, || grow(&handle.file, &handle.path, position, end)).await?;
    shared.stats.borrow_mut().count_write(buffer.len());
    handle.write(position, buffer).await?;
    Ok(end)
}

/// Lengthens a file of `len` bytes towards `wanted` as far as the disk can spare, and to `needed` by its claim.
/// Returns its new length.
pub(crate) async fn extend<I: Io>(
    shared: &Rc<Shared<I>>,
    claim: Claim,
    handle: &Handle<I>,
    len: u64,
    needed: u64,
    wanted: u64,
) -> Result<u64, StoreError> {
    // The backlogs and half of the rest are left to checkpoints and to the other shards.
    let free = shared.disk.free_space().await?;
    let spare = free.saturating_sub(all_backlogs(shared, free)) / 2;
    let ample = wanted.min(len.saturating_add(whole_sectors(spare)));
    if ample > len && ample >= needed {
        match grow(&handle.file, &handle.path, len, ample).await {
            Err(error) if error.is_out_of_space() => {}
            result => return result.map(|()| ample),
        }
    }
    if needed <= len {
        return Ok(len);
    }
    // Taking a little more spares most small blocks the wait for an allocation.
    let step = wanted
        .min(len + whole_sectors(shared.stats.borrow().reserve_bytes.min(shared.config.reserve_bytes) / 32))
        .max(needed);
    insist(shared, claim, step - len, || grow(&handle.file, &handle.path, len, step)).await?;
    Ok(step)
}

/// Repeats `attempt`, which takes about `bytes`, with what its claim may have of the reserve.
async fn insist<I: Io, T, F>(
    shared: &Rc<Shared<I>>,
    claim: Claim,
    bytes: u64,
    attempt: impl Fn() -> F,
) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let is_refused = |result: &Result<T, StoreError>| result.as_ref().is_err_and(StoreError::is_out_of_space);
    let mut result = attempt().await;
    if !is_refused(&result) {
        return result;
    }
    let space = &shared.space;
    note_full(shared);
    space.refused.update(|refused| refused + 1);
    while is_refused(&result) && !shared.is_stopped() {
        let kept = Levels::of(shared).left_by(claim);
        // The lock is held through the attempt, or the reserve could take back what it has just given.
        let mut reserve = space.reserve.lock().await;
        let missing = bytes.saturating_sub(whole_sectors(shared.disk.free_space().await?)).max(BODY.min(bytes));
        if let Some(rest) = reserve.held.checked_sub(missing).filter(|rest| *rest >= kept && !shared.is_stopped()) {
            tracing::debug!(target: "branch", "reserve drawn on");
            reserve.shrink(rest).await?;
            shared.stats.borrow_mut().reserve_bytes = rest;
            result = attempt().await;
            continue;
        }
        drop(reserve);
        if matches!(claim, Claim::Checkpoint(_)) {
            space.unmet.set(claim);
        }
        if claim != Claim::Block {
            break;
        }
        tracing::debug!(target: "branch", "write waits for room");
        space.starved.ring();
        shared.disk.io.sleep_until(shared.disk.io.now() + RETRY).await;
        if !shared.is_stopped() {
            result = attempt().await;
        }
    }
    space.refused.update(|refused| refused - 1);
    result
}

/// Lengthens a file from `len` to `target` bytes, or leaves it as it was.
async fn grow(file: &impl File, path: &Path, len: u64, target: u64) -> Result<(), StoreError> {
    let result = file.allocate(target).await.map_err(StoreError::io("allocate space for", path));
    // A refused allocation keeps what it got, which is all that the disk had.
    if result.as_ref().is_err_and(StoreError::is_out_of_space) && file.size().await.is_ok_and(|size| size > len) {
        file.truncate(len).await.map_err(StoreError::io("shorten", path))?;
    }
    result
}

pub(crate) fn whole_sectors(bytes: u64) -> u64 {
    bytes / SECTOR_LEN * SECTOR_LEN
}

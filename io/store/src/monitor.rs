//! The task that notices what no write would: a nearly full disk, or a deleted log file or manifest.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{Io, SECTOR};

use crate::format::SECTOR_LEN;
use crate::format::file::{FileHeader, TEMPORARY};
use crate::manifest::{COPIES, NAME, State};
use crate::parts::Parts;
use crate::space::RETRY;
use crate::{Result, StoreError};

/// The least time between two updates that only raise the mark.
const MARK_PAUSE: Duration = Duration::from_secs(1);

/// Runs until the store stops.
pub(crate) async fn run<I: Io>(parts: Rc<Parts<I>>) {
    let (io, space) = (&parts.ctx.disk.io, &parts.space);
    let mut mark_due = Duration::ZERO;
    loop {
        // Others may fill the disk while this store is idle, and its next block may be a whole backlog.
        match parts.ctx.config.backlog_bytes {
            0 if !parts.manifest.is_kept() => parts.ctx.wake.monitor.wait().await,
            _ => parts.ctx.wake.monitor.wait_until(io, io.now() + RETRY).await,
        }
        if parts.ctx.is_stopped() {
            return;
        }
        space.unseen.set(0);
        if let Err(error) = check_disk(&parts).await {
            return parts.ctx.fail(error);
        }
        if parts.manifest.is_kept() && io.now() >= mark_due {
            mark_due = io.now() + MARK_PAUSE;
            refresh_manifest(&parts).await;
        }
    }
}

/// Measures the free space through the paths of the open log files, which also detects their deletion. Writes to a
/// deleted file would succeed, and be lost.
async fn check_disk<I: Io>(parts: &Rc<Parts<I>>) -> Result<()> {
    let in_use = || Vec::from_iter(parts.log_files.open.borrow().handles().map(|handle| handle.path.clone()));
    for path in in_use() {
        let free = match parts.ctx.disk.io.free_space(&path).await {
            Ok(free) => free,
            // The log has moved on while the disk was asked, and the file may have been reclaimed.
            Err(_) if !in_use().contains(&path) => continue,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(StoreError::corrupt(&path, "it was deleted while in use"));
            }
            Err(error) => return Err(StoreError::io("measure", &path)(error)),
        };
        parts.ctx.disk.last_free.set(free);
        if !parts.space.holds_backlog(free) && !parts.ctx.is_stopped() {
            parts.space.note_full();
        }
    }
    // The reserve's size follows the number of logs. On a full disk `Space::watch` refills it instead.
    if parts.space.has_room() { parts.space.refill().await } else { Ok(()) }
}

/// Records the latest mark, which reveals a log file replaced by an older copy. Recreates a deleted manifest.
async fn refresh_manifest<I: Io>(parts: &Rc<Parts<I>>) {
    let (manifest, io) = (&parts.manifest, &parts.ctx.disk.io);
    if io.free_space(&manifest.path).await.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        tracing::warn!(path = %manifest.path.display(), "a file was deleted while in use; writing it anew");
        manifest.state.set(State::Absent);
        return keep_manifest(parts);
    }
    if manifest.raise_mark(parts.writer.borrow().round_mark()) {
        let manifest = manifest.clone();
        parts.ctx.spawn_job(async move { manifest.save().await });
    }
}

/// Starts to create the manifest, unless there is one.
pub(crate) fn keep_manifest<I: Io>(parts: &Rc<Parts<I>>) {
    if parts.manifest.state.get() == State::Absent {
        parts.manifest.state.set(State::Creating);
        parts.ctx.spawn_job(create_manifest(parts.clone()));
    }
}

async fn create_manifest<I: Io>(parts: Rc<Parts<I>>) -> Result<()> {
    let (manifest, disk) = (&parts.manifest, &parts.ctx.disk);
    if parts.ctx.poll_until(|| parts.log_files.open.borrow().is_started()).await.is_err() {
        return Ok(());
    }
    let temp = disk.dir.join(NAME.to_owned() + TEMPORARY);
    let file = parts.space.allocate(&temp, 2 * SECTOR_LEN).await?;
    manifest.switch_to(file).await?;
    if parts.ctx.is_stopped() {
        return Ok(());
    }
    parts.space.rename(&temp, &manifest.path).await?;
    manifest.state.set(State::Kept);
    parts.ctx.wake.monitor.ring();
    tracing::debug!(target: "branch", "manifest created");

    // The open log files were created without a manifest, so their headers need the flag.
    let (_pin, handles) = (disk.pin(), Vec::from_iter(parts.log_files.open.borrow().handles().cloned()));
    for handle in handles.iter().filter(|handle| !handle.header.has_manifest) {
        for position in COPIES.into_iter().take_while(|_| !parts.ctx.is_stopped()) {
            let copies = FileHeader { has_manifest: true, ..handle.header }.encode();
            parts.ctx.write(handle, position, copies[..SECTOR].into()).await?;
        }
    }
    Ok(())
}

//! The task that notices what no write would: a nearly full disk, or a deleted log file or manifest.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{Io, SECTOR};

use crate::StoreError;
use crate::format::SECTOR_LEN;
use crate::format::file::{DRAFT, FileHeader};
use crate::manifest::{COPIES, NAME, State};
use crate::parts::Parts;
use crate::space::RETRY;

/// The least time between two updates that only raise the mark.
const MARK_PAUSE: Duration = Duration::from_secs(1);

/// Runs until the store stops.
pub(crate) async fn run<I: Io>(shared: Rc<Parts<I>>) {
    let (io, space) = (&shared.ctx.disk.io, &shared.space);
    let mut mark_due = Duration::ZERO;
    loop {
        // Others may fill the disk while this store is idle, and its next block may be a whole backlog.
        match shared.ctx.config.backlog_bytes {
            0 if !shared.manifest.is_kept() => shared.ctx.look.wait().await,
            _ => shared.ctx.look.wait_until(io, io.now() + RETRY).await,
        }
        if shared.ctx.is_stopped() {
            return;
        }
        space.unseen.set(0);
        if let Err(error) = look(&shared).await {
            return shared.ctx.fail(error);
        }
        if shared.manifest.is_kept() && io.now() >= mark_due {
            mark_due = io.now() + MARK_PAUSE;
            refresh_manifest(&shared).await;
        }
    }
}

/// Measures the disk by the names of the files that take blocks. Writes to a deleted file would succeed, and be lost.
async fn look<I: Io>(shared: &Rc<Parts<I>>) -> Result<(), StoreError> {
    let in_use =
        || Vec::from_iter(shared.chain.open.borrow().headers().map(|header| shared.ctx.disk.path(header.name)));
    for path in in_use() {
        let free = match shared.ctx.disk.io.free_space(&path).await {
            Ok(free) => free,
            // The log has moved on while the disk was asked, and the file may have been reclaimed.
            Err(_) if !in_use().contains(&path) => continue,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(StoreError::corrupt(&path, "it was deleted while in use"));
            }
            Err(error) => return Err(StoreError::io("measure", &path)(error)),
        };
        shared.ctx.disk.last_free.set(free);
        if !shared.space.holds_backlog(free) && !shared.ctx.is_stopped() {
            shared.space.note_full();
        }
    }
    // The reserve follows the number of logs. On a full disk another task sees to it.
    if shared.space.has_room() { shared.space.refill().await } else { Ok(()) }
}

/// Now and then, records how far the log has come, which shows a log file that is replaced by an older copy. It also
/// replaces a manifest that has been deleted.
async fn refresh_manifest<I: Io>(shared: &Rc<Parts<I>>) {
    let (manifest, io) = (&shared.manifest, &shared.ctx.disk.io);

    if io.free_space(&manifest.path).await.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        tracing::warn!(path = %manifest.path.display(), "a file was deleted while in use; writing it anew");
        manifest.state.set(State::Absent);
        return keep_manifest(shared);
    }
    if manifest.raise_mark(shared.writer.borrow().round_mark()) {
        let manifest = manifest.clone();
        shared.ctx.spawn_job(async move { manifest.save().await });
    }
}

/// Starts to create the manifest, unless there is one.
pub(crate) fn keep_manifest<I: Io>(shared: &Rc<Parts<I>>) {
    if shared.manifest.state.get() == State::Absent {
        shared.manifest.state.set(State::Creating);
        shared.ctx.spawn_job(create_manifest(shared.clone()));
    }
}

async fn create_manifest<I: Io>(shared: Rc<Parts<I>>) -> Result<(), StoreError> {
    let (manifest, disk) = (&shared.manifest, &shared.ctx.disk);
    if shared.ctx.poll_until(|| shared.chain.open.borrow().is_started()).await.is_err() {
        return Ok(());
    }
    let draft = disk.dir.join(NAME.to_owned() + DRAFT);
    let file = shared.space.allocate(&draft, 2 * SECTOR_LEN).await?;
    manifest.switch_to(file).await?;
    if shared.ctx.is_stopped() {
        return Ok(());
    }
    shared.space.rename(&draft, &manifest.path).await?;
    manifest.state.set(State::Kept);
    shared.ctx.look.ring();
    tracing::debug!(target: "branch", "manifest created");

    // The log files that are open were begun without it.
    let (_pin, handles) = (disk.pin(), shared.chain.open.borrow().handles());
    for handle in handles.iter().filter(|handle| !handle.header.has_manifest) {
        for position in COPIES.into_iter().take_while(|_| !shared.ctx.is_stopped()) {
            let mut copy = FileHeader { has_manifest: true, ..handle.header }.encode();
            copy.resize(SECTOR);
            shared.ctx.write(handle, position, copy).await?;
        }
    }
    Ok(())
}

//! The task that notices what no write would: that the disk is nearly full, or that the log file has been deleted.

use std::io::ErrorKind;
use std::rc::Rc;

use corelog_runtime::Io;

use super::{RETRY, holds_backlog, note_full, refill};
use crate::shared::Shared;
use crate::{StoreError, manifest};

/// Runs until the store stops.
pub(crate) async fn patrol<I: Io>(shared: Rc<Shared<I>>) {
    let (io, space) = (&shared.disk.io, &shared.space);
    loop {
        // Others may fill the disk while this store is idle, and its next block may be a whole backlog.
        match shared.config.backlog_bytes {
            0 if !shared.manifest.is_kept() => space.look.wait().await,
            _ => space.look.wait_until(io, io.now() + RETRY).await,
        }
        if shared.is_stopped() {
            return;
        }
        space.unseen.set(0);
        if let Err(error) = look(&shared).await {
            return shared.fail(error);
        }
        manifest::refresh(&shared).await;
    }
}

/// Measures the disk by the names of the files that take blocks. Writes to a deleted file would succeed, and be lost.
async fn look<I: Io>(shared: &Rc<Shared<I>>) -> Result<(), StoreError> {
    let in_use = || Vec::from_iter(shared.writer.borrow().chain.headers().map(|header| shared.disk.path(header.name)));
    for path in in_use() {
        let free = match shared.disk.io.free_space(&path).await {
            Ok(free) => free,
            // The log has moved on while the disk was asked, and the file may have been reclaimed.
            Err(_) if !in_use().contains(&path) => continue,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(StoreError::corrupt(&path, "it was deleted while in use"));
            }
            Err(error) => return Err(StoreError::io("measure", &path)(error)),
        };
        shared.disk.last_free.set(free);
        if !holds_backlog(shared, free) && !shared.is_stopped() {
            note_full(shared);
        }
    }
    // The reserve follows the number of logs. On a full disk another task sees to it.
    if shared.space.has_room() { refill(shared).await } else { Ok(()) }
}

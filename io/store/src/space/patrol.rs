//! The task that notices what no write would: that the disk is nearly full, or that the log file has been deleted.

use std::io::ErrorKind;
use std::rc::Rc;

use corelog_runtime::Io;

use super::{RETRY, holds_backlog, note_full};
use crate::StoreError;
use crate::shared::Shared;

/// Runs until the store stops.
pub(crate) async fn patrol<I: Io>(shared: Rc<Shared<I>>) {
    let (io, space) = (&shared.disk.io, &shared.space);
    loop {
        // Others may fill the disk while this store is idle, and its next block may be a whole backlog.
        match shared.config.backlog_bytes {
            0 => space.look.wait().await,
            _ => space.look.wait_until(io, io.now() + RETRY).await,
        }
        if shared.is_stopped() {
            return;
        }
        space.unseen.set(0);
        if let Err(error) = look(&shared).await {
            return shared.fail(error);
        }
    }
}

/// Measures the disk by the names of the files that take blocks. Writes to a deleted file would succeed, and be lost.
async fn look<I: Io>(shared: &Rc<Shared<I>>) -> Result<(), StoreError> {
    let paths: Vec<_> = shared.writer.borrow().chain.headers().map(|header| shared.disk.path(header.name)).collect();
    for path in paths {
        let free = shared.disk.io.free_space(&path).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => StoreError::corrupt(&path, "it was deleted while in use"),
            _ => StoreError::io("measure", &path)(error),
        })?;
        shared.disk.last_free.set(free);
        if !holds_backlog(shared, free) && !shared.is_stopped() {
            note_full(shared);
        }
    }
    Ok(())
}

//! Releasing files without live entries: a few become spares, and the rest go back to the file system.

use std::path::Path;

use corelog_runtime::{File, Io};

use super::Pace;
use crate::StoreError;
use crate::context::Halt;
use crate::format::checkpoint::LiveFile;
use crate::format::file::Kind;
use crate::parts::Parts;

/// How much of a file is freed at once. Where freed blocks are discarded, the log's writes wait for that.
const FREED_AT_ONCE: u64 = 2 << 20;

/// Disposes of a file that the durable checkpoint does not list, and that nobody reads.
pub(super) async fn run<I: Io>(shared: &Parts<I>, file: LiveFile, may_keep: bool) -> Result<(), Halt> {
    shared.ctx.check_running()?;
    let (disk, spares, path) = (&shared.ctx.disk, &shared.ctx.spares, shared.ctx.disk.path(file.name));
    disk.forget(file.name.number);
    let is_sound = !spares.take_refusal(file.name.number);
    let is_useful = is_sound && file.name.kind == Kind::Log && file.len >= shared.ctx.config.file_size / 2;

    let is_wanted = spares.wants_more(&shared.ctx.config);
    if may_keep && is_useful && is_wanted && disk.io.rename(&path, &disk.spare_path(file.name)).await.is_ok() {
        spares.add(file);
        if !shared.space.has_room() {
            shared.space.remove_spares().await?;
        }
        return Ok(());
    }
    tracing::debug!(target: "branch", "file removed");
    // Under a spare's name, what a crash leaves of it is not taken for a damaged file.
    let (mut path, spare) = (path, disk.spare_path(file.name));
    let is_gentle = may_keep && file.len > FREED_AT_ONCE && !shared.ctx.demand.is_outrun(&shared.ctx.config);
    let mut left = file.len;
    if is_gentle && disk.io.rename(&path, &spare).await.is_ok() {
        disk.sync().await?;
        path = spare;
        left = whittle(shared, &path, file.len).await?;
    }
    disk.remove(&path).await?;
    shared.ctx.demand.count_freed(left);
    shared.ctx.stats.borrow_mut().removed_files += 1;
    Ok(())
}

/// Shortens a file step by step, for as long as that keeps up with the log. Returns what is left of it.
async fn whittle<I: Io>(shared: &Parts<I>, path: &Path, mut len: u64) -> Result<u64, Halt> {
    let Ok(file) = shared.ctx.disk.io.open(path).await else { return Ok(len) };
    let mut pace = Pace::new(&shared.ctx.disk.io, 1);
    while len > FREED_AT_ONCE && shared.space.has_room() && !shared.ctx.demand.is_outrun(&shared.ctx.config) {
        len -= FREED_AT_ONCE;
        pace.rest(shared).await?;
        file.truncate(len).await.map_err(StoreError::io("shorten", path))?;
        shared.ctx.demand.count_freed(FREED_AT_ONCE);
    }
    Ok(len)
}

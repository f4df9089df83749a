//! Releasing files without live entries: a few become spares, and the rest go back to the file system.

use std::path::Path;

use corelog_runtime::{File, Io};

use super::Throttle;
use crate::StoreError;
use crate::context::Halt;
use crate::format::checkpoint::LiveFile;
use crate::format::file::Kind;
use crate::space::Space;

/// How much of a file is freed at once. Where freed blocks are discarded, the log's writes wait for that.
const FREED_AT_ONCE: u64 = 2 << 20;

/// Disposes of a file that the durable checkpoint does not list, and that nobody reads.
pub(super) async fn run<I: Io>(space: &Space<I>, file: LiveFile, may_keep: bool) -> Result<(), Halt> {
    space.ctx.check_running()?;
    let (disk, spares, path) = (&space.ctx.disk, &space.ctx.spares, space.ctx.disk.path(file.name));
    disk.forget(file.name.number);
    let is_sound = !spares.take_refusal(file.name.number);
    let least = space.ctx.config.file_size.min(space.ctx.config.padded_file_size) / 2;
    let is_useful = is_sound && file.name.kind == Kind::Log && file.len >= least;

    let is_wanted = spares.wants_more(&space.ctx.config);
    if may_keep && is_useful && is_wanted && disk.io.rename(&path, &disk.spare_path(file.name)).await.is_ok() {
        spares.add(file);
        if !space.has_room() {
            space.remove_spares().await?;
        }
        return Ok(());
    }
    tracing::debug!(target: "branch", "file removed");
    // Under a spare's name, what a crash leaves of it is not taken for a damaged file.
    let (mut path, spare) = (path, disk.spare_path(file.name));
    let is_gentle = may_keep && file.len > FREED_AT_ONCE && !space.ctx.reclaim.is_outrun(&space.ctx.config);
    let mut left = file.len;
    if is_gentle && disk.io.rename(&path, &spare).await.is_ok() {
        disk.sync().await?;
        path = spare;
        left = shrink_gradually(space, &path, file.len).await?;
    }
    disk.remove(&path).await?;
    space.ctx.reclaim.count_freed(left);
    space.ctx.stats.borrow_mut().removed_files += 1;
    Ok(())
}

/// Shortens a file step by step, for as long as that keeps up with the log. Returns what is left of it.
async fn shrink_gradually<I: Io>(space: &Space<I>, path: &Path, mut len: u64) -> Result<u64, Halt> {
    let Ok(file) = space.ctx.disk.io.open(path).await else { return Ok(len) };
    let mut throttle = Throttle::new(&space.ctx.disk.io, 1);
    while len > FREED_AT_ONCE && space.has_room() && !space.ctx.reclaim.is_outrun(&space.ctx.config) {
        len -= FREED_AT_ONCE;
        throttle.rest(space).await?;
        file.truncate(len).await.map_err(StoreError::io("shorten", path))?;
        space.ctx.reclaim.count_freed(FREED_AT_ONCE);
    }
    Ok(len)
}

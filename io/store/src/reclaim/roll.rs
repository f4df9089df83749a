//! Closing the current log file early, so that it can be reclaimed or erased.

use std::time::Duration;

use corelog_runtime::Io;

use crate::context::Halt;
use crate::format::file::BODY;
use crate::format::whole_sectors;
use crate::log_files::FIRST_ALLOCATION;
use crate::parts::Parts;

/// For how long after a write more are expected.
const BUSY: Duration = Duration::from_secs(1);

/// Moves the log on to a file without stale contents, and waits until a block in it is durable. False if there is no
/// room for that file.
pub(super) async fn run<I: Io>(parts: &Parts<I>) -> Result<bool, Halt> {
    let Parts { ctx, log_files, writer, manifest, .. } = parts;
    let current =
        || log_files.open.borrow().current.as_ref().map(|open| (open.handle.clone(), open.position, open.stale));
    let Some((handle, position, stale)) = current() else { return Ok(false) };
    let mut target = handle.header.name.number;
    if position > BODY || stale {
        // An idle store stays small, and a busy one need not wait for its file to grow.
        let is_busy = writer.borrow().has_written_since(ctx.disk.io.now().saturating_sub(BUSY));
        let expected = if is_busy { whole_sectors(position.min(ctx.disk.last_free.get() / 16)) } else { 0 };
        let wanted = expected.max(FIRST_ALLOCATION).min(log_files.full_size());
        let Some(next) = log_files.close_current(wanted).await? else { return Ok(false) };
        target = next;
    }
    writer.borrow_mut().mark_wanted = true;
    ctx.bell.ring();
    if let Some((old, ..)) = current().filter(|(old, ..)| old.header.name.number != target) {
        // The new file may need the space that this one has allocated ahead.
        ctx.poll_until(|| !log_files.open.borrow().closing).await?;
        manifest.shorten(&old, ctx.disk.live(old.header.name.number).map_or(BODY, |live| live.len)).await?;
    }
    ctx.poll_until(|| writer.borrow().durable.file >= target).await.map(|()| true)
}

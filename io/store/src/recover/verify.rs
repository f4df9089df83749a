//! Checking the files that recovery finds against the manifest.

use corelog_runtime::Io;

use crate::disk::{Disk, Handle};
use crate::format::checkpoint::BlockEnd;
use crate::format::file::{Kind, Name};
use crate::format::manifest::Contents;
use crate::manifest::NAME;
use crate::{Result, StoreError};

/// Fails if the last checkpoint is gone.
pub(super) fn checkpoint<I: Io>(disk: &Disk<I>, manifest: &Contents, found: Option<Name>) -> Result<()> {
    if found.map_or(0, |name| name.number) >= manifest.checkpoint {
        return Ok(());
    }
    let path = disk.path(Name { number: manifest.checkpoint, kind: Kind::Checkpoint });
    Err(StoreError::corrupt(&path, "it is missing"))
}

/// Fails if a log file from `start` on is missing, is another file, or is shorter than it was made.
pub(super) async fn log_files<I: Io>(
    disk: &Disk<I>,
    manifest: Option<&Contents>,
    files: &[Handle<I>],
    start: BlockEnd,
) -> Result<()> {
    let Some(manifest) = manifest else {
        let is_lost = files.iter().any(|file| file.header.has_manifest);
        return if is_lost { Err(StoreError::corrupt(&disk.dir.join(NAME), "it is missing")) } else { Ok(()) };
    };
    for (number, listed) in manifest.files.range(start.file..) {
        let path = disk.path(Name { number: *number, kind: Kind::Log });
        let file = files.iter().find(|file| file.header.name.number == *number);
        let file = file.ok_or_else(|| StoreError::corrupt(&path, "it is missing"))?;
        if file.header.salt != listed.salt {
            return Err(StoreError::corrupt(&path, "it is not the file that the manifest lists"));
        }
        let size = file.size().await?;
        if size < listed.len {
            tracing::debug!(target: "branch", "log file found shortened");
            return Err(StoreError::corrupt(&path, format!("it was cut from {} bytes to {size}", listed.len)));
        }
    }
    Ok(())
}

/// Fails if the log has blocks beyond what the manifest lists.
pub(super) fn end<I: Io>(disk: &Disk<I>, manifest: &Contents, end: BlockEnd) -> Result<()> {
    if end.position <= manifest.files.get(&end.file).map_or(0, |listed| listed.len) {
        return Ok(());
    }
    Err(StoreError::corrupt(&disk.dir.join(NAME), "it is older than the log files, so they may be incomplete too"))
}

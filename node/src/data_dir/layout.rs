//! The folders of a data directory, and putting staged stores in the place of the present ones.
//!
//! Folders cannot be renamed atomically as a set, so the identity file tells which step is due. Each can be repeated.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use corelog_protocol::ShardId;
use corelog_runtime::Io;
use corelog_shard::NodeError;

use super::identity::{Identity, PendingChange};

pub(crate) const SHARD_PREFIX: &str = "shard-";
const STAGED_PREFIX: &str = "staged-";

pub(crate) fn shard_dir(dir: &Path, shard: ShardId) -> PathBuf {
    dir.join(format!("{SHARD_PREFIX}{shard}"))
}

pub(crate) fn staged_dir(dir: &Path, shard: ShardId) -> PathBuf {
    dir.join(format!("{STAGED_PREFIX}{shard}"))
}

pub(crate) fn lock<I: Io>(io: &I, dir: &Path) -> Result<I::Lock, NodeError> {
    io.lock(dir).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => NodeError::Locked(dir.to_owned()),
        _ => NodeError::directory("lock", dir)(error),
    })
}

/// Finishes a change of the shard count that is decided, and clears away one that is not.
pub(crate) async fn finish_reshard<I: Io>(io: &I, dir: &Path, identity: &mut Identity) -> Result<(), NodeError> {
    // A killed process may have renamed the identity file, and a power cut could still bring the former one back.
    io.sync_dir(dir).await.map_err(NodeError::directory("sync", dir))?;
    if identity.pending == Some(PendingChange::ClearShards) {
        remove_folders(io, dir, SHARD_PREFIX).await?;
        identity.pending = Some(PendingChange::MoveShards);
        identity.write(io, dir).await?;
    }
    if identity.pending == Some(PendingChange::MoveShards) {
        for shard in (0..identity.shards).map(ShardId) {
            let (from, to) = (staged_dir(dir, shard), shard_dir(dir, shard));
            move_files(io, &from, &to).await.map_err(NodeError::directory("move", &from))?;
        }
        identity.pending = None;
        identity.write(io, dir).await?;
    }
    remove_folders(io, dir, STAGED_PREFIX).await
}

async fn move_files<I: Io>(io: &I, from: &Path, to: &Path) -> std::io::Result<()> {
    io.create_dir(to).await?;
    let names = match io.list(from).await {
        // It was empty, and whatever has copied the directory has left it out.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        names => names?,
    };
    for name in names {
        io.rename(&from.join(&name), &to.join(&name)).await?;
    }
    io.sync_dir(to).await?;
    io.sync_dir(from).await
}

async fn remove_folders<I: Io>(io: &I, dir: &Path, prefix: &str) -> Result<(), NodeError> {
    let is_ours = |name: &&String| name.strip_prefix(prefix).is_some_and(|number| number.parse::<u16>().is_ok());
    for name in io.list(dir).await.map_err(NodeError::directory("list", dir))?.iter().filter(is_ours) {
        let folder = dir.join(name);
        remove_files(io, &folder).await.map_err(NodeError::directory("empty", &folder))?;
        // An empty folder that stays does no harm.
        let _ = io.remove(&folder).await;
    }
    Ok(())
}

/// Looks again, since a store that was just closed may still have been making a file.
async fn remove_files<I: Io>(io: &I, folder: &Path) -> std::io::Result<()> {
    loop {
        let names = io.list(folder).await?;
        if names.is_empty() {
            return io.sync_dir(folder).await;
        }
        for name in names {
            match io.remove(&folder.join(name)).await {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
}

//! Cutting, deleting and rolling back the files of a node that does not run.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::Result;
use crate::rot::store_files;

const SECTOR: u64 = 4096;

/// Cuts a shard's newest log file that has blocks back into what was written, and says how.
pub(crate) fn cut(data_dir: &Path, rng: &mut Rng) -> Result<String> {
    let files = store_files(&any_shard(data_dir, rng))?;
    for path in files.iter().rev().filter(|path| path.extension().is_some_and(|kind| kind == "log")) {
        let written = fs::read(path)?.iter().rposition(|byte| *byte != 0).unwrap_or(0) as u64 / SECTOR;
        // The first two sectors are its header.
        if written > 2 {
            let length = rng.u64(2..written) * SECTOR;
            File::options().write(true).open(path)?.set_len(length)?;
            return Ok(format!("cut {} to {length} bytes", path.display()));
        }
    }
    fail!("{} holds no written log file to cut", data_dir.display())
}

/// Deletes a file of a shard, half the time the newest, and says which.
pub(crate) fn delete(data_dir: &Path, rng: &mut Rng) -> Result<String> {
    let mut files = store_files(&any_shard(data_dir, rng))?;
    if rng.bool() {
        rng.shuffle(&mut files);
    }
    let Some(path) = files.pop() else { fail!("{} holds no file to delete", data_dir.display()) };
    fs::remove_file(&path)?;
    Ok(format!("deleted {}", path.display()))
}

/// Copies a data directory beside itself.
pub(crate) async fn back_up(data_dir: PathBuf) -> Result {
    Ok(tokio::task::spawn_blocking(move || copy(&data_dir, &copy_of(&data_dir))).await??)
}

/// Puts that copy, or one shard's folder of it, in the place of the original, and says which.
pub(crate) fn roll_back(data_dir: &Path, rng: &mut Rng) -> Result<String> {
    let backup = copy_of(data_dir);
    let target = if rng.bool() { any_shard(data_dir, rng) } else { data_dir.to_owned() };
    fs::remove_dir_all(&target)?;
    copy(&backup.join(target.strip_prefix(data_dir)?), &target)?;
    fs::remove_dir_all(backup)?;
    Ok(format!("rolled back {}", target.display()))
}

fn copy_of(data_dir: &Path) -> PathBuf {
    data_dir.with_extension("copy")
}

fn any_shard(data_dir: &Path, rng: &mut Rng) -> PathBuf {
    data_dir.join(format!("shard-{}", rng.u8(..2)))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir(to)?;
    fs::set_permissions(to, from.metadata()?.permissions())?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        // It holds nothing, and a start makes it anew.
        if name != "reserve" {
            copy(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}

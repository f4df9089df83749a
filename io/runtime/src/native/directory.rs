//! The blocking calls on directories.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{Access, access};

/// The lock on a directory. The kernel releases it when this is dropped or the process ends.
#[derive(Debug)]
pub struct DirectoryLock {
    _directory: fs::File,
}

pub(super) fn lock(path: &Path) -> io::Result<DirectoryLock> {
    let directory = fs::File::open(path)?;
    directory.try_lock()?;
    Ok(DirectoryLock { _directory: directory })
}

pub(super) fn create(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let path = fs::canonicalize(path)?;
    let device = fs::metadata(&path)?.dev();
    // Sync directories that already existed too: another thread, or a crashed process, may have left them unsynced.
    for parent in path.ancestors().skip(1) {
        // No name of ours is in or above a directory that we cannot write, or that is on another file system.
        if access(parent, Access::READ_OK | Access::WRITE_OK).is_err() || fs::metadata(parent)?.dev() != device {
            break;
        }
        sync(parent)?;
    }
    Ok(())
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir(path),
        removed => removed,
    }
}

pub(super) fn sync(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

pub(super) fn list(path: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

pub(super) fn free_space(path: &Path) -> io::Result<u64> {
    let usage = rustix::fs::statvfs(path)?;
    Ok(usage.f_bavail.saturating_mul(usage.f_frsize))
}

pub(super) fn total_space(path: &Path) -> io::Result<u64> {
    let usage = rustix::fs::statvfs(path)?;
    Ok(usage.f_blocks.saturating_mul(usage.f_frsize))
}

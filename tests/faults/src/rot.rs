//! Flipping bytes in a node's store.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::fs::OFlags;

use crate::Result;

const SECTOR: usize = 4096;

#[repr(align(4096))]
struct Sector([u8; SECTOR]);

/// Flips a few bytes of one written sector, and says where. One sector never holds both copies of anything.
pub(crate) fn flip(data_dir: &Path, rng: &mut Rng) -> Result<String> {
    let mut files = store_files(data_dir)?;
    rng.shuffle(&mut files);
    // Most data lies in a few long logs, which a fair draw among files would rarely hit.
    if rng.bool() {
        files.sort_by_cached_key(|path| std::cmp::Reverse(fs::metadata(path).map_or(0, |file| file.len())));
    }
    for path in files {
        match flip_in(&path, rng) {
            Ok(Some(position)) => {
                return Ok(format!("flipped bytes in the sector at {position} of {}", path.display()));
            }
            Ok(None) => {}
            // A running node has replaced its checkpoint.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => fail!("cannot damage {}: {error}", path.display()),
        }
    }
    fail!("{} holds no written file to damage", data_dir.display())
}

/// The logs, indexes and checkpoints under `dir`, in order.
pub(crate) fn store_files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(store_files(&path)?);
        } else if path.extension().is_some_and(|kind| kind == "log" || kind == "index" || kind == "checkpoint") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn flip_in(path: &Path, rng: &mut Rng) -> io::Result<Option<u64>> {
    // The page cache could write stale neighbours back over what a running node has written since.
    let file = File::options().read(true).write(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path)?;
    let mut sector = Sector([0; SECTOR]);
    let mut sectors = file.metadata()?.len() / SECTOR as u64;
    while sectors > 0 {
        let number = rng.u64(..sectors);
        let position = number * SECTOR as u64;
        file.read_exact_at(&mut sector.0, position)?;
        let written: Vec<_> = (0..SECTOR).filter(|at| sector.0[*at] != 0).collect();
        if written.is_empty() {
            // Files are allocated ahead, so what is written lies before this.
            sectors = number;
            continue;
        }
        let count = rng.usize(1..=4);
        rng.choose_multiple(written, count).into_iter().for_each(|at| sector.0[at] ^= rng.u8(1..));
        file.write_all_at(&sector.0, position)?;
        return Ok(Some(position));
    }
    Ok(None)
}

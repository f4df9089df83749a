//! Files without live entries: a few are kept to be written over, and the rest go back to the file system.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use corelog_runtime::{File, Io};

use super::{Halt, Pace, go_on};
use crate::StoreError;
use crate::disk::Handle;
use crate::format::checkpoint::LiveFile;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::recover::scan::Scan;
use crate::shared::Shared;
use crate::space::whole_sectors;

/// How much of a file is freed at once. Where freed blocks are discarded, the log's writes wait for that.
const FREED_AT_ONCE: u64 = 2 << 20;

#[derive(Default)]
pub(crate) struct Spares {
    files: RefCell<Vec<LiveFile>>,
    /// The live files in which the disk has refused a read. They are not used again.
    unsound: RefCell<BTreeSet<u32>>,
    /// None are kept during an erasure, since they are full of deleted entries.
    pub(super) barred: Cell<bool>,
}

impl Spares {
    pub fn bytes(&self) -> u64 {
        self.files.borrow().iter().map(|file| file.len).sum()
    }

    pub fn rule_out(&self, number: u32) {
        self.unsound.borrow_mut().insert(number);
    }

    pub fn rule_out_if_refused<I: Io>(&self, number: u32, scan: Scan<'_, I>) {
        if !scan.into_refusals().is_empty() {
            self.rule_out(number);
        }
    }

    fn take(&self) -> Option<LiveFile> {
        self.files.borrow_mut().pop()
    }
}

/// Disposes of a file that the durable checkpoint does not list, and that nobody reads.
pub(super) async fn release<I: Io>(shared: &Shared<I>, file: LiveFile, may_keep: bool) -> Result<(), Halt> {
    go_on(shared)?;
    let (disk, spares, path) = (&shared.disk, &shared.spares, shared.disk.path(file.name));
    disk.forget(file.name.number);
    let is_sound = !spares.unsound.borrow_mut().remove(&file.name.number);
    let is_useful = is_sound && file.name.kind == Kind::Log && file.len >= shared.config.file_size / 2;
    let is_wanted = spares.files.borrow().len() < shared.config.spare_files && !spares.barred.get();
    if may_keep && is_useful && is_wanted && disk.io.rename(&path, &disk.spare_path(file.name)).await.is_ok() {
        spares.files.borrow_mut().push(file);
        if !shared.space.has_room() {
            remove_all(shared).await?;
        }
        return Ok(());
    }
    tracing::debug!(target: "branch", "file removed");
    // Under a spare's name, what a crash leaves of it is not taken for a damaged file.
    let (mut path, spare) = (path, disk.spare_path(file.name));
    let is_gentle = may_keep && file.len > FREED_AT_ONCE && !shared.demand.is_outrun(&shared.config);
    let mut left = file.len;
    if is_gentle && disk.io.rename(&path, &spare).await.is_ok() {
        disk.sync().await?;
        path = spare;
        left = whittle(shared, &path, file.len).await?;
    }
    disk.remove(&path).await?;
    shared.demand.count_freed(left);
    shared.stats.borrow_mut().removed_files += 1;
    Ok(())
}

/// Shortens a file step by step, for as long as that keeps up with the log. Returns what is left of it.
async fn whittle<I: Io>(shared: &Shared<I>, path: &Path, mut len: u64) -> Result<u64, Halt> {
    let Ok(file) = shared.disk.io.open(path).await else { return Ok(len) };
    let mut pace = Pace::new(&shared.disk.io, 1);
    while len > FREED_AT_ONCE && shared.space.has_room() && !shared.demand.is_outrun(&shared.config) {
        len -= FREED_AT_ONCE;
        pace.rest(shared).await?;
        file.truncate(len).await.map_err(StoreError::io("shorten", path))?;
        shared.demand.count_freed(FREED_AT_ONCE);
    }
    Ok(len)
}

pub(crate) async fn remove_all<I: Io>(shared: &Shared<I>) -> Result<(), StoreError> {
    while let Some(file) = shared.spares.take().filter(|_| !shared.is_stopped()) {
        shared.disk.remove(&shared.disk.spare_path(file.name)).await?;
        shared.stats.borrow_mut().removed_files += 1;
    }
    Ok(())
}

/// Turns a spare file into the draft of a log file, and returns it with its length. `None` if there is none to use.
pub(crate) async fn recycle<I: Io>(
    shared: &Rc<Shared<I>>,
    header: FileHeader,
) -> Result<Option<(Handle<I>, u64)>, StoreError> {
    let Some(spare) = shared.spares.take() else { return Ok(None) };
    let (disk, header) = (&shared.disk, FileHeader { recycled: true, ..header });
    let (from, draft) = (disk.spare_path(spare.name), disk.draft_path(header.name));
    let Ok(file) = async { disk.io.rename(&from, &draft).await.and(disk.io.open(&draft).await) }.await else {
        return disk.remove(&from).await.map(|()| None);
    };
    let handle = Handle { file, header, path: disk.path(header.name) };
    let len = whole_sectors(handle.size().await?);
    if len < BODY {
        return Ok(None);
    }
    handle.write(0, header.encode()).await?;
    tracing::debug!(target: "branch", "file recycled");
    let mut stats = shared.stats.borrow_mut();
    stats.count_write(BODY as usize);
    stats.recycled_files += 1;
    Ok(Some((handle, len)))
}

//! The file that says what the newest log files and the checkpoint must be at least, so that their loss shows.
//!
//! It never promises more than the disk has: a file grows before the manifest says so, and shrinks after. It stays open
//! and is overwritten in place, so that an update needs no space and no descriptor.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{File, Io, SECTOR};
use futures_util::lock::Mutex;

use crate::disk::{Disk, Handle};
use crate::format::SECTOR_LEN;
use crate::format::file::{DRAFT, FileHeader};
use crate::format::manifest::{Contents, Listed, MOST_FILES};
use crate::reclaim::until;
use crate::shared::Shared;
use crate::{StoreError, space};

pub(crate) const NAME: &str = "manifest";
/// Where its two copies are.
const COPIES: [u64; 2] = [0, SECTOR_LEN];
/// The least time between two updates that only raise the mark.
const MARK_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Manifest<I: Io> {
    path: PathBuf,
    /// Kept up to date also while there is no file.
    contents: RefCell<Contents>,
    file: Mutex<Option<ManifestFile<I>>>,
    state: Cell<State>,
    mark_due: Cell<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Absent,
    Creating,
    Kept,
}

pub(crate) struct ManifestFile<I: Io> {
    file: I::File,
    /// What each copy holds. `None` if it is bad.
    copies: [Option<Contents>; 2],
}

impl<I: Io> ManifestFile<I> {
    /// The file and its contents, if there is one.
    pub async fn open(disk: &Disk<I>) -> Result<Option<(Self, Contents)>, StoreError> {
        let path = disk.dir.join(NAME);
        let file = match disk.open_path(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(StoreError::io("open", &path))?,
        };
        let mut found = Self { file, copies: [None, None] };
        found.read().await;
        // The copies differ only while nothing depends on the newer one.
        let contents = found.copies.iter().flatten().next().cloned();
        let contents = contents.ok_or_else(|| StoreError::corrupt(&path, "both of its copies are unreadable"))?;
        Ok(Some((found, contents)))
    }

    /// Where a bad copy is.
    pub fn bad_copy(&self) -> Option<u64> {
        self.copies.iter().position(Option::is_none).map(|copy| COPIES[copy])
    }

    async fn read(&mut self) {
        for (copy, position) in self.copies.iter_mut().zip(COPIES) {
            *copy = Contents::decode(&self.file.read_at(position, SECTOR).await.unwrap_or_default());
        }
    }
}

impl<I: Io> Manifest<I> {
    pub fn new(disk: &Disk<I>, file: Option<ManifestFile<I>>, contents: Contents) -> Self {
        let manifest = Self {
            path: disk.dir.join(NAME),
            contents: RefCell::new(contents),
            state: Cell::new(if file.is_some() { State::Kept } else { State::Absent }),
            file: Mutex::new(file),
            mark_due: Cell::default(),
        };
        manifest.drop_oldest();
        manifest
    }

    /// Whether it is durable under its name.
    pub fn is_kept(&self) -> bool {
        self.state.get() == State::Kept
    }

    fn drop_oldest(&self) {
        let files = &mut self.contents.borrow_mut().files;
        while files.len() > MOST_FILES {
            files.pop_first();
        }
    }
}

/// Records a log file that has `len` bytes and its name, durably. No block goes there before.
pub(crate) async fn list<I: Io>(shared: &Shared<I>, header: FileHeader, len: u64) -> Result<(), StoreError> {
    shared.manifest.contents.borrow_mut().files.insert(header.name.number, Listed { salt: header.salt, len });
    shared.manifest.drop_oldest();
    save(shared).await
}

/// Shortens a file that may be listed as longer.
pub(crate) async fn shorten<I: Io>(shared: &Shared<I>, handle: &Handle<I>, len: u64) -> Result<(), StoreError> {
    if let Some(listed) = shared.manifest.contents.borrow_mut().files.get_mut(&handle.header.name.number) {
        listed.len = listed.len.min(len);
    }
    save(shared).await?;
    if shared.is_stopped() { Ok(()) } else { handle.shorten(len).await }
}

/// Records a durable checkpoint, which answers for the log files before `replay_start`.
pub(crate) async fn note_checkpoint<I: Io>(
    shared: &Shared<I>,
    number: u32,
    replay_start: u32,
) -> Result<(), StoreError> {
    {
        let mut contents = shared.manifest.contents.borrow_mut();
        contents.checkpoint = number;
        contents.files.retain(|number, _| *number >= replay_start);
    }
    save(shared).await
}

/// Brings the file up to date, if there is one.
pub(crate) async fn save<I: Io>(shared: &Shared<I>) -> Result<(), StoreError> {
    let manifest = &shared.manifest;
    let mut file = manifest.file.lock().await;
    let Some(ManifestFile { file, copies }) = &mut *file else { return Ok(()) };
    let contents = Some(manifest.contents.borrow().clone());
    // One after the other, and a bad one first, so that a good copy is left wherever the power fails.
    for copy in if copies[1].is_none() { [1, 0] } else { [0, 1] } {
        if let Some(new) = contents.as_ref().filter(|_| copies[copy] != contents && !shared.is_stopped()) {
            shared.stats.borrow_mut().count_write(SECTOR);
            file.write_at(COPIES[copy], new.encode()).await.0.map_err(StoreError::io("write", &manifest.path))?;
            copies[copy].clone_from(&contents);
        }
    }
    Ok(())
}

/// Reads both copies, and writes a bad one anew.
pub(crate) async fn scrub<I: Io>(shared: &Shared<I>) -> Result<(), StoreError> {
    if let Some(file) = &mut *shared.manifest.file.lock().await {
        file.read().await;
    }
    save(shared).await
}

/// Now and then, records how far the log has come, which shows a log file that is replaced by an older copy. It also
/// replaces a manifest that has been deleted.
pub(crate) async fn refresh<I: Io>(shared: &Rc<Shared<I>>) {
    let (manifest, io) = (&shared.manifest, &shared.disk.io);
    if !manifest.is_kept() || io.now() < manifest.mark_due.get() {
        return;
    }
    manifest.mark_due.set(io.now() + MARK_PAUSE);
    if io.free_space(&manifest.path).await.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        tracing::warn!(path = %manifest.path.display(), "a file was deleted while in use; writing it anew");
        manifest.state.set(State::Absent);
        return keep(shared);
    }
    let mark = shared.writer.borrow().round_mark();
    if mark > manifest.contents.borrow().mark {
        manifest.contents.borrow_mut().mark = mark;
        shared.spawn_job(|shared| async move { save(&shared).await });
    }
}

/// Starts to create the manifest, unless there is one.
pub(crate) fn keep<I: Io>(shared: &Rc<Shared<I>>) {
    if shared.manifest.state.get() == State::Absent {
        shared.manifest.state.set(State::Creating);
        shared.spawn_job(create);
    }
}

async fn create<I: Io>(shared: Rc<Shared<I>>) -> Result<(), StoreError> {
    let (manifest, disk) = (&shared.manifest, &shared.disk);
    if until(&shared, || shared.writer.borrow().chain.is_started()).await.is_err() {
        return Ok(());
    }
    let draft = disk.dir.join(NAME.to_owned() + DRAFT);
    let file = space::allocate(&shared, &draft, 2 * SECTOR_LEN).await?;
    // From here on the draft follows every change, so it is right whenever its name lands.
    *manifest.file.lock().await = Some(ManifestFile { file, copies: [None, None] });
    save(&shared).await?;
    if shared.is_stopped() {
        return Ok(());
    }
    space::rename(&shared, &draft, &manifest.path).await?;
    manifest.state.set(State::Kept);
    shared.space.look.ring();
    tracing::debug!(target: "branch", "manifest created");

    // The log files that are open were begun without it.
    let (_pin, handles) = (disk.pin(), shared.writer.borrow().chain.handles());
    for handle in handles.iter().filter(|handle| !handle.header.has_manifest) {
        for position in COPIES.into_iter().take_while(|_| !shared.is_stopped()) {
            let mut copy = FileHeader { has_manifest: true, ..handle.header }.encode();
            copy.resize(SECTOR);
            shared.stats.borrow_mut().count_write(SECTOR);
            handle.write(position, copy).await?;
        }
    }
    Ok(())
}

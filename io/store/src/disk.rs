//! The store's directory: making, finding and opening its files.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use corelog_runtime::{AlignedBuf, File, Io, SECTOR, is_out_of_descriptors};
use futures_util::lock::Mutex;

use crate::format::SECTOR_LEN;
use crate::format::checkpoint::LiveFile;
use crate::format::file::{BODY, BadHeader, FileHeader, Kind, Name, SPARE, TEMPORARY, VERSION};
use crate::{Result, StoreError};

/// The most files that are kept open for reads.
const OPEN_FILES: usize = 32;
/// The most files that were evicted from that cache while reads still use them.
const EVICTED_FILES: usize = 16;
/// The most files open for other work: log files, the reserve, the manifest, and files of background tasks.
const WORKING_FILES: usize = 14;
/// The most file descriptors that an open store holds. A file takes two, and the directory is opened to be synced.
pub const MAX_DESCRIPTORS: usize = 2 * (OPEN_FILES + EVICTED_FILES + WORKING_FILES) + 4;
/// The pause between two attempts that need a file descriptor.
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Disk<I: Io> {
    pub io: I,
    pub dir: PathBuf,
    /// A write has failed, or the store has been dropped.
    pub stopped: Cell<bool>,
    /// The free bytes of the file system when it was last measured.
    pub last_free: Cell<u64>,
    /// Incremented at the start and at the end of each erasure, so it is odd during one.
    pub erasures: Cell<u64>,
    read_only: bool,
    last_number: Cell<u32>,
    /// The headers of the log files recovered or written since the opening. No other header can still be needed.
    headers: RefCell<BTreeMap<u32, FileHeader>>,
    live: RefCell<BTreeMap<u32, LiveFile>>,
    /// Live files that no index entry points into any more. Checkpoints leave them out.
    obsolete: RefCell<BTreeSet<u32>>,
    /// Cloned by every reader that has begun since the pins were last retired.
    pin: RefCell<Rc<()>>,
    /// The cache of files that are open for reads, least recently used first.
    readable: RefCell<VecDeque<(u32, Rc<I::File>)>>,
    /// Files that were evicted from `readable`, and may still be open.
    evicted: RefCell<Vec<Weak<I::File>>>,
    /// Held while a file is opened for reads, so that the many requests of one read share a descriptor.
    opening: Mutex<()>,
}

/// An open file and its header.
pub(crate) struct Handle<I: Io> {
    pub file: I::File,
    pub header: FileHeader,
    pub path: PathBuf,
}

impl<I: Io> Disk<I> {
    /// Lists the store's files, and leftover temporary and spare files. Creates the directory unless `read_only`.
    pub async fn scan_dir(io: I, dir: &Path, read_only: bool) -> Result<(Self, Vec<Name>, Vec<PathBuf>)> {
        if !read_only {
            io.create_dir(dir).await.map_err(StoreError::io("create", dir))?;
            // A killed process may have left names that a power cut would still undo.
            io.sync_dir(dir).await.map_err(StoreError::io("sync", dir))?;
        }
        let listing = io.list(dir).await.map_err(StoreError::io("list", dir))?;
        let names: Vec<_> = listing.iter().filter_map(|text| Name::parse(text)).collect();
        let is_leftover = |text: &&String| {
            [TEMPORARY, SPARE].iter().any(|end| text.strip_suffix(end).and_then(Name::parse).is_some())
        };
        let leftovers = listing.iter().filter(is_leftover).map(|text| dir.join(text)).collect();
        let last_number = Cell::new(names.last().map_or(0, |name| name.number));
        let disk = Self {
            io,
            dir: dir.to_owned(),
            stopped: Cell::new(false),
            last_free: Cell::new(0),
            erasures: Cell::new(0),
            obsolete: RefCell::default(),
            pin: RefCell::default(),
            read_only,
            last_number,
            headers: RefCell::default(),
            live: RefCell::default(),
            readable: RefCell::default(),
            evicted: RefCell::default(),
            opening: Mutex::new(()),
        };
        Ok((disk, names, leftovers))
    }

    pub fn path(&self, name: Name) -> PathBuf {
        self.dir.join(name.text())
    }

    pub fn temp_path(&self, name: Name) -> PathBuf {
        self.dir.join(name.text() + TEMPORARY)
    }

    pub fn spare_path(&self, name: Name) -> PathBuf {
        self.dir.join(name.text() + SPARE)
    }

    pub fn last_number(&self) -> u32 {
        self.last_number.get()
    }

    /// The header for a file with a new number and a new salt.
    pub fn new_header(&self, kind: Kind) -> Result<FileHeader> {
        let number = self.last_number.get().checked_add(1);
        let number = number.ok_or_else(|| StoreError::corrupt(&self.dir, "its file numbers are used up"))?;
        self.last_number.set(number);
        Ok(FileHeader::new(Name { number, kind }, self.io.random()))
    }

    /// Starts a file under a name that recovery discards. So a file under its real name always had a whole header.
    pub async fn create_temp(&self, header: FileHeader) -> Result<Handle<I>> {
        let path = self.temp_path(header.name);
        Ok(Handle { file: self.create(&path).await?, header, path: self.path(header.name) })
    }

    pub async fn create(&self, path: &Path) -> Result<I::File> {
        self.with_descriptor(|| self.io.create(path)).await.map_err(StoreError::io("create", path))
    }

    /// Repeats `attempt` for as long as there are too many open files, so that a flood of connections stops no store.
    async fn with_descriptor<T, F: Future<Output = io::Result<T>>>(&self, attempt: impl Fn() -> F) -> io::Result<T> {
        let is_refused = |result: &io::Result<T>| result.as_ref().is_err_and(is_out_of_descriptors);
        let mut result = attempt().await;
        if is_refused(&result) {
            tracing::warn!(dir = %self.dir.display(), "waiting for a file descriptor; raise the limit on open files");
        }
        while is_refused(&result) {
            self.io.sleep_until(self.io.now() + DESCRIPTOR_PAUSE).await;
            if self.stopped.get() {
                break;
            }
            result = attempt().await;
        }
        result
    }

    /// Gives a temporary file its real name, which is durable after [`Disk::sync`].
    pub async fn rename_temp(&self, temp: &Handle<I>) -> Result<()> {
        let from = self.temp_path(temp.header.name);
        self.io.rename(&from, &temp.path).await.map_err(StoreError::io("rename", &from))?;
        self.remember(temp.header);
        Ok(())
    }

    fn remember(&self, header: FileHeader) {
        if header.name.kind == Kind::Log {
            self.headers.borrow_mut().insert(header.name.number, header);
        }
    }

    /// The header of a file as far as memory knows it, for use when the copies on disk are damaged.
    pub fn header(&self, file: LiveFile) -> FileHeader {
        let known = self.headers.borrow().get(&file.name.number).copied();
        known.unwrap_or(FileHeader::new(file.name, file.salt))
    }

    pub async fn free_space(&self) -> Result<u64> {
        let free = self.io.free_space(&self.dir).await.map_err(StoreError::io("measure", &self.dir))?;
        self.last_free.set(free);
        Ok(free)
    }

    pub async fn open_path(&self, path: &Path) -> io::Result<I::File> {
        if self.read_only { self.io.open_read_only(path).await } else { self.io.open(path).await }
    }

    /// Opens a live file to change it. Its header is not needed. `None` if it cannot be opened, which is logged.
    pub async fn reopen(&self, live: LiveFile) -> Option<Handle<I>> {
        let path = self.path(live.name);
        let file = self.with_descriptor(|| self.open_path(&path)).await;
        let file =
            file.inspect_err(|error| tracing::warn!(path = %path.display(), %error, "cannot open a file")).ok()?;
        Some(Handle { file, header: self.header(live), path })
    }

    /// Removes a file if it is there, durably.
    pub async fn remove(&self, path: &Path) -> Result<()> {
        match self.io.remove(path).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(StoreError::io("remove", path)(error)),
            _ => self.sync().await,
        }
    }

    pub async fn sync(&self) -> Result<()> {
        self.with_descriptor(|| self.io.sync_dir(&self.dir)).await.map_err(StoreError::io("sync", &self.dir))
    }

    /// Opens a file by either copy of its header.
    pub async fn open(&self, name: Name) -> Result<Handle<I>> {
        let path = self.path(name);
        let file = self.open_path(&path).await.map_err(StoreError::io("open", &path))?;
        let mut refusal = None;
        for position in [0, SECTOR_LEN] {
            match file.read_at(position, SECTOR).await.map(|sector| FileHeader::decode(&sector)) {
                Ok(Ok(header)) if header.name == name => {
                    if position > 0 {
                        tracing::debug!(target: "branch", "second copy of a file header used");
                    }
                    self.remember(header);
                    return Ok(Handle { file, header, path });
                }
                Ok(Err(BadHeader::Newer(found))) => {
                    return Err(StoreError::NewerFormat { path, found, supported: VERSION });
                }
                Ok(_) => tracing::warn!(path = %path.display(), position, "a copy of a file's header is damaged"),
                Err(error) => refusal = Some(StoreError::io("read", &path)(error)),
            }
        }
        Err(refusal.unwrap_or_else(|| StoreError::corrupt(&path, "both copies of its header are unreadable")))
    }

    /// Notes that index entries may point into a file, which has grown by so many bytes of extents.
    pub fn extend_live(&self, file: LiveFile, extent_bytes: u64) {
        let mut live = self.live.borrow_mut();
        let known = live.entry(file.name.number).or_insert(file);
        (known.len, known.unerased) = (file.len, known.unerased.saturating_add(extent_bytes));
    }

    pub fn amend(&self, number: u32, change: impl FnOnce(&mut LiveFile)) {
        self.live.borrow_mut().entry(number).and_modify(change);
    }

    pub fn mark_obsolete(&self, number: u32) {
        self.obsolete.borrow_mut().insert(number);
    }

    /// Drops all that is known of a file, and its descriptor, which would keep its space.
    pub fn forget(&self, number: u32) {
        self.live.borrow_mut().remove(&number);
        self.obsolete.borrow_mut().remove(&number);
        self.headers.borrow_mut().remove(&number);
        self.readable.borrow_mut().retain(|open| open.0 != number);
    }

    /// Whether a file has been released or shortened since `file` described it.
    pub fn has_shrunk(&self, file: LiveFile) -> bool {
        match self.live(file.name.number) {
            Some(now) => now.len < file.len,
            None => file.name.kind != Kind::Checkpoint && !self.headers.borrow().contains_key(&file.name.number),
        }
    }

    /// The log files before `number` that never got a block.
    pub fn blank_files(&self, number: u32) -> Vec<LiveFile> {
        let headers = self.headers.borrow();
        let blank = headers.range(..number).filter(|(number, _)| self.live(**number).is_none());
        blank.map(|(_, header)| LiveFile::new(header, BODY)).collect()
    }

    /// For as long as this is held, no file that index entries now point into is released, shortened or erased in.
    pub fn pin(&self) -> Rc<()> {
        self.pin.borrow().clone()
    }

    /// Starts a new generation of pins. The result has no strong references once all older pins are dropped.
    pub fn retire_pins(&self) -> Weak<()> {
        Rc::downgrade(&self.pin.take())
    }

    /// The bytes of the live files.
    pub fn live_len(&self) -> u64 {
        self.live.borrow().values().map(|file| file.len).fold(0, u64::saturating_add)
    }

    pub fn live(&self, number: u32) -> Option<LiveFile> {
        self.live.borrow().get(&number).copied()
    }

    /// The live files, without the obsolete ones.
    pub fn live_files(&self) -> Vec<LiveFile> {
        let obsolete = self.obsolete.borrow();
        self.live.borrow().values().filter(|file| !obsolete.contains(&file.name.number)).copied().collect()
    }

    /// A live file, for reading. Its header is not needed, so damage there hides nothing.
    pub async fn readable(&self, number: u32) -> io::Result<Rc<I::File>> {
        let live = self.live(number).ok_or(io::ErrorKind::NotFound)?;
        let file = match self.take_readable(number) {
            Some(file) => file,
            None => {
                let _alone = self.opening.lock().await;
                match self.take_readable(number) {
                    Some(opened_meanwhile) => opened_meanwhile,
                    None => {
                        while self.count_evicted() >= EVICTED_FILES {
                            self.io.sleep_until(self.io.now() + Duration::from_millis(1)).await;
                        }
                        Rc::new(self.io.open_read_only(&self.path(live.name)).await?)
                    }
                }
            }
        };
        let mut readable = self.readable.borrow_mut();
        if readable.len() == OPEN_FILES {
            self.evicted.borrow_mut().extend(readable.pop_front().map(|open| Rc::downgrade(&open.1)));
        }
        readable.push_back((number, file.clone()));
        Ok(file)
    }

    fn count_evicted(&self) -> usize {
        let mut evicted = self.evicted.borrow_mut();
        evicted.retain(|file| file.strong_count() > 0);
        evicted.len()
    }

    fn take_readable(&self, number: u32) -> Option<Rc<I::File>> {
        let mut readable = self.readable.borrow_mut();
        let place = readable.iter().rposition(|open| open.0 == number)?;
        readable.remove(place).map(|open| open.1)
    }
}

impl<I: Io> Handle<I> {
    /// The file as a checkpoint lists it, when its contents end at `len`.
    pub fn live(&self, len: u64) -> LiveFile {
        LiveFile::new(&self.header, len)
    }

    pub async fn write(&self, position: u64, buffer: AlignedBuf) -> Result<AlignedBuf> {
        let (result, buffer) = self.file.write_at(position, buffer).await;
        result.map(|()| buffer).map_err(StoreError::io("write", &self.path))
    }

    pub async fn size(&self) -> Result<u64> {
        self.file.size().await.map_err(StoreError::io("measure", &self.path))
    }

    pub async fn shorten(&self, len: u64) -> Result<()> {
        if self.size().await? <= len {
            return Ok(());
        }
        self.file.truncate(len).await.map_err(StoreError::io("shorten", &self.path))
    }
}

//! The store's directory: making, finding and opening its files.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{AlignedBuf, File, Io, SECTOR, is_out_of_descriptors};
use futures_util::lock::Mutex;

use crate::StoreError;
use crate::format::SECTOR_LEN;
use crate::format::checkpoint::LiveFile;
use crate::format::file::{BadHeader, DRAFT, FileHeader, Kind, Name, VERSION};

/// The most files that are kept open for reads.
const OPEN_FILES: usize = 32;
/// The pause between two attempts that need a file descriptor.
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Disk<I: Io> {
    pub io: I,
    pub dir: PathBuf,
    /// A write has failed, or the store has been dropped.
    pub stopped: Cell<bool>,
    read_only: bool,
    last_number: Cell<u32>,
    /// Of the log files that were recovered or written since the opening. Only theirs can still be needed.
    headers: RefCell<BTreeMap<u32, FileHeader>>,
    live: RefCell<BTreeMap<u32, LiveFile>>,
    /// Least recently used first.
    readable: RefCell<VecDeque<(u32, Rc<I::File>)>>,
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
    /// Lists the directory's files and its drafts. Unless it is only to be read, it is created if it is missing.
    pub async fn survey(io: I, dir: &Path, read_only: bool) -> Result<(Self, Vec<Name>, Vec<Name>), StoreError> {
        if !read_only {
            io.create_dir(dir).await.map_err(StoreError::io("create", dir))?;
            // A killed process may have left names that a power cut would still undo.
            io.sync_dir(dir).await.map_err(StoreError::io("sync", dir))?;
        }
        let listing = io.list(dir).await.map_err(StoreError::io("list", dir))?;
        let names: Vec<_> = listing.iter().filter_map(|text| Name::parse(text)).collect();
        let drafts = listing.iter().filter_map(|text| Name::parse(text.strip_suffix(DRAFT)?)).collect();
        let last_number = Cell::new(names.last().map_or(0, |name| name.number));
        let disk = Self {
            io,
            dir: dir.to_owned(),
            stopped: Cell::new(false),
            read_only,
            last_number,
            headers: RefCell::default(),
            live: RefCell::default(),
            readable: RefCell::default(),
            opening: Mutex::new(()),
        };
        Ok((disk, names, drafts))
    }

    pub fn path(&self, name: Name) -> PathBuf {
        self.dir.join(name.text())
    }

    pub fn draft_path(&self, name: Name) -> PathBuf {
        self.dir.join(name.text() + DRAFT)
    }

    /// The header for a file with a new number and a new salt.
    pub fn new_header(&self, kind: Kind) -> Result<FileHeader, StoreError> {
        let number = self.last_number.get().checked_add(1);
        let number = number.ok_or_else(|| StoreError::corrupt(&self.dir, "its file numbers are used up"))?;
        self.last_number.set(number);
        Ok(FileHeader { name: Name { number, kind }, salt: self.io.random(), previous: 0, cut: None })
    }

    /// Starts a file under a name that recovery discards. So a file under its real name always had a whole header.
    pub async fn create_draft(&self, header: FileHeader) -> Result<Handle<I>, StoreError> {
        let path = self.draft_path(header.name);
        Ok(Handle { file: self.create(&path).await?, header, path: self.path(header.name) })
    }

    pub async fn create(&self, path: &Path) -> Result<I::File, StoreError> {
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

    /// Gives a draft its real name, which is durable after [`Disk::sync`].
    pub async fn rename_draft(&self, draft: &Handle<I>) -> Result<(), StoreError> {
        let from = self.draft_path(draft.header.name);
        self.io.rename(&from, &draft.path).await.map_err(StoreError::io("rename", &from))?;
        self.remember(draft.header);
        Ok(())
    }

    fn remember(&self, header: FileHeader) {
        if header.name.kind == Kind::Log {
            self.headers.borrow_mut().insert(header.name.number, header);
        }
    }

    /// A header that can stand in for a file's own.
    pub fn header(&self, file: LiveFile) -> FileHeader {
        let known = self.headers.borrow().get(&file.name.number).copied();
        known.unwrap_or(FileHeader { name: file.name, salt: file.salt, previous: 0, cut: None })
    }

    pub async fn free_space(&self) -> Result<u64, StoreError> {
        self.io.free_space(&self.dir).await.map_err(StoreError::io("measure", &self.dir))
    }

    pub async fn open_file(&self, name: Name) -> io::Result<I::File> {
        let path = self.path(name);
        if self.read_only { self.io.open_read_only(&path).await } else { self.io.open(&path).await }
    }

    /// Removes a file if it is there, durably.
    pub async fn remove(&self, path: &Path) -> Result<(), StoreError> {
        match self.io.remove(path).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(StoreError::io("remove", path)(error)),
            _ => self.sync().await,
        }
    }

    pub async fn sync(&self) -> Result<(), StoreError> {
        self.with_descriptor(|| self.io.sync_dir(&self.dir)).await.map_err(StoreError::io("sync", &self.dir))
    }

    /// Opens a file by either copy of its header.
    pub async fn open(&self, name: Name) -> Result<Handle<I>, StoreError> {
        let path = self.path(name);
        let file = self.open_file(name).await.map_err(StoreError::io("open", &path))?;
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

    /// Notes that rows may point into a file.
    pub fn set_live(&self, file: LiveFile) {
        self.live.borrow_mut().insert(file.name.number, file);
    }

    pub fn live(&self, number: u32) -> Option<LiveFile> {
        self.live.borrow().get(&number).copied()
    }

    pub fn live_files(&self) -> Vec<LiveFile> {
        self.live.borrow().values().copied().collect()
    }

    /// A live file and its salt, for reading. Its header is not needed, so damage there hides nothing.
    pub async fn readable(&self, number: u32) -> io::Result<(Rc<I::File>, u64)> {
        let live = self.live(number).ok_or(io::ErrorKind::NotFound)?;
        let file = match self.take_readable(number) {
            Some(file) => file,
            None => {
                let _alone = self.opening.lock().await;
                match self.take_readable(number) {
                    Some(opened_meanwhile) => opened_meanwhile,
                    None => Rc::new(self.io.open_read_only(&self.path(live.name)).await?),
                }
            }
        };
        let mut readable = self.readable.borrow_mut();
        if readable.len() == OPEN_FILES {
            readable.pop_front();
        }
        readable.push_back((number, file.clone()));
        Ok((file, live.salt))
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
        LiveFile { name: self.header.name, salt: self.header.salt, len }
    }

    pub async fn write(&self, position: u64, buffer: AlignedBuf) -> Result<AlignedBuf, StoreError> {
        let (result, buffer) = self.file.write_at(position, buffer).await;
        result.map(|()| buffer).map_err(StoreError::io("write", &self.path))
    }

    pub async fn size(&self) -> Result<u64, StoreError> {
        self.file.size().await.map_err(StoreError::io("measure", &self.path))
    }

    pub async fn shorten(&self, len: u64) -> Result<(), StoreError> {
        if self.size().await? <= len {
            return Ok(());
        }
        self.file.truncate(len).await.map_err(StoreError::io("shorten", &self.path))
    }
}

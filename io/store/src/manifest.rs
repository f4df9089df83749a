//! The manifest: lower bounds on the newest log files and on the checkpoint, so that recovery detects their loss.
//!
//! The manifest never promises more than the disk has: a file grows before the manifest says so, and shrinks after. The
//! manifest stays open and is overwritten in place, so an update needs no space and no descriptor.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::rc::Rc;

use corelog_runtime::{File, Io, SECTOR};
use futures_util::lock::Mutex;

use crate::context::Context;
use crate::disk::{Disk, Handle};
use crate::format::SECTOR_LEN;
use crate::format::file::FileHeader;
use crate::format::manifest::{Contents, Listed, MOST_FILES};
use crate::{Result, StoreError};

pub(crate) const NAME: &str = "manifest";
/// The positions of the manifest's two copies.
pub(crate) const COPIES: [u64; 2] = [0, SECTOR_LEN];

pub(crate) struct Manifest<I: Io> {
    pub ctx: Rc<Context<I>>,
    pub path: PathBuf,
    /// Kept up to date also while there is no file.
    contents: RefCell<Contents>,
    file: Mutex<Option<ManifestFile<I>>>,
    pub state: Cell<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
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
    pub async fn open(disk: &Disk<I>) -> Result<Option<(Self, Contents)>> {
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
    pub fn new(ctx: Rc<Context<I>>, file: Option<ManifestFile<I>>, contents: Contents) -> Self {
        let manifest = Self {
            path: ctx.disk.dir.join(NAME),
            ctx,
            contents: RefCell::new(contents),
            state: Cell::new(if file.is_some() { State::Kept } else { State::Absent }),
            file: Mutex::new(file),
        };
        manifest.drop_oldest();
        manifest
    }

    /// Whether the manifest file exists durably under its final name.
    pub fn is_kept(&self) -> bool {
        self.state.get() == State::Kept
    }

    fn drop_oldest(&self) {
        let files = &mut self.contents.borrow_mut().files;
        while files.len() > MOST_FILES {
            files.pop_first();
        }
    }

    /// Durably lists a log file that has its final name and `len` bytes. No block is written to those bytes before.
    pub async fn list(&self, header: FileHeader, len: u64) -> Result<()> {
        self.contents.borrow_mut().files.insert(header.name.number, Listed { salt: header.salt, len });
        self.drop_oldest();
        self.save().await
    }

    /// Shortens a file that may be listed as longer.
    pub async fn shorten(&self, handle: &Handle<I>, len: u64) -> Result<()> {
        if let Some(listed) = self.contents.borrow_mut().files.get_mut(&handle.header.name.number) {
            listed.len = listed.len.min(len);
        }
        self.save().await?;
        if self.ctx.is_stopped() { Ok(()) } else { handle.shorten(len).await }
    }

    /// Records a durable checkpoint, which supersedes the list of log files before `replay_start`.
    pub async fn note_checkpoint(&self, number: u32, replay_start: u32) -> Result<()> {
        self.contents.borrow_mut().checkpoint = number;
        self.contents.borrow_mut().files.retain(|number, _| *number >= replay_start);
        self.save().await
    }

    /// Brings the file up to date, if there is one.
    pub async fn save(&self) -> Result<()> {
        let mut file = self.file.lock().await;
        let Some(ManifestFile { file, copies }) = &mut *file else { return Ok(()) };
        let contents = Some(self.contents.borrow().clone());
        // One after the other, and a bad one first, so that a good copy is left wherever the power fails.
        for copy in if copies[1].is_none() { [1, 0] } else { [0, 1] } {
            if let Some(new) = contents.as_ref().filter(|_| copies[copy] != contents && !self.ctx.is_stopped()) {
                self.ctx.stats.borrow_mut().count_write(SECTOR);
                file.write_at(COPIES[copy], new.encode()).await.0.map_err(StoreError::io("write", &self.path))?;
                copies[copy].clone_from(&contents);
            }
        }
        Ok(())
    }

    /// Reads both copies, and writes a bad one anew.
    pub async fn scrub(&self) -> Result<()> {
        if let Some(file) = &mut *self.file.lock().await {
            file.read().await;
        }
        self.save().await
    }

    /// Returns whether `mark` is higher than the recorded one. [`Manifest::save`] then makes it durable.
    pub fn raise_mark(&self, mark: u64) -> bool {
        let recorded = &mut self.contents.borrow_mut().mark;
        std::mem::replace(recorded, mark.max(*recorded)) < mark
    }

    /// Moves to a new file, which gets every change from here on. So it is up to date whenever its rename lands.
    pub async fn switch_to(&self, file: I::File) -> Result<()> {
        *self.file.lock().await = Some(ManifestFile { file, copies: [None, None] });
        self.save().await
    }
}

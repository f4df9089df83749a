//! Losing files of a simulated disk, and putting older copies in their place.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Host;
use super::contents::Contents;
use super::names::Names;

/// A file, or a directory with all files under it, as it was at one moment.
#[derive(Clone)]
pub struct DiskCopy {
    root: PathBuf,
    files: Vec<(PathBuf, Contents)>,
}

impl Host {
    /// Cuts a file back to at most `len` bytes, at once and durably.
    pub fn cut_file(&self, path: impl AsRef<Path>, len: u64) -> io::Result<()> {
        self.with_names(|names| {
            let inode = names.open(path.as_ref())?;
            let len = len.min(inode.borrow().len);
            inode.borrow_mut().set_len(len);
            Ok(())
        })
    }

    /// Deletes a file, at once and durably.
    pub fn delete_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.with_names(|names| names.open(path.as_ref()).map(|_| names.remove_durably(path.as_ref())))
    }

    /// Copies a file, or all files under a directory, without the writes in flight.
    pub fn copy_files(&self, root: impl AsRef<Path>) -> DiskCopy {
        self.with_names(|names| {
            let paths = names.paths().into_iter().filter(|path| path.starts_with(&root));
            let files = paths.filter_map(|path| Some((path.clone(), names.open(&path).ok()?.borrow().clone())));
            DiskCopy { root: root.as_ref().to_owned(), files: files.collect() }
        })
    }

    /// Puts a copy in the place of the file or directory that it was taken of, at once and durably.
    pub fn roll_back(&self, copy: &DiskCopy) {
        self.with_names(|names| {
            names.remove_durably(&copy.root);
            for (path, contents) in &copy.files {
                names.put_durably(path, Rc::new(RefCell::new(contents.clone())));
            }
        });
    }

    fn with_names<T>(&self, act: impl FnOnce(&mut Names) -> T) -> T {
        act(&mut self.shared.world.borrow_mut().machines[self.id].disk.names)
    }
}

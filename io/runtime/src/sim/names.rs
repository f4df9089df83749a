//! The directories of a simulated disk: the names in use, and those that would survive a power cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::mem;
use std::path::{Path, PathBuf};

use super::contents::Inode;
use super::world::Timeline;

type Files = BTreeMap<PathBuf, Inode>;

/// Names that are set or removed together or not at all.
struct Change(Vec<(PathBuf, Option<Inode>)>);

impl Change {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().map(|(path, _)| path)
    }

    fn apply(&self, files: &mut Files) {
        for (path, inode) in &self.0 {
            match inode {
                Some(inode) => files.insert(path.clone(), inode.clone()),
                None => files.remove(path),
            };
        }
    }
}

#[derive(Default)]
pub(super) struct Names {
    directories: BTreeSet<PathBuf>,
    current: Files,
    durable: Files,
    /// The unsynced changes that lead from `durable` to `current`, oldest first.
    unsynced: Vec<Change>,
}

fn error(kind: ErrorKind, path: &Path) -> io::Error {
    io::Error::new(kind, format!("{}: {kind}", path.display()))
}

impl Names {
    pub fn open(&self, path: &Path) -> io::Result<Inode> {
        self.current.get(path).cloned().ok_or_else(|| error(ErrorKind::NotFound, path))
    }

    pub fn create(&mut self, path: &Path) -> io::Result<Inode> {
        if let Some(inode) = self.current.get(path) {
            inode.borrow_mut().set_len(0);
            return Ok(inode.clone());
        }
        self.check_file_name(path)?;
        let inode = Inode::default();
        self.record(Change(vec![(path.into(), Some(inode.clone()))]));
        Ok(inode)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let inode = self.open(from)?;
        self.check_file_name(to)?;
        self.record(Change(vec![(from.into(), None), (to.into(), Some(inode))]));
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        if self.directories.contains(path) {
            if !self.list(path)?.is_empty() {
                return Err(error(ErrorKind::DirectoryNotEmpty, path));
            }
            self.directories.remove(path);
            return Ok(());
        }
        self.open(path)?;
        self.record(Change(vec![(path.into(), None)]));
        Ok(())
    }

    /// Removes a file, or all files under a directory, so that no power cut brings one back.
    pub fn remove_durably(&mut self, root: &Path) {
        let stays = |path: &PathBuf| !path.starts_with(root);
        self.current.retain(|path, _| stays(path));
        self.durable.retain(|path, _| stays(path));
        self.unsynced.iter_mut().for_each(|change| change.0.retain(|(path, _)| stays(path)));
    }

    /// Adds a file, in a place that [`Names::remove_durably`] has cleared.
    pub fn put_durably(&mut self, path: &Path, inode: Inode) {
        self.directories.extend(path.ancestors().skip(1).map(PathBuf::from));
        self.current.insert(path.into(), inode.clone());
        self.durable.insert(path.into(), inode);
    }

    fn record(&mut self, change: Change) {
        change.apply(&mut self.current);
        self.unsynced.push(change);
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        if let Some(file) = path.ancestors().find(|ancestor| self.current.contains_key(*ancestor)) {
            return Err(error(ErrorKind::NotADirectory, file));
        }
        self.directories.extend(path.ancestors().map(PathBuf::from));
        Ok(())
    }

    /// Makes durable the changes in a directory, and the earlier ones elsewhere that they build on.
    pub fn sync_dir(&mut self, directory: &Path) -> io::Result<()> {
        self.check_directory(directory)?;
        let mut needed = BTreeSet::new();
        let mut synced = Vec::new();
        for change in mem::take(&mut self.unsynced).into_iter().rev() {
            if change.paths().any(|path| path.parent() == Some(directory) || needed.contains(path)) {
                needed.extend(change.paths().cloned());
                synced.push(change);
            } else {
                self.unsynced.push(change);
            }
        }
        self.unsynced.reverse();
        synced.iter().rev().for_each(|change| change.apply(&mut self.durable));
        Ok(())
    }

    /// Keeps any subset of the unsynced changes, except one that builds on a change that is lost.
    pub fn cut_power(&mut self, timeline: &mut Timeline) {
        let mut lost = BTreeSet::new();
        for change in mem::take(&mut self.unsynced) {
            if timeline.rng.bool() || change.paths().any(|path| lost.contains(path)) {
                lost.extend(change.paths().cloned());
                timeline.stats.names_reverted += 1;
            } else {
                change.apply(&mut self.durable);
            }
        }
        self.current = self.durable.clone();
        // A file whose removal is lost brings back the directories that were removed after it.
        self.directories.extend(self.current.keys().flat_map(|file| file.ancestors().skip(1)).map(PathBuf::from));
    }

    pub fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.check_directory(directory)?;
        let children = self.current.keys().chain(&self.directories).filter(|path| path.parent() == Some(directory));
        let mut names: Vec<String> =
            children.filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect();
        names.sort();
        Ok(names)
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.current.keys().cloned().collect()
    }

    pub fn used(&self) -> u64 {
        self.current.values().map(|inode| inode.borrow().len).sum()
    }

    pub fn check_directory(&self, path: &Path) -> io::Result<()> {
        let exists = path.parent().is_none() || self.directories.contains(path);
        if exists { Ok(()) } else { Err(error(ErrorKind::NotFound, path)) }
    }

    fn check_file_name(&self, path: &Path) -> io::Result<()> {
        match path.parent() {
            Some(parent) if !self.directories.contains(path) => self.check_directory(parent),
            _ => Err(error(ErrorKind::IsADirectory, path)),
        }
    }
}

//! The file that holds disk space back.

use std::io::ErrorKind;
use std::path::PathBuf;

use corelog_runtime::{File, Io};

use super::grow;
use crate::disk::Disk;
use crate::format::whole_sectors;
use crate::{Result, StoreError};

const NAME: &str = "reserve";

/// The file's contents mean nothing, so any length that a crash leaves is valid.
pub(super) struct Reserve<I: Io> {
    path: PathBuf,
    file: Option<I::File>,
    pub held: u64,
}

impl<I: Io> Reserve<I> {
    pub fn new(disk: &Disk<I>) -> Self {
        Self { path: disk.dir.join(NAME), file: None, held: 0 }
    }

    /// Takes over the file of an earlier process, if there is one.
    pub async fn adopt(&mut self, disk: &Disk<I>) -> Result<()> {
        let file = match disk.io.open(&self.path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            opened => opened.map_err(StoreError::io("open", &self.path))?,
        };
        self.held = whole_sectors(file.size().await.map_err(StoreError::io("measure", &self.path))?);
        self.file = Some(file);
        Ok(())
    }

    /// Gives the file system all but `len` bytes.
    pub async fn shrink(&mut self, len: u64) -> Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| len < self.held) {
            file.truncate(len).await.map_err(StoreError::io("shorten", &self.path))?;
            self.held = len;
        }
        Ok(())
    }

    pub async fn grow(&mut self, disk: &Disk<I>, len: u64) -> Result<()> {
        if len <= self.held {
            return Ok(());
        }
        let file = match &self.file {
            Some(file) => file,
            None => {
                let file = disk.create(&self.path).await?;
                disk.sync().await?;
                self.file.insert(file)
            }
        };
        grow(file, &self.path, self.held, len).await?;
        self.held = len;
        Ok(())
    }
}

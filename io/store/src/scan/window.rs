//! Reading a file from front to back in large requests.

use std::io;

use corelog_runtime::{AlignedBuf, File, Io, SECTOR};

use crate::Result;
use crate::disk::Handle;
use crate::format::SECTOR_LEN;

pub(crate) struct Window<'a, I: Io> {
    file: &'a I::File,
    /// The length of the file, rounded down to whole sectors.
    pub size: u64,
    read_ahead: u64,
    start: u64,
    bytes: AlignedBuf,
    /// The last two sectors that the disk would not read. Such sectors read as zeros, which no checksum accepts.
    pub refusals: Vec<(u64, io::Error)>,
    /// All such sectors among `bytes`.
    pub refused: Vec<u64>,
}

impl<'a, I: Io> Window<'a, I> {
    /// Reads nothing beyond `limit`.
    pub async fn new(handle: &'a Handle<I>, limit: u64, read_ahead: u64) -> Result<Self> {
        let size = handle.size().await?.min(limit) / SECTOR_LEN * SECTOR_LEN;
        let (bytes, refusals, refused) = Default::default();
        Ok(Self { file: &handle.file, size, read_ahead, start: 0, bytes, refusals, refused })
    }

    /// The sectors from `position`, which is within the file. Fewer than `len` bytes at its end.
    pub async fn get(&mut self, position: u64, len: u64) -> &[u8] {
        let end = (position + len).min(self.size);
        if position < self.start || end > self.start + self.bytes.len() as u64 {
            self.load(position, len.max(self.read_ahead).min(self.size - position) as usize).await;
        }
        self.loaded(position, len)
    }

    /// What [`Window::get`] has just returned.
    pub fn loaded(&self, position: u64, len: u64) -> &[u8] {
        let end = (position + len).min(self.size);
        &self.bytes[(position - self.start) as usize..(end - self.start) as usize]
    }

    async fn load(&mut self, position: u64, len: usize) {
        self.start = position;
        self.refused.clear();
        self.bytes = match self.file.read_at(position, len).await {
            Ok(bytes) => bytes,
            Err(_) => self.salvage(position, len).await,
        };
        self.bytes.resize(len);
    }

    async fn salvage(&mut self, start: u64, len: usize) -> AlignedBuf {
        tracing::debug!(target: "branch", "disk refused a scan");
        let mut bytes = AlignedBuf::zeroed(len);
        for (position, room) in (start..).step_by(SECTOR).zip(bytes.chunks_mut(SECTOR)) {
            match self.file.read_at(position, SECTOR).await {
                Ok(sector) => room[..sector.len()].copy_from_slice(&sector),
                Err(error) => {
                    self.refused.push(position);
                    if self.refusals.last().is_none_or(|last| last.0 < position) {
                        self.refusals.push((position, error));
                        self.refusals.drain(..self.refusals.len().saturating_sub(2));
                    }
                }
            }
        }
        bytes
    }
}

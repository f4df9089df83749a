//! Finding every block of a log file that still has a header, also beyond a hole.

mod window;

use std::io;

use bytes::Bytes;
use corelog_runtime::{Io, SECTOR};

pub(crate) use self::window::Window;
use crate::format::block::{BlockHeader, Record};
use crate::format::file::FileHeader;
use crate::format::{SECTOR_LEN, extent};
use crate::index_entry::IndexEntry;
use crate::sector_fix::SectorFix;
use crate::spares::Spares;
use crate::{Entry, LogId, Structure};

/// A block as the scan found it, possibly damaged.
pub(crate) struct ScannedBlock {
    pub file: FileHeader,
    pub header: BlockHeader,
    /// `None` if both copies of the directory are bad.
    pub records: Option<Vec<ScannedRecord>>,
    /// Fixes for bad copies of the block's header or directory.
    pub fixes: Vec<SectorFix>,
}

pub(crate) struct ScannedRecord {
    pub log: LogId,
    pub record: Record,
    /// The entries, if the record is an intact extent.
    pub entries: Option<Vec<Entry>>,
}

impl ScannedRecord {
    pub fn is_damaged(&self) -> bool {
        self.record.row().is_some() && self.entries.is_none()
    }
}

pub(crate) struct Scan<'a, I: Io> {
    file: FileHeader,
    window: Window<'a, I>,
    /// The end of the last block found.
    position: u64,
    /// The end of the last sector seen that belongs to a block or, in a file that started blank, is not.
    pub used: u64,
}

impl<'a, I: Io> Scan<'a, I> {
    pub fn new(file: FileHeader, window: Window<'a, I>, position: u64) -> Self {
        Self { file, window, position, used: position }
    }

    pub async fn next(&mut self) -> Option<ScannedBlock> {
        let header = self.next_header().await?;
        self.position = header.location.position + header.len;
        self.used = self.position;
        let block = self.window.get(header.location.position, header.len).await;
        let scanned = |(log, record): (LogId, Record)| {
            let entries = record.row().and_then(|row| entries(&header, block, log, row));
            ScannedRecord { log, record, entries }
        };
        let records: Option<Vec<_>> = header.directory(block).map(|records| records.into_iter().map(scanned).collect());
        let fixes = header.fixed_sectors(block).into_iter().map(|(start, sector)| {
            let position = header.location.position + start as u64;
            let refused = self.window.refused.contains(&position);
            let doubtful = records.iter().flatten().filter(|scanned| refused || scanned.is_damaged());
            let extents = doubtful.filter_map(|scanned| Some((scanned.log, *scanned.record.row()?)));
            let inside = |row: &IndexEntry| row.position < position + SECTOR_LEN && row.position + row.len > position;
            let unread = extents.filter(|(_, row)| inside(row)).collect();
            SectorFix { file: self.file.name, position, structure: Structure::Directory, sector, unread }
        });
        Some(ScannedBlock { file: self.file, header, fixes: fixes.collect(), records })
    }

    /// The bytes of the block that was just found, and the sectors around it that the disk refused.
    pub async fn bytes(&mut self, block: &ScannedBlock) -> (&[u8], &[u64]) {
        self.window.get(block.header.location.position, block.header.len).await;
        (self.window.loaded(block.header.location.position, block.header.len), &self.window.refused)
    }

    async fn next_header(&mut self) -> Option<BlockHeader> {
        for position in (self.position..self.window.size).step_by(SECTOR) {
            let sector = self.window.get(position, SECTOR_LEN).await;
            let header = BlockHeader::find(sector, self.file.salt, position);
            if header.is_some_and(|header| header.location.position >= self.position) {
                return header;
            }
            if !self.file.recycled && *sector != [0; SECTOR] {
                self.used = position + SECTOR_LEN;
            }
        }
        None
    }

    /// Keeps the file from being recycled if the disk has refused a read.
    pub fn finish(self, spares: &Spares) {
        if !self.window.refusals.is_empty() {
            spares.rule_out(self.file.name.number);
        }
    }

    /// The last two sectors that the disk would not read.
    pub fn into_refusals(self) -> Vec<(u64, io::Error)> {
        self.window.refusals
    }
}

/// The extent is copied, so that the cache does not pin the window.
fn entries(header: &BlockHeader, block: &[u8], log: LogId, row: &IndexEntry) -> Option<Vec<Entry>> {
    let start = row.position.checked_sub(header.location.position)? as usize;
    let bytes = Bytes::copy_from_slice(block.get(start..start + row.len as usize)?);
    extent::decode(&bytes, header.location.salt, log, row)
}

//! Finding every block of a log file that still has a header, also beyond a hole.

use std::io;

use bytes::Bytes;
use corelog_runtime::Io;

use super::window::Window;
use crate::disk::Handle;
use crate::format::block::{BlockHeader, Record};
use crate::format::file::FileHeader;
use crate::format::row::Row;
use crate::format::{SECTOR_LEN, extent};
use crate::{Entry, LogId, StoreError};

/// What is left of a block.
pub(super) struct Found {
    pub file: FileHeader,
    pub header: BlockHeader,
    /// `None` if both copies of the directory are bad.
    pub lines: Option<Vec<Line>>,
}

pub(super) struct Line {
    pub log: LogId,
    pub record: Record,
    /// Of an extent that is intact.
    pub entries: Option<Vec<Entry>>,
}

pub(super) struct Scan<'a, I: Io> {
    file: FileHeader,
    window: Window<'a, I>,
    /// The end of the last block found.
    position: u64,
}

impl<'a, I: Io> Scan<'a, I> {
    pub async fn new(handle: &'a Handle<I>, position: u64) -> Result<Self, StoreError> {
        Ok(Self { file: handle.header, window: Window::new(handle).await?, position })
    }

    pub async fn next(&mut self) -> Option<Found> {
        let header = self.next_header().await?;
        self.position = header.place.position + header.len;
        let block = self.window.get(header.place.position, header.len).await;
        let line = |(log, record)| {
            let entries = if let Record::Extent(row) = &record { entries(&header, block, log, row) } else { None };
            Line { log, record, entries }
        };
        let lines = header.directory(block).map(|records| records.into_iter().map(line).collect());
        Some(Found { file: self.file, header, lines })
    }

    async fn next_header(&mut self) -> Option<BlockHeader> {
        for position in (self.position..self.window.size).step_by(SECTOR_LEN as usize) {
            let header = BlockHeader::find(self.window.get(position, SECTOR_LEN).await, self.file.salt, position);
            if header.is_some_and(|header| header.place.position >= self.position) {
                return header;
            }
        }
        None
    }

    /// The last sector that the disk would not read.
    pub fn into_refusal(self) -> Option<(u64, io::Error)> {
        self.window.refusal
    }
}

/// The extent is copied, so that the cache does not pin the window.
fn entries(header: &BlockHeader, block: &[u8], log: LogId, row: &Row) -> Option<Vec<Entry>> {
    let start = row.position.checked_sub(header.place.position)? as usize;
    let bytes = Bytes::copy_from_slice(block.get(start..start + row.len as usize)?);
    extent::decode(&bytes, header.place.salt, log, row)
}

//! The body of index and checkpoint files: checksummed pages, each stored in two sectors.

use corelog_runtime::{AlignedBuf, SECTOR};

use super::file::BODY;
use super::index_entry::INDEX_ENTRY_LEN;
use super::{Reader, SECTOR_LEN, put_count, put_log, sign, verify};
use crate::LogId;
use crate::index_entry::{IndexEntry, Summary};

/// The bytes of a page before its checksum.
const PAGE_LEN: usize = SECTOR - 4;
const NODE_HEADER_LEN: usize = 20;
/// The most index entries in a node, which never crosses a page.
pub(crate) const NODE_ROWS: usize = (PAGE_LEN - NODE_HEADER_LEN) / INDEX_ENTRY_LEN;

/// What a node of so many index entries takes on the disk.
pub(crate) fn node_cost(rows: u8) -> u64 {
    2 * (NODE_HEADER_LEN + usize::from(rows) * INDEX_ENTRY_LEN) as u64
}

/// The contents of the page whose first copy is at `position`, if this copy of it is intact.
pub(crate) fn contents(sector: &[u8], salt: u64, position: u64) -> Option<&[u8]> {
    verify(&[salt, position], sector)
}

/// The index entries of the node that `parent` points to, given the contents of its page.
pub(crate) fn decode_node(page: &[u8], log: LogId, parent: &IndexEntry) -> Option<Vec<IndexEntry>> {
    let mut reader = Reader(page.get((parent.position % SECTOR_LEN) as usize..)?);
    let (owner, rows) = (reader.log()?, reader.list(IndexEntry::decode)?);
    let sound = owner == log
        && rows.iter().all(|row| row.level < parent.level)
        && IndexEntry::cover(&rows, parent.first_index, parent.last_index);
    sound.then_some(rows)
}

/// Lays bytes or nodes out in pages.
pub(crate) struct Pages {
    file: u32,
    salt: u64,
    /// Where `closed` goes in the file.
    position: u64,
    closed: AlignedBuf,
    open: Vec<u8>,
}

impl Pages {
    pub fn new(file: u32, salt: u64) -> Self {
        Self { file, salt, position: BODY, closed: AlignedBuf::new(), open: Vec::with_capacity(SECTOR) }
    }

    /// Appends to a stream that runs across pages.
    pub fn put(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (fitting, rest) = bytes.split_at(bytes.len().min(PAGE_LEN - self.open.len()));
            self.open.extend_from_slice(fitting);
            if self.open.len() == PAGE_LEN {
                self.close_page();
            }
            bytes = rest;
        }
    }

    /// Appends a node of index entries of one level, and returns the index entry that stands for them.
    pub fn put_node(&mut self, log: LogId, rows: &[IndexEntry]) -> IndexEntry {
        assert!((1..=NODE_ROWS).contains(&rows.len()), "a node fits in a page");
        if self.open.len() + NODE_HEADER_LEN + rows.len() * INDEX_ENTRY_LEN > PAGE_LEN {
            self.close_page();
        }
        let (first, last, files) = (rows[0], rows[rows.len() - 1], rows.iter().map(IndexEntry::files));
        let parent = IndexEntry {
            first_index: first.first_index,
            last_index: last.last_index,
            summary: rows.iter().map(|row| row.summary).fold(Summary::default(), Summary::merge),
            position: self.position + (self.closed.len() + self.open.len()) as u64,
            len: rows.iter().map(|row| row.len).fold(0, u64::saturating_add),
            file: self.file,
            term: last.term,
            checksum: 0,
            rows: rows.len() as u8,
            level: first.level + 1,
            truncated: rows.iter().any(|row| row.truncated),
            below: files.fold((u32::MAX, 0), |all, one| (all.0.min(one.0), all.1.max(one.1))),
        };
        put_log(&mut self.open, log);
        put_count(&mut self.open, rows.len());
        rows.iter().for_each(|row| row.encode(&mut self.open));
        parent
    }

    /// Pads the open page, if it holds anything, and makes it ready to write.
    pub fn close_page(&mut self) {
        if self.open.is_empty() {
            return;
        }
        self.open.resize(SECTOR, 0);
        sign(&[self.salt, self.position + self.closed.len() as u64], &mut self.open);
        self.closed.extend_from_slice(&self.open);
        self.closed.extend_from_slice(&self.open);
        self.open.clear();
    }

    /// The bytes that are ready to write.
    pub fn ready(&self) -> usize {
        self.closed.len()
    }

    /// Hands over the closed pages and their position.
    pub fn take(&mut self) -> (u64, AlignedBuf) {
        let position = self.position;
        self.position += self.closed.len() as u64;
        (position, std::mem::take(&mut self.closed))
    }
}

//! The bytes of a simulated file.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::{AlignedBuf, SECTOR};

const PAGE: u64 = SECTOR as u64;
static ZEROS: [u8; SECTOR] = [0; SECTOR];

/// A file, which lives as long as a name, a handle or an operation refers to it.
pub(super) type Inode = Rc<RefCell<Contents>>;

/// A sparse file: pages of zeros take no memory.
#[derive(Clone, Default)]
pub(super) struct Contents {
    pub len: u64,
    pages: BTreeMap<u64, Box<[u8]>>,
    /// The pages that the drive refuses to read.
    unreadable: BTreeSet<u64>,
}

impl Contents {
    pub fn make_unreadable(&mut self, position: u64) {
        assert!(position < self.len, "the sector to damage lies within the file");
        self.unreadable.insert(position / PAGE);
    }

    pub fn is_unreadable(&self, position: u64, len: usize) -> bool {
        self.unreadable.range(position / PAGE..(position + len as u64).div_ceil(PAGE)).next().is_some()
    }

    pub fn read(&self, position: u64, len: usize) -> AlignedBuf {
        let len = self.len.saturating_sub(position).min(len as u64) as usize;
        let mut buffer = AlignedBuf::with_capacity(len);
        while buffer.len() < len {
            let at = position + buffer.len() as u64;
            let page = self.pages.get(&(at / PAGE)).map_or(&ZEROS[..], |page| page);
            let rest = &page[(at % PAGE) as usize..];
            buffer.extend_from_slice(&rest[..rest.len().min(len - buffer.len())]);
        }
        buffer
    }

    pub fn write(&mut self, mut position: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (number, start) = (position / PAGE, (position % PAGE) as usize);
            let (piece, rest) = bytes.split_at(bytes.len().min(SECTOR - start));
            if *piece != ZEROS[..piece.len()] || self.pages.contains_key(&number) {
                let page = self.pages.entry(number).or_insert_with(|| ZEROS[..].into());
                page[start..start + piece.len()].copy_from_slice(piece);
            }
            if piece.len() == SECTOR {
                self.unreadable.remove(&number);
            }
            (position, bytes) = (position + piece.len() as u64, rest);
            self.len = self.len.max(position);
        }
    }

    pub fn set_len(&mut self, len: u64) {
        self.len = len;
        self.unreadable.split_off(&len.div_ceil(PAGE));
        self.pages.split_off(&len.div_ceil(PAGE));
        if let Some(page) = self.pages.get_mut(&(len / PAGE)) {
            page[(len % PAGE) as usize..].fill(0);
        }
    }
}

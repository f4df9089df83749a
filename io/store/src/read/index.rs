//! Reading nodes of index files through a bounded cache of pages.

use std::io;
use std::rc::Rc;

use corelog_runtime::{File, Io, SECTOR};
use rustc_hash::FxHashMap;

use crate::LogId;
use crate::format::{SECTOR_LEN, page};
use crate::index_entry::IndexEntry;
use crate::read::Reads;

/// A file's number and a position in it.
type PageId = (u32, u64);

/// Verified pages in two generations. When the young one is full the old one is dropped, so pages in use survive.
#[derive(Default)]
pub(super) struct PageCache {
    young: FxHashMap<PageId, Rc<[u8]>>,
    old: FxHashMap<PageId, Rc<[u8]>>,
    generation_pages: usize,
}

impl PageCache {
    pub fn new(bytes: usize) -> Self {
        Self { generation_pages: bytes / SECTOR / 2, ..Self::default() }
    }

    fn get(&mut self, id: PageId) -> Option<Rc<[u8]>> {
        if let Some(page) = self.young.get(&id) {
            return Some(page.clone());
        }
        let page = self.old.remove(&id)?;
        self.insert(id, page.clone());
        Some(page)
    }

    pub fn remove(&mut self, id: PageId) {
        self.young.remove(&id);
        self.old.remove(&id);
    }

    fn insert(&mut self, id: PageId, page: Rc<[u8]>) {
        if self.young.len() >= self.generation_pages {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(id, page);
    }
}

/// The children of `parent`, or `None` if both copies are damaged. Fails if their file cannot be opened.
pub(crate) async fn children<I: Io>(
    reads: &Reads<I>,
    log: LogId,
    parent: &IndexEntry,
) -> io::Result<Option<Vec<IndexEntry>>> {
    let id = (parent.file, parent.position / SECTOR_LEN * SECTOR_LEN);
    let cached = reads.state.borrow_mut().pages.get(id);
    let page = if cached.is_some() { cached } else { load(reads, id).await? };
    Ok(page.and_then(|page| page::decode_node(&page, log, parent)))
}

async fn load<I: Io>(reads: &Reads<I>, id: PageId) -> io::Result<Option<Rc<[u8]>>> {
    let (number, position) = id;
    let salt = reads.ctx.disk.live(number).ok_or(io::ErrorKind::NotFound)?.salt;
    let file = reads.ctx.disk.readable(number).await?;
    for copy in [position, position + SECTOR_LEN] {
        reads.ctx.stats.borrow_mut().count_read(SECTOR);
        let sector = file.read_at(copy, SECTOR).await.unwrap_or_default();
        if let Some(contents) = page::contents(&sector, salt, position) {
            if copy != position {
                tracing::debug!(target: "branch", "second copy of an index page used");
            }
            let page: Rc<[u8]> = contents.into();
            reads.state.borrow_mut().pages.insert(id, page.clone());
            return Ok(Some(page));
        }
        tracing::warn!(dir = %reads.ctx.disk.dir.display(), file = number, position = copy, "an index page is damaged");
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_stays_within_the_bound_and_spares_a_page_in_use() {
        let mut cache = PageCache::new(8 * SECTOR);
        cache.insert((1, 0), Rc::new([7]));
        for position in 0..100 {
            cache.insert((2, position), Rc::new([0]));
            assert!(cache.get((1, 0)).is_some());
            assert!(cache.young.len() + cache.old.len() <= 8);
        }
    }
}

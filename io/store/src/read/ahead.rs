//! Read-ahead for sequential readers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use corelog_runtime::{Doorbell, Io};

use super::query::{Batch, Query};
use super::{Request, cold};
use crate::format::extent;
use crate::read::Reads;
use crate::{Entry, LogId, ReadError, ReadFrom};

/// The sequential readers that are tracked. With more reads than this under way, read-ahead is skipped.
const READERS: usize = 4;
/// Read-ahead may use `read_bytes / SHARE` of memory.
pub(super) const SHARE: usize = 4;

/// The tracked readers, most recent last.
#[derive(Default)]
pub(super) struct Readers(VecDeque<Reader>);

/// Where a reader has stopped.
struct Reader {
    log: LogId,
    /// The log's epoch and the generation of repairs.
    version: (u64, u64),
    index: u64,
    offset: u64,
    ahead: Option<Rc<Ahead>>,
}

/// The entries from a reader's index on, once the bell has rung.
#[derive(Default)]
struct Ahead {
    entries: RefCell<Vec<Entry>>,
    bell: Doorbell,
}

impl Reader {
    fn continues_with(&self, query: &Query) -> bool {
        let resumes =
            query.from == ReadFrom::Index(self.index) || self.offset > 0 && query.from == ReadFrom::Offset(self.offset);
        query.log == self.log && resumes && !query.locating
    }
}

/// Answers a request from what was read ahead, or else from the disk.
pub(super) async fn read<I: Io>(reads: &Rc<Reads<I>>, request: &Request) -> Result<Vec<Entry>, ReadError> {
    let query = &request.query;
    let reader = {
        let readers = &mut reads.state.borrow_mut().readers.0;
        readers.iter().position(|reader| reader.continues_with(query)).and_then(|place| readers.remove(place))
    };
    let mut batch = Batch::new(query);
    if let Some(Reader { ahead: Some(ahead), version, index, .. }) = &reader {
        ahead.bell.wait().await;
        let logs = reads.ctx.logs.borrow();
        let is_kept = logs.get(query.log).is_some_and(|log| log.meta.first_index() <= *index);
        if is_kept && *version == (request.epoch, logs.damage.generation) {
            batch.fill(ahead.entries.take().iter());
        }
    }
    let entries = if batch.is_started() { batch.entries } else { cold::read(reads, query, request.epoch).await? };
    if let Some(last) = entries.last().filter(|_| !query.locating) {
        follow(reads, request, last, reader.is_some());
    }
    Ok(entries)
}

fn follow<I: Io>(reads: &Rc<Reads<I>>, request: &Request, last: &Entry, is_in_order: bool) {
    let (Request { query, epoch, .. }, logs) = (*request, reads.ctx.logs.borrow());
    let mut state = reads.state.borrow_mut();
    let index = last.index + 1;
    let is_cold = logs.get(query.log).is_some_and(|log| index < log.cache_start()) && index <= query.through_index;
    let ahead = (is_in_order && is_cold && state.tasks <= READERS).then(Rc::<Ahead>::default);
    if let Some(ahead) = ahead.clone() {
        let max_bytes = query.max_bytes.min(reads.ctx.config.read_bytes / SHARE / READERS);
        let (reads, query) = (reads.clone(), Query { from: ReadFrom::Index(index), max_bytes, ..query });
        reads.clone().ctx.disk.io.spawn(async move {
            ahead.entries.replace(cold::read(&reads, &query, epoch).await.unwrap_or_default());
            ahead.bell.ring();
        });
    }
    if state.readers.0.len() == READERS {
        state.readers.0.pop_front();
    }
    let (version, offset) = ((epoch, logs.damage.generation), extent::summary(last).end_offset);
    state.readers.0.push_back(Reader { log: query.log, version, index, offset, ahead });
}

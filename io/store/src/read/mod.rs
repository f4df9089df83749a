//! Reads: answered from a log's tail at once, or queued for a bounded number of tasks that go to the disk.

mod ahead;
mod budget;
mod cold;
mod elevator;
mod fetch;
mod index;
mod plan;
mod query;
mod sizes;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use self::ahead::Readers;
use self::budget::Budget;
pub(crate) use self::cold::probe;
use self::elevator::Elevator;
pub(crate) use self::fetch::extent_bytes;
use self::index::PageCache;
pub(crate) use self::index::children;
pub(crate) use self::query::Query;
use self::query::Source;
pub(crate) use self::sizes::remeasure;
use crate::shared::Shared;
use crate::{Config, Entry, Event, Read, ReadError, ReadFrom, ReadId};

pub(crate) struct Reads {
    issued: u64,
    queued: VecDeque<Request>,
    tasks: usize,
    /// When a read last ended, or began with none under way.
    moved_at: Duration,
    finished: VecDeque<(Request, Result<Vec<Entry>, ReadError>)>,
    budget: Budget,
    pages: PageCache,
    elevator: Elevator,
    readers: Readers,
    /// Whether the task that corrects record bytes is running.
    measuring: bool,
}

#[derive(Clone, Copy)]
struct Request {
    id: ReadId,
    query: Query,
    /// Of the log when the read was asked for.
    epoch: u64,
}

impl Reads {
    pub fn new(config: &Config) -> Self {
        Self {
            issued: 0,
            queued: VecDeque::new(),
            tasks: 0,
            moved_at: Duration::ZERO,
            finished: VecDeque::new(),
            budget: Budget::new(config.read_bytes - config.read_bytes / ahead::SHARE),
            pages: PageCache::new(config.index_cache_bytes / 2),
            elevator: Elevator::default(),
            readers: Readers::default(),
            measuring: false,
        }
    }

    pub fn waiting_since(&self) -> Option<Duration> {
        (self.tasks > 0).then_some(self.moved_at)
    }

    /// Drops the page at `position` of an index file from the cache.
    pub fn forget_page(&mut self, file: u32, position: u64) {
        self.pages.remove((file, position));
    }
}

pub(crate) fn start<I: Io>(shared: &Rc<Shared<I>>, query: Query) -> Read {
    let logs = shared.logs.borrow();
    let Some(log) = logs.get(query.log) else { return Read::Ready(Err(ReadError::NoLog(query.log))) };
    if !matches!(query.from, ReadFrom::Newest(_))
        && let Source::Memory(result) = query.locate(log, 0)
    {
        shared.stats.borrow_mut().cache_hits += 1;
        return Read::Ready(result);
    }
    shared.stats.borrow_mut().cache_misses += 1;
    let mut reads = shared.reads.borrow_mut();
    reads.issued += 1;
    let id = ReadId(reads.issued);
    reads.queued.push_back(Request { id, query, epoch: log.epoch });
    if reads.tasks == 0 {
        reads.moved_at = shared.disk.io.now();
    }
    if reads.tasks < shared.config.reads_in_flight.max(1) {
        reads.tasks += 1;
        shared.disk.io.spawn(serve(shared.clone()));
    }
    Read::Pending(id)
}

/// The next finished read. The epoch is checked here, because the log may change up to the moment the host asks.
pub(crate) fn poll<I: Io>(shared: &Shared<I>) -> Option<Event> {
    let (request, result) = shared.reads.borrow_mut().finished.pop_front()?;
    let unchanged = shared.logs.borrow().epoch(request.query.log) == Some(request.epoch);
    Some(Event::Read { id: request.id, result: if unchanged { result } else { Err(ReadError::Changed) } })
}

async fn serve<I: Io>(shared: Rc<Shared<I>>) {
    let next = || shared.reads.borrow_mut().queued.pop_front();
    while let Some(request) = next() {
        let result = ahead::read(&shared, &request).await;
        let mut reads = shared.reads.borrow_mut();
        reads.finished.push_back((request, result));
        reads.moved_at = shared.disk.io.now();
        shared.bell.ring();
    }
    shared.reads.borrow_mut().tasks -= 1;
}

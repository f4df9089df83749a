//! Reads: answered from a log's cache at once, or queued for a bounded number of tasks that go to the disk.

mod ahead;
mod budget;
mod cold;
mod fetch;
mod index;
mod plan;
mod query;
mod scheduler;
mod sizes;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use self::ahead::Readers;
use self::budget::Budget;
pub(crate) use self::cold::probe;
pub(crate) use self::fetch::extent_bytes;
use self::index::PageCache;
pub(crate) use self::index::children;
pub(crate) use self::query::Query;
use self::query::Source;
use self::scheduler::ReadScheduler;
pub(crate) use self::sizes::remeasure;
use crate::context::Context;
use crate::writer::Writer;
use crate::{Entry, Event, Read, ReadError, ReadFrom, ReadId};

pub(crate) struct Reads<I: Io> {
    pub ctx: Rc<Context<I>>,
    /// Tells which blocks are durable, and whether reads must give way to writes.
    writer: Rc<RefCell<Writer<I>>>,
    state: RefCell<ReadState>,
}

#[derive(Default)]
struct ReadState {
    issued: u64,
    queued: VecDeque<Request>,
    tasks: usize,
    /// When a read last ended, or began with none under way.
    moved_at: Duration,
    finished: VecDeque<(Request, Result<Vec<Entry>, ReadError>)>,
    budget: Budget,
    pages: PageCache,
    scheduler: ReadScheduler,
    readers: Readers,
    /// Whether the task that corrects record bytes is running.
    measuring: bool,
}

#[derive(Clone, Copy)]
struct Request {
    id: ReadId,
    query: Query,
    /// The log's epoch when the read was requested.
    epoch: u64,
}

impl<I: Io> Reads<I> {
    pub fn new(ctx: Rc<Context<I>>, writer: Rc<RefCell<Writer<I>>>) -> Self {
        let budget = Budget::new(ctx.config.read_bytes - ctx.config.read_bytes / ahead::SHARE);
        let pages = PageCache::new(ctx.config.index_cache_bytes / 2);
        Self { ctx, writer, state: RefCell::new(ReadState { budget, pages, ..ReadState::default() }) }
    }

    /// The sequence of the last durable block.
    fn durable(&self) -> u64 {
        self.writer.borrow().durable.sequence
    }

    pub fn waiting_since(&self) -> Option<Duration> {
        let state = self.state.borrow();
        (state.tasks > 0).then_some(state.moved_at)
    }

    /// Drops the page at `position` of an index file from the cache.
    pub fn forget_page(&self, file: u32, position: u64) {
        self.state.borrow_mut().pages.remove((file, position));
    }

    pub fn start(self: &Rc<Self>, query: Query) -> Read {
        let logs = self.ctx.logs.borrow();
        let Some(log) = logs.get(query.log) else { return Read::Ready(Err(ReadError::NoLog(query.log))) };
        if !matches!(query.from, ReadFrom::Newest(_))
            && let Source::Memory(result) = query.locate(log, 0)
        {
            self.ctx.stats.borrow_mut().cache_hits += 1;
            return Read::Ready(result);
        }
        self.ctx.stats.borrow_mut().cache_misses += 1;
        let mut state = self.state.borrow_mut();
        state.issued += 1;
        let id = ReadId(state.issued);
        state.queued.push_back(Request { id, query, epoch: log.epoch });
        if state.tasks == 0 {
            state.moved_at = self.ctx.disk.io.now();
        }
        if state.tasks < self.ctx.config.reads_in_flight.max(1) {
            state.tasks += 1;
            self.ctx.disk.io.spawn(self.clone().serve());
        }
        Read::Pending(id)
    }

    /// The next finished read. The epoch is checked here, because the log may change up to the moment the host asks.
    pub fn poll(&self) -> Option<Event> {
        let (request, result) = self.state.borrow_mut().finished.pop_front()?;
        let unchanged = self.ctx.logs.borrow().epoch(request.query.log) == Some(request.epoch);
        Some(Event::Read { id: request.id, result: if unchanged { result } else { Err(ReadError::Changed) } })
    }

    async fn serve(self: Rc<Self>) {
        let next = || self.state.borrow_mut().queued.pop_front();
        while let Some(request) = next() {
            let result = ahead::read(&self, &request).await;
            let mut state = self.state.borrow_mut();
            state.finished.push_back((request, result));
            state.moved_at = self.ctx.disk.io.now();
            self.ctx.bell.ring();
        }
        self.state.borrow_mut().tasks -= 1;
    }
}

//! Asking the shards for their readings, once for all the scrapes that wait.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::ShardId;
use corelog_runtime::{Doorbell, Io};
use crossbeam_queue::ArrayQueue;

use super::catalogue::{self, Figures};
use super::ranking::{Topics, rank_groups};
use super::{Reading, Usage};
use crate::node::Commons;

/// The least pause between two scrapes, and between two censuses of a shard. It bounds what eager askers can cost.
pub(crate) const PACE: Duration = Duration::from_millis(100);
/// How long a scrape waits for the shards. For one that takes longer, its last reading stands.
const PATIENCE: Duration = Duration::from_secs(2);

/// Where shards leave their figures for a scrape.
pub(crate) struct Board {
    pub probe: OnceLock<fn() -> Usage>,
    /// The elections that all shards have won.
    pub elections: AtomicU64,
    /// The ticket of the latest scrape. Shards only read it.
    asked: AtomicU64,
    readings: Box<[ArrayQueue<Arc<Reading>>]>,
    arrived: Doorbell,
    /// Only tasks of shard 0 use it, so the lock is never contended.
    desk: Mutex<Desk>,
}

struct Desk {
    waiting: Vec<(Doorbell, Arc<OnceLock<Bytes>>)>,
    /// `None` while a task runs it.
    scraper: Option<Scraper>,
}

/// What lasts from one scrape to the next.
struct Scraper {
    readings: Vec<Option<Arc<Reading>>>,
    topics: Topics,
    /// A question about the disk's free space. No other is asked while it hangs.
    free_space: Option<Arc<OnceLock<Option<u64>>>>,
}

impl Board {
    pub fn new(shards: u16) -> Self {
        let scraper = Scraper { readings: vec![None; shards.into()], topics: Topics::default(), free_space: None };
        Self {
            probe: OnceLock::new(),
            elections: AtomicU64::new(0),
            asked: AtomicU64::new(0),
            readings: (0..shards).map(|_| ArrayQueue::new(1)).collect(),
            arrived: Doorbell::new(),
            desk: Mutex::new(Desk { waiting: Vec::new(), scraper: Some(scraper) }),
        }
    }

    /// The ticket of the latest scrape, or 0.
    pub fn asked(&self) -> u64 {
        self.asked.load(Ordering::Acquire)
    }

    pub fn hand_in(&self, shard: ShardId, reading: Arc<Reading>) {
        self.readings[usize::from(shard.0)].force_push(reading);
        self.arrived.ring();
    }

    pub fn usage(&self) -> Option<Usage> {
        self.probe.get().map(|probe| probe())
    }

    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().expect("nothing panics at the desk")
    }
}

/// The page, from readings that began after this call.
pub(crate) async fn scrape<I: Io>(io: &I, commons: &Arc<Commons<I>>) -> Bytes {
    let (done, page) = (Doorbell::new(), Arc::new(OnceLock::new()));
    commons.board.desk().waiting.push((done.clone(), page.clone()));
    let idle = commons.board.desk().scraper.take();
    if let Some(scraper) = idle {
        io.spawn(scraper.run(io.clone(), commons.clone()));
    }
    done.wait().await;
    page.get().cloned().expect("the page is set before the bell rings")
}

impl Scraper {
    async fn run<I: Io>(mut self, io: I, commons: Arc<Commons<I>>) {
        loop {
            let waiting = mem::take(&mut commons.board.desk().waiting);
            if waiting.is_empty() {
                commons.board.desk().scraper = Some(self);
                return;
            }
            let text = self.page(&io, &commons).await;
            for (done, page) in waiting {
                page.get_or_init(|| text.clone());
                done.ring();
            }
            io.sleep_until(io.now() + PACE).await;
        }
    }

    async fn page<I: Io>(&mut self, io: &I, commons: &Arc<Commons<I>>) -> Bytes {
        let (board, deadline) = (&commons.board, io.now() + PATIENCE);
        let ticket = board.asked.fetch_add(1, Ordering::AcqRel) + 1;
        commons.mailboxes.iter().for_each(|mailbox| mailbox.bell.ring());
        let free_space = self.ask_free_space(io, commons);
        while !(self.collect(ticket, commons) && free_space.get().is_some()) && io.now() < deadline {
            board.arrived.wait_until(io, deadline).await;
        }

        let readings: Vec<&Reading> = self.readings.iter().flatten().map(Arc::as_ref).collect();
        let view = readings.iter().map(|reading| &reading.view).max_by_key(|view| view.revision());
        let (topics, groups) = match view.filter(|_| readings.iter().all(|reading| reading.may_name)) {
            Some(view) => (self.topics.rank(io, &readings, view).await, rank_groups(io, &readings, view).await),
            None => Default::default(),
        };
        let figures = Figures {
            config: &commons.config,
            ready: commons.ready.load(Ordering::Acquire),
            logins: commons.sentry.totals(),
            wall: commons.sentry.cluster_time(io),
            usage: board.usage(),
            free_space: free_space.get().copied().flatten(),
            ticket,
            readings: &self.readings,
            view,
            topics,
            groups,
        };
        catalogue::fill(&figures).encode(io).await
    }

    /// Takes the readings that have come. True if no more are to be expected.
    fn collect<I: Io>(&mut self, ticket: u64, commons: &Commons<I>) -> bool {
        let mut complete = true;
        for ((kept, queue), beats) in self.readings.iter_mut().zip(&commons.board.readings).zip(&commons.beats) {
            *kept = queue.pop().or(kept.take());
            let is_recovering = beats.load(Ordering::Relaxed) == 0;
            complete &= is_recovering || kept.as_ref().is_some_and(|reading| reading.ticket == ticket);
        }
        complete
    }

    fn ask_free_space<I: Io>(&mut self, io: &I, commons: &Arc<Commons<I>>) -> Arc<OnceLock<Option<u64>>> {
        if let Some(open) = self.free_space.as_ref().filter(|answer| answer.get().is_none()) {
            return open.clone();
        }
        let (disk, commons, answer) = (io.clone(), commons.clone(), self.free_space.insert(Arc::default()).clone());
        let awaited = answer.clone();
        io.spawn(async move {
            let free = disk.free_space(&commons.config.data_dir).await.ok();
            answer.get_or_init(|| free);
            commons.board.arrived.ring();
        });
        awaited
    }
}

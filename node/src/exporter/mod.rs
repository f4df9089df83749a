//! The page that Prometheus reads. A scrape asks every shard for a sample, once for all the scrapes that wait.

mod catalogue;
mod page;
mod ranking;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use corelog_runtime::{Doorbell, Io};
use corelog_shard::metrics::{SAMPLE_INTERVAL, ShardSample};

use self::catalogue::Scrape;
use self::ranking::{Topics, rank_groups};
use crate::inner::NodeInner;

/// How long a scrape waits for the shards. A shard that takes longer is shown with its last sample.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves the scrapes of one node, on shard 0.
pub(crate) struct Exporter {
    waiting: RefCell<Vec<(Doorbell, Rc<OnceCell<Bytes>>)>>,
    /// `None` while a task runs it.
    scraper: RefCell<Option<Scraper>>,
}

/// What lasts from one scrape to the next.
struct Scraper {
    samples: Vec<Option<Arc<ShardSample>>>,
    topics: Topics,
    /// The last query of the disk's free space. No other starts while it hangs.
    free_space: Option<Arc<OnceLock<Option<u64>>>>,
}

impl Exporter {
    pub fn new(shards: u16) -> Rc<Self> {
        let scraper = Scraper { samples: vec![None; shards.into()], topics: Topics::default(), free_space: None };
        Rc::new(Self { waiting: RefCell::default(), scraper: RefCell::new(Some(scraper)) })
    }

    /// The page, from samples that began after this call.
    pub async fn scrape<I: Io>(self: &Rc<Self>, io: &I, shared: &Arc<NodeInner<I>>) -> Bytes {
        let (done, page) = (Doorbell::new(), Rc::new(OnceCell::new()));
        self.waiting.borrow_mut().push((done.clone(), page.clone()));
        if let Some(scraper) = self.scraper.take() {
            io.spawn(scraper.run(self.clone(), io.clone(), shared.clone()));
        }
        done.wait().await;
        page.get().cloned().expect("the page is set before the bell rings")
    }
}

impl Scraper {
    async fn run<I: Io>(mut self, exporter: Rc<Exporter>, io: I, shared: Arc<NodeInner<I>>) {
        loop {
            let waiting = exporter.waiting.take();
            if waiting.is_empty() {
                exporter.scraper.replace(Some(self));
                return;
            }
            let text = self.page(&io, &shared).await;
            for (done, page) in waiting {
                page.get_or_init(|| text.clone());
                done.ring();
            }
            io.sleep_until(io.now() + SAMPLE_INTERVAL).await;
        }
    }

    async fn page<I: Io>(&mut self, io: &I, shared: &Arc<NodeInner<I>>) -> Bytes {
        let (board, deadline) = (&shared.board, io.now() + SAMPLE_TIMEOUT);
        let ticket = board.ask();
        shared.ring_shards();
        let free_space = self.ask_free_space(io, shared);
        while !(self.collect(ticket, shared) && free_space.get().is_some()) && io.now() < deadline {
            board.arrived.wait_until(io, deadline).await;
        }

        let samples: Vec<&ShardSample> = self.samples.iter().flatten().map(Arc::as_ref).collect();
        let view = samples.iter().map(|sample| &sample.view).max_by_key(|view| view.revision());
        let (topics, groups) = match view.filter(|_| samples.iter().all(|sample| sample.may_name)) {
            Some(view) => (self.topics.rank(io, &samples, view).await, rank_groups(io, &samples, view).await),
            None => Default::default(),
        };
        let scrape = Scrape {
            config: &shared.config,
            ready: shared.ready.load(Ordering::Acquire),
            slow: shared.slow_cause(),
            logins: shared.handles.limiter.totals(),
            wall: shared.cluster_time(io),
            usage: board.usage(),
            free_space: free_space.get().copied().flatten(),
            ticket,
            samples: &self.samples,
            view,
            topics,
            groups,
        };
        catalogue::fill(&scrape).encode(io).await
    }

    /// Takes the samples that have come. True if no more are to be expected.
    fn collect<I: Io>(&mut self, ticket: u64, shared: &NodeInner<I>) -> bool {
        let mut complete = true;
        for ((kept, new), beats) in self.samples.iter_mut().zip(shared.board.take_samples()).zip(&shared.beats) {
            *kept = new.or(kept.take());
            let is_recovering = beats.load(Ordering::Relaxed) == 0;
            complete &= is_recovering || kept.as_ref().is_some_and(|sample| sample.ticket == ticket);
        }
        complete
    }

    fn ask_free_space<I: Io>(&mut self, io: &I, shared: &Arc<NodeInner<I>>) -> Arc<OnceLock<Option<u64>>> {
        if let Some(open) = self.free_space.as_ref().filter(|answer| answer.get().is_none()) {
            return open.clone();
        }
        let (disk, shared, answer) = (io.clone(), shared.clone(), self.free_space.insert(Arc::default()).clone());
        let awaited = answer.clone();
        io.spawn(async move {
            let free = disk.free_space(&shared.config.data_dir).await.ok();
            answer.get_or_init(|| free);
            shared.board.arrived.ring();
        });
        awaited
    }
}

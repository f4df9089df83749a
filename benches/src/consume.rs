//! The consume workload, and the reading that the other workloads share with it.

use std::borrow::BorrowMut;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use corelog_client::Position;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use crate::check::{Checker, Rules, Sent};
use crate::group::Group;
use crate::load::LONGEST_RUN;
use crate::pacer::Pacer;
use crate::payload::Stamp;
use crate::produce::Producers;
use crate::progress::showing;
use crate::source::{Source, Span};
use crate::stats::Stats;
use crate::target::{Connection, Topic, next_result};
use crate::{Error, LoadOptions, Report, Result, Target};

/// The most records that are taken from the client at once. More would not stay in the processor's cache.
pub(crate) const RECEIVE: usize = 512;

type Opening = BoxFuture<'static, Result<Source>>;

/// Measures one pass over a topic, from its start. An empty topic is first given `bytes`.
///
/// The latency is the wait for each batch's worth of records.
pub async fn consume(
    target: &Target,
    load: &LoadOptions,
    bytes: ByteSize,
    interrupt: impl Future<Output = ()>,
) -> Result<Report> {
    let work = async |connection: &Connection, topic: &Topic| {
        let start = connection.offsets(topic, Position::Earliest).await?;
        let empty = start == connection.offsets(topic, Position::Latest).await?;
        let sent = if empty { fill(target, load, topic, bytes.0).await? } else { Vec::new() };
        Ok(Consumers::connect(target, load, topic).await?.measure(&sent).await)
    };
    target.with_topic(load.plan()?, interrupt, work).await
}

/// Produces `bytes` in the shape of `load`, as fast as possible.
pub(crate) async fn fill(target: &Target, load: &LoadOptions, topic: &Topic, bytes: u64) -> Result<Vec<Sent>> {
    let load = LoadOptions { rate: None, batch: Some(load.batch_records()), duration: LONGEST_RUN, ..load.clone() };
    let mut producers = Producers::connect(target, &load, topic).await?;
    producers.limit_to(bytes);
    producers.stop_at_error = true;
    let mut produced = producers.run(Instant::now()).await;
    let sent = std::mem::take(&mut produced.sent);
    match produced.report().first_error {
        Some(error) => Err(Error::Stalled(format!("cannot fill {}: {error}", topic.name))),
        None => Ok(sent),
    }
}

/// Connected consumers, which divide a topic's partitions between them.
pub(crate) struct Consumers<'a> {
    target: &'a Target,
    load: &'a LoadOptions,
    topic: &'a Topic,
    links: Vec<Connection>,
}

/// What a consumer keeps of the records that it gets.
pub(crate) struct Received {
    pub stats: Stats,
    pub checker: Checker,
    /// For each partition, the offset after the last record that came.
    pub next: Vec<u64>,
}

impl Received {
    /// Waits for at most `most` records, and counts and checks them. Tells `whole` of each batch that they complete.
    /// Returns how many came and when, unless the end has come. Safe to cancel.
    pub async fn receive(
        &mut self,
        source: &mut Source,
        most: usize,
        mut whole: impl FnMut(Stamp, Instant, &mut Stats),
    ) -> Result<Option<(usize, Instant)>> {
        let (mut records, mut bytes, mut came) = (0, 0, None);
        let received = source.receive(most, |record, now| {
            (records, bytes, came) = (records + 1, bytes + record.value.map_or(0, <[u8]>::len), Some(now));
            self.next[record.partition as usize] = record.offset + 1;
            if let Some(stamp) = self.checker.take(record, &mut self.stats) {
                whole(stamp, now, &mut self.stats);
            }
        });
        let received = received.await;
        came.inspect(|now| self.stats.count(*now, records as u64, bytes as u64));
        received.map(|()| came.map(|now| (records, now)))
    }

    pub fn break_off(&mut self, error: &Error) {
        self.stats.refuse(1, error);
        self.checker.broken_off = true;
    }

    pub fn add(&mut self, other: Self) {
        self.stats.add(other.stats);
        self.checker.merge(other.checker);
    }
}

impl<'a> Consumers<'a> {
    pub async fn connect(target: &'a Target, load: &'a LoadOptions, topic: &'a Topic) -> Result<Self> {
        load.corpus().prepare();
        let mut links = Vec::new();
        for _ in 0..load.consumers.min(topic.partitions) {
            links.push(target.connection().await?);
        }
        Ok(Self { target, load, topic, links })
    }

    /// For each consumer, its partitions and the opening of its reader. The members of a `group` have joined by then.
    pub async fn readers(
        &self,
        group: Option<&Group>,
        from: Position,
        until_end: bool,
    ) -> Result<Vec<(Vec<u32>, Opening)>> {
        if let Some(group) = group {
            let span = Span { partitions: 0..self.topic.partitions, from, until_end };
            let members = group.join(&self.links, self.topic, span, self.target.timeout).await?;
            return Ok(members.into_iter().map(|(share, member)| (share, ready(Ok(member)).boxed())).collect());
        }
        let bound =
            |index: u32| (u64::from(index) * u64::from(self.topic.partitions)).div_ceil(self.links.len() as u64) as u32;
        let open = |(connection, index): (&Connection, u32)| {
            let span = Span { partitions: bound(index)..bound(index + 1), from, until_end };
            (span.partitions.clone().collect(), Source::open(connection.clone(), self.topic.clone(), span).boxed())
        };
        Ok(self.links.iter().zip(0..).map(open).collect())
    }

    /// The group that the load asks for.
    pub fn group(&self) -> Option<Group> {
        self.load.group.then(Group::temporary)
    }

    /// Adds the intake of each task to `total`, and then ends the group. Also tells when the last task ended.
    pub async fn collect(
        &self,
        group: Option<Group>,
        mut total: Received,
        mut tasks: JoinSet<(Received, Option<Source>)>,
    ) -> (Received, Instant) {
        let mut members = Vec::new();
        while let Some((received, source)) = next_result(&mut tasks).await {
            total.add(received);
            members.extend(source.filter(|_| group.is_some()));
        }
        let ended = Instant::now();
        if let Some(group) = group {
            group.disband(&self.links[0], members).await;
        }
        (total, ended)
    }

    pub fn received(&self, stats: Stats) -> Received {
        let exclusive = self.load.topic.is_none();
        let interleaved = self.target.uses_librdkafka() || !exclusive;
        let rules = Rules { compare_bytes: !self.load.no_verify, exclusive, interleaved };
        Received { stats, checker: Checker::new(rules), next: vec![0; self.topic.partitions as usize] }
    }

    /// One pass from the start, for `--duration` at most. If it gets to the end, all of `sent` must have come.
    pub async fn measure(&self, sent: &[Sent]) -> Report {
        // One pass may be over in less than the usual warm-up, so there is none unless it is asked for.
        let times = (self.load.warm_up.unwrap_or_default(), self.load.duration);
        let (Received { mut stats, checker, .. }, ended) =
            self.read("consuming", self.group(), Position::Earliest, self.load.interval(), times).await;
        if ended < stats.window.end && self.load.rate.is_none() {
            checker.reconcile(sent, &mut stats);
        }
        Report {
            command: format!("{} {}", self.target.command("consume"), self.load.flags(self.topic)),
            ..stats.report(ended)
        }
    }

    /// Reads to the end, however long that takes.
    pub async fn read_to_end(&self, doing: &str, from: Position) -> (Stats, Checker) {
        let (received, _) = self.read(doing, None, from, None, (Duration::ZERO, LONGEST_RUN)).await;
        (received.stats, received.checker)
    }

    /// Native readers open after the clock has started, for they fetch ahead at once. librdkafka's and the members of a
    /// group open before, which takes long, and fetch nothing until they are asked.
    async fn read(
        &self,
        doing: &str,
        group: Option<Group>,
        from: Position,
        interval: Option<Duration>,
        (warm_up, duration): (Duration, Duration),
    ) -> (Received, Instant) {
        let mut readers: Vec<_> = match self.readers(group.as_ref(), from, true).await {
            Ok(readers) => readers.into_iter().map(|(_, opening)| opening).collect(),
            Err(error) => vec![ready(Err(error)).boxed()],
        };
        if self.target.uses_librdkafka() {
            readers = join_all(readers).await.into_iter().map(|opened| ready(opened).boxed()).collect();
        }
        let stats = Stats::new(Instant::now(), warm_up, duration);
        let (end, batch, gauge) = (stats.window.end, self.load.batch_records() as usize, stats.gauge.clone());
        let paces = Pacer::share(self.links.len() as u32, interval, stats.start, end);
        let mut tasks = JoinSet::new();
        for (reader, pacer) in readers.into_iter().zip(paces) {
            let mut received = self.received(stats.fork());
            tasks.spawn(async move {
                let mut source = None;
                let reading = async { read(source.insert(reader.await?), pacer, batch, &mut received).await };
                if let Ok(Err(error)) = timeout_at(end.into(), reading).await {
                    received.break_off(&error);
                }
                (received, source)
            });
        }
        showing(doing, &gauge, self.target.log_progress, self.collect(group, self.received(stats), tasks)).await
    }
}

pub(crate) async fn read(
    mut source: impl BorrowMut<Source>,
    mut pacer: Pacer,
    batch: usize,
    received: &mut Received,
) -> Result {
    while let Some(due) = pacer.next().await {
        let (mut missing, mut now) = (batch, due);
        while missing > 0 {
            let Some((records, came)) =
                received.receive(source.borrow_mut(), missing.min(RECEIVE), |_, _, _| ()).await?
            else {
                return Ok(());
            };
            (missing, now) = (missing - records, came);
        }
        received.stats.time(due, now);
    }
    Ok(())
}

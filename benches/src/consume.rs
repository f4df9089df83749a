//! The consume workload, and the reading that the other workloads share with it.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use corelog_client::{Client, Message, Position, Reader, ReaderOptions, TopicInfo};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use crate::check::{Arrival, Checker, Rules, Sent};
use crate::load::LONGEST_RUN;
use crate::pace::Pace;
use crate::payload::{self, Stamp};
use crate::produce::Producers;
use crate::progress::showing;
use crate::tally::Tally;
use crate::target::next_result;
use crate::{Error, LoadOptions, Report, Target};

/// The most records that are taken from the client at once. More would not stay in the processor's cache.
pub(crate) const RECEIVE: usize = 512;

/// Measures one pass over a topic, from its start. An empty topic is first given `bytes`.
///
/// The latency is the wait for each batch's worth of records.
pub async fn consume(
    target: &Target,
    load: &LoadOptions,
    bytes: ByteSize,
    interrupt: impl Future<Output = ()>,
) -> Result<Report, Error> {
    let work = async |client: &Client, topic: &TopicInfo| {
        let start = client.find_offsets(&topic.name, Position::Earliest).await?;
        let empty = start == client.find_offsets(&topic.name, Position::Latest).await?;
        let sent = if empty { fill(target, load, topic, bytes.0).await? } else { Vec::new() };
        Ok(Consumers::connect(target, load, topic).await?.measure(&sent).await)
    };
    target.with_topic(load.plan()?, interrupt, work).await
}

/// Produces `bytes` in the shape of `load`, as fast as possible.
pub(crate) async fn fill(
    target: &Target,
    load: &LoadOptions,
    topic: &TopicInfo,
    bytes: u64,
) -> Result<Vec<Sent>, Error> {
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
    topic: &'a TopicInfo,
    clients: Vec<Client>,
}

/// What a consumer keeps of the records that it gets.
pub(crate) struct Intake {
    pub tally: Tally,
    pub checker: Checker,
}

impl Intake {
    /// Counts and checks records that came at `now`. Tells `whole` of each batch that they complete.
    pub fn take(&mut self, messages: &[Message], now: Instant, mut whole: impl FnMut(Stamp, &mut Tally)) {
        let mut bytes = 0;
        for message in messages {
            let (key, value) = (message.key.as_deref(), message.value.as_deref());
            let (partition, offset, stamp) = (message.partition, message.offset, Stamp::of(message));
            bytes += value.map_or(0, <[u8]>::len);
            if let Some(stamp) = self.checker.take(Arrival { partition, offset, stamp, key, value }, &mut self.tally) {
                whole(stamp, &mut self.tally);
            }
        }
        self.tally.count(now, messages.len() as u64, bytes as u64);
    }

    pub fn break_off(&mut self, error: &corelog_client::Error) {
        self.tally.refuse(1, error);
        self.checker.broken_off = true;
    }

    pub fn add(&mut self, other: Self) {
        self.tally.add(other.tally);
        self.checker.merge(other.checker);
    }
}

impl<'a> Consumers<'a> {
    pub async fn connect(target: &'a Target, load: &'a LoadOptions, topic: &'a TopicInfo) -> Result<Self, Error> {
        payload::prepare();
        let mut clients = Vec::new();
        for _ in 0..load.consumers.min(topic.partitions) {
            clients.push(target.connect().await?);
        }
        Ok(Self { target, load, topic, clients })
    }

    /// For each consumer, the opening of its reader.
    pub fn readers(
        &self,
        options: ReaderOptions,
    ) -> impl Iterator<Item = impl Future<Output = corelog_client::Result<Reader>> + use<>> {
        self.clients.iter().zip(0..).map(move |(client, index)| {
            let bound = |index: u32| {
                (u64::from(index) * u64::from(self.topic.partitions)).div_ceil(self.clients.len() as u64) as u32
            };
            let options = options.clone().partitions(bound(index)..bound(index + 1));
            let (client, topic) = (client.clone(), self.topic.name.clone());
            async move { client.reader(&topic, options).await }
        })
    }

    pub fn intake(&self, tally: Tally) -> Intake {
        let rules = Rules { compare_bytes: !self.load.no_verify, exclusive: self.load.topic.is_none() };
        Intake { tally, checker: Checker::new(rules) }
    }

    /// One pass from the start, for `--duration` at most. If it gets to the end, all of `sent` must have come.
    pub async fn measure(&self, sent: &[Sent]) -> Report {
        // One pass may be over in less than the usual warm-up, so there is none unless it is asked for.
        let tally = Tally::new(Instant::now(), self.load.warm_up.unwrap_or_default(), self.load.duration);
        let Intake { mut tally, checker } =
            self.read("consuming", Position::Earliest, self.load.interval(), tally).await;
        let ended = Instant::now();
        if ended < tally.window.end && self.load.rate.is_none() {
            checker.reconcile(sent, &mut tally);
        }
        Report { command: format!("corelog bench consume {}", self.load.flags(self.topic)), ..tally.report(ended) }
    }

    /// Reads to the end, however long that takes.
    pub async fn read_to_end(&self, doing: &str, from: Position) -> (Tally, Checker) {
        let intake = self.read(doing, from, None, Tally::new(Instant::now(), Duration::ZERO, LONGEST_RUN)).await;
        (intake.tally, intake.checker)
    }

    /// The readers open after the clock has started, for they fetch ahead at once.
    async fn read(&self, doing: &str, from: Position, interval: Option<Duration>, tally: Tally) -> Intake {
        let (end, batch, gauge) = (tally.window.end, self.load.batch_records() as usize, tally.gauge.clone());
        let paces = Pace::share(self.clients.len() as u32, interval, tally.start, end);
        let mut tasks = JoinSet::new();
        for (reader, pace) in self.readers(ReaderOptions::default().from(from).until_end(true)).zip(paces) {
            let mut intake = self.intake(tally.fork());
            tasks.spawn(async move {
                let reading = async { read(reader.await?, pace, batch, &mut intake).await };
                if let Ok(Err(error)) = timeout_at(end.into(), reading).await {
                    intake.break_off(&error);
                }
                intake
            });
        }
        showing(doing, &gauge, self.target.log_progress, collect(self.intake(tally), tasks)).await
    }
}

/// Adds the intake of each task to `total`.
pub(crate) async fn collect(mut total: Intake, mut tasks: JoinSet<Intake>) -> Intake {
    while let Some(intake) = next_result(&mut tasks).await {
        total.add(intake);
    }
    total
}

pub(crate) async fn read(
    mut reader: Reader,
    mut pace: Pace,
    batch: usize,
    intake: &mut Intake,
) -> corelog_client::Result<()> {
    while let Some(due) = pace.next().await {
        let (mut missing, mut now) = (batch, due);
        while missing > 0 {
            let messages = reader.recv_many(missing.min(RECEIVE)).await?;
            if messages.is_empty() {
                return Ok(());
            }
            (missing, now) = (missing - messages.len(), Instant::now());
            intake.take(&messages, now, |_, _| ());
        }
        intake.tally.time(due, now);
    }
    Ok(())
}

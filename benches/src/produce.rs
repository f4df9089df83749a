//! The produce workload.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

use corelog_client::Position;
use corelog_protocol::limits::PRODUCER_WINDOW;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::task::JoinSet;

use crate::check::{Sent, UNVERIFIED};
use crate::consume::Consumers;
use crate::pacer::Pacer;
use crate::payload::{self, Batch, Destination, Stamp};
use crate::progress::{note, showing};
use crate::sink::Sink;
use crate::stats::Stats;
use crate::target::{Connection, Topic, next_result};
use crate::{LoadOptions, Report, Result, Target};

/// Measures how fast batches are acknowledged, and then reads them back.
pub async fn produce(target: &Target, load: &LoadOptions, interrupt: impl Future<Output = ()>) -> Result<Report> {
    let work = async |_: &Connection, topic: &Topic| {
        Ok(Producers::connect(target, load, topic).await?.run(Instant::now()).await.verify().await)
    };
    target.with_topic(load.plan()?, interrupt, work).await
}

/// Connected producers that have not started yet.
pub(crate) struct Producers<'a> {
    target: &'a Target,
    load: &'a LoadOptions,
    topic: &'a Topic,
    producers: Vec<Sink>,
    /// Tells their batches from those of other runs.
    pub run: u32,
    /// The partitions that get batches, in turn.
    pub destinations: Arc<[Destination]>,
    /// The most batches that each producer sends.
    pub quota: u64,
    /// Ends the run before its time.
    pub stop: Arc<AtomicBool>,
    /// Whether the first error does so too.
    pub stop_at_error: bool,
}

/// A run of producers that has ended.
pub(crate) struct Produced<'a> {
    target: &'a Target,
    load: &'a LoadOptions,
    topic: &'a Topic,
    began: SystemTime,
    ended: Instant,
    pub stats: Stats,
    pub sent: Vec<Sent>,
}

impl<'a> Producers<'a> {
    pub async fn connect(target: &'a Target, load: &'a LoadOptions, topic: &'a Topic) -> Result<Self> {
        load.corpus().prepare();
        let destinations = payload::destinations(topic.partitions, load.keys);
        let most = destinations.len() * PRODUCER_WINDOW;
        if load.in_flight as usize > most {
            note(format_args!(
                "warning: a partition takes {PRODUCER_WINDOW} unanswered batches from a producer, so of --in-flight \
                 only {most} are on the wire and the rest wait in the client"
            ));
        }
        let mut producers = Vec::new();
        for _ in 0..load.producers {
            producers.push(Sink::open(target.connection().await?, topic, load).await?);
        }
        let (run, stop) = (fastrand::u32(..), Arc::default());
        Ok(Self { target, load, topic, producers, run, destinations, quota: u64::MAX, stop, stop_at_error: false })
    }

    /// Lets them send `bytes` of payload between them, rounded up to whole batches.
    pub fn limit_to(&mut self, bytes: u64) {
        let round = self.load.batch_records() * self.load.record_size.0.max(1) * u64::from(self.load.producers);
        self.quota = bytes.div_ceil(round);
    }

    pub async fn run(self, start: Instant) -> Produced<'a> {
        let Self { target, load, topic, producers, run, destinations, quota, stop, stop_at_error } = self;
        let (began, mut total) = (SystemTime::now(), Stats::new(start, load.warm_up(), load.duration));
        let paces = Pacer::share(load.producers, load.interval(), start, total.window.end);
        let mut tasks = JoinSet::new();
        for ((producer, pacer), index) in producers.into_iter().zip(paces).zip(0..) {
            let (source, records_each) = (u64::from(run) << 32 | index, load.batch_records());
            let sent = |to: &Destination| Sent { source, partition: to.partition, records_each, ..Sent::default() };
            let worker = Worker {
                producer,
                load: load.clone(),
                sent: destinations.iter().map(sent).collect(),
                turn: index as usize * destinations.len() / load.producers as usize,
                destinations: destinations.clone(),
                stats: total.fork(),
                stop: stop.clone(),
                stop_at_error,
            };
            tasks.spawn(worker.run(pacer, quota));
        }
        let (gauge, mut sent) = (total.gauge.clone(), Vec::new());
        let collect = async {
            while let Some((stats, own)) = next_result(&mut tasks).await {
                total.add(stats);
                sent.extend(own);
            }
        };
        showing("producing", &gauge, target.log_progress, collect).await;
        Produced { target, load, topic, began, ended: Instant::now(), stats: total, sent }
    }
}

impl Produced<'_> {
    /// Reads everything back, unless the load says not to, and reports.
    pub async fn verify(mut self) -> Report {
        if !self.load.no_verify
            && let Err(error) = self.read_back().await
        {
            // The figures are worth having, also of a cluster that has gone.
            self.stats.fail(UNVERIFIED, self.stats.records, format_args!("cannot read the records back: {error}"));
        }
        self.report()
    }

    pub fn report(self) -> Report {
        let command = format!("{} {}", self.target.command("produce"), self.load.flags(self.topic));
        Report { command, ..self.stats.report(self.ended) }
    }

    async fn read_back(&mut self) -> Result {
        let consumers = Consumers::connect(self.target, self.load, self.topic).await?;
        let (mut stats, checker) = consumers.read_to_end("verifying", Position::Time(self.began)).await;
        if self.load.topic.is_none() || !self.may_have_expired().await? {
            checker.reconcile(&self.sent, &mut stats);
        }
        self.stats.add_findings(stats);
        Ok(())
    }

    /// Whether retention or a purge has reached the first record that this run could have written.
    async fn may_have_expired(&self) -> Result<bool> {
        let connection = self.target.connection().await?;
        let ours = connection.offsets(self.topic, Position::Time(self.began)).await?;
        let starts = connection.offsets(self.topic, Position::Earliest).await?;
        let ends = connection.offsets(self.topic, Position::Latest).await?;
        let left: u64 = ends.iter().zip(&ours).map(|(end, ours)| end.saturating_sub(*ours)).sum();
        let expired = left < self.stats.records && starts.iter().zip(&ours).any(|(start, ours)| *start >= 1.max(*ours));
        if expired {
            note("warning: the topic's retention has deleted records, so lost ones would not be noticed");
        }
        Ok(expired)
    }
}

struct Worker {
    producer: Sink,
    load: LoadOptions,
    destinations: Arc<[Destination]>,
    /// For each destination.
    sent: Vec<Sent>,
    turn: usize,
    stats: Stats,
    stop: Arc<AtomicBool>,
    stop_at_error: bool,
}

impl Worker {
    async fn run(mut self, mut pacer: Pacer, quota: u64) -> (Stats, Vec<Sent>) {
        let mut unanswered = FuturesUnordered::new();
        let (mut batches, mut sending) = (0, true);
        loop {
            tokio::select! {
                biased;
                Some((due, turn, sequence, answer)) = unanswered.next() => self.settle(due, turn, sequence, answer),
                due = pacer.next(), if sending && unanswered.len() < self.load.in_flight as usize => {
                    let Some(due) = due.filter(|_| batches < quota && !self.stop.load(Ordering::Relaxed)) else {
                        self.stats.unsent = pacer.missed(Instant::now()) * self.load.batch_records();
                        sending = false;
                        continue;
                    };
                    let (turn, sequence) = (self.turn, self.sent[self.turn].batches);
                    self.sent[turn].batches += 1;
                    self.turn = (turn + 1) % self.sent.len();
                    batches += 1;
                    let stamp = self.stamp(turn, sequence, due);
                    match self.producer.send(Batch::new(stamp, &self.destinations[turn])).await {
                        Ok(receipt) => unanswered.push(receipt.acknowledged().map(move |it| (due, turn, sequence, it))),
                        // What is refused before it is sent would be refused again, in a busy loop.
                        Err(error) => {
                            self.settle(due, turn, sequence, Err(error));
                            sending = false;
                        }
                    }
                }
                else => return (self.stats, self.sent),
            }
        }
    }

    fn stamp(&self, turn: usize, sequence: u64, due: Instant) -> Stamp {
        let Sent { source, records_each, .. } = self.sent[turn];
        let (due_ns, record_size) = ((due - self.stats.start).as_nanos() as u64, self.load.record_size.0 as u32);
        Stamp {
            source,
            sequence,
            due_ns,
            keys: 0,
            records: records_each as u32,
            record_size,
            corpus: self.load.corpus(),
        }
    }

    fn settle(&mut self, due: Instant, turn: usize, sequence: u64, answer: Result) {
        let records = self.sent[turn].records_each;
        match answer {
            Ok(()) => {
                let now = Instant::now();
                self.stats.count(now, records, records * self.load.record_size.0);
                self.stats.time(due, now);
            }
            Err(error) => {
                self.sent[turn].failed.insert(sequence, error.outcome_unknown());
                self.stats.refuse(records, &error);
                self.stop.fetch_or(self.stop_at_error, Ordering::Relaxed);
            }
        }
    }
}

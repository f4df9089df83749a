//! The produce workload.

use std::time::{Duration, Instant};

use bytes::Bytes;
use corelog_client::{Producer, ProducerOptions, Record, TopicInfo};
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::task::JoinSet;

use crate::pace::Pace;
use crate::tally::Tally;
use crate::target::next_result;
use crate::{Error, LoadOptions, Report, Target};

/// The header that tells when a batch was due, in nanoseconds from the start of the run.
pub(crate) const DUE_HEADER: &str = "due";

/// Measures how fast batches are acknowledged.
pub async fn produce(
    target: &Target,
    load: &LoadOptions,
    interrupt: impl Future<Output = ()>,
) -> Result<Report, Error> {
    let work = async |_: &_, topic: &TopicInfo| {
        let producers = Producers::connect(target, load, topic).await?;
        Ok(producers.run(Instant::now()).await.report(Instant::now()))
    };
    target.with_topic(load.plan()?, interrupt, work).await
}

/// Connected producers that have not started yet.
pub(crate) struct Producers<'a> {
    load: &'a LoadOptions,
    producers: Vec<Producer>,
    /// Whether each batch carries [`DUE_HEADER`].
    pub stamped: bool,
    /// The most batches that each producer sends.
    pub quota: u64,
}

impl<'a> Producers<'a> {
    pub async fn connect(target: &Target, load: &'a LoadOptions, topic: &TopicInfo) -> Result<Self, Error> {
        let mut producers = Vec::new();
        for _ in 0..load.producers {
            producers.push(target.connect().await?.producer(&topic.name, ProducerOptions::default()).await?);
        }
        Ok(Self { load, producers, stamped: false, quota: u64::MAX })
    }

    pub async fn run(self, start: Instant) -> Tally {
        let Self { load, producers, stamped, quota } = self;
        let window = start + load.warm_up()..start + load.duration;
        let paces = Pace::share(load.producers, load.interval(), start, window.end);
        let mut tasks = JoinSet::new();
        for ((producer, pace), index) in producers.into_iter().zip(paces).zip(0..) {
            let first_partition = index * u64::from(producer.partitions()) / u64::from(load.producers);
            let batches = Batches::new(load, stamped.then_some(start));
            let worker = Worker { producer, batches, first_partition, in_flight: load.in_flight as usize, quota };
            tasks.spawn(worker.run(pace, Tally::new(window.clone())));
        }
        let mut total = Tally::new(window);
        while let Some(tally) = next_result(&mut tasks).await {
            total.add(tally);
        }
        total
    }
}

struct Worker {
    producer: Producer,
    batches: Batches,
    first_partition: u64,
    in_flight: usize,
    quota: u64,
}

impl Worker {
    async fn run(self, mut pace: Pace, mut tally: Tally) -> Tally {
        let (records, bytes) = (self.batches.records as u64, (self.batches.records * self.batches.size) as u64);
        let mut unanswered = FuturesUnordered::new();
        let (mut sent, mut sending) = (0, true);
        loop {
            tokio::select! {
                biased;
                Some((due, answer)) = unanswered.next() => match answer {
                    Ok(_) => {
                        let now = Instant::now();
                        tally.count(now, records, bytes);
                        tally.time(due, now);
                    }
                    Err(error) => tally.fail(records, error),
                },
                due = pace.next(), if sending && unanswered.len() < self.in_flight => {
                    let Some(due) = due.filter(|_| sent < self.quota) else {
                        sending = false;
                        continue;
                    };
                    let partition = (self.first_partition + sent) % u64::from(self.producer.partitions());
                    sent += 1;
                    match self.producer.send_batch(Some(partition as u32), self.batches.next(due)).await {
                        Ok(delivery) => unanswered.push(delivery.map(move |answer| (due, answer))),
                        // What is refused before it is sent would be refused again, in a busy loop.
                        Err(error) => {
                            tally.fail(records, error);
                            sending = false;
                        }
                    }
                }
                else => return tally,
            }
        }
    }
}

/// Cuts batches from random bytes that are made once, so that a record costs no allocation.
struct Batches {
    noise: Bytes,
    records: usize,
    size: usize,
    stamp_from: Option<Instant>,
}

impl Batches {
    /// Each batch starts somewhere in this many bytes, so that the disk does not see the same blocks again and again.
    const SHIFT: usize = 64 << 10;

    fn new(load: &LoadOptions, stamp_from: Option<Instant>) -> Self {
        let (records, size) = (load.batch_records() as usize, load.record_size.0 as usize);
        let mut noise = vec![0; records * size + Self::SHIFT];
        fastrand::fill(&mut noise);
        Self { noise: noise.into(), records, size, stamp_from }
    }

    fn next(&self, due: Instant) -> impl Iterator<Item = Record> + Send {
        let shift = fastrand::usize(..Self::SHIFT);
        (0..self.records).map(move |index| {
            let at = shift + index * self.size;
            let record = Record::new(self.noise.slice(at..at + self.size));
            match self.stamp_from {
                Some(start) if index == 0 => record.header(DUE_HEADER, stamp(due - start)),
                _ => record,
            }
        })
    }
}

fn stamp(since_start: Duration) -> Bytes {
    Bytes::copy_from_slice(&(since_start.as_nanos() as u64).to_le_bytes())
}

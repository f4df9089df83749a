//! The end-to-end workload: from a batch's intended send time until a consumer has all of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use corelog_client::{Client, Position, Reader, ReaderOptions, TopicInfo};
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::consume::{Consumers, Intake, RECEIVE, collect};
use crate::payload::Stamp;
use crate::produce::Producers;
use crate::tally::Tally;
use crate::{Error, LoadOptions, Report, Target};

/// The end offset of each partition, once the producers have stopped.
type Ends = Option<Arc<Vec<u64>>>;

/// Produces and consumes at once, and reports what the consumers received.
pub async fn end_to_end(
    target: &Target,
    load: &LoadOptions,
    interrupt: impl Future<Output = ()>,
) -> Result<Report, Error> {
    target.with_topic(load.plan()?, interrupt, async |client, topic| measure(target, client, load, topic).await).await
}

async fn measure(target: &Target, client: &Client, load: &LoadOptions, topic: &TopicInfo) -> Result<Report, Error> {
    let consumers = Consumers::connect(target, load, topic).await?;
    let readers = try_join_all(consumers.readers(ReaderOptions::default().from(Position::Latest))).await?;
    let starts = client.find_offsets(&topic.name, Position::Latest).await?;
    let producers = Producers::connect(target, load, topic).await?;

    let total = Tally::new(Instant::now(), load.warm_up(), load.duration);
    let (ends, mut tasks) = (watch::Sender::new(None), JoinSet::new());
    for reader in readers {
        let next = reader.assignment().iter().map(|it| (it.partition, starts[it.partition as usize])).collect();
        let follower = Follower { reader, run: producers.run, next, intake: consumers.intake(total.fork()) };
        tasks.spawn(follower.run(ends.subscribe(), target.timeout));
    }
    let produced = producers.run(total.start).await;
    // Without the ends, the consumers read until nothing more comes.
    let found = client.find_offsets(&topic.name, Position::Latest).await;
    ends.send_replace(Some(Arc::new(found.unwrap_or_else(|_| vec![u64::MAX; starts.len()]))));

    let Intake { mut tally, checker } = collect(consumers.intake(total), tasks).await;
    checker.reconcile(&produced.sent, &mut tally);
    tally.add_findings(produced.tally);
    Ok(Report { command: format!("corelog bench e2e {}", load.flags(topic)), ..tally.report(Instant::now()) })
}

struct Follower {
    reader: Reader,
    run: u32,
    /// The next offset of each of its partitions.
    next: BTreeMap<u32, u64>,
    intake: Intake,
}

impl Follower {
    /// Reads until the ends are known and reached, or nothing has come for `patience` since they are known.
    async fn run(mut self, mut told: watch::Receiver<Ends>, patience: Duration) -> Intake {
        let mut ends: Ends = None;
        while !ends.as_ref().is_some_and(|ends| self.next.iter().all(|(at, next)| *next >= ends[*at as usize])) {
            let silence = async { tokio::time::sleep(patience).await };
            let messages = tokio::select! {
                biased;
                messages = self.reader.recv_many(RECEIVE) => messages,
                _ = told.changed(), if ends.is_none() => {
                    ends = told.borrow().clone();
                    continue;
                }
                () = silence, if ends.is_some() => {
                    self.intake.checker.broken_off = true;
                    break;
                }
            };
            let messages = match messages {
                Ok(messages) => messages,
                Err(error) => {
                    self.intake.break_off(&error);
                    break;
                }
            };
            let now = Instant::now();
            let time = |stamp: Stamp, tally: &mut Tally| {
                if stamp.run() == self.run {
                    tally.time(tally.start + Duration::from_nanos(stamp.due_ns), now);
                }
            };
            self.intake.take(&messages, now, time);
            let lasts = messages.chunk_by(|a, b| a.partition == b.partition).filter_map(<[_]>::last);
            self.next.extend(lasts.map(|last| (last.partition, last.offset + 1)));
        }
        self.intake
    }
}

//! The end-to-end workload: from a batch's intended send time until a consumer has all of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use corelog_client::Position;
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::consume::{Consumers, RECEIVE, Received};
use crate::payload::Stamp;
use crate::produce::Producers;
use crate::source::Source;
use crate::stats::Stats;
use crate::target::{Connection, Topic};
use crate::{LoadOptions, Report, Result, Target};

/// The end offset of each partition, once the producers have stopped.
type EndOffsets = Option<Arc<Vec<u64>>>;

/// Produces and consumes at once, and reports what the consumers received.
pub async fn end_to_end(target: &Target, load: &LoadOptions, interrupt: impl Future<Output = ()>) -> Result<Report> {
    target
        .with_topic(load.plan()?, interrupt, async |connection, topic| measure(target, connection, load, topic).await)
        .await
}

async fn measure(target: &Target, connection: &Connection, load: &LoadOptions, topic: &Topic) -> Result<Report> {
    let consumers = Consumers::connect(target, load, topic).await?;
    let group = consumers.group();
    let (shares, readers): (Vec<_>, Vec<_>) =
        consumers.readers(group.as_ref(), Position::Latest, false).await?.into_iter().unzip();
    let readers = try_join_all(readers).await?;
    let starts = connection.offsets(topic, Position::Latest).await?;
    let producers = Producers::connect(target, load, topic).await?;

    let total = Stats::new(Instant::now(), load.warm_up(), load.duration);
    let (ends, mut tasks) = (watch::Sender::new(None), JoinSet::new());
    for (reader, partitions) in readers.into_iter().zip(shares) {
        let received = Received { next: starts.clone(), ..consumers.received(total.fork()) };
        let tail_reader = TailReader { reader, run: producers.run, partitions, received };
        tasks.spawn(tail_reader.run(ends.subscribe(), target.timeout));
    }
    let produced = producers.run(total.start).await;
    // Without the ends, the consumers read until nothing more comes.
    let found = connection.offsets(topic, Position::Latest).await;
    ends.send_replace(Some(Arc::new(found.unwrap_or_else(|_| vec![u64::MAX; starts.len()]))));

    let (Received { mut stats, checker, .. }, ended) = consumers.collect(group, consumers.received(total), tasks).await;
    checker.reconcile(&produced.sent, &mut stats);
    stats.add_findings(produced.stats);
    Ok(Report { command: format!("{} {}", target.command("e2e"), load.flags(topic)), ..stats.report(ended) })
}

struct TailReader {
    reader: Source,
    run: u32,
    partitions: Vec<u32>,
    received: Received,
}

impl TailReader {
    /// Reads until the ends are known and reached, or nothing has come for `patience` since they are known.
    async fn run(mut self, mut told: watch::Receiver<EndOffsets>, patience: Duration) -> (Received, Option<Source>) {
        let mut ends: EndOffsets = None;
        while !ends.as_ref().is_some_and(|ends| self.has_reached(ends)) {
            let silence = async { tokio::time::sleep(patience).await };
            let time = |stamp: Stamp, now, stats: &mut Stats| {
                if stamp.run() == self.run {
                    stats.time(stats.start + Duration::from_nanos(stamp.due_ns), now);
                }
            };
            let received = tokio::select! {
                biased;
                received = self.received.receive(&mut self.reader, RECEIVE, time) => received,
                _ = told.changed(), if ends.is_none() => {
                    ends = told.borrow().clone();
                    continue;
                }
                () = silence, if ends.is_some() => {
                    self.received.checker.broken_off = true;
                    break;
                }
            };
            if let Err(error) = received {
                self.received.break_off(&error);
                break;
            }
        }
        (self.received, Some(self.reader))
    }

    fn has_reached(&self, ends: &[u64]) -> bool {
        self.partitions.iter().all(|&partition| self.received.next[partition as usize] >= ends[partition as usize])
    }
}

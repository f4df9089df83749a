//! A consumer of given partitions, or a member of a group.

use std::ops::Range;
use std::time::{Duration, Instant};

use corelog_client::Position;
use futures_util::{FutureExt, StreamExt};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance, StreamConsumer};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::topics::find;
use super::{Brokers, Handle, blocking};
use crate::Error;
use crate::check::Arrival;
use crate::payload::Stamp;
use crate::source::Span;
use crate::target::Topic;

/// Fetching ahead stops at this. More would not stay in the processor's cache.
const QUEUED_KIB: u32 = 8 << 10;
const FETCH_BYTES: u32 = 4 << 20;
/// As the native consumer has it.
const COMMIT_INTERVAL_MS: u32 = 1000;
/// A seek waits only for another thread.
const SEEK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Reader {
    client: Handle<StreamConsumer<PauseAssigned>>,
    start: Option<Start>,
    first_partition: u32,
    /// Where each partition starts and stops.
    offsets: Vec<Range<u64>>,
    /// The partitions that have not reached their ends.
    unfinished: usize,
    /// How long a record that is known to be there may take.
    patience: Option<Duration>,
}

/// What makes the fetching begin.
enum Start {
    Assign(TopicPartitionList),
    Resume(TopicPartitionList),
}

/// Keeps a member from reading while its group is still forming.
struct PauseAssigned;

impl ClientContext for PauseAssigned {}

impl ConsumerContext for PauseAssigned {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            // If this fails, a record comes early, and `Reader::share` tells.
            let _ = consumer.pause(partitions);
        }
    }
}

impl Reader {
    /// A reader of the span's partitions, outside any group.
    pub async fn open(brokers: &Brokers, topic: Topic, span: Span) -> Result<Self, Error> {
        let (name, partitions) = (topic.name.clone(), span.partitions.clone());
        let mut reader = Self::connect(brokers, None, topic, span).await?;
        let mut list = TopicPartitionList::new();
        for (partition, offsets) in partitions.zip(&reader.offsets).filter(|(_, offsets)| !offsets.is_empty()) {
            list.add_partition_offset(&name, partition as i32, Offset::Offset(offsets.start as i64))?;
        }
        (reader.unfinished, reader.start) = (list.count(), Some(Start::Assign(list)));
        Ok(reader)
    }

    /// A member of a group that has committed the span's start. [`Self::settle`] must follow.
    pub async fn join(brokers: &Brokers, group: &str, topic: Topic, span: Span) -> Result<Self, Error> {
        let name = topic.name.clone();
        let reader = Self::connect(brokers, Some(group), topic, span).await?;
        reader.client.subscribe(&[&name])?;
        Ok(reader)
    }

    async fn connect(brokers: &Brokers, group: Option<&str>, topic: Topic, span: Span) -> Result<Self, Error> {
        let config = brokers.config(&[
            // librdkafka assigns nothing without a name, even if the group is never joined.
            ("group.id", &group.unwrap_or("corelog-bench")),
            ("enable.auto.commit", &group.is_some()),
            ("enable.auto.offset.store", &group.is_some()),
            ("auto.commit.interval.ms", &COMMIT_INTERVAL_MS),
            ("auto.offset.reset", &"error"),
            // As the native client does.
            ("check.crcs", &true),
            ("max.partition.fetch.bytes", &FETCH_BYTES),
            ("queued.max.messages.kbytes", &QUEUED_KIB),
            // By default a full queue stops the fetching for a second.
            ("fetch.queue.backoff.ms", &1),
            // One fetch at a time goes to a broker. While it waits at the ends of some partitions, the others wait too.
            ("fetch.wait.max.ms", &if span.until_end { 1 } else { 100 }),
        ]);
        let client: StreamConsumer<_> = config.create_with_context(PauseAssigned)?;
        let (client, timeout) = (Handle::new(client), brokers.timeout);
        blocking(move || {
            let find = |position| find(&*client, &topic.name, span.partitions.clone(), position, timeout);
            let starts = find(span.from)?;
            let ends = if span.until_end { find(Position::Latest)? } else { vec![u64::MAX; starts.len()] };
            let offsets = starts.into_iter().zip(ends).map(|(start, end)| start..end).collect();
            let (first_partition, patience) = (span.partitions.start, span.until_end.then_some(timeout));
            Ok(Self { client, start: None, first_partition, offsets, unfinished: 0, patience })
        })
        .await
    }

    /// Takes part in any rebalance, and tells the member's partitions.
    pub fn share(&self) -> Result<Vec<u32>, Error> {
        if self.client.recv().now_or_never().transpose()?.is_some() {
            return Err(Error::Stalled("librdkafka has delivered from a paused partition; run it again".to_owned()));
        }
        Ok(self.client.assignment()?.elements().iter().map(|it| it.partition() as u32).collect())
    }

    /// Makes the member's present partitions those that it reads.
    pub fn settle(mut self) -> Result<Self, Error> {
        let list = self.client.assignment()?;
        for mut element in list.elements() {
            let offsets = &self.offsets[element.partition() as usize];
            element.set_offset(Offset::Offset(offsets.start as i64))?;
            self.unfinished += usize::from(!offsets.is_empty());
        }
        self.start = Some(Start::Resume(list));
        Ok(self)
    }

    pub async fn close(self) {
        self.client.close().await;
    }

    /// As [`Source::receive`](crate::source::Source::receive).
    pub async fn receive(&mut self, most: usize, mut take: impl FnMut(Arrival<'_>, Instant)) -> Result<(), Error> {
        match self.start.take() {
            Some(Start::Assign(list)) => self.client.assign(&list)?,
            Some(Start::Resume(list)) => {
                self.client.resume(&list)?;
                // Resuming does not wake librdkafka's fetching thread, which may sleep for a second. Seeking does.
                self.client.seek_partitions(list, SEEK_TIMEOUT)?;
            }
            None => {}
        }
        // A queue that is never empty would keep the other tasks from running.
        tokio::task::yield_now().await;
        let (mut stream, mut taken) = (self.client.stream(), 0);
        while taken == 0 && self.unfinished > 0 {
            let patience = self.patience.unwrap_or(Duration::MAX);
            let mut next = tokio::time::timeout(patience, stream.next())
                .await
                .map_err(|_| Error::Stalled(format!("no record has come for {patience:?}, short of the end")))?;
            let now = Instant::now();
            while let Some(message) = next {
                let message = message?;
                let record = arrival(&message);
                let end = self.offsets[(record.partition - self.first_partition) as usize].end;
                if record.offset < end {
                    self.unfinished -= usize::from(record.offset + 1 == end);
                    take(record, now);
                    taken += 1;
                }
                next = if taken < most { stream.next().now_or_never().flatten() } else { None };
            }
        }
        Ok(())
    }
}

fn arrival<'a>(message: &'a BorrowedMessage<'_>) -> Arrival<'a> {
    let header = message.headers().and_then(|headers| headers.try_get(0));
    Arrival {
        partition: message.partition() as u32,
        offset: message.offset() as u64,
        stamp: header.and_then(|header| Stamp::decode(header.key, header.value?)),
        key: message.key(),
        value: message.payload(),
    }
}

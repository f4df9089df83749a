//! A consumer of given partitions, outside any group.

use std::time::{Duration, Instant};

use corelog_client::Position;
use futures_util::{FutureExt, StreamExt};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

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

pub(crate) struct Reader {
    client: Handle<StreamConsumer>,
    /// The partitions to read, until fetching starts.
    unassigned: Option<TopicPartitionList>,
    first_partition: u32,
    /// Where each partition stops.
    ends: Vec<u64>,
    /// The partitions that have not reached their ends.
    unfinished: usize,
    /// How long a record that is known to be there may take.
    patience: Option<Duration>,
}

impl Reader {
    pub async fn open(brokers: &Brokers, topic: Topic, span: Span) -> Result<Self, Error> {
        let config = brokers.config(&[
            // librdkafka assigns nothing without a name, but this group is never joined.
            ("group.id", &"corelog-bench"),
            ("enable.auto.commit", &false),
            ("enable.auto.offset.store", &false),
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
        let (client, timeout) = (Handle::new(config.create::<StreamConsumer>()?), brokers.timeout);
        blocking(move || {
            let find = |position| find(&*client, &topic.name, span.partitions.clone(), position, timeout);
            let starts = find(span.from)?;
            let ends = if span.until_end { find(Position::Latest)? } else { vec![u64::MAX; starts.len()] };
            let mut list = TopicPartitionList::new();
            for ((partition, start), end) in span.partitions.clone().zip(starts).zip(&ends) {
                if start < *end {
                    list.add_partition_offset(&topic.name, partition as i32, Offset::Offset(start as i64))?;
                }
            }
            let (first_partition, patience) = (span.partitions.start, span.until_end.then_some(timeout));
            Ok(Self { client, first_partition, ends, unfinished: list.count(), patience, unassigned: Some(list) })
        })
        .await
    }

    /// As [`Source::receive`](crate::source::Source::receive).
    pub async fn receive(&mut self, most: usize, mut take: impl FnMut(Arrival<'_>, Instant)) -> Result<(), Error> {
        self.unassigned.take().map_or(Ok(()), |list| self.client.assign(&list))?;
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
                let end = self.ends[(record.partition - self.first_partition) as usize];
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

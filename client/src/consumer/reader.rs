//! Reading a topic without a group.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use corelog_protocol::messages::OffsetSpec;
use corelog_protocol::{Epoch, ErrorCode, Right};
use futures_core::Stream;

use super::fetcher::Fetcher;
use super::inbox::{Inbox, TaskGuard};
use super::partition_state::{PartitionState, Phase};
use super::receiver::Receiver;
use super::{Event, Message, ReaderOptions};
use crate::calls::{Layout, TopicWatch};
use crate::engine::lock;
use crate::{Client, Error, Position, Result, TopicPartition};

/// Reads partitions of one topic, and commits nothing.
///
/// All receiving calls are cancel-safe. An error leaves the reader usable, unless its topic has been deleted.
pub struct Reader {
    pub(super) receiver: Receiver,
}

impl Client {
    /// A reader of a topic. Its positions are resolved before it is returned.
    pub async fn reader(&self, topic: &str, options: ReaderOptions) -> Result<Reader> {
        let layout = Arc::new(self.layout(topic).await.map_err(|error| error.needing(Right::Consume, topic))?);
        let mut numbers = options.partitions.clone().unwrap_or_else(|| (0..layout.partitions.len() as u32).collect());
        numbers.sort_unstable();
        numbers.dedup();
        if numbers.is_empty() {
            return Err(Error::coded(ErrorCode::InvalidArgument, "the list of partitions is empty; name at least one"));
        }
        let placements = numbers.iter().map(|number| layout.placement(*number)).collect::<Result<Vec<_>>>()?;
        let starts = self.resolve(&placements, options.from, |index| layout.partition(numbers[index])).await?;

        let mut inbox = Inbox::new(options.reset, false);
        inbox.complete = true;
        if options.until_end {
            inbox.stop_at(self.ends(&placements).await?);
        }
        let placed = |(number, start)| {
            let mut state = unlocated(&layout, number);
            state.place(start);
            state.wants_earliest = options.from == Position::Earliest;
            state
        };
        inbox.assign(numbers.into_iter().zip(starts).map(placed).collect());
        let inbox = Arc::new(Mutex::new(inbox));
        let mut task = ReaderTask {
            client: self.clone(),
            guard: TaskGuard(inbox.clone()),
            fetcher: Fetcher::new(self, None, options.reset, options.prefetch_bytes),
            watch: TopicWatch::new(self, layout),
            grows: options.partitions.is_none() && !options.until_end,
        };
        self.engine.spawn(poll_fn(move |cx| task.poll(cx)));
        Ok(Reader { receiver: Receiver::new(self, inbox) })
    }
}

impl Reader {
    /// The next record, or `None` at the end with `until_end`. Skipped records follow the
    /// [`ResetPolicy`](crate::ResetPolicy).
    pub async fn recv(&mut self) -> Result<Option<Message>> {
        self.receiver.recv().await
    }

    /// The records that are ready, from 1 to `max`. None at all means the end, with `until_end`.
    pub async fn recv_many(&mut self, max: usize) -> Result<Vec<Message>> {
        self.receiver.recv_many(max).await
    }

    /// Up to `max` records, or news about the partitions.
    pub async fn next_event(&mut self, max: usize) -> Result<Event> {
        self.receiver.next_event(max).await
    }

    /// Goes on from another place in a partition. An offset beyond its end is an error.
    pub async fn seek(&mut self, partition: &TopicPartition, position: Position) -> Result<()> {
        self.receiver.seek(partition, position).await
    }

    /// Hands out no records of a partition until it is resumed.
    pub fn pause(&self, partition: &TopicPartition) -> Result<()> {
        self.receiver.set_paused(partition, true)
    }

    /// Goes on with a paused partition.
    pub fn resume(&self, partition: &TopicPartition) -> Result<()> {
        self.receiver.set_paused(partition, false)
    }

    /// The partitions that it reads, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.receiver.assignment()
    }
}

/// The stream ends at the end with `until_end`, or after the error that the topic has been deleted.
impl Stream for Reader {
    type Item = Result<Message>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().receiver.poll_next(cx)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

struct ReaderTask {
    client: Client,
    guard: TaskGuard,
    fetcher: Fetcher,
    watch: TopicWatch,
    /// Whether it takes on partitions that are added.
    grows: bool,
}

impl ReaderTask {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut inbox = lock(&self.guard.0);
        inbox.task.register(cx);
        while let Poll::Ready(change) = self.watch.poll(cx) {
            match change {
                Ok(layout) if self.grows => {
                    let is_new =
                        |number: &u32| !inbox.partitions.contains_key(&layout.partitions[*number as usize].group);
                    let added = (0..layout.partitions.len() as u32).filter(is_new).map(|it| unlocated(&layout, it));
                    let added = added.collect();
                    inbox.assign(added);
                }
                Ok(_) => {}
                Err(error) => {
                    inbox.fatal = Some(error);
                    return Poll::Ready(());
                }
            }
        }
        let now = self.client.engine.now();
        self.fetcher.locate(&mut inbox, cx, now);
        self.fetcher.fetch(&mut inbox, cx, now);
        if inbox.live().next().is_none() {
            let message = "every partition of this reader has been deleted; make a new reader";
            inbox.fatal = Some(Error::coded(ErrorCode::PartitionNotFound, message));
        }
        if inbox.closing.is_some() || inbox.fatal.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }
}

fn unlocated(layout: &Layout, number: u32) -> PartitionState {
    let (name, placement) = (layout.partition(number), layout.partitions[number as usize].clone());
    PartitionState::new(name, layout.summary.id, placement, Epoch(0), Phase::Unlocated(OffsetSpec::Start))
}

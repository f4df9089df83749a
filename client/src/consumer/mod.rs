//! Reading records, in a group or without one.
//!
//! A handle and its task share an `Inbox`, which holds one `PartitionState` per partition. The task fills those, and
//! in a group it also claims, commits and releases them. The handle decodes, and notes how far the application is.

mod event;
mod fetcher;
mod finish;
mod handoff;
mod holds;
mod inbox;
mod lookup;
mod member;
mod offsets;
mod options;
mod partition_hold;
mod partition_state;
mod prefixes;
mod reader;
mod receiver;
mod session;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use corelog_protocol::messages::{CommittedOffset, DescribeConsumerGroup};
use corelog_protocol::{ErrorCode, QualifiedName};
use futures_core::Stream;
use tokio::sync::oneshot;

pub use event::{Event, Message};
use holds::Holds;
use inbox::{Closing, Inbox, TaskGuard};
pub use lookup::KeyReader;
use member::Member;
pub use options::{ConsumerOptions, ReaderOptions, ResetPolicy};
pub use partition_hold::PartitionHold;
use partition_state::PartitionState;
pub use reader::Reader;
use receiver::Receiver;
pub use table::{Table, TableOptions};

use crate::{Client, Error, Position, Result, TopicPartition};

/// A member of a consumer group. It reads the partitions that the group gives it, each record at least once.
///
/// **A record is finished once the application has dropped its [`Message`] and asked for more.** Automatic commits stop
/// at the first record that is not, and a partition is handed to another member only when none of its messages is held.
/// So a graceful handoff repeats and skips nothing. To keep a message, call [`Message::finish`].
///
/// All receiving calls are cancel-safe. An error from one leaves the consumer usable, unless the group or all its
/// topics have been deleted, or another process has taken its instance name; then every call repeats that error.
///
/// End it with [`close`](Consumer::close). Dropping it never blocks: it commits what was finished and leaves in the
/// background, if the runtime lives that long.
pub struct Consumer {
    receiver: Receiver,
}

impl Client {
    /// Joins a consumer group, and creates it if it is missing. No `topics` at all means those that the group has.
    ///
    /// Members may read different topics. A name that ends in `*` stands for every topic that starts with the rest and
    /// that the user may consume. One that is created later is added within seconds, and read from its first record.
    pub async fn consumer(&self, group: &str, topics: &[&str], options: ConsumerOptions) -> Result<Consumer> {
        match self.start_consumer(QualifiedName::parse_group(group)?, topics, options.clone()).await {
            Err(error) => {
                self.start_consumer(self.in_default_stream(group, error).await?.summary.name, topics, options).await
            }
            started => started,
        }
    }

    async fn start_consumer(&self, name: QualifiedName, topics: &[&str], options: ConsumerOptions) -> Result<Consumer> {
        let (topics, prefixes) = prefixes::parse(topics)?;
        let until_end = options.until_end;
        let inbox = Arc::new(Mutex::new(Inbox::new(options.reset, !options.manual_commit)));
        let receiver = Receiver::new(self, inbox.clone());
        let member =
            Member { client: self.clone(), guard: TaskGuard(inbox), name: name.clone(), topics, prefixes, options };
        self.engine.spawn(member.run());
        receiver.wait_for(|inbox| inbox.fatal.clone().map(Err).or(inbox.started.then_some(Ok(())))).await?;
        if until_end {
            let partitions = self.call(DescribeConsumerGroup { name }).await?.partitions;
            let placements: Vec<_> = partitions.into_iter().flatten().map(|it| Arc::new(it.placement)).collect();
            let ends = self.ends(&placements).await?;
            receiver.inbox().stop_at(ends);
        }
        Ok(Consumer { receiver })
    }
}

impl Consumer {
    /// The next record, or `None` at the end with `until_end`.
    ///
    /// Events are skipped. Skipped records follow the [`ResetPolicy`], and [`Event::Lost`] is logged as a warning
    /// through `tracing`. With manual commits, a partition that is to move stays until what was handed out of it is
    /// committed, or until the revocation timeout takes it by force.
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

    /// Commits all that has been handed out, also the messages that are held or were dropped in a panic.
    ///
    /// It fails with [`ErrorKind::Lost`](crate::ErrorKind::Lost) if some of that belongs to a partition which was lost
    /// without the application being shown an event. The other partitions are committed even so. It goes on failing
    /// until the application has asked for records or events again, and so come to the loss.
    pub async fn commit(&self) -> Result<()> {
        let (mut result, waits) = {
            let mut inbox = self.receiver.inbox();
            inbox.finish_handout();
            for state in inbox.live() {
                state.holds = Holds::default();
                state.update_finished();
            }
            inbox.task.wake();
            let open = |state: &&mut PartitionState| {
                state.commits.confirmed != Some(state.shown()) || !state.commits.is_idle()
            };
            let wait = |state: &mut PartitionState| {
                state.commits.requested = Some(state.shown());
                await_commit(state, state.shown(), "")
            };
            let waits: Vec<_> = inbox.live().filter(|state| state.placed).filter(open).map(wait).collect();
            (inbox.forfeited.clone().or_else(|| inbox.fatal.clone()).map_or(Ok(()), Err), waits)
        };
        for wait in waits {
            result = result.and(wait.await);
        }
        // Only now, so that a commit which is cancelled leaves the news to the next one.
        self.receiver.inbox().acknowledge_loss();
        result
    }

    /// Commits `next_offset` as the next record to read in one partition. It does not move this consumer.
    ///
    /// It needs [`ConsumerOptions::manual_commit`], since the next automatic commit would undo it.
    pub async fn commit_offset(&self, partition: &TopicPartition, next_offset: u64) -> Result<()> {
        self.commit_with_metadata(partition, next_offset, "").await
    }

    /// Like [`commit_offset`](Consumer::commit_offset), and keeps up to 4,096 bytes of text with the offset until the
    /// next commit. [`Client::committed_offsets`] and Kafka's clients read it.
    pub async fn commit_with_metadata(
        &self,
        partition: &TopicPartition,
        next_offset: u64,
        metadata: &str,
    ) -> Result<()> {
        CommittedOffset::check_metadata(metadata)?;
        let wait = {
            let mut inbox = self.receiver.inbox();
            require_manual_commits(&inbox)?;
            inbox.task.wake();
            await_commit(inbox.find(partition)?, next_offset, metadata)
        };
        wait.await
    }

    /// Keeps a partition from being handed over until the hold is dropped. With manual commits, call it on
    /// [`Event::Revoked`] for each partition that has unfinished work, and go on receiving.
    pub fn hold(&self, partition: &TopicPartition) -> Result<PartitionHold> {
        PartitionHold::new(self.receiver.inbox.clone(), partition)
    }

    /// Goes on from another place in a partition that it owns. An offset beyond its end is an error.
    pub async fn seek(&mut self, partition: &TopicPartition, position: Position) -> Result<()> {
        self.receiver.seek(partition, position).await
    }

    /// Hands out no records of a partition until it is resumed, or is granted anew.
    pub fn pause(&self, partition: &TopicPartition) -> Result<()> {
        self.receiver.set_paused(partition, true)
    }

    /// Goes on with a paused partition.
    pub fn resume(&self, partition: &TopicPartition) -> Result<()> {
        self.receiver.set_paused(partition, false)
    }

    /// The partitions that it owns, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.receiver.assignment()
    }

    /// Its id in the group, or `None` between losing a session and joining again.
    pub fn member_id(&self) -> Option<u64> {
        self.receiver.inbox().member.map(|member| member.0)
    }

    /// Commits each partition up to its first message that is held, unless commits are manual, and then leaves the
    /// group. It does not wait for held messages: the partition's next owner reads them again.
    ///
    /// A member with an instance name stays until its session ends, so that it can restart without a rebalance.
    pub async fn close(self) -> Result<()> {
        self.end(Closing::Close, true).await
    }

    /// Like [`close`](Consumer::close), but a member with an instance name leaves too.
    pub async fn leave(self) -> Result<()> {
        self.end(Closing::Leave, true).await
    }

    /// Leaves without committing the last handout, for an application that has failed on it.
    pub async fn abandon(self) -> Result<()> {
        self.end(Closing::Leave, false).await
    }

    async fn end(self, closing: Closing, finished: bool) -> Result<()> {
        {
            let mut inbox = self.receiver.inbox();
            if finished {
                inbox.finish_handout();
                inbox.live().for_each(PartitionState::update_finished);
                if let Some(PartitionState { name, finished, .. }) = inbox.live().find(|state| state.awaits_messages) {
                    tracing::warn!("held messages stay uncommitted, such as that at offset {finished} of {name}");
                }
            }
            inbox.closing = Some(closing);
            inbox.task.wake();
        }
        self.receiver.wait_for(|inbox| inbox.outcome.clone()).await?;
        let mut inbox = self.receiver.inbox();
        inbox.forfeited.take().filter(|_| finished && inbox.automatic_commits && !inbox.loss_logged).map_or(Ok(()), Err)
    }
}

fn require_manual_commits(inbox: &Inbox) -> Result<()> {
    let message = "the next automatic commit would undo this one; set `ConsumerOptions::manual_commit`, or use `seek`";
    if inbox.automatic_commits { Err(Error::coded(ErrorCode::InvalidArgument, message)) } else { Ok(()) }
}

fn await_commit(state: &mut PartitionState, offset: u64, metadata: &str) -> impl Future<Output = Result<()>> + use<> {
    let (waiter, answer) = oneshot::channel();
    let wish = state.commits.request(offset);
    wish.metadata = metadata.to_owned();
    wish.waiters.push(waiter);
    async {
        answer.await.unwrap_or_else(|_| {
            let message = "the session ended during the commit; the partition's next owner may read the records again";
            Err(Error::coded(ErrorCode::NotAMember, message).with_unknown(true))
        })
    }
}

/// The stream ends at the end with `until_end`, or after an error that the consumer does not survive.
impl Stream for Consumer {
    type Item = Result<Message>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().receiver.poll_next(cx)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("member_id", &self.member_id()).finish_non_exhaustive()
    }
}

//! The application's end of a consumer or a reader. Batches are checked and decoded here, outside every lock.

use std::future::poll_fn;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, ready};

use corelog_protocol::ServerError;
use corelog_protocol::batch::{BatchError, Records};
use corelog_protocol::messages::Placement;

use super::inbox::{Closing, Inbox, REST, SharedInbox, not_assigned};
use super::partition_state::FencingToken;
use super::{Event, Message};
use crate::calls::beyond_the_end;
use crate::engine::lock;
use crate::{Client, Error, Position, Result, Skipped, TopicPartition};

/// A batch that is partly handed out.
struct Cursor {
    token: FencingToken,
    name: TopicPartition,
    records: Records,
    next: u64,
    end: u64,
}

impl Cursor {
    fn decode(&mut self, max: usize, out: &mut Vec<Message>) -> Result<(), BatchError> {
        out.reserve((max - out.len()).min(self.records.len().min(1 << 16)));
        while out.len() < max && self.next < self.end {
            if let Some(record) = self.records.next().transpose()?.filter(|record| record.offset.0 >= self.next) {
                self.next = record.offset.0.saturating_add(1).min(self.end);
                out.extend((record.offset.0 < self.end).then(|| Message::new(&self.name, record)));
            }
            // Compaction may have taken the last records of the batch.
            if self.records.is_empty() {
                self.next = self.end;
            }
        }
        Ok(())
    }
}

pub(super) struct Receiver {
    pub client: Client,
    pub inbox: SharedInbox,
    cursor: Option<Cursor>,
    /// Empty between calls. It is kept so that taking one record at a time allocates nothing.
    pub messages: Vec<Message>,
    /// Whether the stream has yielded the error that ends it.
    failed: bool,
}

impl Receiver {
    pub fn new(client: &Client, inbox: SharedInbox) -> Self {
        Self { client: client.clone(), inbox, cursor: None, messages: Vec::new(), failed: false }
    }

    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        lock(&self.inbox)
    }

    /// Waits until the task has brought something about.
    pub async fn wait_for<T>(&self, found: impl Fn(&mut Inbox) -> Option<T>) -> T {
        poll_fn(|cx| {
            let mut inbox = self.inbox();
            inbox.application.register(cx);
            found(&mut inbox).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub async fn next_event(&mut self, max: usize) -> Result<Event> {
        let event = poll_fn(|cx| self.poll_event(cx, max)).await?;
        if matches!(event, Some(Event::Lost(_))) {
            self.inbox().acknowledge_loss();
        }
        Ok(event.unwrap_or_else(|| Event::Records(std::mem::take(&mut self.messages))))
    }

    pub async fn recv_many(&mut self, max: usize) -> Result<Vec<Message>> {
        poll_fn(|cx| self.poll_records(cx, max)).await?;
        Ok(std::mem::take(&mut self.messages))
    }

    pub async fn recv(&mut self) -> Result<Option<Message>> {
        poll_fn(|cx| self.poll_records(cx, 1)).await?;
        Ok(self.messages.pop())
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Message>>> {
        if self.failed {
            return Poll::Ready(None);
        }
        let result = ready!(self.poll_records(cx, 1));
        self.failed = result.is_err() && {
            let inbox = self.inbox();
            inbox.fatal.is_some() && !inbox.has_notice()
        };
        Poll::Ready(result.map(|()| self.messages.pop()).transpose())
    }

    pub async fn seek(&mut self, partition: &TopicPartition, position: Position) -> Result<()> {
        let (token, placement) = self.inbox().find(partition).map(|state| (state.token(), state.placement.clone()))?;
        let offsets = self.client.resolve(&[placement], position, |_| partition.clone()).await?;
        let mut inbox = self.inbox();
        inbox.granted(token).ok_or_else(|| not_assigned(partition))?.seek(offsets[0]);
        inbox.task.wake();
        Ok(())
    }

    pub fn set_paused(&self, partition: &TopicPartition, paused: bool) -> Result<()> {
        let mut inbox = self.inbox();
        let state = inbox.find(partition)?;
        state.paused = paused;
        if paused {
            // Its records would take up the prefetch of the others.
            state.rewind();
        }
        inbox.task.wake();
        Ok(())
    }

    pub fn assignment(&self) -> Vec<TopicPartition> {
        let mut names: Vec<_> = self.inbox().live().map(|state| state.name.clone()).collect();
        names.sort();
        names
    }

    /// Fills `messages`, or leaves it empty at the end. Events that must not be missed are errors or are logged.
    fn poll_records(&mut self, cx: &mut Context<'_>, max: usize) -> Poll<Result<()>> {
        loop {
            match ready!(self.poll_event(cx, max))? {
                None | Some(Event::End) => return Poll::Ready(Ok(())),
                Some(Event::Reset { partition, from, to }) => {
                    if from < to && self.inbox().reports_skip(&partition) {
                        return Poll::Ready(Err(Skipped { partition, offsets: from..to }.into()));
                    }
                    tracing::warn!("{partition} does not hold offset {from}; going on from offset {to}");
                }
                Some(Event::Lost(partitions)) => {
                    let count = partitions.len();
                    tracing::warn!("lost {count} partitions; their next owner reads again what was not committed");
                    self.inbox().loss_logged = true;
                }
                Some(Event::Revoked(_)) => self.inbox().pass_over_revocation(),
                Some(_) => {}
            }
        }
    }

    /// `None` stands for the records in `messages`.
    pub fn poll_event(&mut self, cx: &mut Context<'_>, max: usize) -> Poll<Result<Option<Event>>> {
        // An application that always finds records must still let the task send its heartbeats.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        loop {
            let mut inbox = self.inbox();
            inbox.come_back();
            if let Some(notice) = inbox.take_notice().or_else(|| inbox.fatal.clone().map(Err)) {
                return Poll::Ready(notice.map(Some));
            }
            if self.cursor.is_none() && !inbox.has_batches() {
                return poll_end(&mut inbox, cx).map(|end| Ok(Some(end)));
            }
            drop(inbox);
            self.fill(max.max(1));
            if !self.messages.is_empty() {
                budget.made_progress();
                return Poll::Ready(Ok(None));
            }
        }
    }

    fn fill(&mut self, max: usize) {
        while self.messages.len() < max
            && let Some(mut cursor) = self.cursor.take().or_else(|| self.open_batch())
        {
            let before = self.messages.len();
            let decoded = cursor.decode(max, &mut self.messages);
            if decoded.is_err() || !lock(&self.inbox).hand_out(cursor.token, cursor.next, &mut self.messages[before..])
            {
                self.messages.truncate(before);
                return decoded.unwrap_or_else(|fault| self.reject(cursor.token, fault));
            }
            self.cursor = Some(cursor).filter(|cursor| cursor.next < cursor.end);
        }
    }

    fn open_batch(&self) -> Option<Cursor> {
        let mut inbox = self.inbox();
        // Records must not overtake the news that their partition is assigned.
        if inbox.has_notice() {
            return None;
        }
        let (state, batch) = inbox.take_batch()?;
        let (token, name, next, end) = (state.token(), state.name.clone(), state.handed, state.end);
        drop(inbox);
        let records = Records::new_in(batch, |capacity| self.client.engine.buffers.take(capacity));
        let records = records.map_err(|fault| self.reject(token, fault)).ok()?;
        Some(Cursor { token, name, next, end: end.min(records.header().end_offset().0), records })
    }

    /// Reports a damaged batch, and has it fetched again later.
    fn reject(&self, token: FencingToken, fault: BatchError) {
        let mut inbox = self.inbox();
        let Some(state) = inbox.current(token) else { return };
        state.rewind();
        state.retry_at = self.client.engine.now() + REST;
        let context = format!("cannot read {} at offset {}", state.name, state.handed);
        inbox.report(Error::from(ServerError::from(fault)).context(context));
        inbox.task.wake();
    }
}

fn poll_end(inbox: &mut Inbox, cx: &Context<'_>) -> Poll<Event> {
    if inbox.is_at_end() {
        if inbox.complete {
            return Poll::Ready(Event::End);
        }
        inbox.task.wake();
    }
    inbox.application.register(cx);
    Poll::Pending
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let mut inbox = self.inbox();
        inbox.closing.get_or_insert(Closing::Close);
        inbox.task.wake();
    }
}

impl Client {
    /// Where to read from. An offset that has been deleted is kept, so that the reset policy reports it.
    pub(super) async fn resolve(
        &self,
        placements: &[Arc<Placement>],
        position: Position,
        name: impl Fn(usize) -> TopicPartition,
    ) -> Result<Vec<u64>> {
        let offsets = self.locate(placements, position).await?;
        let Position::Offset(wanted) = position else { return Ok(offsets) };
        match offsets.iter().position(|nearest| *nearest < wanted) {
            Some(index) => Err(beyond_the_end(&name(index), wanted, offsets[index])),
            None => Ok(vec![wanted; offsets.len()]),
        }
    }
}

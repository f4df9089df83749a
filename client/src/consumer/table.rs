//! A topic as a map in memory, from each key to its latest value.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::ConsensusGroupId;
use tokio::sync::Notify;

use super::inbox::{Closing, SharedInbox};
use super::receiver::Receiver;
use super::{Event, Message, ReaderOptions};
use crate::engine::{Timer, lock};
use crate::{Client, Error, Result};

/// The records that are applied under one lock.
const SLICE: usize = 1024;
/// The least time between two walks over all rows for those that retention has deleted.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

/// What a [`Table`] holds.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TableOptions {
    partitions: Option<Vec<u32>>,
}

impl TableOptions {
    /// Holds only the keys of these partitions. The default is all, and those added later.
    pub fn partitions(self, partitions: impl IntoIterator<Item = u32>) -> Self {
        Self { partitions: Some(partitions.into_iter().collect()) }
    }
}

/// The latest value of each key of a topic, in this process's memory. It loads the topic, and then follows it.
///
/// A tombstone removes its key, and so does retention when it deletes the key's latest record. Records without a key are
/// left out. It stops following when it is dropped.
pub struct Table {
    client: Client,
    topic: String,
    options: TableOptions,
    inbox: SharedInbox,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    moved: Notify,
}

#[derive(Default)]
struct State {
    rows: HashMap<Bytes, Row>,
    /// For each partition, the offset up to which the rows are right.
    reached: BTreeMap<ConsensusGroupId, u64>,
    /// The ends when the table was made, until all are reached.
    loading: BTreeMap<ConsensusGroupId, u64>,
    changes: u64,
    /// The last error, and how many there have been.
    error: Option<(Error, u64)>,
    has_ended: bool,
}

struct Row {
    value: Bytes,
    partition: u32,
    offset: u64,
    /// How often its partition had been loaded again when it was read.
    load: u32,
}

impl State {
    fn has_reached(&self, ends: &BTreeMap<ConsensusGroupId, u64>) -> bool {
        ends.iter().all(|(group, end)| self.reached.get(group).unwrap_or(&0) >= end)
    }
}

impl Client {
    /// A table of a topic. It is returned at once and fills in the background: see [`Table::caught_up`].
    pub async fn table(&self, topic: &str, options: TableOptions) -> Result<Table> {
        let partitions = options.partitions.iter().cloned();
        let receiver =
            self.reader(topic, partitions.fold(ReaderOptions::default(), ReaderOptions::partitions)).await?.receiver;
        let (inbox, shared) = (receiver.inbox.clone(), Arc::<Shared>::default());
        let table = Table { client: self.clone(), topic: topic.to_owned(), options, inbox, shared: shared.clone() };
        let ends = table.ends().await?;
        lock(&shared.state).loading = ends;
        let (partitions, next_sweep) = Default::default();
        let mut follower = Follower { receiver, shared, partitions, next_sweep, timer: self.engine.timer() };
        self.engine.spawn(poll_fn(move |cx| follower.poll(cx)));
        Ok(table)
    }
}

impl Table {
    /// The latest value of a key, as far as the table has come.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Bytes> {
        lock(&self.shared.state).rows.get(key.as_ref()).map(|row| row.value.clone())
    }

    /// How many keys it has.
    pub fn len(&self) -> usize {
        lock(&self.shared.state).rows.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every key with its value, at one moment. The bytes are shared, not copied.
    pub fn snapshot(&self) -> BTreeMap<Bytes, Bytes> {
        let rows =
            Vec::from_iter(lock(&self.shared.state).rows.iter().map(|(key, row)| (key.clone(), row.value.clone())));
        rows.into_iter().collect()
    }

    /// Whether it has applied all that the topic held when it was made.
    pub fn is_loaded(&self) -> bool {
        lock(&self.shared.state).loading.values().all(|end| *end == 0)
    }

    /// Waits until it has applied every write that was acknowledged before this call.
    ///
    /// It fails if a partition cannot be read meanwhile. The table goes on trying, unless its topic is deleted.
    pub async fn caught_up(&self) -> Result<()> {
        let ends = self.ends().await?;
        self.wait_until(|state| state.has_reached(&ends)).await
    }

    /// Waits for the next change of any key, and fails likewise.
    pub async fn changed(&self) -> Result<()> {
        let before = lock(&self.shared.state).changes;
        self.wait_until(|state| state.changes > before).await
    }

    async fn ends(&self) -> Result<BTreeMap<ConsensusGroupId, u64>> {
        let layout = self.client.layout(&self.topic).await?;
        let placements = match &self.options.partitions {
            Some(numbers) => numbers.iter().map(|number| layout.placement(*number)).collect::<Result<_>>()?,
            None => layout.partitions.to_vec(),
        };
        self.client.ends(&placements).await
    }

    async fn wait_until(&self, is_done: impl Fn(&State) -> bool) -> Result<()> {
        let errors = lock(&self.shared.state).error.as_ref().map_or(0, |(_, count)| *count);
        loop {
            let moved = {
                let state = lock(&self.shared.state);
                match &state.error {
                    Some((error, _)) if state.has_ended => return Err(error.clone()),
                    _ if is_done(&state) => return Ok(()),
                    Some((error, count)) if *count > errors => return Err(error.clone()),
                    _ => self.shared.moved.notified(),
                }
            };
            moved.await;
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let mut inbox = lock(&self.inbox);
        inbox.closing = Some(Closing::Close);
        inbox.task.wake();
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("topic", &self.topic).finish_non_exhaustive()
    }
}

/// The task that applies records to the rows.
struct Follower {
    receiver: Receiver,
    shared: Arc<Shared>,
    partitions: BTreeMap<u32, Loads>,
    next_sweep: Duration,
    timer: Timer,
}

/// Which rows of a partition are still good.
#[derive(Clone, Copy, Default, PartialEq)]
struct Loads {
    /// How often it has been loaded again, because compaction may have dropped a tombstone before it was read.
    count: u32,
    /// While that is under way, how far the earlier load had come.
    until: Option<u64>,
    /// Rows of an earlier load, or from before this offset, are swept out.
    good_from: (u32, u64),
}

impl Follower {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let (event, shared) = (self.receiver.poll_event(cx, SLICE), self.shared.clone());
            let mut state = lock(&shared.state);
            match &event {
                Poll::Ready(Ok(None)) => self.apply(&mut state),
                Poll::Ready(Ok(Some(Event::Lost(lost)))) => {
                    state.rows.retain(|_, row| lost.iter().all(|it| it.partition != row.partition));
                    state.changes += 1;
                }
                Poll::Ready(Err(error)) => {
                    state.error = Some((error.clone(), state.error.as_ref().map_or(1, |(_, count)| count + 1)));
                    state.has_ended = self.receiver.inbox().fatal.is_some();
                }
                Poll::Ready(Ok(Some(_))) | Poll::Pending => {}
            }
            self.review(&mut state, cx);
            shared.moved.notify_waiters();
            match event {
                _ if state.has_ended => return Poll::Ready(()),
                Poll::Pending => return Poll::Pending,
                Poll::Ready(_) => {}
            }
        }
    }

    fn apply(&mut self, state: &mut State) {
        for Message { key, value, partition, offset, .. } in self.receiver.messages.drain(..) {
            let load = self.partitions.get(&partition).map_or(0, |loads| loads.count);
            // A message shares its bytes with its whole fetch.
            let row = value.map(|value| Row { value: Bytes::copy_from_slice(&value), partition, offset, load });
            let Some(key) = key else { continue };
            match (state.rows.get_mut(&key), row) {
                (Some(present), Some(row)) => *present = row,
                (None, Some(row)) => drop(state.rows.insert(Bytes::copy_from_slice(&key), row)),
                (_, None) => drop(state.rows.remove(&key)),
            }
        }
        state.changes += 1;
    }

    /// Notes how far each partition has come, and takes out the rows that the topic no longer has.
    fn review(&mut self, state: &mut State, cx: &Context<'_>) {
        let (now, mut inbox) = (self.receiver.client.engine.now(), self.receiver.inbox());
        let (mut must_sweep, mut sweeps_later, mut has_rewound) = (false, false, false);
        for partition in inbox.live().filter(|partition| partition.placed) {
            let loads = self.partitions.entry(partition.name.partition).or_default();
            if std::mem::take(&mut partition.gaps.may_hide_tombstones) {
                (loads.count, loads.until) = (loads.count + 1, loads.until.max(Some(partition.handed)));
                partition.seek(partition.gaps.start);
                has_rewound = true;
            }
            // A key whose record was compacted away is missing until the record that superseded it has come.
            let is_whole = partition.handed >= partition.gaps.superseded_before;
            loads.until.take_if(|until| is_whole && partition.handed >= *until);
            let good_from = (if loads.until.is_none() { loads.count } else { loads.good_from.0 }, partition.gaps.start);
            let is_urgent = std::mem::take(&mut partition.gaps.has_skipped) || good_from.0 > loads.good_from.0;
            if good_from != loads.good_from && (is_urgent || now >= self.next_sweep) {
                (loads.good_from, must_sweep) = (good_from, true);
            }
            sweeps_later |= good_from != loads.good_from;
            if is_whole && loads.until.is_none() {
                state.reached.insert(partition.placement.group, partition.handed);
            }
        }
        if has_rewound {
            inbox.task.wake();
        }
        drop(inbox);
        if must_sweep {
            let (before, good_from) =
                (state.rows.len(), |row: &Row| self.partitions.get(&row.partition).map_or((0, 0), |it| it.good_from));
            state.rows.retain(|_, row| row.load >= good_from(row).0 && row.offset >= good_from(row).1);
            state.changes += u64::from(state.rows.len() < before);
            self.next_sweep = now + SWEEP_PAUSE;
        }
        self.timer.wake_at(cx, sweeps_later.then_some(self.next_sweep));
        if state.has_reached(&state.loading) {
            state.loading.clear();
        }
    }
}

/// If the runtime drops the task, nobody must be left waiting for it.
impl Drop for Follower {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        if !std::mem::replace(&mut state.has_ended, true) {
            state.error = Some((Error::closed(), u64::MAX));
        }
        self.shared.moved.notify_waiters();
    }
}

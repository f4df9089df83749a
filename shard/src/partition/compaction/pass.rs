//! One pass: reads the partition, has a helper thread clean it, proposes the chunks, and then the switch.
//!
//! Nothing of it is stored. If it ends early, its chunks are waste that the next pass drops.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use corelog_partition::{Chunk, Cleaner, Command, KIND_CHUNK, KIND_COMMAND, PassOptions};
use corelog_protocol::batch::BatchError;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, Offset, ServerError};
use corelog_runtime::{Io, give_way};

use super::{Ending, PAUSE};
use crate::context::Job;
use crate::partition::reader::{self, ReadSlot};
use crate::partition::replicas::Scope;
use crate::raft::{Space, WriteKind};

/// What one step reads, in chunks.
const STEP_CHUNKS: usize = 4;
/// The chunks that may be uncommitted while the pass does not give way to live writes. Otherwise it is one.
const WINDOW: usize = 8;
/// While it does, its thread lets others run after each so many bytes.
const BURST_BYTES: usize = 64 << 10;
/// The pass stops resting, and then giving way, once its partition has grown by these fractions of what it had.
const RESTING_DIVISOR: u64 = 256;
const LAGGING_DIVISOR: u64 = 8;

type Cleaned = (Box<Cleaner>, Result<Vec<(Chunk, Bytes)>, BatchError>);

enum Work {
    Idle(Box<Cleaner>),
    /// With the time at which the step began.
    Cleaning(Job<Cleaned>, Duration),
}

#[derive(Clone, Copy, PartialEq)]
enum Switching {
    No,
    /// As soon as the chunks so far are applied.
    Wanted,
    Proposed(Index),
}

pub(super) struct Pass {
    group: ConsensusGroupId,
    options: PassOptions,
    work: Option<Work>,
    /// The next read, and where it starts.
    read: Option<(Offset, ReadSlot)>,
    unsent: VecDeque<(Chunk, Bytes)>,
    chunks: Vec<Chunk>,
    switching: Switching,
    /// The bytes that producers had sent to the shard at the last step, and the log's record bytes at the first.
    produced: u64,
    record_bytes: u64,
    gives_way: bool,
    rest_until: Duration,
    pub wake_at: Option<Duration>,
    pub blocked_since: Option<Duration>,
    pub progress: f64,
}

impl Pass {
    pub fn new<I: Io>(group: ConsensusGroupId, options: PassOptions, scope: &mut Scope<I>) -> Self {
        tracing::debug!(target: "branch", "a compaction pass begins");
        let hosted = scope.replicas.groups.get(group).expect("it leads");
        Self {
            group,
            options,
            work: Some(Work::Idle(Box::new(Cleaner::new(&hosted.machine.state, options)))),
            read: None,
            unsent: VecDeque::new(),
            chunks: Vec::new(),
            switching: Switching::No,
            produced: scope.ctx.counters.traffic.bytes_in,
            record_bytes: scope.ctx.store.record_bytes(hosted.log()),
            gives_way: false,
            rest_until: Duration::ZERO,
            wake_at: None,
            blocked_since: None,
            progress: 0.0,
        }
    }

    /// `None` while it goes on.
    pub fn advance<I: Io>(&mut self, is_urgent: bool, may_switch: bool, scope: &mut Scope<I>) -> Option<Ending> {
        self.wake_at = None;
        let mut cleaner = match self.work.take().expect("a step leaves the cleaner somewhere") {
            Work::Idle(cleaner) => cleaner,
            Work::Cleaning(mut job, began) => {
                let Some((cleaner, chunks)) = job.take() else {
                    self.work = Some(Work::Cleaning(job, began));
                    self.propose_chunks(scope);
                    return None;
                };
                match chunks {
                    Ok(chunks) => self.unsent.extend(chunks),
                    Err(error) => return Some(Ending::Failed(error.into())),
                }
                self.pace(began, is_urgent, scope);
                self.progress = cleaner.progress();
                cleaner
            }
        };
        let ending = self.step(&mut cleaner, may_switch, scope).unwrap_or_else(|error| Some(Ending::Failed(error)));
        let ready = self.read.as_ref().filter(|_| ending.is_none() && self.may_clean(scope.ctx.now));
        let Some(result) = ready.and_then(|(_, slot)| slot.take()) else {
            self.work = Some(Work::Idle(cleaner));
            return ending;
        };
        let sources = match result {
            Ok(entries) => reader::sources(entries),
            Err(error) => return Some(Ending::Failed(scope.unreadable(self.group, error))),
        };
        scope.ctx.counters.compaction.read_bytes +=
            sources.iter().flat_map(|it| &it.batch).map(|it| it.len() as u64).sum::<u64>();
        // The disk reads on while the helper works.
        self.read = sources.last().map(|last| self.start_read(last.offsets.end, scope));
        let (gives_way, mut bytes) = (self.gives_way, 0);
        let job = Job::start(scope.ctx, move || {
            let chunks = cleaner.feed(sources.iter().inspect(|source| {
                if gives_way && bytes >= BURST_BYTES {
                    bytes = 0;
                    give_way();
                }
                bytes += source.batch.as_ref().map_or(0, Bytes::len);
            }));
            (cleaner, chunks)
        });
        self.work = Some(Work::Cleaning(job, scope.ctx.now));
        None
    }

    fn may_clean(&self, now: Duration) -> bool {
        self.switching == Switching::No
            && self.unsent.len() < WINDOW
            && self.blocked_since.is_none()
            && self.rest_until <= now
    }

    /// Does what is due while the cleaner is on the shard.
    fn step<I: Io>(
        &mut self,
        cleaner: &mut Cleaner,
        may_switch: bool,
        scope: &mut Scope<I>,
    ) -> Result<Option<Ending>, ServerError> {
        let (now, wanted) = (scope.ctx.now, cleaner.wanted());
        let hosted = scope.replicas.groups.get(self.group).expect("it leads");
        if matches!(self.switching, Switching::Proposed(index) if index <= hosted.applied) {
            if wanted.is_none() {
                scope.ctx.counters.compaction.passes += 1;
                return Ok(Some(if cleaner.is_complete() { Ending::Complete } else { Ending::Partial }));
            }
            self.switching = Switching::No;
        }
        let is_blocked = cleaner.is_writing() && !self.has_room(scope);
        self.blocked_since = is_blocked.then(|| self.blocked_since.unwrap_or(now));
        match (self.switching, wanted) {
            (Switching::No, None) => self.switching = Switching::Wanted,
            (Switching::No, Some(_)) if is_blocked => {
                if let Some(chunks) = cleaner.pause()? {
                    tracing::debug!(target: "branch", "a pass switches early to make room");
                    self.unsent.extend(chunks);
                    self.switching = Switching::Wanted;
                }
            }
            (Switching::No, Some(from)) if self.read.as_ref().is_none_or(|(at, _)| *at != from) => {
                self.read = Some(self.start_read(from, scope));
            }
            _ => {}
        }
        self.propose_chunks(scope);
        if self.switching == Switching::Wanted && may_switch {
            self.propose_switch(cleaner, scope)?;
        }
        let waits_for_no_event = is_blocked || (self.switching == Switching::Wanted && !may_switch);
        self.wake_at = waits_for_no_event.then_some(now + PAUSE).or(Some(self.rest_until).filter(|until| *until > now));
        Ok(None)
    }

    fn start_read<I: Io>(&self, from: Offset, scope: &mut Scope<I>) -> (Offset, ReadSlot) {
        (from, reader::scan(self.group, from, STEP_CHUNKS * self.options.chunk_bytes, scope))
    }

    /// Beside live writes a pass works for half of the time, unless its own partition grows meanwhile.
    fn pace<I: Io>(&mut self, began: Duration, is_urgent: bool, scope: &Scope<I>) {
        let (now, produced) = (scope.ctx.now, scope.ctx.counters.traffic.bytes_in);
        let log = scope.replicas.groups.get(self.group).expect("it leads").log();
        let grown = scope.ctx.store.record_bytes(log).saturating_sub(self.record_bytes);
        let is_live = std::mem::replace(&mut self.produced, produced) != produced;
        self.gives_way = is_live && !is_urgent && grown < self.options.bytes / LAGGING_DIVISOR;
        let rests = self.gives_way && grown < self.options.bytes / RESTING_DIVISOR;
        self.rest_until = if rests { now + (now - began) } else { now };
    }

    /// A pass may use the space that is kept free for it once records have stopped, but not the store's reserve.
    fn has_room<I: Io>(&self, scope: &Scope<I>) -> bool {
        let (hosted, store) = (scope.replicas.groups.get(self.group).expect("it leads"), &scope.ctx.store);
        let needed = (2 * STEP_CHUNKS * self.options.chunk_bytes) as u64;
        hosted.space(WriteKind::Commits, scope.ctx) == Space::Enough
            && (store.has_room() || store.writable_bytes() >= needed)
    }

    fn propose_chunks<I: Io>(&mut self, scope: &mut Scope<I>) {
        let window = if self.gives_way { 1 } else { WINDOW };
        while let Some(hosted) = scope.replicas.groups.get(self.group).filter(|hosted| hosted.serves())
            && self.chunks.iter().rev().nth(window - 1).is_none_or(|chunk| chunk.index <= hosted.applied)
            && let Some((chunk, payload)) = self.unsent.pop_front()
        {
            scope.ctx.counters.compaction.written_bytes += payload.len() as u64;
            self.chunks.push(Chunk { index: propose(self.group, KIND_CHUNK, payload, scope), ..chunk });
        }
    }

    pub fn has_written(&self) -> bool {
        !self.chunks.is_empty()
    }

    /// The originals go with the switch, so it waits until every chunk is committed, and whole as far as is known.
    fn propose_switch<I: Io>(&mut self, cleaner: &mut Cleaner, scope: &mut Scope<I>) -> Result<(), ServerError> {
        let hosted = scope.replicas.groups.get(self.group).expect("it leads");
        if !hosted.serves() || !self.unsent.is_empty() || self.chunks.last().is_some_and(|it| it.index > hosted.applied)
        {
            return Ok(());
        }
        let first = self.chunks.first().map_or(u64::MAX, |chunk| chunk.index.0);
        let is_damaged = scope.ctx.store.damage(hosted.log()).iter().any(|range| range.last_index >= first);
        if is_damaged || hosted.machine.state.has_given_up_from(Index(first)) {
            return Err(ServerError::new(ErrorCode::Unavailable, "new entries of the log are damaged; retry"));
        }
        tracing::debug!(target: "branch", "a pass switches the history");
        let switch = cleaner.switch(self.chunks.clone(), scope.ctx.clock.time());
        if hosted.machine.state.history().is_some_and(|old| old.tombstone_horizon < switch.history.tombstone_horizon) {
            tracing::debug!(target: "branch", "a pass drops tombstones");
        }
        let command = Command::Switch(Box::new(switch));
        self.switching = Switching::Proposed(propose(self.group, KIND_COMMAND, command.encode(), scope));
        Ok(())
    }
}

fn propose<I: Io>(group: ConsensusGroupId, kind: u8, payload: Bytes, scope: &mut Scope<I>) -> Index {
    let index = scope.append(group, kind, payload);
    scope.replicas.leader_mut(group).into_iter().for_each(|leader| leader.compaction.last_proposed = index);
    index
}

//! All that a consumer knows of one partition under one grant.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::{Fetched, OffsetSpec, Placement};
use corelog_protocol::{ConsensusGroupId, Epoch, ErrorCode, ServerError, TopicId};
use tokio::sync::oneshot;

use super::holds::Holds;
use crate::calls::Backoff;
use crate::engine::Route;
use crate::{Error, Result, TopicPartition};

/// A partition's state as it was when a request was started. A seek or a revocation makes earlier tokens stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FencingToken {
    pub group: ConsensusGroupId,
    pub epoch: Epoch,
    generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Unclaimed,
    Claiming,
    /// The offset to read is to be looked up.
    Unlocated(OffsetSpec),
    Locating(OffsetSpec),
    Reading,
    /// Given up. The state stays until the grant is gone, so that a late sync cannot bring its epoch back to life.
    Ended {
        release_sent: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Revocation {
    None,
    /// The group wants the partition back, and may yet change its mind.
    SeenRequest,
    /// The application is told by the notice of this number, so there is no way back.
    Told(u64),
    /// That notice was passed over, so the partition goes only once the application has committed what it was handed.
    Unheard,
}

/// An offset to commit, and who waits for that.
pub(super) struct PendingCommit {
    pub offset: u64,
    pub metadata: String,
    pub waiters: Vec<oneshot::Sender<Result<()>>>,
}

impl PendingCommit {
    pub fn answer(self, result: &Result<()>) {
        self.waiters.into_iter().for_each(|waiter| drop(waiter.send(result.clone())));
    }
}

/// The commits of one grant. One is under way at a time.
#[derive(Default)]
pub(super) struct Commits {
    pub wish: Option<PendingCommit>,
    pub in_flight: bool,
    pub last_number: u64,
    /// The position that needs no further automatic commit.
    pub requested: Option<u64>,
    /// Where the partition's next owner would start.
    pub confirmed: Option<u64>,
}

impl Commits {
    pub fn request(&mut self, offset: u64) -> &mut PendingCommit {
        let wish =
            self.wish.get_or_insert_with(|| PendingCommit { offset, metadata: String::new(), waiters: Vec::new() });
        (wish.offset, wish.metadata) = (offset, String::new());
        wish
    }

    /// Lets a commit that was refused, as by a full disk, be asked for again.
    pub fn retry_refused(&mut self) {
        if self.confirmed.is_none() && self.is_idle() {
            self.requested = None;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.wish.is_none() && !self.in_flight
    }
}

/// How fetching has gone.
#[derive(Default)]
pub(super) struct Fetching {
    /// The fetch whose answer counts.
    pub flight: Option<u64>,
    /// The last fetch that brought records. The partition that has waited longest is named first.
    pub served: u64,
    /// The largest batch of that fetch.
    pub batch_bytes: usize,
    /// Whether its leader had more when it last answered.
    pub behind: bool,
    /// Where the last fetch went, if it succeeded.
    pub answered_by: Option<Route>,
    /// Until this time, a fetch that other partitions fill need not ask whether this one has new records.
    pub quiet_until: Duration,
    /// The follower in the client's rack that the leader has referred to.
    pub follower: Option<Route>,
    /// Since that has failed, the leader is to serve it until this time.
    pub at_leader_until: Duration,
    pub failing_since: Option<Duration>,
    pub backoff: Backoff,
}

impl Fetching {
    /// Whether the next fetch can be expected to bring records at once.
    pub fn is_behind(&self) -> bool {
        self.behind && self.answered_by.is_some()
    }
}

/// What fetches have shown of the records that a partition no longer has.
#[derive(Default)]
pub(super) struct Gaps {
    /// The partition's first offset.
    pub start: u64,
    /// The records that compaction had taken out of the batches so far are superseded by ones before this offset.
    pub superseded_before: u64,
    /// Whether compaction has dropped tombstones that lay ahead, whose keys may have been read already.
    pub may_hide_tombstones: bool,
    /// Whether records were deleted before they were read. They may have superseded some that were.
    pub has_skipped: bool,
    tombstone_horizon: Option<u64>,
}

impl Gaps {
    /// Takes the answer to a fetch from the offset `from`.
    pub fn note(&mut self, fetched: &Fetched, from: u64) {
        self.start = self.start.max(fetched.start.0);
        if fetched.batches.is_empty() {
            return;
        }
        if fetched.batches.iter().any(|batch| BatchHeader::parse(batch).is_ok_and(|it| it.records < it.offsets)) {
            self.superseded_before = self.superseded_before.max(fetched.end.0);
        }
        let horizon = fetched.tombstone_horizon.0;
        self.may_hide_tombstones |= self.tombstone_horizon.is_some_and(|known| known.max(from) < horizon);
        // A follower that lags may tell a lower one, and serve values whose tombstones its leader has dropped.
        self.tombstone_horizon = Some(horizon);
    }
}

pub(super) struct PartitionState {
    pub name: TopicPartition,
    pub topic: TopicId,
    pub placement: Arc<Placement>,
    pub epoch: Epoch,
    pub phase: Phase,
    /// Whether the group wants it back, as of the last sync.
    pub revoking: bool,
    pub revocation: Revocation,
    pub paused: bool,
    /// Nothing is sent for it before this time.
    pub retry_at: Duration,

    /// Whether the offsets below are known.
    pub placed: bool,
    /// The offset after the records that the application has finished with.
    pub finished: u64,
    /// The offset after those that it was handed before it last asked for more. It may still hold some.
    pub acknowledged: u64,
    /// The offset after those that it was handed.
    pub handed: u64,
    /// The offset after those that are prefetched.
    pub fetched: u64,
    /// Where to stop.
    pub end: u64,
    /// Whether the application has been handed records since it last asked for more.
    pub held: bool,
    pub holds: Holds,
    /// Whether it held a message when `finished` was last brought up to date.
    pub awaits_messages: bool,
    /// How many [`PartitionHold`](crate::PartitionHold)s keep it from being released.
    pub partition_holds: usize,
    /// Whether it is to start at the first record, wherever that is by now. It then skips nothing when the start moves.
    pub wants_earliest: bool,
    /// The notice of a reset that the application has yet to come to, and the offset before it. Committing the reset
    /// earlier could hide it for good, since the next owner would start after the gap.
    pub unreported_reset: Option<(u64, u64)>,
    /// Where the last record or seek had left it, if only resets have moved it since.
    pub before_resets: Option<u64>,

    pub batches: VecDeque<Bytes>,
    pub bytes: usize,
    /// Whether the partition is in the inbox's queue of those with batches.
    pub lined_up: bool,
    pub fetching: Fetching,
    pub gaps: Gaps,
    pub commits: Commits,
    generation: u64,
}

impl PartitionState {
    pub fn new(name: TopicPartition, topic: TopicId, placement: Arc<Placement>, epoch: Epoch, phase: Phase) -> Self {
        Self {
            name,
            topic,
            placement,
            epoch,
            phase,
            revoking: false,
            revocation: Revocation::None,
            paused: false,
            retry_at: Duration::ZERO,
            placed: false,
            finished: 0,
            acknowledged: 0,
            handed: 0,
            fetched: 0,
            end: u64::MAX,
            held: false,
            holds: Holds::default(),
            awaits_messages: false,
            partition_holds: 0,
            wants_earliest: false,
            unreported_reset: None,
            before_resets: None,
            batches: VecDeque::new(),
            bytes: 0,
            lined_up: false,
            fetching: Fetching::default(),
            gaps: Gaps::default(),
            commits: Commits::default(),
            generation: 0,
        }
    }

    pub fn token(&self) -> FencingToken {
        FencingToken { group: self.placement.group, epoch: self.epoch, generation: self.generation }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Ended { .. })
    }

    /// Whether the partition's leader would take a commit.
    pub fn is_claimed(&self) -> bool {
        matches!(self.phase, Phase::Unlocated(_) | Phase::Locating(_) | Phase::Reading)
    }

    /// Whether its start is being found, as opposed to known or out of reach.
    pub fn is_being_placed(&self, now: Duration) -> bool {
        !self.placed && self.retry_at <= now
    }

    pub fn wants_records(&self) -> bool {
        self.phase == Phase::Reading && self.revocation == Revocation::None && !self.paused && self.fetched < self.end
    }

    pub fn is_at_end(&self) -> bool {
        self.phase == Phase::Reading && self.handed >= self.end
    }

    /// Drops what is prefetched, and voids what is being fetched, looked up or decoded.
    pub fn rewind(&mut self) {
        self.generation += 1;
        self.batches.clear();
        self.bytes = 0;
        self.fetched = self.handed;
        self.fetching = Fetching::default();
        if let Phase::Locating(spec) = self.phase {
            self.phase = Phase::Unlocated(spec);
        }
    }

    /// Makes `offset` the next to hand out.
    pub fn place(&mut self, offset: u64) {
        self.placed = true;
        self.handed = offset;
        self.holds.truncate(offset);
        // It moves back at once, but forwards only past records that the application is known to have finished with.
        let is_finished = !self.held && self.finished == self.acknowledged;
        self.finished = if is_finished { offset } else { self.finished.min(offset) };
        self.acknowledged = if self.held { self.acknowledged.min(offset) } else { offset };
        if self.is_claimed() {
            self.phase = Phase::Reading;
        }
        self.retry_at = Duration::ZERO;
        self.rewind();
    }

    /// Goes where the application wants, which outdates any reset and any panic.
    pub fn seek(&mut self, offset: u64) {
        (self.unreported_reset, self.before_resets, self.wants_earliest) = (None, None, false);
        self.holds.clear_failures();
        self.place(offset);
    }

    /// Starts in a partition that the group has never committed. A `pinned` start is committed, because the next
    /// owner would find another.
    pub fn start_at(&mut self, offset: u64, pinned: bool) {
        self.place(offset);
        self.commits.requested = Some(offset);
        self.wants_earliest = !pinned;
        if !pinned {
            self.commits.confirmed = Some(offset);
        } else if self.commits.is_idle() {
            self.commits.request(offset);
        }
    }

    /// Whether its next owner would repeat nothing that the application was handed.
    pub fn is_committed(&self) -> bool {
        !self.placed || self.commits.confirmed >= Some(self.before_resets.unwrap_or(u64::MAX).min(self.handed))
    }

    /// The offset after all that the application knows of.
    pub fn shown(&self) -> u64 {
        self.unreported_reset.map_or(self.handed, |(_, before)| before)
    }

    pub fn needs_commit(&self) -> bool {
        self.placed && self.is_claimed() && self.commits.requested != Some(self.finished)
    }

    /// Whether automatic commits have stored all that they are to.
    pub fn is_settled(&self) -> bool {
        !self.needs_commit() && (self.commits.confirmed.is_some() || !self.placed || !self.is_claimed())
    }

    /// Moves `finished` past the messages that the application has dropped.
    pub fn update_finished(&mut self) {
        let known = self.holds.first_failed();
        let (held, failed) = (self.holds.first_held(), self.holds.first_failed());
        if let Some(offset) = failed.filter(|_| known.is_none()) {
            tracing::warn!("automatic commits of {} stop at offset {offset}, which was dropped in a panic", self.name);
        }
        self.awaits_messages = held.is_some();
        self.finished = failed.or(held).map_or(self.acknowledged, |first| first.min(self.acknowledged));
    }

    /// Commits what the application has finished with, up to a reset that it has yet to come to.
    pub fn commit_finished(&mut self) {
        let offset = self.unreported_reset.map_or(self.finished, |(_, before)| before.min(self.finished));
        // A reset backwards means that the offsets before it lie beyond the partition's end.
        let is_rewound = self.shown() > self.handed;
        if self.needs_commit() && self.commits.requested != Some(offset) && !is_rewound {
            self.commits.requested = Some(offset);
            self.commits.request(offset);
        }
    }

    /// Queues a fetched batch. Its checksum is left to the application's thread.
    pub fn accept(&mut self, batch: Bytes) -> Result<()> {
        let header = BatchHeader::parse(&batch).map_err(ServerError::from)?;
        if header.base_offset.0 > self.fetched {
            let fault = format!("the node skipped from offset {} to {}", self.fetched, header.base_offset);
            return Err(Error::coded(ErrorCode::Damaged, format!("{fault}; check its log for damage")));
        }
        if header.end_offset().0 > self.fetched && self.fetched < self.end {
            self.fetched = header.end_offset().0;
            self.bytes += batch.len();
            self.batches.push_back(batch);
        }
        Ok(())
    }
}

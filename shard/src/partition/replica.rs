//! A partition as the state machine of a consensus group.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use corelog_consensus::{Entry, ReadIndex};
use corelog_partition::{
    Chunk, Command, KIND_CHUNK, KIND_COMMAND, KIND_RECORDS, Partition, UncommittedBatches, UncommittedOffsets,
};
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::Traffic;
use corelog_protocol::{Index, LogChecksum, Offset, Term, Timestamp};
use corelog_store::{Damage, KIND_LOST, Records};

use super::announcer::Announcer;
use super::compaction::PassSchedule;
use super::damage::lost_until;
use super::fetch::FollowerState;
use super::replies::{PendingRead, Replies, Waiter};
use super::retention::RetentionState;
use crate::context::{Answers, ReadOwner};

use crate::metrics::ShardCounters;
use crate::raft::{HostedReplica, StateMachine};

/// Fewer entries than this are not worth a snapshot and a checkpoint.
pub(super) const FEW_ENTRIES: u64 = 256;

pub(super) type HostedPartition = HostedReplica<PartitionReplica>;

#[derive(Default)]
pub(crate) struct PartitionReplica {
    pub(super) state: Partition,
    pub(super) leader: Option<Box<LeaderState>>,
    pub(super) follower: Option<Box<FollowerState>>,
    /// Whether the state has changed other than by an entry since the replica was last processed.
    pub(super) has_leapt: bool,
    /// Since the last [`StatsScan`](super::StatsScan).
    pub(super) traffic: Cell<Traffic>,
}

/// What a leader holds for one term.
pub(super) struct LeaderState {
    pub term: Term,
    pub batches: UncommittedBatches,
    /// Who is answered when an index is applied, in order.
    pub waiters: VecDeque<(Index, Waiter)>,
    pub commits: UncommittedOffsets,
    /// Who is answered when a read is confirmed, in order.
    pub reads: VecDeque<(ReadIndex, PendingRead)>,
    /// Whether the metadata may want other members than the group has, or another leader.
    pub placement_due: bool,
    pub announcer: Announcer,

    /// How many consumer groups had been deleted when the leader last looked for their offsets.
    pub deletions_seen: u64,
    pub expiry: RetentionState,
    pub compaction: PassSchedule,
}

impl LeaderState {
    pub fn new(term: Term) -> Self {
        let (batches, waiters, commits, reads, announcer, expiry, compaction) = Default::default();
        Self {
            term,
            batches,
            waiters,
            commits,
            reads,
            placement_due: true,
            announcer,
            deletions_seen: 0,
            expiry,
            compaction,
        }
    }
}

impl PartitionReplica {
    /// Makes a leader look at the placement again.
    pub fn placement_changed(&mut self) {
        if let Some(leader) = &mut self.leader {
            leader.placement_due = true;
        }
    }

    /// Whether the snapshot can replace the whole log, as no records are left. So a partition that has expired keeps
    /// nothing in the log files.
    pub(super) fn needs_no_entries(&self, applied: Index) -> bool {
        let start = self.state.start();
        self.state.history().is_none()
            && self.state.records_from(start) == 0
            && (start > Offset(0) || applied.0 >= FEW_ENTRIES)
    }

    /// Whether this replica leads, and a consumer group has claimed the partition or may be doing so.
    pub fn may_hold_offsets(&self) -> bool {
        let is_claimed = self.state.consumer_groups().next().is_some();
        self.leader.as_ref().is_some_and(|leader| is_claimed || !leader.waiters.is_empty())
    }

    /// Applies one committed entry, and answers its waiters.
    pub(super) fn apply(
        &mut self,
        entry: &corelog_store::Entry,
        replies: &mut Replies,
        answers: &mut Answers,
        report_gap: impl FnOnce(Range<Offset>),
    ) -> Result<(), String> {
        // Replicas drop the entries of an empty partition at different times. If one kept them behind the next batch,
        // it could ask its peers in vain for a repair that starts there.
        let previous = Index(entry.index).previous();
        if entry.records.is_some() && self.needs_no_entries(previous) {
            self.state.release_through(previous);
        }
        let outcome = match entry.kind {
            KIND_RECORDS => self.state.apply_records(&entry.payload, Timestamp(entry.logged_at)).map(Ok),
            KIND_COMMAND => Command::decode(&entry.payload).map(|command| self.state.apply_command(command)),
            KIND_CHUNK => {
                self.state.apply_chunk(Index(entry.index));
                Ok(Ok(()))
            }
            KIND_LOST => {
                self.state.apply_loss(lost_until(entry).unwrap_or_default());
                Ok(Ok(()))
            }
            ..Entry::FIRST_HOST_KIND => {
                let floor = Entry::offset_floor(entry.kind, &entry.payload).unwrap_or_default();
                self.state.apply_floor(floor).map(|gap| gap.map_or((), report_gap)).map(Ok)
            }
            kind => return Err(format!("entry {} is of kind {kind}, which needs a newer release", entry.index)),
        };
        let outcome = outcome.map_err(|error| error.to_string())?;
        let Some(leader) = &mut self.leader else { return Ok(()) };
        while let Some((_, waiter)) = leader.waiters.pop_front_if(|(index, _)| index.0 <= entry.index) {
            // A duplicate batch waits at whatever entry was last, and has no part in that entry's outcome.
            let outcome = if matches!(waiter, Waiter::Produce(..)) { Ok(()) } else { outcome.clone() };
            replies.resolve(waiter, outcome.map(|()| &self.state), answers);
        }
        Ok(())
    }

    pub(super) fn count_traffic(&self, traffic: Traffic, counters: &mut ShardCounters) {
        let mut uncounted = self.traffic.get();
        uncounted += traffic;
        self.traffic.set(uncounted);
        counters.traffic += traffic;
    }
}

impl StateMachine for PartitionReplica {
    const HOLDS_RECORDS: bool = true;
    const READ_OWNER: ReadOwner = ReadOwner::PartitionReplica;

    /// The leader has checked the records, but TCP's own checksum is too weak to rule out damage in transit.
    fn is_sound(entry: &Entry) -> bool {
        match entry.kind {
            KIND_RECORDS => BatchHeader::verify(&entry.payload).and_then(BatchHeader::dense).is_ok(),
            KIND_CHUNK => Chunk::is_intact(&entry.payload),
            _ => true,
        }
    }

    fn records(entry: &Entry) -> Option<Records> {
        if entry.kind == KIND_LOST {
            return Records::of_placeholder(&entry.payload);
        }
        let header = (entry.kind == KIND_RECORDS).then(|| BatchHeader::parse(&entry.payload))?.ok()?;
        Some(Records { first_offset: header.base_offset.0, count: header.records, max_time: header.max_timestamp.0 })
    }

    fn log_checksum(&mut self) -> &mut Option<LogChecksum> {
        &mut self.state.log_checksum
    }

    fn snapshot(&self) -> Bytes {
        self.state.snapshot()
    }

    fn install(&mut self, snapshot: &[u8]) -> Result<(), String> {
        self.state = Partition::restore(snapshot).map_err(|error| error.to_string())?;
        self.has_leapt = true;
        Ok(())
    }

    fn droppable(&self, applied: Index) -> Index {
        if self.needs_no_entries(applied) { applied } else { self.state.droppable() }
    }

    fn pass_over(&mut self, damage: &Damage) {
        self.state.apply_loss(Offset(damage.offsets.end));
        self.has_leapt = true;
    }
}

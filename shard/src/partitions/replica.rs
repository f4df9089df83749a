//! A partition as the state machine of a consensus group.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use corelog_consensus::{Entry, ReadIndex};
use corelog_partition::{CommitTail, KIND_RECORDS, Partition, Tail};
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::Traffic;
use corelog_protocol::{Index, LogChecksum, Offset, Term};
use corelog_store::{Damage, KIND_LOST, Records};

use super::reads::FreshRead;
use super::retention::Expiry;
use super::tally::Waiter;
use crate::groups::Machine;

/// Fewer entries than this are not worth a snapshot and a checkpoint.
pub(super) const FEW_ENTRIES: u64 = 256;

#[derive(Default)]
pub(crate) struct PartitionReplica {
    pub(super) state: Partition,
    pub(super) office: Option<Box<Office>>,
    /// Since the last census.
    pub(super) traffic: Cell<Traffic>,
}

/// What a leader holds for one term.
pub(super) struct Office {
    pub term: Term,
    pub tail: Tail,
    /// Who is answered when an index is applied, in order.
    pub waiters: VecDeque<(Index, Waiter)>,
    pub commits: CommitTail,
    /// Who is answered when a read is confirmed, in order.
    pub reads: VecDeque<(ReadIndex, FreshRead)>,
    /// Whether the metadata may want other members than the group has, or another leader.
    pub steering: bool,
    /// When the partition goes back to its preferred leader, if that keeps up until then.
    pub return_at: Option<Duration>,
    /// How many consumer groups had been deleted when it last looked for their offsets.
    pub deletions_seen: u64,
    pub expiry: Expiry,
}

impl PartitionReplica {
    /// Makes its leader look at the placement again.
    pub fn placement_changed(&mut self) {
        if let Some(office) = &mut self.office {
            office.steering = true;
        }
    }

    /// Without records, the snapshot says it all. So a partition that has expired keeps nothing in the log files.
    pub(super) fn needs_no_entries(&self, applied: Index) -> bool {
        let start = self.state.start();
        self.state.records_from(start) == 0 && (start > Offset(0) || applied.0 >= FEW_ENTRIES)
    }

    /// Whether it leads, and a consumer group has claimed it or may be doing so.
    pub fn may_hold_offsets(&self) -> bool {
        self.office
            .as_ref()
            .is_some_and(|office| self.state.consumer_groups().next().is_some() || !office.waiters.is_empty())
    }
}

impl Machine for PartitionReplica {
    const HOLDS_RECORDS: bool = true;

    /// The leader has checked the records, but TCP's own checksum is too weak to vouch for the way here.
    fn is_sound(entry: &Entry) -> bool {
        entry.kind != KIND_RECORDS || BatchHeader::verify(&entry.payload).is_ok()
    }

    fn records(entry: &Entry) -> Option<Records> {
        if entry.kind == KIND_LOST {
            return Records::of_lost(&entry.payload);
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
        Ok(())
    }

    fn droppable(&self, applied: Index) -> Index {
        if self.needs_no_entries(applied) { applied } else { self.state.droppable() }
    }

    fn pass_over(&mut self, damage: &Damage) {
        self.state.apply_loss(Offset(damage.offsets.end));
    }
}

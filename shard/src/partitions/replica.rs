//! A partition as the state machine of a consensus group.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use corelog_consensus::Entry;
use corelog_partition::{KIND_RECORDS, Partition, Tail};
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::Traffic;
use corelog_protocol::{Index, Offset, Term};
use corelog_store::{Damage, KIND_LOST, Records};

use super::retention::Expiry;
use super::tally::Waiter;
use crate::groups::Machine;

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
    /// Offsets beyond the end that readers have asked for, each with the barrier that was logged then.
    pub doubts: VecDeque<(Offset, Index)>,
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

    fn snapshot(&self) -> Bytes {
        self.state.snapshot()
    }

    fn install(&mut self, snapshot: &[u8]) -> Result<(), String> {
        self.state = Partition::restore(snapshot).map_err(|error| error.to_string())?;
        Ok(())
    }

    /// Without records, the snapshot says it all. So a partition that has expired keeps nothing in the log files.
    fn droppable(&self, applied: Index) -> Index {
        let expired = self.state.start() == self.state.end() && self.state.start() > Offset(0);
        if expired { applied } else { self.state.droppable() }
    }

    fn pass_over(&mut self, damage: &Damage) {
        self.state.apply_loss(Offset(damage.offsets.end));
    }
}

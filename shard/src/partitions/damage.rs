//! What clients are told about damaged records and gaps.

use std::ops::Range;

use corelog_metadata::View;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Offset, ServerError};
use corelog_runtime::Io;
use corelog_store::{Entry, KIND_LOST, ReadError};

use super::Partitions;
use crate::ports::Ports;

/// If the entry stands for records that were given up, the offset after them.
pub(super) fn lost_until(entry: &Entry) -> Option<Offset> {
    let records = entry.records.filter(|_| entry.kind == KIND_LOST)?;
    Some(Offset(records.first_offset.saturating_add(records.count.into())))
}

/// Tells the operator that a partition has passed over offsets.
pub(super) fn report_gap(group: ConsensusGroupId, Range { start, end }: Range<Offset>, view: &View) {
    let name = view.locate(group).map_or_else(
        || format!("the partition of consensus group {group}"),
        |(topic, number)| format!("partition {number} of topic `{}`", topic.name),
    );
    tracing::warn!("{name} leaves offsets {start} to before {end} as a gap: any records that they held are lost");
}

impl Partitions {
    /// Why stored records cannot be read. It is final only once every other replica has said that it lacks them too.
    pub(super) fn unreadable<I: Io>(&self, group: ConsensusGroupId, error: ReadError, ports: &Ports<I>) -> ServerError {
        let ReadError::Damaged { first_index, last_index, first_offset, end_offset } = error else {
            return ServerError::new(ErrorCode::Unavailable, error);
        };
        let offsets = format!("the records from offset {first_offset} to before {end_offset}");
        let lost = self.groups.lost(group, ports);
        if lost.iter().any(|range| range.first_index <= first_index && last_index <= range.last_index) {
            let remedy = "read on after them, or give them up with `corelog topic accept-loss`";
            ServerError::new(ErrorCode::Damaged, format!("{offsets} are damaged on every replica; {remedy}"))
        } else {
            let text = format!("{offsets} are damaged here and wait for another replica's copy; check that all are up");
            ServerError::new(ErrorCode::Unavailable, text)
        }
    }
}

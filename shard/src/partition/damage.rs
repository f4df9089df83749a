//! Recognizing and reporting gaps: offsets whose records are lost.

use std::ops::Range;

use corelog_metadata::View;
use corelog_protocol::{ConsensusGroupId, Offset};
use corelog_store::{Entry, KIND_LOST};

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

//! Noticing records that are deleted before a consumer group has committed them.

use corelog_metadata::View;
use corelog_partition::{Command, KIND_COMMAND, Partition};
use corelog_protocol::ConsensusGroupId;
use corelog_store::Entry;

/// The uncommitted records that applying `entry` will delete, summed over the consumer groups. One that has never
/// committed starts at the first record, wherever that is, so it skips none.
pub(super) fn count_skipped(group: ConsensusGroupId, state: &Partition, entry: &Entry, view: &View) -> u64 {
    let command = (entry.kind == KIND_COMMAND).then(|| Command::decode(&entry.payload));
    let Some(Ok(Command::Trim { start, .. })) = command else { return 0 };
    let mut total = 0u64;
    for consumer_group in state.consumer_groups() {
        let Some(committed) = state.progress(consumer_group).committed else { continue };
        let Some((name, _)) = view.consumer_groups.name_and_size(consumer_group) else { continue };
        let skipped = state.records_from(committed).saturating_sub(state.records_from(start));
        total = total.saturating_add(skipped);
        // Only when the start first passes the offset, or a consumer group that has stopped would be logged at every
        // trim.
        if skipped > 0
            && committed >= state.start()
            && let Some((topic, number)) = view.locate(group)
        {
            tracing::warn!(
                "partition {number} of topic `{}` deletes records that group `{name}` has not committed, from offset \
                 {committed} on",
                topic.name
            );
        }
    }
    total
}

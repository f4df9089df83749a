//! Which claims and commits a leader can answer without logging them.
//!
//! A commit of the stored offset still outranks the commits with lower numbers, and one of those may be on its way to
//! the next leader. So it stays out of the log only if its number follows the last without a hole: all commits that it
//! outranks are then known, and those that were not logged hold the stored offset.

use std::collections::BTreeMap;

use corelog_protocol::{ConsumerGroupId, Index, ServerError};

use crate::{Command, Partition};

/// What a leader has done in its term with the claims and commits of each consumer group. Drop it when the term ends.
#[derive(Debug, Default)]
pub struct UncommittedOffsets(BTreeMap<ConsumerGroupId, Latest>);

#[derive(Debug, Default)]
struct Latest {
    logged: Index,
    /// The number of the last commit since then, or 0.
    unlogged: u64,
}

impl UncommittedOffsets {
    /// The outcome of a claim or a commit that needs no entry. It holds only if the leader has no successor yet.
    pub fn answer(
        &mut self,
        state: &Partition,
        applied: Index,
        consumer_group: ConsumerGroupId,
        command: &Command,
    ) -> Option<Result<(), ServerError>> {
        let latest = self.0.get(&consumer_group);
        if latest.is_some_and(|latest| latest.logged > applied) {
            return None;
        }
        let mut before = state.cursors.get(consumer_group).cloned();
        if let Some((before, latest)) = before.as_mut().zip(latest) {
            before.number = before.number.max(latest.unlogged);
        }
        let after = match state.cursors.after(before.as_ref(), command, state.end()) {
            Ok(after) => after,
            Err(refusal) => return Some(Err(refusal)),
        };
        before.filter(|before| after.holds_the_same(before) && after.number - before.number <= 1)?;
        self.0.entry(consumer_group).or_default().unlogged = after.number;
        Some(Ok(()))
    }

    /// Counts a claim or a commit as logged.
    pub fn record(&mut self, consumer_group: ConsumerGroupId, index: Index) {
        self.0.insert(consumer_group, Latest { logged: index, unlogged: 0 });
    }

    /// Forgets a consumer group that has been deleted.
    pub fn forget(&mut self, consumer_group: ConsumerGroupId) {
        self.0.remove(&consumer_group);
    }
}

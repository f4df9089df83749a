//! Who has asked to be told when a partition changes. A fetch session costs nothing more than this while it is quiet.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use corelog_protocol::{ConsensusGroupId, ShardId};

use crate::context::WatcherId;

/// Its memory counts against the budget of the sessions' own shards.
#[derive(Default)]
pub(crate) struct Watchers {
    waiting: BTreeSet<(ConsensusGroupId, WatcherId)>,
    /// What each watcher is to be told at the end of the round.
    changes: BTreeMap<WatcherId, Vec<ConsensusGroupId>>,
}

impl Watchers {
    pub(super) fn add(&mut self, watcher: WatcherId, group: ConsensusGroupId) {
        self.waiting.insert((group, watcher));
    }

    pub fn remove(&mut self, watcher: WatcherId, groups: Vec<ConsensusGroupId>) {
        groups.into_iter().for_each(|group| _ = self.waiting.remove(&(group, watcher)));
    }

    pub(super) fn first_of(&self, group: ConsensusGroupId) -> Option<WatcherId> {
        let (found, watcher) = self.waiting.range((group, WatcherId { shard: ShardId(0), number: 0 })..).next()?;
        (*found == group).then_some(*watcher)
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = ConsensusGroupId> {
        self.waiting.iter().map(|(group, _)| *group)
    }

    /// Tells a watcher of a change, which ends its wait for that partition.
    pub(super) fn tell(&mut self, watcher: WatcherId, group: ConsensusGroupId) {
        self.waiting.remove(&(group, watcher));
        self.changes.entry(watcher).or_default().push(group);
    }

    pub fn take_changes(&mut self) -> BTreeMap<WatcherId, Vec<ConsensusGroupId>> {
        mem::take(&mut self.changes)
    }
}

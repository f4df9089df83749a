//! Who leads each partition of the cluster, as far as this node has heard. It is never stored.
//!
//! Only a leader speaks for its term, and a later term replaces an earlier one. So news may arrive by any path and in
//! any order, and a partition's term never goes back.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use corelog_kafka::Leadership;
use corelog_metadata::{Partition, View};
use corelog_protocol::{ConsensusGroupId, NodeId, Term};
use serde::{Deserialize, Serialize};

/// More than twice the partitions that the metadata has room for.
const CAPACITY: usize = 1 << 23;
/// The entries that one call of [`LeaderTable::sweep`] looks at.
const SWEEP_SLICE: usize = 2048;

/// One process of a node. What it has said of its leaderships ends with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub node: NodeId,
    pub boot: u64,
}

/// What a leader says of its partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub group: ConsensusGroupId,
    pub term: Term,
    /// Rises with each announcement of the term.
    pub version: u32,
    /// Empty once the leader has resigned.
    pub in_sync: Box<[NodeId]>,
}

/// How a live node is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reach {
    pub boot: u64,
    /// A node that has a link to it, if this one has none.
    pub relay: Option<NodeId>,
}

/// The node's one table. Shards write to it only when a leader or its in-sync replicas change.
#[derive(Default)]
pub(crate) struct SharedLeaders {
    table: RwLock<LeaderTable>,
    has_news: AtomicBool,
}

#[derive(Default)]
pub(crate) struct LeaderTable {
    by_group: BTreeMap<ConsensusGroupId, Entry>,
    /// Each node's entries, in the order in which they came.
    by_leader: BTreeMap<(NodeId, u64), ConsensusGroupId>,
    /// The number of the latest change.
    changes: u64,
    swept: ConsensusGroupId,
    pub alive: BTreeMap<NodeId, Reach>,
}

struct Entry {
    leader: Process,
    announcement: Announcement,
    change: u64,
}

impl SharedLeaders {
    pub fn read(&self) -> RwLockReadGuard<'_, LeaderTable> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, LeaderTable> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes what a leader has announced. False if the table is full.
    pub fn merge(&self, leader: Process, announcements: impl IntoIterator<Item = Announcement>) -> bool {
        let mut table = self.write();
        self.has_news.store(true, Ordering::Release);
        announcements.into_iter().all(|announcement| table.merge(leader, announcement))
    }

    /// Whether anything was merged since this was last asked.
    pub fn take_news(&self) -> bool {
        self.has_news.load(Ordering::Acquire) && self.has_news.swap(false, Ordering::AcqRel)
    }
}

impl LeaderTable {
    /// The partition's latest term, and its leader if that is alive and has not resigned.
    pub fn leadership(&self, group: ConsensusGroupId) -> Option<Leadership> {
        let Entry { leader, announcement: Announcement { term, in_sync, .. }, .. } = self.by_group.get(&group)?;
        let leads = !in_sync.is_empty() && self.runs(*leader);
        let in_sync = if leads { in_sync.to_vec() } else { Vec::new() };
        Some(Leadership { term: *term, leader: leads.then_some(leader.node), in_sync })
    }

    /// Whether a partition has no leader, and too few live replicas to elect one.
    pub fn is_offline(&self, partition: &Partition) -> bool {
        let alive = partition.replicas.iter().filter(|replica| self.alive.contains_key(&replica.node));
        2 * alive.count() <= partition.replicas.len()
            && self.leadership(partition.group).is_none_or(|it| it.leader.is_none())
    }

    /// What `leader` has announced after the change `cursor`, from `limit` entries at most. Moves the cursor.
    pub fn announced_since(&self, leader: Process, cursor: &mut u64, limit: usize) -> Vec<Announcement> {
        let changes = self.by_leader.range((leader.node, *cursor + 1)..=(leader.node, u64::MAX));
        let entries = changes.map(|(_, group)| &self.by_group[group]).inspect(|entry| *cursor = entry.change);
        entries.filter(|entry| entry.leader == leader).take(limit).map(|entry| entry.announcement.clone()).collect()
    }

    /// Drops a slice of the entries of deleted partitions, if there can be any.
    pub fn sweep(&mut self, view: &View) {
        if self.by_group.len() as u64 <= view.topics.partition_count() {
            return;
        }
        let slice: Vec<_> = self.by_group.range(self.swept..).take(SWEEP_SLICE).map(|(group, _)| *group).collect();
        self.swept = slice.get(SWEEP_SLICE - 1).copied().unwrap_or_default();
        // A partition that the view has yet to hear of stays, since nobody would announce it again.
        slice.into_iter().filter(|group| view.topics.is_deleted(*group)).for_each(|group| self.remove(group));
    }

    fn runs(&self, process: Process) -> bool {
        self.alive.get(&process.node).is_some_and(|reach| reach.boot == process.boot)
    }

    fn merge(&mut self, leader: Process, announcement: Announcement) -> bool {
        let Announcement { group, term, version, .. } = announcement;
        match self.by_group.get(&group) {
            // A sole replica that has lost the end of its log may come back in a term that it has had before.
            Some(known) if known.leader.node == leader.node && known.leader != leader && !self.runs(known.leader) => {
                self.remove(group)
            }
            Some(known) if (known.announcement.term, known.announcement.version) >= (term, version) => return true,
            None if self.by_group.len() >= CAPACITY => return false,
            _ => self.remove(group),
        }
        self.changes += 1;
        self.by_leader.insert((leader.node, self.changes), group);
        self.by_group.insert(group, Entry { leader, announcement, change: self.changes });
        true
    }

    fn remove(&mut self, group: ConsensusGroupId) {
        if let Some(entry) = self.by_group.remove(&group) {
            self.by_leader.remove(&(entry.leader.node, entry.change));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: ConsensusGroupId = ConsensusGroupId(7);

    fn process(node: u32) -> Process {
        Process { node: NodeId(node), boot: 1 }
    }

    fn says(term: u32, version: u32, in_sync: &[u32]) -> Announcement {
        Announcement { group: GROUP, term: Term(term), version, in_sync: in_sync.iter().copied().map(NodeId).collect() }
    }

    fn table() -> LeaderTable {
        let alive = [1, 2].map(|node| (NodeId(node), Reach { boot: 1, relay: None })).into();
        LeaderTable { alive, ..LeaderTable::default() }
    }

    #[test]
    fn the_order_of_news_does_not_matter() {
        let news = [(1, says(4, 1, &[1, 2])), (1, says(4, 2, &[])), (2, says(5, 1, &[2])), (2, says(5, 2, &[1, 2]))];
        for first in 0..news.len() {
            let mut table = table();
            for (node, announcement) in news.iter().rev().cycle().skip(first).take(news.len()) {
                table.merge(process(*node), announcement.clone());
            }
            let in_sync = vec![NodeId(1), NodeId(2)];
            assert_eq!(table.leadership(GROUP), Some(Leadership { term: Term(5), leader: Some(NodeId(2)), in_sync }));
            assert_eq!(table.announced_since(process(1), &mut 0, 9), []);
            assert_eq!(table.announced_since(process(2), &mut 0, 9), [says(5, 2, &[1, 2])]);
        }
    }

    #[test]
    fn a_leader_that_has_restarted_leaves_only_its_term() {
        let mut table = table();
        table.merge(process(1), says(4, 1, &[1, 2]));
        table.alive.insert(NodeId(1), Reach { boot: 2, relay: None });
        assert_eq!(table.leadership(GROUP), Some(Leadership { term: Term(4), leader: None, in_sync: Vec::new() }));
    }
}

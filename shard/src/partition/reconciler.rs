//! Starting and deleting this shard's replicas, so that they match the metadata.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use corelog_consensus::{Member, Membership};
use corelog_metadata::{Partition, Topic, View};
use corelog_protocol::{ConsensusGroupId, NodeId, ReplicaId, Revision};
use corelog_runtime::Io;
use corelog_store::{LogId, RecoveredLog};

use super::Partitions;
use super::replica::PartitionReplica;
use crate::context::ShardContext;
use crate::peer::Endpoint;
use crate::raft::{NewReplica, StartMode, log_id};

/// The groups that are looked at in one round.
const SLICE: usize = 256;

/// Must only be shown current views. An older view could name a replica that this shard has since deleted, and starting
/// that again, empty, would let it vote twice.
pub(crate) struct Reconciler {
    me: Endpoint,
    shards: u16,
    /// Logs found on disk that have no running replica. A log that the metadata never mentions stays here, untouched.
    dormant: BTreeMap<LogId, RecoveredLog>,
    last: Option<View>,
    work: BTreeSet<ConsensusGroupId>,
    /// Groups that wait for a placement revision to be settled, to change members or to delete the listed replicas.
    deferred: VecDeque<(Revision, ConsensusGroupId, Vec<ReplicaId>)>,
}

impl Reconciler {
    pub fn new(me: Endpoint, shards: u16, recovered: Vec<RecoveredLog>) -> Self {
        let work = recovered.iter().map(|log| ConsensusGroupId(log.id.group)).collect();
        let dormant = recovered.into_iter().map(|log| (log.id, log)).collect();
        Self { me, shards, dormant, last: None, work, deferred: VecDeque::new() }
    }

    /// Notes the groups that a new view may have changed.
    pub fn follow(&mut self, view: &View, partitions: &Partitions) {
        if self.last.as_ref().is_some_and(|last| last.revision() == view.revision()) {
            return;
        }
        let Some(last) = self.last.replace(view.clone()) else {
            return self.note(view.topics().flat_map(|topic| &topic.partitions));
        };
        self.note_deleted_consumer_groups(&last, view, partitions);
        if last.placement_revision() == view.placement_revision() {
            return;
        }
        if !departing_nodes(&last).eq(departing_nodes(view)) {
            self.note_leaders(partitions);
        }
        for id in view.topics_changed_since(&last) {
            match (last.topic(id), view.topic(id)) {
                (Some(old), Some(new)) => self.note_changes(old, new),
                (old, new) => self.note(old.or(new).into_iter().flat_map(|topic| &topic.partitions)),
            }
        }
    }

    /// Wakes the leaders that may hold the offsets of deleted consumer groups. The leaders of a topic that the consumer
    /// group had already left find out when they are next processed, at the latest by the sweep.
    fn note_deleted_consumer_groups(&mut self, last: &View, view: &View, partitions: &Partitions) {
        let groups = &partitions.replicas.groups;
        let may_hold_offsets = |group: &_| groups.get(*group).is_some_and(|hosted| hosted.machine.may_hold_offsets());
        let Some(deleted) = view.consumer_groups.deleted_since(last.consumer_groups.deleted_count()) else {
            return self.work.extend(groups.iter().map(|hosted| hosted.group).filter(may_hold_offsets));
        };
        let topics: BTreeSet<_> = deleted.flat_map(|group| &group.topics).collect();
        let read = topics.into_iter().filter_map(|id| view.topic(*id)).flat_map(|topic| &topic.partitions);
        self.work.extend(read.map(|partition| partition.group).filter(may_hold_offsets));
    }

    /// Has every leader on this shard look again at who should lead.
    pub fn note_leaders(&mut self, partitions: &Partitions) {
        let leaders = partitions.replicas.groups.iter().filter(|hosted| hosted.raft.is_leader());
        self.work.extend(leaders.map(|hosted| hosted.group));
    }

    fn note_changes(&mut self, old: &Topic, new: &Topic) {
        let common = old.partitions.len().min(new.partitions.len());
        let pairs = old.partitions.iter().zip(&new.partitions);
        let changed = pairs.filter(|(before, after)| before != after || old.settings != new.settings);
        self.note(changed.flat_map(|(before, after)| [before, after]));
        self.note(old.partitions[common..].iter().chain(&new.partitions[common..]));
    }

    fn note<'a>(&mut self, partitions: impl IntoIterator<Item = &'a Partition>) {
        let mine = partitions.into_iter().filter(|partition| partition.slot.shard(self.shards) == self.me.shard);
        self.work.extend(mine.map(|partition| partition.group));
    }

    pub fn is_done(&self) -> bool {
        self.work.is_empty()
    }

    /// Does a slice of the work. True if more can be done at once.
    pub fn work<I: Io>(&mut self, view: &View, partitions: &mut Partitions, ctx: &mut ShardContext<I>) -> bool {
        let settled = partitions.placement.settled;
        for _ in 0..SLICE {
            if let Some((_, group, retired)) = self.deferred.pop_front_if(|(revision, ..)| *revision <= settled) {
                for log in retired.into_iter().map(|replica| log_id(group, replica)) {
                    if partitions.replicas.groups.get(group).is_some_and(|hosted| hosted.log() == log) {
                        partitions.remove(group, view, ctx);
                    } else if self.dormant.remove(&log).is_some() {
                        ctx.store.remove(log);
                    }
                }
                self.start_placed(group, view, partitions, ctx);
            } else if let Some(group) = self.work.pop_first() {
                // Readers hear of a deletion at once, although the replica stays until that is settled.
                if view.partition(group).is_none() {
                    partitions.fetcher.wake(group);
                }
                let retired = self.retired(group, view, partitions);
                if !retired.is_empty() || view.partition(group).is_some_and(|it| it.revised > settled) {
                    self.deferred.push_back((view.placement_revision(), group, retired));
                }
                self.start_placed(group, view, partitions, ctx);
            } else {
                return false;
            }
        }
        true
    }

    /// The group's replicas on this shard that an operation has removed. Absence from the metadata deletes nothing.
    fn retired(&self, group: ConsensusGroupId, view: &View, partitions: &Partitions) -> Vec<ReplicaId> {
        let running = partitions.replicas.groups.get(group).map(|hosted| hosted.raft.me().replica);
        let dormant = self.dormant.range(log_id(group, ReplicaId(0))..=log_id(group, ReplicaId(u64::MAX)));
        let replicas = running.into_iter().chain(dormant.map(|(log, _)| ReplicaId(log.replica)));
        replicas.filter(|replica| view.topics.is_retired(*replica)).collect()
    }

    fn start_placed<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        view: &View,
        partitions: &mut Partitions,
        ctx: &mut ShardContext<I>,
    ) {
        if let Some(hosted) = partitions.replicas.groups.get_mut(group) {
            hosted.machine.placement_changed();
            return partitions.replicas.groups.touch(group);
        }
        let Some((topic, number)) = view.locate(group) else { return };
        let partition = &topic.partitions[number as usize];
        let Some(mine) = partition.replicas.iter().find(|replica| replica.node == self.me.node) else { return };
        let mode = match self.dormant.remove(&log_id(group, mine.id)) {
            Some(log) => StartMode::Recovered(log),
            None if mine.founding => {
                let voters = partition.founders().into_iter().map(|(node, replica)| Member { replica, node }).collect();
                StartMode::Founder(Membership { voters, learners: Vec::new() })
            }
            None => {
                tracing::debug!(target: "branch", "replica refilled");
                let others = partition.replicas.iter().filter(|replica| replica.id != mine.id);
                StartMode::Newcomer(others.map(|other| Member { replica: other.id, node: other.node }).collect())
            }
        };
        let (me, machine) = (Member { replica: mine.id, node: mine.node }, PartitionReplica::default());
        partitions.replicas.groups.start(NewReplica { group, slot: partition.slot, me, machine, mode }, ctx);
    }
}

/// The nodes that are draining or being removed.
fn departing_nodes(view: &View) -> impl Iterator<Item = NodeId> {
    view.nodes().map(|node| node.registration.id).filter(|id| !view.nodes.is_active(*id))
}

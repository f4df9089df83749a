//! Collecting the metrics of a shard's partitions, a slice at a time.

use corelog_metadata::View;
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId};
use corelog_runtime::Io;
use corelog_store::Store;

use super::compaction::dirty_bytes;
use super::replica::HostedPartition;
use super::replicas::Replicas;
use crate::metrics::{Lag, PartitionStats, TopicCount};
use crate::raft::HostedReplica;

/// How many replicas and consumer offsets one round looks at.
const SLICE: usize = 512;

/// A pass over all replicas. It reads the replicas' own state, and logs nothing.
#[derive(Default)]
pub(crate) struct StatsScan {
    stats: PartitionStats,
    next: ConsensusGroupId,
    /// Set if replica `next` is already counted, except for its consumer groups from this one on.
    next_reader: Option<ConsumerGroupId>,
}

impl StatsScan {
    /// Counts a slice. True if that was the last. The traffic of topics adds to the totals of the previous scan,
    /// `before`.
    pub fn advance<I: Io>(
        &mut self,
        replicas: &Replicas,
        view: &View,
        before: Option<&PartitionStats>,
        store: &Store<I>,
    ) -> bool {
        let (mut steps, stopped) = (0, (self.next, self.next_reader.take()));
        for hosted @ &HostedReplica { group, .. } in replicas.groups.iter_from(self.next) {
            self.next = group;
            if steps >= SLICE {
                return false;
            }
            steps += 1;
            let resumed = stopped.1.filter(|_| group == stopped.0);
            if resumed.is_none() {
                self.stats.damaged += u64::from(!store.damage(hosted.log()).is_empty());
                self.count_replica(hosted, view, before, store);
            }
            let Some((topic, _)) = hosted.serves().then(|| view.locate(group)).flatten() else { continue };
            for (reader, reads) in view.consumer_groups.offset_holders(topic.id, resumed.unwrap_or_default()) {
                if steps >= SLICE {
                    self.next_reader = Some(reader);
                    return false;
                }
                steps += 1;
                let state = &hosted.machine.state;
                let next = state.progress(reader).committed.or(reads.then(|| state.start()));
                let lag = next.map_or(0, |next| state.records_from(next));
                self.stats.consumer_groups.entry(reader).or_default().add(Lag { sum: lag, max: lag });
            }
        }
        true
    }

    pub fn finish(self) -> PartitionStats {
        self.stats
    }

    fn count_replica<I: Io>(
        &mut self,
        hosted: &HostedPartition,
        view: &View,
        before: Option<&PartitionStats>,
        store: &Store<I>,
    ) {
        let (stats, HostedReplica { raft, machine, .. }) = (&mut self.stats, hosted);
        stats.replicas += 1;
        let Some((topic, number)) = view.locate(hosted.group) else { return };
        let count = stats.topics.entry(topic.id).or_insert_with(|| {
            let traffic = before.and_then(|stats| stats.topics.get(&topic.id)).map(|count| count.traffic);
            TopicCount { traffic: traffic.unwrap_or_default(), ..TopicCount::default() }
        });
        let traffic = machine.traffic.take();
        count.traffic += traffic;
        count.recent_bytes += traffic.bytes();
        stats.leaderless += u64::from(raft.leader().is_none());
        if hosted.serves() {
            count.leaders += 1;
            count.records = count.records.saturating_add(machine.state.records_from(machine.state.start()));
            stats.leaders += 1;
            if topic.settings.rules().needs_keys && machine.state.clean_end() < machine.state.end() {
                stats.dirty_bytes += dirty_bytes(hosted, store);
            }
            let wanted = topic.replicas_of(&topic.partitions[number as usize]);
            stats.under_replicated += u64::from(raft.in_sync().count() < wanted);
            stats.learners += raft.membership().learners.len() as u64;
        }
    }
}

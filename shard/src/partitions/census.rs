//! Counting the partitions of a shard, a slice at a time.

use corelog_metadata::View;
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::{Fetched, Traffic};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, ServerError};
use corelog_runtime::Io;
use corelog_store::Store;

use super::{PartitionReplica, Partitions};
use crate::groups::Hosted;
use crate::metrics::{Census, Lag, Meters, TopicCount};

/// How many replicas and consumer offsets one round looks at.
const SLICE: usize = 512;

/// A census under way. It reads the replicas' own state, and logs nothing.
#[derive(Default)]
pub(crate) struct Counting {
    census: Census,
    next: ConsensusGroupId,
    /// Set if that replica is counted, but for its readers from this one on.
    next_reader: Option<ConsumerGroupId>,
}

impl Counting {
    /// Counts a slice. True if that was the last. The traffic of topics goes on from the census `before`.
    pub fn advance<I: Io>(
        &mut self,
        partitions: &Partitions,
        view: &View,
        before: Option<&Census>,
        store: &Store<I>,
    ) -> bool {
        let (mut steps, stopped) = (0, (self.next, self.next_reader.take()));
        for (group, hosted) in partitions.groups.iter_from(self.next) {
            self.next = group;
            if steps >= SLICE {
                return false;
            }
            steps += 1;
            let resumed = stopped.1.filter(|_| group == stopped.0);
            if resumed.is_none() {
                self.census.damaged += u64::from(!store.damage(hosted.log(group)).is_empty());
                self.count_replica(group, hosted, view, before);
            }
            let Some((topic, _)) = hosted.serves().then(|| view.locate(group)).flatten() else { continue };
            for reader in view.readers(topic.id, resumed.unwrap_or_default()) {
                if steps >= SLICE {
                    self.next_reader = Some(reader);
                    return false;
                }
                steps += 1;
                let state = &hosted.machine.state;
                let lag = state.records_from(state.progress(reader).committed.unwrap_or_default());
                self.census.groups.entry(reader).or_default().add(Lag { sum: lag, max: lag });
            }
        }
        true
    }

    pub fn finish(self) -> Census {
        self.census
    }

    fn count_replica(
        &mut self,
        group: ConsensusGroupId,
        hosted: &Hosted<PartitionReplica>,
        view: &View,
        before: Option<&Census>,
    ) {
        let (census, Hosted { raft, machine, .. }) = (&mut self.census, hosted);
        census.replicas += 1;
        let Some((topic, _)) = view.locate(group) else { return };
        let count = census.topics.entry(topic.id).or_insert_with(|| {
            let traffic = before.and_then(|census| census.topics.get(&topic.id)).map(|count| count.traffic);
            TopicCount { traffic: traffic.unwrap_or_default(), ..TopicCount::default() }
        });
        let traffic = machine.traffic.take();
        count.traffic += traffic;
        count.recent_bytes += traffic.bytes();
        census.leaderless += u64::from(raft.leader().is_none());
        if hosted.serves() {
            count.leaders += 1;
            count.records = count.records.saturating_add(machine.state.records_from(machine.state.start()));
            census.leaders += 1;
            census.under_replicated += u64::from(raft.in_sync().count() < topic.replicas.into());
            census.learners += raft.membership().learners.len() as u64;
        }
    }
}

impl PartitionReplica {
    pub(super) fn count_produced(&self, records: u32, bytes: usize, meters: &mut Meters) {
        self.count(Traffic { records_in: records.into(), bytes_in: bytes as u64, ..Traffic::default() }, meters);
    }

    fn count(&self, traffic: Traffic, meters: &mut Meters) {
        let mut uncounted = self.traffic.get();
        uncounted += traffic;
        self.traffic.set(uncounted);
        meters.traffic += traffic;
    }
}

impl Partitions {
    pub(super) fn count_fetched(
        &self,
        group: ConsensusGroupId,
        fetched: &Result<Fetched, ServerError>,
        meters: &mut Meters,
    ) {
        let (Ok(fetched), Some(hosted)) = (fetched, self.groups.get(group)) else { return };
        let mut traffic = Traffic::default();
        for batch in &fetched.batches {
            traffic.records_out += BatchHeader::parse(batch).map_or(0, |header| u64::from(header.records));
            traffic.bytes_out += batch.len() as u64;
        }
        hosted.machine.count(traffic, meters);
    }
}

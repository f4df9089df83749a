//! What a shard hands over when it is asked.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::{GroupMeasures, ShardMeasures, TopicMeasures, Traffic};
use corelog_protocol::{ConsumerGroupId, NodeId, TopicId};
use corelog_store::Stats;

use super::counters::{AuthCounters, RequestStats, ShardCounters};
use super::top_k::TopK;

/// One shard's figures at the end of a census.
pub struct ShardSample {
    /// The latest scrape that had asked when the census began.
    pub ticket: u64,
    pub at: Duration,
    pub cpu: Duration,
    /// It gives the ids in the census their names.
    pub view: View,
    /// False while the node cannot confirm logins. Whoever asks may have been shut out, and is told no names.
    pub may_name: bool,
    /// Only shard 0 knows it.
    pub metadata_leader: Option<NodeId>,
    pub stats: PartitionStats,
    pub counters: ShardCounters,
    pub requests: RequestStats,
    pub auth_counters: AuthCounters,
    pub forwarded: u64,
    pub connections: u64,
    pub connection_limit: u64,
    pub queues: Vec<QueueUsage>,
    /// The other nodes to which it has no link.
    pub unlinked_nodes: u64,
    pub store: Stats,
    pub disk_full: bool,
    /// How long the oldest write in flight has taken.
    pub write_wait: Duration,
}

/// The memory that one kind of work holds.
pub struct QueueUsage {
    pub name: &'static str,
    pub bytes: u64,
    pub limit: u64,
}

/// The partition replicas of one shard, counted.
#[derive(Default)]
pub struct PartitionStats {
    pub replicas: u64,
    pub leaders: u64,
    /// Replicas that know of no leader.
    pub leaderless: u64,
    pub under_replicated: u64,
    /// Replicas that the leaders here are filling, and that do not vote yet.
    pub learners: u64,
    /// Replicas with entries that wait for a repair.
    pub damaged: u64,
    pub topics: BTreeMap<TopicId, TopicCount>,
    pub groups: BTreeMap<ConsumerGroupId, Lag>,
}

#[derive(Clone, Copy, Default)]
pub struct TopicCount {
    pub leaders: u64,
    /// In the partitions that are led here.
    pub records: u64,
    pub traffic: Traffic,
    /// The bytes of `traffic` that came since the census before.
    pub(crate) recent_bytes: u64,
}

/// The records that a consumer group has not committed.
#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub sum: u64,
    /// The most in one partition.
    pub max: u64,
}

impl Lag {
    pub fn add(&mut self, other: Self) {
        (self.sum, self.max) = (self.sum.saturating_add(other.sum), self.max.max(other.max));
    }
}

impl ShardSample {
    /// What a client is told, with up to `rows` topics and as many groups.
    pub fn measures(&self, boot: u64, rows: usize) -> ShardMeasures {
        let (stats, view) = (&self.stats, &self.view);
        let (mut topics, mut groups) = (TopK::new(rows), TopK::new(rows));
        for (id, it) in &stats.topics {
            topics.offer((it.recent_bytes, it.traffic.bytes(), it.records), *id);
        }
        stats.groups.iter().for_each(|(id, lag)| groups.offer(lag.sum, *id));
        let (topics, groups) = (topics.into_sorted(), groups.into_sorted());
        let topic = |id: &TopicId| {
            let (topic, TopicCount { leaders, records, traffic, .. }) = (view.topic(*id)?, stats.topics[id]);
            let (name, partitions) = (topic.name.clone(), topic.partitions.len() as u64);
            Some(TopicMeasures { name, partitions, leaders, records, traffic })
        };
        let group = |id: &ConsumerGroupId| {
            let ((name, members), lag) = (view.consumer_group(*id)?, stats.groups[id]);
            Some(GroupMeasures { name: name.clone(), members: members as u64, lag: lag.sum, max_lag: lag.max })
        };
        ShardMeasures {
            boot,
            at_us: self.at.as_micros() as u64,
            cpu_us: self.cpu.as_micros() as u64,
            requests: self.requests.answered(),
            errors: self.requests.errors(),
            traffic: self.counters.traffic,
            written_bytes: self.store.written_bytes,
            disk_bytes: self.store.disk_bytes,
            disk_full: self.disk_full,
            connections: self.connections,
            queued_bytes: self.queues.iter().map(|queue| queue.bytes).sum(),
            replicas: stats.replicas,
            leaders: stats.leaders,
            under_replicated: stats.under_replicated,
            more_topics: (stats.topics.len() - topics.len()) as u64,
            more_groups: (stats.groups.len() - groups.len()) as u64,
            topics: topics.iter().filter_map(topic).collect(),
            groups: groups.iter().filter_map(group).collect(),
        }
    }
}

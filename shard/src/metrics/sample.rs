//! A snapshot of one shard's metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::{GroupMeasures, ShardMeasures, TopicMeasures, Traffic};
use corelog_protocol::{ConsumerGroupId, NodeId, TopicId};
use corelog_store::Stats;

use super::counters::{AuthCounters, RequestStats, ShardCounters};
use super::top_k::TopK;

/// One shard's metrics at the end of a scan of its replicas.
pub struct ShardSample {
    /// The latest scrape that had asked when the scan began.
    pub ticket: u64,
    /// When the scan ended.
    pub at: Duration,
    /// The processor time of the shard's thread.
    pub cpu: Duration,
    /// Gives the ids in `stats` their names.
    pub view: View,
    /// False while the node cannot confirm logins. Whoever asks may have lost its permission, and is told no names.
    pub may_name: bool,
    /// Known only on shard 0.
    pub metadata_leader: Option<NodeId>,
    /// The result of the scan.
    pub stats: PartitionStats,
    /// Traffic, elections and busy time.
    pub counters: ShardCounters,
    /// The answers to clients.
    pub requests: RequestStats,
    /// Ended logins and throttled requests.
    pub auth_counters: AuthCounters,
    /// Requests that were passed to another shard.
    pub forwarded: u64,
    /// Open client connections.
    pub connections: u64,
    /// The most that the shard takes.
    pub connection_limit: u64,
    /// The memory that clients hold.
    pub queues: Vec<QueueUsage>,
    /// The other nodes to which the shard has no link.
    pub unlinked_nodes: u64,
    /// The store's own counters.
    pub store: Stats,
    /// Whether only the disk's reserve is left.
    pub disk_full: bool,
    /// How long the oldest write in flight has taken.
    pub write_wait: Duration,
}

/// The memory that one kind of work holds.
pub struct QueueUsage {
    /// The value of the `queue` label.
    pub name: &'static str,
    /// What is held now.
    pub bytes: u64,
    /// The budget.
    pub limit: u64,
}

/// The partition replicas of one shard, counted.
#[derive(Default)]
pub struct PartitionStats {
    /// All replicas.
    pub replicas: u64,
    /// Replicas that lead and serve.
    pub leaders: u64,
    /// Replicas that know of no leader.
    pub leaderless: u64,
    /// Leaders with too few replicas in sync.
    pub under_replicated: u64,
    /// Replicas that the leaders here are filling, and that do not vote yet.
    pub learners: u64,
    /// Replicas with entries that wait for a repair.
    pub damaged: u64,
    /// The bytes that no pass has cleaned, in the compacted partitions that are led here.
    pub dirty_bytes: u64,
    /// The counts of each topic.
    pub topics: BTreeMap<TopicId, TopicCount>,
    /// The lag of each consumer group in the partitions that are led here.
    pub consumer_groups: BTreeMap<ConsumerGroupId, Lag>,
}

/// One topic's partitions on a shard.
#[derive(Clone, Copy, Default)]
pub struct TopicCount {
    pub(crate) leaders: u64,
    /// The records in the partitions that are led here.
    pub records: u64,
    /// The records and bytes appended and served.
    pub traffic: Traffic,
    /// The bytes of `traffic` that came since the previous sample.
    pub(crate) recent_bytes: u64,
}

/// The records that a consumer group has not committed.
#[derive(Clone, Copy, Default)]
pub struct Lag {
    /// In all partitions together.
    pub sum: u64,
    /// The most in one partition.
    pub max: u64,
}

impl Lag {
    /// Adds the lag in further partitions.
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
        stats.consumer_groups.iter().for_each(|(id, lag)| groups.offer(lag.sum, *id));
        let (topics, groups) = (topics.into_sorted(), groups.into_sorted());
        let topic = |id: &TopicId| {
            let (topic, TopicCount { leaders, records, traffic, .. }) = (view.topic(*id)?, stats.topics[id]);
            let (name, partitions) = (topic.name.clone(), topic.partitions.len() as u64);
            Some(TopicMeasures { name, partitions, leaders, records, traffic })
        };
        let group = |id: &ConsumerGroupId| {
            let ((name, members), lag) = (view.consumer_groups.name_and_size(*id)?, stats.consumer_groups[id]);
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
            more_groups: (stats.consumer_groups.len() - groups.len()) as u64,
            topics: topics.iter().filter_map(topic).collect(),
            groups: groups.iter().filter_map(group).collect(),
        }
    }
}

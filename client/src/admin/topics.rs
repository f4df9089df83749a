//! Topics and their partitions.

use std::time::Duration;

use corelog_protocol::messages::{
    AddPartitions, CreateTopic, DeclareTopic, DeleteTopic, DescribePartitions, ListTopics, PartitionReport,
    PlacePartitions, Placement, RemovePartitions, Retention, SetReplicas, TopicSummary,
};
use corelog_protocol::{ErrorCode, NodeId};

use super::compaction::{CLEANUP_POLICY, COMPACTION_LAG, TOMBSTONE_RETENTION, setting_of};
use super::retention::milliseconds;
use crate::{Client, Error, Position, Result};

/// How long a description waits for a partition to get a leader. It covers noticing a frozen node.
const LEADER_WAIT: Duration = Duration::from_secs(2);

/// What a new topic is like.
#[derive(Clone, Debug)]
#[must_use]
pub struct TopicOptions {
    partitions: u32,
    replicas: Option<u32>,
    retention: Retention,
    compact: bool,
    settings: Vec<(String, String)>,
    nodes: Vec<Vec<NodeId>>,
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self {
            partitions: 1,
            replicas: None,
            retention: Retention::default(),
            compact: false,
            settings: Vec::new(),
            nodes: Vec::new(),
        }
    }
}

impl TopicOptions {
    /// How many partitions it gets. The default is 1.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// The copies of each partition. The default is 3, or as many as there are nodes if fewer; it then rises to 3
    /// as nodes join.
    pub fn replicas(self, replicas: u32) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// How long a record is kept after it was stored, whatever its own timestamp. The default is for ever.
    pub fn retention(mut self, age: Duration) -> Self {
        self.retention.age = Some(milliseconds(age));
        self
    }

    /// The most bytes that each partition keeps. Its oldest batches go first. The default is no limit.
    pub fn retention_size(mut self, bytes: u64) -> Self {
        self.retention.bytes = Some(bytes);
        self
    }

    /// Whether it keeps only the latest record of each key. Any retention applies as well. The default is no.
    pub fn compact(self, compact: bool) -> Self {
        Self { compact, ..self }
    }

    /// How long a tombstone stays after the compaction pass that first kept it. The default is 24 h.
    pub fn tombstone_retention(self, time: Duration) -> Self {
        self.setting(TOMBSTONE_RETENTION, setting_of(time))
    }

    /// How long compaction leaves a record alone. The default is not at all.
    pub fn compaction_lag(self, time: Duration) -> Self {
        self.setting(COMPACTION_LAG, setting_of(time))
    }

    /// Gives it a setting by its name in Kafka, such as `max.message.bytes`.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Gives it one partition for each list of nodes. The first node of a list is the preferred leader.
    pub fn assignment(self, nodes: &[Vec<u32>]) -> Self {
        Self { partitions: nodes.len() as u32, nodes: node_ids(nodes), ..self }
    }
}

/// A topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its id. A later topic of the same name has another.
    pub id: u128,
    /// Its name.
    pub name: String,
    /// How many partitions it has.
    pub partitions: u32,
    /// The copies of each partition.
    pub replicas: u32,
    /// How long its records are kept, if not for ever.
    pub retention: Option<Duration>,
    /// The most bytes that each partition keeps.
    pub retention_size: Option<u64>,
}

/// A topic, and how each of its partitions stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicStatus {
    /// The topic.
    pub info: TopicInfo,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionStatus>,
}

/// How a partition stands. What only a leader knows is missing while there is none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its number.
    pub partition: u32,
    /// The id of its replicated log, which is never reused.
    pub consensus_group: u64,
    /// The node that leads it.
    pub leader: Option<u32>,
    /// The shard that holds it on that node.
    pub shard: Option<u16>,
    /// The nodes of its replicas. The first is the preferred leader.
    pub replicas: Vec<u32>,
    /// The replicas that keep up.
    pub in_sync: Vec<u32>,
    /// Its first offset.
    pub start_offset: Option<u64>,
    /// The offset after its last record.
    pub end_offset: Option<u64>,
    /// The move under way. Both its ends are among the replicas.
    pub moving: Option<ReplicaMove>,
    /// While a new replica catches up, the percentage of the log that it holds.
    pub copied: Option<u8>,
}

/// A replica that joins a partition, one that leaves it, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaMove {
    /// The node whose replica leaves.
    pub from: Option<u32>,
    /// The node whose replica joins.
    pub to: Option<u32>,
}

impl Client {
    /// Creates a topic, and returns when every partition has a leader that serves.
    pub async fn create_topic(&self, name: &str, options: TopicOptions) -> Result<TopicInfo> {
        let replicas = options.replicas.map(replica_count).transpose()?;
        let (topic, TopicOptions { partitions, retention, compact, mut settings, nodes, .. }) =
            (name.parse()?, options);
        if compact {
            let is_limited =
                retention != Retention::default() || settings.iter().any(|it| it.0.starts_with("retention."));
            settings
                .push((CLEANUP_POLICY.to_owned(), if is_limited { "compact,delete" } else { "compact" }.to_owned()));
        }
        let create = |write| CreateTopic { write, name: topic, partitions, replicas, retention };
        // A cluster that is being upgraded takes only the first.
        if settings.is_empty() && nodes.is_empty() {
            self.write(create).await?;
        } else {
            self.write(|write| DeclareTopic { topic: create(write), settings, nodes }).await?;
        }
        self.await_leaders(name).await.map_err(|error| error.context(format_args!("topic `{name}` was created, but")))
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let name = name.parse()?;
        self.write(|write| DeleteTopic { write, name }).await.map(drop)
    }

    /// The topics of all streams, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        let page = |last: Option<&TopicSummary>| ListTopics { after: last.map(|topic| topic.name.clone()) };
        Ok(self.list(page).await?.iter().map(topic_info).collect())
    }

    /// One topic.
    pub async fn topic(&self, name: &str) -> Result<TopicInfo> {
        Ok(topic_info(&self.layout(name).await?.summary))
    }

    /// Grows a topic to `total` partitions, and returns when each has a leader. Keys then map to other partitions.
    pub async fn add_partitions(&self, name: &str, total: u32) -> Result<()> {
        let topic = name.parse()?;
        self.write(|write| AddPartitions { write, name: topic, total }).await?;
        self.await_added(name).await
    }

    /// Like [`Client::add_partitions`], with the nodes of each new partition.
    pub async fn add_partitions_on(&self, name: &str, total: u32, nodes: &[Vec<u32>]) -> Result<()> {
        let (topic, nodes) = (name.parse()?, node_ids(nodes));
        self.write(|write| PlacePartitions { growth: AddPartitions { write, name: topic, total }, nodes }).await?;
        self.await_added(name).await
    }

    /// Shrinks a topic to `total` partitions. The records of the others are deleted.
    pub async fn remove_partitions(&self, name: &str, total: u32) -> Result<()> {
        let name = name.parse()?;
        self.write(|write| RemovePartitions { write, name, total }).await.map(drop)
    }

    /// Changes the copies of each partition. The replicas follow; [`Client::unsettled_partitions`] tells how far.
    pub async fn set_replicas(&self, name: &str, replicas: u32) -> Result<()> {
        let (name, replicas) = (name.parse()?, replica_count(replicas)?);
        self.write(|write| SetReplicas { write, name, replicas }).await.map(drop)
    }

    /// How many of a topic's partitions are moving a replica, or have yet to reach the topic's number of replicas.
    pub async fn unsettled_partitions(&self, name: &str) -> Result<u32> {
        let layout = self.layout(name).await?;
        let is_settled =
            |it: &Placement| it.moving.is_none() && it.replicas.len() == usize::from(layout.summary.replicas);
        Ok(layout.partitions.iter().filter(|placement| !is_settled(placement)).count() as u32)
    }

    /// Asks each partition how it stands. One that has no leader is reported as such after a short wait.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicStatus> {
        let layout = self.layout(name).await?;
        let describe = DescribePartitions { partitions: Vec::new() };
        let deadline = self.engine.now() + LEADER_WAIT.min(self.engine.timeout);
        let reports = self.ask_each(describe, &layout.partitions, |_| (), deadline).await;
        let mut partitions = Vec::with_capacity(reports.len());
        for ((number, placement), report) in (0..).zip(&layout.partitions).zip(reports) {
            let report = report.map(Some).or_else(|error| if error.is_retriable() { Ok(None) } else { Err(error) })?;
            partitions.push(self.partition_status(number, placement, report.as_ref()));
        }
        Ok(TopicStatus { info: topic_info(&layout.summary), partitions })
    }

    /// The offset of `position` in each partition, in order. One outside a partition becomes its start or its end.
    pub async fn find_offsets(&self, topic: &str, position: Position) -> Result<Vec<u64>> {
        self.locate(&self.layout(topic).await?.partitions, position).await
    }

    async fn await_added(&self, name: &str) -> Result<()> {
        self.await_leaders(name).await.map(drop).map_err(|error| error.context("the partitions were added, but"))
    }

    async fn await_leaders(&self, name: &str) -> Result<TopicInfo> {
        let layout = self.layout(name).await?;
        let describe = DescribePartitions { partitions: Vec::new() };
        let reports = self.ask_each(describe, &layout.partitions, |_| (), self.engine.deadline()).await;
        // A partition that another client has removed meanwhile needs no leader.
        let waiting = |error: &Error| error.code() != Some(ErrorCode::PartitionNotFound);
        match reports.into_iter().filter_map(Result::err).find(waiting) {
            Some(error) => Err(error.context("a partition has no leader yet")),
            None => Ok(topic_info(&layout.summary)),
        }
    }

    fn partition_status(&self, number: u32, place: &Placement, report: Option<&PartitionReport>) -> PartitionStatus {
        let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect();
        let route = report.map(|_| self.engine.leader(place));
        PartitionStatus {
            partition: number,
            consensus_group: place.group.0,
            leader: route.map(|route| route.node.0),
            shard: route.map(|route| route.shard.0),
            replicas: ids(&place.replicas),
            in_sync: report.map_or_else(Vec::new, |report| ids(&report.in_sync)),
            start_offset: report.map(|report| report.start.0),
            end_offset: report.map(|report| report.end.0),
            moving: place.moving.map(|it| ReplicaMove { from: it.from.map(|id| id.0), to: it.to.map(|id| id.0) }),
            copied: report.and_then(|report| report.copied),
        }
    }
}

fn node_ids(nodes: &[Vec<u32>]) -> Vec<Vec<NodeId>> {
    nodes.iter().map(|listed| listed.iter().copied().map(NodeId).collect()).collect()
}

fn replica_count(replicas: u32) -> Result<u8> {
    u8::try_from(replicas).map_err(|_| {
        Error::coded(ErrorCode::LimitExceeded, "a partition has at most 255 replicas, one a node; ask for fewer")
    })
}

fn topic_info(topic: &TopicSummary) -> TopicInfo {
    TopicInfo {
        id: topic.id.0,
        name: topic.name.to_string(),
        partitions: topic.partitions,
        replicas: topic.replicas.into(),
        retention: topic.retention.age.map(Duration::from_millis),
        retention_size: topic.retention.bytes,
    }
}

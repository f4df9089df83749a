//! Consumer groups, seen from outside.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::messages::{
    self, Claim, Commit, CommitAt, ConsumerGroupDescription, ConsumerGroupSummary, CreateConsumerGroup,
    DeleteConsumerGroup, DescribeConsumerGroup, FetchOffsets, FindOffsets, GroupState, ListConsumerGroups, OffsetSpec,
    PartitionLag, Placement, Progress, ReadLag, ResetConsumerGroup,
};
use corelog_protocol::{ConsumerGroupId, DEFAULT_STREAM, ErrorCode, Offset, QualifiedName};

use super::offsets::own_partitions;
use crate::calls::{all_written, beyond_the_end};
use crate::{Client, Error, Position, Result, TopicPartition};

/// A consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its id, which is never reused.
    pub id: u64,
    /// Its name.
    pub name: String,
    /// Rises each time its partitions are shared out anew.
    pub generation: u64,
    /// How many members it has.
    pub members: u32,
    /// The topics that they share.
    pub topics: Vec<String>,
    /// What they speak, if there are any.
    pub protocol: Option<GroupProtocol>,
    /// Whether partitions are changing hands, or the members are waiting to be assigned them.
    pub rebalancing: bool,
}

/// What the members of a consumer group speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// This client's protocol.
    Native,
    /// Kafka's consumer protocol, in which the cluster assigns the partitions. Native members may be among them.
    KafkaConsumer,
    /// Kafka's classic protocol, in which one of the members assigns them.
    KafkaClassic,
}

/// A consumer group with its members and its progress.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The group.
    pub info: GroupInfo,
    /// Its members, by id.
    pub members: Vec<MemberStatus>,
    /// Every partition of its topics, and then those of other topics in which it has committed an offset.
    pub partitions: Vec<GroupPartition>,
}

/// A member of a consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its id.
    pub id: u64,
    /// Its stable name, if it has one.
    pub instance: Option<String>,
    /// The member id that it knows itself by, if it is a Kafka client.
    pub kafka_id: Option<String>,
    /// What its client calls itself, if it is a Kafka client.
    pub client_id: Option<String>,
    /// The address that it has joined from, if it is a Kafka client.
    pub host: Option<String>,
    /// The partitions that it owns.
    pub partitions: Vec<TopicPartition>,
}

/// Whether a member has a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// No member has it.
    Unowned,
    /// A member reads it.
    Owned,
    /// Its owner is to commit it and hand it over.
    Revoking,
}

/// How far a consumer group has come in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupPartition {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition's number.
    pub partition: u32,
    /// The member that may commit it.
    pub owner: Option<u64>,
    /// Whether it is being handed over.
    pub state: Ownership,
    /// The next offset to read, if the group has ever committed one.
    pub committed: Option<u64>,
    /// The offset after the partition's last record.
    pub end_offset: u64,
    /// The stored records that the group has not committed.
    pub lag: u64,
    /// How long ago the oldest of them was logged.
    pub lag_time: Duration,
}

impl Client {
    /// Creates a consumer group without members, and returns its id. Joining a missing group creates it too.
    pub async fn create_group(&self, name: &str, topics: &[&str]) -> Result<u64> {
        let name = QualifiedName::parse_group(name)?;
        let topics = topics.iter().map(|topic| topic.parse()).collect::<Result<_, _>>()?;
        Ok(self.write(|write| CreateConsumerGroup { write, name, topics }).await?.id.0)
    }

    /// Deletes a consumer group and its offsets. Its members get an error.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        let delete = |name| self.write(|write| DeleteConsumerGroup { write, name });
        match delete(QualifiedName::parse_group(name)?).await {
            Err(error) => delete(self.in_default_stream(name, error).await?.summary.name).await.map(drop),
            deleted => deleted.map(drop),
        }
    }

    /// The consumer groups of all streams, by name.
    pub async fn list_groups(&self) -> Result<Vec<GroupInfo>> {
        let page = |last: Option<&ConsumerGroupSummary>| ListConsumerGroups { after: last.map(|it| it.name.clone()) };
        Ok(self.list(page).await?.iter().map(group_info).collect())
    }

    /// A consumer group's members, offsets and lag. Every partition must have a leader, for only it knows the offset.
    ///
    /// Cheap enough to poll. Just after a change of leaders, the offsets may be a moment old.
    pub async fn describe_group(&self, name: &str) -> Result<GroupStatus> {
        let deadline = self.engine.deadline();
        let group = self.find_group(name).await?;
        let unowned = |(name, placement): (_, Arc<Placement>)| {
            (name, messages::Ownership { placement: Arc::unwrap_or_clone(placement), owner: None, target: None })
        };
        let unread: Vec<_> = self.unread_partitions(&group).await?.into_iter().map(unowned).collect();
        let mut owners: Vec<_> = own_partitions(&group).collect();
        let own = owners.len();
        owners.extend(unread.iter().map(|(name, ownership)| (name.clone(), ownership)));
        let placements: Vec<_> = owners.iter().map(|(_, it)| Arc::new(it.placement.clone())).collect();
        let lags = self.lags(group.summary.id, &placements, deadline).await?;
        let ages = self.lag_times(&placements, &lags, deadline).await?;

        let mut owned: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut partitions = Vec::with_capacity(owners.len());
        for (((name, ownership), lag), age) in owners.into_iter().zip(&lags).zip(ages) {
            owned.entry(ownership.owner).or_default().push(name.clone());
            if partitions.len() < own || lag.progress.committed.is_some() {
                partitions.push(group_partition(name, ownership, lag, age));
            }
        }
        let mut hosts = group.origins.into_iter().map(|origin| origin.host);
        let member = |member: messages::MemberDescription| MemberStatus {
            id: member.id.0,
            instance: member.instance,
            client_id: member.kafka.as_ref().map(|kafka| kafka.client.clone()),
            host: hosts.next().filter(|host| !host.is_empty()),
            kafka_id: member.kafka.map(|kafka| kafka.id),
            partitions: owned.remove(&Some(member.id)).unwrap_or_default(),
        };
        let members = group.members.into_iter().map(member).collect();
        Ok(GroupStatus { info: group_info(&group.summary), members, partitions })
    }

    /// Sets a group's offsets in one partition of a topic, or in all. The group must have no members.
    ///
    /// Returns each partition with its new offset. A [`Position::Offset`] outside a partition changes nothing.
    pub async fn seek_group(
        &self,
        group: &str,
        topic: &str,
        partition: Option<u32>,
        position: Position,
    ) -> Result<Vec<(u32, u64)>> {
        let layout = self.layout(topic).await?;
        let summary = self.find_group(group).await?.summary;
        if summary.topics.iter().all(|(id, _)| *id != layout.summary.id) {
            let message = format!("group `{group}` does not read topic `{topic}`; name one of the group's topics");
            return Err(Error::coded(ErrorCode::InvalidArgument, message));
        }
        let numbers = partition.map_or_else(|| (0..layout.partitions.len() as u32).collect(), |only| vec![only]);
        let placements = numbers.iter().map(|number| layout.placement(*number)).collect::<Result<Vec<_>>>()?;
        let offsets = self.locate(&placements, position).await?;
        if let Position::Offset(wanted) = position {
            let check = |(number, found): (&u32, &u64)| check_inside(&layout.partition(*number), wanted, *found);
            numbers.iter().zip(&offsets).try_for_each(check)?;
        }
        self.reset_offsets(summary.name, &placements, &offsets).await?;
        Ok(numbers.into_iter().zip(offsets).collect())
    }

    pub(super) async fn find_group(&self, text: &str) -> Result<ConsumerGroupDescription> {
        match self.call(DescribeConsumerGroup { name: QualifiedName::parse_group(text)? }).await {
            Err(error) => self.in_default_stream(text, error).await,
            found => found,
        }
    }

    /// If `error` says that `team/app` names no stream, the group of that whole name, as a Kafka client has created it.
    /// Otherwise the error.
    pub(crate) async fn in_default_stream(&self, text: &str, error: Error) -> Result<ConsumerGroupDescription> {
        if error.code() != Some(ErrorCode::StreamNotFound) {
            return Err(error);
        }
        let name = QualifiedName { stream: DEFAULT_STREAM.to_owned(), name: text.to_owned() };
        self.call(DescribeConsumerGroup { name }).await.map_err(|_| error)
    }

    async fn reset_offsets(&self, name: QualifiedName, placements: &[Arc<Placement>], offsets: &[u64]) -> Result<()> {
        let grant = self.write(|write| ResetConsumerGroup { write, name }).await?;
        let (consumer_group, epoch, deadline) = (grant.group, grant.epoch, self.engine.deadline());
        let claim = Claim { consumer_group, member: None, partitions: Vec::new() };
        self.ask_all(claim, placements, |_| epoch, deadline).await?;
        let commit = Commit { consumer_group, partitions: Vec::new() };
        let at = |index: usize| CommitAt { epoch, number: 1, offset: Offset(offsets[index]) };
        all_written(self.ask_each(commit, placements, at, deadline).await)
    }

    async fn lags(&self, group: ConsumerGroupId, places: &[Arc<Placement>], by: Duration) -> Result<Vec<PartitionLag>> {
        match self.ask_all(ReadLag { consumer_group: group, partitions: Vec::new() }, places, |_| (), by).await {
            // A node has yet to be upgraded, so there are no gaps either.
            Err(error) if error.code() == Some(ErrorCode::UnknownOperation) => {
                let read = FetchOffsets { consumer_group: group, partitions: Vec::new() };
                let lag = |progress: Progress| PartitionLag {
                    records: progress.end.0.saturating_sub(next_to_read(&progress).0),
                    progress,
                };
                Ok(self.ask_all(read, places, |_| (), by).await?.into_iter().map(lag).collect())
            }
            lags => lags,
        }
    }

    async fn lag_times(&self, places: &[Arc<Placement>], lags: &[PartitionLag], by: Duration) -> Result<Vec<Duration>> {
        let find = FindOffsets { partitions: Vec::new() };
        let found =
            self.ask_all(find, places, |index| OffsetSpec::Offset(next_to_read(&lags[index].progress)), by).await?;
        let now = self.engine.wall().0;
        let millis = found.iter().map(|found| found.logged_at.map_or(0, |logged| now.saturating_sub(logged.0).max(0)));
        Ok(millis.map(|millis| Duration::from_millis(millis as u64)).collect())
    }
}

fn next_to_read(progress: &Progress) -> Offset {
    progress.committed.unwrap_or_default().max(progress.start)
}

fn check_inside(partition: &TopicPartition, wanted: u64, nearest: u64) -> Result<()> {
    if wanted < nearest {
        let fault = format!("offset {wanted} is before the start of {partition}, which is {nearest}");
        return Err(Error::coded(ErrorCode::OffsetExpired, format!("{fault}; choose a higher offset")));
    }
    if wanted > nearest { Err(beyond_the_end(partition, wanted, nearest)) } else { Ok(()) }
}

fn group_partition(
    name: TopicPartition,
    who: &messages::Ownership,
    lag: &PartitionLag,
    age: Duration,
) -> GroupPartition {
    let (at, lag) = (&lag.progress, lag.records);
    GroupPartition {
        topic: name.topic,
        partition: name.partition,
        owner: who.owner.map(|owner| owner.0),
        state: match who.owner {
            None => Ownership::Unowned,
            owner if owner == who.target => Ownership::Owned,
            Some(_) => Ownership::Revoking,
        },
        committed: at.committed.map(|offset| offset.0),
        end_offset: at.end.0,
        lag,
        lag_time: if lag == 0 { Duration::ZERO } else { age },
    }
}

fn group_info(group: &ConsumerGroupSummary) -> GroupInfo {
    GroupInfo {
        id: group.id.0,
        name: group.name.to_string(),
        generation: group.generation,
        members: group.members,
        topics: group.topics.iter().map(|(_, name)| name.to_string()).collect(),
        protocol: (group.members > 0).then_some(match group.protocol {
            messages::GroupProtocol::Native => GroupProtocol::Native,
            messages::GroupProtocol::Consumer => GroupProtocol::KafkaConsumer,
            messages::GroupProtocol::Classic { .. } => GroupProtocol::KafkaClassic,
        }),
        rebalancing: !matches!(group.state, GroupState::Empty | GroupState::Stable),
    }
}

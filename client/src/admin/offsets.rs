//! Reading and deleting the offsets that a consumer group has committed.

use std::sync::Arc;

use corelog_protocol::ErrorCode;
use corelog_protocol::messages::{
    BeginOffsetDeletion, ConsumerGroupDescription, FinishOffsetDeletion, LocateOffsets, Ownership, Placement,
    ReadOffsets, StoreAt, StoreOffsets,
};

use crate::calls::all_written;
use crate::{Client, Result, TopicPartition};

/// What a consumer group has committed in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupOffset {
    /// The partition.
    pub partition: TopicPartition,
    /// The next offset to read.
    pub offset: u64,
    /// The text that was committed with it, or an empty one.
    pub metadata: String,
}

impl Client {
    /// Every offset that a group has committed, with its metadata. Every partition must have a leader.
    ///
    /// Unlike [`describe_group`](Client::describe_group), it waits for each leader to be confirmed by a majority.
    pub async fn committed_offsets(&self, group: &str) -> Result<Vec<GroupOffset>> {
        let deadline = self.engine.deadline();
        let group = self.find_group(group).await?;
        let mut all: Vec<_> = own_partitions(&group).map(|(name, it)| (name, Arc::new(it.placement.clone()))).collect();
        all.extend(self.unread_partitions(&group).await?);
        let (names, placements): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let read = ReadOffsets { consumer_group: group.summary.id, partitions: Vec::new() };
        let stored = names.into_iter().zip(self.ask_all(read, &placements, |_| (), deadline).await?);
        let offsets = stored.filter_map(|(partition, committed)| {
            let committed = committed?;
            Some(GroupOffset { partition, offset: committed.position()?.0, metadata: committed.metadata })
        });
        Ok(offsets.collect())
    }

    /// Deletes a group's offsets in one partition of a topic, or in all. No member may be reading the topic.
    ///
    /// With all of them deleted, the topic leaves the group.
    pub async fn delete_offsets(&self, group: &str, topic: &str, partition: Option<u32>) -> Result<()> {
        let (name, layout) = (self.find_group(group).await?.summary.name, self.layout(topic).await?);
        let placements = match partition {
            Some(only) => vec![layout.placement(only)?],
            None => layout.partitions.clone(),
        };
        let (topic, whole) = (layout.summary.name, placements.len() == layout.partitions.len());
        let grant = self.call(BeginOffsetDeletion { name: name.clone(), topic: topic.clone(), whole }).await?;
        let store = StoreOffsets { consumer_group: grant.group, partitions: Vec::new() };
        let deletion = |_| StoreAt::deletion(grant.epoch);
        let mut outcomes = self.ask_each(store, &placements, deletion, self.engine.deadline()).await;
        outcomes.retain(|outcome| !outcome.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::StaleCommit)));
        all_written(outcomes)?;
        if whole {
            self.call(FinishOffsetDeletion { name, topic, epoch: grant.epoch }).await?;
        }
        Ok(())
    }

    /// The partitions of the topics in which a group may have offsets, although it does not read them.
    pub(super) async fn unread_partitions(
        &self,
        group: &ConsumerGroupDescription,
    ) -> Result<Vec<(TopicPartition, Arc<Placement>)>> {
        let locate = LocateOffsets { name: group.summary.name.clone(), session: None, logged: false };
        let mut partitions = Vec::new();
        for (id, topic) in self.call(locate).await?.unread {
            match self.layout(&topic.to_string()).await {
                // It has left the group since the description.
                _ if group.summary.topics.iter().any(|(own, _)| *own == id) => {}
                Ok(it) => partitions.extend((0..).map(|number| it.partition(number)).zip(it.partitions.clone())),
                Err(error) if error.code() == Some(ErrorCode::TopicNotFound) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(partitions)
    }
}

/// The partitions of a group's own topics.
pub(super) fn own_partitions(group: &ConsumerGroupDescription) -> impl Iterator<Item = (TopicPartition, &Ownership)> {
    group.summary.topics.iter().zip(&group.partitions).flat_map(|((_, topic), partitions)| {
        let topic: Arc<str> = topic.to_string().into();
        (0..).zip(partitions).map(move |(number, it)| (TopicPartition::new(topic.clone(), number), it))
    })
}

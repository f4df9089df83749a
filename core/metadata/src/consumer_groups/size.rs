//! How much one consumer group may read: as much as fits into one description of it.

use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{QualifiedName, TopicId};

use super::Context;
use crate::Result;
use crate::limits::{GROUP_TOPIC_BYTES, PARTITIONS_PER_GROUP, TOPICS_PER_GROUP_IN_FORMAT_1};

/// What a description takes for a topic, beside its name.
const TOPIC_BYTES: usize = 26;

/// Refuses a group with these topics, each of which exists and is named once. Returns their partitions.
pub(super) fn check_topics(
    ctx: Context,
    group: &QualifiedName,
    topics: impl Iterator<Item = TopicId>,
) -> Result<usize> {
    let (mut count, mut partitions, mut bytes) = (0, 0, 0);
    for topic in topics.map(|id| ctx.topics.known(id)) {
        count += 1;
        partitions += topic.partitions.len();
        bytes += TOPIC_BYTES + topic.name.stream.len() + topic.name.name.len();
    }
    check_topic_count(ctx, count)?;
    check_partition_total(group, partitions)?;
    if bytes > GROUP_TOPIC_BYTES {
        refuse!(
            LimitExceeded,
            "the names of the {count} topics of consumer group `{group}` would take {bytes} bytes, but the limit is \
             {GROUP_TOPIC_BYTES}; divide them among several groups"
        );
    }
    Ok(partitions)
}

pub(super) fn check_partition_total(group: &QualifiedName, total: usize) -> Result<()> {
    if total > PARTITIONS_PER_GROUP {
        refuse!(
            LimitExceeded,
            "consumer group `{group}` would read {total} partitions, but the limit is 100,000 a group; \
             divide its topics among several groups"
        );
    }
    Ok(())
}

/// Every topic has a partition, so their limit holds for topics too.
pub(super) fn check_topic_count(ctx: Context, count: usize) -> Result<()> {
    let (limit, remedy) = match ctx.format {
        ..FORMAT_2 => (TOPICS_PER_GROUP_IN_FORMAT_1, "finish the upgrade of all nodes"),
        _ => (PARTITIONS_PER_GROUP, "divide them among several groups"),
    };
    if count > limit {
        refuse!(
            LimitExceeded,
            "a consumer group reads {limit} topics at most, and this one would read {count}; {remedy}"
        );
    }
    Ok(())
}

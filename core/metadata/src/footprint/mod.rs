//! The footprint: an upper bound on the snapshot bytes of topics and consumer groups, so that no legal request makes
//! one too large to store.
//!
//! Each item is counted with its longest varints, and with all that it may gain through commands that cannot be
//! refused: leaving, handing over, and replacing a disk. A topic counts with the most replicas that it has ever had.
//! The few moves that are under way at one time fit in what the snapshot has to spare.

#[cfg(test)]
mod tests;

use corelog_protocol::QualifiedName;
use corelog_protocol::limits::NAME_LENGTH;

use crate::limits::TOPIC_AND_GROUP_BYTES;
use crate::{ConsumerGroups, Result, Settings, Topic, Topics};

const TOPIC: usize = 61;
const PARTITION: usize = 29;
const SETTINGS_OF_TOPIC: usize = 30;
const SETTING: usize = 4;
/// Includes the replica's entry among the founders, and the range of retired ids that can lie before it.
const REPLICA: usize = 16 + 15 + 20;
/// A consensus group, and two lists of nodes.
pub(crate) const PIN: usize = 10 + 3 + 2 * 7 * 5;
const GROUP: usize = 44;
pub(crate) const TOPIC_OF_GROUP: usize = 22;
pub(crate) const MEMBER: usize = 83 + NAME_LENGTH;
pub(crate) const ENDED_SESSION: usize = 40;
pub(crate) const OWNERSHIP: usize = 43;
const WIDEST_NUMBER: usize = 10;

pub(crate) fn topic(name: &QualifiedName, partitions: usize, replicas: u8) -> usize {
    TOPIC + name.stream.len() + name.name.len() + partitions * partition(replicas)
}

/// What a topic's settings take beyond its retention.
pub(crate) fn settings(settings: &Settings) -> usize {
    let each = settings.others.iter().map(|(name, value)| SETTING + name.len() + value.len());
    each.reduce(|a, b| a + b).map_or(0, |all| SETTINGS_OF_TOPIC + all)
}

pub(crate) fn pins(topic: &Topic) -> usize {
    topic.partitions.iter().filter(|partition| partition.pin.is_some()).count() * PIN
}

pub(crate) fn partition(replicas: u8) -> usize {
    PARTITION + usize::from(replicas) * REPLICA
}

/// A group that has never had a member.
pub(crate) fn new_group(name: &QualifiedName, topics: usize) -> usize {
    GROUP + name.stream.len() + name.name.len() + topics * TOPIC_OF_GROUP
}

/// A member's own list of topics.
pub(crate) fn own_topics(topics: usize) -> usize {
    WIDEST_NUMBER + 2 + topics * 19
}

/// A classic generation whose record has this many bytes. Each partition is indexed, and counts as an ownership.
pub(crate) fn generation(bytes: usize, members: usize, partitions: usize) -> usize {
    bytes + (1 + members) * WIDEST_NUMBER + partitions * OWNERSHIP
}

/// Refuses to let the footprint grow past its limit.
pub(crate) fn check_room(topics: &Topics, consumer_groups: &ConsumerGroups, added: usize) -> Result<()> {
    if topics.footprint + consumer_groups.footprint + added > TOPIC_AND_GROUP_BYTES {
        refuse!(
            LimitExceeded,
            "the cluster's topics and consumer groups would pass the limit of {} MiB of metadata; delete topics \
             or consumer groups, or stop the members of groups that read many partitions",
            TOPIC_AND_GROUP_BYTES >> 20
        );
    }
    Ok(())
}

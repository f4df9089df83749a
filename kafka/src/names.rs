//! Our names and ids, as Kafka spells them.

use corelog_metadata::Topic;
use corelog_protocol::{ConsensusGroupId, ErrorCode, NodeId, ServerError, TopicId};
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

/// A string for a reply.
pub(crate) fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// A topic's name within its stream.
pub(crate) fn topic_name(topic: &Topic) -> TopicName {
    TopicName(text(&topic.name.name))
}

pub(crate) fn topic_uuid(id: TopicId) -> Uuid {
    Uuid::from_u128(id.0)
}

pub(crate) fn broker_id(node: NodeId) -> BrokerId {
    BrokerId(node.0 as i32)
}

/// Splits a `host:port`. An IPv6 address loses its brackets.
pub(crate) fn host_and_port(address: &str) -> Option<(StrBytes, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((text(host.trim_matches(['[', ']'])), port.parse().ok()?))
}

/// The consensus group of a topic's partition.
pub(crate) fn partition(topic: &Topic, number: i32) -> Result<ConsensusGroupId, ServerError> {
    let found = usize::try_from(number).ok().and_then(|number| topic.partitions.get(number));
    found.map(|partition| partition.group).ok_or_else(|| {
        let fault = format!("topic `{}` has no partition {number}", topic.name);
        ServerError::new(ErrorCode::PartitionNotFound, format!("{fault}; ask for its metadata again"))
    })
}

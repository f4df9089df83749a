//! What an application is handed.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use crate::{RecordHeader, TopicPartition};

/// A record that has been read. Its bytes are shared with its fetch, so copy what is to be kept for long.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Its topic.
    pub topic: Arc<str>,
    /// Its partition.
    pub partition: u32,
    /// Its place in the partition.
    pub offset: u64,
    /// The time that its producer gave it.
    pub timestamp: SystemTime,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value.
    pub value: Option<Bytes>,
    /// Its headers, in order.
    pub headers: Vec<RecordHeader>,
}

impl Message {
    /// The partition that it came from.
    pub fn topic_partition(&self) -> TopicPartition {
        TopicPartition::new(self.topic.clone(), self.partition)
    }
}

/// Records, or news about the partitions that they come from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// At least one record. Those of one partition are in order.
    Records(Vec<Message>),
    /// Records of these partitions will follow.
    Assigned(Vec<TopicPartition>),
    /// These partitions go to other members. With manual commits, commit them before asking for more.
    Revoked(Vec<TopicPartition>),
    /// These partitions were taken away or deleted. What was not committed will be read again by their next owner.
    Lost(Vec<TopicPartition>),
    /// The next offset was outside its partition, and the [`ResetPolicy`](crate::ResetPolicy) has moved it. Or it was
    /// among damaged records that an operator has given up, and reading goes on right after them.
    Reset {
        /// The partition.
        partition: TopicPartition,
        /// The offset that was to be read.
        from: u64,
        /// The one that is read instead.
        to: u64,
    },
    /// With `until_end`, every partition has reached its end.
    End,
}

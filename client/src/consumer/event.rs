//! What an application is handed.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use corelog_protocol::batch::Record;

use super::holds::Hold;
use crate::position::from_timestamp;
use crate::{RecordHeader, TopicPartition};

/// A record that has been read. Its bytes are shared with its fetch, so copy what is to be kept for long.
///
/// A consumer's automatic commits do not pass a message while it or a clone of it exists, nor one that was dropped in a
/// panic. Fields that are moved out or cloned hold nothing back. So give a task the whole message, as in
/// `tokio::spawn(handle(message))`: an `async move` block that names only some fields takes only those.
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
    pub(super) hold: Hold,
}

impl Message {
    pub(super) fn new(from: &TopicPartition, Record { offset, timestamp, key, value, headers }: Record) -> Self {
        let (topic, partition, timestamp) = (from.topic.clone(), from.partition, from_timestamp(timestamp));
        Self { topic, partition, offset: offset.0, timestamp, key, value, headers, hold: Hold::default() }
    }

    /// Says that the application has finished with this message although it keeps it, so commits may pass it.
    pub fn finish(&mut self) {
        self.hold.release();
    }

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
    /// These partitions go to other members. With manual commits, commit them before asking for more, or
    /// [`hold`](crate::Consumer::hold) them.
    Revoked(Vec<TopicPartition>),
    /// These partitions were taken away or deleted. What was not committed will be read again by their next owner.
    Lost(Vec<TopicPartition>),
    /// The next offset was outside its partition, and the [`ResetPolicy`](crate::ResetPolicy) has moved it. Or it was
    /// in a gap that lost records have left, and reading goes on right after that.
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

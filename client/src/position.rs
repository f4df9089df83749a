//! Partitions, and places in them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use corelog_protocol::Timestamp;

/// A place in a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// Its first record.
    #[default]
    Earliest,
    /// After its last record.
    Latest,
    /// This offset.
    Offset(u64),
    /// The first record whose timestamp is this or later, or else the end.
    Time(SystemTime),
    /// This many records before the end, or the start if there are fewer.
    Last(u64),
    /// The first record that has the largest timestamp, or else the end. Nodes of format 1 refuse it.
    MaxTimestamp,
}

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic: `name` in the default stream, `stream/name` in any other.
    pub topic: Arc<str>,
    /// The partition's number.
    pub partition: u32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, partition: u32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of `{}`", self.partition, self.topic)
    }
}

pub(crate) fn to_timestamp(time: SystemTime) -> Timestamp {
    let millis = |span: Duration| i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
    Timestamp(time.duration_since(UNIX_EPOCH).map_or_else(|before| -millis(before.duration()), millis))
}

pub(crate) fn from_timestamp(timestamp: Timestamp) -> SystemTime {
    let span = Duration::from_millis(timestamp.0.unsigned_abs());
    let time = if timestamp.0 < 0 { UNIX_EPOCH.checked_sub(span) } else { UNIX_EPOCH.checked_add(span) };
    time.unwrap_or(UNIX_EPOCH)
}

/// A span as the protocol states it.
pub(crate) fn to_millis(span: Duration) -> u32 {
    u32::try_from(span.as_millis()).unwrap_or(u32::MAX)
}

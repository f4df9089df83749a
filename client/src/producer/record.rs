//! A record on its way in.

use std::time::SystemTime;

use bytes::Bytes;
use corelog_protocol::Timestamp;
use corelog_protocol::batch::BatchBuilder;

use crate::RecordHeader;
use crate::position::to_timestamp;

/// A record to send.
#[derive(Clone, Debug)]
#[must_use]
pub struct Record {
    pub(super) key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<RecordHeader>,
    pub(super) partition: Option<u32>,
    timestamp: Option<Timestamp>,
}

impl Record {
    /// A record with this value.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::null() }
    }

    /// A record without a value, which is not the same as an empty one.
    pub fn null() -> Self {
        Self { key: None, value: None, headers: Vec::new(), partition: None, timestamp: None }
    }

    /// Gives it a key. Records of one key go to one partition, the same as with Kafka's clients.
    pub fn key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds a header.
    pub fn header(mut self, key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.headers.push(RecordHeader { key: key.into(), value: Some(value.into()) });
        self
    }

    /// Adds a header without a value.
    pub fn null_header(mut self, key: impl Into<String>) -> Self {
        self.headers.push(RecordHeader { key: key.into(), value: None });
        self
    }

    /// Sends it to this partition, whatever its key.
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Gives it this time, to the millisecond, in place of the time of sending.
    pub fn timestamp(mut self, time: SystemTime) -> Self {
        self.timestamp = Some(to_timestamp(time));
        self
    }

    /// The most that it adds to a batch.
    pub(super) fn size_bound(&self) -> usize {
        BatchBuilder::record_size_bound(self.key.as_deref(), self.value.as_deref(), &self.headers)
    }

    pub(super) fn append_to(&self, batch: &mut BatchBuilder, now: Timestamp) {
        batch.push(self.timestamp.unwrap_or(now), self.key.as_deref(), self.value.as_deref(), &self.headers);
    }
}

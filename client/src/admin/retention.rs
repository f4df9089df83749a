//! Deleting records: by retention, or at once.

use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::messages::{FetchOffsets, Placement, SetRetention, Trim};
use corelog_protocol::{ConsumerGroupId, ErrorCode, Offset};

use crate::calls::all_written;
use crate::{Client, Error, Position, Result};

impl Client {
    /// Sets how long a topic keeps its records, those that it already holds too. `None` is for ever.
    pub async fn set_retention(&self, topic: &str, age: Option<Duration>) -> Result<()> {
        let (name, age) = (topic.parse()?, Some(age.map(milliseconds)));
        self.write(|write| SetRetention { write, name, age, bytes: None }).await.map(drop)
    }

    /// Sets the most bytes that each partition of a topic keeps. `None` is no limit.
    pub async fn set_retention_size(&self, topic: &str, bytes: Option<u64>) -> Result<()> {
        let name = topic.parse()?;
        self.write(|write| SetRetention { write, name, age: None, bytes: Some(bytes) }).await.map(drop)
    }

    /// Deletes the records that a topic holds now. Later records carry on from the same offsets.
    pub async fn purge_topic(&self, name: &str) -> Result<()> {
        self.delete_records(name, None, Position::Latest).await
    }

    /// Deletes the records before a position, in one partition or in all. One past a partition's end means that end.
    pub async fn delete_records(&self, topic: &str, partition: Option<u32>, before: Position) -> Result<()> {
        let layout = self.layout(topic).await?;
        let placements = match partition.map(|number| number as usize) {
            None => &layout.partitions[..],
            Some(number) => layout.partitions.get(number..=number).ok_or_else(|| {
                let last = layout.partitions.len().saturating_sub(1);
                let text = format!("topic `{topic}` has no partition {number}; name one from 0 to {last}");
                Error::coded(ErrorCode::PartitionNotFound, text)
            })?,
        };
        let starts = match before {
            Position::Latest => self.confirmed_ends(placements).await?,
            Position::Offset(offset) => {
                self.confirmed_ends(placements).await?.into_iter().map(|end| end.min(offset)).collect()
            }
            _ => self.locate(placements, before).await?,
        };
        let trim = Trim { partitions: Vec::new() };
        all_written(self.ask_each(trim, placements, |index| Offset(starts[index]), self.engine.deadline()).await)
    }

    /// The ends come through the log, since a deposed leader would tell old ones. A trim names its offset all the same,
    /// so that one which arrives late deletes nothing newer.
    async fn confirmed_ends(&self, placements: &[Arc<Placement>]) -> Result<Vec<u64>> {
        let read = FetchOffsets { consumer_group: ConsumerGroupId(0), partitions: Vec::new() };
        let progress = self.ask_all(read, placements, |_| (), self.engine.deadline()).await?;
        Ok(progress.into_iter().map(|progress| progress.end.0).collect())
    }
}

/// Rounded up, so that nothing is deleted early.
pub(super) fn milliseconds(age: Duration) -> u64 {
    u64::try_from(age.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

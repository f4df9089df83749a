//! Records of which no good copy is left.

use std::ops::Range;

use corelog_protocol::messages::AcceptLoss;

use crate::{Client, Error, Result};

/// A run of entries that are damaged on every replica of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostRecords {
    /// The partition's number.
    pub partition: u32,
    /// The offsets of their records. Empty if they held none, such as a consumer group's commits.
    pub offsets: Range<u64>,
}

impl Client {
    /// What [`accept_loss`](Client::accept_loss) would give up in a topic, by partition and offset. It changes nothing.
    ///
    /// Damage is known once a read or the scrub has met it, and counts as lost once every replica has said so.
    pub async fn lost_records(&self, topic: &str) -> Result<Vec<LostRecords>> {
        self.losses(topic, None, true).await
    }

    /// Like [`lost_records`](Client::lost_records), for one partition. The others need no leader.
    pub async fn lost_records_in(&self, topic: &str, partition: u32) -> Result<Vec<LostRecords>> {
        self.losses(topic, Some(partition), true).await
    }

    /// Gives up the lost records of one partition, or of all, for good, and returns them. Consumers then skip them.
    pub async fn accept_loss(&self, topic: &str, partition: Option<u32>) -> Result<Vec<LostRecords>> {
        self.losses(topic, partition, false).await
    }

    async fn losses(&self, topic: &str, partition: Option<u32>, dry_run: bool) -> Result<Vec<LostRecords>> {
        let layout = self.layout(topic).await?;
        let placements = match partition {
            Some(number) => vec![layout.placement(number)?],
            None => layout.partitions.clone(),
        };
        let call = AcceptLoss { dry_run, partitions: Vec::new() };
        let outcomes = self.ask_each(call, &placements, |_| (), self.engine.deadline()).await;
        let touched = !dry_run
            && outcomes.iter().any(|it| it.as_ref().map_or_else(Error::outcome_unknown, |it| !it.ranges.is_empty()));
        let mut lost = Vec::new();
        for (partition, outcome) in (partition.unwrap_or(0)..).zip(outcomes) {
            let losses = outcome.map_err(|error| error.context(layout.partition(partition)).with_unknown(touched))?;
            lost.extend(losses.ranges.iter().map(|(start, end)| LostRecords { partition, offsets: start.0..end.0 }));
        }
        Ok(lost)
    }
}

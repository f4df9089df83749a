//! The flags that set a topic's compaction, and `corelog topic compact`.

use std::time::Duration;

use corelog_client::{Client, CompactionProgress, TopicOptions};
use serde_json::json;

use super::waiting::{ProgressLines, lost_sight};
use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::counted;
use crate::values;

#[derive(clap::Args)]
pub struct Compaction {
    /// Keep only the latest record of each key. --compact=false switches that off again
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    compact: Option<bool>,
    /// How long a tombstone stays after the pass that first kept it [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = values::delay)]
    tombstone_retention: Option<Duration>,
    /// How long compaction leaves a record alone [default: 0s]
    #[arg(long, value_name = "TIME", value_parser = values::delay)]
    compaction_lag: Option<Duration>,
}

impl Compaction {
    pub fn of_new(&self, options: TopicOptions) -> TopicOptions {
        let options = self.compact.into_iter().fold(options, TopicOptions::compact);
        let options = self.tombstone_retention.into_iter().fold(options, TopicOptions::tombstone_retention);
        self.compaction_lag.into_iter().fold(options, TopicOptions::compaction_lag)
    }

    /// The times come first, so that no pass runs without them.
    pub async fn set(&self, client: &Client, topic: &str) -> Result {
        if let Some(time) = self.tombstone_retention {
            client.set_tombstone_retention(topic, time).await?;
        }
        if let Some(time) = self.compaction_lag {
            client.set_compaction_lag(topic, time).await?;
        }
        if let Some(is_on) = self.compact {
            client.set_compaction(topic, is_on).await?;
        }
        Ok(())
    }
}

pub async fn compact(client: &Client, name: &str, connection: &Connection) -> Result {
    let (mut lines, mut has_begun) = (ProgressLines::default(), false);
    let show = |CompactionProgress { partitions, done, percent, lacks_space, .. }| {
        has_begun = true;
        let obstacle = if lacks_space { "; waiting for room on a disk" } else { "" };
        if done < partitions {
            lines.show(format!("{percent}%: {done} of {} compacted{obstacle}", counted(partitions, "partition")));
        }
    };
    let outcome = client.compact_topic(name, show).await;
    outcome.map_err(|error| {
        if has_begun && error.kind() == corelog_client::ErrorKind::TimedOut { lost_sight(error) } else { error.into() }
    })?;
    connection.show(json!({"name": name, "compacted": true}), format!("compacted topic {name}"))
}

/// Whether a topic is compacted. `None` if the user may see the topic, but not its settings.
pub async fn is_on(client: &Client, topic: &str) -> corelog_client::Result<Option<bool>> {
    match client.is_compacted(topic).await {
        Err(error) if error.code() == Some(corelog_client::ErrorCode::Denied) => Ok(None),
        is_on => is_on.map(Some),
    }
}

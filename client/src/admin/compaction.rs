//! Switching a topic's compaction on and off, and asking for a pass.

use std::time::Duration;

use corelog_protocol::ErrorCode;
use corelog_protocol::messages::{AlterTopic, Compact, PassProgress, SettingChange};

use super::retention::milliseconds;
use crate::{Client, Result};

pub(super) const CLEANUP_POLICY: &str = "cleanup.policy";
pub(super) const TOMBSTONE_RETENTION: &str = "delete.retention.ms";
pub(super) const COMPACTION_LAG: &str = "min.compaction.lag.ms";
/// The pause between two questions about a pass. It doubles from the first to the second.
const POLL_PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(100));

/// How far a pass over a topic has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompactionProgress {
    /// The topic's partitions.
    pub partitions: u32,
    /// Those that are done.
    pub done: u32,
    /// The mean over all of them.
    pub percent: u8,
    /// Whether any waits for room on a disk.
    pub lacks_space: bool,
}

impl Client {
    /// Whether a topic is compacted.
    pub async fn is_compacted(&self, topic: &str) -> Result<bool> {
        match self.cleanup_policy(topic).await {
            // A cluster that has no settings yet has no compaction either.
            Err(error) if matches!(error.code(), Some(ErrorCode::UnsupportedVersion | ErrorCode::UnknownOperation)) => {
                Ok(false)
            }
            policy => Ok(policy?.contains("compact")),
        }
    }

    /// Switches compaction on or off. The topic's retention stays as it is, and what a pass has dropped stays gone.
    pub async fn set_compaction(&self, topic: &str, is_on: bool) -> Result<()> {
        let changes = match (is_on, self.cleanup_policy(topic).await?.as_str()) {
            (true, _) => vec![(CLEANUP_POLICY, SettingChange::Append("compact".into()))],
            // Limits that were declared to no effect must not begin to delete records now.
            (false, "compact") => {
                [CLEANUP_POLICY, "retention.ms", "retention.bytes"].map(|it| (it, SettingChange::Delete)).into()
            }
            (false, _) => vec![(CLEANUP_POLICY, SettingChange::Subtract("compact".into()))],
        };
        let (name, changes) = (topic.parse()?, changes.into_iter().map(|(name, it)| (name.to_owned(), it)).collect());
        self.write(|write| AlterTopic { write, name, replace: false, changes }).await.map(drop)
    }

    /// Sets how long a tombstone stays after the pass that first kept it.
    pub async fn set_tombstone_retention(&self, topic: &str, time: Duration) -> Result<()> {
        self.alter_topic_settings(topic, &[(TOMBSTONE_RETENTION, Some(&setting_of(time)))]).await
    }

    /// Sets how long compaction leaves a record alone.
    pub async fn set_compaction_lag(&self, topic: &str, time: Duration) -> Result<()> {
        self.alter_topic_settings(topic, &[(COMPACTION_LAG, Some(&setting_of(time)))]).await
    }

    /// Compacts all of a topic that is old enough, and waits until that is done. The passes go on if this is dropped.
    pub async fn compact_topic(&self, topic: &str, mut on_progress: impl FnMut(CompactionProgress)) -> Result<()> {
        let layout = self.layout(topic).await?;
        let partitions = layout.partitions.len() as u32;
        let (mut placements, mut open) = (layout.partitions.to_vec(), Vec::<PassProgress>::new());
        let mut pause = POLL_PAUSES.0;
        loop {
            let (compact, ticket) =
                (Compact { partitions: Vec::new() }, |index| open.get(index).map(|it: &PassProgress| it.ticket));
            let answers = self.ask_all(compact, &placements, ticket, self.engine.deadline()).await?;
            (placements, open) = placements.into_iter().zip(answers).filter(|(_, it)| it.percent < 100).unzip();
            let done = partitions - open.len() as u32;
            let percent = (100 * done + open.iter().map(|it| u32::from(it.percent)).sum::<u32>()) / partitions.max(1);
            let lacks_space = open.iter().any(|it| it.lacks_space);
            on_progress(CompactionProgress { partitions, done, percent: percent as u8, lacks_space });
            if open.is_empty() {
                return Ok(());
            }
            self.engine.sleep_until(self.engine.now() + pause).await;
            pause = POLL_PAUSES.1.min(2 * pause);
        }
    }

    async fn cleanup_policy(&self, topic: &str) -> Result<String> {
        let policy = self.topic_settings(topic).await?.into_iter().find(|setting| setting.name == CLEANUP_POLICY);
        Ok(policy.map(|setting| setting.value).unwrap_or_default())
    }
}

/// A time as the value of a setting.
pub(super) fn setting_of(time: Duration) -> String {
    milliseconds(time).min(i64::MAX as u64).to_string()
}

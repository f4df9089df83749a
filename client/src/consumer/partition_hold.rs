//! Keeping one partition from being handed over.

use std::fmt;

use corelog_protocol::messages::CommittedOffset;

use super::inbox::{SharedInbox, not_assigned};
use super::partition_state::FencingToken;
use super::{await_commit, require_manual_commits};
use crate::engine::lock;
use crate::{Result, TopicPartition};

/// Keeps a partition with its [`Consumer`](crate::Consumer) until it is dropped, while the others go on delivering.
///
/// It lets slow work on a revoked partition end, and be committed, on another task. It cannot outlast the revocation
/// timeout or the consumer.
#[must_use = "dropping it lets the partition go"]
pub struct PartitionHold {
    inbox: SharedInbox,
    partition: TopicPartition,
    token: FencingToken,
}

impl PartitionHold {
    pub(super) fn new(inbox: SharedInbox, partition: &TopicPartition) -> Result<Self> {
        let token = lock(&inbox).find(partition).map(|state| {
            state.partition_holds += 1;
            state.token()
        })?;
        Ok(Self { inbox, partition: partition.clone(), token })
    }

    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Like [`Consumer::commit_offset`](crate::Consumer::commit_offset). It fails once the partition has been taken
    /// away, even if it has come back.
    pub async fn commit_offset(&self, next_offset: u64) -> Result<()> {
        self.commit_with_metadata(next_offset, "").await
    }

    /// The same for [`Consumer::commit_with_metadata`](crate::Consumer::commit_with_metadata).
    pub async fn commit_with_metadata(&self, next_offset: u64, metadata: &str) -> Result<()> {
        CommittedOffset::check_metadata(metadata)?;
        let wait = {
            let mut inbox = lock(&self.inbox);
            require_manual_commits(&inbox)?;
            inbox.task.wake();
            await_commit(inbox.granted(self.token).ok_or_else(|| not_assigned(&self.partition))?, next_offset, metadata)
        };
        wait.await
    }
}

impl Drop for PartitionHold {
    fn drop(&mut self) {
        let mut inbox = lock(&self.inbox);
        if let Some(state) = inbox.granted(self.token) {
            state.partition_holds -= 1;
            inbox.task.wake();
        }
    }
}

impl fmt::Debug for PartitionHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionHold").field("partition", &self.partition).finish_non_exhaustive()
    }
}

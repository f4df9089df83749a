//! The metadata as one directory has it: its last snapshot, and the entries after that.

use corelog_consensus::Entry;
use corelog_metadata::{Command, Metadata, View};
use corelog_protocol::{ConsensusGroupId, Revision};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::controller::skip_entry;
use corelog_shard::raft::log_id;
use corelog_shard::shared::ClusterMembership;
use corelog_store::ReadError;

use super::stores::OpenStore;

const GROUP: ConsensusGroupId = ConsensusGroupId::METADATA;

pub(crate) struct Replay {
    pub metadata: Metadata,
    /// Why it has stopped short of the log's end.
    pub unreadable: Option<ReadError>,
}

impl Replay {
    /// The state in the snapshot, all of which is committed. `store` is that of shard 0.
    pub fn start<I: Io>(store: &OpenStore<I>, membership: &ClusterMembership) -> Result<Self, NodeError> {
        let log = store.logs.iter().find(|log| log.id == log_id(GROUP, membership.metadata_replica));
        let metadata = match log.and_then(|log| log.snapshot.as_ref()) {
            Some(snapshot) => Metadata::restore(&snapshot.data).map_err(|error| unusable(error.message))?,
            None => Metadata::found(&membership.bootstrap),
        };
        Ok(Self { metadata, unreadable: None })
    }

    /// Applies the rest of the log, whose end may never have been committed. Each new placement is shown to `placed`.
    pub async fn finish<I: Io>(
        &mut self,
        store: &mut OpenStore<I>,
        membership: &ClusterMembership,
        mut placed: impl FnMut(&View),
    ) -> Result<(), NodeError> {
        let (log, metadata) = (log_id(GROUP, membership.metadata_replica), &mut self.metadata);
        let Some(found) = store.logs.iter().find(|found| found.id == log) else { return Ok(()) };
        // After lost entries, the view's revision is ahead of the log for a while.
        let (mut applied, last) = (found.snapshot.as_ref().map_or(0, |snapshot| snapshot.index), found.last_index);
        while applied < last {
            let entries = match store.read(log, applied + 1, last).await? {
                Ok(entries) => entries,
                Err(error) => {
                    self.unreadable = Some(error);
                    break;
                }
            };
            for entry in entries {
                applied = entry.index;
                let revision = Revision(entry.index);
                if entry.kind < Entry::FIRST_HOST_KIND {
                    skip_entry(metadata, &entry);
                    continue;
                }
                let command = Command::decode(&entry.payload).map_err(|error| unusable(error.message))?;
                // A refusal was the command's answer.
                let _ = metadata.apply(revision, command, &mut Vec::new());
                if metadata.view().placement_revision() == revision {
                    placed(metadata.view());
                }
            }
        }
        Ok(())
    }
}

fn unusable(fault: impl ToString) -> NodeError {
    NodeError::unusable(GROUP, fault)
}

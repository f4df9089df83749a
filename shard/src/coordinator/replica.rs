//! The metadata as the state machine of a consensus group.

use bytes::Bytes;
use corelog_consensus::Entry;
use corelog_metadata::Metadata;
use corelog_protocol::Index;
use corelog_store::Records;

use crate::groups::Machine;

/// The kind of an entry whose payload is a [`corelog_metadata::Command`].
pub(super) const KIND_COMMAND: u8 = Entry::FIRST_HOST_KIND;

const _: () = assert!(corelog_metadata::limits::SNAPSHOT_BYTES as u64 <= corelog_store::MAX_SNAPSHOT as u64);

pub(crate) struct MetadataReplica {
    pub(super) metadata: Metadata,
    /// How many applied entries the log keeps.
    pub(super) tail: u64,
}

impl Machine for MetadataReplica {
    const HOLDS_RECORDS: bool = false;

    fn is_sound(entry: &Entry) -> bool {
        entry.kind < Entry::FIRST_HOST_KIND
            || entry.kind == KIND_COMMAND && corelog_metadata::Command::decode(&entry.payload).is_ok()
    }

    fn records(_: &Entry) -> Option<Records> {
        None
    }

    fn snapshot(&self) -> Bytes {
        self.metadata.snapshot()
    }

    fn install(&mut self, snapshot: &[u8]) -> Result<(), String> {
        self.metadata = Metadata::restore(snapshot).map_err(|error| error.message)?;
        tracing::debug!(target: "branch", "metadata restored from a snapshot");
        Ok(())
    }

    fn droppable(&self, applied: Index) -> Index {
        Index(applied.0.saturating_sub(self.tail))
    }
}

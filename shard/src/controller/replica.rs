//! The metadata as the state machine of a consensus group.

use std::cell::Cell;

use bytes::Bytes;
use corelog_consensus::Entry;
use corelog_metadata::Metadata;
use corelog_protocol::{Index, LogChecksum, Revision};
use corelog_store::Records;

use crate::context::ReadOwner;
use crate::raft::StateMachine;

/// The kind of an entry whose payload is a [`corelog_metadata::Command`].
pub(super) const KIND_COMMAND: u8 = Entry::FIRST_HOST_KIND;

/// An entry that creates a large topic is large, so a count alone would not bound the tail.
const STRETCH_BYTES: usize = 256 << 10;

const _: () = assert!(corelog_metadata::limits::SNAPSHOT_BYTES as u64 <= corelog_store::MAX_SNAPSHOT as u64);

pub(crate) struct MetadataReplica {
    pub(super) metadata: Metadata,
    pub(super) tail: RetainedEntries,
    /// The entries after this one are kept for a follower that is being sent a snapshot.
    pub(super) pinned: Option<Index>,
    /// What the snapshot that is about to be installed holds, if a helper thread has restored it.
    pub(super) restored: Option<Result<Metadata, String>>,
    /// The revision of the last snapshot that was installed, or taken on the loop.
    snapshot_revision: Cell<u64>,
}

impl MetadataReplica {
    pub(super) fn new(metadata: Metadata, tail: u64) -> Self {
        let tail = RetainedEntries { entries: tail, marks: [Index(0); 2], bytes: 0 };
        Self { metadata, tail, pinned: None, restored: None, snapshot_revision: Cell::new(0) }
    }

    /// Whether the store may have been given a snapshot that one at `index` must not replace.
    pub(super) fn has_later_snapshot(&self, index: Index) -> bool {
        self.snapshot_revision.get() > index.0
    }
}

impl StateMachine for MetadataReplica {
    const HOLDS_RECORDS: bool = false;
    const READ_OWNER: ReadOwner = ReadOwner::MetadataReplica;

    fn is_sound(entry: &Entry) -> bool {
        entry.kind < Entry::FIRST_HOST_KIND
            || entry.kind == KIND_COMMAND && corelog_metadata::Command::decode(&entry.payload).is_ok()
    }

    fn records(_: &Entry) -> Option<Records> {
        None
    }

    fn log_checksum(&mut self) -> &mut Option<LogChecksum> {
        &mut self.metadata.log_checksum
    }

    fn snapshot(&self) -> Bytes {
        self.snapshot_revision.set(self.metadata.view().revision().0);
        self.metadata.snapshot()
    }

    fn install(&mut self, snapshot: &[u8]) -> Result<(), String> {
        let restore = || Metadata::restore(snapshot).map_err(|error| error.message);
        self.metadata = self.restored.take().unwrap_or_else(restore)?;
        self.snapshot_revision.set(self.metadata.view().revision().0);
        tracing::debug!(target: "branch", "metadata restored from a snapshot");
        Ok(())
    }

    fn droppable(&self, applied: Index) -> Index {
        Index(applied.0.saturating_sub(self.tail.entries)).max(self.tail.marks[0]).min(self.pinned.unwrap_or(applied))
    }
}

/// The applied entries that the log keeps, so that a node slightly behind needs no snapshot.
pub(super) struct RetainedEntries {
    entries: u64,
    /// The last indexes of the last two stretches of [`STRETCH_BYTES`]. Entries through the older mark are dropped.
    marks: [Index; 2],
    /// The bytes applied since.
    bytes: usize,
}

impl RetainedEntries {
    pub fn note(&mut self, index: Index, bytes: usize) {
        self.bytes += bytes;
        if self.bytes >= STRETCH_BYTES {
            (self.marks, self.bytes) = ([self.marks[1], index], 0);
        }
    }
}

/// Applies an entry of Raft's own, which holds no command. An offset floor in it means that entries before it are lost.
pub fn skip_entry(metadata: &mut Metadata, entry: &corelog_store::Entry) {
    let Some(next) = Entry::offset_floor(entry.kind, &entry.payload) else {
        return metadata.skip(Revision(entry.index));
    };
    tracing::debug!(target: "branch", "metadata entries lost");
    tracing::warn!(
        "the last write to the metadata before a crash, below revision {next}, is unreadable on every node; if it was \
         acknowledged it is undone, so check the latest changes to topics and users"
    );
    metadata.skip_lost(Revision(entry.index), Revision(next.0));
}

//! Entries of the metadata log that hold no command.

use corelog_consensus::Entry;
use corelog_metadata::Metadata;
use corelog_protocol::Revision;

/// Passes an entry of consensus itself. One that carries a floor says that entries before it are lost.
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

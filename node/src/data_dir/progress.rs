//! The file `progress`. It is no part of a store, so writing it is no progress, and an idle cluster comes to rest.

use std::path::Path;

use corelog_protocol::frame::encode_control;
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::tagged::Sections;
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::shared::ProgressRecord;

use super::atomic_file::AtomicFile;
use super::identity::{Identity, PendingChange};

const FILE: AtomicFile = AtomicFile { name: "progress", magic: b"corelogP", limit: 128 << 20 };

/// The file, if there is one of this directory and its incarnation.
pub(crate) async fn read<I: Io>(io: &I, dir: &Path, identity: &Identity) -> Result<Option<ProgressRecord>, NodeError> {
    let Some(membership) = &identity.membership else { return Ok(None) };
    let Some(file) = FILE.read(io, dir).await? else { return Ok(None) };
    let found: ProgressRecord = Sections::after(&file.body)
        .and_then(|(found, sections)| sections.finish().map(|()| found))
        .map_err(|_| NodeError::Incomplete { path: dir.join(FILE.name), fault: "does not parse" })?;
    Ok(found.is_of(identity.directory, membership.incarnation).then_some(found))
}

/// The file that a start goes on from. Fails if the directory has been refused.
pub(crate) async fn for_start<I: Io>(
    io: &I,
    dir: &Path,
    identity: &Identity,
) -> Result<Option<ProgressRecord>, NodeError> {
    // A rebuild goes on from whatever the directory holds.
    if identity.pending == Some(PendingChange::Rebuild) {
        return Ok(None);
    }
    read(io, dir, identity).await?.map(|file| file.check(dir).map(|()| file)).transpose()
}

pub(crate) async fn write<I: Io>(record: &ProgressRecord, io: &I, dir: &Path) -> Result<(), NodeError> {
    let mut body = Vec::new();
    encode_control(record, &mut body);
    FILE.update(io, dir, FORMAT_2, &body).await
}

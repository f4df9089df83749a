//! The file `progress`. It is no part of a store, so writing it is no progress, and an idle cluster comes to rest.

use std::path::Path;

use corelog_protocol::DirectoryId;
use corelog_protocol::frame::encode_control;
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::tagged::Sections;
use corelog_runtime::Io;
use serde::{Deserialize, Serialize};

use super::history::{History, Rollback};
use super::sightings::Sighting;
use crate::NodeError;
use crate::node::identity::{Era, Identity, Pending};
use crate::node::sealed::Sealed;

const FILE: Sealed = Sealed { name: "progress", magic: b"corelogP", limit: 128 << 20 };

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProgressFile {
    pub(super) directory: DirectoryId,
    /// A rebuild goes on from what the directories hold, so nothing from before it counts.
    pub(super) era: Era,
    pub(super) history: History,
    pub(super) sightings: Vec<Sighting>,
    /// Why the directory is refused. Whoever knew may be down at the next start.
    pub(super) rollback: Option<Rollback>,
}

impl ProgressFile {
    pub fn empty(directory: DirectoryId, era: Era) -> Self {
        Self { directory, era, history: History::default(), sightings: Vec::new(), rollback: None }
    }

    /// The file, if there is one of this directory and its era.
    pub async fn read<I: Io>(io: &I, dir: &Path, identity: &Identity) -> Result<Option<Self>, NodeError> {
        let Some(seat) = &identity.seat else { return Ok(None) };
        let Some(file) = FILE.read(io, dir).await? else { return Ok(None) };
        let found: Self = Sections::after(&file.body)
            .and_then(|(found, sections)| sections.finish().map(|()| found))
            .map_err(|_| NodeError::Incomplete { path: dir.join(FILE.name), fault: "does not parse" })?;
        Ok(((found.directory, found.era) == (identity.directory, seat.era)).then_some(found))
    }

    /// The file that a start goes on from. Fails if the directory has been refused.
    pub async fn for_start<I: Io>(io: &I, dir: &Path, identity: &Identity) -> Result<Option<Self>, NodeError> {
        // A rebuild goes on from whatever the directory holds.
        if identity.pending == Some(Pending::Rebuild) {
            return Ok(None);
        }
        Self::read(io, dir, identity).await?.map(|file| file.check(dir).map(|()| file)).transpose()
    }

    pub async fn write<I: Io>(&self, io: &I, dir: &Path) -> Result<(), NodeError> {
        let mut body = Vec::new();
        encode_control(self, &mut body);
        FILE.write(io, dir, FORMAT_2, &body).await
    }

    fn check(&self, dir: &Path) -> Result<(), NodeError> {
        self.rollback.map_or(Ok(()), |rollback| Err(NodeError::rolled_back(dir, rollback)))
    }

    /// Whether `other` has seen this directory get further than it has. Its last run must be closed.
    pub fn is_behind(&self, other: &Self) -> bool {
        let mut seen = other.sightings.iter().filter(|sighting| sighting.directory == self.directory);
        self.era == other.era && seen.any(|sighting| self.history.check(&sighting.run).is_err())
    }

    /// Ends the last run with the last block that each store was `found` with. Fails if the directory is refused.
    pub fn close_run(&mut self, dir: &Path, found: &[u64]) -> Result<(), NodeError> {
        self.rollback = self.rollback.or_else(|| self.history.close(found).err());
        self.check(dir)
    }
}

#[cfg(test)]
mod tests {
    use corelog_protocol::NodeId;

    use super::super::history::Run;
    use super::*;

    #[test]
    fn the_file_keeps_its_bytes() {
        let mut file = ProgressFile::empty(DirectoryId(1), Era { number: 2, id: 3 });
        file.history.close(&[]).unwrap();
        let id = file.history.begin(4);
        file.history.advance(vec![5, 6]);
        file.sightings.push(Sighting { node: NodeId(7), directory: DirectoryId(8), run: Run { id, blocks: vec![9] } });
        assert!(file.close_run(Path::new("/data"), &[5, 0]).is_err());
        let mut bytes = Vec::new();
        encode_control(&file, &mut bytes);
        assert_eq!(bytes, [1, 2, 3, 1, 1, 4, 2, 5, 6, 0, 1, 7, 8, 1, 4, 1, 9, 1, 1, 1, 6, 0]);
    }
}

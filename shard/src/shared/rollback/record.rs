//! What the file `progress` holds.

use std::path::Path;

use corelog_protocol::DirectoryId;
use serde::{Deserialize, Serialize};

use super::history::{History, Rollback};
use super::observed::ObservedRun;
use crate::NodeError;
use crate::shared::membership::Incarnation;

/// The runs of this directory, and those that it has observed of other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgressRecord {
    pub(super) directory: DirectoryId,
    /// A rebuild goes on from what the directories hold, so nothing from before it counts.
    pub(super) incarnation: Incarnation,
    pub(super) history: History,
    pub(super) observed_runs: Vec<ObservedRun>,
    /// Why the directory is refused. The peer that noticed may be down at the next start.
    pub(super) rollback: Option<Rollback>,
}

impl ProgressRecord {
    /// The record of a directory that has not run in this incarnation.
    pub fn empty(directory: DirectoryId, incarnation: Incarnation) -> Self {
        Self { directory, incarnation, history: History::default(), observed_runs: Vec::new(), rollback: None }
    }

    /// Whether it was written by this directory, in this incarnation of the cluster.
    pub fn is_of(&self, directory: DirectoryId, incarnation: Incarnation) -> bool {
        (self.directory, self.incarnation) == (directory, incarnation)
    }

    /// Fails if the directory at `dir` has been refused.
    pub fn check(&self, dir: &Path) -> Result<(), NodeError> {
        self.rollback.map_or(Ok(()), |rollback| Err(NodeError::rolled_back(dir, rollback)))
    }

    /// Whether `other` has seen this directory get further than it has. Its last run must be closed.
    pub fn is_behind(&self, other: &Self) -> bool {
        let mut seen = other.observed_runs.iter().filter(|observed| observed.directory == self.directory);
        self.incarnation == other.incarnation && seen.any(|observed| self.history.check(&observed.run).is_err())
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
    use corelog_protocol::frame::encode_control;

    use super::super::history::Run;
    use super::*;

    #[test]
    fn the_file_keeps_its_bytes() {
        let mut file = ProgressRecord::empty(DirectoryId(1), Incarnation { number: 2, id: 3 });
        file.history.close(&[]).unwrap();
        let id = file.history.begin(4);
        file.history.advance(vec![5, 6]);
        file.observed_runs.push(ObservedRun {
            node: NodeId(7),
            directory: DirectoryId(8),
            run: Run { id, blocks: vec![9] },
        });
        assert!(file.close_run(Path::new("/data"), &[5, 0]).is_err());
        let mut bytes = Vec::new();
        encode_control(&file, &mut bytes);
        assert_eq!(bytes, [1, 2, 3, 1, 1, 4, 2, 5, 6, 0, 1, 7, 8, 1, 4, 1, 9, 1, 1, 1, 6, 0]);
    }
}

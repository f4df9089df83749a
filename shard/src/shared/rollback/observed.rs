//! What a node remembers of the other nodes' data directories, from their heartbeats and from third nodes.

use std::collections::BTreeMap;

use corelog_metadata::limits::{NODES, SHARDS_PER_NODE};
use corelog_protocol::{DirectoryId, NodeId};
use serde::{Deserialize, Serialize};

use super::history::Run;

/// A later run cannot stand in for an earlier one: it may be that of a copy, seen by a node that knew no better.
const RUNS_PER_DIRECTORY: usize = 4;
/// A node has one directory, and for a moment the one before it.
const DIRECTORIES: usize = 2 * NODES;

/// How far one run of a directory was seen to get.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ObservedRun {
    pub node: NodeId,
    pub directory: DirectoryId,
    pub run: Run,
}

#[derive(Default)]
pub(super) struct ObservedRuns {
    /// The oldest run first, each with the version that last changed it.
    directories: BTreeMap<(NodeId, DirectoryId), Vec<(Run, u64)>>,
    /// Rises with each change.
    version: u64,
}

impl ObservedRuns {
    /// Returns whether anything has changed.
    pub fn merge(&mut self, ObservedRun { node, directory, run: seen }: ObservedRun) -> bool {
        let has_room = self.directories.len() < DIRECTORIES || self.directories.contains_key(&(node, directory));
        if !has_room || seen.blocks.len() > SHARDS_PER_NODE.into() {
            return false;
        }
        let (runs, version) = (self.directories.entry((node, directory)).or_default(), self.version + 1);
        match runs.binary_search_by_key(&seen.id, |(run, _)| run.id) {
            Ok(at) => {
                let (Run { blocks, .. }, changed) = &mut runs[at];
                blocks.resize(blocks.len().max(seen.blocks.len()), 0);
                for (known, seen) in blocks.iter_mut().zip(seen.blocks).filter(|(known, seen)| **known < *seen) {
                    (*known, *changed, self.version) = (seen, version, version);
                }
            }
            Err(0) if runs.len() == RUNS_PER_DIRECTORY => {}
            Err(at) => {
                runs.insert(at, (seen, version));
                runs.drain(..runs.len().saturating_sub(RUNS_PER_DIRECTORY));
                self.version = version;
            }
        }
        self.version == version
    }

    pub fn retain(&mut self, keep: impl Fn(NodeId, DirectoryId) -> bool) {
        self.directories.retain(|&(node, directory), _| keep(node, directory));
    }

    /// The runs that `select` picks by their node and version, with that version.
    pub fn select(&self, select: impl Fn(NodeId, u64) -> bool) -> Vec<(ObservedRun, u64)> {
        let runs = self.directories.iter().flat_map(|(key, runs)| runs.iter().map(move |run| (*key, run)));
        runs.filter(|((node, _), (_, changed))| select(*node, *changed))
            .map(|((node, directory), (run, changed))| (ObservedRun { node, directory, run: run.clone() }, *changed))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::history::RunId;
    use super::*;

    fn seen(number: u64, blocks: &[u64]) -> ObservedRun {
        let run = Run { id: RunId { number, nonce: 0 }, blocks: blocks.to_vec() };
        ObservedRun { node: NodeId(1), directory: DirectoryId(2), run }
    }

    #[test]
    fn only_news_counts_as_a_change_so_that_passing_it_on_ends() {
        let mut observed_runs = ObservedRuns::default();
        let news = [seen(2, &[5]), seen(2, &[4]), seen(2, &[0, 7]), seen(2, &[5, 7])].map(|it| observed_runs.merge(it));
        assert_eq!(news, [true, false, true, false]);
        assert_eq!(observed_runs.select(|_, _| true), [(seen(2, &[5, 7]), 2)]);

        assert!((3..=6).all(|number| observed_runs.merge(seen(number, &[]))));
        assert!(!observed_runs.merge(seen(2, &[5, 7])));
        assert_eq!(observed_runs.select(|_, _| true).len(), RUNS_PER_DIRECTORY);
    }
}

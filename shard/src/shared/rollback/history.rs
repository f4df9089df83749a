//! The runs of one data directory, and how far each got.
//!
//! Block numbers alone would not do: a copy that runs for a while passes the numbers that its original had reached. So,
//! like a Raft term, a random id for each run tells the two histories apart.

use serde::{Deserialize, Serialize};

/// The runs that a history keeps. Reports about older ones cannot be checked.
const KEPT_RUNS: usize = 256;

/// One start of a node on a data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    /// Counts from 1.
    pub number: u64,
    /// Random.
    pub nonce: u64,
}

/// A run, and the last block of each shard's store that it is known to have made durable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub id: RunId,
    pub blocks: Vec<u64>,
}

/// Why a directory cannot be the one that made a recorded run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Rollback {
    #[error("its node has run on another copy of it since")]
    UnknownRun,
    #[error("shard {shard} had written block {reached}, and came back with block {found}")]
    LostBlocks { shard: u16, reached: u64, found: u64 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct History {
    /// The oldest first.
    runs: Vec<Run>,
    /// Whether the last run's blocks are final. Until then the stores may hold more.
    closed: bool,
}

impl History {
    /// Ends the last run with the blocks that the stores were `found` with.
    pub fn close(&mut self, found: &[u64]) -> Result<(), Rollback> {
        if let Some(last) = self.runs.last_mut().filter(|_| !self.closed) {
            covers(found, &last.blocks)?;
            last.blocks = found.to_vec();
        }
        self.closed = true;
        Ok(())
    }

    pub fn begin(&mut self, nonce: u64) -> RunId {
        assert!(self.closed, "a run begins before the last one has ended");
        let id = RunId { number: self.runs.last().map_or(1, |last| last.id.number.saturating_add(1)), nonce };
        self.runs.push(Run { id, blocks: Vec::new() });
        self.runs.drain(..self.runs.len().saturating_sub(KEPT_RUNS));
        self.closed = false;
        id
    }

    /// Notes how far the present run has got.
    pub fn advance(&mut self, blocks: Vec<u64>) {
        if let Some(present) = self.runs.last_mut().filter(|_| !self.closed) {
            present.blocks = blocks;
        }
    }

    /// Whether this directory has all that a peer has seen of it.
    pub fn check(&self, seen: &Run) -> Result<(), Rollback> {
        if self.runs.first().is_some_and(|oldest| seen.id.number < oldest.id.number) {
            return Ok(());
        }
        let own = self.runs.iter().rfind(|run| run.id == seen.id).ok_or(Rollback::UnknownRun)?;
        covers(&own.blocks, &seen.blocks)
    }
}

fn covers(found: &[u64], reached: &[u64]) -> Result<(), Rollback> {
    let found = found.iter().copied().chain(std::iter::repeat(0));
    match (0..=u16::MAX).zip(found.zip(reached.iter().copied())).find(|(_, (found, reached))| found < reached) {
        Some((shard, (found, reached))) => Err(Rollback::LostBlocks { shard, reached, found }),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_checked_against_where_it_ended_and_not_against_later_ones() {
        let mut history = History::default();
        history.close(&[0, 0]).unwrap();
        let first = history.begin(7);
        history.advance(vec![3, 4]);
        assert_eq!(history.clone().close(&[9, 3]), Err(Rollback::LostBlocks { shard: 1, reached: 4, found: 3 }));
        history.close(&[5, 4]).unwrap();
        let second = history.begin(8);
        history.advance(vec![50, 40]);

        let check = |id, blocks: &[u64]| history.check(&Run { id, blocks: blocks.to_vec() });
        assert_eq!((check(first, &[5, 4]), check(second, &[50])), (Ok(()), Ok(())));
        assert_eq!(check(first, &[6]), Err(Rollback::LostBlocks { shard: 0, reached: 6, found: 5 }));
        assert_eq!(check(RunId { nonce: 9, ..second }, &[]), Err(Rollback::UnknownRun));
        assert_eq!(check(RunId { number: 3, ..second }, &[]), Err(Rollback::UnknownRun));
    }

    #[test]
    fn a_run_that_has_been_forgotten_raises_no_alarm() {
        let mut history = History::default();
        let ids = Vec::from_iter((0..=KEPT_RUNS as u64).map(|nonce| {
            history.close(&[]).unwrap();
            history.begin(nonce)
        }));
        assert_eq!(history.runs.len(), KEPT_RUNS);
        assert_eq!(history.check(&Run { id: ids[0], blocks: vec![9] }), Ok(()));
    }
}

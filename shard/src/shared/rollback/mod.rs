//! Noticing a data directory that has been rolled back, or that runs twice.
//!
//! Each shard tells its peers how far its store has durably got. They remember that, pass it on, and say it back in
//! the first heartbeat of every later link. A node that has less stops before it takes a message from that link.

mod history;
mod observed;
mod record;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use corelog_metadata::View;
use corelog_protocol::{DirectoryId, NodeId, ShardId};
use corelog_runtime::Doorbell;
use serde::{Deserialize, Serialize};

use self::history::{History, Run};
pub use self::history::{Rollback, RunId};
pub(crate) use self::observed::ObservedRun;
use self::observed::ObservedRuns;
pub use self::record::ProgressRecord;
use super::membership::Incarnation;

/// Keeps a heartbeat within a few megabytes.
const RUNS_AT_ONCE: usize = 256;

/// How far one shard has got, as its heartbeats say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShardProgress {
    pub directory: DirectoryId,
    pub run: RunId,
    /// No recovery can come back with less.
    pub block: u64,
}

/// The progress of this node's directory, and what it has seen of the others'.
pub struct RollbackDetector {
    directory: DirectoryId,
    /// The last block that each shard's store was opened with.
    found: Box<[AtomicU64]>,
    /// The last block of each shard that no recovery can drop.
    marked: Box<[AtomicU64]>,
    /// Set once the file names this run. A peer that heard of it earlier would raise a false alarm after a crash.
    saved_run: OnceLock<RunId>,
    rollback: OnceLock<Rollback>,
    unsaved: AtomicBool,
    state: Mutex<State>,
    /// Rings when the file should be written.
    pub bell: Doorbell,
}

#[derive(Default)]
struct State {
    /// The incarnation that the file was written in.
    incarnation: Incarnation,
    history: History,
    observed_runs: ObservedRuns,
}

impl RollbackDetector {
    pub(crate) fn new(directory: DirectoryId, shards: u16, file: Option<ProgressRecord>) -> Self {
        let mut state = State::default();
        if let Some(ProgressRecord { incarnation, history, observed_runs, .. }) = file {
            (state.incarnation, state.history) = (incarnation, history);
            observed_runs.into_iter().for_each(|observed| _ = state.observed_runs.merge(observed));
        }
        let zeros = || (0..shards).map(|_| AtomicU64::new(0)).collect();
        Self {
            directory,
            found: zeros(),
            marked: zeros(),
            saved_run: OnceLock::new(),
            rollback: OnceLock::new(),
            unsaved: AtomicBool::new(true),
            state: Mutex::new(state),
            bell: Doorbell::new(),
        }
    }

    /// Notes the last block that a shard's store was opened with.
    pub fn note_opened(&self, shard: ShardId, block: u64) {
        self.found[usize::from(shard.0)].store(block, Ordering::Release);
    }

    /// Notes the last block that no recovery can drop, and returns what the shard may tell its peers.
    pub(crate) fn advance(&self, shard: ShardId, block: u64) -> Option<ShardProgress> {
        self.marked[usize::from(shard.0)].store(block, Ordering::Release);
        self.saved_run.get().map(|&run| ShardProgress { directory: self.directory, run, block })
    }

    /// Why the node must stop at once, if it must.
    pub fn rollback(&self) -> Option<Rollback> {
        self.rollback.get().copied()
    }

    /// Remembers what a shard of another node has said of itself.
    pub(crate) fn record_progress(&self, node: NodeId, shard: ShardId, progress: ShardProgress) {
        let ShardProgress { directory, run, block } = progress;
        let blocks = std::iter::repeat_n(0, shard.0.into()).chain([block]).collect();
        self.merge_observed(vec![ObservedRun { node, directory, run: Run { id: run, blocks } }]);
    }

    /// Checks what a peer has seen of this directory, and remembers what it has seen of others.
    pub(crate) fn merge_observed(&self, observed_runs: Vec<ObservedRun>) {
        if observed_runs.is_empty() {
            return;
        }
        let mut state = self.state();
        for observed in observed_runs {
            if observed.directory == self.directory {
                state.history.advance(load(&self.marked));
                state.history.check(&observed.run).unwrap_or_else(|rollback| _ = self.rollback.set(rollback));
            } else if state.observed_runs.merge(observed) {
                self.unsaved.store(true, Ordering::Release);
            }
        }
    }

    pub(crate) fn observed_runs_of(&self, node: NodeId) -> Vec<ObservedRun> {
        let observed_runs = self.state().observed_runs.select(|seen, _| seen == node);
        observed_runs.into_iter().take(RUNS_AT_ONCE).map(|(observed, _)| observed).collect()
    }

    /// The observed runs that have changed since the version `gossiped`. Advances `gossiped`.
    pub(crate) fn changed_since(&self, gossiped: &mut u64) -> Vec<ObservedRun> {
        let mut news = self.state().observed_runs.select(|_, version| version > *gossiped);
        news.sort_by_key(|(_, version)| *version);
        news.truncate(RUNS_AT_ONCE);
        *gossiped = news.last().map_or(*gossiped, |(_, version)| *version);
        news.into_iter().map(|(observed, _)| observed).collect()
    }

    /// Forgets the directories that can never come back.
    pub fn follow(&self, view: &View) {
        let is_replaced = |node, directory| view.node(node).is_some_and(|node| node.has_replaced(directory));
        self.state()
            .observed_runs
            .retain(|node, directory| !view.nodes.has_removed(directory) && !is_replaced(node, directory));
    }

    /// Has the file written if that is due. Call it with each heartbeat, once the node has switched to format 2.
    pub(crate) fn tick(&self) {
        if self.unsaved.load(Ordering::Acquire) {
            self.bell.ring();
        }
    }

    /// Closes the last run and begins the next, once every store is open. `None` if a store has lost blocks.
    pub fn begin_run(&self, incarnation: Incarnation, nonce: u64) -> Option<RunId> {
        let mut state = self.state();
        if state.incarnation != incarnation {
            *state = State { incarnation, ..State::default() };
        }
        let closed = state.history.close(&load(&self.found));
        closed.map_err(|rollback| self.rollback.set(rollback)).ok().map(|()| state.history.begin(nonce))
    }

    /// Notes how a write of the file has ended. Once the file names the run, peers may be told of it.
    pub fn note_write(&self, run: Option<RunId>, is_saved: bool) {
        self.unsaved.fetch_or(!is_saved, Ordering::AcqRel);
        run.filter(|_| is_saved).inspect(|run| _ = self.saved_run.set(*run));
    }

    /// What the file should hold now. It counts as saved from here on.
    pub fn take_record(&self) -> ProgressRecord {
        self.unsaved.store(false, Ordering::Release);
        let mut state = self.state();
        if self.rollback().is_none() {
            state.history.advance(load(&self.marked));
        }
        ProgressRecord {
            history: state.history.clone(),
            observed_runs: state.observed_runs.select(|_, _| true).into_iter().map(|(observed, _)| observed).collect(),
            rollback: self.rollback(),
            ..ProgressRecord::empty(self.directory, state.incarnation)
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn load(blocks: &[AtomicU64]) -> Vec<u64> {
    blocks.iter().map(|block| block.load(Ordering::Acquire)).collect()
}

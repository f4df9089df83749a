//! Noticing a data directory that has been rolled back, or that runs twice.
//!
//! Each shard tells its peers how far its store has durably got. They remember that, pass it on, and say it back in
//! the first heartbeat of every later link. A node that has less stops before it takes a message from that link.

mod file;
mod history;
mod sightings;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{DirectoryId, NodeId, ShardId};
use corelog_runtime::{Doorbell, Io};
use serde::{Deserialize, Serialize};

pub(crate) use self::file::ProgressFile;
use self::history::{History, Rollback, Run, RunId};

pub(crate) use self::sightings::Sighting;
use self::sightings::Sightings;
use super::Commons;
use super::identity::Era;

/// The least time between two writes of the file.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a stop waits for the last write.
const LAST_SAVE_TIME: Duration = Duration::from_secs(5);
/// Keeps a heartbeat within a few megabytes.
const SIGHTINGS_AT_ONCE: usize = 256;

/// How far one shard has got, as its heartbeats say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShardProgress {
    pub directory: DirectoryId,
    pub run: RunId,
    /// No recovery can come back with less.
    pub block: u64,
}

/// The progress of this node's directory, and what it has seen of the others'.
pub(crate) struct Progress {
    directory: DirectoryId,
    /// The last block that each shard's store was opened with.
    found: Box<[AtomicU64]>,
    /// The last that no recovery can drop.
    marked: Box<[AtomicU64]>,
    /// Set once the file names this run. A peer that heard of it earlier would raise a false alarm after a crash.
    saved_run: OnceLock<RunId>,
    rollback: OnceLock<Rollback>,
    unsaved: AtomicBool,
    state: Mutex<State>,
    bell: Doorbell,
}

#[derive(Default)]
struct State {
    /// That of the file.
    era: Era,
    history: History,
    sightings: Sightings,
}

impl Progress {
    pub fn new(directory: DirectoryId, shards: u16, file: Option<ProgressFile>) -> Self {
        let mut state = State::default();
        if let Some(ProgressFile { era, history, sightings, .. }) = file {
            (state.era, state.history) = (era, history);
            sightings.into_iter().for_each(|sighting| _ = state.sightings.merge(sighting));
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
    pub fn advance(&self, shard: ShardId, block: u64) -> Option<ShardProgress> {
        self.marked[usize::from(shard.0)].store(block, Ordering::Release);
        self.saved_run.get().map(|&run| ShardProgress { directory: self.directory, run, block })
    }

    /// Why the node must stop at once, if it must.
    pub fn rollback(&self) -> Option<Rollback> {
        self.rollback.get().copied()
    }

    /// Remembers what a shard of another node has said of itself.
    pub fn witness(&self, node: NodeId, shard: ShardId, ShardProgress { directory, run, block }: ShardProgress) {
        let blocks = std::iter::repeat_n(0, shard.0.into()).chain([block]).collect();
        self.hear(vec![Sighting { node, directory, run: Run { id: run, blocks } }]);
    }

    /// Checks what a peer has seen of this directory, and remembers what it has seen of others.
    pub fn hear(&self, sightings: Vec<Sighting>) {
        if sightings.is_empty() {
            return;
        }
        let mut state = self.state();
        for sighting in sightings {
            if sighting.directory == self.directory {
                state.history.advance(load(&self.marked));
                state.history.check(&sighting.run).unwrap_or_else(|rollback| _ = self.rollback.set(rollback));
            } else if state.sightings.merge(sighting) {
                self.unsaved.store(true, Ordering::Release);
            }
        }
    }

    pub fn sightings_of(&self, node: NodeId) -> Vec<Sighting> {
        let sightings = self.state().sightings.select(|seen, _| seen == node);
        sightings.into_iter().take(SIGHTINGS_AT_ONCE).map(|(sighting, _)| sighting).collect()
    }

    /// The sightings that have changed since the version `told`, which it moves on.
    pub fn news(&self, told: &mut u64) -> Vec<Sighting> {
        let mut news = self.state().sightings.select(|_, version| version > *told);
        news.sort_by_key(|(_, version)| *version);
        news.truncate(SIGHTINGS_AT_ONCE);
        *told = news.last().map_or(*told, |(_, version)| *version);
        news.into_iter().map(|(sighting, _)| sighting).collect()
    }

    /// Forgets the directories that can never come back.
    pub fn follow(&self, view: &View) {
        let is_replaced = |node, directory| view.node(node).is_some_and(|node| node.has_replaced(directory));
        self.state().sightings.retain(|node, directory| !view.has_removed(directory) && !is_replaced(node, directory));
    }

    /// Has the file written if that is due. Call it with each heartbeat, once the node has switched to format 2.
    pub fn tick(&self) {
        if self.unsaved.load(Ordering::Acquire) {
            self.bell.ring();
        }
    }

    /// Call it once every store is open.
    fn begin_run(&self, era: Era, nonce: u64) -> Option<RunId> {
        let mut state = self.state();
        if state.era != era {
            *state = State { era, ..State::default() };
        }
        let closed = state.history.close(&load(&self.found));
        closed.map_err(|rollback| self.rollback.set(rollback)).ok().map(|()| state.history.begin(nonce))
    }

    fn file(&self) -> ProgressFile {
        let mut state = self.state();
        if self.rollback().is_none() {
            state.history.advance(load(&self.marked));
        }
        ProgressFile {
            history: state.history.clone(),
            sightings: state.sightings.select(|_, _| true).into_iter().map(|(sighting, _)| sighting).collect(),
            rollback: self.rollback(),
            ..ProgressFile::empty(self.directory, state.era)
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn load(blocks: &[AtomicU64]) -> Vec<u64> {
    blocks.iter().map(|block| block.load(Ordering::Acquire)).collect()
}

/// The task of shard 0 that writes the file. Nothing else does while the node runs.
pub(super) struct Saver<I: Io> {
    io: I,
    commons: Arc<Commons<I>>,
    is_ending: Arc<AtomicBool>,
    ended: Doorbell,
}

impl<I: Io> Saver<I> {
    /// Begins a run. Call it once every store is open, and before any shard has a link.
    pub fn start(io: &I, commons: &Arc<Commons<I>>) -> Self {
        let run = commons.progress.begin_run(commons.seat().era, commons.boot);
        let saver =
            Self { io: io.clone(), commons: commons.clone(), is_ending: Arc::default(), ended: Doorbell::new() };
        let (io, commons, is_ending, ended) =
            (io.clone(), commons.clone(), saver.is_ending.clone(), saver.ended.clone());
        saver.io.spawn(async move {
            keep_saved(&io, &commons, run, &is_ending).await;
            ended.ring();
        });
        saver
    }

    /// Writes the file for the last time.
    pub async fn finish(self) {
        self.is_ending.store(true, Ordering::Release);
        self.commons.progress.bell.ring();
        self.ended.wait_until(&self.io, self.io.now() + LAST_SAVE_TIME).await;
    }
}

async fn keep_saved<I: Io>(io: &I, commons: &Commons<I>, run: Option<RunId>, is_ending: &AtomicBool) {
    let (progress, mut due, mut has_warned) = (&commons.progress, Duration::ZERO, false);
    loop {
        progress.bell.wait().await;
        let is_last = is_ending.load(Ordering::Acquire);
        let is_wanted = commons.format() >= FORMAT_2 || progress.rollback().is_some();
        if is_wanted && (is_last || io.now() >= due) {
            progress.unsaved.store(false, Ordering::Release);
            match progress.file().write(io, &commons.config.data_dir).await {
                Ok(()) => run.into_iter().for_each(|run| _ = progress.saved_run.set(run)),
                Err(error) => {
                    progress.unsaved.store(true, Ordering::Release);
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("a data directory that is rolled back to this time may go unnoticed: {error}");
                    }
                }
            }
            due = io.now() + SAVE_INTERVAL;
        }
        if is_last {
            return;
        }
    }
}

//! When a seal or a checkpoint is due, and which checkpoint is the latest.

use crate::Config;
use crate::format::checkpoint::{BlockEnd, LiveFile};
use crate::format::file::Kind;
use crate::index_entry::IndexEntry;

/// No seal is made only for the memory of fewer index entries than this.
const LEAST_ROWS: usize = 1024;

/// Appends outweigh checkpoints at least this many times.
const APPENDS_PER_CHECKPOINT: u64 = 25;

#[derive(Default)]
pub(crate) struct CheckpointSchedule {
    pub seal_wanted: bool,
    pub checkpoint_wanted: bool,
    /// The host has been told that a checkpoint is due, or has asked for one, and none has been finished since.
    announced: bool,
    /// The bytes that recovery would replay.
    written: u64,
    /// Something that recovery would need is damaged.
    urgent: bool,
    pub latest: Option<LatestCheckpoint>,
    /// How many checkpoints have begun.
    pub begun: u64,
    /// The checkpoint under way lists files that the next would free. If it lacks room, it makes way for that one.
    pub is_outdated: bool,
    /// The number of the last checkpoint that is durable.
    pub finished: u64,
    /// The index entries that blocks have added since a seal was last asked for.
    rows: usize,
}

/// The current checkpoint.
#[derive(Clone, Copy)]
pub(crate) struct LatestCheckpoint {
    pub file: LiveFile,
    pub stream_len: usize,
    /// Where replay starts.
    pub end: BlockEnd,
}

impl CheckpointSchedule {
    pub fn new(latest: Option<LatestCheckpoint>, replayed: u64) -> Self {
        Self { latest, written: replayed, ..Self::default() }
    }

    pub fn count_written(&mut self, len: u64) {
        self.written += len;
    }

    /// Makes a checkpoint due if recovery would read `position` of a file, which is damaged beyond fixing.
    pub fn avoid(&mut self, file: LiveFile, position: u64) {
        let start = self.latest.map_or((0, 0), |latest| (latest.end.file, latest.end.position));
        self.urgent |= match file.name.kind {
            Kind::Log => (file.name.number, position) >= start,
            Kind::Checkpoint => self.latest.is_some_and(|latest| latest.file == file),
            Kind::Index | Kind::Rewritten => false,
        };
    }

    /// Makes a checkpoint due, unless one that has been asked for has yet to begin.
    pub fn hasten(&mut self) {
        self.urgent = true;
    }

    /// True once for each checkpoint that falls due.
    pub fn announce(&mut self, config: &Config) -> bool {
        let worthwhile = self.written >= config.checkpoint_bytes.max(self.worthwhile_bytes()).max(1);
        let due = !self.announced && (worthwhile || self.urgent);
        self.announced |= due;
        due
    }

    /// About what the next checkpoint will write.
    pub fn checkpoint_cost(&self) -> u64 {
        self.latest.map_or(0, |latest| 2 * latest.stream_len as u64)
    }

    /// The least bytes of appends that justify the cost of a checkpoint.
    pub fn worthwhile_bytes(&self) -> u64 {
        APPENDS_PER_CHECKPOINT * self.checkpoint_cost()
    }

    /// The first log file that recovery would read.
    pub fn replay_start(&self) -> u32 {
        self.latest.map_or(0, |latest| latest.end.file)
    }

    /// Asks for a seal before the log file is full if its index entries would outgrow their share of the memory.
    pub fn count_rows(&mut self, rows: usize, config: &Config) {
        self.rows += rows;
        // Vectors take up to twice what they hold.
        if self.rows >= LEAST_ROWS.max(config.index_cache_bytes / 2 / (2 * size_of::<IndexEntry>())) {
            self.request_seal();
        }
    }

    pub fn request_seal(&mut self) {
        (self.seal_wanted, self.rows) = (true, 0);
    }

    /// Seals first, which leaves a checkpoint only a few index entries for each log.
    pub fn request_checkpoint(&mut self) {
        self.request_seal();
        (self.checkpoint_wanted, self.announced) = (true, true);
    }

    pub fn begin(&mut self) {
        (self.written, self.urgent) = (0, false);
        (self.begun, self.is_outdated) = (self.begun + 1, false);
    }

    /// Records a durable checkpoint, and returns the one that it replaces.
    pub fn finish(&mut self, written: LatestCheckpoint) -> Option<LatestCheckpoint> {
        (self.announced, self.finished) = (self.checkpoint_wanted, self.begun);
        self.latest.replace(written)
    }
}

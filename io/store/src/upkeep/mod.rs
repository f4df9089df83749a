//! The one background task that seals and takes checkpoints, one at a time and in slices.

mod checkpoint;
mod seal;

use std::rc::Rc;

use corelog_runtime::Io;

use crate::format::checkpoint::{End, LiveFile};
use crate::format::file::Kind;
use crate::format::row::Row;
use crate::shared::Shared;
use crate::{Config, StoreError, manifest, space};

/// The logs visited before other tasks get a turn.
const SLICE_LOGS: usize = 512;
/// The bytes of pages gathered for one write.
const SLICE_BYTES: usize = 1 << 20;
/// No seal is made only for the memory of fewer rows than this.
const LEAST_ROWS: usize = 1024;
/// Appends outweigh checkpoints at least this many times.
const APPENDS_PER_CHECKPOINT: u64 = 25;

#[derive(Default)]
pub(crate) struct Upkeep {
    running: bool,
    seal_wanted: bool,
    checkpoint_wanted: bool,
    /// The host has been told that a checkpoint is due, or has asked for one, and none has been finished since.
    announced: bool,
    /// The bytes that recovery would replay.
    written: u64,
    /// Something that recovery would need is damaged.
    urgent: bool,
    pub latest: Option<Latest>,
    /// How many checkpoints have begun.
    pub begun: u64,
    /// The checkpoint under way lists files that the next would free. If it lacks room, it makes way for that one.
    pub is_outdated: bool,
    /// The last of them that is durable.
    pub finished: u64,
    /// The rows that blocks have added since a seal was last asked for.
    rows: usize,
    capture: Capture,
}

/// The current checkpoint.
#[derive(Clone, Copy)]
pub(crate) struct Latest {
    pub file: LiveFile,
    pub stream_len: usize,
    /// Where replay starts.
    pub end: End,
}

/// A checkpoint describes the end of a block, so it begins in a flush that leaves nothing staged.
#[derive(Default)]
enum Capture {
    #[default]
    Unwanted,
    Wanted,
    Begun(End, Vec<LiveFile>),
}

impl Upkeep {
    pub fn new(latest: Option<Latest>, replayed: u64) -> Self {
        Self { latest, written: replayed, ..Self::default() }
    }

    pub fn count_written(&mut self, len: u64) {
        self.written += len;
    }

    /// Makes a checkpoint due if recovery would read `position` of a file, which is damaged beyond mending.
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

    /// The least that is worth that cost.
    pub fn worthwhile_bytes(&self) -> u64 {
        APPENDS_PER_CHECKPOINT * self.checkpoint_cost()
    }

    /// The first log file that recovery would read.
    pub fn replay_start(&self) -> u32 {
        self.latest.map_or(0, |latest| latest.end.file)
    }

    pub fn wants_capture(&self) -> bool {
        matches!(self.capture, Capture::Wanted)
    }
}

/// Seals before the file is full if its rows would outgrow their share of the memory.
pub(crate) fn count_rows<I: Io>(shared: &Rc<Shared<I>>, rows: usize) {
    shared.upkeep.borrow_mut().rows += rows;
    // Vectors take up to twice what they hold.
    if shared.upkeep.borrow().rows >= LEAST_ROWS.max(shared.config.index_cache_bytes / 2 / (2 * size_of::<Row>())) {
        request_seal(shared);
    }
}

pub(crate) fn request_seal<I: Io>(shared: &Rc<Shared<I>>) {
    let mut upkeep = shared.upkeep.borrow_mut();
    (upkeep.seal_wanted, upkeep.rows) = (true, 0);
    if !std::mem::replace(&mut upkeep.running, true) {
        shared.spawn_job(run);
    }
}

/// Seals first, which leaves a checkpoint only a few rows for each log.
pub(crate) fn request_checkpoint<I: Io>(shared: &Rc<Shared<I>>) {
    request_seal(shared);
    let mut upkeep = shared.upkeep.borrow_mut();
    (upkeep.checkpoint_wanted, upkeep.announced) = (true, true);
}

/// Lets a waiting checkpoint begin. Nothing may be staged.
pub(crate) fn offer_capture<I: Io>(shared: &Shared<I>) {
    let mut upkeep = shared.upkeep.borrow_mut();
    if upkeep.wants_capture() {
        upkeep.capture = Capture::Begun(shared.writer.borrow().end, shared.disk.live_files());
        (upkeep.written, upkeep.urgent) = (0, false);
        (upkeep.begun, upkeep.is_outdated) = (upkeep.begun + 1, false);
        shared.logs.borrow_mut().begin_capture();
        shared.progress.ring();
    }
}

async fn run<I: Io>(shared: Rc<Shared<I>>) -> Result<(), StoreError> {
    // Recovery takes other files without a log file for a loss.
    shared.wait_for(|| shared.writer.borrow().chain.is_started().then_some(())).await;
    while !shared.is_stopped() && std::mem::take(&mut shared.upkeep.borrow_mut().seal_wanted) {
        let checkpoint_wanted = std::mem::take(&mut shared.upkeep.borrow_mut().checkpoint_wanted);
        seal::run(&shared).await?;
        if checkpoint_wanted {
            take_checkpoint(&shared).await?;
        }
    }
    shared.upkeep.borrow_mut().running = false;
    Ok(())
}

async fn take_checkpoint<I: Io>(shared: &Rc<Shared<I>>) -> Result<(), StoreError> {
    shared.upkeep.borrow_mut().capture = Capture::Wanted;
    shared.bell.ring();
    let begun = || {
        let capture = &mut shared.upkeep.borrow_mut().capture;
        let Capture::Begun(end, files) = capture else { return None };
        let begun = (*end, std::mem::take(files));
        *capture = Capture::Unwanted;
        Some(begun)
    };
    let Some((end, files)) = shared.wait_for(begun).await else { return Ok(()) };
    let (header, deletions) = (shared.disk.new_header(Kind::Checkpoint)?, shared.demand.deletions.get());
    let written = match checkpoint::write(shared, header, end, &files).await {
        Err(error) if error.is_out_of_space() && !shared.is_stopped() => {
            tracing::debug!(target: "branch", "checkpoint begun anew");
            // What it has taken of the reserve is for votes and deletions until there is room for all of it.
            shared.disk.remove(&shared.disk.draft_path(header.name)).await?;
            space::await_checkpoint_room(shared, deletions).await?;
            request_checkpoint(shared);
            return Ok(());
        }
        written => written?,
    };
    let Some(written) = written else { return Ok(()) };
    manifest::note_checkpoint(shared, header.name.number, end.file).await?;
    shared.stats.borrow_mut().checkpoints += 1;
    let replaced = {
        let mut upkeep = shared.upkeep.borrow_mut();
        (upkeep.announced, upkeep.finished) = (upkeep.checkpoint_wanted, upkeep.begun);
        upkeep.latest.replace(written)
    };
    if let Some(old) = replaced {
        shared.disk.remove(&shared.disk.path(old.file.name)).await?;
    }
    space::refill(shared).await
}

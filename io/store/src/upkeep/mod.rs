//! The one background task that seals and takes checkpoints, one at a time and in slices.

mod checkpoint;
mod seal;

use std::rc::Rc;

use corelog_runtime::Io;

use crate::format::checkpoint::{End, LiveFile};
use crate::format::file::Name;
use crate::shared::Shared;
use crate::{Config, StoreError};

/// The logs visited before other tasks get a turn.
const SLICE_LOGS: usize = 512;
/// The bytes of pages gathered for one write.
const SLICE_BYTES: usize = 1 << 20;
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
    /// The current checkpoint, and the length of its stream.
    latest: Option<(Name, usize)>,
    capture: Capture,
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
    pub fn new(latest: Option<(Name, usize)>, replayed: u64) -> Self {
        Self { latest, written: replayed, ..Self::default() }
    }

    pub fn count_written(&mut self, len: u64) {
        self.written += len;
    }

    /// True once for each checkpoint that falls due.
    pub fn announce(&mut self, config: &Config) -> bool {
        let cost = self.latest.map_or(0, |(_, len)| 2 * len as u64);
        let due = !self.announced && self.written >= config.checkpoint_bytes.max(APPENDS_PER_CHECKPOINT * cost).max(1);
        self.announced |= due;
        due
    }

    pub fn wants_capture(&self) -> bool {
        matches!(self.capture, Capture::Wanted)
    }
}

pub(crate) fn request_seal<I: Io>(shared: &Rc<Shared<I>>) {
    let mut upkeep = shared.upkeep.borrow_mut();
    upkeep.seal_wanted = true;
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
        upkeep.written = 0;
        shared.logs.borrow_mut().begin_capture();
        shared.progress.ring();
    }
}

async fn run<I: Io>(shared: Rc<Shared<I>>) -> Result<(), StoreError> {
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

async fn take_checkpoint<I: Io>(shared: &Shared<I>) -> Result<(), StoreError> {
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
    let Some(written) = checkpoint::write(shared, end, &files).await? else { return Ok(()) };
    let replaced = {
        let mut upkeep = shared.upkeep.borrow_mut();
        upkeep.announced = upkeep.checkpoint_wanted;
        upkeep.latest.replace(written)
    };
    match replaced {
        Some((name, _)) => shared.disk.remove(&shared.disk.path(name)).await,
        None => Ok(()),
    }
}

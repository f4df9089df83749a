//! The one background task that seals and takes checkpoints, one at a time and in slices.

mod checkpoint;
mod seal;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use corelog_runtime::Io;
use futures_util::lock::Mutex;

use crate::Result;
use crate::context::Context;
use crate::format::checkpoint::{BlockEnd, LiveFile};
use crate::format::file::Kind;
use crate::log_files::LogFiles;
use crate::writer::Writer;

/// The logs visited before other tasks get a turn.
const SLICE_LOGS: usize = 512;
/// The bytes of pages gathered for one write.
const SLICE_BYTES: usize = 1 << 20;

/// Runs the seals and checkpoints that the [`CheckpointSchedule`] asks for.
pub(crate) struct Checkpointer<I: Io> {
    ctx: Rc<Context<I>>,
    log_files: Rc<LogFiles<I>>,
    writer: Rc<RefCell<Writer<I>>>,
    running: Cell<bool>,
    capture: RefCell<Capture>,
    /// Held by a seal or a rewrite from reading a log's index entries to replacing them.
    pub index_lock: Mutex<()>,
}

/// A checkpoint describes the end of a block, so it begins in a flush that leaves nothing staged.
enum Capture {
    Unwanted,
    Wanted,
    Begun(BlockEnd, Vec<LiveFile>),
}

impl<I: Io> Checkpointer<I> {
    pub fn new(log_files: Rc<LogFiles<I>>, writer: Rc<RefCell<Writer<I>>>) -> Self {
        let (ctx, capture) = (log_files.ctx.clone(), RefCell::new(Capture::Unwanted));
        Self { ctx, log_files, writer, running: Cell::new(false), capture, index_lock: Mutex::new(()) }
    }

    /// Starts the task if there is work for it. Call this after anything that may have asked for a seal.
    pub fn start_if_wanted(self: &Rc<Self>) {
        if self.ctx.checkpoints.borrow().seal_wanted && !self.running.replace(true) {
            self.ctx.spawn_job(self.clone().run());
        }
    }

    pub fn wants_capture(&self) -> bool {
        matches!(*self.capture.borrow(), Capture::Wanted)
    }

    /// Lets a waiting checkpoint begin. Nothing may be staged.
    pub fn offer_capture(&self) {
        if self.wants_capture() {
            self.capture.replace(Capture::Begun(self.writer.borrow().end, self.ctx.disk.live_files()));
            self.ctx.checkpoints.borrow_mut().begin();
            self.ctx.logs.borrow_mut().begin_capture();
            self.ctx.wake.checkpointer.ring();
        }
    }

    async fn run(self: Rc<Self>) -> Result<()> {
        let ctx = &self.ctx;
        // Recovery treats other files without a log file as data loss.
        ctx.wait_for(|| self.log_files.open.borrow().is_started().then_some(())).await;
        while !ctx.is_stopped() && std::mem::take(&mut ctx.checkpoints.borrow_mut().seal_wanted) {
            let checkpoint_wanted = std::mem::take(&mut ctx.checkpoints.borrow_mut().checkpoint_wanted);
            let no_rewrite = self.index_lock.lock().await;
            seal::run(&self.log_files.space).await?;
            drop(no_rewrite);
            if checkpoint_wanted {
                self.take_checkpoint().await?;
            }
        }
        self.running.set(false);
        Ok(())
    }

    async fn take_checkpoint(&self) -> Result<()> {
        let LogFiles { ctx, space, manifest, .. } = &*self.log_files;
        self.capture.replace(Capture::Wanted);
        ctx.bell.ring();
        let begun = || (!self.wants_capture()).then(|| self.capture.replace(Capture::Unwanted));
        let Some(Capture::Begun(end, files)) = ctx.wait_for(begun).await else { return Ok(()) };
        let (header, deletions) = (ctx.disk.new_header(Kind::Checkpoint)?, ctx.reclaim.deletions.get());
        let written = match checkpoint::write(space, &self.writer, header, end, &files).await {
            Err(error) if error.is_out_of_space() && !ctx.is_stopped() => {
                tracing::debug!(target: "branch", "checkpoint begun anew");
                // What it has taken of the reserve is for votes and deletions until there is room for all of it.
                ctx.disk.remove(&ctx.disk.temp_path(header.name)).await?;
                space.await_checkpoint_room(deletions).await?;
                ctx.checkpoints.borrow_mut().request_checkpoint();
                return Ok(());
            }
            written => written?,
        };
        let Some(written) = written else { return Ok(()) };
        manifest.note_checkpoint(header.name.number, end.file).await?;
        ctx.stats.borrow_mut().checkpoints += 1;
        let replaced = ctx.checkpoints.borrow_mut().finish(written);
        if let Some(old) = replaced {
            ctx.disk.remove(&ctx.disk.path(old.file.name)).await?;
        }
        space.refill().await
    }
}

//! The background task that reads everything live again, so that rot is found while other copies are still good.

mod files;

use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use crate::damage::LogRange;
use crate::format::checkpoint::LiveFile;
use crate::format::extent;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::parts::Parts;
use crate::{Entry, Finding, ReadError, Result, read};

/// The longest wait for the first pass, so that a node that restarts often is scrubbed too.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
/// How far the scrub may catch up after a late timer or a slow read.
const CATCH_UP: Duration = Duration::from_millis(10);

pub(crate) fn start<I: Io>(parts: &Rc<Parts<I>>) {
    if parts.ctx.config.scrub_bytes_per_second > 0 {
        parts.ctx.disk.io.spawn(run(parts.clone()));
    }
}

async fn run<I: Io>(parts: Rc<Parts<I>>) {
    let (io, mut pause) = (&parts.ctx.disk.io, parts.ctx.config.scrub_pause.min(FIRST_PAUSE));
    while !parts.ctx.is_stopped() {
        // Never 0, or a store without files to read would spin.
        parts.ctx.wake.scrub.wait_until(io, io.now().saturating_add(pause.max(Duration::from_millis(1)))).await;
        pause = parts.ctx.config.scrub_pause;
        match Scrubber::new(&parts, Mode::Scrub).scrub().await {
            Ok(()) => parts.ctx.stats.borrow_mut().scrub_passes += 1,
            Err(error) => parts.ctx.fail(error),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Read at a limited rate, and fix bad copies.
    Scrub,
    /// Read at full speed, and only report.
    Inspect,
}

/// One pass over the store.
pub(crate) struct Scrubber<'a, I: Io> {
    parts: &'a Parts<I>,
    mode: Mode,
    /// The rate limit: the earliest time for the next read.
    due: Duration,
    /// A directory or an index page is lost, so only a walk of the logs can tell which entries are damaged.
    must_walk_logs: bool,
    /// The count of erasures when the current file was begun.
    erasures: u64,
    /// Filled only by an inspection.
    pub findings: Vec<Finding>,
}

impl<'a, I: Io> Scrubber<'a, I> {
    pub fn new(parts: &'a Parts<I>, mode: Mode) -> Self {
        Self { parts, mode, due: parts.ctx.disk.io.now(), must_walk_logs: false, erasures: 0, findings: Vec::new() }
    }

    /// Reads the files sequentially, which is cheap. Walks the logs only if that finds damage that it cannot attribute.
    async fn scrub(&mut self) -> Result<()> {
        let unused: Vec<_> = self.parts.log_files.open.borrow().handles().map(|handle| handle.header).collect();
        self.parts.manifest.scrub().await?;
        self.files(unused).await?;
        let (logs, mut cursor) = (&self.parts.ctx.logs, None);
        let next = |cursor| logs.borrow().after(cursor).next().map(|(id, log)| (id, 0, log.meta.last_index));
        while self.must_walk_logs
            && !self.parts.ctx.is_stopped()
            && let Some(log_range) = next(cursor)
        {
            self.entries(log_range, |_| {}).await;
            self.throttle(0).await;
            cursor = Some(log_range.0);
        }
        Ok(())
    }

    /// Verifies the live files, the checkpoint, and those of `log_files` that hold no block yet.
    pub async fn files(&mut self, log_files: Vec<FileHeader>) -> Result<()> {
        let (parts, disk) = (self.parts, &self.parts.ctx.disk);
        let durable = parts.writer.borrow().durable;
        let mut files = disk.live_files();
        for file in files.iter_mut().filter(|file| file.name.kind == Kind::Log && file.name.number >= durable.file) {
            file.len = if file.name.number == durable.file { durable.position } else { BODY };
        }
        let empty = log_files.into_iter().filter(|header| disk.live(header.name.number).is_none());
        files.extend(empty.map(|header| LiveFile::new(&header, BODY)));
        for file in files {
            self.file(file).await?;
        }
        let latest = parts.ctx.checkpoints.borrow().latest;
        match latest {
            Some(latest) => self.file(latest.file).await,
            None => Ok(()),
        }
    }

    /// Reads a range of a log from the disk, which notes its damage, and passes on the entries that are intact.
    pub async fn entries(&mut self, (log, mut first, last): LogRange, mut intact: impl FnMut(&Entry)) {
        while !self.parts.ctx.is_stopped() {
            let mut bytes = 0;
            let Some(result) = read::probe(&self.parts.reads, (log, first, last)).await else { return };
            match result {
                Ok(entries) => {
                    first = entries.last().map_or(u64::MAX, |entry| entry.index + 1);
                    bytes = entries.iter().map(extent::stored_len).sum();
                    entries.iter().for_each(&mut intact);
                }
                Err(ReadError::Damaged { last_index, .. }) => first = last_index + 1,
                Err(ReadError::Changed) => {}
                // A file that cannot be opened has been noted by the pass over the files.
                Err(_) => return,
            }
            self.throttle((bytes as u64).max(BODY)).await;
        }
    }

    /// Waits for as long as reading `bytes` should take.
    async fn throttle(&mut self, bytes: u64) {
        let (parts, io) = (self.parts, &self.parts.ctx.disk.io);
        if self.mode == Mode::Inspect || parts.ctx.is_stopped() {
            return;
        }
        parts.ctx.stats.borrow_mut().scrubbed_bytes += bytes;
        let micros = bytes.saturating_mul(1_000_000) / parts.ctx.config.scrub_bytes_per_second;
        self.due = self.due.max(io.now().saturating_sub(CATCH_UP)).saturating_add(Duration::from_micros(micros));
        if self.due > io.now() { parts.ctx.wake.scrub.wait_until(io, self.due).await } else { io.yield_now().await }
    }
}

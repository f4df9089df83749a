//! The background task that reads everything live again, so that rot is found while other copies are still good.

mod files;

use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use crate::format::checkpoint::LiveFile;
use crate::format::extent;
use crate::format::file::{BODY, FileHeader, Kind};
use crate::parts::Parts;
use crate::wounds::Stretch;
use crate::{Entry, Finding, ReadError, StoreError, read};

/// The longest wait for the first pass, so that a node that restarts often is scrubbed too.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
/// How far the scrub may catch up after a late timer or a slow read.
const CATCH_UP: Duration = Duration::from_millis(10);

pub(crate) fn start<I: Io>(shared: &Rc<Parts<I>>) {
    if shared.ctx.config.scrub_bytes_per_second > 0 {
        shared.ctx.disk.io.spawn(run(shared.clone()));
    }
}

async fn run<I: Io>(shared: Rc<Parts<I>>) {
    let (io, mut pause) = (&shared.ctx.disk.io, shared.ctx.config.scrub_pause.min(FIRST_PAUSE));
    while !shared.ctx.is_stopped() {
        // Never 0, or a store without files to read would spin.
        shared.ctx.stopping.wait_until(io, io.now().saturating_add(pause.max(Duration::from_millis(1)))).await;
        pause = shared.ctx.config.scrub_pause;
        match Check::new(&shared, Purpose::Scrub).scrub().await {
            Ok(()) => shared.ctx.stats.borrow_mut().scrub_passes += 1,
            Err(error) => shared.ctx.fail(error),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Go slowly, and mend.
    Scrub,
    /// Go fast, and only take notes.
    Inspect,
}

/// One pass over the store.
pub(crate) struct Check<'a, I: Io> {
    shared: &'a Parts<I>,
    purpose: Purpose,
    /// When the bytes read so far will have been paid for.
    due: Duration,
    /// Something was hit that does not tell which entries it held.
    blind: bool,
    /// The count of erasures when the current file was begun.
    erasures: u64,
    /// Only of an inspection.
    pub findings: Vec<Finding>,
}

impl<'a, I: Io> Check<'a, I> {
    pub fn new(shared: &'a Parts<I>, purpose: Purpose) -> Self {
        Self { shared, purpose, due: shared.ctx.disk.io.now(), blind: false, erasures: 0, findings: Vec::new() }
    }

    /// Files are read from front to back, which is cheap. Logs are walked only to place what that has found.
    async fn scrub(&mut self) -> Result<(), StoreError> {
        let unused: Vec<_> = self.shared.chain.open.borrow().headers().collect();
        self.shared.manifest.scrub().await?;
        self.files(unused).await?;
        let mut cursor = None;
        let shared = self.shared;
        let next = |cursor| {
            let logs = shared.ctx.logs.borrow();
            logs.after(cursor).next().map(|(id, log)| (id, 0, log.outline.last_index))
        };
        while self.blind
            && !self.shared.ctx.is_stopped()
            && let Some(stretch) = next(cursor)
        {
            self.entries(stretch, |_| {}).await;
            self.pace(0).await;
            cursor = Some(stretch.0);
        }
        Ok(())
    }

    /// Verifies the live files, the checkpoint, and those of `log_files` that hold no block yet.
    pub async fn files(&mut self, log_files: Vec<FileHeader>) -> Result<(), StoreError> {
        let (shared, disk) = (self.shared, &self.shared.ctx.disk);
        let durable = shared.writer.borrow().durable_end;
        let mut files = disk.live_files();
        for file in files.iter_mut().filter(|file| file.name.kind == Kind::Log && file.name.number >= durable.file) {
            file.len = if file.name.number == durable.file { durable.position } else { BODY };
        }
        let empty = log_files.into_iter().filter(|header| disk.live(header.name.number).is_none());
        files.extend(empty.map(|header| LiveFile::new(&header, BODY)));
        for file in files {
            self.file(file).await?;
        }
        let latest = shared.ctx.upkeep.borrow().latest;
        match latest {
            Some(latest) => self.file(latest.file).await,
            None => Ok(()),
        }
    }

    /// Reads a stretch of a log from the disk, which notes its damage, and passes on the entries that are intact.
    pub async fn entries(&mut self, (log, mut first, last): Stretch, mut intact: impl FnMut(&Entry)) {
        while !self.shared.ctx.is_stopped() {
            let mut bytes = 0;
            let Some(result) = read::probe(&self.shared.reads, log, first, last).await else { return };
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
            self.pace((bytes as u64).max(BODY)).await;
        }
    }

    /// Waits for as long as reading `bytes` should take.
    async fn pace(&mut self, bytes: u64) {
        let (shared, io) = (self.shared, &self.shared.ctx.disk.io);
        if self.purpose == Purpose::Inspect || shared.ctx.is_stopped() {
            return;
        }
        shared.ctx.stats.borrow_mut().scrubbed_bytes += bytes;
        let micros = bytes.saturating_mul(1_000_000) / shared.ctx.config.scrub_bytes_per_second;
        self.due = self.due.max(io.now().saturating_sub(CATCH_UP)).saturating_add(Duration::from_micros(micros));
        if self.due > io.now() { shared.ctx.stopping.wait_until(io, self.due).await } else { io.yield_now().await }
    }
}

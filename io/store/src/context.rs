//! The state that every part of an open store uses, and the means to stop them all. No borrow is held across an await.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{AlignedBuf, Doorbell, Io};

use crate::disk::{Disk, Handle};
use crate::index_entry::IndexEntry;
use crate::logs::Logs;
use crate::schedule::{CheckpointSchedule, ReclaimSchedule};
use crate::spares::Spares;
use crate::{Config, LogId, Result, Stats, StoreError};

/// The longest pause between two polls of a condition.
pub(crate) const LONGEST_POLL: Duration = Duration::from_millis(250);

/// Why a background task ends.
pub(crate) enum Halt {
    Stopped,
    Failed(StoreError),
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Context<I: Io> {
    pub config: Config,
    pub disk: Disk<I>,
    pub logs: RefCell<Logs>,
    pub stats: RefCell<Stats>,
    pub checkpoints: RefCell<CheckpointSchedule>,
    pub reclaim: ReclaimSchedule,
    pub spares: Spares,
    /// Wakes the host.
    pub bell: Doorbell,
    pub wake: TaskBells,
    /// The failure, until the host has taken it.
    failure: Cell<Option<StoreError>>,
    /// Tasks that write and have not ended.
    jobs: Cell<usize>,
}

/// Each bell wakes one background task when what the task waits for may have happened.
#[derive(Default)]
pub(crate) struct TaskBells {
    pub checkpointer: Doorbell,
    pub scrub: Doorbell,
    pub monitor: Doorbell,
}

impl<I: Io> Context<I> {
    pub fn new(config: Config, disk: Disk<I>, logs: Logs, checkpoints: CheckpointSchedule, bell: Doorbell) -> Self {
        let (logs, checkpoints) = (RefCell::new(logs), RefCell::new(checkpoints));
        let (stats, reclaim, spares, wake, failure, jobs) = Default::default();
        Self { config, disk, logs, stats, checkpoints, reclaim, spares, bell, wake, failure, jobs }
    }

    /// Runs a task that writes. If it fails, the store stops.
    pub fn spawn_job(self: &Rc<Self>, job: impl Future<Output = Result<()>> + 'static) {
        let ctx = self.clone();
        self.jobs.update(|jobs| jobs + 1);
        self.disk.io.spawn(async move {
            if let Err(error) = job.await {
                ctx.fail(error);
            }
            ctx.jobs.update(|jobs| jobs - 1);
            ctx.bell.ring();
        });
    }

    /// Writes to space that is allocated, and counts the write.
    pub async fn write(&self, handle: &Handle<I>, position: u64, buffer: AlignedBuf) -> Result<()> {
        self.stats.borrow_mut().count_write(buffer.len());
        handle.write(position, buffer).await.map(drop)
    }

    /// Stops the store and tells the host why, unless it has already stopped.
    pub fn fail(&self, error: StoreError) {
        if !self.is_stopped() {
            self.failure.set(Some(error));
            self.stop();
            self.bell.ring();
        }
    }

    /// Clears any damage recorded for `row`, which has just passed its checksum.
    pub fn mark_readable(&self, log: LogId, row: &IndexEntry) {
        let mut logs = self.logs.borrow_mut();
        logs.damage.mark_readable(log, row);
        self.ring_for_damage(&logs);
    }

    pub fn ring_for_damage(&self, logs: &Logs) {
        if logs.damage.has_events() {
            self.bell.ring();
        }
    }

    pub fn has_jobs(&self) -> bool {
        self.jobs.get() > 0
    }

    pub fn stop(&self) {
        self.disk.stopped.set(true);
        self.wake.monitor.ring();
        self.wake.checkpointer.ring();
        self.wake.scrub.ring();
        self.reclaim.wake.ring();
    }

    pub fn is_stopped(&self) -> bool {
        self.disk.stopped.get()
    }

    pub fn take_failure(&self) -> Option<StoreError> {
        self.failure.take()
    }

    /// Waits until `ready` yields something. `None` if the store stops first. Only the checkpointer may call it.
    pub async fn wait_for<T>(&self, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        while !self.is_stopped() {
            if let Some(value) = ready() {
                return Some(value);
            }
            self.wake.checkpointer.wait().await;
        }
        None
    }

    /// Polls `ready` with backoff, so that writes and reads need not ring a bell for this waiter.
    pub async fn poll_until(&self, mut ready: impl FnMut() -> bool) -> Result<(), Halt> {
        let (io, start) = (&self.disk.io, self.disk.io.now());
        loop {
            self.check_running()?;
            if ready() {
                return Ok(());
            }
            io.sleep_until(io.now() + ((io.now() - start) / 4).clamp(Duration::from_millis(1), LONGEST_POLL)).await;
        }
    }

    /// Call this before each change to a file: once this store has stopped, another may open the directory.
    pub fn check_running(&self) -> Result<(), Halt> {
        if self.is_stopped() { Err(Halt::Stopped) } else { Ok(()) }
    }
}

//! What the store's methods and its tasks share. No borrow is held across an await.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use corelog_runtime::{Doorbell, Io};
use futures_util::lock::Mutex;

use crate::disk::Disk;
use crate::format::row::Row;
use crate::logs::Logs;
use crate::manifest::Manifest;
use crate::read::Reads;
use crate::reclaim::Demand;
use crate::reclaim::spares::Spares;
use crate::space::Space;
use crate::upkeep::Upkeep;
use crate::writer::Writer;
use crate::{Config, LogId, Stats, StoreError};

pub(crate) struct Shared<I: Io> {
    pub config: Config,
    pub disk: Disk<I>,
    pub manifest: Manifest<I>,
    pub logs: RefCell<Logs>,
    pub writer: RefCell<Writer<I>>,
    pub upkeep: RefCell<Upkeep>,
    pub reads: RefCell<Reads>,
    pub space: Space<I>,
    pub demand: Demand,
    pub spares: Spares,
    /// Held from reading a log's rows to replacing them, by a seal or a rewrite.
    pub reshaping: Mutex<()>,
    pub stats: RefCell<Stats>,
    /// Wakes the host.
    pub bell: Doorbell,
    /// Wakes the upkeep task when what it waits for may have happened.
    pub progress: Doorbell,
    /// Wakes the scrub when the store stops.
    pub stopping: Doorbell,
    pub health: Health,
}

#[derive(Default)]
pub(crate) struct Health {
    /// The failure, until the host has taken it.
    failure: Cell<Option<StoreError>>,
    /// Tasks that write and have not ended.
    jobs: Cell<usize>,
}

impl<I: Io> Shared<I> {
    /// Runs a task that writes. If it fails, the store stops.
    pub fn spawn_job<F>(self: &Rc<Self>, job: impl FnOnce(Rc<Self>) -> F)
    where
        F: Future<Output = Result<(), StoreError>> + 'static,
    {
        let (shared, job) = (self.clone(), job(self.clone()));
        self.health.jobs.update(|jobs| jobs + 1);
        self.disk.io.spawn(async move {
            if let Err(error) = job.await {
                shared.fail(error);
            }
            shared.health.jobs.update(|jobs| jobs - 1);
            shared.bell.ring();
        });
    }

    /// Stops the store and tells the host why, unless it has already stopped.
    pub fn fail(&self, error: StoreError) {
        if !self.is_stopped() {
            self.health.failure.set(Some(error));
            self.stop();
            self.bell.ring();
        }
    }

    /// Notes that `row` has passed its checksum.
    pub fn acquit(&self, log: LogId, row: &Row) {
        let mut logs = self.logs.borrow_mut();
        logs.wounds.acquit(log, row);
        self.ring_for_wounds(&logs);
    }

    pub fn ring_for_wounds(&self, logs: &Logs) {
        if logs.wounds.has_news() {
            self.bell.ring();
        }
    }

    pub fn has_jobs(&self) -> bool {
        self.health.jobs.get() > 0
    }

    pub fn stop(&self) {
        self.disk.stopped.set(true);
        self.space.look.ring();
        self.progress.ring();
        self.stopping.ring();
        self.demand.wake.ring();
    }

    pub fn is_stopped(&self) -> bool {
        self.disk.stopped.get()
    }

    pub fn take_failure(&self) -> Option<StoreError> {
        self.health.failure.take()
    }

    /// Waits until `ready` yields something. `None` if the store stops first. Only the upkeep task may call it.
    pub async fn wait_for<T>(&self, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        while !self.is_stopped() {
            if let Some(value) = ready() {
                return Some(value);
            }
            self.progress.wait().await;
        }
        None
    }
}

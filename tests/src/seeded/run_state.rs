//! What the tasks of one run share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use super::fleet::Fleet;
use super::model::Model;
use super::plan::RunPlan;

pub(super) struct RunState {
    pub plan: RunPlan,
    pub model: RefCell<Model>,
    pub fleet: RefCell<Fleet>,
    /// Until then, the workload writes nothing, so that the groups fall asleep.
    pub lull_until: Cell<Duration>,
    /// When the first fault struck.
    pub disturbed: Cell<Option<Duration>>,
    /// When an election last waited for a voter, because too many others may have had entries that they have lost.
    pub doubted_at: Cell<Duration>,
    /// Whether the workload is to end.
    pub closing: Cell<bool>,
    pub counts: RefCell<BTreeMap<String, u64>>,
}

impl RunState {
    pub fn new(plan: RunPlan) -> Self {
        let (model, lull_until, disturbed, doubted_at, closing, counts) = Default::default();
        let fleet = RefCell::new(Fleet::new(plan.founders));
        Self { plan, model, fleet, lull_until, disturbed, doubted_at, closing, counts }
    }

    pub fn disturb(&self, now: Duration) {
        self.disturbed.set(self.disturbed.get().or(Some(now)));
    }

    pub fn is_disturbed(&self) -> bool {
        self.disturbed.get().is_some()
    }

    /// Notes that something has happened, for the report.
    pub fn count(&self, what: impl Into<String>) {
        *self.counts.borrow_mut().entry(what.into()).or_default() += 1;
    }
}

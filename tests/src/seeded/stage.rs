//! What the tasks of one run share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use super::model::Model;
use super::plan::Plan;

pub(super) struct Stage {
    pub plan: Plan,
    pub model: RefCell<Model>,
    /// Until then, the workload writes nothing, so that the groups fall asleep.
    pub lull_until: Cell<Duration>,
    /// Whether any fault has struck yet.
    pub disturbed: Cell<bool>,
    /// Whether the workload is to end.
    pub closing: Cell<bool>,
    pub counts: RefCell<BTreeMap<String, u64>>,
}

impl Stage {
    pub fn new(plan: Plan) -> Self {
        let (model, lull_until, disturbed, closing, counts) = Default::default();
        Self { plan, model, lull_until, disturbed, closing, counts }
    }

    /// Notes that something has happened, for the report.
    pub fn count(&self, what: impl Into<String>) {
        *self.counts.borrow_mut().entry(what.into()).or_default() += 1;
    }
}

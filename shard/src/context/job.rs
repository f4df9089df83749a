//! Work on a helper thread, for what would hold the loop up.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use corelog_runtime::Io;

use super::ShardContext;

/// The shard is woken when it is done.
pub(crate) struct Job<T>(Rc<OnceCell<T>>);

impl<T: Send + 'static> Job<T> {
    pub fn start<I: Io>(ctx: &ShardContext<I>, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (outcome, io, bell) = (Rc::new(OnceCell::new()), ctx.io.clone(), ctx.bell.clone());
        let (slot, work) = (outcome.clone(), Arc::new(Mutex::new(Some(work))));
        let run = move || work.lock().ok().and_then(|mut work| work.take()).expect("a job runs once")();
        ctx.io.spawn(async move {
            // Without a thread, a stall is better than no result.
            let done = io.compute(run.clone()).await.unwrap_or_else(|_| run());
            slot.get_or_init(|| done);
            drop(slot);
            bell.ring();
        });
        Self(outcome)
    }

    /// Work that was too little to be worth a thread.
    pub fn done(outcome: T) -> Self {
        Self(Rc::new(outcome.into()))
    }

    pub fn outcome(&self) -> Option<&T> {
        self.0.get()
    }

    /// The outcome, once.
    pub fn take(&mut self) -> Option<T> {
        Rc::get_mut(&mut self.0)?.take()
    }
}

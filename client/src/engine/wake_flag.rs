//! Telling one cause of a task's wake-ups from the others.

use std::mem;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use super::{Waiter, lock};

/// A waker that notes that it was used, and wakes the task. So a task can skip a costly part that nothing has woken.
#[derive(Default)]
pub(crate) struct WakeFlag(Arc<Flag>);

#[derive(Default)]
struct Flag(Mutex<State>);

#[derive(Default)]
struct State {
    /// Whether the waker has been handed out, and not been used since.
    is_armed: bool,
    task: Waiter,
}

impl WakeFlag {
    /// The waker to poll the part with, at first and whenever it has been used since the last call.
    pub fn take(&self, cx: &Context<'_>) -> Option<Waker> {
        let mut state = lock(&self.0.0);
        state.task.register(cx);
        (!mem::replace(&mut state.is_armed, true)).then(|| self.0.clone().into())
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        let State { mut task, .. } = mem::take(&mut *lock(&self.0));
        task.wake();
    }
}

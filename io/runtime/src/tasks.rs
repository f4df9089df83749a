//! The tasks of one thread, and wakers that any thread may use or drop.
//!
//! A waker holds only a task's number. The future stays in the table, so it is always dropped on its own thread.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

use crossbeam_queue::SegQueue;

/// Stands for the future that a runtime blocks on, which borrows from the caller and so is not in the table.
const MAIN: usize = usize::MAX;

#[derive(Default)]
struct Queue {
    ready: SegQueue<usize>,
    /// Whether there may be a sleeper. So a thread that is awake, and whoever wakes its tasks, take no lock.
    sleeping: AtomicBool,
    /// Wakes the runtime, while it sleeps.
    sleeper: Mutex<Option<Waker>>,
}

impl Queue {
    fn sleeper(&self) -> MutexGuard<'_, Option<Waker>> {
        self.sleeper.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct TaskWaker {
    index: usize,
    queued: AtomicBool,
    queue: Arc<Queue>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.queued.swap(true, Ordering::AcqRel) {
            return;
        }
        self.queue.ready.push(self.index);
        // With the fence in `try_sleep`: either this thread sees `sleeping`, or `try_sleep` sees the task.
        fence(Ordering::SeqCst);
        if self.queue.sleeping.load(Ordering::Relaxed) {
            // Under the lock, so that no thread still holds this waker once its runtime has taken it back.
            let mut sleeper = self.queue.sleeper();
            if let Some(sleeper) = sleeper.take() {
                sleeper.wake();
            }
        }
    }
}

struct Task<O> {
    owner: O,
    wake_state: Arc<TaskWaker>,
    /// Absent while it is being polled.
    future: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

/// The next future to poll.
#[cfg_attr(not(feature = "sim"), expect(dead_code, reason = "only the simulator reads `owner`"))]
pub(crate) enum Runnable<O> {
    Main,
    Task { index: usize, owner: O, waker: Waker },
}

/// Tasks, each with an owner of type `O`, served in the order in which they were woken.
pub(crate) struct Tasks<O> {
    table: RefCell<Vec<Option<Task<O>>>>,
    vacant: RefCell<Vec<usize>>,
    main: Arc<TaskWaker>,
}

impl<O> Default for Tasks<O> {
    fn default() -> Self {
        let main = Arc::new(TaskWaker { index: MAIN, queued: AtomicBool::new(false), queue: Arc::default() });
        Self { table: RefCell::default(), vacant: RefCell::default(), main }
    }
}

impl<O: Copy + PartialEq> Tasks<O> {
    pub(crate) fn main_waker(&self) -> Waker {
        self.main.clone().into()
    }

    pub(crate) fn spawn(&self, owner: O, future: impl Future<Output = ()> + 'static) {
        let mut table = self.table.borrow_mut();
        let index = self.vacant.borrow_mut().pop().unwrap_or_else(|| {
            table.push(None);
            table.len() - 1
        });
        let wake_state = Arc::new(TaskWaker { index, queued: AtomicBool::new(false), queue: self.main.queue.clone() });
        wake_state.wake_by_ref();
        table[index] = Some(Task { owner, wake_state, future: Some(Box::pin(future)) });
    }

    /// Takes the next task off the queue. The caller polls it, or keeps its waker to queue it again.
    pub(crate) fn next(&self) -> Option<Runnable<O>> {
        loop {
            let index = self.main.queue.ready.pop()?;
            if index == MAIN {
                self.main.queued.swap(false, Ordering::AcqRel);
                return Some(Runnable::Main);
            }
            if let Some(task) = &self.table.borrow()[index] {
                task.wake_state.queued.swap(false, Ordering::AcqRel);
                return Some(Runnable::Task { index, owner: task.owner, waker: task.wake_state.clone().into() });
            }
        }
    }

    pub(crate) fn poll(&self, index: usize, waker: &Waker) {
        let taken = self.table.borrow_mut()[index].as_mut().and_then(|task| task.future.take());
        let mut future = taken.expect("a task does not drive its own runtime");
        let finished = future.as_mut().poll(&mut Context::from_waker(waker)).is_ready();
        let mut table = self.table.borrow_mut();
        // A task may have cancelled itself, and another may have its place by now.
        match &mut table[index] {
            Some(Task { future: place @ None, .. }) if !finished => *place = Some(future),
            slot @ Some(Task { future: None, .. }) => drop(self.vacate(slot)),
            _ => {}
        }
    }

    /// If no task is ready, arranges for `sleeper` to be woken when one is, and returns true.
    pub(crate) fn try_sleep(&self, sleeper: &Waker) -> bool {
        let queue = &self.main.queue;
        if !queue.ready.is_empty() {
            return false;
        }
        *queue.sleeper() = Some(sleeper.clone());
        queue.sleeping.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        queue.ready.is_empty()
    }

    /// Takes back the waker given to [`Tasks::try_sleep`].
    pub(crate) fn stop_sleeping(&self) {
        if self.main.queue.sleeping.swap(false, Ordering::AcqRel) {
            *self.main.queue.sleeper() = None;
        }
    }

    /// Drops the tasks of the owners that `is_cancelled` picks, and any that their destructors spawn.
    pub(crate) fn cancel(&self, is_cancelled: impl Fn(O) -> bool) {
        loop {
            let mut table = self.table.borrow_mut();
            let slots = table.iter_mut().filter(|slot| slot.as_ref().is_some_and(|task| is_cancelled(task.owner)));
            let cancelled: Vec<_> = slots.map(|slot| self.vacate(slot)).collect();
            drop(table);
            if cancelled.is_empty() {
                return;
            }
        }
    }

    fn vacate(&self, slot: &mut Option<Task<O>>) -> Task<O> {
        let task = slot.take().expect("only a task that exists ends");
        task.wake_state.queued.store(true, Ordering::Release);
        self.vacant.borrow_mut().push(task.wake_state.index);
        task
    }
}

//! Threads for the calls that block, shared by all shards.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use crate::machine::unpin_thread;
use crate::reply::reply;

/// For reads of files. A separate pool keeps a write from queueing behind a scan of old records.
pub(super) static READS: Pool = Pool::new("corelog-reads", 16);

/// For all other calls to a file system.
pub(super) static DISK: Pool = Pool::new("corelog-disk", 16);

/// For name resolution. A separate pool keeps a silent name server from holding up the disk.
pub(super) static RESOLVER: Pool = Pool::new("corelog-names", 4);

/// For long calculations. It has few threads, since the shards have the cores.
pub(super) static COMPUTE: Pool = Pool::new("corelog-compute", 2).giving_way();

/// Starts threads as they are needed, up to a limit, and keeps them.
pub(super) struct Pool {
    name: &'static str,
    most_threads: usize,
    /// The `nice` value of the pool's threads.
    niceness: i32,
    state: Mutex<State>,
    work: Condvar,
}

struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    idle: usize,
}

impl Pool {
    const fn new(name: &'static str, most_threads: usize) -> Self {
        let state = Mutex::new(State { jobs: VecDeque::new(), threads: 0, idle: 0 });
        Self { name, most_threads, niceness: 0, state, work: Condvar::new() }
    }

    const fn giving_way(mut self) -> Self {
        self.niceness = 10;
        self
    }

    /// Runs `job` on a helper, also if the caller stops waiting. Fails only if there is no thread to run it.
    pub async fn run<T: Send + 'static>(&'static self, job: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let (reply, answer) = reply();
        self.enqueue(Box::new(|| reply.send(job())))?;
        Ok(answer.await.expect("a helper's job does not panic"))
    }

    fn enqueue(&'static self, job: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        let mut state = self.state();
        if state.jobs.len() >= state.idle && state.threads < self.most_threads {
            match thread::Builder::new().name(self.name.into()).spawn(|| self.serve()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.jobs.push_back(job);
        drop(state);
        self.work.notify_one();
        Ok(())
    }

    fn serve(&self) {
        // The thread inherited the CPU of the shard that started it. Staying there is slower, but not wrong.
        let _ = unpin_thread();
        if self.niceness > 0 {
            // On Linux this changes only the calling thread.
            let _ = rustix::process::nice(self.niceness);
        }
        loop {
            let mut state = self.state();
            state.idle += 1;
            state = self.work.wait_while(state, |state| state.jobs.is_empty()).unwrap_or_else(PoisonError::into_inner);
            state.idle -= 1;
            let job = state.jobs.pop_front().expect("the wait ends when there is a job");
            drop(state);
            job();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

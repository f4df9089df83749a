//! The lines that wait for the writer. Nobody holds the lock while formatting or writing.

use std::io::Write;
use std::mem;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::Level;
use tracing::callsite::Identifier;

use super::limit::{Limit, Verdict, WINDOW};
use super::line::{Line, Style};

/// With this much waiting, further lines are dropped.
pub const QUEUE_BYTES: usize = 1 << 20;
const AUDIT_QUEUE_BYTES: usize = 8 * QUEUE_BYTES;

/// Lines that were not written, since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// By the rate limit.
    pub suppressed: u64,
    /// Because the queue was full, or the write failed.
    pub dropped: u64,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    work: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<Line>,
    bytes: usize,
    limit: Limit<Identifier, Line>,
    losses: Losses,
    /// The dropped lines that no written line has told of.
    untold: u64,
    flushes_asked: u64,
    flushes_done: u64,
}

impl Queue {
    /// Queues a line, unless its place has written too many. Then it is not even formatted.
    pub fn offer(&self, place: Identifier, now: Instant, line: impl FnOnce() -> Line) {
        let mut state = self.lock();
        let verdict = state.limit.admit(place.clone(), now);
        state.losses.suppressed += u64::from(verdict != Verdict::Write);
        drop(state);
        match verdict {
            Verdict::Hold => {}
            Verdict::Write => self.push(line(), QUEUE_BYTES),
            Verdict::Sample => {
                let line = line();
                self.lock().limit.keep(&place, line);
                self.work.notify_one();
            }
        }
    }

    /// Queues a line of the audit, for which there is room long after other lines are dropped.
    pub fn push_audit(&self, line: Line) {
        self.push(line, AUDIT_QUEUE_BYTES);
    }

    /// Queues a line that must not be dropped.
    pub fn push_last(&self, line: Line) {
        self.push(line, usize::MAX);
    }

    pub(super) fn push(&self, line: Line, most_bytes: usize) {
        let mut state = self.lock();
        if state.bytes < most_bytes {
            state.bytes += line.size();
            state.lines.push(line);
        } else {
            state.losses.dropped += 1;
            state.untold += 1;
        }
        drop(state);
        self.work.notify_one();
    }

    pub fn losses(&self) -> Losses {
        self.lock().losses
    }

    /// Waits until all lines and counts so far are written, or for `patience`.
    pub fn flush(&self, patience: Duration) {
        let mut state = self.lock();
        state.flushes_asked += 1;
        let asked = state.flushes_asked;
        self.work.notify_one();
        drop(self.written.wait_timeout_while(state, patience, |state| state.flushes_done < asked));
    }

    /// The writer's thread.
    pub fn write_to(&self, style: Style, mut out: impl Write) -> ! {
        loop {
            let (lines, untold, flush) = self.take();
            // One write a line, so that the lines of nodes that share a pipe do not mix.
            let mut write = |line: &Line| out.write_all(line.render(style).as_bytes()).is_ok();
            let failed = lines.iter().filter(|line| !write(line)).count() as u64;
            let told = untold == 0 || write(&notice_of_drops(untold));
            let mut state = self.lock();
            state.losses.dropped += failed;
            state.untold += failed + if told { 0 } else { untold };
            state.flushes_done = flush;
            self.written.notify_all();
        }
    }

    /// Waits for lines. Returns them with the drops to tell of, and the flush that they complete.
    fn take(&self) -> (Vec<Line>, u64, u64) {
        let mut state = self.lock();
        loop {
            let (now, flushing) = (Instant::now(), state.flushes_done < state.flushes_asked);
            let counts = state.limit.take_counts(if flushing { now + WINDOW } else { now }, now);
            state.lines.extend(counts.into_iter().map(|(sample, count)| sample.standing_for(count)));
            if flushing || !state.lines.is_empty() {
                state.bytes = 0;
                return (mem::take(&mut state.lines), mem::take(&mut state.untold), state.flushes_asked);
            }
            state = match state.limit.deadline() {
                Some(due) => self.work.wait_timeout(state, due - now).unwrap_or_else(PoisonError::into_inner).0,
                None => self.work.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    /// The panic hook comes here too, so a poisoned lock must not panic again.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn notice_of_drops(count: u64) -> Line {
    let mut line = Line::new(Level::WARN, module_path!(), "log lines were lost, as standard error did not take them");
    line.add("dropped", count);
    line
}

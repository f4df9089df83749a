//! Keeping the arithmetic of TLS handshakes to a share of a shard's time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use corelog_runtime::{Doorbell, Io};

use super::porch::Rank;

/// The work takes one part in this many of the time.
const PARTS: u32 = 4;
/// How much idle time counts towards later work. It makes up for a timer that wakes late.
const CREDIT: Duration = Duration::from_millis(2);
/// The bounds on what one step is taken to cost. One that seems longer was interrupted.
const LEAST_COST: Duration = Duration::from_micros(20);
const MOST_COST: Duration = Duration::from_millis(10);

/// One port's queue of handshakes that have work to do.
#[derive(Default)]
pub(super) struct Pace {
    waiting: RefCell<BTreeMap<Rank, Doorbell>>,
    free_at: Cell<Duration>,
}

/// A place in the queue, which is given up also when its waiter is cancelled.
struct Turn<'a>(&'a Pace, Rank);

impl Pace {
    /// Waits for its turn, and does `work`. Safe to cancel.
    pub async fn run<T>(&self, io: &impl Io, rank: Rank, work: impl FnOnce() -> T) -> T {
        let (bell, _turn) = (Doorbell::new(), Turn(self, rank));
        self.waiting.borrow_mut().insert(rank, bell.clone());
        loop {
            let is_first = self.waiting.borrow().keys().next() == Some(&rank);
            if !is_first {
                bell.wait().await;
            } else if io.now() < self.free_at.get() {
                bell.wait_until(io, self.free_at.get()).await;
            } else {
                break;
            }
        }
        let start = io.now();
        let outcome = work();
        let cost = (io.now() - start).clamp(LEAST_COST, MOST_COST);
        self.free_at.set(self.free_at.get().max(start.saturating_sub(CREDIT)) + cost * PARTS);
        outcome
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.borrow_mut();
        waiting.remove(&self.1);
        waiting.values().take(1).for_each(Doorbell::ring);
    }
}

//! Keeping the work for new connections, and above all the arithmetic of TLS, to a share of a shard's time.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use corelog_runtime::{Doorbell, Io};

use crate::pending::Arrival;

/// The work takes one part in this many of the time.
const PARTS: u32 = 4;
/// How much idle time counts towards later work. It makes up for a timer that wakes late.
const CREDIT: Duration = Duration::from_millis(2);
/// The bounds on the measured cost of a step. A step that seems longer was interrupted.
const LEAST_COST: Duration = Duration::from_micros(20);
const MOST_COST: Duration = Duration::from_millis(10);
/// What a connection without TLS is taken to cost, from its accepting to the refusal of its login.
const PLAIN_COST: Duration = Duration::from_micros(100);

/// One port's queue of handshakes that have work to do.
#[derive(Default)]
pub struct HandshakeScheduler {
    waiting: RefCell<BTreeMap<Priority, Doorbell>>,
    free_at: Cell<Duration>,
}

/// An entry in the queue, which is removed also when its waiter is cancelled.
struct QueueEntry<'a>(&'a HandshakeScheduler, Priority);

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    /// Rises with the connections that its source has waiting, and with a handshake that trickles in.
    penalty: u32,
    /// Work that has begun is finished before more is begun.
    is_new: bool,
    /// Under overload the oldest have given up, and serving them first would complete no handshake at all.
    sequence: Reverse<u64>,
}

impl Priority {
    fn new(arrival: Arrival, steps: usize) -> Self {
        Self {
            penalty: (1 + arrival.others + steps / 4).ilog2(),
            is_new: steps == 0,
            sequence: Reverse(arrival.sequence),
        }
    }
}

impl HandshakeScheduler {
    /// Waits for its turn, and does `work`, for a handshake that has had `steps` turns. Safe to cancel.
    pub async fn run<T>(&self, io: &impl Io, arrival: Arrival, steps: usize, work: impl FnOnce() -> T) -> T {
        self.wait(io, Priority::new(arrival, steps)).await;
        let start = io.now();
        let outcome = work();
        self.spend(start, (io.now() - start).clamp(LEAST_COST, MOST_COST));
        outcome
    }

    /// Waits for the turn of a connection without TLS. Safe to cancel.
    pub async fn admit(&self, io: &impl Io, arrival: Arrival) {
        self.wait(io, Priority::new(arrival, 0)).await;
        self.spend(io.now(), PLAIN_COST);
    }

    async fn wait(&self, io: &impl Io, priority: Priority) {
        let (bell, _entry) = (Doorbell::new(), QueueEntry(self, priority));
        self.waiting.borrow_mut().insert(priority, bell.clone());
        loop {
            let is_first = self.waiting.borrow().keys().next() == Some(&priority);
            if !is_first {
                bell.wait().await;
            } else if io.now() < self.free_at.get() {
                bell.wait_until(io, self.free_at.get()).await;
            } else {
                return;
            }
        }
    }

    fn spend(&self, start: Duration, cost: Duration) {
        self.free_at.set(self.free_at.get().max(start.saturating_sub(CREDIT)) + cost * PARTS);
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.borrow_mut();
        waiting.remove(&self.1);
        waiting.values().take(1).for_each(Doorbell::ring);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_sources_go_first_then_handshakes_under_way_then_the_newest() {
        let priority = |others, sequence, steps| Priority::new(Arrival { others, sequence }, steps);
        let (alone, dribbling) = (priority(0, 1, 0), priority(0, 2, 5000));
        let (under_way, newest, oldest) = (priority(600, 3, 1), priority(1000, 5, 0), priority(600, 4, 0));
        assert!([alone, under_way, newest, oldest, dribbling].is_sorted());
    }
}

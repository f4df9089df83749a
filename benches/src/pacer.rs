//! When each worker may take its next step: at once in a closed loop, or on a schedule in an open one.

use std::num::NonZero;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

/// One worker's turns.
pub(crate) struct Pacer {
    end: Instant,
    schedule: Option<Schedule>,
}

struct Schedule {
    turns: Arc<Semaphore>,
    due: Instant,
    step: Duration,
}

impl Pacer {
    /// Every turn comes at once, until `end`.
    pub fn free(end: Instant) -> Self {
        Self { end, schedule: None }
    }

    /// The paces of `workers`, who take turns every `interval` from `start` until `end`.
    pub fn share(workers: u32, interval: Option<Duration>, start: Instant, end: Instant) -> Vec<Self> {
        let Some(interval) = interval.map(|interval| interval.max(Duration::from_nanos(1))) else {
            return (0..workers).map(|_| Self::free(end)).collect();
        };
        let turns: Vec<_> = (0..workers).map(|_| Arc::new(Semaphore::new(0))).collect();
        let watched: Vec<_> = turns.iter().map(Arc::downgrade).collect();
        // Tokio's timers round up to a millisecond, which would be counted as the broker's latency.
        thread::spawn(move || announce(&watched, interval, start, end));
        let schedule = |(turns, worker)| Schedule { turns, due: start + interval * worker, step: interval * workers };
        turns.into_iter().zip(0..).map(|worker| Self { end, schedule: Some(schedule(worker)) }).collect()
    }

    /// Waits for the next turn and tells when it was due, or `None` at the end. Safe to cancel.
    ///
    /// A worker that has fallen behind gets the old times, so a stall counts against every batch that it delayed.
    pub async fn next(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let Some(schedule) = &mut self.schedule else { return (now < self.end).then_some(now) };
        let due = schedule.due;
        if due.max(now) >= self.end {
            return None;
        }
        schedule.turns.acquire().await.ok()?.forget();
        schedule.due += schedule.step;
        Some(due)
    }

    /// The turns that were due before `now` and have not been taken.
    pub fn missed(&self, now: Instant) -> u64 {
        let Some(Schedule { due, step, .. }) = &self.schedule else { return 0 };
        now.min(self.end).saturating_duration_since(*due).as_nanos().div_ceil(step.as_nanos()) as u64
    }
}

fn announce(workers: &[Weak<Semaphore>], interval: Duration, mut due: Instant, end: Instant) {
    // The kernel would otherwise let each sleep run 50 µs late. If it refuses, latencies are that much too high.
    let _ = rustix::thread::set_current_timer_slack(Some(NonZero::<u64>::MIN));
    for worker in workers.iter().cycle() {
        if due >= end {
            return;
        }
        thread::sleep(due.saturating_duration_since(Instant::now()));
        match worker.upgrade() {
            Some(turns) => turns.add_permits(1),
            None if workers.iter().all(|worker| worker.strong_count() == 0) => return,
            None => {}
        }
        due += interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_late_worker_is_told_when_its_turns_were_due() {
        let (start, tick) = (Instant::now() - Duration::from_secs(1), Duration::from_millis(10));
        let mut paces = Pacer::share(2, Some(tick), start, start + Duration::from_secs(3600));

        assert_eq!(paces[1].next().await, Some(start + tick));
        assert_eq!(paces[1].next().await, Some(start + tick * 3));
        assert_eq!(paces[0].next().await, Some(start));
        assert_eq!(paces[0].missed(start + tick * 7), 3);
    }
}

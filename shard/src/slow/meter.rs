//! Measuring one shard's delays, by its timers and by the writes that it makes anyway.

use std::mem;
use std::time::Duration;

use corelog_protocol::messages::Traffic;
use corelog_runtime::Io;

use super::window::MedianWindow;
use crate::config::Tuning;
use crate::context::ShardContext;
use crate::shared::Delays;

const PROBES_PER_BEAT: u32 = 4;
/// Writes that lie this far back say nothing about the disk.
const WRITES_EXPIRE: Duration = Duration::from_secs(5);

pub(crate) struct DelayMeter {
    heartbeat: Duration,
    cpu_waits: MedianWindow,
    writes: MedianWindow,
    last_beat: Totals,
    wrote_at: Duration,
    /// A timer between heartbeats. Those fall into step with a cgroup's quota, which has their period, and then all come
    /// on time.
    probe_at: Option<Duration>,
    /// The most since the last heartbeat.
    probe_lateness: Duration,
}

struct Totals {
    at: Duration,
    cpu_time: Duration,
    writes: u64,
    write_time: Duration,
    traffic: Traffic,
}

impl Totals {
    fn of<I: Io>(ctx: &ShardContext<I>) -> Self {
        let (blocks, traffic) = (ctx.store.stats().write_latency, ctx.counters.traffic);
        Self { at: ctx.now, cpu_time: ctx.io.cpu_time(), writes: blocks.count(), write_time: blocks.total, traffic }
    }
}

impl DelayMeter {
    pub fn new<I: Io>(tuning: &Tuning, ctx: &ShardContext<I>) -> Self {
        Self {
            heartbeat: tuning.heartbeat,
            cpu_waits: MedianWindow::new(tuning.slow_window),
            writes: MedianWindow::new(tuning.slow_window),
            last_beat: Totals::of(ctx),
            wrote_at: ctx.now,
            probe_at: None,
            probe_lateness: Duration::ZERO,
        }
    }

    /// An idle shard has none, unless its node is slow and must not pass for well.
    pub fn deadline(&self) -> Option<Duration> {
        self.probe_at
    }

    pub fn begin_round(&mut self, now: Duration) {
        if let Some(due) = self.probe_at.filter(|due| *due <= now) {
            self.probe_lateness = self.probe_lateness.max(now - due);
            self.probe_at = Some(now + self.heartbeat / PROBES_PER_BEAT);
        }
    }

    /// Takes the samples of one heartbeat.
    pub fn beat<I: Io>(&mut self, is_slow: bool, ctx: &ShardContext<I>) -> Delays {
        let before = mem::replace(&mut self.last_beat, Totals::of(ctx));
        let (totals, elapsed) = (&self.last_beat, ctx.now - before.at);
        let lateness = mem::take(&mut self.probe_lateness).max(elapsed.saturating_sub(self.heartbeat));
        self.cpu_waits.record(cpu_wait(lateness, elapsed, totals.cpu_time.saturating_sub(before.cpu_time)), elapsed);

        let completed = (totals.write_time - before.write_time).checked_div((totals.writes - before.writes) as u32);
        // On a full disk a block waits for room, which is no slowness.
        let pending = ctx.store.writing_since().filter(|_| ctx.store.has_room());
        let write_time = completed.max(pending.map(|since| ctx.now.saturating_sub(since)));
        if let Some(time) = write_time {
            self.writes.record(time, elapsed);
            self.wrote_at = ctx.now;
        } else if ctx.now >= self.wrote_at + WRITES_EXPIRE {
            self.writes.clear();
        }

        let probes = is_slow || write_time.is_some() || totals.traffic != before.traffic;
        self.probe_at = probes.then(|| ctx.now + self.heartbeat / PROBES_PER_BEAT);
        Delays { cpu_wait_ms: self.cpu_waits.median_ms(), write_ms: self.writes.median_ms() }
    }
}

/// A shard that is late for its own work is busy, not slow. Its load would follow its partitions to any other node.
fn cpu_wait(lateness: Duration, elapsed: Duration, cpu_time: Duration) -> Duration {
    lateness.min(elapsed.saturating_sub(cpu_time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_that_had_its_processor_all_the_time_has_not_waited() {
        let wait =
            |cpu_ms| cpu_wait(Duration::from_millis(60), Duration::from_millis(160), Duration::from_millis(cpu_ms));
        assert_eq!((wait(160), wait(20)), (Duration::ZERO, Duration::from_millis(60)));
    }
}

//! When the next round is due: once there is enough waste, or when its timer runs out.

use std::time::Duration;

use corelog_runtime::Io;

use super::liveness::Liveness;
use crate::schedule::LEAST_WASTE;
use crate::space::Space;

/// The least waste that is worth an early round on a full disk.
const LEAST_WASTE_WHEN_FULL: u64 = 64 << 10;

/// How long deletions are gathered while the disk is full.
const FULL_DELAY: Duration = Duration::from_millis(100);

/// The most bytes per second that timer-driven checkpoints may write.
const CHECKPOINT_RATE: u64 = 256 << 10;

/// The timer waits at least this many times as long as a liveness scan takes.
const SCAN_REST_RATIO: u32 = 50;

pub(super) fn round_due<I: Io>(space: &Space<I>) -> Option<Duration> {
    let ctx = &space.ctx;
    if ctx.reclaim.waste.get() >= ctx.reclaim.enough.get() { Some(Duration::ZERO) } else { timer(space) }
}

/// Returns whether the timer has run out. If not, it runs on.
pub(super) fn begin_round<I: Io>(space: &Space<I>) -> bool {
    let ctx = &space.ctx;
    let overdue = timer(space).is_some_and(|due| due <= ctx.disk.io.now());
    if overdue {
        ctx.reclaim.since.set(None);
    }
    ctx.reclaim.reset();
    overdue
}

pub(super) fn end_round<I: Io>(space: &Space<I>, liveness: &Liveness, again: bool, later: bool) {
    let ctx = &space.ctx;
    ctx.reclaim.scan_time.set(liveness.time);
    set_enough(space);
    if again {
        ctx.reclaim.add_waste(u64::MAX);
    }
    if later {
        ctx.reclaim.want_round(ctx.disk.io.now());
    }
}

fn timer<I: Io>(space: &Space<I>) -> Option<Duration> {
    let ctx = &space.ctx;
    let delay = if space.has_room() {
        let saving = Duration::from_millis(ctx.checkpoints.borrow().checkpoint_cost() / (CHECKPOINT_RATE / 1000));
        let longer = saving.max(ctx.reclaim.scan_time.get() * SCAN_REST_RATIO).min(Duration::from_secs(600));
        ctx.config.reclaim_after.max(longer)
    } else {
        FULL_DELAY.min(ctx.config.reclaim_after)
    };
    ctx.reclaim.since.get()?.checked_add(delay)
}

/// A round costs a liveness scan and a checkpoint, so it must have more to gain the larger those are.
pub(super) fn set_enough<I: Io>(space: &Space<I>) {
    let ctx = &space.ctx;
    let worthwhile = (ctx.config.file_size / 2).max(ctx.disk.live_len() / 32);
    let worthwhile = worthwhile.max(ctx.checkpoints.borrow().worthwhile_bytes());
    let enough = worthwhile.min(ctx.disk.last_free.get() / 8).max(LEAST_WASTE);
    // Votes and commits are mostly padding, which must come back long before it has used up the reserve.
    let bearable = if space.has_room() { u64::MAX } else { ctx.config.reserve_bytes / 8 };
    ctx.reclaim.enough.set(enough.min(bearable.max(LEAST_WASTE_WHEN_FULL)));
}

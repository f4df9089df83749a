//! How large the reserve is, and how much of it each kind of write must leave.

use corelog_runtime::Io;

use super::Purpose;
use crate::context::Context;
use crate::format::whole_sectors;

/// About what a log takes in a checkpoint, for those that no checkpoint has measured yet.
const LOG_BYTES: u64 = 1 << 10;

/// The thresholds of the reserve, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct ReserveLevels {
    /// As configured.
    base: u64,
    /// For a checkpoint that a quarter of `base` does not hold. No space comes back without one.
    extra: u64,
    /// What comes back once the next checkpoint is durable.
    returned: u64,
}

impl ReserveLevels {
    pub fn of<I: Io>(ctx: &Context<I>) -> Self {
        let (base, checkpoints) = (whole_sectors(ctx.config.reserve_bytes), ctx.checkpoints.borrow());
        let checkpoint = checkpoints.checkpoint_cost().max(ctx.logs.borrow().count() as u64 * LOG_BYTES);
        let quarter = whole_sectors(base / 4);
        // In steps, so that the file is seldom resized.
        let extra = (checkpoint / 2 * 3).saturating_sub(quarter).checked_next_multiple_of(quarter).unwrap_or(0);
        let replaced = checkpoints.latest.map_or(0, |latest| latest.file.len);
        Self { base, extra, returned: replaced.saturating_add(ctx.reclaim.freeing.get()) }
    }

    pub fn whole(self) -> u64 {
        self.base + self.extra
    }

    pub fn left_by_commits(self) -> u64 {
        self.quarters(3)
    }

    pub fn half(self) -> u64 {
        self.quarters(2)
    }

    pub fn left_by(self, purpose: Purpose) -> u64 {
        match purpose {
            Purpose::Block | Purpose::Roll => 0,
            // A checkpoint that costs more than it frees must leave enough for the next, which a deletion will need.
            Purpose::Checkpoint(len) if len > self.returned => whole_sectors(self.base / 4) + (len - self.returned),
            Purpose::Checkpoint(_) => 0,
            Purpose::Seal => self.half(),
            Purpose::Rewrite => self.quarters(1),
        }
    }

    fn quarters(self, count: u64) -> u64 {
        whole_sectors(self.base / 4 * count) + self.extra
    }
}

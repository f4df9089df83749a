//! How large the reserve is, and how much of it each kind of write must leave.

use corelog_runtime::Io;

use super::Claim;
use crate::context::Context;
use crate::format::whole_sectors;

/// About what a log takes in a checkpoint, for those that no checkpoint has measured yet.
const LOG_BYTES: u64 = 1 << 10;

/// In bytes of the reserve.
#[derive(Clone, Copy)]
pub(crate) struct Levels {
    /// As configured.
    base: u64,
    /// For a checkpoint that a quarter of `base` does not hold. No space comes back without one.
    extra: u64,
    /// What comes back once the next checkpoint is durable.
    returned: u64,
}

impl Levels {
    pub fn of<I: Io>(ctx: &Context<I>) -> Self {
        let (base, upkeep) = (whole_sectors(ctx.config.reserve_bytes), ctx.upkeep.borrow());
        let checkpoint = upkeep.checkpoint_cost().max(ctx.logs.borrow().count() as u64 * LOG_BYTES);
        let quarter = whole_sectors(base / 4);
        // In steps, so that the file is seldom resized.
        let extra = (checkpoint / 2 * 3).saturating_sub(quarter).checked_next_multiple_of(quarter).unwrap_or(0);
        let replaced = upkeep.latest.map_or(0, |latest| latest.file.len);
        Self { base, extra, returned: replaced.saturating_add(ctx.demand.freeing.get()) }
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

    pub fn left_by(self, claim: Claim) -> u64 {
        match claim {
            Claim::Block | Claim::Roll => 0,
            // One that costs space must leave enough for the next, which a deletion will need.
            Claim::Checkpoint(len) if len > self.returned => whole_sectors(self.base / 4) + (len - self.returned),
            Claim::Checkpoint(_) => 0,
            Claim::Seal => self.half(),
            Claim::Rewrite => self.quarters(1),
        }
    }

    fn quarters(self, count: u64) -> u64 {
        whole_sectors(self.base / 4 * count) + self.extra
    }
}

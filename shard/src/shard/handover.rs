//! Giving up what this shard leads before it stops, so that no group has to notice the loss and hold an election.

use std::time::Duration;

use corelog_runtime::Io;

use super::Shard;
use crate::NodeError;
use crate::groups::{HANDOVER_TIME, Stance};

/// How often a stop looks whether other nodes have taken over.
const CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// After this long without a metadata leader, the shard declines to take over. An election is much shorter.
const CUT_OFF_PATIENCE: Duration = Duration::from_secs(1);

impl<I: Io> Shard<I> {
    /// Goes on serving until every group that has a fit successor is led by it.
    pub(super) async fn hand_over(&mut self) -> Result<(), NodeError> {
        self.partitions.groups.stance = Stance::Stopping;
        self.reconciler.note_leaders(&self.partitions);
        if let Some(head) = &mut self.head {
            head.coordinator.groups.stance = Stance::Stopping;
        }
        let give_up_at = self.ports.io.now() + HANDOVER_TIME;
        while self.partitions.groups.is_handing_over()
            || self.head.as_ref().is_some_and(|head| head.coordinator.groups.is_handing_over())
        {
            let now = self.ports.io.now();
            if now >= give_up_at {
                tracing::warn!("stopping although some leaderships were not taken over; their groups hold elections");
                break;
            }
            while self.ports.io.now() < now + CHECK_INTERVAL {
                self.turn(now + CHECK_INTERVAL).await?;
            }
        }
        Ok(())
    }

    /// A leader whose metadata stands still would have to hand over again as soon as a client has seen more.
    pub(super) fn review_stance(&mut self) {
        if !self.metadata.cut_off {
            self.in_touch_at = self.ports.now;
        }
        let stance = &mut self.partitions.groups.stance;
        if *stance != Stance::Stopping {
            let is_cut_off = self.ports.now >= self.in_touch_at + CUT_OFF_PATIENCE;
            *stance = if is_cut_off { Stance::Unwilling } else { Stance::Willing };
        }
    }
}

//! Giving up what this shard leads: before it stops, so that no group has to hold an election, and when it is cut off
//! from the metadata.

use std::time::Duration;

use corelog_protocol::Principal;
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

    /// A leader that cannot catch up with its clients' metadata would refuse them for ever, so it makes way.
    pub(super) fn expire_early_calls(&mut self) -> Option<Duration> {
        let mut refused = Vec::new();
        let due = self.router.expire(&mut refused, &mut self.ports);
        for (principal, request) in refused.into_iter().filter(|_| self.metadata.cut_off) {
            // Anyone can claim a revision, so a user moves only its own partitions, and none during a mere election.
            let verdict = self.gate.judge(principal, &request, &self.metadata.view, self.ports.wall);
            let may_move = principal == Principal::NODE || self.partitions.groups.stance == Stance::Unwilling;
            if may_move && verdict.is_ok_and(|refusals| refusals.is_empty()) {
                request.groups().into_iter().for_each(|group| self.partitions.hand_over(group, &mut self.ports));
            }
        }
        due
    }

    /// A leader whose metadata stands still would have to hand over again as soon as a client has seen more.
    pub(super) fn review_stance(&mut self) {
        if !self.metadata.cut_off {
            self.in_touch_at = self.ports.now;
        }
        let (stance, lease) = (&mut self.partitions.groups.stance, self.gate.holder.lease());
        if *stance != Stance::Stopping {
            let is_cut_off = self.ports.now >= self.in_touch_at + CUT_OFF_PATIENCE;
            *stance = if is_cut_off || lease.is_ending(self.ports.now) { Stance::Unwilling } else { Stance::Willing };
        }
        // Others that are cut off too decline, so the partitions end up where their clients can be served.
        let led = self.partitions.groups.iter().filter(|(_, hosted)| hosted.serves()).map(|(group, _)| group);
        for group in self.gate.withdrawal.next_slice(lease, led, self.ports.now) {
            self.partitions.hand_over(group, &mut self.ports);
        }
    }
}

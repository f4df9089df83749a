//! Giving up what this shard leads: before it stops, so that no group has to hold an election, when it is cut off
//! from the metadata, and when its node is slow.

use std::time::Duration;

use corelog_protocol::Principal;
use corelog_runtime::Io;

use super::Shard;
use crate::NodeError;
use crate::raft::{HANDOVER_TIME, LeadershipPolicy};
use crate::shared::SlowCause;

/// How often a stop looks whether other nodes have taken over.
const CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// After this long without a metadata leader, the shard declines to take over. An election is much shorter.
const CUT_OFF_TIMEOUT: Duration = Duration::from_secs(1);

impl<I: Io> Shard<I> {
    /// Goes on serving until every group that has a fit successor is led by it.
    pub(super) async fn hand_over(&mut self) -> Result<(), NodeError> {
        self.partitions.replicas.groups.policy = LeadershipPolicy::Resign;
        self.reconciler.note_leaders(&self.partitions);
        if let Some(controller) = &mut self.controller {
            controller.groups.policy = LeadershipPolicy::Resign;
        }
        let give_up_at = self.ctx.io.now() + HANDOVER_TIME;
        while self.partitions.replicas.groups.is_handing_over()
            || self.controller.as_ref().is_some_and(|controller| controller.groups.is_handing_over())
        {
            let now = self.ctx.io.now();
            if now >= give_up_at {
                tracing::warn!("stopping although some leaderships were not taken over; their groups hold elections");
                break;
            }
            while self.ctx.io.now() < now + CHECK_INTERVAL {
                self.turn(now + CHECK_INTERVAL).await?;
            }
        }
        Ok(())
    }

    /// When the slow nodes change, every leader looks again at who should lead. Idle ones need no timer for that.
    pub(super) fn follow_slow_nodes(&mut self) {
        if let Some(slow) = self.shared.slow_nodes.changed_since(&mut self.slow_version) {
            // A node that lacks processor time would take seconds to read on to the messages that its handovers need.
            // Without the links, its followers elect a leader by themselves.
            for (&node, _) in slow.iter().filter(|(_, cause)| **cause == SlowCause::Cpu) {
                if !self.ctx.is_slow(node) {
                    self.ctx.links.reset_backlogged(node);
                }
            }
            self.ctx.slow_nodes = slow;
            self.connections.is_slow = self.ctx.is_slow(self.shared.config.node);
            self.reconciler.note_leaders(&self.partitions);
        }
    }

    /// A leader that cannot catch up with its clients' metadata would refuse them for ever, so it makes way.
    pub(super) fn expire_calls_awaiting_view(&mut self) -> Option<Duration> {
        let mut refused = Vec::new();
        let due = self.router.expire(&mut refused, &mut self.ctx);
        for (principal, request) in refused.into_iter().filter(|_| !self.cluster.status().has_leader) {
            // Anyone can claim a revision, so a user moves only its own partitions, and none during a mere election.
            let outcome = self.authorizer.authorize(principal, &request, &self.cluster.view(), self.ctx.wall);
            let may_move =
                principal == Principal::NODE || self.partitions.replicas.groups.policy == LeadershipPolicy::Decline;
            if may_move && outcome.is_ok_and(|refusals| refusals.is_empty()) {
                request.groups().into_iter().for_each(|group| self.partitions.replicas.hand_over(group, &mut self.ctx));
            }
        }
        due
    }

    /// A leader whose metadata stands still would have to hand over again as soon as a client has seen more.
    pub(super) fn review_policy(&mut self) {
        if self.cluster.status().has_leader {
            self.in_touch_at = self.ctx.now;
        }
        let is_cut_off = self.ctx.now >= self.in_touch_at + CUT_OFF_TIMEOUT;
        self.partitions.set_cut_off(is_cut_off);
        let (policy, lease) = (&mut self.partitions.replicas.groups.policy, self.authorizer.holder.lease());
        if *policy != LeadershipPolicy::Resign {
            *policy = if is_cut_off || lease.is_ending(self.ctx.now) {
                LeadershipPolicy::Decline
            } else {
                LeadershipPolicy::Accept
            };
        }
        // Others that are cut off too decline, so the partitions end up where their clients can be served.
        let led = self.partitions.replicas.groups.iter().filter(|it| it.serves()).map(|it| it.group);
        for group in self.authorizer.handover.next_slice(lease, led, self.ctx.now) {
            self.partitions.replicas.hand_over(group, &mut self.ctx);
        }
    }
}

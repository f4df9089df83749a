//! Balancing the placement: the metadata leader watches the nodes, and logs the steps that the planner finds.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_consensus::{Membership, Replica};
use corelog_metadata::{Condition, Health, PlacementPlanner, View};
use corelog_protocol::messages::{ForgetNode, Rearrange};
use corelog_protocol::{NodeId, Request, Revision, Slot};
use corelog_runtime::Io;

use crate::context::ShardContext;

/// How often the links are looked at. The loop comes round for its heartbeat anyway, so this needs no timer.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The pause between two slices of planning, which leaves most of the shard's time to its clients.
const SLICE_PAUSE: Duration = Duration::from_millis(5);
/// Nothing is rebalanced until no node has come or gone for this long.
const STEADY_AFTER: Duration = Duration::from_secs(2);
/// A move to a node that has been down for this long is abandoned.
const LOST_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Balancer {
    balance: bool,
    planner: PlacementPlanner,
    health: Health,
    down_since: BTreeMap<NodeId, Duration>,
    steady_at: Duration,
    check_at: Duration,
    seen: Revision,
}

impl Balancer {
    pub fn new(balance: bool) -> Self {
        Self { balance, ..Self::default() }
    }

    /// The nodes' health, as the leader on node `me` sees it now.
    pub fn check_health<I: Io>(&mut self, view: &View, me: NodeId, ctx: &ShardContext<I>) -> &Health {
        let before = std::mem::take(&mut self.down_since);
        let mut health = Health::default();
        for node in view.nodes().map(|node| node.registration.id) {
            let is_full = match ctx.links.connected(node, Slot::METADATA) {
                _ if node == me => Some(!ctx.store.has_room()),
                link => link.map(|link| ctx.links.is_full(link.peer)),
            };
            let condition = match is_full {
                Some(false) if ctx.is_slow(node) => Condition::Slow,
                Some(false) => Condition::Up,
                Some(true) => Condition::Full,
                None => {
                    let since = before.get(&node).copied().unwrap_or(ctx.now);
                    self.down_since.insert(node, since);
                    if ctx.now >= since + LOST_AFTER { Condition::Lost } else { Condition::Down }
                }
            };
            health.0.insert(node, condition);
        }
        if health != self.health {
            (self.health, self.steady_at) = (health, ctx.now + STEADY_AFTER);
        }
        &self.health
    }

    /// What to log next. It must be applied before the next call.
    pub fn next_request<I: Io>(&mut self, view: &View, raft: &Replica, ctx: &ShardContext<I>) -> Option<Request> {
        let changed = std::mem::replace(&mut self.seen, view.topics.rearrangement_revision())
            != view.topics.rearrangement_revision();
        if (!changed || self.planner.is_busy()) && ctx.now < self.check_at {
            return None;
        }
        self.check_health(view, raft.me().node, ctx);
        let votes = |members: &Membership, node| members.voters.iter().any(|voter| voter.node == node);
        let is_free = |&node: &NodeId| !votes(raft.membership(), node) && !votes(raft.committed_membership(), node);
        if let Some(node) = view.emptied_nodes().find(is_free) {
            tracing::info!("node {node} holds nothing any more, and is removed from the cluster");
            return Some(ForgetNode { node }.into());
        }
        let steps = self.planner.advance(view, &self.health, self.balance && ctx.now >= self.steady_at, ctx.now);
        self.check_at = ctx.now + if self.planner.is_busy() { SLICE_PAUSE } else { CHECK_INTERVAL };
        (!steps.is_empty()).then(|| Rearrange { steps }.into())
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.planner.is_busy().then_some(self.check_at)
    }
}

//! Passes over all groups, a slice a round: after a link's reset, and the slow sweep in which each follower checks its
//! leader.

use std::collections::VecDeque;
use std::ops::Bound;

use corelog_protocol::ConsensusGroupId;
use corelog_runtime::Io;

use super::groups::RaftGroups;
use super::replica::{HostedReplica, StateMachine};
use crate::context::ShardContext;
use crate::peer::Endpoint;

/// The groups that one job may touch in one round.
pub(super) const SLICE: usize = 512;

/// The sweep saves up its groups for this many beats, or until it has half a slice. Each batch wakes this shard and its
/// peers several times, which costs an idle shard more than the groups do.
const BATCH_BEATS: u32 = 10;

type Cursor = Bound<ConsensusGroupId>;

/// A pass that tells the groups of a link's reset.
pub(super) struct ResetPass {
    peer: Endpoint,
    cursor: Cursor,
    /// Whether the link was reset again. Starting over at once would let a flapping link starve the last groups.
    again: bool,
}

#[derive(Default)]
pub(super) struct Sweeper {
    /// The links that were reset, in turn.
    pub resets: VecDeque<ResetPass>,

    /// The cursor of the sweep.
    swept: Option<ConsensusGroupId>,
    /// The fraction of a group that is carried over to the next sweep.
    sweep_credit: f64,
    beats_since_batch: u32,
}

impl Sweeper {
    pub fn handle_link_reset(&mut self, peer: Endpoint) {
        match self.resets.iter_mut().find(|pass| pass.peer == peer) {
            Some(pass) => pass.again = pass.cursor != Bound::Unbounded,
            None => self.resets.push_back(ResetPass { peer, cursor: Bound::Unbounded, again: false }),
        }
    }

    pub fn notify_resets<I: Io, M: StateMachine>(&mut self, groups: &mut RaftGroups<M>, ctx: &mut ShardContext<I>) {
        let Some(ResetPass { peer, cursor, again }) = self.resets.pop_front() else { return };
        let slice = slice_of(groups, cursor, SLICE);
        match slice.get(SLICE - 1) {
            Some(&last) => self.resets.push_back(ResetPass { peer, cursor: Bound::Excluded(last), again }),
            None if again => self.resets.push_back(ResetPass { peer, cursor: Bound::Unbounded, again: false }),
            None => {}
        }
        for group in slice {
            let is_hit = |hosted: &&mut HostedReplica<M>| ctx.links.endpoint(peer.node, hosted.slot) == Some(peer);
            if let Some(hosted) = groups.get_mut(group).filter(is_hit) {
                let has_resumed = ctx.links.connected(peer.node, hosted.slot).is_some();
                hosted.comparison_due |= has_resumed && hosted.peers().any(|member| member.node == peer.node);
                groups.step(group, ctx, |raft, cx| raft.handle_link_reset(peer.node, cx));
            }
        }
    }

    /// Called once a heartbeat. Sweeps the fraction `share` of all groups, now or with a later batch.
    pub fn sweep<I: Io, M: StateMachine>(&mut self, groups: &mut RaftGroups<M>, share: f64, ctx: &mut ShardContext<I>) {
        self.sweep_credit += share * groups.hosted.len() as f64;
        let count = self.sweep_credit as usize;
        self.beats_since_batch = self.beats_since_batch.saturating_add(1);
        if count == 0 || (count < SLICE / 2 && self.beats_since_batch < BATCH_BEATS) {
            return;
        }
        let after = self.swept.map_or(Bound::Unbounded, Bound::Excluded);
        let wrapped = groups.hosted.range((after, Bound::Unbounded)).chain(groups.hosted.range(..));
        let slice: Vec<_> = wrapped.take(count.min(SLICE).min(groups.hosted.len())).map(|(group, _)| *group).collect();
        (self.sweep_credit, self.beats_since_batch) = (self.sweep_credit - count as f64, 0);
        self.swept = slice.last().copied();
        for group in slice {
            groups.get_mut(group).into_iter().for_each(|hosted| hosted.comparison_due = true);
            groups.step(group, ctx, |raft, cx| raft.sweep(cx));
        }
    }
}

fn slice_of<M>(groups: &RaftGroups<M>, from: Cursor, count: usize) -> Vec<ConsensusGroupId> {
    groups.hosted.range((from, Bound::Unbounded)).take(count).map(|(group, _)| *group).collect()
}

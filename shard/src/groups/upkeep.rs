//! The work on groups that no message brings: completions, timers, waking, sweeping and snapshots. All of it is cut
//! into slices, so that 50,000 groups never hold up a round.

use std::collections::VecDeque;
use std::ops::Bound;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::{ConsensusGroupId, Index};
use corelog_runtime::Io;

use super::{Groups, Hosted, Machine};
use crate::links::Endpoint;
use crate::ports::Ports;

/// The groups that one job may touch in one round.
const SLICE: usize = 512;

type Cursor = Bound<ConsensusGroupId>;

/// A pass that tells the groups of a link's reset.
struct Waking {
    peer: Endpoint,
    cursor: Cursor,
    /// Whether the link was reset again. Starting over at once would let a flapping link starve the last groups.
    again: bool,
}

#[derive(Default)]
pub(super) struct Upkeep {
    /// The links that were reset, in turn.
    waking: VecDeque<Waking>,
    /// Where the last heartbeat stopped among the failed reads.
    retried: Option<ConsensusGroupId>,
    swept: Option<ConsensusGroupId>,
    /// The share of a group that the sweep has not yet spent.
    sweep_credit: f64,
    /// How many of the unsaved groups the coming checkpoint waits for.
    saving: usize,
}

impl<M: Machine> Groups<M> {
    pub fn handle_link_reset(&mut self, peer: Endpoint) {
        match self.upkeep.waking.iter_mut().find(|waking| waking.peer == peer) {
            Some(waking) => waking.again = waking.cursor != Bound::Unbounded,
            None => self.upkeep.waking.push_back(Waking { peer, cursor: Bound::Unbounded, again: false }),
        }
        self.starved.remove(&peer);
    }

    /// Starts to snapshot the groups that have changed. See [`Groups::is_saved`].
    pub fn begin_saving(&mut self) {
        self.upkeep.saving = self.unsaved.len();
    }

    pub fn is_saved(&self) -> bool {
        self.upkeep.saving == 0
    }

    /// Does a slice of each job. Returns when there is more to do.
    pub fn keep_up<I: Io>(&mut self, ports: &mut Ports<I>) -> Option<Duration> {
        self.redeem_writes(8 * SLICE, ports);
        self.fire_timers(ports);
        self.wake_after_reset(ports);
        self.save_some(ports);
        self.ask_for_repairs(ports);
        let busy = self.wake_starved(ports)
            || !self.upkeep.waking.is_empty()
            || !self.is_saved()
            || self.writes.front().is_some_and(|(round, ..)| *round <= ports.store.durable());
        busy.then_some(ports.now)
    }

    /// When a group next needs the loop, once the round's groups are settled.
    pub fn deadline(&self) -> Option<Duration> {
        let busy = (!self.touched.is_empty()).then_some(Duration::ZERO);
        [busy, self.timers.first().map(|(at, _)| *at), self.repairs.deadline()].into_iter().flatten().min()
    }

    fn fire_timers<I: Io>(&mut self, ports: &mut Ports<I>) {
        for _ in 0..SLICE {
            let Some(&(at, group)) = self.timers.first().filter(|(at, _)| *at <= ports.now) else { break };
            self.timers.remove(&(at, group));
            if let Some(hosted) = self.get_mut(group) {
                hosted.timer = None;
            }
            self.step(group, ports, |raft, cx| raft.handle_timeout(cx));
        }
    }

    fn wake_after_reset<I: Io>(&mut self, ports: &mut Ports<I>) {
        let Some(Waking { peer, cursor, again }) = self.upkeep.waking.pop_front() else { return };
        let slice = self.slice(cursor, SLICE);
        match slice.get(SLICE - 1) {
            Some(&last) => self.upkeep.waking.push_back(Waking { peer, cursor: Bound::Excluded(last), again }),
            None if again => self.upkeep.waking.push_back(Waking { peer, cursor: Bound::Unbounded, again: false }),
            None => {}
        }
        for group in slice {
            let is_hit = |hosted: &&mut Hosted<M>| ports.links.endpoint(peer.node, hosted.slot) == Some(peer);
            if let Some(hosted) = self.get_mut(group).filter(is_hit) {
                let has_resumed = ports.links.connected(peer.node, hosted.slot).is_some();
                hosted.comparison_due |= has_resumed && hosted.peers().any(|member| member.node == peer.node);
                self.step(group, ports, |raft, cx| raft.handle_link_reset(peer.node, cx));
            }
        }
    }

    /// Called once a heartbeat. Tries again what has no event to wait for, and sweeps this share of all groups.
    pub fn tick<I: Io>(&mut self, share: f64, view: &View, ports: &mut Ports<I>) {
        let from = self.upkeep.retried.map_or(Bound::Unbounded, Bound::Excluded);
        let slice: Vec<_> =
            self.failed_reads.range((from, Bound::Unbounded)).take(SLICE).map(|(group, _)| *group).collect();
        self.upkeep.retried = slice.get(SLICE - 1).copied();
        for group in slice {
            self.retry_failed_reads(group);
        }
        self.wake_starved_by_full_disks(ports);
        for (group, voter) in self.blocked.lost_voters(&self.hosted, view, ports) {
            tracing::debug!(target: "branch", "a lost voter is written off");
            self.step(group, ports, |raft, cx| raft.write_off(voter, cx));
        }
        for group in self.comparisons.disputed() {
            self.hosted
                .get_mut(&group)
                .into_iter()
                .for_each(|hosted| self.comparisons.ask_voters(group, hosted, ports));
        }
        self.sweep(share, ports);
    }

    fn sweep<I: Io>(&mut self, share: f64, ports: &mut Ports<I>) {
        self.upkeep.sweep_credit += share * self.hosted.len() as f64;
        let count = self.upkeep.sweep_credit as usize;
        if count == 0 {
            return;
        }
        let mut slice = self.slice(self.upkeep.swept.map_or(Bound::Unbounded, Bound::Excluded), count.min(SLICE));
        if slice.is_empty() {
            slice = self.slice(Bound::Unbounded, count.min(SLICE));
        }
        self.upkeep.sweep_credit -= count as f64;
        self.upkeep.swept = slice.last().copied();
        for group in slice {
            self.get_mut(group).into_iter().for_each(|hosted| hosted.comparison_due = true);
            self.step(group, ports, |raft, cx| raft.sweep(cx));
        }
    }

    pub fn save_some<I: Io>(&mut self, ports: &mut Ports<I>) {
        for _ in 0..self.upkeep.saving.min(SLICE) {
            self.upkeep.saving -= 1;
            let group = self.unsaved.pop_front().expect("only saving takes groups off the list");
            if let Some(hosted) = self.get_mut(group) {
                hosted.unsaved = false;
            }
            self.save(group, Index(0), ports);
        }
    }

    fn slice(&self, from: Cursor, count: usize) -> Vec<ConsensusGroupId> {
        self.hosted.range((from, Bound::Unbounded)).take(count).map(|(group, _)| *group).collect()
    }
}

//! The work on groups that no message brings: completions, timers, waking, sweeping and snapshots. All of it is cut
//! into slices, so that 50,000 groups never hold up a round.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use corelog_protocol::ConsensusGroupId;
use corelog_runtime::Io;

use super::{Groups, Machine, Reader};
use crate::links::Endpoint;
use crate::ports::Ports;

/// The groups that one job may touch in one round.
const SLICE: usize = 512;

type Cursor = Bound<ConsensusGroupId>;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The links that were reset, and how far their groups have been told.
    waking: BTreeMap<Endpoint, Cursor>,
    swept: Option<ConsensusGroupId>,
    /// The share of a group that the sweep has not yet spent.
    sweep_credit: f64,
    /// How many of the unsaved groups the coming checkpoint waits for.
    saving: usize,
}

impl<M: Machine> Groups<M> {
    pub fn handle_link_reset(&mut self, peer: Endpoint) {
        self.upkeep.waking.insert(peer, Bound::Unbounded);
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
        let busy = self.wake_starved(ports)
            || !self.upkeep.waking.is_empty()
            || !self.is_saved()
            || self.writes.front().is_some_and(|(round, ..)| *round <= ports.store.durable());
        busy.then_some(ports.now)
    }

    /// When a group next needs the loop, once the round's groups are settled.
    pub fn deadline(&self) -> Option<Duration> {
        if self.touched.is_empty() { self.timers.first().map(|(at, _)| *at) } else { Some(Duration::ZERO) }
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
        let Some((peer, cursor)) = self.upkeep.waking.pop_first() else { return };
        let slice = self.slice(cursor, SLICE);
        if let Some(&last) = slice.get(SLICE - 1) {
            self.upkeep.waking.insert(peer, Bound::Excluded(last));
        }
        for group in slice {
            if self.get(group).is_some_and(|hosted| ports.links.endpoint(peer.node, hosted.slot) == Some(peer)) {
                self.step(group, ports, |raft, cx| raft.handle_link_reset(peer.node, cx));
            }
        }
    }

    /// Sweeps this share of all groups.
    pub fn sweep<I: Io>(&mut self, share: f64, ports: &mut Ports<I>) {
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
            self.retry_failed_reads(group);
            self.step(group, ports, |raft, cx| raft.sweep(cx));
        }
    }

    fn retry_failed_reads(&mut self, group: ConsensusGroupId) {
        let Some(hosted) = self.hosted.get_mut(&group) else { return };
        let log = hosted.log(group);
        hosted.reading.retain(|reader: &Reader| self.reads.values().any(|read| *read == (log, *reader)));
    }

    pub fn save_some<I: Io>(&mut self, ports: &mut Ports<I>) {
        for _ in 0..self.upkeep.saving.min(SLICE) {
            self.upkeep.saving -= 1;
            let group = self.unsaved.pop_front().expect("only saving takes groups off the list");
            if let Some(hosted) = self.get_mut(group) {
                hosted.unsaved = false;
            }
            self.save(group, ports);
        }
    }

    fn slice(&self, from: Cursor, count: usize) -> Vec<ConsensusGroupId> {
        self.hosted.range((from, Bound::Unbounded)).take(count).map(|(group, _)| *group).collect()
    }
}

//! Repairing a damaged log from the other replicas.
//!
//! Two entries with the same index and term are the same entry. So any member may supply one, whatever its role, and
//! no repair can change what the log says.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use corelog_consensus::{Entry, Member, Snapshot};
use corelog_protocol::{ConsensusGroupId, Index, LogChecksum};
use corelog_runtime::Io;
use corelog_store::{Damage, From, LogId, Read, ReadError};

use super::lacking::Lacking;
use super::replication::{COLD_READS, MESSAGE_BYTES, MESSAGE_ENTRIES};
use super::{Groups, Hosted, Machine, Reader, entries};
use crate::NodeError;
use crate::links::{Ask, Endpoint, Envelope, Repair};
use crate::ports::Ports;

/// The pause before the peers are asked again. It doubles up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The ranges that one round asks for.
const ASKS: usize = 16;
/// How long a leader stands back when nobody has an uncommitted entry that it cannot read.
const ABSTENTION: Duration = Duration::from_secs(3);
/// How long reads of an entry must go on failing before it is given up, since a disk's error may pass.
const PERSISTENCE: Duration = Duration::from_secs(2);

/// The groups that have damaged entries.
#[derive(Default)]
pub(super) struct Repairs {
    groups: BTreeMap<ConsensusGroupId, Wounded>,
    due: BTreeSet<(Duration, ConsensusGroupId)>,
}

#[derive(Default)]
struct Wounded {
    ask_at: Duration,
    pause: Duration,
    /// Where the last round of asking stopped.
    asked: u64,
    lacking: Lacking,
    /// A peer's state, which stands in for entries that it no longer has once our log is committed that far.
    state: Option<Snapshot>,
    /// A checkpoint has been asked for that spares recovery the entries through this one.
    saved: u64,
    /// The entry that the machine last failed to read, and the times of its first and latest failure.
    failing: Option<(Index, RangeInclusive<Duration>)>,
}

impl Wounded {
    fn keeps_failing_at(&self, index: Index) -> bool {
        self.failing.as_ref().is_some_and(|(at, times)| *at == index && *times.end() >= *times.start() + PERSISTENCE)
    }
}

impl Repairs {
    pub fn deadline(&self) -> Option<Duration> {
        self.due.first().map(|(at, _)| *at)
    }

    fn schedule(&mut self, group: ConsensusGroupId, at: Duration, pause: Duration) {
        let wounded = self.groups.entry(group).or_default();
        self.due.remove(&(std::mem::replace(&mut wounded.ask_at, at), group));
        self.due.insert((at, group));
        wounded.pause = pause;
    }
}

impl<M: Machine> Hosted<M> {
    fn state(&self) -> Repair {
        Repair::State(Snapshot { index: self.applied, data: self.machine.snapshot() })
    }

    fn ask<I: Io>(&self, group: ConsensusGroupId, peer: Member, entries: RangeInclusive<u64>, ports: &mut Ports<I>) {
        if !entries.is_empty() {
            let ask = Ask { first: Index(*entries.start()), last: Index(*entries.end()), applied: self.applied };
            self.send(group, peer, Repair::Ask(ask), ports);
        }
    }
}

/// The damaged side.
impl<M: Machine> Groups<M> {
    /// The store has found damage in a log, or has repaired some.
    pub fn handle_damage<I: Io>(&mut self, log: LogId, ports: &mut Ports<I>) {
        if let Some(group) = self.group_of(log) {
            self.repairs.schedule(group, ports.now, FIRST_PAUSE);
            self.retry_failed_reads(group);
            self.touch(group);
        }
    }

    /// The disk has not given the machine its next entry.
    pub(super) fn note_failure_to_apply(&mut self, group: ConsensusGroupId, now: Duration) {
        if let (Some(hosted), Some(wounded)) = (self.hosted.get(&group), self.repairs.groups.get_mut(&group)) {
            let next = hosted.applied.next();
            let earlier = wounded.failing.take().filter(|(at, _)| *at == next);
            wounded.failing = Some((next, earlier.map_or(now, |(_, times)| *times.start())..=now));
        }
    }

    /// The damaged ranges of which every other member has said that it has no good copy.
    pub fn lost<I: Io>(&self, group: ConsensusGroupId, ports: &Ports<I>) -> Vec<Damage> {
        let Some(hosted) = self.get(group).filter(|hosted| !hosted.raft.membership().voters.is_empty()) else {
            return Vec::new();
        };
        let is_lost = |damage: &Damage| {
            let lacks = |peer: Member| {
                let wounded = self.repairs.groups.get(&group);
                wounded.is_some_and(|wounded| wounded.lacking.covers(peer.node, damage.first_index, damage.last_index))
            };
            !damage.repairing && hosted.peers().all(lacks)
        };
        ports.store.damage(hosted.log(group)).into_iter().filter(is_lost).collect()
    }

    pub(super) fn ask_for_repairs<I: Io>(&mut self, ports: &mut Ports<I>) {
        for _ in 0..ASKS {
            let Some(&(at, group)) = self.repairs.due.first().filter(|(at, _)| *at <= ports.now) else { break };
            self.repairs.due.remove(&(at, group));
            self.take_state(group, ports);
            self.save_past_damage(group, ports);
            let damage = self.get(group).map_or_else(Vec::new, |hosted| ports.store.damage(hosted.log(group)));
            let (Some(hosted), Some(wounded), false) =
                (self.hosted.get(&group), self.repairs.groups.get_mut(&group), damage.is_empty())
            else {
                self.repairs.groups.remove(&group);
                self.retry_failed_reads(group);
                self.touch(group);
                continue;
            };
            wounded.lacking.keep_to(&damage);
            // In turns, so that ranges which nobody has do not keep the others from being asked for.
            let (done, to_do) = damage.split_at(damage.partition_point(|range| range.first_index <= wounded.asked));
            for range in to_do.iter().chain(done).filter(|range| !range.repairing).take(ASKS) {
                wounded.asked = range.first_index;
                hosted.peers().for_each(|peer| hosted.ask(group, peer, range.first_index..=range.last_index, ports));
            }
            let pause = wounded.pause;
            self.repairs.schedule(group, ports.now + pause, LONGEST_PAUSE.min(pause * 2));
            self.face_loss(group, ports);
        }
    }

    /// Lets a peer's state stand in for entries that cannot be applied.
    fn take_state<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) {
        let (Some(hosted), Some(wounded)) = (self.hosted.get_mut(&group), self.repairs.groups.get_mut(&group)) else {
            return;
        };
        // Beyond our commit index the log may hold stale entries, which a snapshot would pass off as committed.
        let state = wounded.state.take_if(|state| state.index <= hosted.raft.commit());
        if let Some(Snapshot { index, data }) = state.filter(|state| state.index > hosted.applied) {
            tracing::debug!(target: "branch", "a peer's state replaces damaged entries");
            if let Err(fault) = hosted.machine.install(&data) {
                return ports.fail(NodeError::unusable(group, fault));
            }
            self.leap(group, index, ports);
        }
    }

    /// What damaged entries did is left only in memory, so it needs a checkpoint before the next crash. If they hold no
    /// records, they are then dropped instead of repaired.
    fn save_past_damage<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) {
        let (Some(hosted), Some(wounded)) = (self.hosted.get(&group), self.repairs.groups.get_mut(&group)) else {
            return;
        };
        let (damage, applied) = (ports.store.damage(hosted.log(group)), hosted.applied.0);
        let Some(range) = damage.iter().rev().find(|range| range.first_index <= applied) else { return };
        if wounded.saved < range.last_index.min(applied) {
            wounded.saved = applied;
            ports.store.hasten_checkpoint();
        } else if M::HOLDS_RECORDS {
            return;
        }
        self.save(group, Index(if M::HOLDS_RECORDS { 0 } else { range.last_index }), ports);
    }

    /// Goes on after `applied`, where the machine has got without applying the entries on the way.
    fn leap<I: Io>(&mut self, group: ConsensusGroupId, applied: Index, ports: &mut Ports<I>) {
        let Some(hosted) = self.hosted.get_mut(&group) else { return };
        let served = hosted.serves();
        hosted.applied = applied;
        if served {
            // Requests may wait for those entries, and their outcomes are unknown.
            self.step(group, ports, |raft, cx| raft.step_down(cx));
        }
        self.save(group, Index(0), ports);
        ports.store.hasten_checkpoint();
        self.retry_failed_reads(group);
        self.touch(group);
    }

    /// Acts on entries that no replica can supply.
    fn face_loss<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) {
        for range in self.lost(group, ports) {
            // Its owner may have been told to give them up.
            self.touch(group);
            let Some(hosted) = self.hosted.get_mut(&group) else { return };
            let (first, last, next) = (Index(range.first_index), Index(range.last_index), hosted.applied.next());
            let is_stuck = |wounded: &Wounded| wounded.state.is_none() && wounded.keeps_failing_at(next);
            if last > hosted.raft.commit() {
                // The others may never have had them. Then a leader from among those replaces them.
                if hosted.raft.is_leader() && hosted.reading.iter().any(|reader| matches!(reader, Reader::Follower(_)))
                {
                    tracing::debug!(target: "branch", "a damaged leader stands back");
                    let until = ports.now + ABSTENTION;
                    self.step(group, ports, |raft, cx| raft.abstain(until, cx));
                }
            } else if (first..=last).contains(&next) && self.repairs.groups.get(&group).is_some_and(is_stuck) {
                if !M::HOLDS_RECORDS {
                    return ports.fail(NodeError::MetadataLost { first, last });
                }
                // No replica has applied them, and none can. Only the leader goes on by itself, so that what follows
                // is served. The others take its state, since each knows the lost offsets only as its own index does.
                if hosted.raft.is_leader() {
                    tracing::debug!(target: "branch", "a leader passes over damage");
                    hosted.machine.pass_over(&range);
                    *hosted.machine.log_checksum() = ports.has_format_2().then(|| LogChecksum::after(last));
                    self.leap(group, last, ports);
                }
            }
        }
    }

    pub fn handle_repair<I: Io>(&mut self, peer: Endpoint, envelope: Envelope<Repair>, ports: &mut Ports<I>) {
        // The replica that it names may have been replaced. Its successor answers for the node.
        let Envelope { group, from, message, .. } = envelope;
        let peer = Member { replica: from, node: peer.node };
        match message {
            Repair::Ask(ask) => self.read_for(group, peer, ask, ports),
            Repair::Offer { first, entries } => self.take_offer(group, peer, first, entries, ports),
            Repair::Lack { first, last } => self.note_lack(group, peer, first, last, ports),
            Repair::Compare(comparison) => {
                if let Some(hosted) = self.hosted.get_mut(&group) {
                    self.comparisons.handle(group, hosted, peer, comparison, ports);
                    self.touch(group);
                }
            }
            Repair::State(state) => {
                self.keep_state(group, state);
                self.take_state(group, ports);
            }
        }
    }

    fn keep_state(&mut self, group: ConsensusGroupId, state: Snapshot) {
        let (Some(hosted), Some(wounded)) = (self.hosted.get(&group), self.repairs.groups.get_mut(&group)) else {
            return;
        };
        // One that waits for our commit index is kept, or a busy peer's would always be ahead of it.
        if wounded.state.as_ref().is_none_or(|kept| kept.index <= hosted.raft.commit() && kept.index < state.index) {
            if state.index <= hosted.raft.commit() {
                tracing::debug!(target: "branch", "a peer's state can be taken");
            }
            wounded.state = Some(state);
        }
    }

    fn note_lack<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        peer: Member,
        first: Index,
        last: Index,
        ports: &mut Ports<I>,
    ) {
        let (Some(hosted), Some(wounded)) = (self.hosted.get(&group), self.repairs.groups.get_mut(&group)) else {
            return;
        };
        let Some(range) = damage_at(hosted.log(group), first, ports) else { return };
        let last = last.0.clamp(first.0, range.last_index);
        tracing::debug!(target: "branch", "a peer lacks damaged entries too");
        wounded.lacking.note(peer.node, first.0, last);
        hosted.ask(group, peer, last + 1..=range.last_index, ports);
    }

    fn take_offer<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        peer: Member,
        first: Index,
        offered: Vec<Entry>,
        ports: &mut Ports<I>,
    ) {
        let Some(hosted) = self.get(group) else { return };
        let (log, last) = (hosted.log(group), hosted.raft.last());
        let Some(range) = damage_at(log, first, ports) else { return };
        if offered.first().is_some_and(|entry| hosted.raft.term_at(first) != Some(entry.term)) {
            // Two logs that differ in one entry differ in all later ones.
            return self.note_lack(group, peer, first, Index(range.last_index), ports);
        }
        let ours = |(entry, index): &(Entry, u64)| {
            hosted.raft.term_at(Index(*index)) == Some(entry.term) && M::is_sound(entry)
        };
        let matching = offered.into_iter().zip(first.0..=last.0).take_while(ours);
        let matching: Vec<_> = matching.map(|(entry, index)| entries::stored::<M>(entry, index)).collect();
        if let Some(next) = matching.last().map(|entry| entry.index + 1) {
            ports.store.repair(log, matching);
            hosted.ask(group, peer, next..=range.last_index, ports);
        }
    }
}

fn damage_at<I: Io>(log: LogId, index: Index, ports: &Ports<I>) -> Option<Damage> {
    ports.store.damage(log).into_iter().find(|range| (range.first_index..=range.last_index).contains(&index.0))
}

/// The helping side.
impl<M: Machine> Groups<M> {
    fn read_for<I: Io>(&mut self, group: ConsensusGroupId, peer: Member, ask: Ask, ports: &mut Ports<I>) {
        let Ask { first, last, .. } = ask;
        // A request that finds no room is dropped. Its sender asks again.
        let has_room =
            |slot| ports.links.connected(peer.node, slot).is_some_and(|link| ports.links.room(link.peer) > 0);
        let Some(hosted) = self.get(group).filter(|hosted| has_room(hosted.slot) && self.reads.len() < 2 * COLD_READS)
        else {
            return;
        };
        if first <= hosted.raft.base().index {
            return hosted.send(group, peer, hosted.state(), ports);
        }
        let (log, through) =
            (hosted.log(group), last.min(hosted.raft.last()).0.min(first.0.saturating_add(MESSAGE_ENTRIES)));
        match ports.store.read(log, From::Index(first.0), through, MESSAGE_BYTES) {
            Read::Ready(result) => self.offer(group, peer, ask, result, ports),
            Read::Pending(id) => drop(self.reads.insert(id, (log, Reader::Repair(peer, ask)))),
        }
    }

    pub(super) fn offer<I: Io>(
        &self,
        group: ConsensusGroupId,
        peer: Member,
        ask: Ask,
        read: Result<Vec<corelog_store::Entry>, ReadError>,
        ports: &mut Ports<I>,
    ) {
        let (Some(hosted), Ask { first, last, applied }) = (self.get(group), ask) else { return };
        let answer = match read {
            Ok(entries) if entries.is_empty() => Repair::Lack { first, last },
            Ok(entries) => Repair::Offer { first, entries: entries.into_iter().map(entries::replicated).collect() },
            Err(ReadError::Damaged { last_index, .. }) => {
                let last = last.min(Index(last_index));
                // The state goes first, or the asker could give up on what the entries did.
                if first <= hosted.applied && applied < last.min(hosted.applied) {
                    hosted.send(group, peer, hosted.state(), ports);
                }
                Repair::Lack { first, last }
            }
            Err(_) => return,
        };
        hosted.send(group, peer, answer, ports);
    }
}

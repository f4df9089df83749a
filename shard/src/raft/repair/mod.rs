//! Repairing a damaged log from the other replicas.
//!
//! Two entries with the same index and term are the same entry. So any member may supply one, whatever its role, and
//! no repair can change what the log says.

pub(super) mod donor;
mod missing;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use corelog_consensus::{Entry, Member, Snapshot};
use corelog_protocol::{ConsensusGroupId, DeadlineQueue, Index, LogChecksum};
use corelog_runtime::Io;
use corelog_store::{Damage, LogId};

use self::missing::MissingEntries;
use super::groups::{GroupScope, RaftGroups};
use super::reads::ReadPurpose;
use super::replica::{HostedReplica, StateMachine, to_stored};
use crate::NodeError;
use crate::context::ShardContext;
use crate::peer::{RepairMessage, RepairRequest};

/// The pause before the peers are asked again. It doubles up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The most groups that ask in one round, and the most ranges that each asks for.
const REQUESTS_PER_ROUND: usize = 16;
/// How long a leader abstains when it cannot read an uncommitted entry and no peer has a copy.
const ABSTENTION: Duration = Duration::from_secs(3);
/// How long reads of an entry must go on failing before it is given up, since a disk's error may pass.
const GIVE_UP_AFTER: Duration = Duration::from_secs(2);

/// The groups that have damaged entries.
#[derive(Default)]
pub(super) struct Repairer {
    damaged: BTreeMap<ConsensusGroupId, RepairState>,
    /// When the peers are next asked.
    due: DeadlineQueue<ConsensusGroupId>,
}

#[derive(Default)]
struct RepairState {
    pause: Duration,
    /// The first index of the range that was requested last.
    asked: u64,
    missing: MissingEntries,
    /// A peer's snapshot. It replaces entries that the peer no longer has, once the local log is committed that far.
    snapshot: Option<Snapshot>,
    /// A checkpoint has been asked for that spares recovery the entries through this one.
    saved: u64,
    /// The entry that the machine last failed to read, and the times of its first and latest failure.
    failing: Option<(Index, RangeInclusive<Duration>)>,
}

impl RepairState {
    fn keeps_failing_at(&self, index: Index) -> bool {
        self.failing.as_ref().is_some_and(|(at, times)| *at == index && *times.end() >= *times.start() + GIVE_UP_AFTER)
    }
}

impl Repairer {
    pub fn deadline(&self) -> Option<Duration> {
        self.due.next()
    }

    /// Has the peers asked at once, since the store has found damage in the group's log or has repaired some.
    pub fn restart(&mut self, group: ConsensusGroupId, now: Duration) {
        self.damaged.entry(group).or_default().pause = FIRST_PAUSE;
        self.due.set(group, now);
    }

    /// Notes that `next`, the next entry to apply, could not be read.
    pub fn note_failure_to_apply(&mut self, group: ConsensusGroupId, next: Index, now: Duration) {
        if let Some(damaged) = self.damaged.get_mut(&group) {
            let earlier = damaged.failing.take().filter(|(at, _)| *at == next);
            damaged.failing = Some((next, earlier.map_or(now, |(_, times)| *times.start())..=now));
        }
    }

    /// The damaged ranges of which every other member has said that it has no good copy.
    pub fn lost<I: Io, M>(&self, hosted: Option<&HostedReplica<M>>, ctx: &ShardContext<I>) -> Vec<Damage> {
        let Some(hosted) = hosted.filter(|it| !it.raft.membership().voters.is_empty()) else { return Vec::new() };
        let missing = self.damaged.get(&hosted.group).map(|damaged| &damaged.missing);
        let is_lost = |&Damage { first_index, last_index, repairing, .. }: &Damage| {
            let lacks =
                |peer: Member| missing.is_some_and(|missing| missing.covers(peer.node, first_index, last_index));
            !repairing && hosted.peers().all(lacks)
        };
        ctx.store.damage(hosted.log()).into_iter().filter(is_lost).collect()
    }

    /// Requests the damaged ranges of the groups that are due from all their peers.
    pub fn ask_for_repairs<I: Io, M: StateMachine>(&mut self, groups: &mut RaftGroups<M>, ctx: &mut ShardContext<I>) {
        for _ in 0..REQUESTS_PER_ROUND {
            let Some(group) = self.due.pop_due(ctx.now) else { break };
            self.install_snapshot(&mut GroupScope { groups, group, ctx });
            self.save_past_damage(&mut GroupScope { groups, group, ctx });
            let damage = groups.get(group).map_or_else(Vec::new, |hosted| ctx.store.damage(hosted.log()));
            let (Some(hosted), Some(damaged), false) =
                (groups.get(group), self.damaged.get_mut(&group), damage.is_empty())
            else {
                self.damaged.remove(&group);
                groups.resume(group);
                continue;
            };
            damaged.missing.retain_overlapping(&damage);
            // Round-robin, so that ranges which nobody has do not keep the others from being asked for.
            let (done, to_do) = damage.split_at(damage.partition_point(|range| range.first_index <= damaged.asked));
            for range in to_do.iter().chain(done).filter(|range| !range.repairing).take(REQUESTS_PER_ROUND) {
                damaged.asked = range.first_index;
                for peer in hosted.peers() {
                    hosted.request_repair(peer, range.first_index..=range.last_index, ctx);
                }
            }
            self.due.set(group, ctx.now + damaged.pause);
            damaged.pause = LONGEST_PAUSE.min(damaged.pause * 2);
            self.handle_loss(&mut GroupScope { groups, group, ctx });
        }
    }

    /// Installs a peer's snapshot in place of entries that cannot be applied.
    pub fn install_snapshot<I: Io, M: StateMachine>(&mut self, scope: &mut GroupScope<I, M>) {
        let Some(hosted) = scope.groups.get_mut(scope.group) else { return };
        let Some(damaged) = self.damaged.get_mut(&scope.group) else { return };
        // Beyond our commit index the log may hold stale entries, which a snapshot would pass off as committed.
        let snapshot = damaged.snapshot.take_if(|snapshot| snapshot.index <= hosted.raft.commit());
        if let Some(Snapshot { index, data }) = snapshot.filter(|snapshot| snapshot.index > hosted.applied) {
            tracing::debug!(target: "branch", "a peer's state replaces damaged entries");
            if let Err(fault) = hosted.machine.install(&data) {
                return scope.ctx.fail(NodeError::unusable(scope.group, fault));
            }
            skip_to(index, scope);
        }
    }

    /// The effect of damaged entries survives only in memory, so it needs a checkpoint before the next crash. If they
    /// hold no records, they are then dropped instead of repaired.
    fn save_past_damage<I: Io, M: StateMachine>(&mut self, scope: &mut GroupScope<I, M>) {
        let Some(hosted) = scope.groups.get(scope.group) else { return };
        let Some(damaged) = self.damaged.get_mut(&scope.group) else { return };
        let (damage, applied) = (scope.ctx.store.damage(hosted.log()), hosted.applied.0);
        let Some(range) = damage.iter().rev().find(|range| range.first_index <= applied) else { return };
        if damaged.saved < range.last_index.min(applied) {
            damaged.saved = applied;
            scope.ctx.store.request_checkpoint_soon();
        } else if M::HOLDS_RECORDS {
            return;
        }
        scope.groups.save(scope.group, Index(if M::HOLDS_RECORDS { 0 } else { range.last_index }), scope.ctx);
    }

    /// Acts on entries that no replica can supply.
    fn handle_loss<I: Io, M: StateMachine>(&mut self, scope: &mut GroupScope<I, M>) {
        for range in self.lost(scope.groups.get(scope.group), scope.ctx) {
            // An operator may already have accepted this loss, which processing the group then carries out.
            scope.groups.touch(scope.group);
            let Some(hosted) = scope.groups.get_mut(scope.group) else { return };
            let (first, last, next) = (Index(range.first_index), Index(range.last_index), hosted.applied.next());
            let is_stuck = |damaged: &RepairState| damaged.snapshot.is_none() && damaged.keeps_failing_at(next);
            if last > hosted.raft.commit() {
                // The peers may never have had these entries. A leader elected among the peers then overwrites them.
                if hosted.raft.is_leader()
                    && hosted.reading.iter().any(|purpose| matches!(purpose, ReadPurpose::Follower(_)))
                {
                    tracing::debug!(target: "branch", "a damaged leader stands back");
                    let until = scope.ctx.now + ABSTENTION;
                    scope.step(|raft, cx| raft.abstain(until, cx));
                }
            } else if (first..=last).contains(&next) && self.damaged.get(&scope.group).is_some_and(is_stuck) {
                if !M::HOLDS_RECORDS {
                    return scope.ctx.fail(NodeError::MetadataLost { first, last });
                }
                // No replica has applied them, and none can. Only the leader goes on by itself, so that what follows
                // is served. The others take its state, since each knows the lost offsets only as its own index does.
                if hosted.raft.is_leader() {
                    tracing::debug!(target: "branch", "a leader passes over damage");
                    hosted.machine.pass_over(&range);
                    *hosted.machine.log_checksum() = scope.ctx.has_format_2().then(|| LogChecksum::after(last));
                    skip_to(last, scope);
                }
            }
        }
    }

    pub fn keep_snapshot<M>(&mut self, hosted: &HostedReplica<M>, snapshot: Snapshot) {
        let Some(damaged) = self.damaged.get_mut(&hosted.group) else { return };
        // Keep a snapshot that waits for the commit index. A busy peer's newest would always be ahead of that index.
        let commit = hosted.raft.commit();
        if damaged.snapshot.as_ref().is_none_or(|kept| kept.index <= commit && kept.index < snapshot.index) {
            if snapshot.index <= commit {
                tracing::debug!(target: "branch", "a peer's state can be taken");
            }
            damaged.snapshot = Some(snapshot);
        }
    }

    /// Notes that a peer has no good copy of `first..=last`, and asks it for the rest of the damaged range.
    pub fn note_lack<I: Io, M>(&mut self, peer: Member, first: Index, last: Index, scope: &mut GroupScope<I, M>) {
        let Some(hosted) = scope.groups.get(scope.group) else { return };
        let Some(damaged) = self.damaged.get_mut(&scope.group) else { return };
        let Some(range) = damage_at(hosted.log(), first, scope.ctx) else { return };
        let last = last.0.clamp(first.0, range.last_index);
        tracing::debug!(target: "branch", "a peer lacks damaged entries too");
        damaged.missing.note(peer.node, first.0, last);
        hosted.request_repair(peer, last + 1..=range.last_index, scope.ctx);
    }

    /// Stores the offered entries that match the log, and asks for the rest of the damaged range.
    pub fn take_offer<I: Io, M: StateMachine>(
        &mut self,
        peer: Member,
        first: Index,
        offered: Vec<Entry>,
        scope: &mut GroupScope<I, M>,
    ) {
        let Some(hosted) = scope.groups.get(scope.group) else { return };
        let (log, last) = (hosted.log(), hosted.raft.last());
        let Some(range) = damage_at(log, first, scope.ctx) else { return };
        if offered.first().is_some_and(|entry| hosted.raft.term_at(first) != Some(entry.term)) {
            // Two logs that differ in one entry differ in all later ones.
            return self.note_lack(peer, first, Index(range.last_index), scope);
        }
        let ours = |(entry, index): &(Entry, u64)| {
            hosted.raft.term_at(Index(*index)) == Some(entry.term) && M::is_sound(entry)
        };
        let matching = offered.into_iter().zip(first.0..=last.0).take_while(ours);
        let matching: Vec<_> = matching.map(|(entry, index)| to_stored::<M>(entry, index)).collect();
        if let Some(next) = matching.last().map(|entry| entry.index + 1) {
            scope.ctx.store.repair(log, matching);
            hosted.request_repair(peer, next..=range.last_index, scope.ctx);
        }
    }
}

impl<M> HostedReplica<M> {
    fn request_repair<I: Io>(&self, peer: Member, entries: RangeInclusive<u64>, ctx: &mut ShardContext<I>) {
        if !entries.is_empty() {
            let (first, last) = (Index(*entries.start()), Index(*entries.end()));
            self.send(peer, RepairMessage::Request(RepairRequest { first, last, applied: self.applied }), ctx);
        }
    }
}

fn damage_at<I: Io>(log: LogId, index: Index, ctx: &ShardContext<I>) -> Option<Damage> {
    ctx.store.damage(log).into_iter().find(|range| (range.first_index..=range.last_index).contains(&index.0))
}

/// Continues after `applied`, which the state machine has reached without applying the entries before it.
fn skip_to<I: Io, M: StateMachine>(applied: Index, scope: &mut GroupScope<I, M>) {
    let Some(hosted) = scope.groups.get_mut(scope.group) else { return };
    let served = hosted.serves();
    hosted.applied = applied;
    if served {
        // Requests may wait for those entries, and their outcomes are unknown.
        scope.step(|raft, cx| raft.step_down(cx));
    }
    scope.groups.save(scope.group, Index(0), scope.ctx);
    scope.ctx.store.request_checkpoint_soon();
    scope.groups.resume(scope.group);
}

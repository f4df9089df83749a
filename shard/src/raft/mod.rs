//! Many Raft groups on one shard, joined to the store, the links and the clock.
//!
//! Every input *touches* a replica, which queues it. At the end of the round the owner (`partition` or `controller`)
//! *processes* each touched replica: it calls `MultiRaft::apply`, and then `MultiRaft::finish`. So the cost of a
//! round follows the groups that had traffic. All other work is cut into slices, so that 50,000 groups never hold up a
//! round.
//!
//! The path of an entry: `RaftGroups::step` proposes it, `HostedReplica::stage` hands it to the store, and
//! `replication` sends it to the followers. Once a majority has it on disk, `apply` passes it to the `StateMachine`.
//! The Raft algorithm itself, with its elections, is in [`corelog_consensus`].

mod checksum;
mod doubt;
mod group_queue;
mod groups;
mod move_throttle;
mod reads;
mod repair;
mod replica;
mod replication;
mod space;
mod sweeper;

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use corelog_consensus::{MAX_INDEX, Member, Timing};
use corelog_metadata::View;
use corelog_protocol::{ConsensusGroupId, Index};
use corelog_runtime::Io;
use corelog_store::{Damage, Entry, LogId, Read, ReadError, ReadFrom, ReadId};

use self::checksum::{ChecksumExchange, Pair};
use self::doubt::BlockedElections;
pub use self::doubt::record_doubts;
use self::groups::{GroupScope, RaftGroups};
pub(crate) use self::groups::{HANDOVER_TIME, LeadershipPolicy};
use self::move_throttle::MoveThrottle;
use self::reads::ReadPurpose;
use self::repair::{Repairer, donor};
pub use self::replica::log_id;
pub(crate) use self::replica::{HostedReplica, NewReplica, StartMode, StateMachine};
use self::replication::Replicator;
pub(crate) use self::space::{Space, WriteKind};
use self::sweeper::{SLICE, Sweeper};
use crate::NodeError;
use crate::context::{ReadResult, ShardContext};
use crate::peer::{Endpoint, Envelope, RepairMessage};

/// How much one group applies before the others get their turn.
const APPLY_BYTES: usize = 4 << 20;

/// The replicas of one kind on this shard, with their replication, repair and checksums. Derefs to the table of
/// replicas.
pub(crate) struct MultiRaft<M> {
    groups: RaftGroups<M>,
    pub blocked: BlockedElections,
    replicator: Replicator,
    repairer: Repairer,
    checksums: ChecksumExchange,
    sweeper: Sweeper,
    /// The groups that have applied entries which their stored snapshot lacks.
    unsaved: VecDeque<ConsensusGroupId>,
    /// How many of `unsaved` the coming checkpoint waits for.
    saving: usize,
}

impl<M> Deref for MultiRaft<M> {
    type Target = RaftGroups<M>;

    fn deref(&self) -> &RaftGroups<M> {
        &self.groups
    }
}

impl<M> DerefMut for MultiRaft<M> {
    fn deref_mut(&mut self) -> &mut RaftGroups<M> {
        &mut self.groups
    }
}

impl<M: StateMachine> MultiRaft<M> {
    pub fn new(timing: Timing) -> Self {
        let (blocked, replicator, repairer, checksums, sweeper, unsaved) = Default::default();
        Self { groups: RaftGroups::new(timing), blocked, replicator, repairer, checksums, sweeper, unsaved, saving: 0 }
    }

    pub fn start<I: Io>(&mut self, new: NewReplica<M>, ctx: &mut ShardContext<I>) {
        let log = log_id(new.group, new.me.replica);
        self.groups.insert(new, ctx);
        if !ctx.store.damage(log).is_empty() {
            self.handle_damage(log, ctx);
        }
    }

    /// Deletes a replica and its log.
    pub fn remove<I: Io>(&mut self, group: ConsensusGroupId, ctx: &mut ShardContext<I>) -> Option<M> {
        self.checksums.forget(group);
        self.groups.delete(group, ctx)
    }

    /// Passes the next committed entries, of every kind, to `apply`. An error from it stops the node.
    pub fn apply<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        ctx: &mut ShardContext<I>,
        mut apply: impl FnMut(&mut M, &Entry, &mut ShardContext<I>) -> Result<(), String>,
    ) {
        let Some(hosted) = self.groups.hosted.get_mut(&group) else { return };
        let fetched = self.groups.reads.fetched.remove(&group);
        let (log, next) = (hosted.log(), hosted.applied.next().0);
        let commit = hosted.raft.commit().min(self.checksums.next_stop(group).unwrap_or(MAX_INDEX)).0;
        if next > commit || hosted.reading.contains(&ReadPurpose::Apply) {
            return;
        }
        let read = match fetched.filter(|entries| entries.first().is_some_and(|entry| entry.index == next)) {
            Some(entries) => Read::Ready(Ok(entries)),
            None => ctx.read(M::READ_OWNER, log, ReadFrom::Index(next), commit, APPLY_BYTES),
        };
        let entries = match read {
            Read::Ready(Ok(entries)) => entries,
            Read::Ready(Err(error)) => return self.groups.wait_after_failed_read(group, ReadPurpose::Apply, &error),
            Read::Pending(id) => {
                tracing::debug!(target: "branch", "applying waits for the disk");
                hosted.reading.push(ReadPurpose::Apply);
                self.groups.reads.pending.insert(id, (log, ReadPurpose::Apply));
                return;
            }
        };
        for entry in &entries {
            if let Err(fault) = apply(&mut hosted.machine, entry, ctx) {
                return ctx.fail(NodeError::unusable(group, fault));
            }
            hosted.applied = Index(entry.index);
            if ctx.has_format_2() {
                let running = hosted.machine.log_checksum();
                *running = Some(checksum::extended(*running, entry));
            }
            tracing::trace!(target: "applied", group = group.0, index = entry.index, term = entry.term);
        }
        if !std::mem::replace(&mut hosted.unsaved, true) {
            self.unsaved.push_back(group);
        }
    }

    /// The last step of processing a group: replicates, sends what has built up, and sets its timer.
    pub fn finish<I: Io>(&mut self, group: ConsensusGroupId, ctx: &mut ShardContext<I>) {
        let more_to_send = self.replicator.replicate(&mut GroupScope { groups: &mut self.groups, group, ctx });
        let Some(hosted) = self.groups.flush(group, ctx) else { return };
        self.blocked.note(group, &hosted.raft);
        self.checksums.compare_due(hosted, ctx);
        if more_to_send || (hosted.applied < hosted.raft.commit() && !hosted.reading.contains(&ReadPurpose::Apply)) {
            self.groups.touch(group);
        }
    }

    /// Takes a finished disk read that was started to apply, replicate or repair.
    pub fn handle_read<I: Io>(&mut self, read: ReadId, result: ReadResult, ctx: &mut ShardContext<I>) {
        let groups = &mut self.groups;
        let Some((log, purpose)) = groups.reads.pending.remove(&read) else { return };
        let Some(group) = groups.group_of(log) else { return };
        let Some(hosted) = groups.get_mut(group) else { return };
        hosted.reading.retain(|waiting| *waiting != purpose);
        let next = hosted.applied.next();
        groups.touch(group);
        let scope = &mut GroupScope { groups, group, ctx };
        match (purpose, result) {
            (ReadPurpose::Repair(peer, request), result) => donor::offer(peer, request, result, scope),
            (ReadPurpose::Follower(to), result) => self.replicator.send_entries(to, result, scope),
            (ReadPurpose::Apply, Ok(entries)) => drop(groups.reads.fetched.insert(group, entries)),
            (ReadPurpose::Apply, Err(error)) => {
                if matches!(error, ReadError::Damaged { .. }) {
                    self.repairer.note_failure_to_apply(group, next, ctx.now);
                }
                groups.wait_after_failed_read(group, purpose, &error);
            }
        }
    }

    pub fn handle_repair<I: Io>(
        &mut self,
        peer: Endpoint,
        envelope: Envelope<RepairMessage>,
        ctx: &mut ShardContext<I>,
    ) {
        // The addressed replica may have been replaced. Its successor then answers for the node.
        let Envelope { group, from, message, .. } = envelope;
        let peer = Member { replica: from, node: peer.node };
        let (repairer, scope) = (&mut self.repairer, &mut GroupScope { groups: &mut self.groups, group, ctx });
        match message {
            RepairMessage::Request(request) => donor::read_for(peer, request, scope),
            RepairMessage::Offer { first, entries } => repairer.take_offer(peer, first, entries, scope),
            RepairMessage::Lack { first, last } => repairer.note_lack(peer, first, last, scope),
            RepairMessage::State(state) => {
                let Some(hosted) = scope.groups.get(group) else { return };
                repairer.keep_snapshot(hosted, state);
                repairer.install_snapshot(scope);
            }
            RepairMessage::Compare(comparison) => {
                let Some(hosted) = self.groups.get_mut(group) else { return };
                self.checksums.handle(comparison, &mut Pair { hosted, peer, ctx });
                self.groups.touch(group);
            }
        }
    }

    /// The store has found damage in a log, or has repaired some.
    pub fn handle_damage<I: Io>(&mut self, log: LogId, ctx: &mut ShardContext<I>) {
        let Some(group) = self.groups.group_of(log) else { return };
        self.repairer.restart(group, ctx.now);
        self.groups.resume(group);
    }

    pub fn handle_link_reset(&mut self, peer: Endpoint) {
        self.sweeper.handle_link_reset(peer);
        self.replicator.handle_link_reset(peer);
    }

    /// The damaged ranges of which every other member has said that it has no good copy.
    pub fn lost<I: Io>(&self, group: ConsensusGroupId, ctx: &ShardContext<I>) -> Vec<Damage> {
        self.repairer.lost(self.groups.get(group), ctx)
    }

    /// Has a leader processed again when a voter that is full has room. Nothing else would wake an idle leader.
    pub fn await_room<I: Io>(&mut self, group: ConsensusGroupId, ctx: &ShardContext<I>) {
        self.groups.get(group).into_iter().for_each(|hosted| self.replicator.await_room(hosted, ctx));
    }

    pub fn move_throttle(&mut self) -> &mut MoveThrottle {
        &mut self.replicator.throttle
    }

    /// Called once a heartbeat, with the bytes that moves may copy until the next.
    pub fn allow_moves(&mut self, bytes: u64) {
        self.replicator.throttle.grant(bytes).into_iter().for_each(|group| self.groups.touch(group));
    }

    /// Tells the replicas which writes are durable, fires timers, and does a slice of each background job.
    /// Returns when there is more to do.
    pub fn begin_processing<I: Io>(&mut self, ctx: &mut ShardContext<I>) -> Option<Duration> {
        self.groups.report_durable_writes(8 * SLICE, ctx);
        self.groups.fire_timers(SLICE, ctx);
        self.sweeper.notify_resets(&mut self.groups, ctx);
        self.save_some(ctx);
        self.repairer.ask_for_repairs(&mut self.groups, ctx);
        let busy = self.replicator.wake_stalled(&mut self.groups, ctx)
            || !self.sweeper.resets.is_empty()
            || !self.is_saved()
            || self.groups.has_durable_writes(ctx);
        busy.then_some(ctx.now)
    }

    /// When a group next needs the loop, once the round's groups are processed.
    pub fn deadline(&self) -> Option<Duration> {
        self.groups.next_due().into_iter().chain(self.repairer.deadline()).min()
    }

    /// Called once a heartbeat. Retries whatever has no event to wait for, and sweeps the fraction `share` of the
    /// groups.
    pub fn tick<I: Io>(&mut self, share: f64, view: &View, ctx: &mut ShardContext<I>) {
        let groups = &mut self.groups;
        groups.reads.next_retries(SLICE).into_iter().for_each(|group| groups.retry_failed_reads(group));
        self.replicator.wake_stalled_by_full_disks(groups, ctx);
        for (group, voter) in self.blocked.lost_voters(groups, view, ctx) {
            tracing::debug!(target: "branch", "a lost voter is written off");
            groups.step(group, ctx, |raft, cx| raft.write_off(voter, cx));
        }
        for group in self.checksums.disputed() {
            groups.get_mut(group).into_iter().for_each(|hosted| self.checksums.ask_voters(hosted, ctx));
        }
        self.sweeper.sweep(groups, share, ctx);
    }

    /// Starts to snapshot the groups that have changed. See [`MultiRaft::is_saved`].
    pub fn begin_saving(&mut self) {
        self.saving = self.unsaved.len();
    }

    pub fn is_saved(&self) -> bool {
        self.saving == 0
    }

    pub fn save_some<I: Io>(&mut self, ctx: &mut ShardContext<I>) {
        for _ in 0..self.saving.min(SLICE) {
            self.saving -= 1;
            let group = self.unsaved.pop_front().expect("only saving takes groups off the list");
            if let Some(hosted) = self.groups.get_mut(group) {
                hosted.unsaved = false;
            }
            self.groups.save(group, Index(0), ctx);
        }
    }
}

//! The table of replicas: giving a replica an input, and executing its effects.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use corelog_consensus::{Context, Effect, Member, Message, Replica, Snapshot, Ticket, Timing};
use corelog_protocol::{ConsensusGroupId, DeadlineQueue, Index, Offset};
use corelog_runtime::{Io, OrderedMap};
use corelog_store::{Base, LogId, ReadError, Round};

use super::reads::{LogReads, ReadPurpose};
use super::replica::{HostedReplica, NewReplica, StartMode, StateMachine, restore, with_context};
use crate::NodeError;
use crate::context::ShardContext;
use crate::peer::{Endpoint, Envelope};

/// How long a stop waits for other nodes to take over.
pub(crate) const HANDOVER_TIME: Duration = Duration::from_secs(5);

/// Whether this shard wants to lead groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeadershipPolicy {
    Accept,
    /// Decline leadership transfers.
    Decline,
    /// Also hand over every leadership, and start no election.
    Resign,
}

/// The replicas of one kind on this shard, with their timers and their writes in flight.
pub(crate) struct RaftGroups<M> {
    pub policy: LeadershipPolicy,
    pub(super) hosted: OrderedMap<ConsensusGroupId, Box<HostedReplica<M>>>,
    pub(super) reads: LogReads,
    timing: Timing,
    effects: Vec<Effect>,
    touched: VecDeque<ConsensusGroupId>,
    timers: DeadlineQueue<ConsensusGroupId>,
    /// Writes that are not yet durable, oldest first.
    writes: VecDeque<(Round, LogId, Ticket)>,
}

/// What replication and repair act on: one group of the table, whose replica may be gone, and its shard.
pub(super) struct GroupScope<'a, I: Io, M> {
    pub groups: &'a mut RaftGroups<M>,
    pub group: ConsensusGroupId,
    pub ctx: &'a mut ShardContext<I>,
}

impl<I: Io, M: StateMachine> GroupScope<'_, I, M> {
    pub fn step(&mut self, input: impl FnOnce(&mut Replica, &mut Context)) {
        self.groups.step(self.group, self.ctx, input);
    }
}

impl<M> RaftGroups<M> {
    pub(super) fn new(timing: Timing) -> Self {
        let (hosted, reads, effects, touched, timers, writes) = Default::default();
        Self { policy: LeadershipPolicy::Accept, hosted, reads, timing, effects, touched, timers, writes }
    }

    pub fn get(&self, group: ConsensusGroupId) -> Option<&HostedReplica<M>> {
        self.hosted.get(&group).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, group: ConsensusGroupId) -> Option<&mut HostedReplica<M>> {
        self.hosted.get_mut(&group).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = &HostedReplica<M>> {
        self.iter_from(ConsensusGroupId(0))
    }

    /// Queues the group to be processed at the end of the round.
    pub fn touch(&mut self, group: ConsensusGroupId) {
        if let Some(hosted) = self.hosted.get_mut(&group)
            && !mem::replace(&mut hosted.touched, true)
        {
            self.touched.push_back(group);
        }
    }

    /// The replicas from this group on.
    pub fn iter_from(&self, first: ConsensusGroupId) -> impl Iterator<Item = &HostedReplica<M>> {
        self.hosted.range(first..).map(|(_, hosted)| hosted.as_ref())
    }
}

impl<M: StateMachine> RaftGroups<M> {
    pub(super) fn insert<I: Io>(&mut self, new: NewReplica<M>, ctx: &mut ShardContext<I>) {
        let NewReplica { group, slot, me, mut machine, mode } = new;
        let mut applied = Index(0);
        let raft = with_context(ctx, slot, &self.timing, &mut self.effects, |cx| match mode {
            StartMode::Founder(membership) => {
                let first_leader = membership.voters.first().map(|voter| voter.replica);
                Ok(Replica::found(me, membership, first_leader, cx))
            }
            StartMode::Newcomer(peers) => Ok(Replica::join(me, &peers, cx)),
            StartMode::Recovered(log) => {
                if let Some(snapshot) = &log.snapshot {
                    machine.install(&snapshot.data)?;
                    applied = Index(snapshot.index);
                }
                restore(me, log, applied, cx).map_err(|error| error.to_string())
            }
        });
        let raft = match raft {
            Ok(raft) => raft,
            Err(fault) => return ctx.fail(NodeError::unusable(group, fault)),
        };
        let last_records = raft.last();
        let hosted = HostedReplica {
            group,
            raft,
            machine,
            slot,
            applied,
            last_records,
            last_deletion: last_records,
            last_chunk: Index(0),
            appended_end: Offset(0),
            leader_commit: Index(0),

            touched: false,
            unsaved: false,
            comparison_due: true,
            is_disputed: false,
            reading: Vec::new(),
        };
        assert!(self.hosted.insert(group, Box::new(hosted)).is_none(), "group {group} has two replicas on one shard");
        self.execute_effects(group, ctx);
        self.touch(group);
    }

    pub(super) fn delete<I: Io>(&mut self, group: ConsensusGroupId, ctx: &mut ShardContext<I>) -> Option<M> {
        let hosted = self.hosted.remove(&group)?;
        self.timers.remove(&group);
        self.reads.forget(group);
        ctx.store.remove(hosted.log());
        Some(hosted.machine)
    }

    /// How many groups wait to be processed.
    pub fn touched(&self) -> usize {
        self.touched.len()
    }

    /// The next group to process. It may have been removed since it was touched.
    pub fn next_touched(&mut self) -> Option<ConsensusGroupId> {
        self.touched.pop_front()
    }

    /// Gives a replica an input, and executes its effects: messages go to the links, and writes to the store.
    pub fn step<I: Io, T>(
        &mut self,
        group: ConsensusGroupId,
        ctx: &mut ShardContext<I>,
        input: impl FnOnce(&mut Replica, &mut Context) -> T,
    ) -> Option<T> {
        let hosted = self.hosted.get_mut(&group)?;
        let raft = &mut hosted.raft;
        let led = raft.is_leader();
        let result = with_context(ctx, hosted.slot, &self.timing, &mut self.effects, |cx| {
            if self.policy == LeadershipPolicy::Resign {
                raft.start_no_election(cx.now + HANDOVER_TIME, cx);
            }
            input(raft, cx)
        });
        if !led && raft.is_leader() {
            tracing::debug!(target: "branch", group = group.0, term = raft.term().0, "elected");
            ctx.counters.elections += 1;
            ctx.clock.has_stamped = true;
        }
        self.execute_effects(group, ctx);
        self.touch(group);
        Some(result)
    }

    /// Starts to transfer the group's leadership to `successor`.
    pub fn transfer<I: Io>(&mut self, group: ConsensusGroupId, successor: Member, ctx: &mut ShardContext<I>) {
        self.step(group, ctx, |raft, cx| raft.transfer(successor.replica, cx));
    }

    fn execute_effects<I: Io>(&mut self, group: ConsensusGroupId, ctx: &mut ShardContext<I>) {
        if self.effects.is_empty() {
            return;
        }
        let hosted = self.hosted.get_mut(&group).expect("effects come from a hosted replica");
        let mut effects = mem::take(&mut self.effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Send { to, message } => hosted.send(to, message, ctx),
                Effect::Write { ticket, write } => {
                    hosted.stage(write, ctx);
                    self.writes.push_back((ctx.store.staged(), hosted.log(), ticket));
                }
            }
        }
        self.effects = effects;
    }

    pub fn handle_message<I: Io>(&mut self, peer: Endpoint, envelope: Envelope<Message>, ctx: &mut ShardContext<I>) {
        let Envelope { group, from, to, message } = envelope;
        // A replica that does not exist yet announces itself once it does, so its messages may be dropped.
        let Some(hosted) = self.get_mut(group).filter(|hosted| hosted.raft.me().replica == to) else { return };
        if hosted.raft.is_contradicted_by(&message) {
            return ctx.fail(NodeError::Diverged { group, fault: "has committed entries that its leader lacks" });
        }
        if !message.entries().iter().all(M::is_sound) {
            return ctx.links.reset(peer, "an entry has arrived damaged");
        }
        hosted.leader_commit = hosted.leader_commit.max(message.commit().unwrap_or_default());
        let from = Member { replica: from, node: peer.node };
        if message.is_invitation() && self.policy != LeadershipPolicy::Accept {
            self.step(group, ctx, |raft, cx| raft.decline(from, cx));
        } else {
            self.step(group, ctx, |raft, cx| raft.handle_message(from, message, cx));
        }
    }

    /// Whether this shard still leads a group that another replica can take over.
    pub fn is_handing_over(&self) -> bool {
        let mut leaders = self.iter().filter(|hosted| hosted.raft.is_leader());
        leaders.any(|hosted| !hosted.raft.is_serving() || hosted.raft.successors().next().is_some())
    }

    /// Tells the replicas of up to `limit` writes that have become durable. Only this leads to acknowledgements.
    pub(super) fn report_durable_writes<I: Io>(&mut self, limit: usize, ctx: &mut ShardContext<I>) {
        let durable = ctx.store.durable();
        for _ in 0..limit {
            let Some((_, log, ticket)) = self.writes.pop_front_if(|(round, ..)| *round <= durable) else { break };
            if let Some(group) = self.group_of(log) {
                self.step(group, ctx, |raft, cx| raft.handle_durable(ticket, cx));
            }
        }
    }

    /// Sends what has built up, and sets the group's timer. From here on, an input lists the group as touched again.
    pub(super) fn flush<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        ctx: &mut ShardContext<I>,
    ) -> Option<&mut HostedReplica<M>> {
        self.step(group, ctx, |raft, cx| raft.flush(cx));
        let hosted = self.hosted.get_mut(&group)?;
        hosted.touched = false;
        // A timer that fires early does no harm, so a busy group need not move its timer with every entry.
        match hosted.raft.deadline() {
            Some(deadline) => self.timers.set_earlier(group, deadline),
            None if hosted.raft.is_leader() => {}
            // Otherwise every follower that the sweep has visited would wake its shard once more.
            None => self.timers.remove(&group),
        }
        Some(hosted)
    }

    /// Steps up to `limit` groups whose timers are due.
    pub(super) fn fire_timers<I: Io>(&mut self, limit: usize, ctx: &mut ShardContext<I>) {
        for _ in 0..limit {
            let Some(group) = self.timers.pop_due(ctx.now) else { break };
            self.step(group, ctx, |raft, cx| raft.handle_timeout(cx));
        }
    }

    pub fn has_durable_writes<I: Io>(&self, ctx: &ShardContext<I>) -> bool {
        self.writes.front().is_some_and(|(round, ..)| *round <= ctx.store.durable())
    }

    /// When a group next needs the loop.
    pub(super) fn next_due(&self) -> Option<Duration> {
        if self.touched.is_empty() { self.timers.next() } else { Some(Duration::ZERO) }
    }

    /// The group of a log, unless that replica is gone.
    pub(super) fn group_of(&self, log: LogId) -> Option<ConsensusGroupId> {
        let group = ConsensusGroupId(log.group);
        self.get(group).is_some_and(|hosted| hosted.log() == log).then_some(group)
    }

    /// Reading again at once would fail again. So the reader waits for a repair, or else for the next heartbeat.
    pub(super) fn wait_after_failed_read(&mut self, group: ConsensusGroupId, purpose: ReadPurpose, error: &ReadError) {
        if matches!(error, ReadError::Changed | ReadError::Compacted { .. }) {
            return self.touch(group);
        }
        if let Some(hosted) = self.get_mut(group) {
            hosted.reading.push(purpose);
            self.reads.failed.entry(group).or_default().push(purpose);
        }
    }

    pub(super) fn retry_failed_reads(&mut self, group: ConsensusGroupId) {
        let (Some(failed), Some(hosted)) = (self.reads.failed.remove(&group), self.get_mut(group)) else { return };
        hosted.reading.retain(|purpose| !failed.contains(purpose));
        self.touch(group);
    }

    /// Has the group processed, and its failed reads tried again, since its log or its damage has changed.
    pub(super) fn resume(&mut self, group: ConsensusGroupId) {
        self.retry_failed_reads(group);
        self.touch(group);
    }

    /// Gives the store a snapshot for its next checkpoint. Drops the entries that the machine no longer needs, and
    /// the applied ones up to `needless`.
    pub fn save<I: Io>(&mut self, group: ConsensusGroupId, needless: Index, ctx: &mut ShardContext<I>) {
        let Some(hosted) = self.get(group) else { return };
        let snapshot = Snapshot { index: hosted.applied, data: hosted.machine.snapshot() };
        self.save_encoded(group, snapshot, needless, ctx);
    }

    /// Like [`Self::save`], with a snapshot that may be behind the applied index, but not behind the stored snapshot.
    pub fn save_encoded<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        snapshot: Snapshot,
        needless: Index,
        ctx: &mut ShardContext<I>,
    ) {
        let Some(hosted) = self.get_mut(group) else { return };
        let raft = &hosted.raft;
        let droppable = hosted.machine.droppable(hosted.applied).max(needless);
        let base = droppable.min(snapshot.index).min(raft.commit()).max(raft.base().index);
        let term = raft.term_at(base).expect("the base lies between the old one and the commit index");
        let snapshot = corelog_store::Snapshot { index: snapshot.index.0, data: snapshot.data };
        ctx.store.set_snapshot(hosted.log(), snapshot, Base { index: base.0, term: term.0 });
        hosted.raft.compact(base);
    }
}

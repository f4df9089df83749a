//! The partitions on this shard, and the requests that their leaders serve.

mod announcer;
mod commits;
mod compaction;
mod damage;
mod fetch;
mod finished_moves;
mod keys;
mod lookups;
mod losses;
mod offsets;
mod placement;
mod produce;
mod reader;
mod reconciler;
mod replica;
mod replicas;
mod replies;
mod retention;
mod skipped_records;
mod stats;
mod time_search;

use std::ops::Range;
use std::time::Duration;

use corelog_consensus::ReadStatus;
use corelog_metadata::View;
use corelog_partition::{Command, KIND_CHUNK, KIND_COMMAND};
use corelog_protocol::messages::Trimmed;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, NodeId, Offset, Request, ServerError, limits};
use corelog_runtime::Io;
use corelog_store::{Entry, ReadId};

use self::compaction::Compactor;
use self::damage::report_gap;
use self::fetch::Fetcher;
use self::keys::KeyLookups;
use self::lookups::{LookupTarget, Lookups};
use self::losses::LossAcceptor;
use self::placement::PlacementEnforcer;
use self::reader::history_version;
pub(crate) use self::reconciler::Reconciler;
use self::replica::{FEW_ENTRIES, LeaderState, PartitionReplica};
pub(crate) use self::replicas::Replicas;
use self::replicas::{Scope, deposed};
use self::replies::PendingRead;
use self::retention::RetentionEnforcer;
use self::skipped_records::count_skipped;
pub(crate) use self::stats::StatsScan;
use crate::config::{Budgets, Tuning};
use crate::context::{Answers, Call, ReadOwner, ReadResult, ShardContext, WatcherId};
use crate::shared::Announcement;

/// The most groups that are processed in one round. The rest wait for the next.
const PROCESS_SLICE: usize = 4096;
/// The window of zstd up to level 19, and two of LZ4's largest blocks.
const MIN_DECOMPRESSION_BYTES: usize = 8 << 20;

/// The partitions of one shard. Each service owns its state, and is handed the [`Replicas`] to act on.
pub(crate) struct Partitions {
    pub replicas: Replicas,
    pub fetcher: Fetcher,
    pub retention: RetentionEnforcer,
    pub compactor: Compactor,
    pub placement: PlacementEnforcer,
    /// What the leaders have to tell the cluster after this round.
    pub announcements: Vec<Announcement>,
    lookups: Lookups,
    keys: KeyLookups,
    losses: LossAcceptor,
}

impl Partitions {
    pub fn new(me: NodeId, tuning: &Tuning, budgets: &Budgets) -> Self {
        let cold_bytes = budgets.cold_fetches;
        let decompression = (2 * cold_bytes).clamp(MIN_DECOMPRESSION_BYTES, limits::DECOMPRESSED_BYTES);
        let (retention, lookups, losses) = Default::default();
        Self {
            replicas: Replicas::new(me, tuning.consensus.clone(), decompression),
            fetcher: Fetcher::new(cold_bytes),
            retention,
            compactor: Compactor::new(tuning, budgets),
            placement: PlacementEnforcer::new(tuning.balance),
            announcements: Vec::new(),
            lookups,
            keys: KeyLookups::new(budgets.key_indexes, tuning.chunk_bytes),
            losses,
        }
    }

    /// Serves a request of the partition plane whose partitions all belong to this shard.
    pub fn handle<I: Io>(&mut self, call: Call, view: &View, ctx: &mut ShardContext<I>) {
        let Call { origin, principal, request, .. } = call;
        let (lookups, scope) = (&mut self.lookups, &mut Scope { replicas: &mut self.replicas, view, ctx });
        match request {
            Request::Produce(call) => produce::produce(origin, call, scope),
            Request::ProduceAt(call) => produce::produce_at(origin, call, scope),
            Request::Get(call) => self.keys.get(origin, call, scope),
            Request::Compact(call) => self.compactor.compact(origin, call, scope),
            Request::Fetch(call) => self.fetcher.fetch(origin, principal, call, scope),
            Request::DescribePartitions(call) => offsets::describe(origin, call, scope),
            Request::DescribeReplicas(call) => placement::describe_replicas(origin, call, scope),
            Request::ElectPreferred(call) => placement::elect_preferred(origin, call, scope),
            Request::FindOffsets(call) => offsets::find_offsets(lookups, origin, call, scope),
            Request::Trim(call) => offsets::trim(lookups, origin, call, scope),
            Request::Claim(call) => commits::claim(origin, call, scope),
            Request::Commit(call) => commits::commit(origin, call, scope),
            Request::StoreOffsets(call) => commits::store(origin, call, scope),
            Request::ReadOffsets(call) => offsets::read_offsets(origin, call, scope),
            Request::FetchOffsets(call) => offsets::fetch_offsets(origin, call, scope),
            Request::ReadLag(call) => offsets::read_lag(origin, call, scope),
            Request::AcceptLoss(call) => self.losses.accept_loss(origin, call, scope),
            other => unreachable!("{:?} is routed to the partitions, which do not serve it", other.operation()),
        }
    }

    /// Has a watcher told when each of these partitions changes.
    pub fn watch<I: Io>(
        &mut self,
        watcher: WatcherId,
        partitions: Vec<(ConsensusGroupId, Range<Offset>)>,
        view: &View,
        ctx: &mut ShardContext<I>,
    ) {
        let scope = &mut Scope { replicas: &mut self.replicas, view, ctx };
        partitions.into_iter().for_each(|(group, seen)| self.fetcher.watch(watcher, group, seen, scope));
    }

    /// While the node is cut off from the metadata, its followers serve no reader.
    pub fn set_cut_off(&mut self, is_cut_off: bool) {
        if !std::mem::replace(&mut self.replicas.is_cut_off, is_cut_off) && is_cut_off {
            self.fetcher.awaited().into_iter().for_each(|group| self.replicas.groups.touch(group));
        }
    }

    /// Passes a finished disk read to the service that started it.
    pub fn handle_read<I: Io>(
        &mut self,
        owner: ReadOwner,
        read: ReadId,
        result: ReadResult,
        view: &View,
        ctx: &mut ShardContext<I>,
    ) {
        let scope = &mut Scope { replicas: &mut self.replicas, view, ctx };
        if owner == ReadOwner::PartitionReplica {
            return scope.replicas.groups.handle_read(read, result, scope.ctx);
        }
        let Some((read, result)) = reader::handle_read(read, result, scope) else { return };
        match owner {
            ReadOwner::Fetch => self.fetcher.handle_read(read, result, scope),
            ReadOwner::Lookup => self.lookups.handle_read(read, result, scope),
            ReadOwner::Retention => self.retention.handle_read(read, result, scope),
            other => unreachable!("{other:?} takes its own reads"),
        }
    }

    /// Processes the groups that had input, and answers the fetches that this wakes. Returns when there is more to do.
    pub fn end_round<I: Io>(&mut self, view: &View, ctx: &mut ShardContext<I>) -> Option<Duration> {
        ctx.links.refuse_commits(!ctx.store.has_room_for_commits());
        let busy = self.replicas.groups.begin_processing(ctx);
        let scope = &mut Scope { replicas: &mut self.replicas, view, ctx };
        self.lookups.start(scope);
        self.retention.start(scope);
        self.placement.return_leaderships(scope);
        for _ in 0..self.replicas.groups.touched().min(PROCESS_SLICE) {
            let Some(group) = self.replicas.groups.next_touched() else { break };
            self.process(group, view, ctx);
        }
        let scope = &mut Scope { replicas: &mut self.replicas, view, ctx };
        self.fetcher.serve_woken(scope);
        self.keys.advance(scope);
        self.compactor.advance(scope);
        let busy = busy.or((self.lookups.can_start() || self.keys.is_busy()).then_some(ctx.now));
        let services =
            [self.retention.deadline(), self.compactor.deadline(), self.fetcher.deadline(), self.placement.deadline()];
        [busy, self.replicas.groups.deadline()].into_iter().chain(services).flatten().min()
    }

    /// Deletes a replica that a committed operation has removed.
    pub fn remove<I: Io>(&mut self, group: ConsensusGroupId, view: &View, ctx: &mut ShardContext<I>) {
        if let Some(leader) = self.replicas.groups.remove(group, ctx).and_then(|replica| replica.leader) {
            self.resign(group, *leader, view, ctx);
        }
        self.fetcher.wake(group);
        let scope = &mut Scope { replicas: &mut self.replicas, view, ctx };
        self.losses.advance(group, scope);
        self.compactor.note_history(group, scope);
    }

    /// Applies what a touched partition has committed, answers the waiters, and does the leader's periodic work.
    fn process<I: Io>(&mut self, group: ConsensusGroupId, view: &View, ctx: &mut ShardContext<I>) {
        let Some(hosted) = self.replicas.groups.get_mut(group) else { return };
        let before = (hosted.machine.state.start(), hosted.machine.state.end());
        let (droppable, history) = (hosted.machine.state.droppable(), history_version(hosted));

        // This comes before applying: under a later term, another leader's entry may sit at a waiter's index.
        let term = hosted.raft.is_leader().then(|| hosted.raft.term());
        if let Some(leader) = hosted.machine.leader.take_if(|leader| Some(leader.term) != term) {
            self.resign(group, *leader, view, ctx);
        }
        let replies = &mut self.replicas.replies;
        self.replicas.groups.apply(group, ctx, |replica, entry, ctx| {
            if let Some(leader) = &mut replica.leader {
                // In format 1 a read adds an entry, which must not push records out.
                if entry.records.is_none() && !is_of_compaction(entry) && ctx.has_format_2() {
                    leader.expiry.recount |= leader.expiry.control.count(Index(entry.index), entry.payload.len());
                }
                ctx.counters.skipped_records += count_skipped(group, &replica.state, entry, view);
            }
            replica.apply(entry, replies, &mut ctx.answers, |gap| report_gap(group, gap, view))
        });

        let Some(hosted) = self.replicas.groups.get_mut(group) else { return };
        let (serves, leads, term) = (hosted.serves(), hosted.raft.is_leader(), hosted.raft.term());
        let is_empty = hosted.applied.0 >= hosted.raft.base().index.0 + FEW_ENTRIES
            && hosted.applied <= hosted.raft.commit()
            && hosted.machine.needs_no_entries(hosted.applied);
        let has_switched = history_version(hosted) != history && hosted.machine.state.droppable() != droppable;
        let PartitionReplica { state, leader, has_leapt, .. } = &mut hosted.machine;
        match leader {
            Some(leader) => leader.batches.settle(state),
            None if serves => *leader = Some(Box::new(LeaderState::new(term))),
            None => {}
        }
        if let Some(leader) = leader {
            self.announcements.extend(leader.announcer.review(group, &hosted.raft));
        }
        let (has_leapt, has_deleted) = (std::mem::take(has_leapt), has_switched || state.start() != before.0);
        if has_leapt || (state.start(), state.end()) != before {
            self.fetcher.wake(group);
        }
        hosted.last_chunk = state.last_chunk().0;
        if has_deleted {
            hosted.last_deletion = hosted.applied;
        }
        if has_deleted || is_empty {
            self.replicas.groups.save(group, Index(0), ctx);
        }
        self.finish_reads(group, view, ctx);
        let scope = &mut Scope { replicas: &mut self.replicas, view, ctx };
        self.losses.advance(group, scope);
        if has_leapt || has_deleted {
            self.compactor.note_history(group, scope);
        }
        if serves {
            commits::forget_deleted_consumer_groups(group, scope);
            self.retention.watch(group, scope);
            self.compactor.watch(group, scope);
            self.placement.enforce(group, scope);
        } else if !leads {
            self.fetcher.review_follower(group, scope);
        }
        self.replicas.groups.finish(group, ctx);
    }

    /// Fails the writes and reads that wait on a leadership which has ended.
    fn resign<I: Io>(&mut self, group: ConsensusGroupId, leader: LeaderState, view: &View, ctx: &mut ShardContext<I>) {
        self.announcements.push(leader.announcer.resign(group, leader.term));
        self.retention.cancel(group);
        self.compactor.cancel(group);
        self.keys.cancel(group, &mut Scope { replicas: &mut self.replicas, view, ctx });
        self.placement.cancel(group);
        for (_, waiter) in leader.waiters {
            tracing::debug!(target: "branch", "write outlived its leader");
            let text = "the partition lost its leader while the write was under way; retry it unchanged";
            let error = ServerError::new(ErrorCode::OutcomeUnknown, text);
            self.replicas.replies.resolve(waiter, Err(error), &mut ctx.answers);
        }
        leader.reads.into_iter().for_each(|(_, read)| self.abandon_read(read, &mut ctx.answers));
        self.fetcher.wake(group);
        self.replicas.groups.move_throttle().end(group);
    }

    /// Answers the reads that are confirmed. Call it whenever the partition is processed.
    fn finish_reads<I: Io>(&mut self, group: ConsensusGroupId, view: &View, ctx: &mut ShardContext<I>) {
        while let Some(hosted) = self.replicas.groups.get_mut(group)
            && let Some(leader) = &mut hosted.machine.leader
            && let Some((_, read)) = leader.reads.pop_front_if(|(read, _)| {
                read.index <= hosted.applied && hosted.raft.read_status(*read) == ReadStatus::Confirmed
            })
        {
            let (state, replies, answers) = (&hosted.machine.state, &mut self.replicas.replies, &mut ctx.answers);
            match read {
                PendingRead::Get(question) => {
                    self.keys.push(question, &mut Scope { replicas: &mut self.replicas, view, ctx })
                }
                PendingRead::Outcome(waiter, outcome) => replies.resolve(waiter, outcome.map(|()| state), answers),
                PendingRead::Find(part, spec) => match offsets::find_in_state(hosted, spec) {
                    Ok(found) => replies.find.put(part, Ok(found), answers),
                    Err(target) => self.lookups.push(group, part, target),
                },
                PendingRead::Trim(part, start) => match state.readable(start) {
                    _ if start <= state.start() => {
                        replies.trim.put(part, Ok(Trimmed { start: state.start() }), answers)
                    }
                    Ok(_) => self.lookups.push(group, part, LookupTarget::Trim(start)),
                    Err(error) => replies.trim.put(part, Err(error), answers),
                },
                PendingRead::BeyondEnd(fetch, position, offset) => {
                    self.fetcher.confirm_part(fetch, position, offset, state, answers)
                }
            }
        }
    }

    /// Refuses a read whose leader has been deposed.
    fn abandon_read(&mut self, read: PendingRead, answers: &mut Answers) {
        tracing::debug!(target: "branch", "read outlived its leader");
        let error = deposed();
        match read {
            PendingRead::Get(question) => self.replicas.replies.get.put(question.part, Err(error), answers),
            PendingRead::Outcome(waiter, _) => self.replicas.replies.resolve(waiter, Err(error), answers),
            PendingRead::Find(part, _) => self.replicas.replies.find.put(part, Err(error), answers),
            PendingRead::Trim(part, _) => self.replicas.replies.trim.put(part, Err(error), answers),
            PendingRead::BeyondEnd(fetch, position, _) => self.fetcher.fail_part(fetch, position, error, answers),
        }
    }
}

/// Whether a pass has written the entry. It then stands for records, and is no control entry.
fn is_of_compaction(entry: &Entry) -> bool {
    entry.kind == KIND_CHUNK
        || entry.kind == KIND_COMMAND && matches!(Command::decode(&entry.payload), Ok(Command::Switch(_)))
}

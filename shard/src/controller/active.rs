//! What the metadata leader holds for one term: the writes under way, the members' sessions, and the balancer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::{Change, Command, Plan, View};
use corelog_protocol::messages::{AccessConfirmed, AdvanceClock, EnrollNode};
use corelog_protocol::{ErrorCode, Flag, Index, Principal, Reply, Request, Revision, ServerError, Slot, Term};
use corelog_runtime::Io;

use super::balancer::Balancer;
use super::fair_queue::FairQueue;
use super::kafka_groups::KafkaGroups;
use super::reads::PendingReads;
use super::replica::KIND_COMMAND;
use super::sessions::Sessions;
use super::{GROUP, Group, Hosted, hosted, quorum, space, view};
use crate::context::{Answers, Call, Origin, ShardContext};
use crate::raft::HostedReplica;
use crate::shared::NodeShared;

/// The loop runs at least once a heartbeat. After a gap this long the leader itself was paused, so sessions are
/// extended.
const OWN_PAUSE: Duration = Duration::from_millis(600);

/// What one `AdvanceClock` stands for.
const HOUR: Duration = Duration::from_secs(60 * 60);

pub(super) struct ActiveController {
    pub term: Term,
    /// Who is answered when an index is applied, in order.
    waiters: VecDeque<(Index, Origin)>,
    /// The entry that takes ids from the counters, if one is under way. Ids are planned against applied state, so
    /// the next such request waits for it.
    allocating: Option<Index>,
    queued: FairQueue,
    reads: PendingReads,
    sessions: Sessions,
    kafka: KafkaGroups,
    balancer: Balancer,
    last_round: Duration,
    /// When the metadata's clock is next advanced, while it needs that.
    hour_ends: Option<Duration>,
    consumer_groups_deleted: u64,
}

impl ActiveController {
    pub fn new(term: Term, view: &View, shared: &Arc<NodeShared>, now: Duration) -> Self {
        let (waiters, queued) = Default::default();
        Self {
            term,
            waiters,
            allocating: None,
            queued,
            reads: PendingReads::default(),
            sessions: Sessions::new(view, now),
            kafka: KafkaGroups::new(term, view, shared.clone(), now),
            balancer: Balancer::new(shared.config.tuning.balance),
            last_round: now,
            hour_ends: None,
            consumer_groups_deleted: view.consumer_groups.deleted_count(),
        }
    }

    pub fn resign(self, answers: &mut Answers) {
        for (_, origin) in self.waiters {
            let text = "the metadata leader changed while the write was under way; retry it unchanged";
            answers.refuse(origin, ErrorCode::OutcomeUnknown, text);
        }
        let members = self.sessions.into_waiting().chain(self.kafka.classic.into_waiting());
        let queued = self.queued.calls.into_values().flatten().map(|call| call.origin);
        for origin in queued.chain(members).chain(self.reads.into_waiting()) {
            answers.refuse(origin, ErrorCode::Unavailable, "the metadata leader has changed; retry");
        }
    }

    pub fn handle<I: Io>(&mut self, call: Call, group: &mut Group, ctx: &mut ShardContext<I>) {
        // A join leads to a new generation, which is logged later, when there is no request left to refuse.
        if let Request::JoinClassicGroup(_) = call.request
            && let Err(error) = space::check(&call.request, hosted(group), ctx)
        {
            return ctx.answers.push(call.origin, Err(error));
        }
        let Some(call) = self.kafka.intercept(call, view(group), ctx.now) else { return };
        match call.request {
            Request::SyncConsumerGroup(sync) => self.sessions.sync(call.origin, sync, view(group), ctx),
            Request::ConfirmAccess(_) => {
                let confirmed = AccessConfirmed { revision: view(group).access.revision() };
                self.reads.push(call.origin, Ok(Reply::ConfirmAccess(confirmed)), group, ctx);
            }
            _ if call.request.operation().has(Flag::Allocates) => self.queued.push(call),
            _ => drop(self.plan(call, group, ctx)),
        }
    }

    /// Answers the call, or logs it and returns its index.
    fn plan<I: Io>(&mut self, call: Call, group: &mut Group, ctx: &mut ShardContext<I>) -> Option<Index> {
        let Call { origin, principal, request, .. } = call;
        let user = principal.user;
        // The client of `LocateOffsets` takes a missing consumer group or topic to mean that there are no offsets.
        let (locates, wants_confirmation) = match &request {
            Request::LocateOffsets(locate) => (true, locate.logged),
            _ => (false, false),
        };
        let HostedReplica { machine, raft, .. } = hosted(group);
        let plan = match request {
            Request::EnrollNode(enrol) => {
                // An enrolment is always logged. Its revision then proves to the node that its view is current,
                // which the word of a leader that may have been deposed would not.
                let checked = check_not_running(&enrol, hosted(group), ctx);
                let planned = checked.and_then(|()| machine.metadata.plan(user, enrol.clone().into(), raft.me().node));
                planned.map(|_| Plan::Log(enrol.into()))
            }
            Request::SetNodeState(set) => {
                machine.metadata.plan(user, set.clone().into(), raft.me().node).and_then(|plan| {
                    if let Plan::Log(_) = plan {
                        let health = self.balancer.check_health(view(group), raft.me().node, ctx);
                        view(group).nodes.check_departure(&view(group).topics, &set, health)?;
                    }
                    Ok(plan)
                })
            }
            Request::DescribeNode(describe) => {
                let health = self.balancer.check_health(view(group), raft.me().node, ctx);
                let holdings = view(group).nodes.holdings(&view(group).topics, describe.node, raft.me().node, health);
                holdings.map(|holdings| Plan::Answer(Reply::DescribeNode(holdings)))
            }
            Request::DescribeQuorum(_) => Ok(Plan::Answer(Reply::DescribeQuorum(quorum::describe(raft, ctx.wall)))),
            Request::ConsumerHeartbeat(beat) => {
                if let Some(session) = view(group).consumer_groups.heartbeat_session(user, &beat) {
                    self.sessions.renew(session, view(group), ctx.now);
                }
                self.kafka.plan_heartbeat(user, beat, &machine.metadata, raft.me().node, ctx.now)
            }
            Request::DeleteEmptyGroup(delete) => {
                match machine.metadata.plan(user, delete.clone().into(), raft.me().node) {
                    Ok(Plan::Log(entry)) => self.kafka.classic.check_empty(&delete.name).map(|()| Plan::Log(entry)),
                    planned => planned,
                }
            }
            Request::PrepareCommit(commit) => self.kafka.plan_commit(user, &commit, view(group), ctx.now),
            request => machine.metadata.plan(user, request, raft.me().node),
        };
        if let Ok(Plan::Log(request)) = &plan
            && let Err(error) = space::check(request, hosted(group), ctx)
        {
            ctx.answers.push(origin, Err(error));
            return None;
        }
        match plan {
            Ok(Plan::Log(request)) => match propose(Command { principal, request }, group, ctx) {
                Ok(index) => {
                    self.waiters.push_back((index, origin));
                    return Some(index);
                }
                Err(error) => ctx.answers.push(origin, Err(error)),
            },
            Ok(Plan::Answer(reply)) if wants_confirmation => self.reads.push(origin, Ok(reply), group, ctx),
            // A later leader may know better. In format 1 a confirmation takes an entry, so it is used only where
            // needed most.
            Err(error) if !error.code.is_retriable() && (locates || ctx.has_format_2()) => {
                self.reads.push(origin, Err(error), group, ctx);
            }
            Ok(Plan::Answer(reply)) => ctx.answers.push(origin, Ok(self.kafka.annotate(reply))),
            Err(error) => ctx.answers.push(origin, Err(error)),
        }
        None
    }

    pub fn applied<I: Io>(
        &mut self,
        revision: Revision,
        result: Result<Reply, ServerError>,
        changes: &[Change],
        view: &View,
        ctx: &mut ShardContext<I>,
    ) {
        self.allocating.take_if(|index| index.0 == revision.0);
        self.kafka.applied(revision, &result, view, ctx.now);
        if let Some((_, origin)) = self.waiters.pop_front_if(|(index, _)| index.0 == revision.0) {
            ctx.answers.push(origin, result);
        }
        let deleted = view
            .consumer_groups
            .deleted_since(std::mem::replace(&mut self.consumer_groups_deleted, view.consumer_groups.deleted_count()));
        for name in deleted.into_iter().flatten().filter_map(|group| group.evicted.as_ref()) {
            tracing::warn!(
                "consumer group `{name}` and its offsets are deleted: it was unused, and the limit is reached"
            );
        }
        for Change::Member(session) in changes {
            self.sessions.changed(*session, view, ctx.now);
        }
    }

    /// Plans the requests whose turn has come, pushes changes to members, and logs the deadlines that have passed.
    pub fn end_round<I: Io>(&mut self, group: &mut Group, ctx: &mut ShardContext<I>) {
        let gap = ctx.now - std::mem::replace(&mut self.last_round, ctx.now);
        if gap > OWN_PAUSE {
            self.sessions.postpone(gap);
            self.kafka.classic.postpone(gap);
        }
        while self.allocating.is_none()
            && let Some(call) = self.queued.pop()
        {
            // Its user may have lost the permission while it waited.
            match view(group).authorize(call.principal, &call.request, ctx.wall) {
                Ok(_) => self.allocating = self.plan(call, group, ctx),
                Err(error) => ctx.answers.push(call.origin, Err(error)),
            }
        }
        if self.allocating.is_none()
            && let Some(request) = self.balancer.next_request(view(group), &hosted(group).raft, ctx)
        {
            self.allocating = Some(propose_own(request, group, ctx));
        }
        for overdue in self.sessions.end_round(view(group), ctx) {
            tracing::debug!(target: "branch", "{:?}", overdue.operation());
            propose_own(overdue, group, ctx);
        }
        for record in self.kafka.end_round(view(group), ctx.now, &mut ctx.answers) {
            let name = record.name.clone();
            self.kafka.proposed(propose_own(record.into(), group, ctx), name);
        }
        self.advance_clock(group, ctx);
        self.reads.release(&hosted(group).raft, &mut ctx.answers);
    }

    /// The loop comes round for its heartbeat anyway, so this needs no timer.
    fn advance_clock<I: Io>(&mut self, group: &mut Group, ctx: &mut ShardContext<I>) {
        if self.hour_ends.is_none() && ctx.has_format_2() && hosted(group).machine.metadata.needs_clock() {
            self.hour_ends = Some(ctx.now + HOUR);
        }
        if self.hour_ends.take_if(|at| *at <= ctx.now).is_some() && hosted(group).machine.metadata.needs_clock() {
            propose_own(AdvanceClock {}.into(), group, ctx);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        let balancing = self.balancer.deadline().filter(|_| self.allocating.is_none());
        self.sessions.deadline().into_iter().chain(self.kafka.classic.deadline()).chain(balancing).min()
    }
}

/// The one way into the log.
fn propose<I: Io>(command: Command, group: &mut Group, ctx: &mut ShardContext<I>) -> Result<Index, ServerError> {
    let command = command.encode_in(ctx.links.format().min(view(group).format()))?;
    let proposed = group.step(GROUP, ctx, |raft, cx| raft.propose(KIND_COMMAND, command, cx));
    Ok(proposed.and_then(Result::ok).expect("a serving leader takes proposals"))
}

fn propose_own<I: Io>(request: Request, group: &mut Group, ctx: &mut ShardContext<I>) -> Index {
    propose(Command { principal: Principal::NODE, request }, group, ctx).expect("the leader knows its format")
}

/// A second process with a node's id and an empty directory must not replace the one that is running.
fn check_not_running<I: Io>(enrol: &EnrollNode, hosted: &Hosted, ctx: &ShardContext<I>) -> Result<(), ServerError> {
    let id = enrol.node.id;
    let known = hosted.machine.metadata.view().node(id);
    let replaces = enrol.fresh && known.is_some_and(|node| node.registration.directory != enrol.node.directory);
    if replaces && (id == hosted.raft.me().node || ctx.links.connected(id, Slot::METADATA).is_some()) {
        let text = format!("node {id} is running with another data directory; stop it, or pass another --node-id");
        return Err(ServerError::new(ErrorCode::Unavailable, text));
    }
    Ok(())
}

//! Planning requests at the leader, and applying commands at every replica.

use corelog_protocol::messages::{Done, FORMAT_2, Joined, ProducerAllocated};
use corelog_protocol::{DEFAULT_STREAM, LogChecksum, NodeId, Operation, ProducerId, Reply, Request, Revision, UserId};

use crate::access::writes_access;
use crate::answers::{Answers, Write};
use crate::groups::Admission;
use crate::{BootstrapConfig, Command, Result, View};

/// The state machine of the metadata group.
#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub(crate) view: View,
    pub(crate) answers: Answers,
    /// Its host keeps this up to date, from format 2 on.
    pub log_checksum: Option<LogChecksum>,
}

/// What the leader does with a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    /// Answers at once. The request is a read, a retry, or a write that would change nothing.
    Answer(Reply),
    /// Logs this, and answers with what applying it yields.
    Log(Request),
}

/// What applying a command has done that someone may be waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The member has joined, its grants have changed, or it is gone, perhaps with its group.
    Member(Joined),
}

/// Whether the operation's plan rests on the id counters and the nodes, or the operation can change those.
///
/// The leader keeps only one such request between planning and applying. A second plan would be refused as stale.
pub fn allocates(operation: Operation) -> bool {
    use Operation::*;
    matches!(
        operation,
        CreateTopic
            | AddPartitions
            | EnrollNode
            | CreateTopicWithAssignments
            | AddPartitionsWithAssignments
            | SetReplicas
            | SetNodeState
            | Rearrange
            | ForgetNode
    )
}

impl Metadata {
    /// The state at revision 0: the founders and the default stream.
    ///
    /// # Panics
    ///
    /// If [`BootstrapConfig::check`] refuses the charter.
    pub fn found(bootstrap: &BootstrapConfig) -> Self {
        bootstrap.check().expect("a charter is checked before a cluster is founded on it");
        let mut view = View::empty(bootstrap.cluster);
        for founder in &bootstrap.founders {
            view.add_node(founder.clone());
        }
        view.raise_format();
        view.create_stream(DEFAULT_STREAM.to_owned()).expect("the first stream has a good name and no rival");
        Self { view, answers: Answers::default(), log_checksum: None }
    }

    /// The state after the last applied entry.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Decides, at the `leader` and against the applied state, what becomes of a request that `user` may send.
    pub fn plan(&self, user: UserId, request: Request, leader: NodeId) -> Result<Plan> {
        if let Some(answer) = Write::of(user, &request, &self.view).and_then(|write| self.answers.recall(write)) {
            return answer.map(Plan::Answer);
        }
        let view = &self.view;
        Ok(Plan::Answer(match request {
            Request::DescribeCluster(_) => Reply::DescribeCluster(view.describe_cluster(leader)),
            Request::ListStreams(list) => Reply::ListStreams(view.list_streams(user, list.after)),
            Request::ListTopics(list) => Reply::ListTopics(view.list_topics(user, list.after)),
            Request::DescribeTopic(describe) => Reply::DescribeTopic(view.describe_topic(&describe)?),
            Request::ListConsumerGroups(list) => Reply::ListConsumerGroups(view.list_groups(user, list.after)),
            Request::DescribeConsumerGroup(group) => {
                Reply::DescribeConsumerGroup(view.hide_partitions(user, view.describe_group(&group.name)?))
            }
            Request::ListUsers(list) => Reply::ListUsers(view.list_users(user, list.after)),
            Request::ListTokens(list) => Reply::ListTokens(view.list_tokens(user, list.user.as_deref())?),
            Request::SyncConsumerGroup(sync) => Reply::SyncConsumerGroup(view.sync(sync.session, sync.known)?),
            Request::LocateOffsets(locate) => Reply::LocateOffsets(view.locate_offsets(user, &locate)?),
            Request::Subscribe(subscribe) => return view.plan_subscription(user, subscribe),
            Request::JoinConsumerGroup(mut join) => {
                view.scope_token(user, &mut join);
                match view.check_join(user, &join, None)? {
                    Admission::Repeated(session) => Reply::JoinConsumerGroup(session),
                    _ => return Ok(Plan::Log(join.into())),
                }
            }
            Request::CreateTopic(create) => return Ok(Plan::Log(view.plan_topic(create)?.into())),
            Request::AddPartitions(add) => return Ok(Plan::Log(view.plan_growth(&add)?.into())),
            Request::ReleasePartitions(release) => match view.check_release(release)? {
                release if release.partitions.is_empty() => Reply::ReleasePartitions(Done {}),
                release => return Ok(Plan::Log(release.into())),
            },
            request => match check(view, user, &request)? {
                Some(reply) => reply,
                None => return Ok(Plan::Log(request)),
            },
        }))
    }

    /// Applies the committed entry at `revision`, and appends to `changes`. An error is the command's answer.
    ///
    /// Everything is checked again, since other commands may have been applied after the plan was made. A revision
    /// that is not later than the view's is refused.
    pub fn apply(&mut self, revision: Revision, command: Command, changes: &mut Vec<Change>) -> Result<Reply> {
        if revision <= self.view.revision {
            refuse!(Unavailable, "the metadata is already past revision {revision}; retry");
        }
        self.view.revision = revision;
        let write = Write::of(command.principal.user, &command.request, &self.view);
        if let Some(answer) = write.and_then(|write| self.answers.recall(write)) {
            return answer;
        }
        let (operation, moves) = (command.request.operation(), self.view.move_count());
        let answer = match command.request {
            Request::AdvanceClock(_) => Ok(Reply::AdvanceClock(self.advance_clock())),
            _ => execute(&mut self.view, command, changes),
        };
        self.view.note_changes(!leaves_replicas_in_place(operation) || moves != self.view.move_count());
        if let Some(write) = write.filter(|_| !answer.as_ref().is_err_and(|error| error.code.is_retriable())) {
            self.answers.remember(revision, write, &answer);
        }
        answer
    }

    /// Whether something is waiting to grow old, so that the leader is to log an `AdvanceClock` each hour.
    pub fn needs_clock(&self) -> bool {
        let has_shared_answers = self.view.requires_login() && self.answers.has_shared();
        self.view.format >= FORMAT_2 && (has_shared_answers || self.view.has_ageing_groups())
    }

    fn advance_clock(&mut self) -> Done {
        self.view.groups.clock = self.view.groups.clock.saturating_add(1);
        if self.view.requires_login() {
            self.answers.forget_shared();
        }
        Done {}
    }

    /// Passes a committed entry that holds no command.
    pub fn skip(&mut self, revision: Revision) {
        self.view.revision = self.view.revision.max(revision);
    }
}

/// Whether a command can only add partitions, delete them, or change their settings.
fn leaves_replicas_in_place(operation: Operation) -> bool {
    use Operation::*;
    matches!(
        operation,
        CreateTopicWithAssignments
            | AddPartitionsWithAssignments
            | RemovePartitions
            | DeleteTopic
            | AlterTopic
            | SetRetention
    )
}

/// Checks a write that is logged as it came. Returns its reply if it would change nothing.
fn check(view: &View, user: UserId, request: &Request) -> Result<Option<Reply>> {
    match request {
        Request::CreateStream(create) => view.check_new_stream(&create.name).map(|()| None),
        Request::DeleteStream(delete) => view.check_stream_deletion(&delete.name).map(|()| None),
        Request::DeleteTopic(delete) => view.topic_named(&delete.name).map(|_| None),
        Request::RemovePartitions(remove) => view.check_shrinking(remove).map(|_| None),
        Request::AlterTopic(alter) => view.check_alteration(alter).map(|_| None),
        Request::SetRetention(set) => view.check_alteration(&set.clone().into()).map(|_| None),
        Request::SetReplicas(set) => view.check_replicas(set).map(|_| None),
        Request::SetNodeState(set) => view.check_node_state(set).map(|()| None),
        Request::FinishMoves(finish) => {
            let is_stale = !finish.arrived.iter().any(|&(group, revised)| view.awaits_arrival(group, revised));
            Ok(is_stale.then_some(Reply::FinishMoves(Done {})))
        }
        Request::AllocateProducer(_) => Ok(None),
        Request::CreateConsumerGroup(create) => view.check_new_group(&create.name, &create.topics).map(|_| None),
        Request::DeleteConsumerGroup(delete) => view.group_named(&delete.name).map(|_| None),
        Request::DeleteEmptyGroup(delete) => view.check_empty(&delete.name).map(|()| None),
        Request::ConsumerHeartbeat(beat) => Ok(view.check_heartbeat(user, beat)?.map(Reply::ConsumerHeartbeat)),
        Request::ResetConsumerGroup(reset) => view.check_reset(&reset.name).map(|_| None),
        Request::LeaveConsumerGroup(leave) => view.member(leave.session).map(|_| None),
        Request::ExpireMember(expire) => view.member(expire.session).map(|_| None),
        Request::ForceTransfer(force) => Ok(view.overdue(force)?.is_empty().then_some(Reply::ForceTransfer(Done {}))),
        Request::EnrollNode(enroll) => Ok(view.check_enrolment(enroll)?.map(Reply::EnrollNode)),
        _ if writes_access(request) => view.check_access_write(user, request),
        other => {
            refuse!(InvalidArgument, "the metadata leader takes no {:?} request; do not send it", other.operation())
        }
    }
}

fn execute(view: &mut View, Command { principal, request }: Command, changes: &mut Vec<Change>) -> Result<Reply> {
    let user = principal.user;
    match request {
        Request::EnrollNode(enroll) => view.enroll(enroll).map(Reply::EnrollNode),
        Request::CreateStream(create) => view.create_stream(create.name).map(Reply::CreateStream),
        Request::DeleteStream(delete) => view.delete_stream(&delete.name).map(Reply::DeleteStream),
        Request::CreateTopicWithAssignments(create) => view.create_topic(create).map(Reply::CreateTopic),
        Request::DeleteTopic(delete) => view.delete_topic(&delete.name, changes).map(Reply::DeleteTopic),
        Request::AddPartitionsWithAssignments(add) => view.grow_topic(add, changes).map(Reply::AddPartitions),
        Request::RemovePartitions(remove) => view.shrink_topic(&remove, changes).map(Reply::RemovePartitions),
        Request::AlterTopic(alter) => view.alter_topic(&alter).map(Reply::AlterTopic),
        Request::SetRetention(set) => view.alter_topic(&set.into()).map(Reply::SetRetention),
        Request::SetReplicas(set) => view.set_replicas(&set).map(Reply::SetReplicas),
        Request::SetNodeState(set) => view.set_node_state(&set).map(Reply::SetNodeState),
        Request::Rearrange(rearrange) => Ok(Reply::Rearrange(view.rearrange(&rearrange.steps))),
        Request::FinishMoves(finish) => Ok(Reply::FinishMoves(view.finish_moves(&finish.arrived))),
        Request::ForgetNode(forget) => view.forget_node(forget.node).map(Reply::ForgetNode),
        Request::AllocateProducer(_) => allocate_producer(view, user).map(Reply::AllocateProducer),
        Request::CreateConsumerGroup(create) => view.create_group(create).map(Reply::CreateConsumerGroup),
        Request::DeleteConsumerGroup(group) => view.delete_group(&group.name, changes).map(Reply::DeleteConsumerGroup),
        Request::DeleteEmptyGroup(group) => {
            view.check_empty(&group.name)?;
            view.delete_group(&group.name, changes).map(Reply::DeleteEmptyGroup)
        }
        Request::RecordGeneration(record) => view.record_generation(record).map(Reply::RecordGeneration),
        Request::OpenOffsets(open) => view.open_offsets(&open).map(Reply::PrepareCommit),
        // Only the logs of earlier releases hold this read.
        Request::LocateOffsets(locate) => view.locate_offsets(user, &locate).map(Reply::LocateOffsets),
        Request::ResetConsumerGroup(reset) => view.reset_group(&reset.name).map(Reply::ResetConsumerGroup),
        Request::JoinConsumerGroup(join) => view.join(user, join, None, changes).map(Reply::JoinConsumerGroup),
        Request::Subscribe(subscribe) => view.subscribe(user, subscribe, changes).map(Reply::Subscribe),
        Request::LeaveConsumerGroup(leave) => view.leave(leave.session, changes).map(Reply::LeaveConsumerGroup),
        Request::ConsumerHeartbeat(beat) => view.heartbeat(user, &beat, changes).map(Reply::ConsumerHeartbeat),
        Request::ExpireMember(expire) => view.leave(expire.session, changes).map(Reply::ExpireMember),
        Request::ReleasePartitions(release) => view.release(release, changes).map(Reply::ReleasePartitions),
        Request::ForceTransfer(force) => view.force_transfer(&force, changes).map(Reply::ForceTransfer),
        request if writes_access(&request) => view.write_access(principal, request),
        other => refuse!(InvalidArgument, "{:?} is not a command; log only what a plan yields", other.operation()),
    }
}

fn allocate_producer(view: &mut View, user: UserId) -> Result<ProducerAllocated> {
    let Some(id) = ProducerId::new(user, view.counters.producer.take()) else {
        refuse!(LimitExceeded, "no producer id is left for user {user}; reuse the producers that exist");
    };
    Ok(ProducerAllocated { id })
}

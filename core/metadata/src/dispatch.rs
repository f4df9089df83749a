//! Hands each request to the part of the metadata that serves it. The few commands that change several parts are here.

use corelog_protocol::messages::{
    Done, EnrollNode, Enrolled, PlacePartitionsWithAssignments, ProducerAllocated, SetNodeState, TopicChanged,
};
use corelog_protocol::{Flag, NodeId, ProducerId, Reply, Request, Timestamp, UserId};

use crate::access::visibility::{list_acls, list_tokens, list_users};
use crate::consumer_groups::offset_deletion;
use crate::consumer_groups::{Admission, ConsumerGroups, Context, heartbeat, offsets, record_generation, subscription};
use crate::describe::{
    describe_cluster, describe_group, describe_settings, describe_topic, list_groups, list_streams, list_topics,
};
use crate::settings::NodeSettings;
use crate::topics::{alteration, creation, pins, replication};
use crate::{Command, Plan, Result, View};

/// Answers a read, or turns a write into what is to be logged.
pub(crate) fn plan(view: &View, user: UserId, request: Request, leader: NodeId) -> Result<Plan> {
    let (View { topics, consumer_groups: groups, access, .. }, ctx) = (view, view.group_context(user));
    Ok(Plan::Answer(match request {
        Request::DescribeCluster(_) => Reply::DescribeCluster(describe_cluster(view, leader)),
        Request::ListStreams(list) => Reply::ListStreams(list_streams(view, user, list.after)),
        Request::ListTopics(list) => Reply::ListTopics(list_topics(view, user, list.after)),
        Request::DescribeTopic(describe) => Reply::DescribeTopic(describe_topic(view, &describe)?),
        Request::ListPins(list) => Reply::ListPins(view.topic_named(&list.name)?.pins()),
        Request::ListConsumerGroups(list) => Reply::ListConsumerGroups(list_groups(view, user, list.after)),
        Request::DescribeConsumerGroup(it) => Reply::DescribeConsumerGroup(describe_group(view, user, &it.name)?),
        Request::ListUsers(list) => Reply::ListUsers(list_users(access, user, list.after)),
        Request::ListAcls(list) => Reply::ListAcls(list_acls(access, list.after.as_ref())),
        Request::ListTokens(list) => Reply::ListTokens(list_tokens(access, user, list.user.as_deref())?),
        Request::SyncConsumerGroup(sync) => Reply::SyncConsumerGroup(view.sync(sync.session, sync.known)?),
        Request::LocateOffsets(locate) => Reply::LocateOffsets(offsets::locate_offsets(groups, ctx, &locate)?),
        Request::Subscribe(subscribe) => return subscription::plan(groups, ctx, subscribe),
        Request::JoinConsumerGroup(mut join) => {
            subscription::scope_token(groups, ctx, &mut join);
            match groups.check_join(ctx, &join, None)? {
                Admission::Repeated(session) => Reply::JoinConsumerGroup(session),
                _ => return Ok(Plan::Log(join.into())),
            }
        }
        Request::DescribeSettings(it) => Reply::DescribeSettings(describe_settings(view.topic_named(&it.name)?)),
        Request::CreateTopic(it) => {
            return Ok(Plan::Log(creation::plan_topic(topics, view.topic_context(), it.into())?.topic.into()));
        }
        Request::DeclareTopic(it) => {
            return Ok(Plan::Log(creation::plan_topic(topics, view.topic_context(), it)?.into()));
        }
        Request::AddPartitions(it) => {
            return Ok(Plan::Log(creation::plan_growth(topics, view.topic_context(), &it, None)?.into()));
        }
        Request::PlacePartitions(it) => {
            let growth = creation::plan_growth(topics, view.topic_context(), &it.growth, Some(&it.nodes))?;
            return Ok(Plan::Log(PlacePartitionsWithAssignments { growth }.into()));
        }
        Request::ReleasePartitions(release) => match groups.check_release(release)? {
            release if release.partitions.is_empty() => Reply::ReleasePartitions(Done {}),
            release => return Ok(Plan::Log(release.into())),
        },
        request => return Ok(check(view, user, &request)?.map_or(Plan::Log(request), Plan::Answer)),
    }))
}

/// Checks a write that is logged as it came. Returns its reply if it would change nothing.
fn check(view: &View, user: UserId, request: &Request) -> Result<Option<Reply>> {
    let View { nodes, streams, topics, consumer_groups: groups, access, .. } = view;
    let (topic_ctx, ctx) = (view.topic_context(), view.group_context(user));
    match request {
        Request::EnrollNode(enroll) => Ok(nodes.check_enrolment(topics, enroll)?.map(Reply::EnrollNode)),
        Request::SetNodeState(set) => nodes.check_state(topics, set).map(|()| None),
        Request::CreateStream(create) => streams.check_new(&create.name).map(|()| None),
        Request::DeleteStream(delete) => streams.check_deletion(&delete.name, topics, groups).map(|()| None),
        Request::DeleteTopic(delete) => topics.find(streams, &delete.name).map(|_| None),
        Request::RemovePartitions(remove) => topics.check_shrinking(topic_ctx, remove).map(|_| None),
        Request::AlterTopic(alter) => alteration::of_settings(topics, topic_ctx, alter).map(|_| None),
        Request::AlterNode(it) => NodeSettings::changed(nodes, it.node, it.replace, &it.changes).map(|_| None),
        Request::SetRetention(set) => alteration::of_retention(topics, topic_ctx, set).map(|_| None),
        Request::SetReplicas(set) => replication::check_replicas(topics, topic_ctx, set).map(|_| None),
        Request::Reassign(reassign) => pins::check(topics, topic_ctx, reassign).map(|_| None),
        Request::FinishMoves(finish) => {
            let is_stale = !finish.arrived.iter().any(|&(group, revised)| topics.awaits_arrival(group, revised));
            Ok(is_stale.then_some(Reply::FinishMoves(Done {})))
        }
        Request::AllocateProducer(_) => Ok(None),
        Request::CreateConsumerGroup(create) => groups.check_new(ctx, &create.name, &create.topics).map(|_| None),
        Request::DeleteConsumerGroup(delete) => groups.find(streams, &delete.name).map(|_| None),
        Request::AlterConsumerGroup(alter) => groups.check_alteration(ctx, alter).map(|_| None),
        Request::DeleteEmptyGroup(delete) => groups.check_empty(ctx, &delete.name).map(|()| None),
        Request::ConsumerHeartbeat(beat) => heartbeat::check(groups, ctx, beat),
        Request::ResetConsumerGroup(reset) => groups.check_reset(ctx, &reset.name).map(|_| None),
        Request::BeginOffsetDeletion(begin) => offset_deletion::check(groups, ctx, begin).map(|_| None),
        Request::FinishOffsetDeletion(finish) => groups.find(streams, &finish.name).map(|_| None),
        Request::LeaveConsumerGroup(leave) => groups.member(leave.session).map(|_| None),
        Request::ExpireMember(expire) => groups.member(expire.session).map(|_| None),
        Request::ForceTransfer(force) => Ok(groups.overdue(force)?.is_empty().then_some(Reply::ForceTransfer(Done {}))),
        _ if request.operation().has(Flag::WritesAccess) => access.check_write(view.revision, user, request),
        other => {
            refuse!(InvalidArgument, "the metadata leader takes no {:?} request; do not send it", other.operation())
        }
    }
}

/// Applies a committed command.
pub(crate) fn execute(view: &mut View, Command { principal, request }: Command) -> Result<Reply> {
    let (topics, ctx) = view.topics_mut();
    let now = ctx.revision;
    match request {
        Request::EnrollNode(request) => enroll(view, request).map(Reply::EnrollNode),
        Request::SetNodeState(set) => set_node_state(view, &set).map(Reply::SetNodeState),
        Request::ForgetNode(it) => view.nodes.forget(&mut view.topics, now, it.node).map(Reply::ForgetNode),
        Request::CreateStream(create) => view.streams.create(create.name).map(Reply::CreateStream),
        Request::DeleteStream(it) => {
            let done = view.streams.delete(&it.name, &view.topics, &view.consumer_groups)?;
            view.consumer_groups.drop_settings(&it.name);
            Ok(Reply::DeleteStream(done))
        }
        Request::CreateTopicWithAssignments(create) => topics.create(ctx, create, &[], false).map(Reply::CreateTopic),
        Request::DeclareTopicWithAssignments(it) => {
            topics.create(ctx, it.topic, &it.settings, it.by_hand).map(Reply::DeclareTopic)
        }
        Request::DeleteTopic(delete) => {
            let id = topics.delete(ctx, &delete.name)?;
            view.consumer_groups.drop_topic(id, now);
            Ok(Reply::DeleteTopic(Done {}))
        }
        Request::AddPartitionsWithAssignments(it) => {
            topics.grow(ctx, it, false).map(|it| Reply::AddPartitions(resized(view, it)))
        }
        Request::PlacePartitionsWithAssignments(it) => {
            topics.grow(ctx, it.growth, true).map(|it| Reply::PlacePartitions(resized(view, it)))
        }
        Request::RemovePartitions(it) => topics.shrink(ctx, &it).map(|it| Reply::RemovePartitions(resized(view, it))),
        Request::AlterTopic(it) => {
            alteration::of_settings(topics, ctx, &it).map(|it| Reply::AlterTopic(alteration::apply(topics, ctx, it)))
        }
        Request::SetRetention(it) => {
            alteration::of_retention(topics, ctx, &it).map(|it| Reply::SetRetention(alteration::apply(topics, ctx, it)))
        }
        Request::AlterNode(it) => {
            view.nodes.settings = NodeSettings::changed(&view.nodes, it.node, it.replace, &it.changes)?;
            Ok(Reply::AlterNode(Done {}))
        }
        Request::SetReplicas(set) => replication::set_replicas(topics, ctx, &set).map(Reply::SetReplicas),
        Request::Reassign(reassign) => pins::reassign(topics, ctx, &reassign).map(Reply::Reassign),
        Request::Rearrange(rearrange) => Ok(Reply::Rearrange(topics.rearrange(ctx, &rearrange.steps))),
        Request::FinishMoves(finish) => Ok(Reply::FinishMoves(topics.finish_moves(ctx, &finish.arrived))),
        Request::AllocateProducer(_) => allocate_producer(view, principal.user).map(Reply::AllocateProducer),
        request if request.operation().has(Flag::WritesAccess) => {
            // The leader authorized this without the entries that were still uncommitted. If one of those revoked
            // something, this write could give it back for good. Replicas have no common clock, so only the
            // leader checks a token's expiry.
            view.authorize(principal, &request, Timestamp(i64::MIN))?;
            view.access.write(now, principal.user, request)
        }
        request => execute_on_consumer_groups(view.consumer_groups_mut(principal.user), request),
    }
}

fn execute_on_consumer_groups((groups, ctx): (&mut ConsumerGroups, Context), request: Request) -> Result<Reply> {
    match request {
        Request::CreateConsumerGroup(create) => groups.create(ctx, create).map(Reply::CreateConsumerGroup),
        Request::DeleteConsumerGroup(group) => groups.delete(ctx, &group.name).map(Reply::DeleteConsumerGroup),
        Request::AlterConsumerGroup(alter) => groups.alter(ctx, &alter).map(Reply::AlterConsumerGroup),
        Request::DeleteEmptyGroup(group) => {
            groups.check_empty(ctx, &group.name)?;
            groups.delete(ctx, &group.name).map(Reply::DeleteEmptyGroup)
        }
        Request::RecordGeneration(record) => record_generation(groups, ctx, record).map(Reply::RecordGeneration),
        Request::OpenOffsets(open) => offsets::open_offsets(groups, ctx, &open).map(Reply::PrepareCommit),
        Request::BeginOffsetDeletion(it) => offset_deletion::begin(groups, ctx, &it).map(Reply::BeginOffsetDeletion),
        Request::FinishOffsetDeletion(it) => offset_deletion::finish(groups, ctx, &it).map(Reply::FinishOffsetDeletion),
        // Only the logs of earlier releases hold this read.
        Request::LocateOffsets(locate) => offsets::locate_offsets(groups, ctx, &locate).map(Reply::LocateOffsets),
        Request::ResetConsumerGroup(reset) => groups.reset(ctx, &reset.name).map(Reply::ResetConsumerGroup),
        Request::JoinConsumerGroup(join) => groups.join(ctx, join, None).map(Reply::JoinConsumerGroup),
        Request::Subscribe(it) => subscription::subscribe(groups, ctx, it).map(Reply::Subscribe),
        Request::LeaveConsumerGroup(leave) => groups.leave(ctx, leave.session).map(Reply::LeaveConsumerGroup),
        Request::ConsumerHeartbeat(it) => heartbeat::apply(groups, ctx, &it).map(Reply::ConsumerHeartbeat),
        Request::ExpireMember(expire) => groups.leave(ctx, expire.session).map(Reply::ExpireMember),
        Request::ReleasePartitions(release) => groups.release(ctx, release).map(Reply::ReleasePartitions),
        Request::ForceTransfer(force) => groups.force_transfer(ctx, &force).map(Reply::ForceTransfer),
        other => refuse!(InvalidArgument, "{:?} is not a command; log only what a plan yields", other.operation()),
    }
}

fn enroll(view: &mut View, request: EnrollNode) -> Result<Enrolled> {
    if let Some(unchanged) = view.nodes.check_enrolment(&view.topics, &request)? {
        return Ok(unchanged);
    }
    let metadata_replica = view.nodes.register(&mut view.topics, view.revision, request.node);
    view.nodes.raise_format();
    after_node_change(view);
    Ok(Enrolled { metadata_replica })
}

fn set_node_state(view: &mut View, request: &SetNodeState) -> Result<Done> {
    view.nodes.check_state(&view.topics, request)?;
    view.nodes.set_state(request.node, request.state);
    after_node_change(view);
    Ok(Done {})
}

fn after_node_change(view: &mut View) {
    let (topics, ctx) = view.topics_mut();
    topics.placement_revision = ctx.revision;
    replication::grow_default_replicas(topics, ctx);
}

/// Tells the consumer groups that read the topic.
fn resized(view: &mut View, topic: TopicChanged) -> TopicChanged {
    view.consumer_groups.resize_topic(topic.id, topic.partitions, view.revision);
    topic
}

fn allocate_producer(view: &mut View, user: UserId) -> Result<ProducerAllocated> {
    let Some(id) = ProducerId::new(user, view.producer_ids.take()) else {
        refuse!(LimitExceeded, "no producer id is left for user {user}; reuse the producers that exist");
    };
    Ok(ProducerAllocated { id })
}

//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.
//!
//! Groups of native members are shown as groups of the consumer protocol. An empty group keeps the type that it had.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes, BytesMut};
use corelog_metadata::{Member, Need, Resource};
use corelog_protocol::messages::{
    ConsumerGroupDescription, ConsumerGroupSummary, DeleteEmptyGroup, DescribeConsumerGroup, GroupProtocol, GroupState,
    Joined, ListConsumerGroups, MemberDescription, Ownership, RebalancingMember,
};
use corelog_protocol::{ErrorCode, MemberId, ServerError};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerProtocolAssignment,
    ConsumerProtocolSubscription, DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, GroupId, ListGroupsRequest, ListGroupsResponse, TopicName,
    consumer_group_describe_response as modern, consumer_protocol_assignment,
};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::distinct;
use crate::consumer_groups::consumer::assignor_name;
use crate::consumer_groups::coordinator::{self, candidates, coordinator_of};
use crate::names::{broker_id, text, topic_uuid};
use crate::{Context, authorized, errors};

/// The protocol type of groups that read topics, and the type of group whose broker assigns them.
const CONSUMER: &str = "consumer";
/// Kafka's number for a member that speaks the consumer protocol.
const CONSUMER_MEMBER: i8 = 1;

/// For each member, its partitions by the position of their topic in the group's summary.
type Shares = BTreeMap<MemberId, BTreeMap<usize, Vec<i32>>>;

/// Clients ask every broker and join the lists, so each lists only the groups that it is the coordinator of.
pub(crate) async fn list_groups(cx: &Context, request: ListGroupsRequest, _: i16) -> ListGroupsResponse {
    let passes =
        |filter: &[StrBytes], word| filter.is_empty() || filter.iter().any(|f| f.trim().eq_ignore_ascii_case(word));
    // No group has the empty name, so the stream's first group follows it.
    let (mut after, mut groups, stream, brokers) = (cx.qualify(""), Vec::new(), cx.stream(), candidates(cx));
    if !brokers.is_empty() && brokers.iter().all(|broker| broker.id != broker_id(cx.node())) {
        return ListGroupsResponse::default();
    }
    loop {
        let page = match cx.call_with_retry(ListConsumerGroups { after: Some(after) }).await {
            Ok(page) => page,
            Err(error) => return ListGroupsResponse::default().with_error_code(errors::group_code(&error)),
        };
        for group in page.items.iter().filter(|group| group.name.stream == stream) {
            let (state, (protocol, kind)) = match &group.protocol {
                GroupProtocol::Classic { kind, .. } => (classic_state(group.state), (kind.as_str(), "classic")),
                _ => (consumer_state(group.state), (CONSUMER, CONSUMER)),
            };
            let is_ours = coordinator_of(&brokers, &group.name.name).is_some_and(|at| at.id == broker_id(cx.node()));
            if is_ours && passes(&request.states_filter, state) && passes(&request.types_filter, kind) {
                let listed = ListedGroup::default().with_group_id(GroupId(text(&group.name.name)));
                let listed = listed.with_protocol_type(text(protocol)).with_group_state(text(state));
                groups.push(listed.with_group_type(text(kind)));
            }
        }
        match page.items.last().filter(|last| page.more && last.name.stream == stream) {
            Some(last) => after = last.name.clone(),
            None => return ListGroupsResponse::default().with_groups(groups),
        }
    }
}

/// Also describes native groups, and before version 6 those of the consumer protocol, so that older tools show members.
pub(crate) async fn describe_groups(
    cx: &Context,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let mut groups = Vec::new();
    for (id, _) in distinct(request.groups, Clone::clone) {
        let dead = DescribedGroup::default().with_group_state(text("Dead"));
        let found = coordinator::call(cx, DescribeConsumerGroup { name: cx.qualify(&id) }).await;
        let found = found.map_err(never_named).and_then(|group| match group.summary {
            ConsumerGroupSummary { protocol: GroupProtocol::Classic { .. }, .. }
            | ConsumerGroupSummary { protocol: GroupProtocol::Native, members: 1.., .. } => Ok(group),
            _ if version < 6 => Ok(group),
            _ => Err(of_other_type(&group.summary, "ConsumerGroupDescribe")),
        });
        let mut described = match found {
            Ok(group) => describe_as_classic(cx, group),
            Err(error) if error.code == ErrorCode::ConsumerGroupNotFound && version < 6 => dead,
            Err(error) => if error.code == ErrorCode::Denied { DescribedGroup::default() } else { dead }
                .with_error_code(errors::group_code(&error))
                .with_error_message(errors::message(&error).filter(|_| version >= 6)),
        };
        if request.include_authorized_operations && described.error_code == 0 {
            described.authorized_operations = authorized::operations(cx, Resource::Group(&cx.qualify(&id)));
        }
        groups.push(described.with_group_id(id));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

pub(crate) async fn consumer_group_describe(
    cx: &Context,
    request: ConsumerGroupDescribeRequest,
    _: i16,
) -> ConsumerGroupDescribeResponse {
    let mut groups = Vec::new();
    for (id, _) in distinct(request.group_ids, Clone::clone) {
        let found = coordinator::call(cx, DescribeConsumerGroup { name: cx.qualify(&id) }).await;
        let mut described = found.and_then(|group| describe_as_consumer(cx, group)).unwrap_or_else(|error| {
            let refusal = modern::DescribedGroup::default().with_error_code(errors::group_code(&error));
            refusal.with_error_message(errors::message(&error))
        });
        if request.include_authorized_operations && described.error_code == 0 {
            described.authorized_operations = authorized::operations(cx, Resource::Group(&cx.qualify(&id)));
        }
        groups.push(described.with_group_id(id));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

pub(crate) async fn delete_groups(cx: &Context, request: DeleteGroupsRequest, _: i16) -> DeleteGroupsResponse {
    let mut results = Vec::new();
    for (id, _) in distinct(request.groups_names, Clone::clone) {
        let outcome = coordinator::call(cx, DeleteEmptyGroup { write: cx.write_id(), name: cx.qualify(&id) }).await;
        let code = outcome.map_or_else(|error| errors::group_code(&never_named(error)), |_| 0);
        results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(code));
    }
    DeleteGroupsResponse::default().with_results(results)
}

/// A name that no group can have is one that no group has.
fn never_named(mut error: ServerError) -> ServerError {
    if error.code == ErrorCode::InvalidName {
        error.code = ErrorCode::ConsumerGroupNotFound;
    }
    error
}

/// On this error, clients ask again with the other request.
fn of_other_type(group: &ConsumerGroupSummary, request: &str) -> ServerError {
    let fault = format!("consumer group `{}` speaks the other protocol; use {request}", group.name);
    ServerError::new(ErrorCode::ConsumerGroupNotFound, fault)
}

fn describe_as_classic(cx: &Context, group: ConsumerGroupDescription) -> DescribedGroup {
    let (mut owned, summary, view) = (shares(&group, |ownership| ownership.owner), &group.summary, cx.view());
    let (kind, assignor) = match &summary.protocol {
        GroupProtocol::Classic { kind, assignor } => (kind.as_str(), assignor.as_str()),
        _ => {
            (CONSUMER, if summary.members == 0 { "" } else { assignor_name(view.consumer_groups.assignor(summary.id)) })
        }
    };
    let described =
        DescribedGroup::default().with_group_state(text(classic_state(summary.state))).with_protocol_type(text(kind));
    if !group.rebalancing.is_empty() {
        let member = |RebalancingMember { id, instance, client, host }| {
            let member = DescribedGroupMember::default().with_member_id(text(id)).with_client_id(text(client));
            member.with_group_instance_id(instance.map(text)).with_client_host(client_host(&host))
        };
        return described.with_members(group.rebalancing.into_iter().map(member).collect());
    }
    let mut origins = group.origins.into_iter();
    let member = |member: MemberDescription| {
        let (id, client) = names_of(&member);
        let (metadata, assignment) = match member.kafka {
            Some(own) if matches!(summary.protocol, GroupProtocol::Classic { .. }) => {
                (own.metadata.into(), own.assignment.into())
            }
            _ => {
                let present = view.consumer_groups.member(Joined { group: summary.id, member: member.id }).ok();
                let topics = subscription(cx, summary, present);
                let topic = |(topic, numbers)| {
                    let listed = consumer_protocol_assignment::TopicPartition::default();
                    listed.with_topic(topic_at(summary, topic)).with_partitions(numbers)
                };
                let share = owned.remove(&member.id).into_iter().flatten().map(topic).collect();
                (
                    embedded(&ConsumerProtocolSubscription::default().with_topics(topics)),
                    embedded(&ConsumerProtocolAssignment::default().with_assigned_partitions(share)),
                )
            }
        };
        DescribedGroupMember::default()
            .with_member_id(id)
            .with_group_instance_id(member.instance.map(text))
            .with_client_id(client)
            .with_client_host(client_host(&origins.next().unwrap_or_default().host))
            .with_member_metadata(metadata)
            .with_member_assignment(assignment)
    };
    described.with_protocol_data(text(assignor)).with_members(group.members.into_iter().map(member).collect())
}

fn describe_as_consumer(cx: &Context, group: ConsumerGroupDescription) -> Result<modern::DescribedGroup, ServerError> {
    let (summary, view) = (&group.summary, cx.view());
    if let GroupProtocol::Classic { .. } = summary.protocol {
        return Err(of_other_type(summary, "DescribeGroups"));
    }
    let (mut owned, mut targets) =
        (shares(&group, |ownership| ownership.owner), shares(&group, |ownership| ownership.target));
    let assignment = |shares: &mut Shares, member| {
        let topic = |(topic, numbers): (usize, _)| {
            let listed = modern::TopicPartitions::default().with_topic_id(topic_uuid(summary.topics[topic].0));
            listed.with_topic_name(topic_at(summary, topic)).with_partitions(numbers)
        };
        let topics = shares.remove(&member).into_iter().flatten().map(topic);
        modern::Assignment::default().with_topic_partitions(topics.collect())
    };
    let mut origins = group.origins.into_iter();
    let member = |member: MemberDescription| {
        let ((id, client), origin) = (names_of(&member), origins.next().unwrap_or_default());
        let present = view.consumer_groups.member(Joined { group: summary.id, member: member.id }).ok();
        modern::Member::default()
            .with_member_id(id)
            .with_instance_id(member.instance.map(text))
            .with_member_epoch(present.map_or(0, Member::epoch))
            .with_client_id(client)
            .with_client_host(client_host(&origin.host))
            .with_rack_id(origin.rack.map(text))
            .with_subscribed_topic_regex(Some(text(present.map_or("", Member::pattern))))
            .with_subscribed_topic_names(subscription(cx, summary, present).into_iter().map(TopicName).collect())
            .with_assignment(assignment(&mut owned, member.id))
            .with_target_assignment(assignment(&mut targets, member.id))
            .with_member_type(CONSUMER_MEMBER)
    };
    let epoch = i32::try_from(summary.generation).unwrap_or(i32::MAX);
    Ok(modern::DescribedGroup::default()
        .with_group_state(text(consumer_state(summary.state)))
        .with_group_epoch(epoch)
        .with_assignment_epoch(epoch)
        .with_assignor_name(text(assignor_name(view.consumer_groups.assignor(summary.id))))
        .with_members(group.members.into_iter().map(member).collect()))
}

fn shares(group: &ConsumerGroupDescription, holder: impl Fn(&Ownership) -> Option<MemberId>) -> Shares {
    let mut shares = Shares::new();
    for (topic, ownerships) in group.partitions.iter().enumerate() {
        for (number, member) in
            (0..).zip(ownerships).filter_map(|(number, ownership)| Some((number, holder(ownership)?)))
        {
            shares.entry(member).or_default().entry(topic).or_default().push(number);
        }
    }
    shares
}

/// A member's id and its client's.
fn names_of(member: &MemberDescription) -> (StrBytes, StrBytes) {
    match &member.kafka {
        Some(own) => (text(&own.id), text(&own.client)),
        None => (text(member.id.to_string()), text("corelog")),
    }
}

/// An address as Java prints it.
fn client_host(address: &str) -> StrBytes {
    if address.is_empty() { StrBytes::default() } else { text(format!("/{address}")) }
}

/// Those of a member's topics that the caller may see.
fn subscription(cx: &Context, group: &ConsumerGroupSummary, member: Option<&Member>) -> Vec<StrBytes> {
    let is_seen = |name: &&String| cx.may(Need::Any, Resource::Topic(&cx.qualify(name)));
    let is_read = |topic: &usize| member.is_none_or(|member| member.reads(group.topics[*topic].0));
    match member.and_then(Member::subscription) {
        Some(names) => names.iter().filter(is_seen).map(text).collect(),
        None => (0..group.topics.len()).filter(is_read).map(|topic| topic_at(group, topic).0).collect(),
    }
}

/// A native group may read the topics of other streams, which then keep their stream's name.
fn topic_at(group: &ConsumerGroupSummary, position: usize) -> TopicName {
    let topic = &group.topics[position].1;
    let is_near = topic.stream == group.name.stream;
    TopicName(text(if is_near { topic.name.clone() } else { format!("{}/{}", topic.stream, topic.name) }))
}

/// What classic members exchange through the broker: a version, and a message of that version.
fn embedded(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).expect("names and numbers of partitions fit version 0");
    bytes.freeze()
}

fn classic_state(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::Joining => "PreparingRebalance",
        GroupState::Stable => "Stable",
        _ => "CompletingRebalance",
    }
}

fn consumer_state(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::Stable => "Stable",
        _ => "Reconciling",
    }
}

//! ConsumerGroupHeartbeat: the group protocol in which the broker assigns the partitions (KIP-848).
//!
//! The members are those of our own groups, and the metadata leader keeps all their state. So this only translates.

use corelog_metadata::{GroupSettings, Need, Resource};
use corelog_protocol::limits::NAME_LENGTH;
use corelog_protocol::messages::{
    ConsumerAssigned, ConsumerHeartbeat, FORMAT_2, HeartbeatDetails, LeaveClassicGroup, MemberOrigin, ServerAssignor,
};
use corelog_protocol::{ErrorCode, QualifiedName, Right, ServerError, TopicId, check_name};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicName, consumer_group_heartbeat_request as asked,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Withholding, coordinator, host, send};
use crate::names::{text, topic_uuid};
use crate::request::Library;
use crate::{Context, errors};

/// For a member that awaits partitions from others.
const EAGER_INTERVAL_MS: u32 = 100;

type Refusal = (Kafka, &'static str);

pub(crate) async fn heartbeat(
    cx: &Context,
    request: ConsumerGroupHeartbeatRequest,
    version: i16,
) -> ConsumerGroupHeartbeatResponse {
    let refusal =
        |code, message| ConsumerGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message);
    let mut beat = match check(&request, version).and_then(|()| translate(cx, request)) {
        Ok(beat) => beat,
        Err((error, fault)) => return refusal(error.code(), Some(text(fault))),
    };
    let mut withholding = None;
    if cx.library.get() == Some(Library::Java) && beat.epoch >= ConsumerHeartbeat::JOIN {
        withholding = Withholding::report(cx.withholding.take(), &mut beat);
        // The member's former connection may have withheld a partition. After an error, a client says everything again.
        if withholding.is_none() {
            let fault = "this connection does not know the member's partitions; report them";
            return refusal(Kafka::CoordinatorLoadInProgress.code(), Some(text(fault)));
        }
    }
    let chooses = beat.details.pattern.is_some() || beat.details.assignor.is_some();
    match send(cx, beat.clone()).await {
        Ok(answer) if chooses && !answer.confirmed => {
            refusal(Kafka::CoordinatorLoadInProgress.code(), Some(text("the cluster is changing its format; retry")))
        }
        Ok(ConsumerAssigned { epoch, mut partitions, awaiting, .. }) => {
            if let Some(withholding) = &mut withholding {
                partitions = withholding.filter(partitions, |(topic, number)| is_offline(cx, topic, number));
            }
            cx.withholding.set(withholding);
            let interval = match cx.view().consumer_groups.settings(&beat.name).heartbeat_interval_ms {
                _ if epoch < ConsumerHeartbeat::JOIN => 0,
                Some(interval) => interval,
                None if awaiting => EAGER_INTERVAL_MS,
                None => GroupSettings::HEARTBEAT_INTERVAL_MS,
            };
            ConsumerGroupHeartbeatResponse::default()
                .with_error_message(None)
                .with_member_id(Some(text(beat.member)))
                .with_member_epoch(epoch)
                .with_heartbeat_interval_ms(interval as i32)
                .with_assignment(partitions.map(assignment))
        }
        Err(error) => refusal(code(cx, &error, &beat.name, &beat.topics.unwrap_or_default()), errors::message(&error)),
    }
}

/// Ends a member's session on behalf of an admin client.
pub(super) async fn remove(cx: &Context, leave: LeaveClassicGroup) -> Result<(), ServerError> {
    let LeaveClassicGroup { name, member, instance } = leave;
    coordinator::call(cx, bare_heartbeat(name, member, instance, ConsumerHeartbeat::LEAVE)).await.map(drop)
}

/// Kafka's name for an assignor.
pub(crate) fn assignor_name(assignor: ServerAssignor) -> &'static str {
    match assignor {
        ServerAssignor::Uniform => "uniform",
        ServerAssignor::Range => "range",
    }
}

fn is_offline(cx: &Context, topic: TopicId, number: u32) -> bool {
    let view = cx.view();
    let partition = view.topic(topic).and_then(|topic| topic.partitions.get(number as usize));
    view.format() >= FORMAT_2 && partition.is_some_and(|partition| cx.broker.is_offline(partition))
}

fn check(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), Refusal> {
    let is_blank = |text: &StrBytes| text.trim().is_empty();
    let joins = request.member_epoch == ConsumerHeartbeat::JOIN;
    let fault = match request.member_epoch {
        // From version 1 the client makes its id itself.
        _ if is_blank(&request.member_id) && (version > 0 || !joins) => "a member needs an id",
        _ if [&request.instance_id, &request.rack_id]
            .into_iter()
            .flatten()
            .chain([&request.group_id.0])
            .any(is_blank) =>
        {
            "the ids of a group, an instance and a rack may not be empty"
        }
        _ if joins && request.rebalance_timeout_ms < 0 => "a join needs a rebalance timeout",
        _ if joins && request.topic_partitions.as_ref().is_none_or(|held| !held.is_empty()) => {
            "a join needs an empty list of partitions"
        }
        _ if joins && request.subscribed_topic_names.is_none() && request.subscribed_topic_regex.is_none() => {
            "a join needs a list of topics or a regular expression"
        }
        ConsumerHeartbeat::PAUSE if request.instance_id.is_none() => "epoch -2 needs an instance id",
        ..ConsumerHeartbeat::PAUSE => "a member's epoch is -2 at least",
        _ => return Ok(()),
    };
    Err((Kafka::InvalidRequest, fault))
}

fn translate(cx: &Context, request: ConsumerGroupHeartbeatRequest) -> Result<ConsumerHeartbeat, Refusal> {
    let known = |name: StrBytes| {
        let found =
            [ServerAssignor::Uniform, ServerAssignor::Range].into_iter().find(|it| assignor_name(*it) == &*name);
        found.ok_or((Kafka::UnsupportedAssignor, "the broker's assignors are uniform and range; ask for one of them"))
    };
    let mut assignor = request.server_assignor.map(known).transpose()?;
    let mut pattern = request.subscribed_topic_regex.map(|pattern| pattern.to_string());
    let has_format_2 = cx.view().format() >= FORMAT_2;
    if !has_format_2 {
        if pattern.take().is_some_and(|pattern| !pattern.is_empty()) {
            return Err((Kafka::InvalidRegularExpression, "regular expressions need format 2; finish the upgrade"));
        }
        if assignor.take() == Some(ServerAssignor::Range) {
            return Err((Kafka::UnsupportedAssignor, "the range assignor needs format 2; finish the upgrade"));
        }
    }
    let member = match request.member_id.as_str() {
        "" => Uuid::from_u64_pair(cx.broker.random(), cx.broker.random()).to_string(),
        id => id.to_owned(),
    };
    let numbers = |topic: asked::TopicPartitions| {
        let numbers = topic.partitions.into_iter().filter_map(|number| number.try_into().ok());
        (TopicId(topic.topic_id.as_u128()), numbers.collect())
    };
    // In format 1 the metadata leader may be of a release that refuses illegal names.
    let is_taken = |name: &&TopicName| has_format_2 || check_name(name).is_ok();
    let names = |names: Vec<TopicName>| names.iter().filter(is_taken).map(|name| name.to_string()).collect();
    let rack = request.rack_id.map(|rack| rack[..rack.floor_char_boundary(NAME_LENGTH)].to_owned());
    let (epoch, instance) = (request.member_epoch, request.instance_id.map(|instance| instance.to_string()));
    let origin =
        if epoch == ConsumerHeartbeat::JOIN { MemberOrigin { host: host(cx), rack } } else { Default::default() };
    Ok(ConsumerHeartbeat {
        client: cx.client_id(),
        revocation_timeout_ms: request.rebalance_timeout_ms.try_into().unwrap_or(0),
        topics: request.subscribed_topic_names.map(names),
        owned: request.topic_partitions.map(|topics| topics.into_iter().map(numbers).collect()),
        details: Box::new(HeartbeatDetails { origin, pattern, assignor, matched: None }),
        ..bare_heartbeat(cx.qualify(&request.group_id), member, instance, epoch)
    })
}

fn bare_heartbeat(name: QualifiedName, member: String, instance: Option<String>, epoch: i32) -> ConsumerHeartbeat {
    let session_timeout_ms = GroupSettings::SESSION_TIMEOUT_MS;
    ConsumerHeartbeat { name, member, instance, epoch, session_timeout_ms, ..Default::default() }
}

fn code(cx: &Context, error: &ServerError, group: &QualifiedName, topics: &[String]) -> i16 {
    let may_join = || cx.may(Need::Right(Right::Consume), Resource::Group(group));
    let is_denied = |topic: &String| !cx.may(Need::Any, Resource::Topic(&cx.qualify(topic)));
    match error.code {
        ErrorCode::Fenced => Kafka::FencedMemberEpoch.code(),
        ErrorCode::InvalidName => Kafka::InvalidRequest.code(),
        ErrorCode::Conflict | ErrorCode::ProtocolMismatch => Kafka::InconsistentGroupProtocol.code(),
        ErrorCode::Denied if may_join() && topics.iter().any(is_denied) => Kafka::TopicAuthorizationFailed.code(),
        _ => errors::group_code(error),
    }
}

fn assignment(topics: Vec<(TopicId, Vec<u32>)>) -> Assignment {
    let topic = |(id, numbers): (TopicId, Vec<u32>)| {
        let numbers = numbers.into_iter().map(|number| number as i32);
        TopicPartitions::default().with_topic_id(topic_uuid(id)).with_partitions(numbers.collect())
    };
    Assignment::default().with_topic_partitions(topics.into_iter().map(topic).collect())
}

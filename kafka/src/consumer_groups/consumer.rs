//! ConsumerGroupHeartbeat: the group protocol in which the broker assigns the partitions (KIP-848).
//!
//! The members are those of our own groups, and the metadata leader keeps all their state. So this only translates.

use corelog_metadata::{Need, Resource};
use corelog_protocol::messages::{ConsumerAssigned, ConsumerHeartbeat};
use corelog_protocol::{ErrorCode, Right, ServerError, TopicId, check_name};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, consumer_group_heartbeat_request as asked,
};
use uuid::Uuid;

use crate::names::{text, topic_uuid};
use crate::{Context, errors};

/// The broker chooses the session timeout. This is Kafka's default, which leaves a static member time to restart.
pub(crate) const SESSION_TIMEOUT_MS: u32 = 45_000;
/// A member hears of a change only when it asks.
pub(crate) const HEARTBEAT_INTERVAL_MS: i32 = 1_000;
/// For a member that awaits partitions from others.
const EAGER_INTERVAL_MS: i32 = 100;
/// Kafka's name for the assignor that is most like ours: even, and with few moves.
pub(crate) const ASSIGNOR: &str = "uniform";

pub(crate) async fn heartbeat(
    cx: &Context,
    request: ConsumerGroupHeartbeatRequest,
    version: i16,
) -> ConsumerGroupHeartbeatResponse {
    let response = ConsumerGroupHeartbeatResponse::default();
    if let Err((error, fault)) = check(&request) {
        return response.with_error_code(error.code()).with_error_message(Some(text(fault)));
    }
    let joins = request.member_epoch == ConsumerHeartbeat::JOIN;
    // From version 1 the client makes its id itself.
    let member = match request.member_id.as_str() {
        "" if joins && version == 0 => Uuid::from_u64_pair(cx.broker.random(), cx.broker.random()).to_string(),
        id => id.to_owned(),
    };
    let numbers = |topic: asked::TopicPartitions| {
        let numbers = topic.partitions.into_iter().filter_map(|number| number.try_into().ok());
        (TopicId(topic.topic_id.as_u128()), numbers.collect())
    };
    let beat = ConsumerHeartbeat {
        name: cx.qualify(&request.group_id),
        member: member.clone(),
        client: cx.client_id(),
        epoch: request.member_epoch,
        instance: request.instance_id.map(|instance| instance.to_string()),
        session_timeout_ms: SESSION_TIMEOUT_MS,
        revocation_timeout_ms: request.rebalance_timeout_ms.try_into().unwrap_or(0),
        topics: request.subscribed_topic_names.map(|names| names.iter().map(|name| name.to_string()).collect()),
        owned: request.topic_partitions.map(|topics| topics.into_iter().map(numbers).collect()),
    };
    let topics = beat.topics.clone();
    match cx.call_with_retry(beat).await {
        Ok(ConsumerAssigned { epoch, partitions, awaiting }) => response
            .with_error_message(None)
            .with_member_id(Some(text(member)))
            .with_member_epoch(epoch)
            .with_heartbeat_interval_ms(if awaiting { EAGER_INTERVAL_MS } else { HEARTBEAT_INTERVAL_MS })
            .with_assignment(partitions.map(assignment)),
        Err(error) => {
            let code = code(cx, &error, &topics.unwrap_or_default());
            response.with_error_code(code).with_error_message(errors::message(&error))
        }
    }
}

/// Refuses what is not offered, with the codes that clients show and do not retry.
fn check(request: &ConsumerGroupHeartbeatRequest) -> Result<(), (Kafka, String)> {
    if request.subscribed_topic_regex.as_ref().is_some_and(|pattern| !pattern.is_empty()) {
        let fault = "the broker matches no regular expressions; name the topics, or set group.protocol=classic";
        return Err((Kafka::InvalidRegularExpression, fault.to_owned()));
    }
    if request.server_assignor.as_deref().is_some_and(|assignor| assignor != ASSIGNOR) {
        let fault = format!("the broker's only assignor is {ASSIGNOR}; ask for that, or set group.protocol=classic");
        return Err((Kafka::UnsupportedAssignor, fault));
    }
    let invalid = |fault: &str| Err((Kafka::InvalidRequest, fault.to_owned()));
    match request.member_epoch {
        ConsumerHeartbeat::JOIN if request.rebalance_timeout_ms < 0 => invalid("a join needs a rebalance timeout"),
        ConsumerHeartbeat::PAUSE if request.instance_id.is_none() => invalid("epoch -2 needs an instance id"),
        ..ConsumerHeartbeat::PAUSE => invalid("a member's epoch is -2 at least"),
        _ => check_name(&request.group_id).map_err(|error| (Kafka::InvalidGroupId, error.message)),
    }
}

fn code(cx: &Context, error: &ServerError, topics: &[String]) -> i16 {
    let is_denied = |topic: &String| !cx.may(Need::Right(Right::Consume), Resource::Topic(&cx.qualify(topic)));
    match error.code {
        ErrorCode::Fenced => Kafka::FencedMemberEpoch.code(),
        ErrorCode::InvalidName => Kafka::InvalidRequest.code(),
        ErrorCode::Conflict | ErrorCode::ProtocolMismatch => Kafka::InconsistentGroupProtocol.code(),
        ErrorCode::Denied if topics.iter().any(is_denied) => Kafka::TopicAuthorizationFailed.code(),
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

//! DeleteTopics and CreatePartitions.

use std::collections::BTreeSet;

use corelog_protocol::limits::PARTITIONS_PER_TOPIC;
use corelog_protocol::messages::{AddPartitions, DeleteTopic, PlacePartitions};
use corelog_protocol::{ErrorCode, NodeId, Operation, Right};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, DeleteTopicsRequest, DeleteTopicsResponse, TopicName,
};
use uuid::Uuid;

use super::{Attempt, Refusal, catch_up, check_may, distinct};
use crate::Context;
use crate::names::{topic_name, topic_uuid};

pub(crate) async fn delete_topics(cx: &Context, request: DeleteTopicsRequest, _: i16) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let named = by_name.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id))).collect();
    let (attempt, mut results) = (Attempt::begin(cx, Some(request.timeout_ms)).await, Vec::new());
    for ((mut name, mut id), once) in distinct(pair_up(cx, named), Clone::clone) {
        let outcome = async { once.map(|()| delete(&attempt, &mut name, &mut id))?.await }.await;
        let (code, message) = Refusal::of(&outcome);
        let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        results.push(result.with_error_code(code).with_error_message(message));
    }
    DeleteTopicsResponse::default().with_responses(results)
}

/// Makes one item of a topic that is named both by its name and by its id. That is refused, as in Kafka.
fn pair_up(cx: &Context, mut named: Vec<(Option<TopicName>, Uuid)>) -> Vec<(Option<TopicName>, Uuid)> {
    let all: BTreeSet<_> = named.iter().cloned().collect();
    for item in &mut named {
        let found = item.0.as_ref().map_or_else(|| cx.topic_by_id(item.1), |name| cx.topic(name));
        if let Ok((name, id)) = found.map(|topic| (Some(topic_name(&topic)), topic_uuid(topic.id)))
            && all.contains(&(name.clone(), Uuid::nil()))
            && all.contains(&(None, id))
        {
            *item = (name, id);
        }
    }
    named
}

/// Is given a name or an id, and fills in the other.
async fn delete(attempt: &Attempt<'_>, name: &mut Option<TopicName>, id: &mut Uuid) -> Result<(), Refusal> {
    if name.is_some() != id.is_nil() {
        return Err(Refusal::new(Kafka::InvalidRequest, "a topic has both a name and an id, or neither; give one"));
    }
    let cx = attempt.view().map(|_| attempt.cx)?;
    // For each topic, so that an id is not taken for a newer topic that has had its name for a while.
    catch_up(cx).await;
    let found = name.as_ref().map_or_else(|| cx.topic_by_id(*id), |name| cx.topic(name));
    let topic = found.map_err(|error| match error.code {
        ErrorCode::TopicNotFound if name.is_none() => Refusal::new(Kafka::UnknownTopicId, error),
        ErrorCode::InvalidName => Refusal::new(Kafka::UnknownTopicOrPartition, error),
        ErrorCode::Denied => {
            let topic = name.as_ref().map_or_else(|| id.to_string(), |name| cx.qualify(name).to_string());
            cx.broker.audit_denial(Operation::DeleteTopic, format!("topic {topic}"));
            error.into()
        }
        _ => error.into(),
    })?;
    *name = Some(topic_name(&topic));
    attempt.call(DeleteTopic { write: cx.write_id(), name: topic.name.clone() }).await?;
    *id = topic_uuid(topic.id);
    Ok(())
}

pub(crate) async fn create_partitions(
    cx: &Context,
    request: CreatePartitionsRequest,
    _: i16,
) -> CreatePartitionsResponse {
    let (attempt, mut results) = (Attempt::begin(cx, Some(request.timeout_ms)).await, Vec::new());
    for (topic, once) in distinct(request.topics, |topic| topic.name.clone()) {
        let outcome = async { once.map(|()| grow(&attempt, &topic, request.validate_only))?.await }.await;
        let (code, message) = Refusal::of(&outcome);
        let result = CreatePartitionsTopicResult::default().with_name(topic.name);
        results.push(result.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(attempt: &Attempt<'_>, topic: &CreatePartitionsTopic, validate_only: bool) -> Result<(), Refusal> {
    let (cx, name) = (attempt.cx, attempt.cx.qualify(&topic.name));
    name.check().map_err(|error| Refusal::new(Kafka::UnknownTopicOrPartition, error))?;
    check_may(cx, Operation::AddPartitions, Right::Alter, &topic.name)?;
    let view = attempt.view()?;
    view.topic_named(&name)?;
    let growth = AddPartitions { write: cx.write_id(), name, total: partition_count(topic.count)? };
    let nodes = topic.assignments.as_ref().map(|listed| listed.iter().map(|it| node_ids(&it.broker_ids)).collect());
    let nodes: Option<Vec<_>> = nodes.transpose()?;
    let outcome = match (view.check_growth(&growth, nodes.as_deref()), nodes) {
        (Ok(()), Some(nodes)) if !validate_only => attempt.call(PlacePartitions { growth, nodes }).await.map(drop),
        (Ok(()), None) if !validate_only => attempt.call(growth).await.map(drop),
        (checked, _) => checked,
    };
    outcome.map_err(|error| match error.code {
        ErrorCode::Conflict => Refusal::new(Kafka::InvalidPartitions, error),
        ErrorCode::InvalidArgument => Refusal::new(Kafka::InvalidReplicationFactor, error),
        _ => error.into(),
    })
}

pub(super) fn partition_count(count: i32) -> Result<u32, Refusal> {
    u32::try_from(count).ok().filter(|count| (1..=PARTITIONS_PER_TOPIC).contains(count)).ok_or_else(|| {
        let fault = format!("a topic cannot have {count} partitions; ask for 1 to {PARTITIONS_PER_TOPIC}");
        Refusal::new(Kafka::InvalidPartitions, fault)
    })
}

pub(super) fn node_ids(brokers: &[BrokerId]) -> Result<Vec<NodeId>, Refusal> {
    let negative = |_| Refusal::new(Kafka::InvalidReplicaAssignment, "a broker's id is negative; name one that exists");
    brokers.iter().map(|broker| u32::try_from(broker.0).map(NodeId).map_err(negative)).collect()
}

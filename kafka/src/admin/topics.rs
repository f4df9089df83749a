//! CreateTopics, DeleteTopics and CreatePartitions.

use corelog_metadata::limits::REPLICAS_PER_PARTITION;
use corelog_protocol::ErrorCode;
use corelog_protocol::limits::PARTITIONS_PER_TOPIC;
use corelog_protocol::messages::{AddPartitions, CreateTopic, DeleteTopic};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest,
    DeleteTopicsResponse, TopicName,
};
use uuid::Uuid;

use super::settings::{self, Limits, Setting};
use super::{Refusal, catch_up, check_manages, distinct};
use crate::Context;
use crate::names::{text, topic_name, topic_uuid};

/// Stands for the default number of partitions or replicas.
const DEFAULT: i32 = -1;

pub(crate) async fn create_topics(cx: &Context, request: CreateTopicsRequest, _: i16) -> CreateTopicsResponse {
    catch_up(cx).await;
    let mut results = Vec::new();
    for (topic, once) in distinct(request.topics, |topic| topic.name.clone()) {
        let outcome = async { once.map(|()| create(cx, &topic, request.validate_only))?.await }.await;
        let (code, message) = Refusal::of(&outcome);
        results
            .push(outcome.unwrap_or_default().with_name(topic.name).with_error_code(code).with_error_message(message));
    }
    CreateTopicsResponse::default().with_topics(results)
}

async fn create(cx: &Context, topic: &CreatableTopic, validate_only: bool) -> Result<CreatableTopicResult, Refusal> {
    check_manages(cx, &topic.name)?;
    if !topic.assignments.is_empty() {
        return Err(placed_by_hand());
    }
    let partitions = partition_count(if topic.num_partitions == DEFAULT { 1 } else { topic.num_partitions })?;
    let chosen = match i32::from(topic.replication_factor) {
        DEFAULT => None,
        count => Some(replica_count(cx, count)?),
    };
    let replicas = chosen.unwrap_or_else(|| cx.view().nodes.default_replicas());
    let settings = topic.configs.iter().map(|config| (config.name.as_str(), config.value.as_deref()));
    let (name, retention) = (cx.qualify(&topic.name), Limits::read(settings, replicas)?.alone());

    let id = if validate_only {
        cx.view().check_new_topic(&name, partitions as usize, replicas).map(|()| Uuid::nil())?
    } else {
        let create = CreateTopic { write: cx.write_id(), name, partitions, replicas: chosen, retention };
        topic_uuid(cx.call_with_retry(create).await?.id)
    };
    let entry = |Setting { name, value, source, read_only, .. }| {
        let entry = CreatableTopicConfigs::default().with_name(text(name)).with_value(Some(text(value)));
        entry.with_read_only(read_only).with_config_source(source as i8)
    };
    Ok(CreatableTopicResult::default()
        .with_topic_id(id)
        .with_num_partitions(partitions as i32)
        .with_replication_factor(replicas.into())
        .with_configs(Some(settings::of_topic(retention, replicas).into_iter().map(entry).collect())))
}

pub(crate) async fn delete_topics(cx: &Context, request: DeleteTopicsRequest, _: i16) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let named = by_name.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id))).collect();
    let mut results = Vec::new();
    for ((mut name, mut id), once) in distinct(named, Clone::clone) {
        let outcome = async { once.map(|()| delete(cx, &mut name, &mut id))?.await }.await;
        let (code, message) = Refusal::of(&outcome);
        let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        results.push(result.with_error_code(code).with_error_message(message));
    }
    DeleteTopicsResponse::default().with_responses(results)
}

/// Is given a name or an id, and fills in the other.
async fn delete(cx: &Context, name: &mut Option<TopicName>, id: &mut Uuid) -> Result<(), Refusal> {
    if name.is_some() != id.is_nil() {
        return Err(Refusal::new(Kafka::InvalidRequest, "a topic has both a name and an id, or neither; give one"));
    }
    // For each topic, so that an id is not taken for a newer topic that has had its name for a while.
    catch_up(cx).await;
    let found = name.as_ref().map_or_else(|| cx.topic_by_id(*id), |name| cx.topic(name));
    let topic = found.map_err(|error| match error.code {
        ErrorCode::TopicNotFound if name.is_none() => Refusal::new(Kafka::UnknownTopicId, error),
        _ => error.into(),
    })?;
    (*name, *id) = (Some(topic_name(&topic)), topic_uuid(topic.id));
    cx.call_with_retry(DeleteTopic { write: cx.write_id(), name: topic.name.clone() }).await?;
    Ok(())
}

pub(crate) async fn create_partitions(
    cx: &Context,
    request: CreatePartitionsRequest,
    _: i16,
) -> CreatePartitionsResponse {
    catch_up(cx).await;
    let mut results = Vec::new();
    for (topic, once) in distinct(request.topics, |topic| topic.name.clone()) {
        let outcome = async { once.map(|()| grow(cx, &topic, request.validate_only))?.await }.await;
        let (code, message) = Refusal::of(&outcome);
        let result = CreatePartitionsTopicResult::default().with_name(topic.name);
        results.push(result.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(cx: &Context, topic: &CreatePartitionsTopic, validate_only: bool) -> Result<(), Refusal> {
    check_manages(cx, &topic.name)?;
    if topic.assignments.as_ref().is_some_and(|assignments| !assignments.is_empty()) {
        return Err(placed_by_hand());
    }
    let total = partition_count(topic.count)?;
    let outcome = if validate_only {
        cx.topic(&topic.name).and_then(|topic| cx.view().check_growth(&topic, total as usize))
    } else {
        cx.call_with_retry(AddPartitions { write: cx.write_id(), name: cx.qualify(&topic.name), total }).await.map(drop)
    };
    outcome.map_err(|error| match error.code {
        ErrorCode::Conflict => Refusal::new(Kafka::InvalidPartitions, error),
        ErrorCode::InvalidArgument => Refusal::new(Kafka::InvalidReplicationFactor, error),
        _ => error.into(),
    })
}

fn partition_count(count: i32) -> Result<u32, Refusal> {
    u32::try_from(count).ok().filter(|count| (1..=PARTITIONS_PER_TOPIC).contains(count)).ok_or_else(|| {
        let fault = format!("a topic cannot have {count} partitions; ask for 1 to {PARTITIONS_PER_TOPIC}");
        Refusal::new(Kafka::InvalidPartitions, fault)
    })
}

fn replica_count(cx: &Context, count: i32) -> Result<u8, Refusal> {
    let Ok(replicas) = u8::try_from(count) else {
        let fault = format!("a partition cannot have {count} replicas; ask for 1 to {REPLICAS_PER_PARTITION}");
        return Err(Refusal::new(Kafka::InvalidReplicationFactor, fault));
    };
    cx.view()
        .nodes
        .check_replica_count(replicas)
        .map_err(|error| Refusal::new(Kafka::InvalidReplicationFactor, error))?;
    Ok(replicas)
}

fn placed_by_hand() -> Refusal {
    let fault = "the cluster places replicas itself; give numbers of partitions and replicas, and no assignment";
    Refusal::new(Kafka::InvalidReplicaAssignment, fault)
}

//! CreateTopics, and the topics that are created because a client has named them.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_metadata::limits::REPLICAS_PER_PARTITION;
use corelog_metadata::{Need, Resource, Settings, Topic};
use corelog_protocol::messages::{CreateTopic, DeclareTopic, FORMAT_2, Retention};
use corelog_protocol::{ErrorCode, NodeId, Operation, Right, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use uuid::Uuid;

use super::settings::{self, Setting};
use super::topics::{node_ids, partition_count};
use super::{Attempt, Refusal, check_may, distinct};
use crate::Context;
use crate::names::{text, topic_uuid};

/// Stands for the default number of partitions or replicas.
const DEFAULT: i32 = -1;
/// Kafka's own topics. An empty one of such a name would make a tool believe that there are no offsets or transactions.
const INTERNAL: [&str; 4] = ["__consumer_offsets", "__transaction_state", "__share_group_state", METADATA_LOG];
const METADATA_LOG: &str = "__cluster_metadata";
/// A reply lists the settings of only so many topics, since those take a hundred times the bytes of a name.
const TOPICS_WITH_SETTINGS: usize = 1_000;

/// What a topic gets that a Kafka client creates without saying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicDefaults {
    /// How many partitions.
    pub partitions: u32,
    /// Which records it keeps. These limits become its own.
    pub retention: Retention,
}

impl Default for TopicDefaults {
    fn default() -> Self {
        Self { partitions: 1, retention: Retention::default() }
    }
}

/// Creates a topic that a client has named. It may have been created meanwhile.
pub(crate) async fn create_missing(cx: &Context, name: &str) -> Result<Arc<Topic>, ServerError> {
    if INTERNAL.contains(&name) {
        return cx.topic(name);
    }
    match cx.call(with_defaults(cx, name)).await {
        Err(error) if error.code != ErrorCode::AlreadyExists => Err(error),
        _ => cx.topic(name).map_err(|_| being_created()),
    }
}

pub(crate) fn being_created() -> ServerError {
    ServerError::new(ErrorCode::Unavailable, "the topic is being created; ask again")
}

pub(crate) async fn create_topics(cx: &Context, request: CreateTopicsRequest, _: i16) -> CreateTopicsResponse {
    let (attempt, mut results) = (Attempt::begin(cx, Some(request.timeout_ms)).await, Vec::new());
    for (topic, once) in distinct(request.topics, |topic| topic.name.clone()) {
        let outcome = async { once.map(|()| create(&attempt, &topic, request.validate_only))?.await }.await;
        let (code, message) = Refusal::of(&outcome);
        let mut result = outcome.unwrap_or_default();
        if code == 0 && results.len() >= TOPICS_WITH_SETTINGS {
            (result.configs, result.topic_config_error_code) = (None, Kafka::PolicyViolation.code());
        }
        results.push(result.with_name(topic.name).with_error_code(code).with_error_message(message));
    }
    CreateTopicsResponse::default().with_topics(results)
}

async fn create(
    attempt: &Attempt<'_>,
    topic: &CreatableTopic,
    validate_only: bool,
) -> Result<CreatableTopicResult, Refusal> {
    let cx = attempt.cx;
    check_may(cx, Operation::CreateTopic, Right::Create, &topic.name)?;
    if topic.name.as_str() == METADATA_LOG {
        return Err(Refusal::new(Kafka::InvalidRequest, "that name is reserved; choose another"));
    }
    let view = attempt.view()?;
    // Applications make sure of a topic by creating it, so this comes before any other fault.
    if let Ok(Topic { name, .. }) = cx.topic_for(Right::Create, &topic.name).as_deref() {
        let fault = format!("topic `{name}` already exists; use it, or choose another name");
        return Err(Refusal::new(Kafka::TopicAlreadyExists, fault));
    }
    let declaration = read(cx, topic)?;
    let partitions = declaration.topic.partitions;
    let (replicas, settings) = view.check_new_topic(&declaration)?;

    let retention = settings.as_retention(replicas, view.format() < FORMAT_2).filter(|_| declaration.nodes.is_empty());
    let id = match retention {
        // As in Kafka, an id that no topic will have.
        _ if validate_only => Uuid::from_u64_pair(cx.broker.random(), cx.broker.random()),
        Some(retention) => topic_uuid(attempt.call(CreateTopic { retention, ..declaration.topic }).await?.id),
        None => topic_uuid(attempt.call(declaration).await?.id),
    };
    let result = CreatableTopicResult::default().with_topic_id(id);
    if !cx.may(Need::Right(Right::DescribeConfigs), Resource::Topic(&cx.qualify(&topic.name))) {
        return Ok(result.with_topic_config_error_code(Kafka::TopicAuthorizationFailed.code()));
    }
    Ok(result
        .with_num_partitions(partitions as i32)
        .with_replication_factor(replicas.into())
        .with_configs(Some(describe(&settings, replicas))))
}

fn with_defaults(cx: &Context, name: &str) -> CreateTopic {
    let TopicDefaults { partitions, retention } = cx.settings.topic_defaults;
    CreateTopic { write: cx.write_id(), name: cx.qualify(name), partitions, replicas: None, retention }
}

fn read(cx: &Context, asked: &CreatableTopic) -> Result<DeclareTopic, Refusal> {
    // As in Kafka, the last value of a name counts.
    let mut settings = BTreeMap::new();
    for config in &asked.configs {
        let no_value = || Refusal::new(Kafka::InvalidConfig, "a setting has no value; give one, or leave it out");
        settings.insert(config.name.to_string(), config.value.as_ref().ok_or_else(no_value)?.to_string());
    }
    let (mut topic, nodes) = (with_defaults(cx, &asked.name), read_assignment(&asked.assignments)?);
    let counts = (asked.num_partitions, i32::from(asked.replication_factor));
    if !nodes.is_empty() {
        if counts != (DEFAULT, DEFAULT) {
            let fault = "a topic has both an assignment and a number of partitions or replicas; give -1 for those";
            return Err(Refusal::new(Kafka::InvalidRequest, fault));
        }
        topic.partitions = partition_count(nodes.len() as i32)?;
    }
    if counts.1 != DEFAULT {
        topic.replicas = Some(replica_count(cx, counts.1)?);
    }
    if counts.0 != DEFAULT {
        topic.partitions = partition_count(counts.0)?;
    }
    Ok(DeclareTopic { topic, settings: settings.into_iter().collect(), nodes })
}

fn read_assignment(assignments: &[CreatableReplicaAssignment]) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let mut sorted: Vec<_> = assignments.iter().collect();
    sorted.sort_by_key(|assignment| assignment.partition_index);
    if !(0..).zip(&sorted).all(|(number, assignment)| assignment.partition_index == number) {
        let fault = "the assignment skips or repeats a partition; number them from 0, each once";
        return Err(Refusal::new(Kafka::InvalidReplicaAssignment, fault));
    }
    sorted.into_iter().map(|assignment| node_ids(&assignment.broker_ids)).collect()
}

fn replica_count(cx: &Context, count: i32) -> Result<u8, Refusal> {
    let Ok(replicas) = u8::try_from(count) else {
        let fault = format!("a partition cannot have {count} replicas; ask for 1 to {REPLICAS_PER_PARTITION}");
        return Err(Refusal::new(Kafka::InvalidReplicationFactor, fault));
    };
    let checked = cx.view().nodes.check_replica_count(replicas);
    checked.map(|()| replicas).map_err(|error| Refusal::new(Kafka::InvalidReplicationFactor, error))
}

fn describe(settings: &Settings, replicas: u8) -> Vec<CreatableTopicConfigs> {
    let entry = |setting: Setting| {
        let entry = CreatableTopicConfigs::default().with_config_source(setting.source() as i8);
        entry.with_name(setting.name.into()).with_value(Some(text(setting.value)))
    };
    settings::of_topic(settings, replicas).into_iter().map(entry).collect()
}

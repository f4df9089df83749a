//! OffsetDelete, a topic at a time.

use std::collections::{BTreeMap, BTreeSet};

use corelog_metadata::{Need, Resource, Topic};
use corelog_protocol::messages::{
    BeginOffsetDeletion, FinishOffsetDeletion, LocateOffsets, Part, StoreAt, StoreOffsets,
};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Operation, QualifiedName, Right, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::offset_commit::partition_code;
use super::offset_partitions::{ask_leaders, consumable_topic};
use super::{coordinator, offsets_code};
use crate::{Context, errors, names};

pub(crate) async fn delete(cx: &Context, request: OffsetDeleteRequest, _: i16) -> OffsetDeleteResponse {
    let response = OffsetDeleteResponse::default();
    match delete_in_group(cx, request).await {
        Ok(topics) => response.with_topics(topics),
        Err(code) => response.with_error_code(code),
    }
}

async fn delete_in_group(cx: &Context, request: OffsetDeleteRequest) -> Result<Vec<OffsetDeleteResponseTopic>, i16> {
    let name = cx.qualify(&request.group_id);
    // A missing group is an error even if no topic exists. This also brings the view up to date.
    let located = coordinator::call(cx, LocateOffsets { name: name.clone(), session: None, logged: false }).await;
    if !cx.may(Need::Right(Right::Delete), Resource::Group(&name)) {
        cx.broker.audit_denial(Operation::BeginOffsetDeletion, format!("group {name}"));
        return Err(Kafka::GroupAuthorizationFailed.code());
    }
    located.map_err(|error| offsets_code(&error))?;

    let mut answers = Vec::new();
    for asked in request.topics {
        let topic = consumable_topic(cx, &asked.name, None);
        let group_of = |number| {
            names::partition(topic.as_ref().map_err(|code| *code)?, number).map_err(|error| errors::code(&error))
        };
        let numbers = || asked.partitions.iter().map(|partition| partition.partition_index);
        let groups: BTreeSet<_> = numbers().flat_map(group_of).collect();
        let codes = match &topic {
            Ok(topic) if !groups.is_empty() => {
                delete_in_topic(cx, &name, topic, groups).await.map_err(|error| offsets_code(&error))?
            }
            _ => BTreeMap::new(),
        };
        let partitions = numbers().map(|number| {
            let code = group_of(number).map_or_else(|code| code, |group| codes[&group]);
            OffsetDeleteResponsePartition::default().with_partition_index(number).with_error_code(code)
        });
        let answer = OffsetDeleteResponseTopic::default().with_partitions(partitions.collect());
        answers.push(answer.with_name(asked.name));
    }
    Ok(answers)
}

/// Kafka's code for each partition. An error is the group's.
async fn delete_in_topic(
    cx: &Context,
    name: &QualifiedName,
    topic: &Topic,
    groups: BTreeSet<ConsensusGroupId>,
) -> Result<BTreeMap<ConsensusGroupId, i16>, ServerError> {
    let (name, whole, topic) = (name.clone(), groups.len() == topic.partitions.len(), topic.name.clone());
    let grant =
        match coordinator::call(cx, BeginOffsetDeletion { name: name.clone(), topic: topic.clone(), whole }).await {
            Err(error) if matches!(error.code, ErrorCode::TopicSubscribed | ErrorCode::TopicNotFound) => {
                return Ok(groups.into_iter().map(|group| (group, errors::code(&error))).collect());
            }
            grant => grant?,
        };
    let partitions = groups.into_iter().map(|group| Part { group, ask: StoreAt::deletion(grant.epoch) }).collect();
    let mut codes = BTreeMap::new();
    for (group, outcome) in ask_leaders(cx, StoreOffsets { consumer_group: grant.group, partitions }).await {
        let code = match outcome {
            // The group has changed meanwhile. Clients send the request again for an error of the group only.
            Err(error) if error.code == ErrorCode::Fenced => {
                return Err(ServerError::new(ErrorCode::Unavailable, error));
            }
            Err(error) if error.code != ErrorCode::StaleCommit => partition_code(&error),
            _ => 0,
        };
        codes.insert(group, code);
    }
    if whole && codes.values().all(|code| *code == 0) {
        coordinator::call(cx, FinishOffsetDeletion { name, topic, epoch: grant.epoch }).await?;
    }
    Ok(codes)
}

//! AlterPartitionReassignments and ListPartitionReassignments. The cluster's own moves are listed too.

use std::collections::BTreeMap;

use corelog_metadata::{Need, Partition, Topic};
use corelog_protocol::messages::{Reassign, Reassignment};
use corelog_protocol::{ErrorCode, NodeId, Operation, Right, ServerError, limits};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse,
};

use super::cluster::{check_cluster, managed_topic};
use super::{Attempt, Refusal, catch_up};
use crate::Context;
use crate::names::{self, broker_id, topic_name};
use crate::partition_states::listed_replicas;

pub(crate) async fn alter(
    cx: &Context,
    request: AlterPartitionReassignmentsRequest,
    _: i16,
) -> AlterPartitionReassignmentsResponse {
    let (allowed, may_resize) =
        (check_cluster(cx, Need::Right(Right::Manage)), request.allow_replication_factor_change);
    let (attempt, mut responses) = (Attempt::begin(cx, Some(request.timeout_ms)).await, Vec::new());
    for topic in request.topics {
        let outcomes = match &allowed {
            Ok(()) => reassign(&attempt, &topic, may_resize).await,
            Err(_) => {
                cx.broker.audit_denial(Operation::Reassign, format!("topic {}", cx.qualify(&topic.name)));
                vec![allowed.clone(); topic.partitions.len()]
            }
        };
        let partitions = topic.partitions.iter().zip(outcomes).map(|(partition, outcome)| {
            let (code, message) = Refusal::of(&outcome);
            let response = ReassignablePartitionResponse::default().with_partition_index(partition.partition_index);
            response.with_error_code(code).with_error_message(message)
        });
        let response = ReassignableTopicResponse::default().with_partitions(partitions.collect());
        responses.push(response.with_name(topic.name));
    }
    let (code, message) = Refusal::of(&allowed);
    let response = AlterPartitionReassignmentsResponse::default().with_allow_replication_factor_change(may_resize);
    response.with_error_code(code).with_error_message(message).with_responses(responses)
}

/// A `Reassign` is refused as a whole, so it gets only the partitions that have passed its checks here.
async fn reassign(attempt: &Attempt<'_>, asked: &ReassignableTopic, may_resize: bool) -> Vec<Result<(), Refusal>> {
    let cx = attempt.cx;
    let topic = match attempt.view().and_then(|_| managed_topic(cx, &asked.name)) {
        Ok(topic) => topic,
        Err(error) => return vec![Err(refuse(error)); asked.partitions.len()],
    };
    let mut outcomes = Vec::new();
    for share in asked.partitions.chunks(limits::PARTITIONS_PER_REQUEST) {
        let wishes: Vec<_> = share.iter().map(|partition| wish(cx, &topic, partition, may_resize)).collect();
        // Of two wishes for one partition, the later one holds.
        let partitions = Vec::from_iter(BTreeMap::from_iter(wishes.iter().flatten().cloned()));
        let done = if partitions.is_empty() {
            Ok(())
        } else {
            let call = Reassign { write: cx.write_id(), name: topic.name.clone(), partitions };
            attempt.call(call).await.map(drop).map_err(refuse)
        };
        outcomes.extend(wishes.into_iter().map(|wish| wish.and_then(|_| done.clone())));
    }
    outcomes
}

fn wish(
    cx: &Context,
    topic: &Topic,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<(u32, Reassignment), Refusal> {
    names::partition(topic, asked.partition_index)?;
    let number = asked.partition_index as u32;
    let wish = match &asked.replicas {
        Some(brokers) if brokers.iter().any(|broker| broker.0 < 0) => {
            return Err(Refusal::new(Kafka::InvalidReplicaAssignment, "a broker's id is negative; name the nodes"));
        }
        Some(brokers) => Reassignment::To(brokers.iter().map(|broker| NodeId(broker.0 as u32)).collect()),
        None => Reassignment::Cancel,
    };
    cx.view().check_reassignment(topic, number, &wish).map_err(refuse)?;
    let present = topic.replicas_of(&topic.partitions[number as usize]);
    if let Some(brokers) = asked.replicas.as_ref().filter(|brokers| !may_resize && brokers.len() != present) {
        let fault = format!("the partition has {present} replicas, not {}; name as many, or allow that", brokers.len());
        return Err(Refusal::new(Kafka::InvalidReplicationFactor, fault));
    }
    Ok((number, wish))
}

fn refuse(error: ServerError) -> Refusal {
    match error.code {
        ErrorCode::NodeNotFound => Refusal::new(Kafka::InvalidReplicaAssignment, error),
        ErrorCode::InvalidName => Refusal::new(Kafka::UnknownTopicOrPartition, error),
        _ => error.into(),
    }
}

pub(crate) async fn list(
    cx: &Context,
    request: ListPartitionReassignmentsRequest,
    _: i16,
) -> ListPartitionReassignmentsResponse {
    let allowed = check_cluster(cx, Need::Any);
    let (code, message) = Refusal::of(&allowed);
    let response = ListPartitionReassignmentsResponse::default().with_error_code(code).with_error_message(message);
    if allowed.is_err() {
        return response;
    }
    catch_up(cx).await;
    let topics = match request.topics {
        Some(named) => {
            named.into_iter().filter_map(|it| ongoing(&*cx.topic(&it.name).ok()?, it.partition_indexes)).collect()
        }
        None => cx.topics().iter().filter_map(|topic| ongoing(topic, 0..topic.partitions.len() as i32)).collect(),
    };
    response.with_topics(topics)
}

fn ongoing(topic: &Topic, numbers: impl IntoIterator<Item = i32>) -> Option<OngoingTopicReassignment> {
    let of =
        |number| Some(progress(topic.partitions.get(usize::try_from(number).ok()?)?)?.with_partition_index(number));
    let partitions: Vec<_> = numbers.into_iter().filter_map(of).collect();
    let ongoing = (!partitions.is_empty()).then(OngoingTopicReassignment::default)?;
    Some(ongoing.with_name(topic_name(topic)).with_partitions(partitions))
}

fn progress(partition: &Partition) -> Option<OngoingPartitionReassignment> {
    let destination = partition.destination()?;
    let adding = destination.iter().copied().filter(|node| partition.settled_nodes().all(|settled| settled != *node));
    let removing = partition.nodes().filter(|node| !destination.contains(node));
    let replicas = listed_replicas(partition).into_iter().map(broker_id).collect();
    let progress = OngoingPartitionReassignment::default().with_replicas(replicas);
    let progress = progress.with_adding_replicas(adding.map(broker_id).collect());
    Some(progress.with_removing_replicas(removing.map(broker_id).collect()))
}

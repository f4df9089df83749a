//! DescribeTopicPartitions: what Metadata tells of topics, a page at a time.

use std::collections::BTreeSet;

use corelog_metadata::Resource;
use corelog_protocol::ErrorCode;
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as DescribedPartition,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName};

use super::catch_up;
use crate::names::{topic_name, topic_uuid};
use crate::partition_states::{PartitionState, partition_states};
use crate::{Context, authorized, errors};

/// The partitions of one page, whatever the request allows.
const PAGE: i32 = 2000;

pub(crate) async fn describe(
    cx: &Context,
    request: DescribeTopicPartitionsRequest,
    _: i16,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let refusal = |name: TopicName, code| DescribedTopic::default().with_name(Some(name)).with_error_code(code);
    let mut names: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.clone()).collect();
    let cursor = request.cursor.as_ref();
    if cursor.is_some_and(|it| it.partition_index < 0 || !(names.is_empty() || names.contains(&it.topic_name))) {
        let refusals = request.topics.into_iter().map(|topic| refusal(topic.name, Kafka::InvalidRequest.code()));
        return response.with_topics(refusals.collect());
    }
    catch_up(cx).await;
    if names.is_empty() {
        names.extend(cx.topics().iter().map(|topic| topic_name(topic)));
    }
    let (first, skipped) = cursor.map(|it| (it.topic_name.clone(), it.partition_index as usize)).unwrap_or_default();
    let (mut room, mut page, mut denied) = (request.response_partition_limit.clamp(1, PAGE) as usize, vec![], vec![]);
    for name in names.split_off(&first) {
        let found = cx.topic(&name);
        let from = if name == first { skipped } else { 0 };
        let next = |name, number: usize| Cursor::default().with_topic_name(name).with_partition_index(number as i32);
        match found {
            Err(error) if error.code == ErrorCode::Denied => denied.push(refusal(name, errors::code(&error))),
            _ if room == 0 => response.next_cursor = Some(next(name, 0)),
            Err(error) => page.push((refusal(name, errors::code(&error)), None)),
            Ok(topic) => {
                let count = topic.partitions.len();
                let numbers = from.min(count)..(from + room).min(count);
                room -= numbers.len();
                response.next_cursor = (numbers.end < count).then(|| next(name.clone(), numbers.end));
                let described = DescribedTopic::default().with_name(Some(name)).with_topic_id(topic_uuid(topic.id));
                page.push((described, Some((topic, numbers))));
            }
        }
        if response.next_cursor.is_some() {
            break;
        }
    }
    let found = page.iter().filter_map(|(_, found)| found.as_ref());
    let partitions: Vec<_> = found.flat_map(|(topic, numbers)| &topic.partitions[numbers.clone()]).collect();
    let mut states = partition_states(cx, &partitions).await.into_iter();
    for (mut described, found) in page {
        let name = cx.qualify(described.name.as_ref().map_or("", |name| name.as_str()));
        described.topic_authorized_operations = authorized::operations(cx, Resource::Topic(&name));
        described.partitions = found.map_or(0..0, |(_, numbers)| numbers).zip(&mut states).map(partition).collect();
        response.topics.push(described);
    }
    response.topics.extend(denied);
    response
}

/// A replica that is not in sync may still be elected if it has all committed records, so none is listed as eligible.
fn partition((number, state): (usize, PartitionState)) -> DescribedPartition {
    DescribedPartition::default()
        .with_partition_index(number as i32)
        .with_leader_id(state.leader.unwrap_or(BrokerId(-1)))
        .with_leader_epoch(state.epoch)
        .with_replica_nodes(state.replicas)
        .with_isr_nodes(state.in_sync)
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
        .with_offline_replicas(state.offline)
}

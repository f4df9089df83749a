//! ListOffsets and OffsetForLeaderEpoch: where a time, an end or a leader's epoch lies in a partition.

use std::cmp::Ordering;

use corelog_protocol::messages::{DescribePartitions, FindOffsets, FoundOffset, OffsetSpec, Part};
use corelog_protocol::{ConsensusGroupId, Term, Timestamp};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use crate::{Context, errors, names};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// What is sought in one partition.
struct Search {
    group: ConsensusGroupId,
    /// The leader's epoch as the client knows it, or a negative number.
    known_epoch: i32,
    spec: OffsetSpec,
}

pub(crate) async fn list_offsets(cx: &Context, request: ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
    let mut searches = Vec::new();
    for topic in &request.topics {
        let group = groups_of(cx, &topic.name);
        searches.extend(topic.partitions.iter().map(|asked| {
            let spec = match asked.timestamp {
                LATEST => OffsetSpec::End,
                EARLIEST => OffsetSpec::Start,
                time @ 0.. => OffsetSpec::Time(Timestamp(time)),
                _ => return Err(Kafka::UnsupportedVersion.code()),
            };
            Ok(Search { group: group(asked.partition_index)?, known_epoch: asked.current_leader_epoch, spec })
        }));
    }
    let mut found = find(cx, searches).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut found).map(|(asked, found)| {
            let response = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match found {
                Err(code) => response.with_error_code(code),
                Ok((FoundOffset { offset, record_time: Some(time), .. }, _)) => {
                    response.with_offset(offset.0 as i64).with_timestamp(time.0)
                }
                // Kafka has no offset for a time after the last record.
                Ok(_) if asked.timestamp >= 0 => response,
                Ok((found, term)) => {
                    let epoch = if asked.timestamp == LATEST && version >= 4 { term.0 as i32 } else { -1 };
                    response.with_offset(found.offset.0 as i64).with_leader_epoch(epoch)
                }
            }
        });
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

pub(crate) async fn offset_for_leader_epoch(
    cx: &Context,
    request: OffsetForLeaderEpochRequest,
    _: i16,
) -> OffsetForLeaderEpochResponse {
    let mut searches = Vec::new();
    for topic in &request.topics {
        let group = groups_of(cx, &topic.topic);
        searches.extend(topic.partitions.iter().map(|asked| {
            let spec = OffsetSpec::AfterTerm(Term(asked.leader_epoch.max(0) as u32));
            Ok(Search { group: group(asked.partition)?, known_epoch: asked.current_leader_epoch, spec })
        }));
    }
    let mut found = find(cx, searches).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut found).map(|(asked, found)| {
            let response = EpochEndOffset::default().with_partition(asked.partition);
            match found {
                Err(code) => response.with_error_code(code),
                Ok((found, term)) if (0..=term.0 as i32).contains(&asked.leader_epoch) => {
                    response.with_leader_epoch(asked.leader_epoch).with_end_offset(found.offset.0 as i64)
                }
                Ok(_) => response,
            }
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn groups_of(cx: &Context, topic: &str) -> impl Fn(i32) -> Result<ConsensusGroupId, i16> + use<> {
    let topic = cx.topic(topic);
    move |number| names::partition(topic.as_ref().map_err(errors::code)?, number).map_err(|error| errors::code(&error))
}

/// Each offset, with the term of the leader here. A deposed leader must not tell its end to a client that has read on
/// at its successor, so the terms are compared.
async fn find(cx: &Context, searches: Vec<Result<Search, i16>>) -> Vec<Result<(FoundOffset, Term), i16>> {
    let valid = || searches.iter().flatten();
    let parts = valid().map(|search| Part { group: search.group, ask: () }).collect();
    let reports = cx.call_in_shares(&DescribePartitions { partitions: Vec::new() }, parts);
    let parts = valid().map(|search| Part { group: search.group, ask: search.spec }).collect();
    let offsets = cx.call_in_shares(&FindOffsets { partitions: Vec::new() }, parts);
    let mut answers = reports.await.into_iter().zip(offsets.await);
    let outcome = |search: Result<Search, i16>| {
        let known_epoch = search?.known_epoch;
        let (report, found) = answers.next().expect("each part has an outcome");
        let term = report.map_err(|error| errors::code(&error))?.term;
        match u32::try_from(known_epoch).map_or(Ordering::Equal, |known| known.cmp(&term.0)) {
            Ordering::Less => Err(Kafka::FencedLeaderEpoch.code()),
            Ordering::Greater => Err(Kafka::UnknownLeaderEpoch.code()),
            Ordering::Equal => Ok((found.map_err(|error| errors::code(&error))?, term)),
        }
    };
    searches.into_iter().map(outcome).collect()
}

//! ListOffsets and OffsetForLeaderEpoch: where a time, an end or a leader's epoch lies in a partition.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use corelog_protocol::messages::{DescribePartitions, FetchOffsets, FindOffsets, FoundOffset, OffsetSpec, Part};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, ErrorCode, ServerError, Term, Timestamp};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::list_offsets_request::ListOffsetsTopic;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use crate::{Context, errors, names};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

/// What is sought in one partition.
struct Search {
    group: ConsensusGroupId,
    /// The leader's epoch as the client knows it, or a negative number.
    known_epoch: i32,
    spec: OffsetSpec,
}

pub(crate) async fn list_offsets(cx: &Context, mut request: ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
    // A partition that is named twice is refused, once.
    let (mut searches, mut is_repeated) = (Vec::new(), BTreeMap::new());
    for ListOffsetsTopic { name, partitions, .. } in &mut request.topics {
        partitions.retain(|asked| {
            !*is_repeated.entry((asked.partition_index, name.clone())).and_modify(|it| *it = true).or_default()
        });
    }
    for topic in &request.topics {
        let group = groups_of(cx, &topic.name);
        searches.extend(topic.partitions.iter().map(|asked| {
            let group = group(asked.partition_index)?;
            let spec = match (asked.timestamp, version) {
                _ if is_repeated[&(asked.partition_index, topic.name.clone())] => {
                    return Err(Kafka::InvalidRequest.code());
                }
                (LATEST, _) | (LATEST_TIERED, 9..) => OffsetSpec::End,
                (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => OffsetSpec::Start,
                (MAX_TIMESTAMP, 7..) => OffsetSpec::MaxTime,
                (time @ 0.., _) => OffsetSpec::Time(Timestamp(time)),
                _ => return Err(Kafka::UnsupportedVersion.code()),
            };
            Ok(Search { group, known_epoch: asked.current_leader_epoch, spec })
        }));
    }
    let mut found = find(cx, searches).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut found).map(|(asked, found)| {
            let response = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            let (found, term) = match (found, asked.timestamp) {
                (Err(code), _) => return response.with_error_code(code),
                (Ok((found, term)), LATEST) => (found, Some(term)),
                (Ok((found, _)), time) if found.record_time.is_some() || [EARLIEST, EARLIEST_LOCAL].contains(&time) => {
                    let term = found.term;
                    (found, term)
                }
                // No record is that late, or in tiered storage.
                (Ok(_), _) => return response,
            };
            response
                .with_offset(found.offset.0 as i64)
                .with_timestamp(found.record_time.map_or(-1, |time| time.0))
                .with_leader_epoch(term.filter(|_| version >= 4).map_or(-1, |term| term.0 as i32))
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
    move |number| {
        names::partition(topic.as_ref().map_err(|error| errors::use_code(error, false))?, number)
            .map_err(|error| errors::code(&error))
    }
}

/// Each offset, with the term of the leader here. A deposed leader must not tell its end to a client that has read on
/// at its successor, so the terms are compared.
async fn find(cx: &Context, searches: Vec<Result<Search, i16>>) -> Vec<Result<(FoundOffset, Term), i16>> {
    let valid = || searches.iter().flatten();
    let parts = valid().map(|search| Part { group: search.group, ask: () }).collect();
    let reports = cx.call_in_shares(&DescribePartitions { partitions: Vec::new() }, parts);
    let parts = valid().map(|search| Part { group: search.group, ask: search.spec }).collect();
    let offsets = cx.call_in_shares(&FindOffsets { partitions: Vec::new() }, parts);
    let (reports, mut offsets) = (reports.await, offsets.await);
    find_bounds(cx, valid().zip(&mut offsets)).await;
    let mut answers = reports.into_iter().zip(offsets);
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

/// Searching takes the right to consume. But whoever may describe a topic may know its start and its end.
async fn find_bounds<'a>(
    cx: &Context,
    searches: impl Iterator<Item = (&'a Search, &'a mut Result<FoundOffset, ServerError>)>,
) {
    let denied = Vec::from_iter(searches.filter(|(search, found)| {
        matches!(search.spec, OffsetSpec::Start | OffsetSpec::End)
            && found.as_ref().is_err_and(|error| error.code == ErrorCode::Denied)
    }));
    let parts = denied.iter().map(|(search, _)| Part { group: search.group, ask: () }).collect();
    let of_no_group = FetchOffsets { consumer_group: ConsumerGroupId(0), partitions: Vec::new() };
    for ((search, found), bounds) in denied.into_iter().zip(cx.call_in_shares(&of_no_group, parts).await) {
        let offset = bounds.map(|bounds| if search.spec == OffsetSpec::Start { bounds.start } else { bounds.end });
        *found = offset.map(|offset| FoundOffset { offset, ..FoundOffset::default() });
    }
}

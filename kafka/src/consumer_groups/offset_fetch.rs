//! OffsetFetch. A member's read is a claim, so no former owner's commit can land after it.

use std::collections::BTreeMap;

use corelog_metadata::Topic;
use corelog_protocol::messages::{Claim, FetchOffsets, KafkaSession, LocateOffsets, OffsetsLocated, Part};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Offset, ServerError, TopicId};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::{offsets_code, session};
use crate::Context;
use crate::names::{self, topic_name, topic_uuid};

/// From this version on, a request names many groups.
const BATCHED: i16 = 8;
/// The partitions that one request may ask for without naming them.
const UNNAMED_PARTITIONS: usize = 500_000;
/// A read is located again when a grant has ended under it, or its group or a topic is missing.
const ATTEMPTS: usize = 4;
const NO_OFFSET: i64 = -1;

/// Topics, each with the numbers of its partitions.
type Asked = Vec<(TopicName, Vec<i32>)>;
/// Topics, each with its partitions' numbers, offsets and error codes.
type Found = Vec<(TopicName, Vec<(i32, i64, i16)>)>;
/// The partitions that exist, each once and with its topic.
type Existing = BTreeMap<ConsensusGroupId, TopicId>;
type Offsets = BTreeMap<ConsensusGroupId, Result<Option<Offset>, ServerError>>;

pub(crate) async fn fetch(cx: &Context, request: OffsetFetchRequest, version: i16) -> OffsetFetchResponse {
    let mut reader = Reader { cx, allowance: UNNAMED_PARTITIONS, outage: None };
    if version < BATCHED {
        let asked = request.topics.map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
        let (code, found) = reader.answer(&request.group_id, None, asked).await;
        let partition = |(number, offset, code)| {
            let partition = OffsetFetchResponsePartition::default().with_partition_index(number);
            partition.with_committed_offset(offset).with_error_code(code)
        };
        let topics = found.into_iter().map(|(name, partitions)| {
            let topic = OffsetFetchResponseTopic::default().with_name(name);
            topic.with_partitions(partitions.into_iter().map(partition).collect())
        });
        let code = if version > 1 { code } else { 0 };
        return OffsetFetchResponse::default().with_topics(topics.collect()).with_error_code(code);
    }

    let mut groups = Vec::new();
    for group in request.groups {
        let asked = group.topics.map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
        let session = group.member_id.filter(|id| !id.is_empty()).map(|id| session(&id, None, group.member_epoch));
        let (code, found) = reader.answer(&group.group_id, session, asked).await;
        let partition = |(number, offset, code)| {
            let partition = OffsetFetchResponsePartitions::default().with_partition_index(number);
            partition.with_committed_offset(offset).with_error_code(code)
        };
        let topics = found.into_iter().map(|(name, partitions)| {
            let topic = OffsetFetchResponseTopics::default().with_name(name);
            topic.with_partitions(partitions.into_iter().map(partition).collect())
        });
        let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        groups.push(answer.with_topics(topics.collect()).with_error_code(code));
    }
    OffsetFetchResponse::default().with_groups(groups)
}

struct Reader<'a> {
    cx: &'a Context,
    /// How many more partitions may be asked for without being named.
    allowance: usize,
    /// Once a group has waited in vain for a leader, the request's other groups do not.
    outage: Option<ServerError>,
}

impl Reader<'_> {
    /// The group's error is also each partition's, since some clients look only there.
    async fn answer(&mut self, group: &str, session: Option<KafkaSession>, asked: Option<Asked>) -> (i16, Found) {
        let locate = LocateOffsets { name: self.cx.qualify(group), session, logged: false };
        let error = match self.read(&locate, asked.as_ref()).await {
            Ok(found) => return (0, found),
            Err(error) => error,
        };
        let code = offsets_code(&error);
        self.outage = error.code.is_retriable().then_some(error);
        let refuse = |numbers: Vec<i32>| numbers.into_iter().map(|number| (number, NO_OFFSET, code)).collect();
        (code, asked.into_iter().flatten().map(|(name, numbers)| (name, refuse(numbers))).collect())
    }

    async fn read(&mut self, locate: &LocateOffsets, asked: Option<&Asked>) -> Result<Found, ServerError> {
        self.outage.clone().map_or(Ok(()), Err)?;
        let mut logged = false;
        for _ in 0..ATTEMPTS {
            let located = match self.cx.call_with_retry(LocateOffsets { logged, ..locate.clone() }).await {
                Err(error) if error.code == ErrorCode::ConsumerGroupNotFound => None,
                located => Some(located?),
            };
            let all = if asked.is_none() { self.all_partitions(located.as_ref())? } else { Asked::new() };
            // Only now is the view as recent as the group. An older one might lack a topic that has offsets.
            let topics: Vec<_> =
                asked.unwrap_or(&all).iter().map(|(name, it)| (name, self.cx.topic(name), it)).collect();
            let is_missing = |error: &ServerError| error.code == ErrorCode::TopicNotFound;
            if located.is_some() && !logged && topics.iter().any(|(_, topic, _)| topic.as_ref().is_err_and(is_missing))
            {
                logged = true;
                continue;
            }
            let existing = topics.iter().filter_map(|(_, topic, numbers)| Some((&**topic.as_ref().ok()?, *numbers)));
            let offsets = match located {
                Some(located) => read_offsets(self.cx, &located, existing_partitions(existing)).await,
                None => Offsets::new(),
            };

            let errors = || offsets.values().filter_map(|outcome| outcome.as_ref().err());
            if let Some(error) = errors().find(|error| error.code.is_retriable()) {
                return Err(error.clone());
            }
            if errors().any(|error| matches!(error.code, ErrorCode::Fenced | ErrorCode::ConsumerGroupNotFound)) {
                continue;
            }
            let found = topics.iter().map(|(name, topic, numbers)| {
                let each = numbers.iter().map(|number| outcome(topic.as_deref(), *number, &offsets));
                ((*name).clone(), each.filter(|(_, offset, _)| asked.is_some() || *offset != NO_OFFSET).collect())
            });
            let is_wanted = |(_, partitions): &(_, Vec<_>)| asked.is_some() || !partitions.is_empty();
            return Ok(found.filter(is_wanted).collect());
        }
        Err(ServerError::new(ErrorCode::Unavailable, "the group keeps changing; retry"))
    }

    fn all_partitions(&mut self, located: Option<&OffsetsLocated>) -> Result<Asked, ServerError> {
        let ids = located.into_iter().flat_map(|located| &located.topics);
        let topics: Vec<_> = ids.filter_map(|id| self.cx.topic_by_id(topic_uuid(*id)).ok()).collect();
        let left = self.allowance.checked_sub(topics.iter().map(|topic| topic.partitions.len()).sum());
        let text = "the groups have too many partitions for one reply; ask for fewer at a time";
        self.allowance = left.ok_or_else(|| ServerError::new(ErrorCode::LimitExceeded, text))?;
        Ok(topics.iter().map(|topic| (topic_name(topic), (0..topic.partitions.len() as i32).collect())).collect())
    }
}

fn existing_partitions<'a>(topics: impl Iterator<Item = (&'a Topic, &'a Vec<i32>)>) -> Existing {
    let each = topics.flat_map(|(topic, numbers)| numbers.iter().map(move |number| (topic, *number)));
    each.filter_map(|(topic, number)| Some((names::partition(topic, number).ok()?, topic.id))).collect()
}

async fn read_offsets(cx: &Context, located: &OffsetsLocated, partitions: Existing) -> Offsets {
    let (consumer_group, grants) = (located.group, BTreeMap::from_iter(located.grants.iter().copied()));
    let (mut claims, mut reads) = (Vec::new(), Vec::new());
    for (group, topic) in partitions {
        match grants.get(&group).copied().or(located.shared.filter(|_| located.topics.contains(&topic))) {
            Some(epoch) => claims.push(Part { group, ask: epoch }),
            None => reads.push(Part { group, ask: () }),
        }
    }
    let groups: Vec<_> = claims.iter().map(|part| part.group).chain(reads.iter().map(|part| part.group)).collect();
    let claimed = cx.at_leaders(Claim { consumer_group, member: located.member, partitions: claims }).await;
    let read = cx.at_leaders(FetchOffsets { consumer_group, partitions: reads }).await;
    let offsets = claimed.into_iter().chain(read).map(|outcome| outcome.map(|progress| progress.committed));
    groups.into_iter().zip(offsets).collect()
}

/// As in Kafka, a partition that does not exist has no offset, and no error.
fn outcome(topic: Result<&Topic, &ServerError>, number: i32, offsets: &Offsets) -> (i32, i64, i16) {
    let read = |topic| names::partition(topic, number).ok().and_then(|group| offsets.get(&group));
    let committed = topic.and_then(|topic| read(topic).map_or(Ok(None), |outcome| outcome.as_ref().copied()));
    let code = match committed.map_err(|error| (error.code, error)) {
        Ok(Some(offset)) => return (number, offset.0 as i64, 0),
        Ok(None) | Err((ErrorCode::InvalidName | ErrorCode::TopicNotFound | ErrorCode::PartitionNotFound, _)) => 0,
        Err((ErrorCode::Denied, _)) => Kafka::TopicAuthorizationFailed.code(),
        Err((_, error)) => offsets_code(error),
    };
    (number, NO_OFFSET, code)
}

//! OffsetFetch. A member's read begins with a claim, so no former owner's commit can land after it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::Topic;
use corelog_protocol::limits::OFFSETS_PER_REQUEST;
use corelog_protocol::messages::{
    Claim, CommittedOffset, FORMAT_2, FetchOffsets, KafkaSession, LocateOffsets, OffsetsLocated, Part, ReadOffsets,
};
use corelog_protocol::{ConsensusGroupId, ErrorCode, ServerError, TopicId};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchResponse, TopicName};
use uuid::Uuid;

use super::offset_commit::partition_code;
use super::offset_partitions::{Answers, ask_leaders, find_topic};
use super::offset_requests::{BY_ID, FetchRequest};
use super::{coordinator, offsets_code, session};
use crate::Context;
use crate::names::{self, text, topic_name, topic_uuid};
use crate::request::Library;

/// From this version on, clients ask again for a partition whose offset is said to be unstable.
const UNSTABLE: i16 = 7;
/// From this version on, a request names many groups.
const BATCHED: i16 = 8;
/// From this version on, librdkafka asks again for just the partitions whose member epoch is said to be stale.
const MEMBER_EPOCHS: i16 = 9;
/// It does so without a pause, so the reply makes one.
const LIBRDKAFKA_PAUSE: Duration = Duration::from_millis(100);
/// The partitions that one request may ask for without naming them.
const UNNAMED_PARTITIONS: usize = 500_000;
/// The metadata in one reply.
const METADATA_BYTES: usize = 32 << 20;
/// The partitions that are read at a time, so that little is held beyond [`METADATA_BYTES`].
const SLICE: usize = 10 * OFFSETS_PER_REQUEST;
/// A read is located again when a grant has ended under it, or its group or a topic is missing.
const ATTEMPTS: usize = 4;

type Offsets = Answers<ReadOffsets>;
/// Each topic with its partitions.
type Found = Vec<OffsetFetchResponseTopics>;

/// A topic as the request names it, with the numbers of its partitions.
struct Asked {
    name: TopicName,
    id: Uuid,
    numbers: Vec<i32>,
}

pub(crate) async fn fetch(cx: &Context, FetchRequest(request): FetchRequest, version: i16) -> OffsetFetchResponse {
    let mut reader = Reader { cx, version, partitions: UNNAMED_PARTITIONS, metadata: METADATA_BYTES, outage: None };
    if version < BATCHED {
        let topics = request.topics.map(Vec::into_iter);
        let asked =
            topics.map(|all| all.map(|it| Asked { name: it.name, id: Uuid::nil(), numbers: it.partition_indexes }));
        let (code, found) = reader.answer(&request.group_id, None, asked.map(Vec::from_iter)).await;
        let partition = |it: OffsetFetchResponsePartitions| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_committed_offset(it.committed_offset)
                .with_committed_leader_epoch(if version >= 5 { it.committed_leader_epoch } else { -1 })
                .with_metadata(it.metadata)
                .with_error_code(it.error_code)
        };
        let topics = found.into_iter().map(|it| {
            let topic = OffsetFetchResponseTopic::default().with_name(it.name);
            topic.with_partitions(it.partitions.into_iter().map(partition).collect())
        });
        let code = if version > 1 { code } else { 0 };
        return OffsetFetchResponse::default().with_topics(topics.collect()).with_error_code(code);
    }

    let mut groups = Vec::new();
    for group in request.groups {
        let topics = group.topics.map(Vec::into_iter);
        let asked =
            topics.map(|all| all.map(|it| Asked { name: it.name, id: it.topic_id, numbers: it.partition_indexes }));
        let session = group.member_id.filter(|id| !id.is_empty()).map(|id| session(&id, None, group.member_epoch));
        let is_named = asked.is_some();
        let (code, mut found) = reader.answer(&group.group_id, session, asked.map(Vec::from_iter)).await;
        if is_named && version >= MEMBER_EPOCHS && cx.library.get() == Some(Library::Librdkafka) && groups.is_empty() {
            let_librdkafka_start_the_others(cx, &mut found).await;
        }
        let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        groups.push(answer.with_topics(found).with_error_code(code));
    }
    OffsetFetchResponse::default().with_groups(groups)
}

/// For one unstable offset a client repeats the whole request, and reads none of its partitions meanwhile. librdkafka
/// alone has a code that holds back only its own partition. Java takes that code as fatal.
async fn let_librdkafka_start_the_others(cx: &Context, found: &mut Found) {
    let (mut unstable, mut others) = (false, false);
    for partition in found.iter_mut().flat_map(|topic| &mut topic.partitions) {
        if partition.error_code == Kafka::UnstableOffsetCommit.code() {
            (partition.error_code, unstable) = (Kafka::StaleMemberEpoch.code(), true);
        } else {
            others = true;
        }
    }
    if unstable && !others {
        cx.sleep(LIBRDKAFKA_PAUSE).await;
    }
}

struct Reader<'a> {
    cx: &'a Context,
    version: i16,
    /// How many more partitions may be asked for without being named.
    partitions: usize,
    /// How many more bytes of metadata the reply may hold.
    metadata: usize,
    /// Once a group has waited in vain for the metadata leader, the request's other groups do not.
    outage: Option<ServerError>,
}

impl Reader<'_> {
    async fn answer(&mut self, group: &str, session: Option<KafkaSession>, asked: Option<Vec<Asked>>) -> (i16, Found) {
        let locate = LocateOffsets { name: self.cx.qualify(group), session, logged: false };
        let error = match self.read(&locate, asked.as_deref()).await {
            Ok(found) => return (0, found),
            Err(error) => error,
        };
        let code = offsets_code(&error);
        self.outage = error.code.is_retriable().then_some(error);
        // Version 1 has no place for the group's error, and some clients of the next ones look only at the partitions.
        let refuse =
            |it: &Asked| self.topic(it, it.numbers.iter().map(|number| partition(*number, Err(code))).collect());
        (code, asked.iter().flatten().filter(|_| self.version < BATCHED).map(refuse).collect())
    }

    async fn read(&mut self, locate: &LocateOffsets, named: Option<&[Asked]>) -> Result<Found, ServerError> {
        self.outage.clone().map_or(Ok(()), Err)?;
        let mut logged = false;
        for _ in 0..ATTEMPTS {
            let located = match coordinator::call(self.cx, LocateOffsets { logged, ..locate.clone() }).await {
                Err(error) if error.code == ErrorCode::ConsumerGroupNotFound => None,
                located => Some(located?),
            };
            let all = if named.is_none() { self.all_partitions(located.as_ref())? } else { Vec::new() };
            let asked = named.unwrap_or(&all);
            // Only now is the view as recent as the group. An older one might lack a topic that has offsets.
            let find = |it: &Asked| find_topic(self.cx, &it.name, (self.version >= BY_ID).then_some(it.id));
            let topics: Vec<_> = asked.iter().map(find).collect();
            let is_missing = |code: &i16| *code != Kafka::TopicAuthorizationFailed.code();
            if located.is_some() && !logged && topics.iter().any(|topic| topic.as_ref().is_err_and(is_missing)) {
                logged = true;
                continue;
            }
            let offsets = match located {
                Some(located) => self.read_offsets(&located, existing_partitions(asked, &topics)).await?,
                None => Offsets::new(),
            };
            let errors = || offsets.values().filter_map(|outcome| outcome.as_ref().err());
            if let Some(error) = errors().find(|error| error.code.is_retriable() && self.version < UNSTABLE) {
                return Err(error.clone());
            }
            if errors().any(|error| matches!(error.code, ErrorCode::Fenced | ErrorCode::ConsumerGroupNotFound)) {
                continue;
            }

            let mut found = Found::new();
            for (asked, topic) in asked.iter().zip(&topics) {
                let mut partitions = Vec::new();
                for &number in &asked.numbers {
                    let outcome = outcome(topic, number, &offsets);
                    self.metadata = spend(self.metadata, outcome.ok().flatten().map_or(0, |it| it.metadata.len()))?;
                    partitions.extend((named.is_some() || outcome != Ok(None)).then(|| partition(number, outcome)));
                }
                found.extend((named.is_some() || !partitions.is_empty()).then(|| self.topic(asked, partitions)));
            }
            return Ok(found);
        }
        Err(ServerError::new(ErrorCode::Unavailable, "the group keeps changing; retry"))
    }

    fn all_partitions(&mut self, located: Option<&OffsetsLocated>) -> Result<Vec<Asked>, ServerError> {
        let ids = located.into_iter().flat_map(|it| it.topics.iter().chain(it.unread.iter().map(|(id, _)| id)));
        let topics: Vec<_> = ids.filter_map(|id| self.cx.topic_by_id(topic_uuid(*id)).ok()).collect();
        self.partitions = spend(self.partitions, topics.iter().map(|topic| topic.partitions.len()).sum())?;
        let whole = |topic: &Arc<Topic>| {
            let numbers = (0..topic.partitions.len() as i32).collect();
            Asked { name: topic_name(topic), id: topic_uuid(topic.id), numbers }
        };
        Ok(topics.iter().map(whole).collect())
    }

    async fn read_offsets(
        &self,
        located: &OffsetsLocated,
        partitions: BTreeMap<ConsensusGroupId, TopicId>,
    ) -> Result<Offsets, ServerError> {
        let (cx, consumer_group) = (self.cx, located.group);
        let (grants, topics) =
            (BTreeMap::from_iter(located.grants.iter().copied()), BTreeSet::from_iter(&located.topics));
        let claim = |(&group, topic): (&ConsensusGroupId, &TopicId)| {
            Some(Part {
                group,
                ask: grants.get(&group).copied().or(located.shared.filter(|_| topics.contains(topic)))?,
            })
        };
        let claims =
            Claim { consumer_group, member: located.member, partitions: partitions.iter().filter_map(claim).collect() };
        let claims = ask_leaders(cx, claims).await.into_iter();
        // As in Kafka, a member that may only describe a topic is told its offsets. It fails when it fetches.
        let failure = |claim: Result<_, ServerError>| claim.err().filter(|error| error.code != ErrorCode::Denied);
        let mut offsets: Offsets = claims.filter_map(|(group, claim)| Some((group, Err(failure(claim)?)))).collect();

        let open = partitions.into_keys().filter(|group| !offsets.contains_key(group));
        let (open, mut room) = (Vec::from_iter(open.map(|group| Part { group, ask: () })), self.metadata);
        for partitions in open.chunks(SLICE).map(<[_]>::to_vec) {
            if cx.view().format() < FORMAT_2 {
                let read = ask_leaders(cx, FetchOffsets { consumer_group, partitions }).await.into_iter();
                offsets.extend(read.map(|(group, it)| (group, it.map(|it| it.committed.map(CommittedOffset::plain)))));
                continue;
            }
            let read = ask_leaders(cx, ReadOffsets { consumer_group, partitions }).await;
            room = spend(room, read.values().flatten().flatten().map(|it| it.metadata.len()).sum())?;
            offsets.extend(read);
        }
        Ok(offsets)
    }

    fn topic(&self, asked: &Asked, partitions: Vec<OffsetFetchResponsePartitions>) -> OffsetFetchResponseTopics {
        let topic = OffsetFetchResponseTopics::default().with_partitions(partitions);
        if self.version >= BY_ID { topic.with_topic_id(asked.id) } else { topic.with_name(asked.name.clone()) }
    }
}

fn spend(allowance: usize, amount: usize) -> Result<usize, ServerError> {
    let text = "the offsets are too many for one reply; ask for fewer groups or partitions at a time";
    allowance.checked_sub(amount).ok_or_else(|| ServerError::new(ErrorCode::LimitExceeded, text))
}

/// Each once, and with its topic.
fn existing_partitions(asked: &[Asked], topics: &[Result<Arc<Topic>, i16>]) -> BTreeMap<ConsensusGroupId, TopicId> {
    let existing = asked.iter().zip(topics).filter_map(|(asked, topic)| Some((asked, topic.as_ref().ok()?)));
    let each = existing.flat_map(|(asked, topic)| asked.numbers.iter().map(move |number| (topic, *number)));
    each.filter_map(|(topic, number)| Some((names::partition(topic, number).ok()?, topic.id))).collect()
}

/// As in Kafka, a partition that does not exist has no offset, and no error.
fn outcome<'a>(
    topic: &Result<Arc<Topic>, i16>,
    number: i32,
    offsets: &'a Offsets,
) -> Result<Option<&'a CommittedOffset>, i16> {
    let code = match topic.as_ref().map(|topic| offsets.get(&names::partition(topic, number).ok()?)) {
        Ok(None) => return Ok(None),
        Ok(Some(Ok(committed))) => return Ok(committed.as_ref()),
        Ok(Some(Err(error))) if error.code.is_retriable() => Kafka::UnstableOffsetCommit.code(),
        Ok(Some(Err(error))) => partition_code(error),
        Err(code) => *code,
    };
    if code == Kafka::UnknownTopicOrPartition.code() { Ok(None) } else { Err(code) }
}

fn partition(number: i32, outcome: Result<Option<&CommittedOffset>, i16>) -> OffsetFetchResponsePartitions {
    let committed = outcome.ok().flatten();
    OffsetFetchResponsePartitions::default()
        .with_partition_index(number)
        .with_committed_offset(committed.map_or(-1, |it| it.offset))
        .with_committed_leader_epoch(committed.and_then(|it| it.leader_epoch).unwrap_or(-1))
        .with_metadata(Some(text(committed.map_or("", |it| &it.metadata))))
        .with_error_code(outcome.err().unwrap_or(0))
}

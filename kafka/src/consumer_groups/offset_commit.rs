//! OffsetCommit. The metadata leader supplies the epochs, and the partitions' leaders store the offsets.

use std::collections::BTreeMap;

use corelog_metadata::{Need, Resource};
use corelog_protocol::limits::PARTITIONS_PER_REQUEST;
use corelog_protocol::messages::{
    Claim, Commit, CommitAt, CommitPermit, CommittedOffset, FORMAT_2, Part, PrepareCommit, StoreAt, StoreOffsets,
    StoreRule,
};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Right, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::OffsetCommitResponse;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};

use super::offset_partitions::{Answers, ask_leaders, consumable_topic};
use super::offset_requests::{BY_ID, CommitRequest};
use super::{coordinator, offsets_code, session};
use crate::{Context, errors, names};

/// A commit is prepared again when the group has just taken on its topics, or a grant has ended under it.
const ATTEMPTS: usize = 4;
/// The first version that members of the consumer protocol may use.
const CONSUMER_PROTOCOL: i16 = 9;

/// Kafka's code for each partition that is settled.
type Codes = BTreeMap<ConsensusGroupId, i16>;

pub(crate) async fn commit(cx: &Context, CommitRequest(request): CommitRequest, version: i16) -> OffsetCommitResponse {
    let mut offsets = BTreeMap::new();
    let mut groups = Vec::new();
    for asked in &request.topics {
        let topic = consumable_topic(cx, &asked.name, (version >= BY_ID).then_some(asked.topic_id));
        let group_of = |partition: &OffsetCommitRequestPartition| {
            let group = names::partition(topic.as_ref().map_err(|code| *code)?, partition.partition_index);
            let group = group.map_err(|error| errors::code(&error))?;
            offsets.insert(group, committed(partition));
            Ok(group)
        };
        groups.extend(asked.partitions.iter().map(group_of));
    }

    let generation = request.generation_id_or_member_epoch;
    let is_member = generation >= 0 || !request.member_id.is_empty();
    let session = is_member.then(|| session(&request.member_id, request.group_instance_id.as_ref(), generation));
    let prepare = PrepareCommit { name: cx.qualify(&request.group_id), session, partitions: Vec::new() };
    let (mut codes, mut unsettled) = (Codes::new(), Kafka::CoordinatorLoadInProgress.code());
    for chunk in Vec::from_iter(offsets).chunks(PARTITIONS_PER_REQUEST) {
        if let Err(error) = commit_chunk(cx, &prepare, version, chunk, &mut codes).await {
            unsettled = match error.code {
                ErrorCode::ConsumerGroupNotFound if version < CONSUMER_PROTOCOL => Kafka::IllegalGeneration.code(),
                _ => offsets_code(&error),
            };
            break;
        }
    }

    let code = |group: Result<_, i16>| group.map_or_else(|code| code, |group| *codes.get(&group).unwrap_or(&unsettled));
    // As in Kafka, a missing right on the group comes before any fault of a topic.
    let is_denied = codes.is_empty() && !cx.may(Need::Right(Right::Consume), Resource::Group(&prepare.name));
    let denial = is_denied.then(|| Kafka::GroupAuthorizationFailed.code());
    let mut codes = groups.into_iter().map(|group| denial.unwrap_or_else(|| code(group)));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        let answer = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        answer.with_name(topic.name).with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

fn committed(partition: &OffsetCommitRequestPartition) -> CommittedOffset {
    CommittedOffset {
        offset: partition.committed_offset,
        leader_epoch: Some(partition.committed_leader_epoch).filter(|epoch| *epoch != -1),
        metadata: partition.committed_metadata.as_deref().unwrap_or_default().to_owned(),
    }
}

/// An error is the group's. A partition that is left without a code may be tried again.
async fn commit_chunk(
    cx: &Context,
    prepare: &PrepareCommit,
    version: i16,
    offsets: &[(ConsensusGroupId, CommittedOffset)],
    codes: &mut Codes,
) -> Result<(), ServerError> {
    for _ in 0..ATTEMPTS {
        let open: Vec<_> = offsets.iter().filter(|(group, _)| !codes.contains_key(group)).collect();
        if open.is_empty() {
            break;
        }
        let partitions = open.iter().map(|(group, _)| *group).collect();
        let prepared = coordinator::call(cx, PrepareCommit { partitions, ..prepare.clone() }).await?;
        let Some(permit) = prepared.permit else { continue };
        if permit.member.is_some() && version < CONSUMER_PROTOCOL {
            let text = "a member of the consumer protocol must commit with version 9 or later";
            return Err(ServerError::new(ErrorCode::UnsupportedVersion, text));
        }
        let (of_others, mut parts) = (BTreeMap::from_iter(prepared.of_others), Vec::new());
        for (&(group, ref offset), epoch) in open.into_iter().zip(&permit.epochs) {
            let permitted = match of_others.get(&group) {
                Some(epoch) => Ok((*epoch, StoreRule::Forward)),
                None => epoch.map(|epoch| (epoch, StoreRule::Anywhere(permit.number))),
            };
            match permitted.map_err(|code| ServerError::new(code, "")).and_then(|it| offset.check().map(|()| it)) {
                Ok((epoch, rule)) => {
                    parts.push(Part { group, ask: StoreAt { epoch, rule, committed: Some(offset.clone()) } });
                }
                Err(error) => _ = codes.insert(group, partition_code(&error)),
            }
        }
        let outcomes = match cx.view().format() {
            FORMAT_2.. => ask_leaders(cx, StoreOffsets { consumer_group: permit.group, partitions: parts }).await,
            _ => store_in_format_1(cx, &permit, parts).await,
        };
        for (group, outcome) in outcomes {
            match outcome {
                Err(error) if error.code == ErrorCode::Fenced => {}
                outcome => _ = codes.insert(group, outcome.map_or_else(|error| partition_code(&error), |_| 0)),
            }
        }
    }
    Ok(())
}

/// Until the upgrade is finished, a partition keeps only the offset, and only one from 0 to its end.
async fn store_in_format_1(cx: &Context, permit: &CommitPermit, parts: Vec<Part<StoreAt>>) -> Answers<Commit> {
    let consumer_group = permit.group;
    let partitions = parts.iter().map(|part| Part { group: part.group, ask: part.ask.epoch }).collect();
    let claims = ask_leaders(cx, Claim { consumer_group, member: permit.member, partitions }).await;
    let (mut outcomes, mut partitions) = (Answers::<Commit>::new(), Vec::new());
    for Part { group, ask: StoreAt { epoch, committed, .. } } in parts {
        let negative = || ServerError::new(ErrorCode::OffsetExpired, "a negative offset needs format 2");
        match claims[&group].clone().and_then(|_| committed.and_then(|it| it.position()).ok_or_else(negative)) {
            Ok(offset) => partitions.push(Part { group, ask: CommitAt { epoch, number: permit.number, offset } }),
            Err(error) => _ = outcomes.insert(group, Err(error)),
        }
    }
    outcomes.extend(ask_leaders(cx, Commit { consumer_group, partitions }).await);
    outcomes
}

pub(super) fn partition_code(error: &ServerError) -> i16 {
    match error.code {
        ErrorCode::Denied => Kafka::TopicAuthorizationFailed.code(),
        // Another commit has overtaken this one. Only the client knows whether this one is still wanted.
        ErrorCode::StaleCommit => Kafka::CoordinatorLoadInProgress.code(),
        _ => offsets_code(error),
    }
}

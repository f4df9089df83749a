//! OffsetCommit. The metadata leader supplies the epochs, and the partitions' leaders store the offsets.

use std::collections::BTreeMap;

use corelog_protocol::limits::PARTITIONS_PER_REQUEST;
use corelog_protocol::messages::{Claim, Commit, CommitAt, CommitPermit, Done, Part, PrepareCommit};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Offset, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{offsets_code, session};
use crate::{Context, errors, names};

/// A commit is prepared again when the group has just taken on its topics, or a grant has ended under it.
const ATTEMPTS: usize = 4;

/// Kafka's code for each partition that is settled.
type Codes = BTreeMap<ConsensusGroupId, i16>;

pub(crate) async fn commit(cx: &Context, request: OffsetCommitRequest, _: i16) -> OffsetCommitResponse {
    let mut offsets = BTreeMap::new();
    let mut groups = Vec::new();
    for asked in &request.topics {
        let topic = cx.topic(&asked.name).map_err(|error| errors::code(&error));
        let group_of = |partition: &OffsetCommitRequestPartition| {
            let group = names::partition(topic.as_ref().map_err(|code| *code)?, partition.partition_index);
            let group = group.map_err(|error| errors::code(&error))?;
            let offset = partition.committed_offset.try_into().map_err(|_| Kafka::OffsetOutOfRange.code())?;
            offsets.insert(group, Offset(offset));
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
        if let Err(error) = commit_chunk(cx, &prepare, chunk, &mut codes).await {
            unsettled = offsets_code(&error);
            break;
        }
    }

    let code = |group: Result<_, i16>| group.map_or_else(|code| code, |group| *codes.get(&group).unwrap_or(&unsettled));
    let mut codes = groups.into_iter().map(code);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// An error is the group's. A partition that is left without a code may be tried again.
async fn commit_chunk(
    cx: &Context,
    prepare: &PrepareCommit,
    offsets: &[(ConsensusGroupId, Offset)],
    codes: &mut Codes,
) -> Result<(), ServerError> {
    for _ in 0..ATTEMPTS {
        let open: Vec<_> = offsets.iter().copied().filter(|(group, _)| !codes.contains_key(group)).collect();
        if open.is_empty() {
            break;
        }
        let partitions = open.iter().map(|(group, _)| *group).collect();
        let Some(permit) = cx.call_with_retry(PrepareCommit { partitions, ..prepare.clone() }).await?.permit else {
            continue;
        };
        let mut parts = Vec::new();
        for ((group, offset), epoch) in open.into_iter().zip(&permit.epochs) {
            match *epoch {
                Ok(epoch) => parts.push(Part { group, ask: CommitAt { epoch, number: permit.number, offset } }),
                Err(code) => _ = codes.insert(group, partition_code(&ServerError::new(code, ""))),
            }
        }
        for (group, outcome) in store(cx, &permit, parts).await {
            match outcome {
                Err(error) if error.code == ErrorCode::Fenced => {}
                outcome => _ = codes.insert(group, outcome.map_or_else(|error| partition_code(&error), |_| 0)),
            }
        }
    }
    Ok(())
}

/// Commits first, and claims only where that is fenced. So all but a grant's first commit take one entry.
async fn store(
    cx: &Context,
    permit: &CommitPermit,
    mut parts: Vec<Part<CommitAt>>,
) -> BTreeMap<ConsensusGroupId, Result<Done, ServerError>> {
    let consumer_group = permit.group;
    let commit = async |parts: &[Part<CommitAt>]| {
        let outcomes = cx.at_leaders(Commit { consumer_group, partitions: parts.to_vec() }).await;
        BTreeMap::from_iter(parts.iter().map(|part| part.group).zip(outcomes))
    };
    let mut outcomes = commit(&parts).await;
    parts.retain(|part| outcomes[&part.group].as_ref().is_err_and(|error| error.code == ErrorCode::Fenced));

    let partitions = parts.iter().map(|part| Part { group: part.group, ask: part.ask.epoch }).collect();
    let claims = cx.at_leaders(Claim { consumer_group, member: permit.member, partitions }).await;
    let mut claimed = Vec::new();
    for (part, claim) in parts.into_iter().zip(claims) {
        match claim {
            Ok(_) => claimed.push(part),
            Err(error) => _ = outcomes.insert(part.group, Err(error)),
        }
    }
    outcomes.extend(commit(&claimed).await);
    outcomes
}

fn partition_code(error: &ServerError) -> i16 {
    match error.code {
        ErrorCode::Denied => Kafka::TopicAuthorizationFailed.code(),
        // Another commit has overtaken this one. Only the client knows whether this one is still wanted.
        ErrorCode::StaleCommit => Kafka::CoordinatorLoadInProgress.code(),
        _ => offsets_code(error),
    }
}

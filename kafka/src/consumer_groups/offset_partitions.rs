//! Finding the partitions that hold a group's offsets, and asking their leaders.
//!
//! A member's heartbeats share a connection with its requests for offsets, and replies keep their order. So these
//! requests ride out one election, and never wait for a partition that stays without a leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::{Need, Resource, Topic};
use corelog_protocol::messages::PartitionCall;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Right, ServerError};
use kafka_protocol::ResponseError as Kafka;
use uuid::Uuid;

use crate::{Context, errors};

/// Outlasts an election, and is well below the shortest session timeout that Kafka allows.
const ELECTION_WAIT: Duration = Duration::from_millis(1500);
/// A connection that has missed a leader waits again only after it has missed none for this long.
const CALM: Duration = Duration::from_secs(30);

/// Each partition's answer to a call.
pub(super) type Answers<C> = BTreeMap<ConsensusGroupId, Result<<C as PartitionCall>::Outcome, ServerError>>;

/// The topic that a request names by its id, or else by its name. An illegal name is just an unknown one.
pub(super) fn find_topic(cx: &Context, name: &str, id: Option<Uuid>) -> Result<Arc<Topic>, i16> {
    id.map_or_else(|| cx.topic(name), |id| cx.topic_by_id(id)).map_err(|error| match error.code {
        ErrorCode::InvalidName => Kafka::UnknownTopicOrPartition.code(),
        _ => errors::lookup_code(&error, id.is_some()),
    })
}

/// Like [`find_topic`], for a request that changes offsets.
pub(super) fn consumable_topic(cx: &Context, name: &str, id: Option<Uuid>) -> Result<Arc<Topic>, i16> {
    let topic = find_topic(cx, name, id)?;
    let may_consume = cx.may(Need::Right(Right::Consume), Resource::Topic(&topic.name));
    if may_consume { Ok(topic) } else { Err(Kafka::TopicAuthorizationFailed.code()) }
}

/// Sends each part to its partition's leader. A part may be sent twice, so that must do no harm.
pub(super) async fn ask_leaders<C: PartitionCall>(cx: &Context, mut call: C) -> Answers<C> {
    let mut answers = attempt(cx, &call, Duration::ZERO).await;
    let is_open = |answers: &Answers<C>, group| answers[&group].as_ref().is_err_and(|error| error.code.is_retriable());
    call.parts_mut().retain(|part| is_open(&answers, part.group) && can_elect(cx, part.group));
    if cx.missed_leader.get().is_none_or(|missed| missed + CALM <= cx.now()) {
        answers.extend(attempt(cx, &call, ELECTION_WAIT).await);
    }
    if call.parts().iter().any(|part| is_open(&answers, part.group)) {
        cx.missed_leader.set(Some(cx.now()));
    }
    answers
}

async fn attempt<C: PartitionCall>(cx: &Context, call: &C, patience: Duration) -> Answers<C> {
    if call.parts().is_empty() {
        return Answers::<C>::new();
    }
    let outcomes = cx.seek_leaders(call.clone(), patience).await.into_iter().map(|(_, outcome)| outcome);
    call.parts().iter().map(|part| part.group).zip(outcomes).collect()
}

/// Whether at least half of its replicas are up. During a move one of those listed may not vote yet.
fn can_elect(cx: &Context, group: ConsensusGroupId) -> bool {
    cx.view().partition(group).is_some_and(|partition| {
        let alive = partition.replicas.iter().filter(|replica| cx.broker.is_alive(replica.node));
        2 * alive.count() >= partition.replicas.len()
    })
}

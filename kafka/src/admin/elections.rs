//! ElectLeaders. Only the preferred leader can be asked for: no replica that lacks acknowledged records ever leads.

use std::time::Duration;

use corelog_metadata::{Need, Topic};
use corelog_protocol::Right;
use corelog_protocol::messages::{ElectPreferred, Part};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::cluster::{check_cluster, managed_topic};
use super::{Refusal, catch_up};
use crate::Context;
use crate::names::{self, topic_name};
use crate::partition_states::can_elect;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
/// The least and the most time that the handovers get, in milliseconds.
const TIMEOUTS: (i32, i32) = (1_000, 60_000);

pub(crate) async fn elect(cx: &Context, request: ElectLeadersRequest, version: i16) -> ElectLeadersResponse {
    let allowed = check_cluster(cx, Need::Right(Right::Manage)).and_then(|()| match request.election_type {
        PREFERRED | UNCLEAN => Ok(()),
        other => Err(Refusal::new(Kafka::InvalidRequest, format!("no election is of type {other}; ask for 0 or 1"))),
    });
    catch_up(cx).await;
    let is_for_all = request.topic_partitions.is_none();
    let asked: Vec<_> = match request.topic_partitions {
        Some(named) => named.into_iter().map(|it| (it.topic, it.partitions)).collect(),
        None if allowed.is_err() => Vec::new(),
        None => cx.topics().iter().map(|it| (topic_name(it), (0..it.partitions.len() as i32).collect())).collect(),
    };
    let mut plans = Vec::new();
    for (name, numbers) in &asked {
        let topic = allowed.clone().and_then(|()| managed_topic(cx, name).map_err(Refusal::from));
        plans.extend(numbers.iter().map(|number| plan(cx, &*topic.clone()?, *number, request.election_type)));
    }
    let call = ElectPreferred { partitions: plans.iter().flatten().cloned().collect() };
    let timeout = Duration::from_millis(request.timeout_ms.clamp(TIMEOUTS.0, TIMEOUTS.1) as u64);
    let mut elected = cx.seek_leaders(call, timeout).await.into_iter();
    let mut outcomes = plans
        .into_iter()
        .map(|plan| plan.and_then(|_| elected.next().expect("each part has an outcome").1.map_err(Refusal::from)));
    let results = asked.into_iter().map(|(name, numbers)| {
        let results = numbers.into_iter().zip(&mut outcomes).map(|(number, outcome)| {
            let (code, message) = Refusal::of(&outcome);
            PartitionResult::default().with_partition_id(number).with_error_code(code).with_error_message(message)
        });
        let results = results.filter(|it| !is_for_all || it.error_code != Kafka::ElectionNotNeeded.code());
        ReplicaElectionResult::default().with_topic(name).with_partition_result(results.collect())
    });
    let response = ElectLeadersResponse::default().with_replica_election_results(results.collect());
    if version > 0 { response.with_error_code(Refusal::of(&allowed).0) } else { response }
}

/// The handover that is needed, or why there is none.
fn plan(cx: &Context, topic: &Topic, number: i32, election: i8) -> Result<Part<()>, Refusal> {
    let group = names::partition(topic, number)?;
    let preferred = topic.partitions[number as usize].preferred();
    let (error, text) = match (election, cx.broker.leadership(group).and_then(|known| known.leader)) {
        (UNCLEAN, Some(_)) => (Kafka::ElectionNotNeeded, "the partition has a leader"),
        (UNCLEAN, None) => (
            Kafka::EligibleLeadersNotAvailable,
            "unclean elections are not offered, as they lose acknowledged records; start a majority of the replicas",
        ),
        (_, Some(leader)) if leader == preferred => (Kafka::ElectionNotNeeded, "the preferred replica leads"),
        _ if !cx.broker.is_alive(preferred) || !can_elect(cx, &topic.partitions[number as usize]) => {
            (Kafka::PreferredLeaderNotAvailable, "the preferred replica, or a majority, is down; start those nodes")
        }
        _ => return Ok(Part { group, ask: () }),
    };
    Err(Refusal::new(error, text))
}

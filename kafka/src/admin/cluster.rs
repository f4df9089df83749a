//! DescribeQuorum, and the permission that requests about the whole cluster need.

use std::sync::Arc;

use corelog_metadata::{Need, Resource, Topic, View};
use corelog_protocol::ServerError;
use corelog_protocol::messages::{DescribeQuorum, Quorum, QuorumReplica};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use uuid::Uuid;

use super::Refusal;
use crate::Context;
use crate::names::{broker_id, host_and_port, text};

/// What Kafka calls the log of its metadata. It has one partition.
const METADATA_LOG: &str = "__cluster_metadata";
const FIRST_WITH_NODES: i16 = 2;

pub(super) fn check_cluster(cx: &Context, need: Need) -> Result<(), Refusal> {
    if cx.may(need, Resource::Cluster) {
        return Ok(());
    }
    let fault = format!("the user lacks {need} on the cluster; ask a manager of the cluster to grant it");
    Err(Refusal::new(Kafka::ClusterAuthorizationFailed, fault))
}

/// A topic for one who manages the cluster, and so needs no permission on it.
pub(super) fn managed_topic(cx: &Context, name: &str) -> Result<Arc<Topic>, ServerError> {
    cx.view().topic_named(&cx.qualify(name)).cloned()
}

pub(crate) async fn describe_quorum(
    cx: &Context,
    request: DescribeQuorumRequest,
    version: i16,
) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default();
    let quorum = async {
        check_cluster(cx, Need::Any).map(|()| cx.call_with_retry(DescribeQuorum {}))?.await.map_err(Refusal::from)
    };
    let quorum = match quorum.await {
        Ok(quorum) => quorum,
        Err(refusal) => return response.with_error_code(refusal.code).with_error_message(Some(text(refusal.message))),
    };
    let names_the_log = matches!(&request.topics[..], [topic] if topic.topic_name.as_str() == METADATA_LOG
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    let view = cx.view();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            if names_the_log {
                return describe_log(&quorum, &view, version);
            }
            let refusal = PartitionData::default().with_partition_index(asked.partition_index);
            let remedy = text(format!("only the metadata has a quorum; ask for partition 0 of {METADATA_LOG} alone"));
            refusal.with_error_code(Kafka::UnknownTopicOrPartition.code()).with_error_message(Some(remedy))
        });
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    let voters = quorum.replicas.iter().filter(|it| it.is_voter && names_the_log && version >= FIRST_WITH_NODES);
    let nodes = voters.filter_map(|voter| {
        let (host, port) = host_and_port(&view.node(voter.node)?.registration.peer_address)?;
        let listener = Listener::default().with_name(text("PEER")).with_host(host).with_port(port);
        Some(Node::default().with_node_id(broker_id(voter.node)).with_listeners(vec![listener]))
    });
    response.with_topics(topics.collect()).with_nodes(nodes.collect())
}

/// Followers do not fetch, so one that keeps up counts as having done so just now.
fn describe_log(quorum: &Quorum, view: &View, version: i16) -> PartitionData {
    let state = |replica: &QuorumReplica| {
        let directory = view.node(replica.node).filter(|_| version >= FIRST_WITH_NODES);
        let time = if replica.keeps_up { quorum.at.0 } else { -1 };
        ReplicaState::default()
            .with_replica_id(broker_id(replica.node))
            .with_replica_directory_id(Uuid::from_u128(directory.map_or(0, |node| node.registration.directory.0)))
            .with_log_end_offset(replica.held.0 as i64)
            .with_last_fetch_timestamp(time)
            .with_last_caught_up_timestamp(time)
    };
    let states = |is_voter| quorum.replicas.iter().filter(|it| it.is_voter == is_voter).map(state).collect();
    PartitionData::default()
        .with_leader_id(broker_id(quorum.leader))
        .with_leader_epoch(quorum.term.0 as i32)
        .with_high_watermark(quorum.committed.0 as i64)
        .with_current_voters(states(true))
        .with_observers(states(false))
}

//! Metadata and DescribeCluster: the nodes, the topics, and who leads each partition.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use corelog_metadata::{Resource, Topic};
use corelog_protocol::{ErrorCode, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::admin::new_topics::{being_created, create_missing};
use crate::context::Endpoint;
use crate::names::{broker_id, text, topic_name, topic_uuid};
use crate::partition_states::{PartitionState, partition_states};
use crate::{Context, authorized, errors};

/// The topics that one request may create. The client asks again for the others.
const CREATIONS: usize = 100;
/// The endpoint type of brokers. The other is that of Kafka's controllers.
const BROKERS: i8 = 1;

pub(crate) async fn metadata(cx: &Context, request: MetadataRequest, version: i16) -> MetadataResponse {
    let found = match request.topics {
        // Version 0 has no null, and asks for all topics with an empty list.
        Some(named) if version > 0 || !named.is_empty() => {
            look_up(cx, named, request.allow_auto_topic_creation && cx.settings.create_topics, version).await
        }
        _ => cx.topics().into_iter().map(Ok).collect(),
    };
    let partitions: Vec<_> = found.iter().flatten().flat_map(|topic| &topic.partitions).collect();
    let mut states = partition_states(cx, &partitions).await.into_iter();
    let mut describe = |topic: Arc<Topic>| {
        let partitions = (0..topic.partitions.len() as i32).zip(&mut states).map(describe_partition);
        let described = MetadataResponseTopic::default().with_name(Some(topic_name(&topic)));
        described.with_topic_id(topic_uuid(topic.id)).with_partitions(partitions.collect())
    };
    let mut topics = Vec::from_iter(found.into_iter().map(|it| it.map_or_else(|refusal| *refusal, &mut describe)));
    for topic in topics.iter_mut().filter(|_| request.include_topic_authorized_operations) {
        if let Some(name) = topic.name.as_ref().filter(|_| topic.error_code != Kafka::TopicAuthorizationFailed.code()) {
            topic.topic_authorized_operations = authorized::operations(cx, Resource::Topic(&cx.qualify(name)));
        }
    }
    let broker = |Endpoint { id, host, port, rack }| {
        MetadataResponseBroker::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    };
    let mut response = MetadataResponse::default()
        .with_cluster_id(Some(cluster_id(cx)))
        .with_controller_id(broker_id(cx.node()))
        .with_brokers(listed_brokers(cx).into_iter().map(broker).collect())
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = authorized::operations(cx, Resource::Cluster);
    }
    response
}

pub(crate) async fn describe_cluster(cx: &Context, request: DescribeClusterRequest, _: i16) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error =
            if request.endpoint_type == 2 { Kafka::MismatchedEndpointType } else { Kafka::UnsupportedEndpointType };
        let remedy = text("there are no controllers apart from the brokers; connect as to a broker");
        return response
            .with_controller_id(BrokerId(-1))
            .with_error_code(error.code())
            .with_error_message(Some(remedy));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = authorized::operations(cx, Resource::Cluster);
    }
    let view = cx.view();
    let brokers = view.nodes().filter_map(|node| {
        let (Endpoint { id, host, port, rack }, is_down) =
            (Endpoint::of(node)?, !cx.broker.is_alive(node.registration.id));
        let broker = DescribeClusterBroker::default().with_broker_id(id).with_host(host).with_port(port);
        (!is_down || request.include_fenced_brokers).then(|| broker.with_rack(rack).with_is_fenced(is_down))
    });
    // Every node passes changes on to the metadata leader, so each can name itself as the controller.
    response
        .with_error_message(None)
        .with_cluster_id(cluster_id(cx))
        .with_controller_id(broker_id(cx.node()))
        .with_brokers(brokers.collect())
}

/// Each topic once, however often it is named, or a small request could ask for a reply of any size.
async fn look_up(
    cx: &Context,
    named: Vec<MetadataRequestTopic>,
    may_create: bool,
    version: i16,
) -> Vec<Result<Arc<Topic>, Box<MetadataResponseTopic>>> {
    let (mut seen, mut found, mut creations, mut caught_up) = (BTreeSet::new(), Vec::new(), 0, None);
    // As in Kafka, a request that has any id is answered by its ids alone.
    let by_id = named.iter().any(|topic| !topic.topic_id.is_nil());
    for MetadataRequestTopic { name, topic_id, .. } in named.into_iter().filter(|it| it.topic_id.is_nil() != by_id) {
        let name = name.filter(|_| !by_id);
        if !seen.insert(name.clone().ok_or(topic_id)) {
            continue;
        }
        let find = || name.as_ref().map_or_else(|| cx.topic_by_id(topic_id), |name| cx.topic(name));
        let is_missing =
            |topic: &Result<_, ServerError>| topic.as_ref().is_err_and(|error| error.code == ErrorCode::TopicNotFound);
        let mut topic = find();
        if is_missing(&topic) {
            // A consumer that is told so asks again only after minutes. Any answer of the metadata leader comes once
            // this shard's view has caught up with it.
            if caught_up.is_none() {
                caught_up = Some(cx.call(corelog_protocol::messages::DescribeCluster {}).await.map(drop));
            }
            topic = caught_up.clone().transpose().and_then(|_| find());
        }
        if let Some(name) = name.as_ref().filter(|_| is_missing(&topic) && may_create) {
            creations += 1;
            topic = if creations <= CREATIONS { create_missing(cx, name).await } else { Err(being_created()) };
        }
        found.push(topic.map_err(|error| {
            let refusal = MetadataResponseTopic::default();
            let code = match error.code {
                passing if passing.is_retriable() => Kafka::LeaderNotAvailable.code(),
                _ => errors::lookup_code(&error, name.is_none()),
            };
            let refusal = if name.is_none() { refusal.with_topic_id(topic_id) } else { refusal };
            Box::new(refusal.with_error_code(code).with_name(name.or_else(|| (version < 12).then(Default::default))))
        }));
    }
    found
}

fn describe_partition((number, state): (i32, PartitionState)) -> MetadataResponsePartition {
    MetadataResponsePartition::default()
        .with_error_code(if state.leader.is_some() { 0 } else { Kafka::LeaderNotAvailable.code() })
        .with_partition_index(number)
        .with_leader_id(state.leader.unwrap_or(BrokerId(-1)))
        .with_leader_epoch(state.epoch)
        .with_replica_nodes(state.replicas)
        .with_isr_nodes(state.in_sync)
        .with_offline_replicas(state.offline)
}

/// The live brokers. A node that reaches no majority may itself be the one that is cut off, and lists them all, or its
/// clients would forget the others and stay with it.
fn listed_brokers(cx: &Context) -> Vec<Endpoint> {
    let view = cx.view();
    let alive = view.nodes().filter(|node| cx.broker.is_alive(node.registration.id)).count();
    if 2 * alive > view.nodes().len() { cx.brokers() } else { view.nodes().filter_map(Endpoint::of).collect() }
}

fn cluster_id(cx: &Context) -> StrBytes {
    text(URL_SAFE_NO_PAD.encode(cx.view().cluster().0.to_be_bytes()))
}

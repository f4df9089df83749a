//! Metadata and DescribeCluster: the nodes, the topics, and who leads each partition.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::{Partition, Resource, Topic};
use corelog_protocol::messages::{DescribePartitions, Part, PartitionReport};
use corelog_protocol::{ErrorCode, NodeId, ServerError};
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
use crate::{Context, authorized, errors};

/// How long Metadata waits for a leader. It covers the start of a new topic, and the election after a crash.
const LEADER_WAIT: Duration = Duration::from_millis(300);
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
    let all = found.iter().flatten().flat_map(|topic| &topic.partitions);
    let partitions = all.map(|partition| Part { group: partition.group, ask: () }).collect();
    let mut reports = cx.seek_leaders(DescribePartitions { partitions }, LEADER_WAIT).await.into_iter();

    let brokers = cx.brokers();
    let mut describe = |topic: Arc<Topic>| {
        let numbered = (0..).zip(&topic.partitions).zip(&mut reports);
        let partitions = numbered.map(|((number, partition), (node, report))| {
            describe_partition(cx, &brokers, partition, node, report).with_partition_index(number)
        });
        let mut described = MetadataResponseTopic::default()
            .with_name(Some(topic_name(&topic)))
            .with_topic_id(topic_uuid(topic.id))
            .with_partitions(partitions.collect());
        if request.include_topic_authorized_operations {
            described.topic_authorized_operations = authorized::operations(cx, Resource::Topic(&topic.name));
        }
        described
    };
    let topics = found.into_iter().map(|found| found.map_or_else(|refusal| *refusal, &mut describe)).collect();
    let broker = |Endpoint { id, host, port, rack }| {
        MetadataResponseBroker::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    };
    let mut response = MetadataResponse::default()
        .with_cluster_id(Some(cluster_id(cx)))
        .with_controller_id(broker_id(cx.node()))
        .with_brokers(brokers.into_iter().map(broker).collect())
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
        return response.with_error_code(error.code()).with_error_message(Some(remedy));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = authorized::operations(cx, Resource::Cluster);
    }
    let broker = |Endpoint { id, host, port, rack }| {
        DescribeClusterBroker::default().with_broker_id(id).with_host(host).with_port(port).with_rack(rack)
    };
    // Every node passes changes on to the metadata leader, so each can name itself as the controller.
    response
        .with_error_message(None)
        .with_cluster_id(cluster_id(cx))
        .with_controller_id(broker_id(cx.node()))
        .with_brokers(cx.brokers().into_iter().map(broker).collect())
}

/// Each topic once, however often it is named, or a small request could ask for a reply of any size.
async fn look_up(
    cx: &Context,
    named: Vec<MetadataRequestTopic>,
    may_create: bool,
    version: i16,
) -> Vec<Result<Arc<Topic>, Box<MetadataResponseTopic>>> {
    let (mut seen, mut found, mut creations, mut caught_up) = (BTreeSet::new(), Vec::new(), 0, None);
    for MetadataRequestTopic { name, topic_id, .. } in named {
        // Java's client sends an empty name beside an id.
        let name = name.filter(|name| !name.is_empty() || topic_id.is_nil());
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

fn describe_partition(
    cx: &Context,
    brokers: &[Endpoint],
    partition: &Partition,
    asked: NodeId,
    report: Result<PartitionReport, ServerError>,
) -> MetadataResponsePartition {
    let nodes = partition.replicas.iter().map(|replica| replica.node);
    let described = MetadataResponsePartition::default()
        .with_leader_id(BrokerId(-1))
        .with_replica_nodes(nodes.clone().map(broker_id).collect())
        .with_offline_replicas(nodes.filter(|node| !cx.broker.is_alive(*node)).map(broker_id).collect());
    match report {
        Ok(report) if brokers.iter().any(|broker| broker.id == broker_id(asked)) => described
            .with_leader_id(broker_id(asked))
            .with_leader_epoch(report.term.0 as i32)
            .with_isr_nodes(report.in_sync.into_iter().map(broker_id).collect()),
        // A leader without a Kafka port is as good as none.
        _ => described.with_error_code(Kafka::LeaderNotAvailable.code()),
    }
}

fn cluster_id(cx: &Context) -> StrBytes {
    text(format!("{:032x}", cx.view().cluster().0))
}

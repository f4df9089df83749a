//! What a client is told of partitions: their leaders, epochs and replicas.

use std::time::Duration;

use corelog_metadata::Partition;
use corelog_protocol::NodeId;
use corelog_protocol::messages::{DescribePartitions, FORMAT_2, Part};
use kafka_protocol::messages::BrokerId;

use crate::names::broker_id;
use crate::{Context, Leadership};

/// How long a leader is waited for. It covers the start of a new topic, and the election after a crash.
const LEADER_WAIT: Duration = Duration::from_millis(300);
/// How often the node's table is looked at meanwhile.
const POLL_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct PartitionState {
    /// A leader without a Kafka port is as good as none.
    pub leader: Option<BrokerId>,
    /// That of the last leader, or -1 if the node has heard of none since it started.
    pub epoch: i32,
    pub replicas: Vec<BrokerId>,
    pub in_sync: Vec<BrokerId>,
    pub offline: Vec<BrokerId>,
}

pub(crate) async fn partition_states(cx: &Context, partitions: &[&Partition]) -> Vec<PartitionState> {
    let (leaderships, brokers) = (leaderships(cx, partitions).await, cx.brokers());
    let has_port = |leader: &BrokerId| brokers.binary_search_by_key(leader, |broker| broker.id).is_ok();
    let state = |(partition, leadership): (&&Partition, Option<Leadership>)| {
        let replicas = listed_replicas(partition);
        let leader = leadership.as_ref().and_then(|it| it.leader).map(broker_id).filter(has_port);
        let is_in_sync = |node: &NodeId| leadership.as_ref().is_some_and(|it| it.in_sync.contains(node));
        let mut in_sync: Vec<_> = replicas.iter().copied().filter(is_in_sync).map(broker_id).collect();
        in_sync.sort();
        PartitionState {
            leader,
            epoch: leadership.map_or(-1, |it| it.term.0 as i32),
            in_sync,
            offline: replicas.iter().copied().filter(|node| !cx.broker.is_alive(*node)).map(broker_id).collect(),
            replicas: replicas.into_iter().map(broker_id).collect(),
        }
    };
    partitions.iter().zip(leaderships).map(state).collect()
}

/// During a reassignment, Kafka lists the replicas that the partition will have, and then those that leave.
pub(crate) fn listed_replicas(partition: &Partition) -> Vec<NodeId> {
    let mut nodes = partition.destination().unwrap_or_default();
    for node in partition.nodes() {
        if !nodes.contains(&node) {
            nodes.push(node);
        }
    }
    nodes
}

/// Whether a majority of the partition's replicas is alive.
pub(crate) fn can_elect(cx: &Context, partition: &Partition) -> bool {
    2 * partition.settled_nodes().filter(|node| cx.broker.is_alive(*node)).count() > partition.settled_nodes().count()
}

/// Reads the node's table. It waits a moment for partitions that have no leader and can elect one.
async fn leaderships(cx: &Context, partitions: &[&Partition]) -> Vec<Option<Leadership>> {
    if cx.view().format() < FORMAT_2 {
        return ask_leaders(cx, partitions).await;
    }
    let (deadline, mut found) = (cx.now() + LEADER_WAIT, Vec::with_capacity(partitions.len()));
    for partition in partitions {
        found.push(loop {
            match cx.broker.leadership(partition.group) {
                known @ Some(Leadership { leader: Some(_), .. }) => break known,
                known if cx.now() >= deadline || !can_elect(cx, partition) => break known,
                _ => cx.sleep(POLL_PAUSE).await,
            }
        });
    }
    found
}

/// Until the upgrade is finished, nodes do not tell each other what they lead.
async fn ask_leaders(cx: &Context, partitions: &[&Partition]) -> Vec<Option<Leadership>> {
    let partitions = partitions.iter().map(|partition| Part { group: partition.group, ask: () }).collect();
    let reports = cx.seek_leaders(DescribePartitions { partitions }, LEADER_WAIT).await.into_iter();
    reports
        .map(|(node, report)| {
            report.ok().map(|it| Leadership { term: it.term, leader: Some(node), in_sync: it.in_sync })
        })
        .collect()
}

//! Placing replicas and leaders by hand.

use std::collections::BTreeMap;

use corelog_protocol::NodeId;
use corelog_protocol::messages::{DescribeReplicas, ElectPreferred, ListPins, Reassign, Reassignment};

use crate::{Client, Result};

/// Where a partition's replicas are, and where an operator wants them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionPlacement {
    /// Its number.
    pub partition: u32,
    /// The nodes of its replicas. The first is the preferred leader.
    pub replicas: Vec<u32>,
    /// The nodes that it is pinned to. Its reassignment has ended once they equal `replicas`.
    pub pinned: Option<Vec<u32>>,
}

impl Client {
    /// Starts to move a partition to these nodes, and pins it there. The first is its preferred leader.
    ///
    /// Balancing leaves a pinned partition alone. A drain still moves it, until the node is resumed.
    pub async fn reassign(&self, topic: &str, partition: u32, nodes: &[u32]) -> Result<()> {
        self.place(topic, partition, Reassignment::To(nodes.iter().copied().map(NodeId).collect())).await
    }

    /// Calls off a partition's reassignment or move, and pins it to the nodes that it had before.
    pub async fn cancel_reassignment(&self, topic: &str, partition: u32) -> Result<()> {
        self.place(topic, partition, Reassignment::Cancel).await
    }

    /// Leaves a partition's placement to the cluster again.
    pub async fn unpin(&self, topic: &str, partition: u32) -> Result<()> {
        self.place(topic, partition, Reassignment::Unpin).await
    }

    /// Where each partition of a topic is, in order.
    pub async fn placement(&self, topic: &str) -> Result<Vec<PartitionPlacement>> {
        let mut pins = BTreeMap::from_iter(self.call(ListPins { name: topic.parse()? }).await?.partitions);
        let (layout, ids) = (self.layout(topic).await?, |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect());
        let placements = (0..).zip(&layout.partitions).map(|(partition, it)| PartitionPlacement {
            partition,
            replicas: ids(&it.replicas),
            pinned: pins.remove(&partition).as_deref().map(ids),
        });
        Ok(placements.collect())
    }

    /// The bytes of the batches in one replica of each partition, in order.
    pub async fn partition_sizes(&self, topic: &str) -> Result<Vec<u64>> {
        let (layout, call) = (self.layout(topic).await?, DescribeReplicas { partitions: Vec::new() });
        let reports = self.ask_all(call, &layout.partitions, |_| (), self.engine.deadline()).await?;
        Ok(reports.into_iter().map(|report| report.bytes).collect())
    }

    /// Has the preferred leader of each of a topic's partitions take over, and returns when they all lead.
    pub async fn elect_preferred_leaders(&self, topic: &str) -> Result<()> {
        let (layout, call) = (self.layout(topic).await?, ElectPreferred { partitions: Vec::new() });
        let outcomes = self.ask_each(call, &layout.partitions, |_| (), self.engine.deadline()).await;
        let mut numbered = (0..).zip(outcomes);
        numbered.try_for_each(|(number, it)| it.map(drop).map_err(|error| error.context(layout.partition(number))))
    }

    async fn place(&self, topic: &str, partition: u32, wish: Reassignment) -> Result<()> {
        let name = topic.parse()?;
        self.write(|write| Reassign { write, name, partitions: vec![(partition, wish)] }).await.map(drop)
    }
}

//! Asking the cluster for one sample after another.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_client::Client;
use corelog_protocol::messages::{ClusterDescription, NodeDescription, ShardMeasures};
use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::frame::Frame;
use crate::failure::Result;

/// The topics, and the groups, that each shard is asked to name.
const ROWS: u16 = 200;
/// How long a shard or the metadata leader has to answer, before the frame goes without it.
const PATIENCE: Duration = Duration::from_secs(2);

/// What the shards that answered have said, by node and shard.
pub type Sample = BTreeMap<(u32, u16), ShardMeasures>;

pub struct Sampler {
    client: Client,
    /// The latest description. Without a metadata leader, its nodes are still asked.
    cluster: Option<ClusterDescription>,
    before: Sample,
}

impl Sampler {
    pub fn new(client: Client) -> Self {
        Self { client, cluster: None, before: Sample::new() }
    }

    /// The first has no rates. A later one fails only if a node turns this client away.
    pub async fn next(&mut self) -> Result<Frame> {
        let described = match self.cluster {
            None => Some(self.client.describe_nodes().await?),
            Some(_) => timeout(PATIENCE, self.client.describe_nodes()).await.ok().and_then(|answer| answer.ok()),
        };
        let leader = described.as_ref().map(|cluster| cluster.metadata_leader.0);
        self.cluster = described.or(self.cluster.take());
        let (client, cluster) = (&self.client, self.cluster.as_ref().expect("the first sample has described it"));

        let shards = |&NodeDescription { id, shards, .. }| (0..shards).map(move |shard| (id.0, shard));
        let ask = async |(node, shard)| {
            let measures = client.measure_shard(node, shard, ROWS, PATIENCE).await;
            measures.map(|measures| Some(((node, shard), measures?)))
        };
        let sample: Sample =
            try_join_all(cluster.nodes.iter().flat_map(shards).map(ask)).await?.into_iter().flatten().collect();
        let frame = Frame::new(cluster, leader, &sample, &self.before);
        self.before = sample;
        Ok(frame)
    }
}

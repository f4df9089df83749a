//! How busy the shards are. These calls serve `corelog top`, and are not part of the client's stable interface.

use std::time::Duration;

use corelog_protocol::messages::{ClusterDescription, DescribeCluster, MeasureShard, ShardMeasures};
use corelog_protocol::{NodeId, ShardId};

use crate::engine::Route;
use crate::{Client, Result};

impl Client {
    /// The nodes, as the metadata leader knows them.
    #[doc(hidden)]
    pub async fn describe_nodes(&self) -> Result<ClusterDescription> {
        self.call(DescribeCluster {}).await
    }

    /// One shard's load with up to `rows` topics and groups, if it answers within `patience`.
    #[doc(hidden)]
    pub async fn measure_shard(
        &self,
        node: u32,
        shard: u16,
        rows: u16,
        patience: Duration,
    ) -> Result<Option<ShardMeasures>> {
        self.ask_shard(Route { node: NodeId(node), shard: ShardId(shard) }, MeasureShard { rows }, patience).await
    }
}

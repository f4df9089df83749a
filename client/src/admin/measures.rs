//! How busy the shards are. These calls serve `corelog top`, and are not part of the client's stable interface.

use std::time::Duration;

use corelog_protocol::messages::{ClusterDescription, DescribeCluster, MeasureShard, ShardMeasures};
use corelog_protocol::{NodeId, ShardId};

use crate::engine::{Lane, Route};
use crate::{Client, Result};

/// The first try at a node that was down only starts a new connection. The later ones find it if it is back.
const TRIES: u32 = 3;
const TRY_INTERVAL: Duration = Duration::from_millis(50);

impl Client {
    /// The nodes, as the metadata leader knows them.
    #[doc(hidden)]
    pub async fn describe_nodes(&self) -> Result<ClusterDescription> {
        self.call(DescribeCluster {}).await
    }

    /// One shard's load with up to `rows` topics and groups, if it answers within `patience`.
    #[doc(hidden)]
    pub async fn measure_shard(&self, node: u32, shard: u16, rows: u16, patience: Duration) -> Option<ShardMeasures> {
        let (engine, route) = (&self.engine, Route { node: NodeId(node), shard: ShardId(shard) });
        let deadline = engine.now() + patience.min(engine.timeout);
        for _ in 0..TRIES {
            if let Ok(measures) = engine.send_to_shard(route, Lane::Control, MeasureShard { rows }, deadline).await {
                return Some(measures);
            }
            engine.sleep_until(deadline.min(engine.now() + TRY_INTERVAL)).await;
        }
        None
    }
}

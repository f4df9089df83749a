//! How the nodes stand.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use corelog_protocol::messages::{DescribeCluster, DescribeShard, NodeDescription, ShardReport};
use corelog_protocol::{Call, NodeId, ShardId};

use crate::engine::{Route, TrafficClass};
use crate::{Client, ErrorKind, NodeState, Result};

/// How long a shard has to answer before it counts as dead.
pub(super) const SHARD_TIMEOUT: Duration = Duration::from_millis(1500);
/// The first try at a node that was down only starts a new connection. The later ones find it if it is back.
const TRIES: u32 = 4;
const TRY_INTERVAL: Duration = Duration::from_millis(50);

/// How the cluster stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The node that leads the metadata group.
    pub metadata_leader: u32,
    /// Every node, by id.
    pub nodes: Vec<NodeStatus>,
    /// The partitions that no answering shard leads.
    pub leaderless: u64,
    /// The partitions whose leader has fewer replicas in sync than their topic asks for.
    pub under_replicated: u64,
    /// The partitions that are moving a replica.
    pub moving: u64,
}

/// How a node stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its id.
    pub id: u32,
    /// Where clients reach it.
    pub address: String,
    /// Its rack.
    pub rack: Option<String>,
    /// Whether all its shards answered.
    pub alive: bool,
    /// Whether its disk or processor is so much slower than the others' that it gives up leading.
    pub slow: bool,
    /// What the operator wants of it.
    pub state: NodeState,
    /// How many shards it has.
    pub shards: u16,
    /// The partition replicas placed on it.
    pub replicas: u64,
    /// The partitions that it leads.
    pub leaders: u64,
    /// The requests that reached the wrong one of its shards and were passed on, since it started.
    pub forwarded: u64,
}

impl Client {
    /// Asks every shard of every node how it stands.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let cluster = self.call(DescribeCluster {}).await?;
        let reports = self.describe_shards(cluster.nodes.iter().flat_map(routes).collect()).await?;
        let status = |node: NodeDescription| {
            let own = || reports.iter().filter(|(route, _)| route.node == node.id).map(|(_, report)| report);
            NodeStatus {
                id: node.id.0,
                alive: own().count() == usize::from(node.shards),
                slow: own().any(|report| report.slow),
                leaders: own().map(|report| u64::from(report.leaders)).sum(),
                forwarded: own().map(|report| report.forwarded).fold(0, u64::saturating_add),
                state: NodeState::of(node.state),
                address: node.address,
                rack: node.rack,
                shards: node.shards,
                replicas: node.replicas,
            }
        };
        let nodes: Vec<_> = cluster.nodes.into_iter().map(status).collect();
        Ok(ClusterStatus {
            metadata_leader: cluster.metadata_leader.0,
            leaderless: cluster.partitions.saturating_sub(nodes.iter().map(|node| node.leaders).sum()),
            under_replicated: reports.iter().map(|(_, report)| u64::from(report.under_replicated)).sum(),
            moving: cluster.moving,
            nodes,
        })
    }

    /// The partitions that those of a node's shards which answer lead.
    pub(super) async fn leaders_on(&self, node: NodeId) -> Result<u64> {
        let cluster = self.call(DescribeCluster {}).await?;
        let shards = cluster.nodes.iter().filter(|it| it.id == node).flat_map(routes).collect();
        Ok(self.describe_shards(shards).await?.iter().map(|(_, report)| u64::from(report.leaders)).sum())
    }

    /// The reports of those shards that answer, all asked at once.
    async fn describe_shards(&self, routes: Vec<Route>) -> Result<Vec<(Route, ShardReport)>> {
        let mut calls: Vec<_> = routes.into_iter().map(|route| Box::pin(self.describe_shard(route))).collect();
        let mut reports = Vec::new();
        poll_fn(|cx| {
            calls.retain_mut(|call| {
                call.as_mut().poll(cx).map(|report| reports.extend(report.transpose())).is_pending()
            });
            if calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        reports.into_iter().collect()
    }

    async fn describe_shard(&self, route: Route) -> Result<Option<(Route, ShardReport)>> {
        Ok(self.ask_shard(route, DescribeShard {}, SHARD_TIMEOUT).await?.map(|report| (route, report)))
    }

    /// A shard's answer, if it gives one in time. One that turns this client away is not taken for dead.
    pub(super) async fn ask_shard<C>(&self, route: Route, call: C, patience: Duration) -> Result<Option<C::Reply>>
    where
        C: Call + Clone,
    {
        let deadline = self.engine.now() + patience.min(self.engine.timeout);
        for _ in 0..TRIES {
            match self.engine.send_to_shard(route, TrafficClass::Control, call.clone(), deadline).await {
                Ok(reply) => return Ok(Some(reply)),
                Err(error) if error.bars_entry() || error.kind() == ErrorKind::Denied => {
                    return Err(error.with_unknown(false));
                }
                Err(_) => {}
            }
            self.engine.sleep_until(deadline.min(self.engine.now() + TRY_INTERVAL)).await;
        }
        Ok(None)
    }
}

fn routes(node: &NodeDescription) -> impl Iterator<Item = Route> {
    (0..node.shards).map(|shard| Route { node: node.id, shard: ShardId(shard) })
}

//! The nodes' disks, and their replicas of the metadata.

use corelog_protocol::ShardId;
use corelog_protocol::messages::{DescribeCluster, DescribeDisk, DescribeQuorum, DiskUsage, QuorumReplica};

use super::cluster::SHARD_TIMEOUT;
use crate::engine::Route;
use crate::{Client, Result};

/// The file system of a node's data directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskStatus {
    /// The node.
    pub node: u32,
    /// Its data directory.
    pub directory: String,
    /// The size of the file system.
    pub total_bytes: u64,
    /// What can still be allocated on it.
    pub usable_bytes: u64,
}

/// The metadata group, as its leader sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuorumStatus {
    /// The node that leads it.
    pub leader: u32,
    /// The leader's term.
    pub term: u32,
    /// The last committed entry.
    pub committed: u64,
    /// Every replica, by node.
    pub replicas: Vec<QuorumReplicaStatus>,
}

/// One node's replica of the metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuorumReplicaStatus {
    /// The node.
    pub node: u32,
    /// Whether it votes.
    pub voter: bool,
    /// The last entry that it is known to hold.
    pub held: u64,
    /// Whether it keeps up.
    pub in_sync: bool,
}

impl Client {
    /// The disks of the nodes that answer, by node.
    pub async fn disks(&self) -> Result<Vec<DiskStatus>> {
        let cluster = self.call(DescribeCluster {}).await?;
        let mut disks = Vec::new();
        for node in cluster.nodes.iter().map(|node| node.id) {
            let usage = self.ask_shard(Route { node, shard: ShardId(0) }, DescribeDisk {}, SHARD_TIMEOUT).await?;
            disks.extend(usage.map(|DiskUsage { directory, total_bytes, usable_bytes }| DiskStatus {
                node: node.0,
                directory,
                total_bytes,
                usable_bytes,
            }));
        }
        Ok(disks)
    }

    /// How far each node's replica of the metadata has come.
    pub async fn quorum(&self) -> Result<QuorumStatus> {
        let quorum = self.call(DescribeQuorum {}).await?;
        let replica = |it: QuorumReplica| QuorumReplicaStatus {
            node: it.node.0,
            voter: it.is_voter,
            held: it.held.0,
            in_sync: it.keeps_up,
        };
        let replicas = quorum.replicas.into_iter().map(replica).collect();
        Ok(QuorumStatus { leader: quorum.leader.0, term: quorum.term.0, committed: quorum.committed.0, replicas })
    }
}

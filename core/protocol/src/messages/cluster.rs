//! Messages about connections, nodes and the cluster.

use super::NodeState;
use crate::frame::{VERSION, VERSION_2};
use crate::{ClusterId, DirectoryId, NodeId, ReplicaId, ShardId};

messages! {
    /// The first request of a connection.
    pub struct Hello {
        /// The oldest protocol version that the client speaks.
        pub min_version: u8,
        /// The newest.
        pub max_version: u8,
        /// The shard to hand the socket to. Without one the node chooses.
        pub shard: Option<ShardId>,
    }

    /// The reply to [`Hello`]: which cluster, node and shard the client has reached.
    pub struct Welcome {
        /// The protocol version of this connection.
        pub version: u8,
        /// The cluster.
        pub cluster: ClusterId,
        /// The node.
        pub node: NodeId,
        /// The shard that now owns the socket.
        pub shard: ShardId,
        /// How many shards the node has.
        pub shards: u16,
        /// Whether a [`Login`](super::Login) must come next.
        pub needs_login: bool,
    }

    /// Asks the shard at the other end of the connection what it holds.
    pub struct DescribeShard {}

    /// One shard's partitions, counted.
    pub struct ShardReport {
        /// The partition replicas on the shard.
        pub replicas: u32,
        /// Those that lead and serve.
        pub leaders: u32,
        /// The partitions led here that have fewer replicas in sync than their topic asks for.
        pub under_replicated: u32,
        /// The requests of the partition plane that it has passed to another shard since it started.
        pub forwarded: u64,
    } tagged {
        /// Whether its node is so much slower than the others that it gives up leading.
        1 => pub slow: bool,
    }

    /// Asks for the nodes.
    pub struct DescribeCluster {}

    /// The cluster as its metadata leader knows it.
    pub struct ClusterDescription {
        /// The node that answered.
        pub metadata_leader: NodeId,
        /// Every node, by id.
        pub nodes: Vec<NodeDescription>,
        /// The partitions of all topics.
        pub partitions: u64,
        /// Those of them that are moving a replica.
        pub moving: u64,
    }

    /// What a client needs to know of a node.
    pub struct NodeDescription {
        /// The node.
        pub id: NodeId,
        /// Where clients reach it, as `host:port`.
        pub address: String,
        /// Where Kafka clients reach it, if they can.
        pub kafka_address: Option<String>,
        /// How many shards it has.
        pub shards: u16,
        /// Its rack.
        pub rack: Option<String>,
        /// The partition replicas placed on it.
        pub replicas: u64,
        /// What the operator wants of it.
        pub state: NodeState,
    }

    /// What a node tells the cluster about itself.
    pub struct Registration {
        /// The node.
        pub id: NodeId,
        /// Its data directory.
        pub directory: DirectoryId,
        /// How many shards it has.
        pub shards: u16,
        /// Where clients reach it, as `host:port`.
        pub address: String,
        /// Where peers reach it, as `host:port`.
        pub peer_address: String,
        /// Where Kafka clients reach it, if they can.
        pub kafka_address: Option<String>,
        /// Its rack.
        pub rack: Option<String>,
        /// The formats that its release has.
        pub formats: Formats,
    }

    /// A range of formats. A format covers everything that nodes store, and send to each other.
    #[derive(Copy)]
    pub struct Formats {
        /// The oldest that can be read.
        pub oldest: u16,
        /// The newest that can be written.
        pub newest: u16,
    }

    /// Sent by a node each time it starts.
    pub struct EnrollNode {
        /// The node.
        pub node: Registration,
        /// Whether its directory is new to the cluster. Such a directory replaces the node's former one.
        pub fresh: bool,
    }

    /// Admits a node.
    pub struct Enrolled {
        /// The node's replica of the metadata group.
        pub metadata_replica: ReplicaId,
    }
}

impl Formats {
    /// Those of this release.
    pub const CURRENT: Self = Self { oldest: 1, newest: FORMAT_2 };
}

/// Format 1 plus additions. A node stores or sends an addition only once its cluster has switched to this format.
pub const FORMAT_2: u16 = 2;

impl Hello {
    /// The newest protocol version that both sides speak.
    pub fn agree(&self) -> Option<u8> {
        [VERSION_2, VERSION].into_iter().find(|version| (self.min_version..=self.max_version).contains(version))
    }
}

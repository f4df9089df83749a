//! What a node is told when it starts.

mod budgets;
mod descriptors;
mod security;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use corelog_consensus::Timing;
pub use corelog_kafka::TopicDefaults;
use corelog_net::host_of;
use corelog_protocol::NodeId;
use corelog_protocol::messages::Formats;

pub use self::budgets::Budgets;
pub use self::descriptors::{DescriptorBudget, Port};
pub use self::security::{ClusterSecret, Security};

/// Who a node is, where it keeps its data, and how it finds its cluster.
#[derive(Clone, Debug)]
pub struct Config {
    /// Its id, unique in the cluster.
    pub node: NodeId,
    /// Its data directory.
    pub data_dir: PathBuf,
    /// The shard count that was asked for. A directory in use keeps its own, and refuses another.
    pub shards: Option<u16>,
    /// The shard count of a new directory if none was asked for.
    pub default_shards: u16,
    /// Replicas of one partition go to different racks where they can.
    pub rack: Option<String>,
    /// Where it listens for clients.
    pub listen: SocketAddr,
    /// The `host:port` that clients are told, if that is not `listen`.
    pub advertise: Option<String>,
    /// Where it listens for other nodes.
    pub peer_listen: SocketAddr,
    /// Where it serves HTTP.
    pub admin_listen: Option<SocketAddr>,
    /// Its port for Kafka clients.
    pub kafka: Option<KafkaConfig>,
    /// Whom it lets in.
    pub security: Security,
    /// How a new directory finds its cluster.
    pub formation: Formation,
    /// Sizes and times.
    pub tuning: Tuning,
}

impl Config {
    /// What is wrong with its certificates at `now`, or soon will be. None of it keeps a node from starting.
    pub fn certificate_findings(&self, now: Duration) -> Vec<String> {
        let Some(tls) = &self.security.tls else { return Vec::new() };
        let addresses = [Some(self.address()), Some(self.peer_address()), self.kafka_address()];
        tls.findings(&addresses.iter().flatten().map(|address| host_of(address)).collect(), now)
    }

    /// Where clients reach the node.
    pub fn address(&self) -> String {
        self.advertise.clone().unwrap_or_else(|| self.listen.to_string())
    }

    /// Where its peers reach it.
    pub fn peer_address(&self) -> String {
        let listed = match &self.formation {
            Formation::Bootstrap(founders) => founders.iter().find(|(id, _)| *id == self.node),
            Formation::Alone | Formation::Join(_) => None,
        };
        listed.map_or_else(|| self.reachable(self.peer_listen), |(_, listed)| listed.clone())
    }

    /// Where Kafka clients reach it.
    pub fn kafka_address(&self) -> Option<String> {
        self.kafka.as_ref().map(|kafka| kafka.advertise.clone().unwrap_or_else(|| self.reachable(kafka.listen)))
    }

    fn reachable(&self, listen: SocketAddr) -> String {
        match self.address().rsplit_once(':') {
            Some((host, _)) if listen.ip().is_unspecified() => format!("{host}:{}", listen.port()),
            _ => listen.to_string(),
        }
    }
}

/// A node's port for Kafka clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaConfig {
    /// Where it listens.
    pub listen: SocketAddr,
    /// The `host:port` that clients are told. Without it they are told `listen`, with the host of the node's client
    /// address if `listen` names none.
    pub advertise: Option<String>,
    /// Whether a missing topic is created for a client that asks for it.
    pub create_topics: bool,
}

/// How a node with a new data directory becomes part of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Formation {
    /// It founds a cluster of one.
    Alone,
    /// It founds a cluster with these nodes and peer addresses, its own among them, unless they already have one.
    Bootstrap(Vec<(NodeId, String)>),
    /// It asks the node at this peer address to admit it.
    Join(String),
}

/// The sizes and times of a node. None of them affects safety.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// The memory for caches, indexes, queues and connections, shared out over the shards.
    pub memory: u64,
    /// Each shard's store. Its caches shrink to fit `memory`.
    pub store: corelog_store::Config,
    /// The delays of consensus groups.
    pub consensus: Timing,
    /// How often a shard sends heartbeats. In a large cluster its links take turns.
    pub heartbeat: Duration,
    /// A link that has been silent for this long is reset.
    pub link_timeout: Duration,
    /// A shard drops its links while a write has been in flight, or no read has ended, for this long.
    pub disk_timeout: Duration,
    /// The time over which a node's delays are judged. It is slow once it has stood out for half as long again.
    pub slow_window: Duration,
    /// How long a slow node must have been well before it leads again.
    pub slow_hold: Duration,
    /// How long the sweep takes to ask every leader whether it still leads.
    pub sweep_period: Duration,
    /// How long a request waits at a shard whose metadata is behind the client's.
    pub revision_wait: Duration,
    /// How many applied entries the metadata log keeps, so that a node slightly behind needs no snapshot.
    pub metadata_tail: u64,
    /// The client connections of one shard, if `memory` allows that many.
    pub connections: usize,
    /// The process's limit on open files. Connections get what the stores and the links leave of it.
    pub open_files: usize,
    /// How long a connection may take to finish its handshake.
    pub handshake_timeout: Duration,
    /// After how long a Kafka client must log in again on its open connection.
    pub kafka_session_lifetime: Option<Duration>,
    /// A client is disconnected when it has left a frame unfinished, or its replies unread, for this long.
    pub stall_timeout: Duration,
    /// How fast the node sends records to replicas that are moving.
    pub move_bytes_per_second: u64,
    /// The size of the chunks that compaction writes, and of the spans of an index of keys.
    pub chunk_bytes: usize,
    /// How long a compaction pass over a few dirty bytes waits for more.
    pub compaction_backoff: Duration,
    /// Whether leaders and replicas even out by themselves.
    pub balance: bool,
    /// What a topic gets that a Kafka client creates without saying.
    pub topic_defaults: TopicDefaults,
    /// How long the first rebalance of a classic group waits for one more member.
    pub kafka_rebalance_delay: Duration,
    /// The formats that the node has. Only tests of upgrades change them.
    #[doc(hidden)]
    pub formats: Formats,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            memory: u64::MAX,
            store: corelog_store::Config::default(),
            consensus: Timing::default(),
            heartbeat: Duration::from_millis(100),
            link_timeout: Duration::from_secs(1),
            disk_timeout: Duration::from_secs(3),
            slow_window: Duration::from_secs(2),
            slow_hold: Duration::from_secs(30),
            sweep_period: Duration::from_secs(300),
            revision_wait: Duration::from_secs(1),
            metadata_tail: 4096,
            connections: 10_000,
            open_files: usize::MAX,
            handshake_timeout: Duration::from_secs(10),
            kafka_session_lifetime: None,
            stall_timeout: Duration::from_secs(60),
            move_bytes_per_second: 64 << 20,
            chunk_bytes: 256 << 10,
            compaction_backoff: Duration::from_secs(15),
            balance: true,
            topic_defaults: TopicDefaults::default(),
            kafka_rebalance_delay: Duration::from_secs(3),
            formats: Formats::CURRENT,
        }
    }
}

impl Tuning {
    /// The defaults, with caches and queues sized to `memory` bytes for the whole node.
    pub fn for_memory(memory: u64) -> Self {
        let unlimited = corelog_store::Config { cache_bytes: usize::MAX, ..Default::default() };
        Self { memory, store: unlimited, ..Self::default() }
    }
}

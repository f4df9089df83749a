//! The cluster under test, and the topic that a workload uses there.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use corelog_client::{Client, ClientOptions, ErrorCode, Position, TopicInfo, TopicOptions};
use tokio::task::JoinSet;

#[cfg(feature = "kafka")]
use crate::kafka;
use crate::provenance::ClusterSummary;
use crate::{Error, Result, bare};

/// The cluster under test.
#[derive(Clone, Debug)]
pub struct Target {
    servers: String,
    protocol: Protocol,
    pub(crate) timeout: Duration,
    /// Whether progress is also written when standard error is no terminal.
    pub(crate) log_progress: bool,
}

/// The PEM files that a client needs for TLS.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The authorities to trust.
    pub authority: PathBuf,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug)]
enum Protocol {
    Native(ClientOptions),
    /// The Kafka port at this address, of the node that the options reach.
    Bare(ClientOptions, SocketAddr),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Brokers),
}

/// The way to a target, as one application would have it.
#[derive(Clone)]
pub(crate) enum Connection {
    Native(Client),
    Bare(bare::Node),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Brokers),
}

/// The topic that a workload wants. Without a name it is temporary.
pub(crate) struct TopicSpec<'a> {
    pub name: Option<&'a str>,
    pub partitions: u32,
    pub replicas: Option<u32>,
}

/// The topic that a workload has.
#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub name: String,
    pub partitions: u32,
    pub replicas: u32,
}

impl From<TopicInfo> for Topic {
    fn from(TopicInfo { name, partitions, replicas, .. }: TopicInfo) -> Self {
        Self { name, partitions, replicas }
    }
}

impl Target {
    /// The cluster at `host:port[,host:port]`, where every call has `timeout`.
    pub fn new(servers: &str, options: ClientOptions, timeout: Duration) -> Self {
        let protocol = Protocol::Native(options.timeout(timeout));
        Self { servers: servers.to_owned(), protocol, timeout, log_progress: true }
    }

    /// Brokers that speak Kafka's protocol. `properties` is a file of librdkafka's settings, which replace ours.
    ///
    /// Fails in a build without the feature `kafka`.
    pub fn kafka(servers: &str, properties: Option<&Path>, tls: Option<&TlsFiles>, timeout: Duration) -> Result<Self> {
        #[cfg(feature = "kafka")]
        {
            let mut brokers = kafka::Brokers::new(servers, properties, timeout)?;
            tls.map_or(Ok(()), |files| brokers.use_tls(files))?;
            let protocol = Protocol::Kafka(brokers);
            Ok(Self { servers: servers.to_owned(), protocol, timeout, log_progress: true })
        }
        #[cfg(not(feature = "kafka"))]
        {
            let _ = (servers, properties, tls, timeout);
            Err(Error::no_kafka())
        }
    }

    /// A cluster of one node, whose Kafka port at `address` takes the records.
    pub(crate) fn bare(servers: &str, options: ClientOptions, address: SocketAddr, timeout: Duration) -> Self {
        let protocol = Protocol::Bare(options.timeout(timeout), address);
        Self { servers: servers.to_owned(), protocol, timeout, log_progress: true }
    }

    pub(crate) fn uses_librdkafka(&self) -> bool {
        !matches!(self.protocol, Protocol::Native(_) | Protocol::Bare(..))
    }

    /// The start of the command that repeats a workload.
    pub(crate) fn command(&self, workload: &str) -> String {
        if matches!(self.protocol, Protocol::Bare(..)) {
            return "corelog bench suite --only kafka-port #".to_owned();
        }
        let kafka = if self.uses_librdkafka() { format!(" --kafka {}", self.servers) } else { String::new() };
        format!("corelog bench {workload}{kafka}")
    }

    pub(crate) async fn describe(&self) -> Result<ClusterSummary> {
        let servers = self.servers.clone();
        match &self.protocol {
            Protocol::Native(options) | Protocol::Bare(options, _) => {
                let nodes = self.connect().await?.describe_nodes().await?.nodes;
                let shards = Some(nodes.iter().map(|node| usize::from(node.shards)).sum());
                Ok(ClusterSummary { protocol: "native", servers, nodes: nodes.len(), shards, tls: options.has_tls() })
            }
            #[cfg(feature = "kafka")]
            Protocol::Kafka(brokers) => {
                let (nodes, tls) = (brokers.count().await?, brokers.has_tls());
                Ok(ClusterSummary { protocol: "kafka", servers, nodes, shards: None, tls })
            }
        }
    }

    /// A link with connections of its own, as a separate application would have.
    pub(crate) async fn connection(&self) -> Result<Connection> {
        match &self.protocol {
            Protocol::Native(_) => self.connect().await.map(Connection::Native),
            Protocol::Bare(_, address) => Ok(Connection::Bare(bare::Node {
                client: self.connect().await?,
                address: *address,
                timeout: self.timeout,
            })),
            #[cfg(feature = "kafka")]
            Protocol::Kafka(brokers) => Ok(Connection::Kafka(brokers.clone())),
        }
    }

    /// Like [`Self::connection`], for what only Corelog's own client can do.
    pub(crate) async fn connect(&self) -> Result<Client> {
        match &self.protocol {
            Protocol::Native(options) | Protocol::Bare(options, _) => {
                Ok(Client::connect_with(&self.servers, options.clone()).await?)
            }
            #[cfg(feature = "kafka")]
            Protocol::Kafka(_) => Err(Error::Options("this workload needs the native port".to_owned())),
        }
    }

    /// Runs `work` on the planned topic, and removes a temporary one however the work ends.
    pub(crate) async fn with_topic<T>(
        &self,
        plan: TopicSpec<'_>,
        interrupt: impl Future<Output = ()>,
        work: impl AsyncFnOnce(&Connection, &Topic) -> Result<T>,
    ) -> Result<T> {
        let connection = self.connection().await?;
        let topic = connection.ensure(&plan).await?;
        let outcome = tokio::select! {
            outcome = work(&connection, &topic) => outcome,
            () = interrupt => Err(Error::Interrupted),
        };
        if plan.name.is_none()
            && let Err(error) = connection.delete(&topic).await
        {
            eprintln!("warning: {error}; delete the temporary topic {} yourself", topic.name);
        }
        outcome
    }
}

impl Connection {
    /// The offset of `position` in each partition.
    pub async fn offsets(&self, topic: &Topic, position: Position) -> Result<Vec<u64>> {
        match self {
            Self::Native(client) | Self::Bare(bare::Node { client, .. }) => {
                Ok(client.find_offsets(&topic.name, position).await?)
            }
            #[cfg(feature = "kafka")]
            Self::Kafka(brokers) => brokers.offsets(topic, position).await,
        }
    }

    pub async fn delete_group(&self, name: &str) -> Result {
        match self {
            Self::Native(client) | Self::Bare(bare::Node { client, .. }) => Ok(client.delete_group(name).await?),
            #[cfg(feature = "kafka")]
            Self::Kafka(brokers) => brokers.delete_group(name).await,
        }
    }

    async fn ensure(&self, plan: &TopicSpec<'_>) -> Result<Topic> {
        let name = plan.name.map_or_else(|| format!("bench-{:08x}", fastrand::u32(..)), str::to_owned);
        match self {
            Self::Native(client) | Self::Bare(bare::Node { client, .. }) => {
                Ok(ensure(client, &name, plan).await?.into())
            }
            #[cfg(feature = "kafka")]
            Self::Kafka(brokers) => brokers.ensure(&name, plan).await,
        }
    }

    async fn delete(&self, topic: &Topic) -> Result {
        match self {
            Self::Native(client) | Self::Bare(bare::Node { client, .. }) => {
                Ok(client.delete_topic(&topic.name).await?)
            }
            #[cfg(feature = "kafka")]
            Self::Kafka(brokers) => brokers.delete(topic).await,
        }
    }
}

async fn ensure(client: &Client, name: &str, plan: &TopicSpec<'_>) -> corelog_client::Result<TopicInfo> {
    let options = TopicOptions::default().partitions(plan.partitions);
    let options = plan.replicas.into_iter().fold(options, TopicOptions::replicas);
    match client.create_topic(name, options).await {
        Err(error) if plan.name.is_some() && error.code() == Some(ErrorCode::AlreadyExists) => client.topic(name).await,
        created => created,
    }
}

/// The next result of `tasks`. A task's panic goes on in the caller.
pub(crate) async fn next_result<T: 'static>(tasks: &mut JoinSet<T>) -> Option<T> {
    let joined = tasks.join_next().await?;
    Some(joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
}

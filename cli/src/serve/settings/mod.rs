//! A node's settings, as one source gives them: flags, variables or the file.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::ValueEnum;
use corelog_protocol::NodeId;
use corelog_protocol::limits::PARTITIONS_PER_TOPIC;

use super::logging;
use super::shards::Runtime;
use crate::admin::retention;
use crate::secrets::Source;
use crate::values::{self, Limit, Parsed};

const MOST_SHARDS: u16 = 1024;
/// With less, a shard has no room for a batch of the largest size beside its caches.
pub const LEAST_SHARD_MEMORY: ByteSize = ByteSize::mib(64);
/// A smaller scrub rate or reserve is most likely a number without its unit.
const LEAST_DISK_SIZE: ByteSize = ByteSize::kib(4);
const FILE_SIZES: RangeInclusive<ByteSize> = ByteSize::kib(64)..=ByteSize::gib(2);

/// Declares each setting once, for the command line, the environment and the file.
macro_rules! settings {
    ($($(#[$attribute:meta])* $key:ident: $type:ty = $parser:expr;)*) => {
        #[derive(Debug, Default, PartialEq, clap::Args)]
        pub struct Settings {
            $($(#[$attribute])* #[arg(long, value_parser = $parser)] pub $key: Option<$type>,)*
            #[arg(skip)]
            pub secrets: Secrets,
        }

        impl Settings {
            pub const KEYS: &[&str] = &[$(stringify!($key)),*];

            /// Sets one of [`Self::KEYS`].
            pub fn set(&mut self, key: &str, text: &str) -> Parsed<()> {
                match key {
                    $(stringify!($key) => self.$key = Some($parser(text)?),)*
                    _ => unreachable!("{key} is not a setting"),
                }
                Ok(())
            }

            fn or(self, lower: Self) -> Self {
                Self { $($key: self.$key.or(lower.$key),)* secrets: self.secrets.or(lower.secrets) }
            }
        }
    };
}

settings! {
    /// Where the node keeps its data [default: ./corelog-data]
    #[arg(value_name = "DIR")]
    data_dir: PathBuf = path;
    /// How many shards to run. A used data directory keeps its count [default: one a core, as far as CPU and memory limits allow]
    #[arg(value_name = "N")]
    shards: u16 = shards;
    /// Do not pin shards to cores, and allow more shards than cores
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    no_pin: bool = boolean;
    /// The runtime that shards run on: monoio, or glommio in a build with that feature [default: monoio]
    #[arg(value_name = "NAME")]
    runtime: Runtime = choice::<Runtime>;
    /// The memory for caches and queues, over all shards; 64MiB a shard at least [default: fixed sizes for each shard, within half of the memory that the process may use]
    #[arg(value_name = "SIZE")]
    memory: ByteSize = memory;
    /// The size of a log file. Disk space is freed a file at a time [default: 256MiB]
    #[arg(value_name = "SIZE")]
    file_size: ByteSize = file_size;
    /// The time within which deleted and expired records are wiped from the node's files [default: 1h]
    #[arg(value_name = "TIME")]
    erase_within: Duration = values::timeout;
    /// The time between two passes of the scrub, which verifies all stored data [default: 6h]
    #[arg(value_name = "TIME")]
    scrub_pause: Duration = values::timeout;
    /// What each shard's scrub reads in a second; 0 turns it off [default: 8MiB]
    #[arg(value_name = "SIZE")]
    scrub_rate: ByteSize = disk_size;
    /// The space that each shard holds back, to keep working when the disk is full [default: 32MiB]
    #[arg(value_name = "SIZE")]
    disk_reserve: ByteSize = disk_size;
    /// What the node sends in a second to replicas that are moving [default: 64MiB]
    #[arg(value_name = "SIZE")]
    move_rate: ByteSize = move_rate;
    /// Do not even out leaders and replicas over the nodes
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    no_balance: bool = boolean;
    /// This node's number in its cluster [default: 1]
    #[arg(value_name = "N")]
    node_id: NodeId = node_id;
    /// The rack or zone that this node is in
    #[arg(value_name = "NAME")]
    rack: String = values::stream_name;
    /// Where to listen for clients [default: 127.0.0.1:7400]
    #[arg(value_name = "ADDR")]
    listen: SocketAddr = values::socket;
    /// The HOST:PORT at which clients reach this node [default: that of --listen]
    #[arg(value_name = "ADDR")]
    advertise: String = reachable;
    /// Where to listen for other nodes [default: this node's entry in --bootstrap, or port 7401 at the host of --listen]
    #[arg(value_name = "ADDR")]
    peer_listen: SocketAddr = values::socket;
    /// Where to answer HTTP requests for /metrics, /health and /ready, or `off` [default: 127.0.0.1:7402]
    #[arg(value_name = "ADDR")]
    admin_listen: Port = port;
    /// Where to listen for Kafka clients, or `off` [default: off]
    #[arg(value_name = "ADDR")]
    kafka_listen: Port = port;
    /// The HOST:PORT at which Kafka clients reach this node [default: that of --kafka-listen, or its port at the host of --advertise]
    #[arg(value_name = "ADDR")]
    kafka_advertise: String = reachable;
    /// Create a topic that a Kafka client asks for, if it is missing and the client's user may
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    kafka_create_topics: bool = boolean;
    /// The partitions of a topic that a Kafka client creates without a number [default: 1]
    #[arg(value_name = "N")]
    kafka_default_partitions: u32 = partitions;
    /// How long such a topic keeps its records, unless the client says [default: forever]
    #[arg(value_name = "TIME")]
    kafka_default_retention: Limit<Duration> = retention::age;
    /// The most that each of its partitions keeps, unless the client says [default: unlimited]
    #[arg(value_name = "SIZE")]
    kafka_default_retention_size: Limit<u64> = retention::size;
    /// Make Kafka clients log in again on their open connections after this time [default: when their token expires]
    #[arg(value_name = "TIME")]
    kafka_session_lifetime: Duration = values::lifetime;
    /// How long the first rebalance of a classic Kafka group waits for one more member [default: 3s]
    #[arg(value_name = "TIME")]
    kafka_rebalance_delay: Duration = values::delay;
    /// The founders of the cluster and their peer addresses, the same on each of them
    #[arg(value_name = "1=PEER_ADDR,2=PEER_ADDR,…")]
    bootstrap: Founders = founders;
    /// Join the running cluster that has a node at this peer address
    #[arg(value_name = "PEER_ADDR")]
    join: String = reachable;
    /// This node's certificate, in PEM. With --tls-key and --tls-ca it turns TLS on for every port
    #[arg(value_name = "FILE")]
    tls_cert: PathBuf = path;
    /// Its private key
    #[arg(value_name = "FILE")]
    tls_key: PathBuf = path;
    /// The authorities that sign the certificates of nodes and clients
    #[arg(value_name = "FILE")]
    tls_ca: PathBuf = path;
    /// Let in only clients that show a certificate from --tls-ca. They must still log in
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    tls_require_client_cert: bool = boolean;
    /// A file that holds the first password of the user `root`, in place of CORELOG_ROOT_PASSWORD
    #[arg(value_name = "FILE")]
    root_password_file: PathBuf = path;
    /// A file that holds the secret which all nodes share, in place of CORELOG_CLUSTER_SECRET
    #[arg(value_name = "FILE")]
    cluster_secret_file: PathBuf = path;
    /// A file that holds another secret to accept while it is being changed, in place of CORELOG_SECOND_CLUSTER_SECRET
    #[arg(value_name = "FILE")]
    second_cluster_secret_file: PathBuf = path;
    /// Listen beyond loopback without authentication or without TLS
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure: bool = boolean;
    /// off, error, warn, info, debug or trace, and any levels of modules: info,corelog_shard::raft=debug [default: info]
    #[arg(value_name = "FILTER")]
    log: logging::Filter = str::parse::<logging::Filter>;
    /// text, or json for one object a line [default: text]
    #[arg(value_name = "FORMAT")]
    log_format: logging::Format = choice::<logging::Format>;
}

/// The settings that are variables only, since others can read a command line.
#[derive(Debug, Default, PartialEq)]
pub struct Secrets {
    pub root_password: Option<Source>,
    pub cluster_secret: Option<Source>,
    pub second_cluster_secret: Option<Source>,
}

impl Secrets {
    fn or(self, lower: Self) -> Self {
        Self {
            root_password: self.root_password.or(lower.root_password),
            cluster_secret: self.cluster_secret.or(lower.cluster_secret),
            second_cluster_secret: self.second_cluster_secret.or(lower.second_cluster_secret),
        }
    }
}

/// The address of a port, unless it is off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Port(pub Option<SocketAddr>);

#[derive(Clone, Debug, PartialEq)]
pub struct Founders(pub Vec<(NodeId, String)>);

impl Settings {
    /// Reads `CORELOG_*`. An empty variable counts as unset, but an empty secret is a mistake that must not open a node.
    pub fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Parsed<Self> {
        let secret = |name: &'static str| variable(name).map(|value| Source::variable(name, value)).transpose();
        let secrets = Secrets {
            root_password: secret("CORELOG_ROOT_PASSWORD")?,
            cluster_secret: secret("CORELOG_CLUSTER_SECRET")?,
            second_cluster_secret: secret("CORELOG_SECOND_CLUSTER_SECRET")?,
        };
        let mut settings = Self { secrets, ..Self::default() };
        for key in Self::KEYS {
            let name = format!("CORELOG_{}", key.to_uppercase());
            let Some(value) = variable(&name).filter(|value| !value.is_empty()) else { continue };
            let text = value.to_str().ok_or_else(|| format!("{name} is not UTF-8"))?;
            settings.set(key, text).map_err(|error| format!("{name}={text:?}: {error}"))?;
        }
        Ok(settings)
    }

    /// These settings, with `lower` filling their gaps. `bootstrap` and `join` are one choice, as are a secret and its file.
    pub fn over(self, mut lower: Self) -> Self {
        if self.bootstrap.is_some() || self.join.is_some() {
            (lower.bootstrap, lower.join) = (None, None);
        }
        let (Secrets { root_password, cluster_secret, second_cluster_secret }, hidden) =
            (&self.secrets, &mut lower.secrets);
        if root_password.is_some() || self.root_password_file.is_some() {
            (hidden.root_password, lower.root_password_file) = (None, None);
        }
        if cluster_secret.is_some() || self.cluster_secret_file.is_some() {
            (hidden.cluster_secret, lower.cluster_secret_file) = (None, None);
        }
        if second_cluster_secret.is_some() || self.second_cluster_secret_file.is_some() {
            (hidden.second_cluster_secret, lower.second_cluster_secret_file) = (None, None);
        }
        self.or(lower)
    }
}

fn path(text: &str) -> Parsed<PathBuf> {
    match text {
        "" => Err("the path is empty".to_owned()),
        _ if text.starts_with("~/") => Err("only a shell expands `~`; write the whole path".to_owned()),
        _ => Ok(text.into()),
    }
}

fn shards(text: &str) -> Parsed<u16> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST_SHARDS).contains(count));
    count.ok_or_else(|| format!("expected a number from 1 to {MOST_SHARDS}"))
}

fn partitions(text: &str) -> Parsed<u32> {
    let count = text.trim().parse().ok().filter(|count| (1..=PARTITIONS_PER_TOPIC).contains(count));
    count.ok_or_else(|| format!("expected a number from 1 to {PARTITIONS_PER_TOPIC}"))
}

fn boolean(text: &str) -> Parsed<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

fn memory(text: &str) -> Parsed<ByteSize> {
    match values::size(text)? {
        size if size < LEAST_SHARD_MEMORY => Err(format!(
            "{size} is less than the {LEAST_SHARD_MEMORY} that a shard needs; give more, with a unit, as in 4GiB"
        )),
        size => Ok(size),
    }
}

fn file_size(text: &str) -> Parsed<ByteSize> {
    let (least, most) = FILE_SIZES.into_inner();
    match values::size(text)? {
        size if FILE_SIZES.contains(&size) => Ok(size),
        size => Err(format!("{size} is not from {least} to {most}; give a size with its unit, as in 256MiB")),
    }
}

fn move_rate(text: &str) -> Parsed<ByteSize> {
    match disk_size(text)? {
        ByteSize(0) => Err("at a rate of 0 no move would end; --no-balance turns automatic moves off".to_owned()),
        rate => Ok(rate),
    }
}

fn disk_size(text: &str) -> Parsed<ByteSize> {
    match values::size(text)? {
        size if size.0 > 0 && size < LEAST_DISK_SIZE => {
            Err(format!("{size} is less than {LEAST_DISK_SIZE}; give a unit, as in 32MiB"))
        }
        size => Ok(size),
    }
}

fn node_id(text: &str) -> Parsed<NodeId> {
    text.trim().parse().map(NodeId).map_err(|_| format!("expected a node's number, from 0 to {}", u32::MAX))
}

/// An address that others connect to.
fn reachable(text: &str) -> Parsed<String> {
    let address = values::address(text)?;
    if address.ends_with(":0") || address.parse::<SocketAddr>().is_ok_and(|socket| socket.ip().is_unspecified()) {
        return Err(format!("nobody can connect to {address}; give the host and port that others should use"));
    }
    Ok(address)
}

fn port(text: &str) -> Parsed<Port> {
    (text != "off").then(|| values::socket(text)).transpose().map(Port)
}

fn founders(text: &str) -> Parsed<Founders> {
    let mut founders = Vec::new();
    for entry in text.split(',') {
        let (id, address) = entry
            .split_once('=')
            .ok_or_else(|| format!("{entry:?} is not ID=HOST:PORT, as in 1=10.0.0.1:7401,2=10.0.0.2:7401"))?;
        let founder = (node_id(id)?, reachable(address)?);
        if founders.iter().any(|(id, address)| *id == founder.0 || *address == founder.1) {
            return Err(format!("{entry:?} repeats an id or an address; give each node its own"));
        }
        founders.push(founder);
    }
    founders.sort();
    Ok(Founders(founders))
}

fn choice<T: ValueEnum>(text: &str) -> Parsed<T> {
    let names = T::value_variants().iter().map(name_of);
    T::from_str(text.trim(), true).map_err(|_| format!("expected {}", names.collect::<Vec<_>>().join(" or ")))
}

/// The word by which a choice is given.
pub fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("every choice has a name").get_name().to_owned()
}

#[cfg(test)]
pub mod tests;

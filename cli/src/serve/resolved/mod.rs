//! From settings to a node's configuration: the defaults, and the checks that span several settings.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use bytesize::ByteSize;
use corelog_node::{Config, Formation, KafkaConfig, Security, TopicDefaults, Tuning};
use corelog_protocol::NodeId;
use tracing::level_filters::LevelFilter;

use super::logging;
use super::protection::Protection;
use super::settings::{Founders, LEAST_SHARD_MEMORY, Settings, name_of};
use super::shards::Runtime;
use crate::{terminal, values};

/// The port for clients. The next two are for peers and for HTTP.
pub const DEFAULT_PORT: u16 = 7400;

/// What the process may use of the machine.
#[derive(Clone, Copy)]
pub struct Resources {
    /// The size of its CPU set.
    pub cpus: usize,
    /// How many of those its CPU quota can keep busy.
    pub cores: usize,
    pub memory: u64,
    pub open_files: usize,
}

/// Settings that are complete and agree with each other.
#[derive(Debug)]
pub struct Resolved {
    pub pin: bool,
    pub log: logging::Filter,
    pub log_format: logging::Format,
    pub runtime: Runtime,
    pub protection: Protection,
    /// Without its security, which needs the files of `protection` to be read.
    pub config: Config,
    memory: Option<ByteSize>,
}

impl Resolved {
    pub fn new(settings: Settings, resources: Resources) -> Result<Self, String> {
        let node = settings.node_id.unwrap_or(NodeId(1));
        let listen = settings.listen.unwrap_or(loopback(DEFAULT_PORT));
        let (protection, kafka) = (Protection::new(&settings)?, kafka(&settings, listen)?);
        let own_entry = settings.bootstrap.as_ref().map(|founders| own_entry(founders, node)).transpose()?;
        let peer_listen = match (settings.peer_listen, own_entry) {
            (Some(given), _) => given,
            (None, Some(entry)) => peer_socket(entry, listen)?,
            (None, None) => with_port(listen, DEFAULT_PORT + 1),
        };
        let formation = match (settings.bootstrap, settings.join) {
            (None, None) => Formation::Alone,
            (Some(founders), None) => Formation::Bootstrap(founders.0),
            (None, Some(peer)) => Formation::Join(peer),
            (Some(_), Some(_)) => return Err("--bootstrap founds a cluster and --join enters one; give one".to_owned()),
        };
        let Tuning { store, move_bytes_per_second, .. } = Tuning::default();
        // The other half is for the state of partitions and connections, and for the kernel's socket buffers.
        let default_memory = resources.memory / 2;
        let affordable = settings.memory.map_or(default_memory, |memory| memory.0) / LEAST_SHARD_MEMORY.0;
        let most_shards = u16::try_from(affordable.min(resources.cores as u64)).unwrap_or(u16::MAX);
        let mut tuning = match settings.memory {
            Some(memory) => Tuning::for_memory(memory.0),
            None => Tuning { memory: default_memory, ..Tuning::default() },
        };
        tuning.move_bytes_per_second = settings.move_rate.map_or(move_bytes_per_second, |rate| rate.0);
        tuning.balance = settings.no_balance != Some(true);
        let defaults = &mut tuning.topic_defaults;
        defaults.partitions = settings.kafka_default_partitions.unwrap_or(defaults.partitions);
        let age = settings.kafka_default_retention.and_then(|age| age.0);
        defaults.retention.age = age.map(|age| u64::try_from(age.as_millis()).unwrap_or(u64::MAX).max(1));
        defaults.retention.bytes = settings.kafka_default_retention_size.and_then(|size| size.0);
        tuning.kafka_session_lifetime = settings.kafka_session_lifetime;
        tuning.kafka_rebalance_delay = settings.kafka_rebalance_delay.unwrap_or(tuning.kafka_rebalance_delay);
        tuning.open_files = resources.open_files;
        tuning.store.file_size = settings.file_size.map_or(store.file_size, |size| size.0);
        tuning.store.erase_within = settings.erase_within.unwrap_or(store.erase_within);
        tuning.store.scrub_pause = settings.scrub_pause.unwrap_or(store.scrub_pause);
        tuning.store.scrub_bytes_per_second = settings.scrub_rate.map_or(store.scrub_bytes_per_second, |rate| rate.0);
        tuning.store.reserve_bytes = settings.disk_reserve.map_or(store.reserve_bytes, |reserve| reserve.0);
        let has_files = |shards: &u16| Tuning::least_open_files(*shards) <= resources.open_files;
        let config = Config {
            node,
            data_dir: settings.data_dir.unwrap_or_else(|| "./corelog-data".into()),
            shards: settings.shards,
            default_shards: (1..=most_shards).rfind(has_files).unwrap_or(1),
            rack: settings.rack,
            listen,
            advertise: settings.advertise,
            peer_listen,
            admin_listen: settings.admin_listen.map_or(Some(loopback(DEFAULT_PORT + 2)), |admin| admin.0),
            formation,
            kafka,
            security: Security::default(),
            tuning,
        };
        let resolved = Self {
            pin: settings.no_pin != Some(true),
            log: settings.log.unwrap_or_else(|| LevelFilter::INFO.into()),
            log_format: settings.log_format.unwrap_or_default(),
            runtime: settings.runtime.unwrap_or_default(),
            protection,
            config,
            memory: settings.memory,
        };
        resolved.check_pinning(settings.shards.unwrap_or(1).into(), resources.cpus)?;
        resolved.check_addresses()?;
        Ok(resolved)
    }

    /// Whether there are cores, memory and file descriptors for this many shards.
    pub fn check_pinning(&self, shards: usize, cores: usize) -> Result<(), String> {
        if self.pin && shards > cores {
            let cores = terminal::counted(cores as u64, "core");
            return Err(format!("{shards} shards need a core each, and this process may use {cores}; add --no-pin"));
        }
        let least = ByteSize(shards as u64 * LEAST_SHARD_MEMORY.0);
        if let Some(memory) = self.memory.filter(|memory| *memory < least) {
            return Err(format!(
                "--memory is {memory}, and {shards} shards need {LEAST_SHARD_MEMORY} each; give {least} or more, or run fewer shards"
            ));
        }
        let limit = self.config.tuning.open_files;
        let least = Tuning::least_open_files(shards.try_into().unwrap_or(u16::MAX));
        if limit < least {
            let fault = format!("the limit on open files is {limit}, and {shards} shards need {least}");
            return Err(format!("{fault}; raise `ulimit -n` or LimitNOFILE, or run fewer shards"));
        }
        Ok(())
    }

    fn check_addresses(&self) -> Result<(), String> {
        let Config { listen, advertise, peer_listen, formation, .. } = &self.config;
        if listen.ip().is_unspecified() && advertise.is_none() {
            let port = listen.port();
            return Err(format!(
                "clients cannot be sent to {listen}; add --advertise HOST:{port} with this node's host"
            ));
        }
        let unreachable = listen.ip().is_loopback() && advertise.is_none();
        if peer_listen.ip().is_unspecified() && unreachable && !matches!(formation, Formation::Bootstrap(_)) {
            return Err(format!("other nodes cannot be sent to {peer_listen}; give --peer-listen this node's address"));
        }
        let ports = self.ports();
        for (place, (flag, one)) in ports.iter().enumerate().filter(|(_, (_, one))| one.port() != 0) {
            if let Some((other, _)) = ports[place + 1..].iter().find(|(_, address)| address == one) {
                return Err(format!("{flag} and {other} are both {one}; give each a port of its own"));
            }
        }
        Ok(())
    }

    /// Every address that the node listens on, with its flag.
    pub fn ports(&self) -> Vec<(&'static str, SocketAddr)> {
        let ports = [
            ("--listen", Some(self.config.listen)),
            ("--peer-listen", Some(self.config.peer_listen)),
            ("--admin-listen", self.config.admin_listen),
            ("--kafka-listen", self.config.kafka.as_ref().map(|kafka| kafka.listen)),
        ];
        ports.into_iter().filter_map(|(flag, address)| Some((flag, address?))).collect()
    }
}

fn kafka(settings: &Settings, clients: SocketAddr) -> Result<Option<KafkaConfig>, String> {
    let create_topics = settings.kafka_create_topics == Some(true);
    if settings.kafka_listen.is_none() && (settings.kafka_advertise.is_some() || create_topics) {
        return Err("there are settings for Kafka clients, but no port for them; add --kafka-listen".to_owned());
    }
    let Some(listen) = settings.kafka_listen.and_then(|port| port.0) else { return Ok(None) };
    if settings.node_id.is_some_and(|node| i32::try_from(node.0).is_err()) {
        return Err(format!("Kafka clients know no broker above {}; give this node a lower --node-id", i32::MAX));
    }
    let (everywhere, port) = (listen.ip().is_unspecified(), listen.port());
    // The host at which other clients reach the node will do, if this port is there too.
    let host = settings.advertise.as_ref().and_then(|address| address.rsplit_once(':')).map(|(host, _)| host);
    let host = host.filter(|_| port != 0 && (everywhere || listen.ip() == clients.ip()));
    let advertise = settings.kafka_advertise.clone().or(host.map(|host| format!("{host}:{port}")));
    if everywhere && advertise.is_none() {
        return Err(format!(
            "Kafka clients cannot be sent to {listen}; add --kafka-advertise HOST:{port} with this node's host"
        ));
    }
    Ok(Some(KafkaConfig { listen, advertise, create_topics }))
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Keeps the scope of an IPv6 address.
fn with_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

fn own_entry(founders: &Founders, node: NodeId) -> Result<&str, String> {
    founders.0.iter().find(|(id, _)| *id == node).map(|(_, address)| address.as_str()).ok_or_else(|| {
        let ids = terminal::list(founders.0.iter().map(|(id, _)| id));
        format!("this is node {node}, and --bootstrap names only {ids}; correct --node-id, or use --join")
    })
}

/// A node that takes clients on every interface takes peers there too, because a host often resolves its own name to
/// loopback, and a container may not own the address at which it is reached.
fn peer_socket(entry: &str, listen: SocketAddr) -> Result<SocketAddr, String> {
    let named = entry.parse::<SocketAddr>().is_err();
    match entry.rsplit_once(':').and_then(|(_, port)| port.parse().ok()) {
        Some(port) if named && listen.ip().is_unspecified() => Ok(with_port(listen, port)),
        _ => match values::socket(entry) {
            Ok(own) if named && own.ip().is_loopback() && !listen.ip().is_loopback() => {
                Ok(with_port(listen, own.port()))
            }
            found => found.map_err(|error| format!("{error}; correct --bootstrap, or give --peer-listen")),
        },
    }
}

/// In the largest unit that loses nothing.
fn exact_size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let fitting = units.into_iter().find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift);
    fitting.map_or(bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

/// The resolved settings as a configuration file.
impl fmt::Display for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (config, store) = (&self.config, &self.config.tuning.store);
        let text = |value: &dyn fmt::Display| Some(toml::Value::from(value.to_string()));
        let size = |bytes| text(&exact_size(bytes));
        let formation = match &config.formation {
            Formation::Bootstrap(founders) => {
                ("bootstrap", text(&terminal::list(founders.iter().map(|(id, address)| format!("{id}={address}")))))
            }
            Formation::Join(peer) => ("join", text(peer)),
            Formation::Alone => ("join", None),
        };
        let kafka = config.kafka.as_ref();
        let TopicDefaults { partitions, retention } = config.tuning.topic_defaults;
        let age = retention.age.map(|age| humantime::format_duration(std::time::Duration::from_millis(age)));
        let entries = [
            ("node_id", Some(config.node.0.into())),
            ("data_dir", text(&config.data_dir.display())),
            ("shards", config.shards.map(|shards| u32::from(shards).into())),
            ("no_pin", Some((!self.pin).into())),
            ("runtime", text(&name_of(&self.runtime))),
            ("memory", self.memory.and_then(|memory| size(memory.0))),
            ("file_size", size(store.file_size)),
            ("erase_within", text(&humantime::format_duration(store.erase_within))),
            ("scrub_pause", text(&humantime::format_duration(store.scrub_pause))),
            ("scrub_rate", size(store.scrub_bytes_per_second)),
            ("disk_reserve", size(store.reserve_bytes)),
            ("move_rate", size(config.tuning.move_bytes_per_second)),
            ("no_balance", Some((!config.tuning.balance).into())),
            ("rack", config.rack.as_ref().and_then(|rack| text(rack))),
            ("listen", text(&config.listen)),
            ("advertise", config.advertise.as_ref().and_then(|address| text(address))),
            ("peer_listen", text(&config.peer_listen)),
            ("admin_listen", config.admin_listen.map_or(text(&"off"), |address| text(&address))),
            ("kafka_listen", kafka.map_or(text(&"off"), |kafka| text(&kafka.listen))),
            ("kafka_advertise", kafka.and_then(|kafka| text(kafka.advertise.as_ref()?))),
            ("kafka_create_topics", Some(kafka.is_some_and(|kafka| kafka.create_topics).into())),
            ("kafka_default_partitions", Some(partitions.into())),
            ("kafka_default_retention", age.map_or(text(&"forever"), |age| text(&age))),
            ("kafka_default_retention_size", retention.bytes.map_or(text(&"unlimited"), size)),
            (
                "kafka_session_lifetime",
                config.tuning.kafka_session_lifetime.and_then(|it| text(&humantime::format_duration(it))),
            ),
            ("kafka_rebalance_delay", text(&humantime::format_duration(config.tuning.kafka_rebalance_delay))),
            formation,
            ("log", text(&self.log)),
            ("log_format", text(&name_of(&self.log_format))),
        ];
        let entries = entries.into_iter().chain(self.protection.entries());
        let lines = entries.filter_map(|(key, value)| Some(format!("{key} = {}", value?)));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
pub mod tests;

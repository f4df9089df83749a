//! From settings to a node's configuration: the defaults, and the checks that span several settings.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use corelog_protocol::NodeId;
use corelog_shard::{Config, Formation, Tuning};
use tracing::level_filters::LevelFilter;

use super::logging;
use super::settings::{Founders, LEAST_SHARD_MEMORY, Settings, name_of};
use super::shards::Runtime;
use crate::{terminal, values};

/// The port for clients. The next two are for peers and for HTTP.
pub const DEFAULT_PORT: u16 = 7400;

/// What the process may use of the machine.
#[derive(Clone, Copy)]
pub struct Room {
    /// The size of its CPU set.
    pub cpus: usize,
    /// How many of those its CPU quota can keep busy.
    pub cores: usize,
    pub memory: u64,
}

/// Settings that are complete and agree with each other.
#[derive(Debug)]
pub struct Plan {
    pub pin: bool,
    pub log: LevelFilter,
    pub log_format: logging::Format,
    pub runtime: Runtime,
    node: NodeId,
    data_dir: PathBuf,
    shards: Option<u16>,
    default_shards: u16,
    memory: Option<ByteSize>,
    default_memory: u64,
    file_size: u64,
    erase_within: Duration,
    scrub_pause: Duration,
    scrub_rate: u64,
    disk_reserve: u64,
    move_rate: u64,
    balance: bool,
    rack: Option<String>,
    listen: SocketAddr,
    advertise: Option<String>,
    peer_listen: SocketAddr,
    admin_listen: Option<SocketAddr>,
    formation: Formation,
}

impl Plan {
    pub fn new(settings: Settings, room: Room) -> Result<Self, String> {
        let node = settings.node_id.unwrap_or(NodeId(1));
        let listen = settings.listen.unwrap_or(loopback(DEFAULT_PORT));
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
        let default_memory = room.memory / 2;
        let affordable = settings.memory.map_or(default_memory, |memory| memory.0) / LEAST_SHARD_MEMORY.0;
        let plan = Self {
            pin: settings.no_pin != Some(true),
            log: settings.log.unwrap_or(LevelFilter::INFO),
            log_format: settings.log_format.unwrap_or_default(),
            runtime: settings.runtime.unwrap_or_default(),
            node,
            data_dir: settings.data_dir.unwrap_or_else(|| "./corelog-data".into()),
            shards: settings.shards,
            default_shards: u16::try_from(affordable.min(room.cores as u64).max(1)).unwrap_or(u16::MAX),
            memory: settings.memory,
            default_memory,
            file_size: settings.file_size.map_or(store.file_size, |size| size.0),
            erase_within: settings.erase_within.unwrap_or(store.erase_within),
            scrub_pause: settings.scrub_pause.unwrap_or(store.scrub_pause),
            scrub_rate: settings.scrub_rate.map_or(store.scrub_bytes_per_second, |rate| rate.0),
            disk_reserve: settings.disk_reserve.map_or(store.reserve_bytes, |reserve| reserve.0),
            move_rate: settings.move_rate.map_or(move_bytes_per_second, |rate| rate.0),
            balance: settings.no_balance != Some(true),
            rack: settings.rack,
            listen,
            advertise: settings.advertise,
            peer_listen,
            admin_listen: settings.admin_listen.map_or(Some(loopback(DEFAULT_PORT + 2)), |admin| admin.0),
            formation,
        };
        plan.check_pinning(plan.shards.unwrap_or(1).into(), room.cpus)?;
        plan.check_addresses()?;
        Ok(plan)
    }

    /// Whether there are cores and memory for this many shards.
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
        Ok(())
    }

    fn check_addresses(&self) -> Result<(), String> {
        let Self { listen, peer_listen, .. } = self;
        if listen.ip().is_unspecified() && self.advertise.is_none() {
            let port = listen.port();
            return Err(format!(
                "clients cannot be sent to {listen}; add --advertise HOST:{port} with this node's host"
            ));
        }
        let unreachable = listen.ip().is_loopback() && self.advertise.is_none();
        if peer_listen.ip().is_unspecified() && unreachable && !matches!(self.formation, Formation::Bootstrap(_)) {
            return Err(format!("other nodes cannot be sent to {peer_listen}; give --peer-listen this node's address"));
        }
        let admin = self.admin_listen.as_ref();
        for (flags, one, other) in [
            ("--listen and --peer-listen", listen, Some(peer_listen)),
            ("--listen and --admin-listen", listen, admin),
            ("--peer-listen and --admin-listen", peer_listen, admin),
        ] {
            if Some(one) == other && one.port() != 0 {
                return Err(format!("{flags} are both {one}; give each a port of its own"));
            }
        }
        Ok(())
    }

    pub fn config(&self) -> Config {
        let mut tuning = match self.memory {
            Some(memory) => Tuning::for_memory(memory.0),
            None => Tuning { memory: self.default_memory, ..Tuning::default() },
        };
        tuning.move_bytes_per_second = self.move_rate;
        tuning.balance = self.balance;
        tuning.store.file_size = self.file_size;
        tuning.store.erase_within = self.erase_within;
        tuning.store.scrub_pause = self.scrub_pause;
        tuning.store.scrub_bytes_per_second = self.scrub_rate;
        tuning.store.reserve_bytes = self.disk_reserve;
        Config {
            node: self.node,
            data_dir: self.data_dir.clone(),
            shards: self.shards,
            default_shards: self.default_shards,
            rack: self.rack.clone(),
            listen: self.listen,
            advertise: self.advertise.clone(),
            peer_listen: self.peer_listen,
            admin_listen: self.admin_listen,
            kafka: None,
            security: Default::default(),
            formation: self.formation.clone(),
            tuning,
        }
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// It keeps the scope of an IPv6 address.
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

/// The plan as a configuration file.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |value: &dyn fmt::Display| Some(toml::Value::from(value.to_string()));
        let size = |bytes| text(&exact_size(bytes));
        let formation = match &self.formation {
            Formation::Bootstrap(founders) => {
                ("bootstrap", text(&terminal::list(founders.iter().map(|(id, address)| format!("{id}={address}")))))
            }
            Formation::Join(peer) => ("join", text(peer)),
            Formation::Alone => ("join", None),
        };
        let entries = [
            ("node_id", Some(self.node.0.into())),
            ("data_dir", text(&self.data_dir.display())),
            ("shards", self.shards.map(|shards| u32::from(shards).into())),
            ("no_pin", Some((!self.pin).into())),
            ("runtime", text(&name_of(&self.runtime))),
            ("memory", self.memory.and_then(|memory| size(memory.0))),
            ("file_size", size(self.file_size)),
            ("erase_within", text(&humantime::format_duration(self.erase_within))),
            ("scrub_pause", text(&humantime::format_duration(self.scrub_pause))),
            ("scrub_rate", size(self.scrub_rate)),
            ("disk_reserve", size(self.disk_reserve)),
            ("move_rate", size(self.move_rate)),
            ("no_balance", Some((!self.balance).into())),
            ("rack", self.rack.as_ref().and_then(|rack| text(rack))),
            ("listen", text(&self.listen)),
            ("advertise", self.advertise.as_ref().and_then(|address| text(address))),
            ("peer_listen", text(&self.peer_listen)),
            ("admin_listen", self.admin_listen.map_or(text(&"off"), |address| text(&address))),
            formation,
            ("log", text(&self.log)),
            ("log_format", text(&name_of(&self.log_format))),
        ];
        let lines = entries.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?)));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
pub mod tests {
    use super::super::settings::tests::given;
    use super::*;

    pub fn planned(settings: Settings) -> Result<Plan, String> {
        Plan::new(settings, Room { cpus: 4, cores: 4, memory: 16 << 30 })
    }

    fn plan(pairs: &[(&str, &str)]) -> Result<Plan, String> {
        planned(given(pairs))
    }

    #[test]
    fn without_settings_a_node_runs_alone_on_loopback_with_a_shard_a_core() {
        let config = plan(&[]).unwrap().config();
        assert_eq!((config.listen, config.peer_listen), (loopback(7400), loopback(7401)));
        assert_eq!((config.admin_listen, config.shards, config.default_shards), (Some(loopback(7402)), None, 4));
        assert!(matches!(config.formation, Formation::Alone));
    }

    #[test]
    fn a_founder_listens_for_peers_at_its_own_entry() {
        let by_address = plan(&[("node_id", "2"), ("bootstrap", "1=127.0.0.1:9001,2=127.0.0.2:9002")]);
        assert_eq!(by_address.unwrap().peer_listen.to_string(), "127.0.0.2:9002");

        let by_name = plan(&[("listen", "0.0.0.0:7400"), ("advertise", "one:7400"), ("bootstrap", "1=one:9001")]);
        assert_eq!(by_name.unwrap().peer_listen.to_string(), "0.0.0.0:9001");
    }

    #[test]
    fn the_scrub_and_the_reserve_reach_the_store() {
        let pairs = [("memory", "1GiB"), ("scrub_pause", "2s"), ("scrub_rate", "0"), ("disk_reserve", "1MiB")];
        let store = plan(&pairs).unwrap().config().tuning.store;
        assert_eq!((store.scrub_pause.as_secs(), store.scrub_bytes_per_second, store.reserve_bytes), (2, 0, 1 << 20));
    }

    #[test]
    fn the_file_size_and_the_moves_reach_the_tuning() {
        let tuning =
            plan(&[("file_size", "1MiB"), ("move_rate", "2MiB"), ("no_balance", "true")]).unwrap().config().tuning;
        assert_eq!((tuning.store.file_size, tuning.move_bytes_per_second, tuning.balance), (1 << 20, 2 << 20, false));
    }

    #[test]
    fn the_time_to_erase_reaches_the_store() {
        assert_eq!(plan(&[("erase_within", "5m")]).unwrap().config().tuning.store.erase_within.as_secs(), 300);
    }

    #[test]
    fn the_peer_port_is_where_other_hosts_can_reach_it() {
        for (pairs, expected) in [
            (&[("listen", "192.0.2.4:7400"), ("join", "192.0.2.1:7401")][..], "192.0.2.4:7401"),
            (&[("listen", "[::]:7400"), ("advertise", "four:7400"), ("join", "one:7401")], "[::]:7401"),
            (&[("listen", "[2001:db8::1]:7400")], "[2001:db8::1]:7401"),
            (&[("listen", "192.0.2.1:7400"), ("bootstrap", "1=localhost:9001")], "192.0.2.1:9001"),
        ] {
            assert_eq!(plan(pairs).unwrap().peer_listen.to_string(), expected);
        }
    }

    #[test]
    fn the_defaults_keep_within_a_cpu_quota_and_a_memory_limit() {
        let within = |cores, memory| {
            let config = Plan::new(Settings::default(), Room { cpus: 8, cores, memory }).unwrap().config();
            (config.default_shards, config.tuning.memory)
        };
        assert_eq!(within(3, 4 << 30), (3, 2 << 30));
        assert_eq!(within(8, 256 << 20), (2, 128 << 20));
        assert_eq!(within(8, 100 << 20), (1, 50 << 20));
    }

    #[test]
    fn little_memory_means_fewer_shards_unless_they_were_asked_for() {
        assert_eq!(plan(&[("memory", "150MiB")]).unwrap().default_shards, 2);
        assert!(plan(&[("memory", "150MiB"), ("shards", "3")]).unwrap_err().contains("give 192.0 MiB or more"));
    }

    #[test]
    fn more_shards_than_cores_need_no_pin() {
        assert!(plan(&[("shards", "5")]).unwrap_err().contains("--no-pin"));
        assert!(!plan(&[("shards", "5"), ("no_pin", "true")]).unwrap().pin);
    }

    #[test]
    fn settings_that_disagree_are_refused_with_the_remedy() {
        for (pairs, remedy) in [
            (&[("listen", "0.0.0.0:7400")][..], "--advertise"),
            (&[("peer_listen", "0.0.0.0:7401")], "this node's address"),
            (&[("listen", "127.0.0.1:7401")], "a port of its own"),
            (&[("node_id", "3"), ("bootstrap", "1=127.0.0.1:1")], "correct --node-id"),
            (&[("join", "127.0.0.1:2"), ("bootstrap", "1=127.0.0.1:1")], "give one"),
        ] {
            let error = plan(pairs).unwrap_err();
            assert!(error.contains(remedy), "{error}");
        }
    }
}

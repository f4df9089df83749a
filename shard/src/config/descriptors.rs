//! Sharing out the limit on open files, so that connections never take what the stores and the links need.
//!
//! A socket counts against its port's [`corelog_net::DescriptorPermits`] from its accepting until it is admitted, and
//! from then on against its shard's connections, or against the links.

use corelog_metadata::View;

use super::{Config, Tuning};

/// For the listeners, the log, signals, certificates, the identity file, name lookups, and sockets that are closing.
const PER_NODE: usize = 64;
/// For a shard's store, its runtime, and its links to nodes that are yet to join.
const PER_SHARD: usize = corelog_store::MAX_DESCRIPTORS + 16;
/// A link's connection, and another that is being made to replace it.
const PER_LINK: usize = 2;
/// With fewer for connections, the nodes of a small cluster would crowd each other out at the peer port.
const FEWEST_SPARE: usize = 256;

/// A port that a node listens on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// For native clients.
    Client,
    /// For other nodes.
    Peer,
    /// HTTP for probes and metrics.
    Admin,
    /// For Kafka clients.
    Kafka,
}

/// The descriptors that a node can spare for sockets.
#[derive(Clone, Copy, Debug)]
pub struct DescriptorBudget {
    spare: usize,
    shards: usize,
    has_kafka: bool,
}

impl DescriptorBudget {
    pub(super) fn new(config: &Config, shards: u16) -> Self {
        let spare = config.tuning.open_files.saturating_sub(Tuning::least_open_files(shards)) + FEWEST_SPARE;
        Self { spare, shards: shards.into(), has_kafka: config.kafka.is_some() }
    }

    /// How many sockets of a port may be open and not yet admitted.
    pub fn permits(&self, port: Port) -> usize {
        match port {
            Port::Kafka if !self.has_kafka => 0,
            Port::Client | Port::Kafka => self.spare / 16,
            Port::Peer | Port::Admin => self.spare / 32,
        }
    }

    /// How many of those may be in their handshake at shard 0. The rest are closing, or on their way to a shard.
    pub fn handshakes(&self, port: Port) -> usize {
        self.permits(port) / if port == Port::Kafka { 4 } else { 2 } + 1
    }

    /// How many Kafka clients may be logging in at one shard.
    pub(crate) fn kafka_logins(&self) -> usize {
        (self.permits(Port::Kafka) / 2 / self.shards).max(1)
    }

    /// How many clients one shard may admit, beside the links to the nodes of `view`.
    pub(crate) fn connections(&self, view: Option<&View>) -> usize {
        // Moving a socket to its shard duplicates it, and the original is closed only with the next submission.
        let moving = [Port::Client, Port::Kafka, Port::Peer].map(|port| 2 * self.permits(port));
        let pending = moving.iter().sum::<usize>() + self.permits(Port::Admin);
        let nodes = view.into_iter().flat_map(View::nodes);
        let links: usize = nodes.map(|node| links_between(self.shards, node.registration.shards.into())).sum();
        // An operator needs at least one connection to repair the shortage.
        ((self.spare - pending).saturating_sub(links * PER_LINK) / self.shards).max(1)
    }
}

impl Tuning {
    /// The lowest limit on open files under which a node of `shards` shards can serve.
    pub fn least_open_files(shards: u16) -> usize {
        PER_NODE + usize::from(shards) * PER_SHARD + FEWEST_SPARE
    }
}

/// Two shards are linked if some slot falls on both, which makes the least common multiple.
fn links_between(ours: usize, theirs: usize) -> usize {
    (1..=theirs).map(|factor| factor * ours).find(|multiple| multiple % theirs == 0).unwrap_or(0)
}

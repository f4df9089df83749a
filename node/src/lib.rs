//! A Corelog node: its data directory, its start, its listeners, its metrics page, and the offline tools.
//!
//! [`Node::open`] locks a data directory and yields one [`ShardRunner`] for each shard. Each runs on a thread of its
//! own, or as a task of the simulation, until [`Node::stop`].

mod data_dir;
mod expiry;
mod exporter;
mod format_switch;
mod formation;
mod inner;
mod listeners;
mod node;
mod notices;
mod offline;
mod progress_writer;
mod rebuild;
mod reshard;
mod runner;
mod stranded;

pub use corelog_net::{Pem, PemPart, Tls, TlsError};
pub use corelog_shard::NodeError;
pub use corelog_shard::config::{ClusterSecret, Config, Formation, KafkaConfig, Security, TopicDefaults, Tuning};
pub use corelog_shard::metrics::Usage;

pub use self::data_dir::{IdentityReport, inspect_identity};
pub use self::node::Node;
pub use self::offline::OfflineError;
pub use self::rebuild::{Forecast, Losses, Survivor};
pub use self::reshard::{ReshardProgress, Resharded, reshard};
pub use self::runner::ShardRunner;
pub use self::stranded::Stranded;

//! One core of a Corelog node at work.
//!
//! [`Node::open`] claims a data directory and yields one [`Seat`] for each shard. Each seat runs on a thread of its
//! own, or as a task of the simulation, until [`Node::stop`].
//!
//! A shard is one loop over parts that each own their state: client connections, peer links, the router, the
//! partitions, the reconciler and, on shard 0, the coordinator of the metadata group. Small tasks move bytes between
//! sockets and queues, and decide nothing.

mod budgets;
mod call;
mod clients;
mod clock;
mod config;
mod coordinator;
mod error;
mod forwarded;
mod gate;
mod groups;
mod kafka;
mod links;
mod login;
mod mail;
mod metrics;
mod net;
mod node;
pub mod offline;
mod partitions;
mod ports;
mod quotas;
mod reconciler;
mod router;
mod security;
mod shard;

pub use config::{Config, Formation, KafkaConfig, Tuning};
pub use error::NodeError;
#[doc(hidden)]
pub use links::probe::{PeerContent, read_peer_frame};
pub use metrics::Usage;
pub use node::identity::{IdentityReport, inspect_identity};
pub use node::{Node, Seat};
pub use security::{ClusterSecret, Pem, PemPart, Security, Tls, TlsError};

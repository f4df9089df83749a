//! A Kafka client that works a batch at a time, as the native client does, so that the suite can compare the ports and
//! not their clients. It knows one node, and retries nothing.

mod producer;
mod reader;
mod wire;

use std::net::SocketAddr;
use std::time::Duration;

use corelog_client::Client;

pub(crate) use self::producer::{Producer, Receipt};
pub(crate) use self::reader::Reader;
pub(crate) use self::wire::log_in_plainly;

/// A node's Kafka port, and its native one for topics and offsets.
#[derive(Clone)]
pub(crate) struct Node {
    pub client: Client,
    pub address: SocketAddr,
    pub timeout: Duration,
}

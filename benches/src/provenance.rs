//! When, with what and on what a result was measured.

use std::fmt;
use std::time::SystemTime;

use serde::Serialize;

use crate::suite::Machine;
use crate::text::printable;
use crate::{Result, Target};

/// When, with what and on what a run was made.
#[derive(Clone, Debug, Serialize)]
pub struct Provenance {
    date: String,
    /// Of the load generator, as is the machine.
    version: &'static str,
    machine: Machine,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<ClusterSummary>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ClusterSummary {
    pub protocol: &'static str,
    pub servers: String,
    pub nodes: usize,
    /// Of all nodes. Kafka's protocol does not tell.
    pub shards: Option<usize>,
    pub tls: bool,
}

/// A result with its provenance. In JSON the fields of both stand side by side.
#[derive(Debug, Serialize)]
pub struct Attributed<'a, T> {
    #[serde(flatten)]
    pub(crate) provenance: &'a Provenance,
    #[serde(flatten)]
    pub(crate) result: &'a T,
}

impl Provenance {
    /// Of a run that starts now, and needs no cluster.
    pub fn local() -> Self {
        Self { date: now(), version: env!("CARGO_PKG_VERSION"), machine: Machine::describe(), cluster: None }
    }

    /// Of a run that starts now against `target`.
    pub async fn of(target: &Target) -> Result<Self> {
        Ok(Self { cluster: Some(target.describe().await?), ..Self::local() })
    }

    /// Joins it to the run's result.
    pub fn attribute<'a, T>(&'a self, result: &'a T) -> Attributed<'a, T> {
        Attributed { provenance: self, result }
    }
}

/// In RFC 3339 and UTC.
pub(crate) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Corelog {}; {}; {}", self.version, self.date, printable(&self.machine.to_string()))?;
        self.cluster.iter().try_for_each(|cluster| write!(f, "\ncluster: {cluster}"))
    }
}

impl fmt::Display for ClusterSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |count: usize, of: &str| format!("{count} {of}{}", if count == 1 { "" } else { "s" });
        let shards = self.shards.map(|shards| format!(", {} in all", count(shards, "shard"))).unwrap_or_default();
        let (nodes, tls) = (count(self.nodes, "node"), if self.tls { "with" } else { "without" });
        write!(f, "{nodes}{shards}, at {}; {} protocol, {tls} TLS", printable(&self.servers), self.protocol)
    }
}

impl<T: fmt::Display> fmt::Display for Attributed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", self.provenance, self.result)
    }
}

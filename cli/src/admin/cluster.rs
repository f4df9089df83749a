//! `corelog cluster`.

use corelog_client::{ClusterStatus, NodeState, NodeStatus};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::{or_dash, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, and count the partitions that lack a leader or a replica
    Status,
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let Self::Status = self;
        let status = connection.open().await?.cluster_status().await?;
        connection.show(status_json(&status), status_text(&status))
    }
}

fn status_json(status: &ClusterStatus) -> Value {
    let node = |it: &NodeStatus| {
        json!({
            "id": it.id,
            "address": it.address,
            "rack": it.rack,
            "alive": it.alive,
            "state": state_name(it.state),
            "shards": it.shards,
            "replicas": it.replicas,
            "leaders": it.leaders,
            "forwarded": it.forwarded,
        })
    };
    json!({
        "metadata_leader": status.metadata_leader,
        "nodes": Value::from_iter(status.nodes.iter().map(node)),
        "leaderless": status.leaderless,
        "under_replicated": status.under_replicated,
        "moving": status.moving,
    })
}

pub fn status_text(status: &ClusterStatus) -> String {
    let ClusterStatus { metadata_leader, nodes, leaderless, under_replicated, moving, .. } = status;
    let row = |it: &NodeStatus| {
        let life = if it.alive { "alive" } else { "down" };
        [
            it.id.to_string(),
            it.address.clone(),
            or_dash(it.rack.as_ref()),
            if it.state == NodeState::Active { life.to_owned() } else { format!("{life},{}", state_name(it.state)) },
            it.shards.to_string(),
            it.replicas.to_string(),
            it.leaders.to_string(),
        ]
    };
    let nodes = table(["NODE", "ADDRESS", "RACK", "STATE", "SHARDS", "REPLICAS", "LEADERS"], nodes.iter().map(row));
    let partitions =
        format!("partitions: {leaderless} leaderless, {under_replicated} under-replicated, {moving} moving");
    format!("metadata leader: node {metadata_leader}\n{partitions}\n\n{nodes}")
}

pub fn state_name(state: NodeState) -> &'static str {
    match state {
        NodeState::Active => "active",
        NodeState::Draining => "draining",
        NodeState::Removing => "removing",
        _ => "unknown",
    }
}

//! `corelog cluster`.

use bytesize::ByteSize;
use corelog_client::{ClusterStatus, DiskStatus, NodeState, NodeStatus, QuorumStatus};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::{or_dash, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, and count the partitions that lack a leader or a replica
    Status,
    /// Show the size and the free space of each node's disk
    Disks,
    /// Show how far each node's replica of the metadata has come
    Quorum,
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.open().await?;
        match self {
            Self::Status => {
                let status = client.cluster_status().await?;
                connection.show(status_json(&status), status_text(&status))
            }
            Self::Disks => show_disks(&client.disks().await?, connection),
            Self::Quorum => show_quorum(&client.quorum().await?, connection),
        }
    }
}

fn show_disks(disks: &[DiskStatus], connection: &Connection) -> Result {
    let json = disks.iter().map(|DiskStatus { node, directory, total_bytes, usable_bytes, .. }| {
        json!({"node": node, "directory": directory, "total_bytes": total_bytes, "usable_bytes": usable_bytes})
    });
    let rows = disks.iter().map(|it| {
        let [total, usable] = [it.total_bytes, it.usable_bytes].map(|bytes| ByteSize(bytes).to_string());
        [it.node.to_string(), it.directory.escape_debug().to_string(), total, usable]
    });
    connection.show(Value::from_iter(json), table(["NODE", "DIRECTORY", "TOTAL", "USABLE"], rows))
}

fn show_quorum(
    QuorumStatus { leader, term, committed, replicas, .. }: &QuorumStatus,
    connection: &Connection,
) -> Result {
    let json =
        replicas.iter().map(|it| json!({"node": it.node, "voter": it.voter, "held": it.held, "in_sync": it.in_sync}));
    let json = json!({"leader": leader, "term": term, "committed": committed, "replicas": Value::from_iter(json)});
    let rows = replicas.iter().map(|it| {
        let (role, in_sync) = (if it.voter { "voter" } else { "learner" }, if it.in_sync { "yes" } else { "no" });
        [it.node.to_string(), role.to_owned(), it.held.to_string(), in_sync.to_owned()]
    });
    let rows = table(["NODE", "ROLE", "HELD", "IN SYNC"], rows);
    connection.show(json, format!("node {leader} leads in term {term}, and has committed entry {committed}\n\n{rows}"))
}

fn status_json(status: &ClusterStatus) -> Value {
    let node = |it: &NodeStatus| {
        json!({
            "id": it.id,
            "address": it.address,
            "rack": it.rack,
            "alive": it.alive,
            "slow": it.slow,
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
        let life = match (it.alive, it.slow) {
            (true, false) => "alive",
            (true, true) => "alive,slow",
            (false, _) => "down",
        };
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

//! `corelog node`.

use corelog_client::{Client, NodeProgress, NodeState};
use serde_json::{Value, json};

use super::cluster::state_name;
use super::waiting::{Waiting, lost_sight};
use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::terminal::{Confirmation, counted};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move leaders and replicas off a node, as far as other nodes can take them, and give it no new ones
    Drain {
        #[command(flatten)]
        node: Node,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Let a drained node take leaders and replicas again, or call off its removal
    Resume(Node),
    /// Copy a node's replicas to other nodes, whether it runs or is dead, and then forget it
    Remove {
        #[command(flatten)]
        node: Node,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(clap::Args)]
pub struct Node {
    /// The node's id
    id: u32,
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.open().await?;
        let (id, progress) = match self {
            Self::Drain { node: Node { id }, waiting } => {
                client.drain_node(id).await?;
                (id, follow(&client, id, NodeState::Draining, &waiting).await?)
            }
            Self::Resume(Node { id }) => {
                client.resume_node(id).await?;
                (id, client.node_progress(id).await?)
            }
            Self::Remove { node: Node { id }, confirmation, waiting } => {
                // The cluster's refusal of an unknown node needs no consent.
                if client.node_progress(id).await?.is_some() {
                    confirmation
                        .require(&format!("remove node {id} for good, so that its data directory is refused"))?;
                }
                client.remove_node(id).await?;
                (id, follow(&client, id, NodeState::Removing, &waiting).await?)
            }
        };
        connection.show(progress_json(id, progress.as_ref()), outcome(id, progress.as_ref()))
    }
}

/// Waits until the node is drained or gone, and returns how it stands then.
async fn follow(client: &Client, id: u32, wanted: NodeState, waiting: &Waiting) -> Result<Option<NodeProgress>> {
    let mut last = None;
    let look = async || {
        last = client.node_progress(id).await.map_err(lost_sight)?;
        match &last {
            Some(progress) if progress.state != wanted => {
                Err(Failure::Failed(format!("another command has made node {id} {}", state_name(progress.state))))
            }
            Some(progress) if !progress.is_drained() => Ok(Some(remainder(id, progress))),
            _ => Ok(None),
        }
    };
    waiting.until_done(look).await?;
    Ok(last)
}

fn remainder(id: u32, progress: &NodeProgress) -> String {
    let (replicas, leaders) = (counted(progress.replicas, "replica"), counted(progress.leaders, "partition"));
    let mut line = format!("node {id} holds {replicas} ({} moving) and leads {leaders}", progress.moving);
    if progress.state == NodeState::Removing && progress.stranded > 0 {
        line += &format!("; {} cannot move until more nodes are up", progress.stranded);
    } else if progress.sole > 0 {
        let sole = counted(progress.sole, "partition");
        line += &format!("; no other node can take or lead {sole} until one is active and up, with room on its disk");
    }
    line
}

fn outcome(id: u32, progress: Option<&NodeProgress>) -> String {
    let Some(progress) = progress else { return format!("removed node {id}") };
    if progress.state == NodeState::Active {
        return format!("node {id} is active");
    }
    if !progress.is_drained() {
        return format!("{}: {}", state_name(progress.state), remainder(id, progress));
    }
    let mut text = format!("drained node {id}");
    if progress.stranded > 0 {
        let kept = counted(progress.stranded, "replica");
        text += &format!(" of its leaderships only: it keeps {kept}, which no other node can take");
    }
    text
}

fn progress_json(id: u32, progress: Option<&NodeProgress>) -> Value {
    let count = |of: fn(&NodeProgress) -> u64| progress.map_or(0, of);
    json!({
        "id": id,
        "state": progress.map_or("removed", |it| state_name(it.state)),
        "done": progress.is_none_or(|it| it.state == NodeState::Active || it.is_drained()),
        "replicas": count(|it| it.replicas),
        "moving": count(|it| it.moving),
        "stranded": count(|it| it.stranded),
        "leaders": count(|it| it.leaders),
    })
}

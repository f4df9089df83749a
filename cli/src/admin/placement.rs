//! `corelog topic reassign`, `corelog topic placement` and `corelog topic elect`.

use clap::ArgGroup;
use corelog_client::{Client, PartitionPlacement};
use serde_json::{Value, json};

use super::waiting::{Waiting, lost_sight};
use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::{list, or_dash, table};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("wish").required(true).args(["to", "cancel", "unpin"]))]
pub struct Reassignment {
    /// The partition
    #[arg(long, value_name = "N")]
    partition: u32,
    /// Its nodes, the preferred leader first
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    to: Vec<u32>,
    /// Call off its reassignment or move, and pin it to the nodes that it had before
    #[arg(long)]
    cancel: bool,
    /// Leave its placement to the cluster again
    #[arg(long)]
    unpin: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Reassignment {
    pub async fn run(self, client: &Client, topic: &str, connection: &Connection) -> Result {
        let number = self.partition;
        if self.cancel {
            client.cancel_reassignment(topic, number).await?;
        } else if self.unpin {
            client.unpin(topic, number).await?;
        } else {
            client.reassign(topic, number, &self.to).await?;
        }
        let mut last = None;
        let look = async || {
            last = client.placement(topic).await.map_err(lost_sight)?.into_iter().nth(number as usize);
            Ok(last.as_ref().filter(|it| it.pinned.as_ref().is_some_and(|pinned| *pinned != it.replicas)).map(text))
        };
        self.waiting.until_done(look).await?;
        connection.show(last.as_ref().map_or(Value::Null, placement_json), or_dash(last.as_ref().map(text)))
    }
}

pub async fn show(client: &Client, topic: &str, connection: &Connection) -> Result {
    let (placements, sizes) = (client.placement(topic).await?, client.partition_sizes(topic).await?);
    let sized = || placements.iter().zip(&sizes);
    let json = sized().map(|(it, bytes)| {
        let mut json = placement_json(it);
        json["bytes"] = json!(bytes);
        json
    });
    let rows = sized().map(|(it, bytes)| {
        [it.partition.to_string(), list(&it.replicas), or_dash(it.pinned.as_ref().map(list)), bytes.to_string()]
    });
    connection.show(Value::from_iter(json), table(["PARTITION", "REPLICAS", "PINNED TO", "BYTES"], rows))
}

pub async fn elect(client: &Client, topic: &str, connection: &Connection) -> Result {
    client.elect_preferred_leaders(topic).await?;
    connection.show(json!({"name": topic, "elected": true}), format!("the preferred replicas lead topic {topic}"))
}

fn placement_json(it: &PartitionPlacement) -> Value {
    json!({"partition": it.partition, "replicas": it.replicas, "pinned": it.pinned})
}

fn text(it: &PartitionPlacement) -> String {
    let pin = it.pinned.as_ref().map_or_else(|| "not pinned".to_owned(), |nodes| format!("pinned to {}", list(nodes)));
    format!("partition {} is on nodes {}, and {pin}", it.partition, list(&it.replicas))
}

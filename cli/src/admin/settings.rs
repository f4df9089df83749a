//! A topic's settings by their names in Kafka, and the nodes of its partitions.

use corelog_client::Client;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::table;
use crate::values::Parsed;

/// The nodes of each partition.
#[derive(Clone)]
pub struct Assignment(pub Vec<Vec<u32>>);

pub fn assignment(text: &str) -> Parsed<Assignment> {
    let nodes = |partition: &str| partition.split(':').map(|node| node.trim().parse().ok()).collect();
    let parsed: Option<_> = text.split(',').map(nodes).collect();
    parsed.map(Assignment).ok_or_else(|| "expected the nodes of each partition, such as 1:2,2:3".to_owned())
}

pub fn setting(text: &str) -> Parsed<(String, String)> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, such as max.message.bytes=100000")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub async fn alter(client: &Client, topic: &str, set: &[(String, String)], unset: &[String]) -> Result {
    let set = set.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
    let changes: Vec<_> = set.chain(unset.iter().map(|name| (name.as_str(), None))).collect();
    if !changes.is_empty() {
        client.alter_topic_settings(topic, &changes).await?;
    }
    Ok(())
}

pub async fn show(client: &Client, topic: &str, connection: &Connection) -> Result {
    let settings = client.topic_settings(topic).await?;
    let json = settings.iter().map(|it| json!({"name": it.name, "value": it.value, "declared": it.declared}));
    let source = |declared| if declared { "topic" } else { "default" }.to_owned();
    let rows = settings.iter().map(|it| [it.name.clone(), it.value.clone(), source(it.declared)]);
    connection.show(Value::from_iter(json), table(["SETTING", "VALUE", "SOURCE"], rows))
}

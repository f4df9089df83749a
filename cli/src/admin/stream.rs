//! `corelog stream`.

use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::table;
use crate::values;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a stream
    Create {
        /// The stream
        #[arg(value_parser = values::stream_name)]
        name: String,
    },
    /// List the streams
    List,
    /// Delete a stream that has no topics and no consumer groups
    Delete {
        /// The stream
        #[arg(value_parser = values::stream_name)]
        name: String,
        /// Accepted as on every `delete`. An empty stream holds nothing to lose, so nothing is asked
        #[arg(long, short)]
        yes: bool,
    },
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.open().await?;
        match self {
            Self::Create { name } => {
                let id = client.create_stream(&name).await?;
                connection.show(json!({"name": name, "id": id}), format!("created stream {name}"))
            }
            Self::Delete { name, .. } => {
                client.delete_stream(&name).await?;
                connection.show(json!({"name": name, "deleted": true}), format!("deleted stream {name}"))
            }
            Self::List => {
                let streams = client.list_streams().await?;
                let json = streams.iter().map(|stream| {
                    json!({
                        "name": stream.name,
                        "id": stream.id,
                        "topics": stream.topics,
                        "consumer_groups": stream.consumer_groups,
                    })
                });
                let rows = streams
                    .iter()
                    .map(|stream| [stream.name.clone(), stream.topics.to_string(), stream.consumer_groups.to_string()]);
                connection.show(Value::from_iter(json), table(["STREAM", "TOPICS", "GROUPS"], rows))
            }
        }
    }
}
